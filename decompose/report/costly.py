"""Naming the replacements that the target's costs say will dominate the model, and what is slow."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Iterator

from decompose.ir.node import Node
from decompose.ir.schema import shown
from decompose.passes.state import Fitting
from decompose.planning.cost import work_of
from decompose.report.owners import Owners
from decompose.report.text import counts, names

_SHARE, _GROWTH = 0.5, 3  # of the model's work, and times that of one node on the same tensors


def costly(fitting: Fitting) -> Iterator[str]:
    def work(nodes: Iterable[Node]) -> float:
        return sum(work_of(node, fitting.rules.costs_of(node)) for node in nodes)

    if not fitting.replacements or not fitting.fits or fitting.notes.nodes_before < 2:
        return
    before: dict[str, float] = collections.defaultdict(float)
    after: dict[str, float] = collections.defaultdict(float)
    labels: dict[str, list[str]] = collections.defaultdict(list)
    for item in fitting.replacements:
        labels[item.node.op] += [repr(shown(node.label)) for node in item.nodes]
        before[item.node.op] += work(item.original.nodes) * len(item.nodes)
        after[item.node.op] += work(item.lowering.graph.nodes) * len(item.nodes)
    grown = [op for op in after if after[op] > _GROWTH * before[op]]
    total, most = sum(after.values()), max((after[op] for op in grown), default=0)
    for node in fitting.graph.walk():
        if most <= _SHARE * total:  # pricing every node of a large model is slow
            return
        total += work([node]) if node.origin else 0
    for op in (op for op in grown if after[op] > _SHARE * total):
        yield (
            f"the replacement of {', '.join(labels[op][:3])} is estimated at"
            f" {after[op] / total:.0%} of the model's work. {_way_out(op, fitting)}"
        )


def left_to_the_cpu(fitting: Fitting) -> Iterator[str]:
    facts = fitting.rules.facts
    slow = dict(facts.on_cpu).get(facts.chip, ())
    if fitting.fits and (nodes := [node for node in fitting.graph.walk() if node.op in slow]):
        owners = dict.fromkeys(owner.label for owner in map(Owners(fitting).of, nodes))
        kinds = counts(dict(collections.Counter(node.op for node in nodes).most_common()))
        yield (
            f"the {facts.chip} runs {kinds} on its CPU, unless the compiler fuses them."
            f" They stand for {names(list(owners))}."
        )


def _way_out(op: str, fitting: Fitting) -> str:
    if "NonMaxSuppression" in op and fitting.options.max_candidates:
        return "Lower max_candidates, or run NMS on the CPU with `decompose split`."
    if "NonMaxSuppression" in op:
        return "Pass max_candidates (--max-candidates), or leave NMS to the CPU: `decompose split`."
    return (
        "With --keep, `decompose split` runs it on the CPU and `decompose udo` as a custom"
        " operator. `decompose bench` has figures."
    )
