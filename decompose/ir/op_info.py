"""Facts about operators. They are declared in the patterns package, and looked up here."""

from __future__ import annotations

import dataclasses
import enum
import functools
import importlib
import pkgutil
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np

from decompose.errors import DecomposeError
from decompose.ir.interval import Interval
from decompose.ir.node import Node
from decompose.ir.value import Value

T = TypeVar("T")


class Trait(enum.Flag):
    __hash__ = object.__hash__  # Enum's is written in Python, and `has` is asked at every node
    NONE = 0
    ELEMENTWISE = enum.auto()
    VIEW = enum.auto()  # the same elements in the same order, in another shape
    MOVES = enum.auto()  # it picks the elements that it copies by their positions alone
    READS_PART = enum.auto()  # its work follows its result, not its input
    READS_SHAPE = enum.auto()  # it depends on its input's shape alone
    RANDOM = enum.auto()
    COMMUTES = enum.auto()
    COMPARES = enum.auto()
    CASTS = enum.auto()
    WRAPS = enum.auto()  # integers can overflow in it
    TESTS_FINITE = enum.auto()
    FOLDS = enum.auto()  # cheap, and right in onnx.reference. Others fold once they are lowered
    EXACT = enum.auto()  # every runtime gives the true result wherever the type can hold it
    JUMPS = enum.auto()  # one rounding step in a float input can change its result by a whole
    ROUNDS = enum.auto()  # its result is a whole number, held in a float
    RANKS = enum.auto()  # it orders its input, so nearly equal values may change places
    SAMPLES = enum.auto()  # it reads at float positions, and may round them to pixels
    SELECTS = enum.auto()  # its result can be finite although an input is not
    FILTERS = enum.auto()  # the size of its result is the number of true flags
    DETECTS = enum.auto()  # it gives the rows that max_detections bounds
    SEQUENCE = enum.auto()  # it exists to make or read sequences
    KEEPS_EMPTY = enum.auto()  # its result is empty if its first input is
    TAKES_MASK = enum.auto()  # to it, any value far below the others is as good as -inf
    CLAMPS = enum.auto()  # in integers, a device may leave it to the range of its result
    WEIGHTED = enum.auto()  # a quantiser takes its constant inputs for weights and a bias
    LINEAR = enum.auto()  # a sum of its first input's elements, times its second input's if floats


@dataclasses.dataclass(frozen=True, eq=False)
class OpInfo:
    """Where `axes` or `interval` is not declared, it is derived from the operator's patterns."""

    ops: tuple[str, ...]
    traits: Trait = Trait.NONE
    copies: slice | None = None  # the inputs of which every element of the result is a copy
    shape_input: int | None = None  # the one that gives the result's sizes
    settings_from: int | None = None  # converters read the inputs from here on at full precision
    random_if: int | None = None  # the input that turns its random draws on
    exact_if: Callable[[Node], bool] | None = None  # narrows Trait.EXACT
    # (node, input, its axis): the result's axis that it becomes, or None where its places mix.
    axes: Callable[[Node, int, int], int | None] | None = None
    indexed_axes: Callable[[Node], Iterable[int]] | None = None  # those that input 1 counts along
    neutral: Callable[[Node], float] | None = None  # the fill that changes no reduction
    interval: Callable[..., Interval] | None = None  # of a float result, from those of the inputs
    flat_outside: tuple[float, float] | None = None  # past these inputs, a float32 result stays
    bounds: Callable[[Node, int], tuple[int, int] | None] | None = None  # of an integer result
    why_unrunnable: Callable[[Node], str | None] | None = None  # where the schema lets it pass
    refine: Callable[[Node], None] | None = None  # improves on the sizes that the schema infers
    fold: Callable[..., np.ndarray] | None = None  # in numpy, which starts faster than a runtime
    products: Callable[[Node], int] | None = None  # how many multiplications it sums
    padded_products: Callable[[Node], int] | None = None  # with its channels in whole tiles
    lookups: Callable[[Node], int] | None = None  # how many separate rows it fetches
    matrices: Callable[[Node], int] | None = None  # how many separate matrix products it starts
    # Emits the node for inputs with a bounded axis. False leaves that to `axes` and `neutral`.
    bounded: Callable[[Any, Node], bool] | None = None  # it gets a Padder
    # The tensors that stand for its results, once the items of its sequences are known.
    dissolve: Callable[[Any, Node], list[Value] | None] | None = None  # it gets Sequences


def op_info(ops: str, traits: Trait = Trait.NONE, **facts: Any) -> OpInfo:
    """The facts of the operators that `ops` lists, parted by spaces."""
    return OpInfo(tuple(ops.split()), traits, **facts)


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


def is_declared(op: str) -> bool:
    return op in _by_op()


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
        switches = [value for value in given or () if value is not None]
        return given is None or any(not v.is_constant or v.value.any() for v in switches)
    return bool(node.attributes) and any(is_random(n) for body in node.bodies for n in body.nodes)
