"""Facts about operators. They are declared in the patterns package, and looked up here."""

from __future__ import annotations

import dataclasses
import enum
import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar

from decompose.errors import DecomposeError

if TYPE_CHECKING:
    from decompose.ir.interval import Interval
    from decompose.ir.node import Node

T = TypeVar("T")


class Trait(enum.Flag):
    NONE = 0
    EXACT = enum.auto()  # every runtime gives the true result wherever the type can hold it
    JUMPS = enum.auto()  # one rounding step in a float input can change its result by a whole
    RANKS = enum.auto()  # it orders its input, so nearly equal values may change places
    SAMPLES = enum.auto()  # it reads at float positions, and may round them to pixels
    SELECTS = enum.auto()  # its result can be finite although an input is not
    RANDOM = enum.auto()
    READS_SHAPE = enum.auto()  # it depends on its input's shape alone


@dataclasses.dataclass(frozen=True, eq=False)
class OpInfo:
    """`interval(node, *inputs)` bounds a float result. Without one, finite gives finite."""

    ops: tuple[str, ...]
    traits: Trait = Trait.NONE
    interval: Callable[..., Interval] | None = None
    exact_if: Callable[[Node], bool] | None = None  # narrows Trait.EXACT
    random_if: int | None = None  # the input that turns its random draws on


def op_info(ops: str, traits: Trait = Trait.NONE, *rules: Any, **named: Any) -> OpInfo:
    """The facts of the operators that `ops` lists, parted by spaces."""
    return OpInfo(tuple(ops.split()), traits, *rules, **named)


def flatten(items: Iterable[Any]) -> list[Any]:
    """An equation is a tuple of patterns, and a family's facts are a tuple too."""
    return [part for item in items for part in (item if type(item) is tuple else [item])]


def declared(kind: type[T]) -> list[T]:
    """Every object of this kind in the patterns package, in a stable order."""
    package = importlib.import_module("decompose.patterns")
    listed = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    modules = [importlib.import_module(module.name) for module in listed]
    found = flatten(item for module in modules for item in vars(module).values())
    return list(dict.fromkeys(item for item in found if isinstance(item, kind)))


_UNDECLARED = OpInfo(())


@functools.cache
def _by_op() -> dict[str, OpInfo]:
    by_op: dict[str, OpInfo] = {}
    for info in declared(OpInfo):
        for op in info.ops:
            if by_op.setdefault(op, info) is not info:
                raise DecomposeError(f"the facts of {op} are declared twice")
    return by_op


def info_of(op: str) -> OpInfo:
    return _by_op().get(op, _UNDECLARED)


@functools.cache
def has(op: str, trait: Trait) -> bool:
    return bool(info_of(op).traits & trait)


def is_exact(node: Node) -> bool:
    condition = info_of(node.op).exact_if
    return has(node.op, Trait.EXACT) and (condition is None or condition(node))


def is_random(node: Node) -> bool:
    """Whether the node, or one in its bodies, draws random numbers."""
    if has(node.op, Trait.RANDOM):
        switch = info_of(node.op).random_if
        given = node.inputs[switch:][:1] if switch is not None else None
        return given is None or any(v and (not v.is_constant or v.value.any()) for v in given)
    return any(is_random(inner) for body in node.bodies for inner in body.nodes)
