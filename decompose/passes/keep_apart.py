"""Putting a node that changes nothing between two that the toolchain would wrongly merge."""

from __future__ import annotations

from decompose.ir.editor import Editor
from decompose.ir.node import Graph, Node, redirect
from decompose.ir.value import Value
from decompose.passes.state import Fitting
from decompose.targets.faults import INPUT, OUTPUT, exclusion


def keep_apart(fitting: Fitting) -> None:
    if not (entries := [exclusion(text) for text in fitting.rules.facts.apart]):
        return
    graph, kept = fitting.graph, set(fitting.kept)
    nodes = [Node(INPUT, [], [value]) for value in graph.inputs] + graph.nodes
    nodes += [Node(OUTPUT, [value], []) for value in graph.outputs]
    links = Editor(Graph([], nodes, graph.outputs))
    chains = (chain for n in nodes for entry in entries for chain in entry.matches(n, links))
    firsts = {chain[0] for chain in chains if kept.isdisjoint(chain)}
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
