"""Bounded dimensions: sizes that vary from call to call, with a fixed capacity and a count."""

from __future__ import annotations

import dataclasses
import enum
import itertools
from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np
from typing_extensions import Self

from decompose.ir.domain import Domain, Table

UNBOUNDED = 2**31 - 1
Lazy = Callable[[], Any]  # of a Value. It emits its nodes when it is first called
_numbers = itertools.count()


class Order(enum.Enum):
    """Which rows must be there, if not all are."""

    ANY = enum.auto()  # they are only counted
    FIRST = enum.auto()
    BEST = enum.auto()  # by score


@dataclasses.dataclass(frozen=True)
class Need:
    """The rows of a dimension on which the model's outputs depend."""

    rows: int = UNBOUNDED
    order: Order = Order.ANY
    lanes: frozenset[int] | None = None  # of an NMS: the only classes that are read

    def __or__(self, other: Need) -> Need:
        if NOTHING in (self, other):
            return other if self == NOTHING else self
        orders = {self.order, other.order} - {Order.ANY}
        if self.lanes != other.lanes:
            return EVERY_ROW
        if len(orders) > 1 or UNBOUNDED in (self.rows, other.rows):
            return Need(lanes=self.lanes)
        return Need(max(self.rows, other.rows), next(iter(orders), Order.ANY), self.lanes)


NOTHING, EVERY_ROW = Need(0), Need()


class Search(Protocol):
    """What can be proven about tensors that are computed from the rows of an NMS."""

    def is_score(self, keys: Any, fixed: int) -> bool:
        """Whether `keys` holds each row's score, beside `fixed` other values."""

    def narrowed(self, mask: Any) -> tuple[Search, frozenset[int]] | None:
        """For a mask that keeps whole classes: the rows that are left, and those classes."""


class BoundedDim(str):
    """A named size, so that shape inference follows it.

    Its real rows keep their order. Where it is `packed` they come first, and otherwise they stay
    where they were before a filter, so that filtering moves no data.
    """

    key: Hashable  # the same in every run over one graph
    capacity: int  # the fixed length
    least: int  # how many rows the original is sure to have
    most: int  # and how many it can have
    packed: bool
    length: Lazy  # int32[1]: how many rows are real
    mask: Lazy  # bool[capacity]: which
    size: Hashable  # equal for dimensions that always have as many rows as each other
    table: Table | None = None  # its length at each of the domain's sizes, if it follows from them
    domain: Domain | None = None
    uncut: Lazy | None = None  # the original's length, where nothing but the capacity limits it
    holds: Need = EVERY_ROW  # less, if it was cut short
    scores: Lazy | None = None  # float[capacity], by which the best rows are told
    ranked: bool = False  # the best rows are the first
    search: Search | None = None
    factors: tuple[int | BoundedDim, ...] = ()  # of a product, as Reshape merges axes
    parts: tuple[int | BoundedDim, ...] = ()  # of a sum, as Concat joins them
    rest_of: tuple[int, BoundedDim] | None = None  # it is this number less that dimension

    def __new__(cls, key: Hashable, capacity: int, most: int = UNBOUNDED) -> Self:
        dim = super().__new__(cls, f"decompose.bounded.{next(_numbers)}")
        dim.key, dim.size, dim.capacity = key, key, capacity
        dim.least, dim.most, dim.packed = 0, min(most, UNBOUNDED), True
        return dim


Size = int | BoundedDim


def capacity_of(size: Size) -> int:
    return size.capacity if isinstance(size, BoundedDim) else size


def most_of(size: Size) -> int:
    return size.most if isinstance(size, BoundedDim) else size


def least_of(size: Size) -> int:
    return size.least if isinstance(size, BoundedDim) else size


def table_of(size: Size) -> Table | None:
    return size.table if isinstance(size, BoundedDim) else np.asarray(size)


def key_of(size: Size) -> Hashable:
    return size.key if isinstance(size, BoundedDim) else size
