"""Computing nodes whose inputs are all known."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from decompose.errors import DecomposeError, gist
from decompose.ir import schema
from decompose.ir.constant import EAGER_ELEMENTS, Constant
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of

_MAX_PENDING = 32  # waiting results in a chain, each of which takes stack to compute
MAX_GROWTH_BYTES = 1 << 20  # a result may pass this only by widening its inputs' type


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


def evaluate(node: Node, arrays: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    try:
        if direct := info_of(node.op).fold:
            return [np.asarray(direct(*arrays, **node.attributes))]
        return _by_engine(node, arrays)
    except MemoryError:
        raise
    except Exception as error:
        raise DecomposeError(f"{node.op} {node.label!r} is invalid: {gist(error)}") from error


def _by_engine(node: Node, arrays: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    names = ["" if array is None else f"i{index}" for index, array in enumerate(arrays)]
    outputs = [f"o{index}" for index in range(len(node.outputs))]
    definition = schema.schema_of(node.op)
    proto = schema.make_node(node.op, names, outputs, node.attributes, definition)
    feeds = {name: array for name, array in zip(names, arrays) if array is not None}
    texts = any(value.element == np.object_ for value in (*node.operands, *node.results))
    results = None
    if definition and (
        texts or any(a.dtype.kind == "f" and not np.isfinite(a).all() for a in feeds.values())
    ):
        results = _by_onnxruntime(proto, feeds, definition.since_version)
    results = results or _by_reference(proto, feeds)
    return [np.asarray(r) for r, output in zip(results, node.outputs) if output is not None]


def _by_reference(proto: onnx.NodeProto, feeds: dict[str, np.ndarray]) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    with np.errstate(all="ignore"):
        return list(ReferenceEvaluator(proto).run(None, feeds))


def _by_onnxruntime(
    proto: onnx.NodeProto, feeds: dict[str, np.ndarray], opset: int
) -> list[Any] | None:
    """The standard leaves open what becomes of NaN or infinity, and of a number as text."""
    import onnxruntime
    from onnxruntime.capi import onnxruntime_pybind11_state as errors

    stored = [onnx.numpy_helper.from_array(array, name) for name, array in feeds.items()]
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
