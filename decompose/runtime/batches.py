"""Looking into a model a few tensors at a time, so that memory follows its peak, not its sum."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TypeVar

from decompose.ir.value import Value

BATCH_BYTES = 1 << 27
T = TypeVar("T")


def batches(
    items: Iterable[T], tensors_of: Callable[[T], Collection[str]], types: Mapping[str, Value]
) -> Iterator[tuple[list[T], list[str]]]:
    """Runs of items, each with the tensors that they need. One large item stands alone."""
    batch: list[T] = []
    held: dict[str, int] = {}
    total = 0
    for item in items:
        sizes = {name: types[name].known_bytes if name in types else 0 for name in tensors_of(item)}
        if batch and total + sum(n for name, n in sizes.items() if name not in held) > BATCH_BYTES:
            yield batch, list(held)
            batch, held, total = [], {}, 0
        batch.append(item)
        total += sum(n for name, n in sizes.items() if name not in held)
        held |= sizes
    if batch:
        yield batch, list(held)
