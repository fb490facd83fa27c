"""The argument that clears a blocker, ready to paste."""

from __future__ import annotations

import dataclasses
import functools
import json
import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.errors import DecomposeError, Refusal, Remedy
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import info_of
from decompose.ir.value import Value, constant_arrays
from decompose.options import Arrays
from decompose.passes import PASSES
from decompose.passes.bound_sizes import bound_sizes
from decompose.passes.state import Fitting
from decompose.passes.varying_axes import names_of, size_of
from decompose.report.proposals import ShapeSearch
from decompose.runtime import samples

_MAX_PARAMETER_ELEMENTS = 64  # larger inputs are data, which nobody would make constant


def ways_out(fitting: Fitting) -> tuple[str, ...]:
    if fitting.misses_sizes:
        return ("Fix that size: pass shapes= (--shape) for it, in the place of its bound.",)
    for_onnx = (
        "Run those nodes on the CPU: `decompose split` cuts the model into parts.",
        "Give the target a custom operator: `decompose udo` generates its files.",
    )
    return (
        "Write a pattern for the operator, and pass patterns=[...] (--patterns FILE.py).",
        *(for_onnx if fitting.rules.facts.framework == "onnx" else ()),
        "Lower all the rest and leave those nodes: pass partial=True (--partial).",
    )


class Remedies:
    """Those of one refusal. `arguments` gathers what they name, and each names all of its kind."""

    def __init__(self, fitting: Fitting) -> None:
        self._fitting = fitting
        self.arguments: dict[str, Any] = {}
        self._limits: dict[Remedy, int] = {}  # not among them: trying those could take minutes

    def of(self, nodes: Sequence[Node], refusal: Refusal, fitting: Fitting) -> str | None:
        graph, limits = fitting.graph, fitting.legality.limits
        if refusal.remedy is Remedy.SHAPES:
            return self._pin_constants(_what_sets_sizes(nodes, graph))
        if refusal.remedy is Remedy.CONSTANTS:
            ours = fitting.interface.sizes
            names = _settings_behind(nodes, graph)
            return self._pin_constants([n for n in names if ours is None or n != ours.input.name])
        if refusal.remedy is Remedy.MAX_DETECTIONS:
            self.arguments["max_detections"] = 100
            return "Pass max_detections=100 (--max-detections 100) for 100 padded rows and a count."
        if refusal.remedy is Remedy.APPROXIMATE:
            self.arguments["approximate"] = True
            return "Pass approximate=True (--approximate) to accept that."
        if refusal.remedy is not None and refusal.remedy not in limits:
            name = refusal.remedy.value
            return f"A larger {name} (--{name.replace('_', '-')}) may allow that."
        if refusal.remedy is not None:
            self._limits |= {key: max(n, self._limits.get(key, 0)) for key, n in limits.items()}
            limits = self._limits
            given = ", ".join(f"{limit.value}={amount}" for limit, amount in limits.items())
            flags = (f"--{limit.value.replace('_', '-')} {n}" for limit, n in limits.items())
            return f"Pass {given} ({' '.join(flags)}), which is enough."
        return None

    def pin_shapes(self, inputs: Sequence[Value]) -> str:
        names, options = [value.name or "" for value in inputs], self._fitting.options
        by_sample = self._fitting.rules.facts.static_shapes and not (self.sample or options.partial)
        if not self._proposed.keys() >= set(names):
            sample = "a real sample as inputs= (--inputs), or " * by_sample
            return f"No sizes were found that run. Pass {sample}real ones as shapes= (--shape)."
        shapes = self.arguments.setdefault("shapes", {})
        shapes |= {name: self._proposed[name] for name in names}
        flags = (shlex.quote(f"{n}={','.join(map(str, shape))}") for n, shape in shapes.items())
        flagged = " ".join(f"--shape {flag}" for flag in flags)
        given = f"shapes={json.dumps(shapes, ensure_ascii=False)} ({flagged})"
        if self.sample:
            return f"Pass {given}, and only samples of those sizes."
        sample = "a real sample as inputs= (--inputs), or else " * (by_sample and len(shapes) > 1)
        return f"Pass {sample}{given}, with your own sizes."

    @functools.cached_property
    def bound_sizes(self) -> str:
        """Where `max_sizes` can follow the open sizes through the graph."""
        fitting, options, bounds = self._fitting, self._fitting.options, dict[str, int]()
        given = samples.listed(options.inputs or (), fitting.graph.inputs)
        for value in (value for value in fitting.unpinned if value.name in self._proposed):
            seen = (np.shape(x) for each in given for n, x in each.items() if n == value.name)
            for name, *sizes in zip(names_of(value), self._proposed[value.name or ""], *seen):
                bounds |= {name: max(*sizes, bounds.get(name, 1))} if isinstance(name, str) else {}
        others = ((name, {k: n for k, n in bounds.items() if k != name}) for name in bounds)
        bounds = {name: bounds[name] for name, rest in others if size_of(name, rest) is None}
        if not options.advise or options.partial or max(bounds.values(), default=1) == 1:
            return ""
        trial = dataclasses.replace(fitting, options=dataclasses.replace(options, max_sizes=bounds))
        try:
            for apply in PASSES[: PASSES.index(bound_sizes) + 1]:
                apply(trial)
        except DecomposeError:
            return ""
        if not all(refusal.remedy is Remedy.MAX_DETECTIONS for refusal in trial.blocked.values()):
            return ""
        flags = " ".join(f"--max-size {shlex.quote(f'{name}={n}')}" for name, n in bounds.items())
        rows = ", and max_detections" * bool(trial.blocked)
        named = json.dumps(bounds, ensure_ascii=False)
        return f"\n    For all sizes up to a bound, rewrite with max_sizes={named} ({flags}){rows}."

    @functools.cached_property
    def sample(self) -> Arrays:
        """The first that the caller gave."""
        given = samples.listed(self._fitting.options.inputs or (), self._fitting.graph.inputs)
        return given[0] if given else {}

    @functools.cached_property
    def _proposed(self) -> dict[str, list[int]]:
        known = {name: list(np.shape(array)) for name, array in self.sample.items()}
        stored = constant_arrays(self._fitting.document.runnable().inputs)
        defaults = {name: list(array.shape) for name, array in stored.items()}
        return defaults | (known or ShapeSearch(self._fitting).shapes() or {})

    def _pin_constants(self, names: Sequence[str | None]) -> str | None:
        if not names:
            return None
        known = self.arguments.setdefault("constants", {})
        known |= dict.fromkeys(names, ...)
        given = ", ".join(f"{json.dumps(name, ensure_ascii=False)}: ..." for name in known)
        flags = " ".join(f"--constant {shlex.quote(f'{name}=...')}" for name in known)
        return f"If its value is known now, pass constants={{{given}}} ({flags})."


def open_inputs(nodes: Sequence[Node], graph: Graph) -> list[Value]:
    return [value for value in _inputs_behind(nodes, graph) if not value.is_static]


def _settings_behind(nodes: Sequence[Node], graph: Graph) -> list[str | None]:
    behind, direct = _inputs_behind(nodes, graph), {v for node in nodes for v in node.inputs[1:]}
    names = [value.name for value in behind if value in direct]
    names = names or [value.name for value in behind if _is_setting(value)]
    # Those further on would each be met only once the shapes before them are fixed.
    places = ((node, info_of(node.op).shape_input) for node in graph.nodes)
    later = {value for node, at in places if at is not None for value in node.inputs[at : at + 1]}
    further = [value.name for value in graph.inputs if value in later and names]
    return names + further


def _what_sets_sizes(nodes: Sequence[Node], graph: Graph) -> list[str | None]:
    """Only where settings alone decide the open sizes, with no say for the data."""
    steering: set[Value] = set()
    for node in reversed(_upstream(nodes, graph)):
        opens = all(v.is_static for v in node.operands) > all(v.is_static for v in node.results)
        if not steering.isdisjoint(node.results):
            steering.update(value for value in node.operands if not value.is_constant)
        elif opens:
            variable = [value for value in node.operands if not value.is_constant]
            steering.update([value for value in variable if _is_setting(value)] or variable)
    inputs = [value for value in graph.inputs if value in steering]
    return [value.name for value in inputs] if all(map(_is_setting, inputs)) else []


def _is_setting(value: Value) -> bool:
    return value.is_static and value.rank <= 1 and value.known_elements <= _MAX_PARAMETER_ELEMENTS


def _upstream(nodes: Sequence[Node], graph: Graph) -> list[Node]:
    wanted = set(nodes)
    roots = [n for n in graph.nodes if not wanted.isdisjoint(Graph([], [n], []).walk())]
    return Graph([], graph.nodes, [value for node in roots for value in node.results]).live_nodes()


def _inputs_behind(nodes: Sequence[Node], graph: Graph) -> list[Value]:
    read = {value for node in _upstream(nodes, graph) for value in node.operands}
    return [value for value in graph.inputs if value in read]
