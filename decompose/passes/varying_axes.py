"""`max_sizes`: which axes of the inputs vary, and how each follows from the named sizes."""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from decompose.errors import DecomposeError, unknown
from decompose.ir.node import Graph
from decompose.ir.value import Value
from decompose.options import Options
from decompose.runtime import samples

_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
Seen = dict[str, list[int]]  # a dimension's size in each sample


def names_of(value: Value) -> list[int | str]:
    """An axis that has no name is known by its place."""
    dims = enumerate(value.dims or ())
    return [f"{value.name}[{axis}]" if dim is None else dim for axis, dim in dims]


def size_of(formula: str, known: Mapping[str, Any]) -> Any:
    """Of a name, or of arithmetic on names as exporters write it. None if a name is unknown."""

    def value(tree: ast.expr) -> Any:
        if isinstance(tree, ast.BinOp):
            return _ARITHMETIC[type(tree.op)](value(tree.left), value(tree.right))
        return int(text) if (text := ast.unparse(tree)).isdecimal() else known[text]

    try:
        return known[formula] if formula in known else value(ast.parse(formula, mode="eval").body)
    except (KeyError, SyntaxError, ValueError, ArithmeticError):
        return None


def varying_axes(graph: Graph, declared: Sequence[Value], options: Options) -> dict[str, Any]:
    """For each open dimension its fixed size, or the keys of which it is the sum.

    One that is arithmetic on the others is left out. Those that are fixed are pinned here.
    """
    bounds, inputs = options.max_sizes or {}, {v.name: v for v in declared if not v.is_constant}
    axes = [(inputs[v.name], v) for v in graph.inputs if v.name in inputs and v.container is None]
    pairs = [pair for old, new in axes for pair in zip(names_of(old), names_of(new))]
    names = dict.fromkeys(old for old, _ in pairs if isinstance(old, str))
    fixed = {old: new for old, new in pairs if isinstance(old, str) and isinstance(new, int)}
    for key in bounds:
        if key not in names:
            raise unknown("open dimension", str(key), names)
        if key in fixed:
            raise DecomposeError(f"shapes fixes {key!r}, and max_sizes lets it vary: drop one")
    seen = _seen([new for _, new in axes], options)
    found: dict[str, Any] = {key: (key,) for key in bounds} | fixed
    for name in sorted((name for name in names if name not in found), key=len):
        known = {n: np.array(seen.get(n, found[n] if n in fixed else 1)) for n in found}
        if (stated := size_of(name, known)) is not None and np.all(
            stated == seen.get(name, stated)
        ):
            continue
        if parts := _summands(name, seen, bounds, graph):
            found[name] = parts
        elif len(set(seen.get(name, ()))) == 1 and stated is None:
            found[name] = fixed[name] = seen[name][0]
        else:
            raise DecomposeError(
                f"the size {name!r} is open too: give it a bound in max_sizes (--max-size), which"
                " may be 1, or pass samples that agree on it with inputs= (--inputs)"
            )
    for _, value in axes:
        value.dims = value.dims and tuple(fixed.get(str(dim), dim) for dim in names_of(value))
    return found


def _seen(inputs: Sequence[Value], options: Options) -> Seen:
    seen: Seen = {}
    for number, sample in enumerate(samples.listed(options.inputs or (), inputs)):
        for value in (value for value in inputs if value.name in sample):
            for name, size in zip(names_of(value), np.shape(sample[value.name or ""])):
                if isinstance(name, str) and len(seen.setdefault(name, [])) == number:
                    seen[name].append(size)
    return seen


def _summands(name: str, seen: Seen, bounds: Mapping[str, int], graph: Graph) -> tuple[str, ...]:
    """As for a mask over the cache and the new tokens, whose length has a name of its own."""
    if name not in seen or any(names_of(value)[:1] == [name] for value in graph.inputs):
        return ()
    pairs = itertools.combinations((key for key in bounds if key in seen), 2)
    sums = [(a, b) for a, b in pairs if [*map(operator.add, seen[a], seen[b])] == seen[name]]
    beside = {dim for value in graph.inputs if name in names_of(value) for dim in names_of(value)}
    sums = [pair for pair in sums if max(pair, key=bounds.__getitem__) not in beside]
    # With an empty cache, a batch of 1 may pass for a single token.
    leading = {dim for value in graph.inputs for dim in names_of(value)[:1]}
    sums = [pair for pair in sums if leading.isdisjoint(pair)] or sums
    return sums[0] if len(sums) == 1 else ()
