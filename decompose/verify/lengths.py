"""Samples for a model whose inputs vary in size: the sizes to try, and what to pad them with."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from decompose.ir import dtypes
from decompose.ir.interface import Interface, zeros
from decompose.ir.value import Value
from decompose.runtime.session import Feeds

_SHARES = 0.61, 0.37, 0.83  # of the way up to a bound
_ENDS = (1, 0), (0, 0), (0, 1), (1, 1)  # the first size's end, and whether the others alternate
_BEYOND = 12  # samples at other sizes
_CHANCE = 4  # by so much do the peaks of two samples differ
_SEARCHED = 4096  # combinations near one that the original does not run at


def repeated(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Its own rows, over and over."""
    if not array.size:
        return zeros(array, shape)
    return array[np.ix_(*(np.arange(new) % old for old, new in zip(array.shape, shape)))]


def rubbish(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Floats larger than its own, and integers as valid as its own."""
    random = np.random.default_rng(array.size)
    if dtypes.is_float(array.dtype):
        peak = np.abs(array[np.isfinite(array)]).max(initial=1).astype(float)
        reach = min(3 * peak, dtypes.largest(array.dtype))
        return (random.uniform(-0.5, 1, shape) * reach).astype(array.dtype)
    if array.dtype.kind in "iu" and array.size:
        return random.integers(array.min(), array.max(), shape, array.dtype, endpoint=True)
    return random.random(shape) < 0.5 if array.dtype == bool else repeated(array, shape)


def telling_sizes(interface: Interface) -> list[list[int]]:
    """Odd ones, the largest, the smallest, the two ends in turn, and small ones."""
    spans = list(interface.bounds.values())
    odd = [int(a + (b - a) * share) | 1 for (a, b), share in zip(spans, itertools.cycle(_SHARES))]
    ends = [[span[(start + i * step) % 2] for i, span in enumerate(spans)] for start, step in _ENDS]
    wanted = [odd, *ends, [least + 2 for least, _ in spans]]
    found = (next(filter(interface.accepts, _near(sizes, spans)), None) for sizes in wanted)
    return list(map(list, dict.fromkeys(filter(None, found))))


def beyond(interface: Interface, samples: Sequence[Feeds], inputs: Sequence[Value]) -> list[Feeds]:
    """Samples, cut or repeated to the telling sizes that lie outside those of all of them."""
    seen = np.array([interface.sizes_of(sample) for sample in samples])
    filled = {name: (max(least, 1), most) for name, (least, most) in interface.bounds.items()}
    telling = telling_sizes(interface) + telling_sizes(
        dataclasses.replace(interface, bounds=filled)
    )
    unseen = [n for n in np.unique(telling, axis=0) if any((n < seen.min(0)) | (n > seen.max(0)))]
    sources = itertools.cycle(samples)
    return [
        resized(next(sources), inputs_at(interface, sizes.tolist(), inputs))
        for sizes in unseen
        for _ in samples[: -(-_BEYOND // len(unseen))]
    ]


def growth(interface: Interface, samples: Sequence[Feeds]) -> float:
    """How far a sum or a mean may pass what the samples show, at other sizes."""
    seen = np.array([interface.sizes_of(sample) for sample in samples]).clip(1)
    least, most = np.array(list(interface.bounds.values())).clip(1).T
    return float(_CHANCE * np.maximum(most / seen.max(0), seen.min(0) / least).prod())


def _near(sizes: Sequence[int], spans: Sequence[tuple[int, int]]) -> Iterator[tuple[int, ...]]:
    reach = max(round(_SEARCHED ** (1 / max(sum(a < b for a, b in spans), 1))), 2)
    each = [
        sorted(range(max(least, n - reach), min(most, n + reach) + 1), key=lambda m: abs(m - n))
        for n, (least, most) in zip(sizes, spans)
    ]
    return itertools.product(*each)


def inputs_at(interface: Interface, sizes: Sequence[int], inputs: Sequence[Value]) -> list[Value]:
    """The original's, with these sizes."""
    ports, found = {port.name: port for port in interface.inputs}, []
    for value in (value for value in inputs if value.name != interface.sizes):
        found.append(Value(name=value.name).learn(value))
        if value.name in ports and value.dims:
            pairs = zip(value.dims, ports[value.name].extents(sizes) or [None])
            found[-1].dims = tuple(dim if size is None else size for dim, size in pairs)
    return found


def resized(sample: Feeds, inputs: Sequence[Value]) -> Feeds:
    """Real values at other sizes."""
    shapes = {value.name: value.shape for value in inputs if value.is_static and value.rank}
    return {
        name: repeated(array, shapes[name]) if np.ndim(array) and name in shapes else array
        for name, array in sample.items()
    }
