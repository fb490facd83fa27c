"""TensorFlow's types, shapes, tensors and attributes as plain Python values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from decompose.analysis.folding import EAGER_ELEMENTS
from decompose.errors import DecomposeError
from decompose.formats.tensorflow.protos import REFERENCE, Proto
from decompose.ir import dtypes
from decompose.ir.constant import Constant
from decompose.ir.value import Dims, Value

# By TensorFlow's number: the type, and the field that lists its values.
_TYPES: dict[int, tuple[Any, str]] = {
    1: (np.float32, "float_val"),
    2: (np.float64, "double_val"),
    3: (np.int32, "int_val"),
    4: (np.uint8, "int_val"),
    5: (np.int16, "int_val"),
    6: (np.int8, "int_val"),
    7: (object, "string_val"),
    8: (np.complex64, "scomplex_val"),
    9: (np.int64, "int64_val"),
    10: (np.bool_, "bool_val"),
    14: (dtypes.BFLOAT16, "half_val"),
    17: (np.uint16, "int_val"),
    18: (np.complex128, "dcomplex_val"),
    19: (np.float16, "half_val"),
    22: (np.uint32, "uint32_val"),
    23: (np.uint64, "uint64_val"),
}
LIST = np.dtype(object)  # a list of tensors passes for an opaque scalar
FUNCTION = object()  # stands for an attribute that names functions
CODES = {np.dtype(dtype): code for code, (dtype, _) in _TYPES.items()}


def element_of(code: int) -> np.dtype | None:
    known = _TYPES.get(code % REFERENCE)
    return None if known is None else np.dtype(known[0])


def dims_of(shape: Proto) -> Dims | None:
    return None if shape.unknown_rank else tuple(d.size if d.size >= 0 else None for d in shape.dim)


def set_dims(shape: Proto, dims: Dims | None) -> None:
    shape.Clear()
    shape.SetInParent()
    shape.unknown_rank = dims is None
    for dim in dims or ():
        shape.dim.add(size=dim if isinstance(dim, int) else -1)


def stored(node: Proto) -> Value:
    """The value of a Const node. A large one is decoded only when something reads it."""
    if "value" not in node.attr:
        raise DecomposeError(f"Const {node.name!r} has no value")
    tensor = node.attr["value"].tensor
    value = Value(element_of(tensor.dtype), dims_of(tensor.tensor_shape))

    def decode() -> np.ndarray:
        try:
            return _decode(tensor, value.dtype, shape)
        except ValueError as error:
            raise DecomposeError(f"Const {node.name!r} is damaged: {error}") from error

    if value.element is not None and value.is_static:
        shape = value.shape
        value.constant = Constant(decode if value.known_elements > EAGER_ELEMENTS else decode())
    return value


def _decode(tensor: Proto, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    if content := tensor.tensor_content:
        return np.frombuffer(content, dtype).reshape(shape)
    listed = list(getattr(tensor, _TYPES[CODES[dtype]][1]))
    if dtype in dtypes.HALVES:
        values = np.array(listed, np.uint16).view(dtype)
    elif dtype.kind == "c":
        values = np.array(listed, np.finfo(dtype).dtype).view(dtype)
    else:
        values = np.array(listed, dtype)
    if not values.size:
        return np.zeros(shape, dtype)
    # The last value listed stands for all the rest.
    rest = np.repeat(values[-1:], math.prod(shape) - values.size)
    return np.concatenate([values, rest]).reshape(shape)


def store(array: np.ndarray, node: Proto) -> None:
    """Make `node` a Const."""
    node.op = "Const"
    tensor = node.attr["value"].tensor
    tensor.dtype = node.attr["dtype"].type = CODES[array.dtype]
    set_dims(tensor.tensor_shape, array.shape)
    if array.dtype == object:
        tensor.string_val.extend(s.encode() if isinstance(s, str) else s for s in array.flat)
    elif array.size == 1 and array.dtype.name in ("float32", "int32", "int64", "bool"):
        getattr(tensor, _TYPES[tensor.dtype][1]).append(array.item())  # where converters look
    else:
        tensor.tensor_content = array.tobytes()


def names_function(node: Proto) -> bool:
    return any(value.HasField("func") or value.list.func for value in node.attr.values())


def attribute_value(attribute: Proto) -> Any:
    """A number, a string, a type's name or a tuple of numbers. Other kinds stay serialised."""
    kind = attribute.WhichOneof("value")
    if kind in ("i", "f", "b"):
        return getattr(attribute, kind)
    if kind == "s":
        return attribute.s.decode(errors="surrogateescape")
    if kind == "type":
        return str(element_of(attribute.type))
    if kind == "func" or attribute.list.func:
        return FUNCTION
    if kind == "list" and all(f.name in ("i", "f") for f, _ in attribute.list.ListFields()):
        return (*attribute.list.i, *attribute.list.f)
    return attribute.SerializeToString(deterministic=True)


def set_attribute(attribute: Proto, value: Any) -> None:
    if isinstance(value, bytes):
        attribute.ParseFromString(value)
    elif isinstance(value, np.dtype):
        attribute.type = CODES[value]
    elif isinstance(value, str):
        attribute.s = value.encode(errors="surrogateescape")
    elif isinstance(value, tuple):
        attribute.list.SetInParent()
        floats = any(isinstance(item, float) for item in value)
        (attribute.list.f if floats else attribute.list.i).extend(value)
    else:
        setattr(attribute, {bool: "b", int: "i", float: "f"}[type(value)], value)
