"""Putting a node that changes nothing between two that the toolchain would wrongly merge."""

from __future__ import annotations

from collections.abc import Iterator

from decompose.ir.editor import Editor
from decompose.ir.node import Graph, Node, redirect
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value
from decompose.passes.state import Fitting
from decompose.targets.faults import INPUT, OUTPUT, exclusion
from decompose.targets.files import Facts


def keep_apart(fitting: Fitting) -> None:
    facts, graph, kept = fitting.rules.facts, fitting.graph, set(fitting.kept)
    if not ((entries := [exclusion(text) for text in facts.apart]) or facts.regroups_rows):
        return
    nodes = [Node(INPUT, [], [value]) for value in graph.inputs] + graph.nodes
    nodes += [Node(OUTPUT, [value], []) for value in graph.outputs]
    links = Editor(Graph([], nodes, graph.outputs))
    chains = (chain for n in nodes for entry in entries for chain in entry.matches(n, links))
    firsts = {chain[0] for chain in chains if kept.isdisjoint(chain)}
    firsts |= set(_misread_when_regrouped(links, nodes, facts)) - kept
    graph.nodes, copies = [], dict[Value, Value]()
    for node in nodes:
        redirect(node, copies)
        graph.nodes += [node] * (node.op not in (INPUT, OUTPUT))
        if node in firsts:
            source = result = node.results[0]
            new = Value().learn(result)
            new.hint = f"{result.hint}_apart"
            if node.op == INPUT:  # the model's own tensor keeps its name
                result = copies[source] = new
            else:
                source = node.outputs[0] = new
            op = "And" if new.element == "bool" else "Max"
            graph.nodes.append(Node(op, [source, source], [result], {}, f"{result.hint}/{op}"))


def _misread_when_regrouped(links: Editor, nodes: list[Node], facts: Facts) -> Iterator[Node]:
    """Sums and products that such a Reshape would reach, and that repeat rows of an operand."""
    reached: set[Value] = set()
    for node in reversed(nodes):
        if node.op in facts.regroups_rows:
            reached.add(node.operands[0])
        elif reached.isdisjoint(node.results):
            continue
        elif has(node.op, Trait.VIEW):
            reached.add(node.operands[0])
        elif node.op in facts.regroups_through:
            if any(_repeats_rows(_unexpanded(x, links), node.results[0]) for x in node.operands):
                yield node
            else:
                reached.update(node.operands)


def _unexpanded(value: Value, links: Editor) -> Value:
    node = links.producer(value)
    return node.operands[0] if node and node.op == "Expand" else value


def _repeats_rows(operand: Value, result: Value) -> bool:
    """Whether it is broadcast along one axis of rows, and varies along a later one."""
    if not (operand.is_static and result.is_static):
        return False
    sizes = ((1,) * result.rank + operand.shape)[-result.rank : -1]
    varies = [size > 1 for size, whole in zip(sizes, result.shape) if whole > 1]
    return varies != sorted(varies, reverse=True)
