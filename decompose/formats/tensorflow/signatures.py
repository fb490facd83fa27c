"""What TensorFlow's operators take and give, and which attributes came after TensorFlow 1.12."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.errors import Refusal
from decompose.formats.tensorflow import guards, layer_shapes, tensors
from decompose.formats.tensorflow.protos import NodeDef, Proto
from decompose.ir.node import Node

DOMAIN = "tensorflow"
_STRUCTURAL = ("Const", "NoOp", "Placeholder", "StringFormat", *guards.OPS)
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
LOOPS = ("StatelessWhile", "While")
BRANCHES = ("Case", "If", "StatelessCase", "StatelessIf")

# 'inputs > outputs'. Each is a type or the attribute that holds it; * marks any number of them.
_FORMS = {
    "T > T": """Abs Acos Acosh Asin Asinh Atan Atanh AvgPool Ceil Conj Cos Cosh DepthToSpace Elu Erf
        Exp Floor Identity LRN LeakyRelu Log Log1p LogSoftmax MaxPool Mish Addons>Mish Neg OnesLike
        Reciprocal Relu Relu6 Rint Round Rsqrt Selu Sigmoid Sign Sin Sinh Snapshot Softmax Softplus
        Softsign SpaceToDepth Sqrt Square Squeeze StopGradient Tan Tanh ZerosLike AvgPool3D
        BesselI0e EnsureShape Erfc Expm1 HSVToRGB MaxPool3D PreventGradient RGBToHSV""",
    "T T > T": """Add AddV2 BatchMatMul BatchMatMulV2 BiasAdd Conv2D DepthwiseConv2dNative Div
        DivNoNan FloorDiv FloorMod MatMul Maximum Minimum Mul Pow RealDiv SquaredDifference Sub
        TruncateDiv Atan2 TruncateMod BitwiseAnd BitwiseOr BitwiseXor BroadcastArgs Conv3D
        MulNoNan Xdivy Xlog1py Xlogy""",
    "float32 > float32": "FakeQuantWithMinMaxArgs",
    "float32 float32 float32 > float32": """FakeQuantWithMinMaxVars
        FakeQuantWithMinMaxVarsPerChannel""",
    "T > bool": "IsFinite IsInf IsNan",
    "int32 T T > T": "Conv2DBackpropInput",
    "Tshape T T > T": "Conv3DBackpropInputV2",
    "T float32 > T": "AdjustContrastv2 AdjustHue AdjustSaturation",
    "T int32 float32 float32 > float32": "ScaleAndTranslate",
    "T Tshift Taxis > T": "Roll",
    "T* > out_type*": "ShapeN",
    "T Tindex Tindex > T": "MatrixBandPart",
    "T int32 int32 int32 T > T": "MatrixDiagV3",
    "T int32 T > T": "MatrixDiagPartV3",
    "T T int32 > T": "MatrixSetDiagV3",
    "T Tindices T > T": """TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub
        TensorScatterUpdate""",
    "Tindices T Tindices > T": "ScatterNd",
    "T Tindices Tnumsegments > T": "UnsortedSegmentSum",
    "Tidx Tidx T > T": "DenseBincount",
    "T T > out_type": "LowerBound UpperBound",
    "T T > bool": "Equal Greater GreaterEqual Less LessEqual NotEqual",
    "Ta Tb > Tout": "BatchMatMulV3",
    "T T T > T": "ClipByValue",
    "T* > T": "AddN Einsum Pack",
    "T* Tidx > T": "ConcatV2",
    "T > T*": "Unpack",
    "int32 T > T*": "Split",
    "T Tlen int32 > T*": "SplitV",
    "bool > bool": "LogicalNot",
    "bool bool > bool": "LogicalAnd LogicalOr",
    "bool T T > T": "Select SelectV2",
    "T > int64": "Where",
    "T > int32": "Bucketize Rank",
    "T > out_type": "Shape Size",
    "SrcT > DstT": "Cast",
    "T > type": "Bitcast",
    "T Tidx > T": "BroadcastTo Cumprod Cumsum Max Mean Min Prod ReverseV2 Sum",
    "bool Tidx > bool": "All Any",
    "T Tidx > output_type": "ArgMax ArgMin",
    "Tidx Tidx Tidx > Tidx": "Range",
    "T Tshape > T": "Reshape",
    "T Tdim > T": "ExpandDims",
    "T Tperm > T": "Transpose",
    "T Tmultiples > T": "Tile",
    "T Tpaddings > T": "MirrorPad Pad",
    "T Tpaddings T > T": "PadV2",
    "index_type T > T": "Fill",
    "T Index Index > T": "Slice",
    "T Index Index Index > T": "StridedSlice",
    "Tparams Tindices > Tparams": "Gather GatherNd",
    "Tparams Tindices Taxis > Tparams": "GatherV2",
    "TI int32 T T > T": "OneHot",
    "T int32 > T int32": "TopKV2",
    "T int32 > T": "ResizeNearestNeighbor",
    "T int32 > float32": "ResizeArea ResizeBicubic ResizeBilinear",
    "T T T T T > T": "FusedBatchNorm",
    "T U U U U > T": "FusedBatchNormV2 FusedBatchNormV3",
    "float32 float32 int32 > int32": "NonMaxSuppression",
    "T T int32 float32 > int32": "NonMaxSuppressionV2",
    "T T int32 float32 float32 > int32": "NonMaxSuppressionV3",
    "T T int32 float32 float32 > int32 int32": "NonMaxSuppressionV4",
    "T T int32 T T T > int32 T int32": "NonMaxSuppressionV5",
    "float32 float32 int32 int32 float32 float32 > float32 float32 float32 int32": """
        CombinedNonMaxSuppression""",
    "T T > Tout": "Complex",
    "T > Tout": "Angle ComplexAbs Imag Real",
    "Tcomplex > Tcomplex": "FFT FFT2D IFFT IFFT2D",
    "Treal int32 > Tcomplex": "RFFT RFFT2D",
    "Tcomplex int32 > Treal": "IRFFT IRFFT2D",
    "shape_type int32 > list": "EmptyTensorList TensorListReserve",
    "element_dtype shape_type > list": "TensorListFromTensor",
    "list element_dtype int32 > list": "TensorListScatterIntoExistingList",
    "list int32 element_dtype > list": "TensorListSetItem",
    "list element_dtype > list": "TensorListPushBack",
    "list int32 > list": "TensorListResize",
    "list > int32": "TensorListLength",
    "list int32 Tshape > element_dtype": "TensorListGetItem",
    "list int32 int32 > element_dtype": "TensorListGather",
    "list int32 > element_dtype": "TensorListStack",
    "list shape_type int64 > element_dtype int64": "TensorListConcatV2",
    "int32 > list list": "TensorArrayV3",
    "list int32 T list > list": "TensorArrayScatterV3 TensorArrayWriteV3",
    "list int32 list > dtype": "TensorArrayGatherV3 TensorArrayReadV3",
    "list list > dtype int64": "TensorArrayConcatV3",
    "list list > int32": "TensorArraySizeV3",
}
_TYPES = {str(dtype): dtype for dtype in tensors.CODES} | {"list": tensors.LIST}
_DEFAULT_TYPES = {"out_type": "int32", "output_type": "int64", "Treal": "float32"}
_CHOSEN_TYPES = ("DstT", "out_type", "output_type", "type")  # no input tells these
_HINTS = ("N", "use_cudnn_on_gpu", "validate_indices")  # no result depends on these

_FOURIER = "RFFT RFFT2D RFFT3D IRFFT IRFFT2D IRFFT3D"
_SEGMENTS = """SparseSegmentMean SparseSegmentMeanWithNumSegments SparseSegmentSqrtN
    SparseSegmentSqrtNWithNumSegments SparseSegmentSum SparseSegmentSumWithNumSegments"""
# (attribute, the value that means what TensorFlow 1.12 did, operators)
_ADDED = (
    ("T_threshold", "float32", "NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4"),
    ("T", "float32", "AdjustContrastv2 AdjustHue AdjustSaturation CTCBeamSearchDecoder"),
    ("T", "float32", "CTCGreedyDecoder CTCLoss"),
    ("Tsegmentids", "int32", _SEGMENTS),
    ("sparse_gradient", False, _SEGMENTS),
    ("end", "\n", "PrintV2"),
    ("Tcomplex", "complex64", _FOURIER),
    ("Treal", "float32", _FOURIER),
    ("Tk", "int32", "TopKV2"),
    ("index_type", "int32", "TopKV2"),
    ("axis", -1, "Dequantize QuantizeV2 QuantizeAndDequantizeV2 QuantizeAndDequantizeV3"),
    ("bad_indices_policy", "", "GatherNd ScatterNd TensorScatterAdd TensorScatterMax"),
    ("bad_indices_policy", "", "TensorScatterMin TensorScatterSub TensorScatterUpdate"),
    ("bad_indices_policy", "", "ScatterNdNonAliasingAdd"),
    ("batch_dims", 0, "GatherV2"),
    ("blank_index", -1, "CTCGreedyDecoder"),
    ("dtype", "float32", "Dequantize"),
    ("ensure_minimum_range", float(np.float32(0.01)), "QuantizeV2"),
    ("explicit_paddings", (), "DepthwiseConv2dNativeBackpropInput"),
    ("explicit_paddings", (), "Conv2D Conv2DBackpropInput DepthwiseConv2dNative MaxPool"),
    ("exponential_avg_factor", 1.0, "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3"),
    ("grad_a", False, "MatMul"),
    ("grad_b", False, "MatMul"),
    ("grad_x", False, "BatchMatMul BatchMatMulV2 BatchMatMulV3"),
    ("grad_y", False, "BatchMatMul BatchMatMulV2 BatchMatMulV3"),
    ("half_pixel_centers", False, "QuantizedResizeBilinear"),
    ("half_pixel_centers", False, "ResizeBicubic ResizeBilinear ResizeNearestNeighbor"),
    ("include_batch_in_index", False, "MaxPoolWithArgmax"),
    ("incompatible_shape_error", True, "Equal NotEqual"),
    ("narrow_range", False, "Dequantize QuantizeV2"),
    ("narrow_range", False, "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3"),
    ("noise", "uniform", "ExtractGlimpse"),
    ("round_mode", "HALF_TO_EVEN", "QuantizeAndDequantizeV2"),
    ("shape_type", "int32", "ConcatOffset"),
    ("unit", "BYTE", "Substr"),
)
NEWER = {(op, name): default for name, default, ops in _ADDED for op in ops.split()}


@dataclasses.dataclass(frozen=True)
class Signature:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @property
    def implied(self) -> set[str]:
        """The attributes that a node's tensors settle."""
        return {name.rstrip("*") for name in (*self.inputs, *self.outputs)} - {*_CHOSEN_TYPES}


SIGNATURES = {
    op: Signature(*(tuple(side.split()) for side in form.split(">")))
    for form, ops in _FORMS.items()
    for op in ops.split()
}


_RESULTS = {
    op: names.split()
    for names, ops in {
        "y batch_mean batch_variance reserve_space_1 reserve_space_2 reserve_space_3": """
            FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3""",
        "nmsed_boxes nmsed_scores nmsed_classes valid_detections": "CombinedNonMaxSuppression",
        "selected_indices valid_outputs": "NonMaxSuppressionV4",
        "selected_indices selected_scores valid_outputs": "NonMaxSuppressionV5",
        "value lengths": "TensorArrayConcatV3",
        "handle flow": "TensorArrayV3",
        "values indices": "TopKV2",
        "output argmax": "MaxPoolWithArgmax",
        "y idx count": "Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2",
        "output_handle tensor": "TensorListPopBack",
        "tensor lengths": "TensorListConcat TensorListConcatV2",
    }.items()
    for op in ops.split()
}
_FIRST_RESULTS = ("output", "y", "z")  # no operator of TensorFlow's has these in a later place


def is_known(op: str) -> bool:
    """Whether the operator is sure to do nothing but give its results."""
    return op in SIGNATURES or op in _STRUCTURAL or layer_shapes.knows(op)


def gives_list(op: str) -> bool:
    return op in SIGNATURES and "list" in SIGNATURES[op].outputs


def result_names(op: str, wanted: str) -> list[str]:
    """The names of an operator's results in their order, at least up to `wanted` if it is known."""
    if op in _RESULTS:
        return _RESULTS[op]
    return [wanted] if is_known(op) or wanted in _FIRST_RESULTS else []


def result_count(proto: Proto) -> int:
    """0 where it is not known."""
    listed = "T" if proto.op in (*LOOPS, "IdentityN") else "Tout"
    if proto.op not in SIGNATURES and listed in proto.attr:
        return len(proto.attr[listed].list.type)
    return len(types_of(proto, 0)[1])


def neutral(op: str) -> str:
    return f"{DOMAIN}::{op}"


def _spread(names: Sequence[str], count: int) -> list[str]:
    times = count - len(names) + 1
    return [name.rstrip("*") for name in names for _ in range(times if name[-1] == "*" else 1)]


def attributes_of(proto: Proto) -> dict[str, Any]:
    """The attributes that say what a node computes."""
    implied = SIGNATURES[proto.op].implied if proto.op in SIGNATURES else set()
    given = {
        name: tensors.attribute_value(attribute)
        for name, attribute in proto.attr.items()
        if name not in implied and name not in _HINTS and not name.startswith("_")
    }
    if "list" in implied and "element_dtype" in proto.attr:  # no tensor of the node may tell it
        given["element_dtype"] = tensors.attribute_value(proto.attr["element_dtype"])
    if proto.op == "Assert":
        given.pop("T", None)
    return {name: value for name, value in given.items() if NEWER.get((proto.op, name)) != value}


def types_of(proto: Proto, inputs: int) -> tuple[list[np.dtype | None], list[np.dtype | None]]:
    """The types of a node's inputs and outputs, as far as its operator is known."""
    if (signature := SIGNATURES.get(proto.op)) is None:
        return [], []

    def element(name: str) -> np.dtype | None:
        if name in proto.attr and name not in _TYPES:
            return tensors.element_of(proto.attr[name].type)
        return _TYPES.get(_DEFAULT_TYPES.get(name, name))

    parts = sum(proto.attr[name].i for name in ("N", "num", "num_split") if name in proto.attr)
    sides = _spread(signature.inputs, inputs), _spread(signature.outputs, parts)
    return [*map(element, sides[0])], [*map(element, sides[1])]


def stated_types(part: Node) -> dict[str, str]:
    """The attributes, such as T, that the tensors of a node under TensorFlow's name settle."""
    if (signature := SIGNATURES.get(part.op)) is None:
        return {}
    names = _spread(signature.inputs, len(part.inputs)), _spread(signature.outputs, 1)
    pairs = (*zip(names[1], part.outputs), *zip(names[0], part.inputs))
    return {name: str(v.element) for name, v in pairs if v is not None and name not in _TYPES}


def make_node(op: str, node: Node) -> Proto:
    """A NodeDef of `op`, as yet without name or inputs. Raises Refusal."""
    if (signature := SIGNATURES.get(op)) is None or "list" in signature.implied:
        raise Refusal(f"a new {op} cannot be written")
    proto, attributes = NodeDef(op=op), dict(node.attributes)
    for name in attributes.keys() & _CHOSEN_TYPES:
        attributes[name] = _TYPES[attributes[name]]
    for name in attributes.keys() & _FLAGS:
        attributes[name] = bool(attributes[name])
    if any(name.endswith("*") for name in signature.inputs):
        attributes["N"] = len(node.inputs) - len(signature.inputs) + 1
    inputs = zip(_spread(signature.inputs, len(node.inputs)), node.inputs)
    for name, value in (*inputs, *zip(_spread(signature.outputs, 1), node.outputs)):
        if value is None or (value.element is None and name in attributes):
            continue
        wanted = _TYPES[name] if name in _TYPES else attributes.setdefault(name, value.dtype)
        if value.element not in (wanted, None) or wanted not in tensors.CODES:
            raise Refusal(f"TensorFlow's {op} cannot take {value.element} here")
    for name, value in attributes.items():
        tensors.set_attribute(proto.attr[name], value)
    drop_newer_defaults(proto)
    return proto


_FLAGS = frozenset(
    """Truncate adj_x adj_y align_corners clip_boxes half_pixel_centers is_training keep_dims
    antialias binary_output exclusive incompatible_shape_error narrow_range pad_per_class
    pad_to_max_output_size reverse sorted transpose_a transpose_b""".split()  # noqa: SIM905
)


def drop_newer_defaults(proto: Proto) -> None:
    """An old TensorFlow refuses an attribute that it does not know, whatever its value."""
    for name in [name for name in proto.attr if (proto.op, name) in NEWER]:
        if tensors.attribute_value(proto.attr[name]) == NEWER[proto.op, name]:
            del proto.attr[name]


def newer_in_use(part: Node) -> list[str]:
    """The newer attributes that a node, under TensorFlow's name, cannot do without."""
    given = dict(part.attributes)
    if any(value.element == np.complex128 for value in (*part.operands, *part.results)):
        given["Tcomplex"] = "complex128"
    return sorted(name for name in given if NEWER.get((part.op, name), given[name]) != given[name])
