"""Inputs chosen to break a replacement."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from decompose.ir import dtypes
from decompose.verify.agreement import is_float_array, peak

Random: TypeAlias = "np.random.Generator"  # numpy.random is slow to load
NOT_FINITE = ("inf", "nan")
LARGE_SPIKES = ("mask", "huge")
DESCRIPTIONS = {
    "given": "its sample inputs",
    "ties": "zeros and ties",
    "wide": "magnitudes from 0.001 to 100",
    "offset": "values far from zero",
    "mask": "a large negative mask",
    "huge": "huge values",
    "inf": "infinities",
    "nan": "NaN",
}
_MAX_SPIKED_INPUTS = 3


def _is_half(x: np.ndarray) -> bool:
    return x.dtype == np.float16


# Each of these fills every input at once.
_FILLS: dict[str, Callable[[Random, np.ndarray], np.ndarray]] = {
    "ties": lambda random, x: random.integers(-4, 5, x.shape) / 2,
    "wide": lambda random, x: (
        random.choice([-1, 1], x.shape) * 10 ** random.uniform(-3, 2, x.shape)
    ),
    "offset": lambda random, x: random.standard_normal(x.shape) + (30 if _is_half(x) else 1000),
}
# These go into one input at a time: in all at once, they would hide errors in the small values.
_SPIKES: dict[str, Callable[[np.ndarray], list[float]]] = {
    "mask": lambda x: [-1e4 if _is_half(x) else -1e9],
    "huge": lambda x: [-3e4, 3e4] if _is_half(x) else [-1e30, 1e30],
    "inf": lambda x: [-np.inf, np.inf],
    "nan": lambda x: [np.nan],
}


def variations(
    arrays: Sequence[np.ndarray], fixed: Collection[int], skipped: Collection[str], random: Random
) -> Iterator[tuple[str, list[np.ndarray]]]:
    """(kind, arrays). Integers and the `fixed` positions keep their values."""
    yield "given", list(arrays)
    free = [i for i, x in enumerate(arrays) if i not in fixed and is_float_array(x) and x.size]
    for kind, fill in _FILLS.items():
        if free and kind not in skipped:
            filled = {i: np.asarray(fill(random, arrays[i])).astype(arrays[i].dtype) for i in free}
            yield kind, [filled.get(i, x) for i, x in enumerate(arrays)]
    for kind, spikes in _SPIKES.items():
        for chosen in free[:_MAX_SPIKED_INPUTS] if kind not in skipped else ():
            spiked = _spiked(arrays[chosen], spikes(arrays[chosen]), random)
            yield kind, [spiked if i == chosen else x for i, x in enumerate(arrays)]


def _spiked(x: np.ndarray, spikes: list[float], random: Random) -> np.ndarray:
    spiked, count = np.array(x), min(max(x.size // 8, 1), 8)
    spiked.flat[random.integers(0, x.size, count)] = random.choice(spikes, count)
    return spiked


def nudged(array: np.ndarray, random: Random, count: int = 1) -> np.ndarray:
    """Each float moved by about this many rounding steps."""
    if not is_float_array(array):
        return array
    # Steps of one size would keep the last bit of every sum, and so the way that it rounds.
    sizes = random.choice([-1.25, -1, -0.6, 0.6, 1, 1.25], array.shape)
    steps = 1 + count * dtypes.epsilon(array.dtype) * sizes
    with np.errstate(all="ignore"):
        return np.asarray(array.astype(np.float64) * steps).astype(array.dtype)


def shifts(
    arrays: Sequence[np.ndarray], steps: int = 2, still: Collection[int] = ()
) -> Iterator[list[np.ndarray]]:
    """Floats moved by rounding steps of their array's largest, but for those at `still`.

    Up, down, and by turns, so that points in a plane or in space move in every direction.
    """
    in_space = any(np.shape(x)[-1:] == (3,) for i, x in enumerate(arrays) if i not in still)
    for length in (2, 3)[: 1 + in_space]:
        for signs in itertools.product((-steps, steps), repeat=length):
            yield [x if i in still else _shifted(x, signs) for i, x in enumerate(arrays)]


def _shifted(x: np.ndarray, steps: Sequence[int]) -> np.ndarray:
    if not is_float_array(x):
        return x
    with np.errstate(all="ignore"):
        return np.asarray(
            x + np.resize(steps, x.shape) * dtypes.epsilon(x.dtype) * peak([x]), x.dtype
        )
