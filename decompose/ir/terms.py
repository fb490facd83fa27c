"""Several nodes written as one expression, such as 'Mul(x, Sigmoid(x))', and finding them."""

from __future__ import annotations

import ast
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from decompose.errors import DecomposeError, unknown
from decompose.ir import dtypes, schema
from decompose.ir.links import Links
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has
from decompose.ir.value import Value

_ULPS = 2  # exporters round constants such as the root of 2 in different ways


@dataclasses.dataclass(frozen=True)
class Term:
    """An argument is a Term, the name of a tensor, or a number."""

    op: str
    arguments: tuple[Term | str | float, ...]
    attributes: tuple[tuple[str, Any], ...]  # the others must be at their defaults

    def walk(self) -> Iterator[Term | str | float]:
        yield self
        for argument in self.arguments:
            yield from argument.walk() if isinstance(argument, Term) else [argument]

    @functools.cached_property
    def variables(self) -> list[str]:
        """In the order in which they first appear."""
        return list(dict.fromkeys(item for item in self.walk() if isinstance(item, str)))

    @functools.cached_property
    def ops(self) -> frozenset[str]:
        return frozenset(item.op for item in self.walk() if isinstance(item, Term))

    def build(self, emit: Callable[..., Any], given: Mapping[str, Any]) -> Any:
        """Call `emit(op, *inputs, **attributes)` once for each distinct part."""

        @functools.cache
        def built(item: Term | str | float) -> Any:
            if isinstance(item, Term):
                return emit(item.op, *map(built, item.arguments), **dict(item.attributes))
            return given[item] if isinstance(item, str) else item

        return built(self)


@dataclasses.dataclass(frozen=True)
class Match:
    tensors: dict[str, Value]
    nodes: tuple[Node, ...]  # in running order


def is_term(op: str) -> bool:
    return "(" in op


@functools.cache
def parse(text: str) -> Term:
    try:
        term = _argument(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError):
        term = ""
    if not isinstance(term, Term):
        raise DecomposeError(f"{text!r} is not an expression such as 'Mul(x, Sigmoid(x))'")
    return term


def _argument(tree: ast.expr) -> Term | str | float:
    if isinstance(tree, ast.Name):
        return tree.id
    if not isinstance(tree, ast.Call):
        return float(ast.literal_eval(tree))
    if (op := ast.unparse(tree.func)) not in schema.standard_ops():
        raise unknown("operator", op, schema.standard_ops())
    given = ((str(keyword.arg), ast.literal_eval(keyword.value)) for keyword in tree.keywords)
    attributes = tuple((k, tuple(v) if isinstance(v, list) else v) for k, v in given)
    return Term(op, tuple(map(_argument, tree.args)), attributes)


def find(term: Term, root: Node, links: Links) -> Match | None:
    """The first way in which `term` describes `root` and the nodes before it."""

    def at_node(term: Term, node: Node, found: Match) -> Iterator[Match]:
        if not _describes(term, node):
            return
        for inputs in (node.inputs, node.inputs[::-1])[: 1 + has(node.op, Trait.COMMUTES)]:
            for inner in at_values(list(zip(term.arguments, inputs)), found):
                yield Match(inner.tensors, tuple(dict.fromkeys((*inner.nodes, node))))

    def at_values(pairs: list[tuple[Any, Value | None]], found: Match) -> Iterator[Match]:
        if not pairs:
            yield found
        elif (value := pairs[0][1]) is not None:
            for first in at_value(pairs[0][0], value, found):
                yield from at_values(pairs[1:], first)

    def at_value(item: Term | str | float, value: Value, found: Match) -> Iterator[Match]:
        if isinstance(item, Term):
            if producer := links.producer(value):
                yield from at_node(item, producer, found)
        elif isinstance(item, float):
            if _is_number(value, item):
                yield found
        elif _same(found.tensors.get(item, value), value):
            yield Match({item: value} | found.tensors, found.nodes)

    return next(at_node(term, root, Match({}, ())), None)


def _describes(term: Term, node: Node) -> bool:
    if node.op != term.op or len(node.inputs) != len(term.arguments) or any(node.outputs[1:]):
        return False
    return has_attributes(term, node.attributes)


def has_attributes(term: Term, attributes: dict[str, Any]) -> bool:
    wanted = schema.defaults(term.op) | dict(term.attributes)
    return wanted.keys() == attributes.keys() and all(
        np.array_equal(np.float32(value) if isinstance(value, float) else value, attributes[name])
        for name, value in wanted.items()
    )


def _same(one: Value, other: Value) -> bool:
    return one is other or (one.is_constant and one.key == other.key)


def _is_number(value: Value, number: float) -> bool:
    if not value.is_constant or value.known_elements != 1:
        return False
    slack = _ULPS * dtypes.epsilon(value.dtype) if dtypes.is_float(value.dtype) else 0
    return value.dtype != object and abs(value.value.item() - number) <= slack * abs(number)
