"""A plan written down for other quantisers. docs/guides/quantisation.md describes the files."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from decompose.files import Outputs
from decompose.formats.onnx import files
from decompose.ir.naming import Namespace
from decompose.ir.node import Links, Node
from decompose.ir.op_info import Trait, has
from decompose.ir.quantisation import QuantParams
from decompose.ir.value import Value
from decompose.quantise.plan import Plan
from decompose.quantise.scheme import Precision
from decompose.targets import vendors
from decompose.targets.vendors import Encodings
from decompose.weights.stubs import copied

_MODELS, _OWN, _WHAT = ("float.onnx", "onnxruntime.onnx"), "onnxruntime.json", "the overrides"
_TYPE_NAMES = {"uint8": "QUInt8", "int8": "QInt8", "uint16": "QUInt16", "int16": "QInt16"}


def claim(folder: Path, outputs: Outputs) -> None:
    nothing = Encodings({}, {}, [], {})
    vendors_own = (name for own in vendors.override_writers() for name in own.overrides(nothing))
    for name in (*_MODELS, _OWN, *vendors_own):
        outputs.claim(folder / name, _WHAT, within=folder)


def write(plan: Plan, folder: Path, outputs: Outputs) -> None:
    outputs.make_folder(folder)
    told, network = _Told(plan), plan.network
    for name, nodes in zip(_MODELS, (told.nodes(converted=False), told.nodes(converted=True))):
        graph = dataclasses.replace(network.graph, nodes=list(nodes))
        document = network.document.write(graph, network.dialect)
        files.save(told.named(document.model), folder / name, outputs, _WHAT)
    written: dict[str, Any] = {_OWN: told.for_onnxruntime()}
    for vendor in vendors.override_writers():
        written |= vendor.overrides(told.encodings())
    for name, content in written.items():
        text = content if isinstance(content, str) else json.dumps(content, indent=1, default=float)
        outputs.write(folder / name, _WHAT, text)


class _Told:
    """Quantisers know nodes by name, and give each tensor one type for all its readers."""

    def __init__(self, plan: Plan) -> None:
        self._plan, network = plan, plan.network
        self._names = Namespace(v.name for n in network.nodes for v in (*n.operands, *n.results))
        labels = Namespace(())
        self._labels = {node: labels.fresh(node.label) for node in network.nodes}
        self._copies: dict[tuple[Value, Precision], Value] = {}  # behind an Identity
        self._constants: dict[tuple[Node, int], tuple[Value, QuantParams]] = {}
        for node in (node for node in plan.precisions if plan.of(node) < Precision.FLOAT):
            for position in network.data_positions(node):
                self._note(node, position)

    def _note(self, node: Node, position: int) -> None:
        plan, value = self._plan, node.inputs[position]
        assert value is not None
        precision, links = plan.of(node), plan.network.links
        if not value.is_constant:
            if plan.scheme.name(plan.of(links.producer(value))) != plan.scheme.name(precision):
                name = self._names.fresh(f"{value.name}_{plan.scheme.name(precision)}")
                self._copies.setdefault((value, precision), Value(value.element, value.dims, name))
        elif (position < 2 or not has(node.op, Trait.WEIGHTED)) and (
            coded := plan.book.read(node, position, precision)
        ):
            own = value.twin()
            if value in plan.book.given:  # a toolkit may fuse away the tensors that a mask spoils
                low, high, _ = plan.book.given[value]
                own = Value.of(np.asarray(value.value.clip(low, high), np.float32))
            alone = len(links.readers(value)) == 1 and value not in plan.book.given
            own.name = self._names.fresh(value.hint or "constant")
            self._constants[node, position] = value if alone and value.name else own, coded.params

    def nodes(self, converted: bool) -> Iterator[Node]:
        copies, made = self._copies if converted else {}, set[Value]()
        for node in self._plan.network.nodes:
            inputs = list(node.inputs)
            for position, value in enumerate(node.inputs):
                if (node, position) in self._constants:
                    inputs[position] = self._constants[node, position][0]
                elif value is not None and (copy := copies.get((value, self._plan.of(node)))):
                    if copy not in made:
                        made.add(copy)
                        yield Node("Identity", [value], [copy], name=copy.name or "")
                    inputs[position] = copy
            yield _without_beta(dataclasses.replace(node, inputs=inputs))

    def named(self, source: onnx.ModelProto) -> onnx.ModelProto:
        model, labels = copied(source), {n.results[0].name: own for n, own in self._labels.items()}
        for node in model.graph.node:
            node.name = labels.get(next(filter(None, node.output)), node.name)
        return model

    def for_onnxruntime(self) -> dict[str, Any]:
        plan, network, overrides = self._plan, self._plan.network, {}
        coded = {node: p for node, p in plan.precisions.items() if p < Precision.FLOAT}
        made = [(v, v, p) for node, p in coded.items() for v in network.floats(node.results)]
        for named, value, precision in (*made, *((c, *key) for key, c in self._copies.items())):
            grid = plan.book.grid(value, precision)
            ends = {"rmin": grid.range[0], "rmax": grid.range[1]}
            overrides[named.name] = [{"quant_type": _TYPE_NAMES[str(grid.dtype)]} | ends]
        for (node, _), (value, params) in self._constants.items():
            if params.dtype.itemsize > 1 or not has(node.op, Trait.WEIGHTED):
                own: Any = {"quant_type": _TYPE_NAMES[str(params.dtype)]}
                own |= {"rmin": params.range[0], "rmax": params.range[1]}
                overrides[value.name] = [own | {"symmetric": params.dtype == np.int16}]
        return {
            "activation_type": _TYPE_NAMES[plan.scheme.codes[Precision.ASKED]],
            "nodes_to_exclude": [name for node, name in self._labels.items() if node not in coded],
            # Older releases do not see for themselves that 16 bits need these below opset 21.
            "contrib_ops": any("16" in plan.scheme.name(p) for p in coded.values()),
            "overrides": overrides,
        }

    def encodings(self) -> Encodings:
        plan, network = self._plan, self._plan.network
        found = dict(self._departures())
        wide: dict[str, QuantParams | None] = {
            v.name or "": p for v, p in self._constants.values() if p.dtype.itemsize > 1
        }
        return Encodings(
            found,
            wide,
            [v.name or "" for v in network.extents if v.name and v.name not in found],
            {self._labels[n]: plan.of(n) is not Precision.ASKED for n in network.computing},
        )

    def _departures(self) -> Iterator[tuple[str, QuantParams | None]]:
        """A tensor is as wide as the node that makes it, or as the narrowest that reads it."""
        plan, links = self._plan, self._plan.network.links
        computing = set(plan.network.computing)
        for value in (value for value in plan.network.extents if not value.is_constant):
            read = [plan.of(node) for node in links.readers(value) if node in computing]
            source = [plan.of(node) for node in [links.producer(value)] if node in computing]
            precision = max([*source, min(read, default=Precision.ASKED)])
            if _is_before_a_bias(value, links):  # converters make one layer of the two
                continue
            if precision is Precision.FLOAT:
                yield value.name or "", None
            elif precision > Precision.ASKED or value in plan.book.given:
                yield value.name or "", plan.book.grid(value, precision)


def _without_beta(node: Node) -> Node:
    """onnxruntime's quantiser sets a Gemm's beta to 1, and leaves its bias as it was."""
    bias, beta = node.operands[2:], node.attributes.get("beta", 1)
    if node.op != "Gemm" or beta == 1 or not (bias and bias[0].is_constant):
        return node
    inputs = [*node.inputs[:2], Value.of(np.asarray(bias[0].value * np.float32(beta)))]
    attributes = node.attributes | {"beta": 1.0}
    return dataclasses.replace(node, inputs=inputs, attributes=attributes, origin=None)


def _is_before_a_bias(value: Value, links: Links) -> bool:
    nodes = [node for node in (links.producer(value), *links.readers(value)) if node]
    stored = all(any(operand.is_constant for operand in node.operands) for node in nodes)
    return stored and [node.op for node in nodes] == ["MatMul", "Add"]
