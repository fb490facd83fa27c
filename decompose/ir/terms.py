"""Several nodes written as one expression, such as 'Mul(x, Sigmoid(x))', and finding them.

docs/guides/patterns.md describes the notation.
"""

from __future__ import annotations

import ast
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from decompose.errors import DecomposeError, unknown
from decompose.ir import dtypes, schema
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value

ANY = "_"
_ULPS = 2  # exporters round constants such as the root of 2 in different ways
Producer = Callable[[Value], Node | None]


@dataclasses.dataclass(frozen=True, eq=False)
class Term:
    """An argument is a Term, the name of a tensor, or a number."""

    ops: tuple[str, ...]  # any one of them
    arguments: tuple[Term | str | float, ...]
    optional: int = 0  # so many of the last arguments may be absent
    more: str | None = None  # the name for all further inputs
    stated: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # attributes' values
    bound: Mapping[str, str] = dataclasses.field(default_factory=dict)  # and their names
    rest: str | None = None  # the name for the other attributes, which else are at their defaults
    name: str | None = None  # of its result

    def walk(self) -> Iterator[Term]:
        yield self
        for argument in self.arguments:
            yield from argument.walk() if isinstance(argument, Term) else ()

    @functools.cached_property
    def variables(self) -> list[str]:
        """The tensors, in the order in which they first appear."""
        inner = (a.variables if isinstance(a, Term) else [a] for a in self.arguments)
        names = [self.name, *itertools.chain(*inner), self.more]
        return list(dict.fromkeys(n for n in names if isinstance(n, str) and n != ANY))

    def build(self, emit: Callable[..., Any], given: Mapping[str, Any], **attributes: Any) -> Any:
        """Call `emit(op, *inputs, **attributes)` once for each distinct part."""

        @functools.cache
        def built(item: Term | str | float) -> Any:
            if not isinstance(item, Term):
                return given.get(item) if isinstance(item, str) else item
            own = {key: attributes.get(name) for key, name in item.bound.items()}
            rest = attributes.get(item.rest or "", {})
            return emit(item.ops[0], *map(built, item.arguments), **item.stated, **own, **rest)

        return built(self)


@dataclasses.dataclass(frozen=True)
class Match:
    tensors: dict[str, Any] = dataclasses.field(default_factory=dict)  # Value, None or a tuple
    attributes: dict[str, Any] = dataclasses.field(default_factory=dict)
    nodes: tuple[Node, ...] = ()  # in running order


def is_term(op: str) -> bool:
    op = op.partition(" for ")[0]  # an entry of a target may name one after a pattern
    return "(" in op


@functools.cache
def parse(text: str) -> Term:
    try:
        term = _argument(ast.parse(text.strip(), mode="eval").body, {})
    except (SyntaxError, ValueError, TypeError):
        term = ""
    if not isinstance(term, Term):
        raise DecomposeError(f"{text!r} is not an expression such as 'Mul(x, Sigmoid(x))'")
    return term


def _argument(tree: ast.expr, seen: dict[str, Term]) -> Term | str | float:
    """A part that is written twice is one Term."""
    if isinstance(tree, ast.Name):
        return tree.id
    if isinstance(tree, ast.NamedExpr) and isinstance(inner := _argument(tree.value, seen), Term):
        return dataclasses.replace(inner, name=tree.target.id)
    if not isinstance(tree, ast.Call):
        return float(ast.literal_eval(tree))
    ops = tuple(ast.unparse(tree.func).split(" | "))
    for op in set(ops) - schema.standard_ops():
        raise unknown("operator", op, schema.standard_ops())
    arguments = [_argument(a, seen) for a in tree.args if not isinstance(a, ast.Starred)]
    more = [ast.unparse(a.value) for a in tree.args if isinstance(a, ast.Starred)]
    optional, stated, bound, rest = [], {}, {}, None
    for keyword in tree.keywords:
        if (text := ast.unparse(keyword.value)) == "None" and keyword.arg:
            optional.append(keyword.arg)
        elif keyword.arg is None:
            rest = text
        elif keyword.arg not in (known := _attribute_names(ops)):
            raise unknown(f"attribute of {ops[0]}", keyword.arg, known)
        elif isinstance(keyword.value, ast.Name):
            bound[keyword.arg] = text
        else:
            value = ast.literal_eval(keyword.value)
            stated[keyword.arg] = tuple(value) if isinstance(value, list) else value
    term = Term(ops, (*arguments, *optional), len(optional), [*more, None][0], stated, bound, rest)
    return seen.setdefault(ast.dump(tree), term)


def _attribute_names(ops: tuple[str, ...]) -> set[str]:
    return {name for found in map(schema.schema_of, ops) if found for name in found.attributes}


def matches(
    term: Term, node: Node, producer: Producer, found: Match | None = None
) -> Iterator[Match]:
    """The ways in which `term` describes `node` and the nodes before it."""
    count, inputs = len(term.arguments), list(node.inputs)
    if node.op not in term.ops or (term.more is None and set(inputs[count:]) - {None}):
        return
    if (found := _with_attributes(term, node, found or Match())) is None:
        return
    inputs += [None] * (count - len(inputs))
    swaps = has(node.op, Trait.COMMUTES) and len(inputs) == 2 and inputs[0] is not inputs[1]
    for order in (inputs, inputs[::-1])[: 1 + swaps]:
        if None in order[: count - term.optional]:
            continue
        pairs = [*zip(term.arguments, order), (term.more or ANY, tuple(order[count:]))]
        for inner in _at_values(pairs, producer, found):
            yield Match(inner.tensors, inner.attributes, tuple(dict.fromkeys((*inner.nodes, node))))


def _at_values(pairs: list[tuple[Any, Any]], producer: Producer, found: Match) -> Iterator[Match]:
    for index, (item, value) in enumerate(pairs):
        if isinstance(item, float) and not _is_number(value, item):
            return
        name = item.name if isinstance(item, Term) else item
        if isinstance(name, str) and name != ANY:
            if not _same(found.tensors.get(name, value), value):
                return
            found = dataclasses.replace(found, tensors={name: value} | found.tensors)
        if isinstance(item, Term):
            # Only its name could tell which of several results is meant.
            if (node := producer(value)) and (item.name or len(node.results) == 1):
                for inner in matches(item, node, producer, found):
                    yield from _at_values(pairs[index + 1 :], producer, inner)
            return
    yield found


def _with_attributes(term: Term, node: Node, found: Match) -> Match | None:
    if not (node.attributes or term.stated or term.bound or term.rest):
        return found
    rest = {key: value for key, value in node.attributes.items() if key not in term.bound}
    if not has_attributes(term, node.op, rest):
        return None
    named = {name: node.attributes.get(key) for key, name in term.bound.items()}
    named |= (
        {term.rest: {k: v for k, v in rest.items() if k not in term.stated}} if term.rest else {}
    )
    named.pop(ANY, None)
    if any(found.attributes.get(name, value) != value for name, value in named.items()):
        return None
    return dataclasses.replace(found, attributes=found.attributes | named)


def has_attributes(term: Term, op: str, attributes: Mapping[str, Any]) -> bool:
    defaults = {k: v for k, v in schema.defaults(op).items() if k not in term.bound}
    wanted = dict(term.stated) if term.rest else defaults | dict(term.stated)
    return (term.rest is not None or wanted.keys() == attributes.keys()) and all(
        np.array_equal(*map(_as_stored, (value, attributes.get(name, ()))))
        for name, value in wanted.items()
    )


def _as_stored(value: Any) -> Any:
    return np.float32(value) if isinstance(value, float) else value


def _same(one: Any, other: Any) -> bool:
    both = isinstance(one, Value) and isinstance(other, Value)
    return one is other or (both and one.is_constant and one.key == other.key)


def _is_number(value: Value, number: float) -> bool:
    if not value.is_constant or value.known_elements != 1:
        return False
    slack = _ULPS * dtypes.epsilon(value.dtype) if dtypes.is_float(value.dtype) else 0
    return value.dtype != object and abs(value.value.item() - number) <= slack * abs(number)
