"""Following shape vectors that are only partly known, such as [batch, 3, 224, 224]."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from decompose.analysis.folding import evaluate
from decompose.errors import DecomposeError
from decompose.ir.constant import Constant
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.value import Dim, Value

_MAX_ENTRIES = 64
T = TypeVar("T")


def propagate(node: Node) -> None:
    """Carry entries through an operator that only moves elements about."""
    if not any(value is not None and value.entries is not None for value in node.inputs):
        return
    small = all(value.known_elements <= _MAX_ENTRIES for value in node.results)
    if small and has(node.op, Trait.MOVES) and has(node.op, Trait.FOLDS):
        for result, (shape, entries) in zip(node.results, moved(node, _flat_entries) or ()):
            record(result, np.array(entries, object).reshape(shape))


def entries_of(value: Value) -> np.ndarray | None:
    """The elements of a small integer tensor as Dims, with None where nothing is known."""
    if value.entries is not None:
        return value.entries
    if not value.is_static or value.known_elements > _MAX_ENTRIES:
        return None
    return value.value.astype(object) if value.is_constant else np.full(value.shape, None)


def record(result: Value, entries: np.ndarray | None) -> None:
    if entries is None or result.element is None:
        return
    result.dims = entries.shape
    if all(isinstance(entry, int) for entry in entries.flat):
        result.constant = Constant(entries.astype(result.dtype))
    else:
        result.entries = entries


def moved(
    node: Node, elements_of: Callable[[Value], Iterable[T] | None]
) -> list[tuple[tuple[int, ...], list[T]]] | None:
    """The shape and the elements of each result. The node is run on their positions."""
    copied = range(len(node.inputs))[info_of(node.op).copies or slice(0)]
    table: list[T] = []
    arrays: list[np.ndarray | None] = []
    for index, value in enumerate(node.inputs):
        if value is None:
            arrays.append(None)
        elif index in copied and (elements := elements_of(value)) is not None:
            arrays.append(len(table) + np.arange(value.known_elements).reshape(value.shape))
            table += elements
        elif index not in copied and value.is_constant:
            arrays.append(value.value)
        else:
            return None
    try:
        return [(at.shape, [table[i] for i in at.flat]) for at in evaluate(node, arrays)]
    except DecomposeError:
        return None


def _flat_entries(value: Value) -> Iterable[Dim] | None:
    return None if (entries := entries_of(value)) is None else entries.flat
