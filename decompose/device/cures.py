"""The entries of a target that might keep a rewrite clear of a failure."""

from __future__ import annotations

import collections
from collections.abc import Iterator
from typing import Any

import onnx
from onnx import helper

from decompose.device.shrinking import Failure, Shrunk
from decompose.ir import dtypes, schema
from decompose.ir.ordering import names_read
from decompose.ir.quantisation import DEQUANTISE, QUANTISE
from decompose.passes.state import Fitting
from decompose.report.records import Finding
from decompose.targets.files import QUANTISED_TYPES

_LONGEST_CHAIN = 8
_MAX_SHOWN_ELEMENTS, _MAX_SHOWN_NODES = 16, 40


def finding_of(failure: Failure) -> Finding:
    return Finding(
        failure.toolchain,
        str(failure.verdict.outcome),
        (failure.verdict if failure.shrunk.verdict.right else failure.shrunk.verdict).why,
        tuple(failure.labels),
        _as_text(failure.shrunk.trial.model),
    )


def cures(
    failure: Failure, fitting: Fitting, quantised: bool, rounding: bool
) -> Iterator[dict[str, Any]]:
    """The narrowest first. Each is the `float_only`, the `exclude` or the `avoid` of a Finding.

    `rounding` tells that the arithmetic is the cause, and not the toolchain.
    """
    if quantised:
        yield from ({"float_only": (entry,)} for entry in _unquantised(failure.shrunk))
    if quantised or not (rounding or failure.shrunk.verdict.right):
        yield from ({"exclude": (entry,)} for entry in _exclusions(failure.shrunk))
    named = set(failure.labels)
    stems = {
        node.source.label for node in fitting.graph.nodes if node.source and node.name in named
    }
    for item in fitting.replacements:  # another pattern may also keep more digits
        if any(node.label in stems for node in item.nodes):
            yield from ({"avoid": (use.entry([use.data_type]),)} for use in item.lowering.uses[:3])


def _unquantised(shrunk: Shrunk) -> Iterator[str]:
    stored = (dtypes.from_code(tensor.data_type) for tensor in shrunk.trial.model.graph.initializer)
    types = sorted({str(dtype) for dtype in stored}.intersection(QUANTISED_TYPES))
    ops = [node.op_type for node in shrunk.nodes if node.op_type not in (QUANTISE, DEQUANTISE)]
    for op in dict.fromkeys(reversed(ops)):
        yield from (f"{op} on {name}" for name in types)


def _exclusions(shrunk: Shrunk) -> Iterator[str]:
    import networkx

    nodes = shrunk.nodes
    ops = [schema.qualified(node.domain, node.op_type) for node in nodes]
    makers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    graph: networkx.DiGraph[int] = networkx.DiGraph()
    graph.add_nodes_from(range(len(nodes)))
    for index, node in enumerate(nodes):
        graph.add_edges_from((makers[name], index) for name in names_read(node) if name in makers)
    several = collections.Counter(op for op, node in zip(ops, nodes) if node.input[1:])
    yield from (f"{op} & {op}" for op, count in several.items() if count > 1)
    if len(chain := networkx.dag_longest_path(graph)[-_LONGEST_CHAIN:]) > 1:
        yield " -> ".join(ops[index] for index in chain)
    shapes = {name: array.shape for name, array in shrunk.trial.feeds.items()}
    shapes |= {tensor.name: tuple(tensor.dims) for tensor in shrunk.trial.model.graph.initializer}
    for op, node in zip(ops, nodes):
        if (data := node.input[op == "Where" :][:1]) and data[0] in shapes:
            yield f"{op}[{','.join(map(str, shapes[data[0]]))}]"


def _as_text(model: onnx.ModelProto) -> str:
    source = model.graph
    if len(source.node) > _MAX_SHOWN_NODES:
        return f"{len(source.node):,} nodes, too many to show."
    graph = helper.make_graph(source.node, "failing", source.input, source.output)
    for tensor in source.initializer:
        size = len(tensor.raw_data or tensor.SerializeToString())
        if size <= 8 * _MAX_SHOWN_ELEMENTS and tensor.data_location != tensor.EXTERNAL:
            graph.initializer.append(tensor)
        else:
            graph.input.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
    shown = onnx.ModelProto(
        ir_version=model.ir_version, opset_import=model.opset_import, graph=graph
    )
    return onnx.printer.to_text(shown)
