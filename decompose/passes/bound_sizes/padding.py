"""One run over the graph, which gives every size that varies a fixed capacity."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Container
from typing import cast

from decompose.analysis.axes import mixed_axes, results_by_rows
from decompose.errors import Refusal
from decompose.ir import control_flow, schema
from decompose.ir.node import Graph, Node, copy_graph, instantiate
from decompose.ir.op_info import Trait, has, info_of, is_random
from decompose.ir.padder import MIXING, Padder, mark, only_rows, replace_input
from decompose.ir.tensor import Tensor
from decompose.ir.value import Value
from decompose.patterns.support.bounded_filler import (
    carry_filler,
    is_harmless,
    masked,
    zeroed_input,
)
from decompose.patterns.support.bounded_formulas import follow
from decompose.patterns.support.bounded_positions import carry_positions
from decompose.patterns.support.bounded_rows import align


class Blocked(Exception):
    def __init__(self, node: Node, refusal: Refusal) -> None:
        self.node, self.refusal = node, refusal


class Padding:
    """Edits the nodes in place. Only `optional` ones, and NMS, may open a bounded dimension."""

    def __init__(self, padder: Padder, optional: Container[Node], native: Container[str]) -> None:
        self._padder, self._tracer = padder, padder.decomposer
        self._optional, self._native = optional, native
        self._authors: dict[Node, Node] = {}  # the graph's own node behind one of a definition
        self._changed: set[Value] = set()
        self._opened: list[str] = []  # the operators whose definitions are being visited
        self.producers: dict[Value, Node] = {}

    def run(self, nodes: list[Node]) -> None:
        padder = self._padder
        self._zeroed = {v: zeroed_input(padder, v) for v in padder.padded if v in padder.to_zero}
        self._changed.update(padder.padded, self._zeroed.values())
        for node in nodes:
            self.producers.update(dict.fromkeys(node.results, node))
            try:
                self._visit(node)
            except Refusal as refusal:
                raise Blocked(node, refusal.with_traceback(None)) from None

    def author(self, node: Node) -> Node:
        return self._authors.get(node, node)

    def _visit(self, node: Node) -> None:
        padder = self._padder
        touched = not self._changed.isdisjoint(node.operands)
        # A pattern's constants are still its own tensors, which have no truth value.
        node.inputs = [v.twin() if isinstance(v, Tensor) and v.constant else v for v in node.inputs]
        if touched:
            self._infer(node)
        padder.begin(node)
        if not has(node.op, Trait.READS_SHAPE):
            node.inputs = [
                None if value is None else self._zeroed.get(value, value) for value in node.inputs
            ]
        if touched and (branch := control_flow.taken_branch(node)):
            own = copy_graph(branch, {})
            self._visit_all(node, instantiate(own, [], node.results))
        elif _is_bounded(node) or not padder.formulas.keys().isdisjoint(node.operands):
            self._changed.update(node.results)
            if not follow(padder, node):
                self._carry(node)
        elif not self._opens(node):
            self._changed.update(node.results if touched else ())
            padder.append(node)
            carry_positions(padder, node)

    def _opens(self, node: Node) -> bool:
        """Emits a node that makes a bounded dimension, or that a shortlist changes."""
        padder, rule = self._padder, info_of(node.op).bounded
        unsized = any(not value.is_static and not value.container for value in node.results)
        if not unsized and not (padder.candidates and node.op not in self._native):
            return False
        detects = self._holds(node, Trait.DETECTS)
        if not detects:
            if not unsized or self.author(node) not in self._optional:
                return False
            if not all(value.is_static for value in node.operands):
                return False
        if rule and not node.bodies:
            before = node.op, list(node.inputs), node.attributes, node.origin
            try:
                if not rule(padder, node):
                    self._carry_by_facts(node)
            except Refusal:
                if detects:
                    raise
                node.op, node.inputs, node.attributes, node.origin = before
                return False  # it stays as it is, for the target to take or refuse
        elif not (detects or self._holds(node, Trait.FILTERS)):
            return False
        elif parts := self._definition(node):
            self._visit_all(node, parts)
        elif detects and unsized and node.bodies:
            raise Refusal("it holds a NonMaxSuppression, and its body cannot be unrolled")
        else:
            return False
        self._changed.update(node.results)
        return True

    def _holds(self, node: Node, trait: Trait) -> bool:
        """Whether it has the trait, or a node of its bodies or of its custom definition has."""
        if has(node.op, trait):
            return True
        inner = [*node.bodies, None if schema.schema_of(node.op) else self._tracer.define(node)]
        return any(self._holds(part, trait) for body in inner if body for part in body.nodes)

    def _carry(self, node: Node) -> None:
        padder, rule = self._padder, info_of(node.op).bounded
        if all(result.entries is not None or result.is_constant for result in node.results):
            padder.append(node)  # it reads a shape, or moves one's entries about
        elif not (rule and rule(padder, node)):
            self._carry_by_facts(node)

    def _carry_by_facts(self, node: Node) -> None:
        padder, info = self._padder, info_of(node.op)
        custom = not schema.schema_of(node.op) and not info.axes
        counts = any(value.bounded_entries for value in node.operands)
        if node.bodies or (custom and (counts or self._holds(node, Trait.DETECTS | Trait.FILTERS))):
            return self._carry_by_parts(node)
        for position, value in enumerate(node.inputs):
            if value is not None and position != info.shape_input:
                replace_input(node, position, padder.counted(value))
        self._infer(node)
        if info.axes:
            with contextlib.suppress(Refusal):
                align(padder, node, functools.partial(info.axes, node))
                self._infer(node)
        if not _is_bounded(node) or self._follows_rule(node) or self._treats_rows_apart(node):
            padder.append(node)
            carry_positions(padder, node)
            carry_filler(padder, node)
        elif has(node.op, Trait.ELEMENTWISE):
            raise Refusal("its inputs must be known to have the same size where one varies")
        elif has(node.op, Trait.VIEW) or (info.axes and not padder.domain.roots):
            raise Refusal(MIXING)
        else:
            self._carry_by_parts(node)
        return None

    def _carry_by_parts(self, node: Node) -> None:
        if not (parts := self._definition(node)):
            inside = "a size that varies cannot be followed into its body"
            raise Refusal(inside if node.bodies else MIXING)
        domain, certain = self._padder.domain, self._padder.domain.is_certain
        self._opened.append(node.op)
        domain.is_certain = certain and not node.bodies
        try:
            self._visit_all(node, parts)
        finally:
            domain.is_certain = certain
            self._opened.pop()

    def _follows_rule(self, node: Node) -> bool:
        """Where rows mix, filler gets the value that changes nothing."""
        info, mixed = info_of(node.op), None
        if any(value.bounded_entries for value in node.operands) or is_random(node):
            return False
        if has(node.op, Trait.VIEW):
            dims = [dict(v.bounded_axes).values() for v in (node.operands[0], node.results[0])]
            return info.shape_input is None and [*dims[0]] == [*dims[1]]
        with contextlib.suppress(Refusal):
            mixed = mixed_axes(node, info.axes) if info.axes else None
        if mixed is None or (mixed and info.neutral is None):
            return False
        for position, axes in mixed.items():
            value = node.inputs[position]
            assert value is not None and info.neutral is not None
            for rows in (rows for axis, rows in value.bounded_axes if axis in axes):
                self._padder.needs.state(rows)
            if not is_harmless(self._padder, node, position, axes):
                replace_input(node, position, masked(self._padder, value, info.neutral(node), axes))
        return True

    def _treats_rows_apart(self, node: Node) -> bool:
        typed = None
        with contextlib.suppress(Refusal):
            typed = results_by_rows(node, only_rows(node), self._tracer)
        for result, known in zip(node.results, typed or ()):
            mark(result, known.dims or ())
        return bool(typed)

    def _definition(self, node: Node) -> list[Node]:
        body, seen = self._tracer.define(node), {node.op, *self._opened}

        def leads_on(graph: object) -> bool:
            parts = graph.nodes if isinstance(graph, Graph) else None
            return parts is not None and all(n.bodies or n.op not in seen for n in parts)

        if body and not leads_on(body):
            body = cast(Graph | None, next(filter(leads_on, self._tracer.definitions(node)), None))
        return instantiate(body, node.operands, node.results) if body else []

    def _visit_all(self, node: Node, parts: list[Node]) -> None:
        self._authors.update(dict.fromkeys(parts, self.author(node)))
        for part in parts:
            part.name = f"{node.label}/{schema.parts(part.op)[1]}"
            part.origin = None
            self._changed.update(part.operands)  # its types were worked out from others
            self._visit(part)

    def _infer(self, node: Node) -> None:
        if fault := self._tracer.inference.infer(node):
            raise Refusal(f"it is invalid with a fixed number of rows: {fault}")


def _is_bounded(node: Node) -> bool:
    return any(value.bounded_axes or value.bounded_entries for value in node.operands)
