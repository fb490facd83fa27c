"""Computing nodes whose inputs are all known."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from decompose.errors import DecomposeError, gist
from decompose.ir import dtypes, installed, schema
from decompose.ir.arrays import from_array
from decompose.ir.constant import EAGER_ELEMENTS, Constant
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of, is_random

_MAX_PENDING = 32  # waiting results in a chain, each of which takes stack to compute
MAX_GROWTH_BYTES = 1 << 20  # a result may pass this only by widening its inputs' type
_BEYOND_NUMPY = frozenset(dtypes.BEYOND_NUMPY.values())
_PLAIN = frozenset(map(np.dtype, dtypes.NAMES))


def fold(node: Node) -> None:
    """Give the node's results their values, where that is possible and small."""
    operands, results = node.operands, node.results
    if not has(node.op, Trait.FOLDS) or not all(value.is_constant for value in operands):
        return
    if not all(value.is_static and value.element is not None for value in results):
        return
    grows = sum(v.known_elements for v in results) > sum(v.known_elements for v in operands)
    if grows and sum(value.known_bytes for value in results) > MAX_GROWTH_BYTES:
        return
    if node.op == "Identity":
        results[0].constant = operands[0].constant
        return
    constants = [None if value is None else value.constant for value in node.inputs]
    types = [(value.dtype, value.shape) for value in results]

    @functools.cache
    def compute() -> list[np.ndarray]:
        arrays = evaluate(node, [None if c is None else c.array for c in constants])
        if [array.shape for array in arrays] != [shape for _, shape in types]:
            raise DecomposeError(f"{node.op} {node.label!r} does not have its inferred shape")
        return [array.astype(dtype, copy=False) for array, (dtype, _) in zip(arrays, types)]

    depth = 1 + max((c.depth for c in constants if c is not None), default=0)
    large = max(value.known_elements for value in (*operands, *results)) > EAGER_ELEMENTS
    if large and depth <= _MAX_PENDING:
        for index, result in enumerate(results):
            result.constant = Constant(functools.partial(lambda i: compute()[i], index), depth)
        return
    try:
        for result, array in zip(results, compute()):
            result.constant = Constant(array)
    except DecomposeError:
        return  # it may sit in a branch that never runs


def fold_in_onnxruntime(node: Node) -> None:
    """For any operator with constant inputs. Where it fails, the node stays to be judged."""
    tensors = (*node.operands, *node.results)
    if node.bodies or is_random(node) or node.op.endswith("uantizeLinear") or not node.operands:
        return
    if node.op not in schema.standard_ops() or any(value.is_constant for value in node.results):
        return
    signature = schema.schema_of(node.op)
    runnable = signature and installed.nearest(signature, installed.newest_runnable_opset())
    if not signature or not runnable or set(runnable.attributes) != set(signature.attributes):
        return  # its older version may mean something else
    if not all(v.is_static and v.element in _PLAIN and not v.quantisation for v in tensors):
        return
    if sum(value.known_bytes for value in node.results) > MAX_GROWTH_BYTES:
        return
    names = ["" if value is None else f"i{index}" for index, value in enumerate(node.inputs)]
    feeds = {name: value.value for name, value in zip(names, node.inputs) if value is not None}
    with contextlib.suppress(Exception):  # onnxruntime's errors share no other class
        arrays = _by_onnxruntime(node, names, feeds) or ()
        pairs = [(value, array) for value, array in zip(node.outputs, arrays) if value is not None]
        if all((value.shape, value.dtype) == (array.shape, array.dtype) for value, array in pairs):
            for value, array in pairs:
                value.constant = Constant(array)


def evaluate(node: Node, arrays: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    try:
        if direct := info_of(node.op).fold:
            return [np.asarray(direct(*arrays, **node.attributes))]
        return _by_engine(node, arrays)
    except MemoryError:
        raise
    except Exception as error:
        raise DecomposeError(f"{node.op} {node.label!r} is invalid: {gist(error)}") from error


def _by_engine(node: Node, given: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    names = ["" if array is None else f"i{index}" for index, array in enumerate(given)]
    feeds = {name: array for name, array in zip(names, given) if array is not None}
    elements = {value.element for value in (*node.operands, *node.results)}
    results = None
    if np.dtype(object) in elements or any(
        array.dtype.kind == "f" and not np.isfinite(array).all() for array in feeds.values()
    ):
        results = _by_onnxruntime(node, names, feeds)
    if (
        not results
        and has(node.op, Trait.CASTS)
        and (elements & _BEYOND_NUMPY or elements <= _PLAIN)
    ):
        return [_cast(feeds["i0"], node)]
    results = results or _by_reference(node, names, feeds)
    return [np.asarray(r) for r, output in zip(results, node.outputs) if output is not None]


def _cast(array: np.ndarray, node: Node) -> np.ndarray:
    """Before 1.19, onnx.reference would take or give the bits of these types as integers."""
    dtype = node.results[0].dtype
    if array.dtype in _BEYOND_NUMPY:
        array = array.astype(np.float32)  # exact, and not every pair of them has a cast
    if dtype.name.startswith("float8") and node.attributes["saturate"]:
        array = np.clip(array.astype(np.float64), -dtypes.largest(dtype), dtypes.largest(dtype))
    with np.errstate(all="ignore"):
        return array.astype(dtype)


def _proto(node: Node, names: list[str], opset: int) -> tuple[onnx.NodeProto, int]:
    """The node as the installed onnx knows it by `opset`, and the version that this is."""
    signature = schema.schema_of(node.op)
    known = signature and installed.nearest(signature, opset)
    assert signature and known
    outputs = [f"o{index}" for index in range(len(node.outputs))]
    proto = installed.node_for(known, signature, names, outputs, node.attributes)
    return proto, known.since_version


def _by_reference(node: Node, names: list[str], feeds: dict[str, np.ndarray]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    proto, _ = _proto(node, names, opset := min(installed.OPSET, schema.NEWEST_OPSET))
    with np.errstate(all="ignore"):
        return list(ReferenceEvaluator(proto, opsets={"": opset}).run(None, feeds))


def _by_onnxruntime(node: Node, names: list[str], feeds: dict[str, np.ndarray]) -> list[Any] | None:
    """The standard leaves open what becomes of NaN or infinity, and of a number as text."""
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    onnxruntime.disable_telemetry_events()  # the caller may have loaded it before us
    proto, opset = _proto(node, names, installed.newest_runnable_opset())
    stored = [from_array(array, name) for name, array in feeds.items()]
    wanted = [onnx.ValueInfoProto(name=name) for name in proto.output]
    graph = onnx.helper.make_graph([proto], "folded", [], wanted, stored)
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", opset)]
    )
    model.ir_version = max(model.ir_version, 4)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    with contextlib.suppress(errors.NotImplemented, errors.Fail, errors.InvalidGraph):
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {})
    return None
