"""Finding the patterns and the test cases of an operator."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from decompose.authoring import PRICED, Case, Cases, Draw, Pattern
from decompose.errors import DecomposeError, unknown
from decompose.ir import dtypes, schema, terms
from decompose.ir.op_info import declared, flatten

_GENERIC_OPS = 5  # a pattern for more operators than this is not particular to any


@functools.cache
def builtin_patterns() -> tuple[Pattern, ...]:
    return tuple(declared(Pattern))


@functools.cache
def builtin_cases() -> dict[str, Cases]:
    by_op: dict[str, Cases] = {}
    for cases in declared(Cases):
        for op in cases.ops:
            if by_op.setdefault(op, cases) is not cases:
                raise DecomposeError(f"{op} has two sources of test cases")
    return by_op


def cases_for(pattern: Pattern, op: str) -> Cases:
    """The operator's, with what the pattern says of its own."""
    known = builtin_cases().get(op) or Cases((op,), undrawn, (), (), None)
    draw, reference = pattern.draw or known.draw, pattern.reference or known.reference
    return dataclasses.replace(known, draw=draw, reference=reference)


def undrawn(d: Draw) -> Case:
    raise DecomposeError(f"nothing draws nodes of {d.op}: pass draw=")


def _by_op(patterns: Iterable[Pattern]) -> dict[str, list[Pattern]]:
    by_op: dict[str, list[Pattern]] = {}
    for pattern in patterns:
        for op in pattern.ops:
            by_op.setdefault(op, []).append(pattern)
    return by_op


@functools.cache
def _builtin_by_op() -> dict[str, list[Pattern]]:
    return {op: _preferred_first(patterns) for op, patterns in _by_op(builtin_patterns()).items()}


@functools.cache
def _builtin_rules() -> list[tuple[Pattern, str]]:
    patterns = _preferred_first([p for p in builtin_patterns() if any(map(terms.is_term, p.ops))])
    return [(pattern, text) for pattern in patterns for text in pattern.ops]


@functools.lru_cache(16)
def _builtin_without(avoid: frozenset[str]) -> dict[str, list[Pattern]]:
    return {
        op: [p for p in patterns if p.name not in avoid]
        for op, patterns in _builtin_by_op().items()
    }


def _preferred_first(patterns: list[Pattern]) -> list[Pattern]:
    """The first wins a tie, which must not depend on what the files are called.

    Patterns for many operators come last. Then the order within a file counts, then the name.
    """
    files: dict[str, list[Pattern]] = {}
    for pattern in sorted(patterns, key=lambda p: p.function.__code__.co_firstlineno):
        files.setdefault(pattern.function.__module__, []).append(pattern)
    place = {pattern: index for own in files.values() for index, pattern in enumerate(own)}
    return sorted(patterns, key=lambda p: (len(p.ops) > _GENERIC_OPS, place[p], p.name))


class Use(NamedTuple):
    """A pattern on one operator and type."""

    pattern: Pattern
    op: str
    data_type: str

    def entry(self, types: Iterable[str]) -> str:
        """How a target's `avoid` names this pattern and operator, on these types."""
        return f"{self.pattern.name} for {self.op} on {', '.join(types)}"


class Registry:
    """The caller's patterns and ours."""

    def __init__(self, own: Iterable[Pattern] = (), avoid: Collection[str] = ()) -> None:
        own = flatten(own)
        self._avoid, self._own_names = avoid, [getattr(p, "name", "") for p in own]
        self._avoided = {scope for entry in avoid for scope in _scopes(entry)}
        self._builtin = _builtin_without(frozenset(avoid))
        known = schema.standard_ops().union(self._builtin)
        for pattern in own:
            if not isinstance(pattern, Pattern):
                raise DecomposeError(f"{pattern!r} is not a pattern: decorate it with @pattern")
            for op in pattern.ops:
                if terms.is_term(op):
                    terms.parse(op)
                elif "::" not in op and schema.plain(op) not in known:
                    error = unknown("operator", op, schema.standard_ops())
                    raise DecomposeError(
                        f"pattern {pattern.name}: {error} A custom one is written 'domain::{op}'."
                    )
        self.own = _by_op(own)
        self.own_set = set(own)
        self.terms = [op for op in self.own | self._builtin if terms.is_term(op)]
        self.rules = [(p, text) for p in own for text in p.ops if terms.is_term(text)]
        self.rules += [rule for rule in _builtin_rules() if rule[0].name not in avoid]

    def tiers(self, op: str) -> list[list[Pattern]]:
        """Groups of patterns; a later group is tried only when the earlier one fails."""
        return [tier for tier in (self.own.get(op), self._builtin.get(op)) if tier]

    def in_any_domain(self, name: str) -> list[str]:
        """The vendors' operators of this name that have a pattern."""
        found = (op for op in sorted({*self.own, *self._builtin}) if op.endswith(f"::{name}"))
        return [op for op in found if not op.startswith(("decompose", "tensorflow"))]

    def avoids(self, use: Use) -> bool:
        if not self._avoided:
            return False
        scopes = ((use.pattern.name, use.op, kind) for kind in (use.data_type, ""))
        return not self._avoided.isdisjoint(scopes)

    def idle_entries(self) -> Iterator[str]:
        """A message for each entry of `avoid` that names nothing, and so avoids nothing."""
        names = {*self._own_names, *(pattern.name for pattern in builtin_patterns())}
        ops = {*self.own, *self._builtin}
        roots = {
            op
            for rule, text in self.rules
            if rule.purpose in PRICED
            for op in terms.parse(text).ops
        }
        for entry in filter(terms.is_term, self._avoid):
            if roots.isdisjoint(terms.parse(entry).ops):
                yield f"the target avoids {entry}, and no rule replaces it: pass a pattern for it."
        for entry in (entry for entry in self._avoid if entry not in names and "(" not in entry):
            parts: list[tuple[str, str, Collection[str]]] = []
            for name, op, data_type in _scopes(entry):
                parts += [("pattern", name, names), ("operator", op, ops)]
                parts += [("type", data_type, (*dtypes.NAMES, "None"))] * bool(data_type)
            if not parts:
                parts = [("pattern", entry, names)]
            for kind, given, known in [part for part in parts if part[1] not in part[2]][:1]:
                yield f"the target's avoid has {entry!r}, with an {unknown(kind, given, known)}"


def _scopes(entry: str) -> list[tuple[str, str, str]]:
    """(pattern, operator, type or '') for 'NAME for Op' and 'NAME for Op on int32, int64'."""
    name, _, scope = entry.partition(" for ")
    op, _, types = scope.partition(" on ")
    return [(name, op, kind.strip()) for kind in types.split(",")] if scope else []
