"""Inputs for the check: the caller's, or seeded ones that the model accepts."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from decompose.errors import DecomposeError, unknown
from decompose.ir import dtypes
from decompose.ir.conforming import conform
from decompose.ir.value import Value
from decompose.options import Arrays, Samples
from decompose.runtime.session import Feeds, RunFailure

MAX_GENERATED_BYTES = 1 << 30
# Sizes that are not fixed: (first axis, second axis, growth from axis to axis). Each sample takes
# the first that runs. Unequal ones come first, or a mix-up of two axes would pass.
_SIZES = (
    ((2, 5, 2), (2, 7, 0), (2, 32, 32), (1, 64, 0), (1, 224, 0), (1, 4096, 0), (1, 1, 0)),
    ((1, 3, 0), (1, 96, 0), (1, 256, 0), (1, 1, 0)),
)
_INTEGER_RANGES = ((0, 7), (0, 1), (1, 1), (0, 0))  # tokens, masks, counts, indices
_SIGNED = (-4, 7)  # tried first for the second sample


def check_names(samples: Samples, inputs: Sequence[Value]) -> None:
    names = [value.name or "" for value in inputs]
    for name in (name for sample in listed(samples) for name in sample if name not in names):
        raise unknown("input", str(name), names)


def listed(samples: Samples, inputs: Sequence[Value] = ()) -> Sequence[Arrays]:
    """What `inputs` take only as a stack of samples is taken apart."""
    each = [samples] if isinstance(samples, Mapping) else samples
    if not isinstance(each, Sequence) or not all(isinstance(s, Mapping) for s in each):
        raise DecomposeError("inputs is a dict of arrays by input name, or a list of such dicts")
    by_name = {value.name: value for value in inputs}
    return [part for sample in each for part in _unstacked(sample, by_name)]


def _unstacked(sample: Arrays, inputs: Mapping[str | None, Value]) -> Sequence[Arrays]:
    rows = {name: rows_of(sample[name], inputs[name]) for name in sample if name in inputs}
    if len({len(column) for column in rows.values()}) > 1:
        counts = ", ".join(f"{len(column)} for {name!r}" for name, column in rows.items())
        raise DecomposeError(f"by the inputs' shapes, the numbers of samples are {counts}")
    return [{**sample, **dict(zip(rows, row))} for row in zip(*rows.values())] or [sample]


def rows_of(array: Any, value: Value) -> list[Any]:
    """The samples in an array. It may be a stack of them, or lack a batch axis of 1."""
    shape = tuple(getattr(array, "shape", ()))
    if value.container or not (shape and shape[0]) or value.allows(shape):
        return [array]
    if value.allows(shape[1:]):
        return list(array)
    if value.allows((1, *shape[1:])):
        return [row[None] for row in array]
    return [array[None]] if value.allows((1, *shape)) and 1 in (value.dims or ())[:1] else [array]


def given(samples: Samples, inputs: Sequence[Value], constants: Feeds) -> list[Feeds]:
    """The caller's samples in the inputs' types. A pinned constant overrules its sample."""
    check_names(samples, [*inputs, *(Value(name=name) for name in constants)])
    by_name = {value.name or "": value for value in inputs}
    feeds = []
    for sample in listed(samples, inputs):
        if missing := [n for n, v in by_name.items() if n not in sample and not v.is_constant]:
            raise DecomposeError(f"a sample in inputs lacks {', '.join(map(repr, missing))}")
        feeds.append({n: _conform(sample[n], v) for n, v in by_name.items() if n in sample})
    return feeds


def _conform(sample: Any, value: Value) -> Any:
    return sample if value.container is not None else conform(sample, value)


def generated(
    inputs: Sequence[Value], run: Callable[[Feeds], list[Any]], count: int = len(_SIZES)
) -> list[tuple[Feeds, list[Any]]]:
    """Samples that `run` accepts, with its results. Raises RunFailure when there is none."""
    found, failures = [], []
    for variant in range(count):
        for feeds in _candidates(inputs, variant):
            try:
                found.append((feeds, run(feeds)))
                break
            except RunFailure as failure:
                failures.append(failure)
    if not found:
        raise RunFailure(f"it takes none of the generated inputs ({failures[0]})")
    return found


def _candidates(inputs: Sequence[Value], variant: int) -> Iterator[Feeds]:
    free = [value for value in inputs if not value.is_constant]
    for value in free:
        if value.element is None:
            raise RunFailure(f"no sample can be generated for {value.hint!r}, which is no tensor")
    dynamic = not all(value.is_static for value in free)
    counted = any(value.dtype.kind in "iu" for value in free)
    for sizes in _SIZES[variant][: None if dynamic else 1]:
        for integers in ((_SIGNED,) * variant + _INTEGER_RANGES)[: None if counted else 1]:
            shapes = _shapes(free, *sizes)
            if sum(np.prod(s, dtype=float) * 8 for s in shapes) > MAX_GENERATED_BYTES * 2:
                if dynamic and sizes != _SIZES[variant][-1]:
                    continue
                raise RunFailure(f"its inputs pass {MAX_GENERATED_BYTES:,} bytes")
            random = np.random.default_rng(variant)
            yield {
                value.name or "": _array(shape, value.dtype, integers, variant, random)
                for value, shape in zip(free, shapes)
            }


def _shapes(inputs: Sequence[Value], first: int, second: int, growth: int) -> list[tuple[int, ...]]:
    named: dict[str, int] = {}

    def size(axis: int, dim: int | str | None, rank: int) -> int:
        chosen = first if axis == 0 and rank > 1 else second + growth * max(axis - 1, 0)
        if isinstance(dim, str):
            return named.setdefault(dim, chosen)
        return chosen if dim is None else dim

    listed = [(None, None) if value.dims is None else value.dims for value in inputs]
    return [tuple(size(axis, dim, len(dims)) for axis, dim in enumerate(dims)) for dims in listed]


def _array(
    shape: tuple[int, ...],
    dtype: np.dtype,
    integers: tuple[int, int],
    variant: int,
    random: np.random.Generator,
) -> np.ndarray:
    drawn: Any
    if dtypes.is_float(dtype):
        drawn = random.random(shape) if variant else random.standard_normal(shape)
    elif dtype.kind == "b":
        drawn = (np.random.default_rng(0).random(shape) < 0.5) ^ bool(variant)  # both branches
    elif dtype.kind == "O":
        drawn = random.integers(0, 3, shape).astype(str)
    else:
        low, high = (0, 255) if dtype == np.uint8 and integers == _INTEGER_RANGES[0] else integers
        drawn = random.integers(
            max(low, 0) if dtype.kind == "u" else low, high, shape, endpoint=True
        )
    return np.asarray(drawn).astype(dtype)
