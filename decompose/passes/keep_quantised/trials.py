"""The inputs on which a quantised replacement must keep its bound."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from decompose.ir.node import Graph
from decompose.ir.op_info import Trait, has
from decompose.ir.quantisation import QuantParams, Range
from decompose.ir.value import Value
from decompose.passes.keep_quantised.simulation import Arrays, shape_of

_SWEPT_ELEMENTS, _SWEEP_POINTS = 1 << 21, 1 << 13
_FEWEST_RUNS, _MOST_RUNS = 24, 520
_WORK, _NODE_WORK = 1 << 24, 1 << 11  # in elements: of all runs, and of starting a node
Random: TypeAlias = "np.random.Generator"  # numpy.random is slow to load
Pick = Callable[[Random, tuple[int, ...], int, int, int], np.ndarray]  # lowest, zero and highest


def is_pointwise(graph: Graph) -> bool:
    return all(has(node.op, Trait.ELEMENTWISE) for node in graph.nodes)


def every_code(graph: Graph, params: QuantParams) -> np.ndarray:
    """For the one input of a pointwise plan. With many channels, 16-bit codes are thinned out."""
    limits = np.iinfo(params.dtype)
    return params.values(_along_a_new_axis(graph, np.arange(limits.min, limits.max + 1)))


def sweep(graph: Graph, limits: Range) -> np.ndarray:
    return _along_a_new_axis(graph, np.linspace(*limits, _SWEEP_POINTS, dtype=np.float32))


def _along_a_new_axis(graph: Graph, points: np.ndarray) -> np.ndarray:
    operands = [value for node in graph.nodes for value in node.operands]
    channels = max(v.known_elements if v.is_constant or v.stored else 1 for v in operands)
    count = min(points.size, max(_SWEPT_ELEMENTS // max(channels, 1), 256))
    chosen = points[np.linspace(0, points.size - 1, count).round().astype(int)]
    return chosen.reshape(-1, *[1] * max(value.rank for value in operands))


def _spike(random: Random, shape: tuple[int, ...], low: int, zero: int, high: int) -> np.ndarray:
    codes = np.full(shape, random.choice([low, zero, high]))
    codes.flat[: min(codes.size, 1)] = random.integers(low, high, endpoint=True)
    return random.permuted(codes)


_PICKS: tuple[Pick, ...] = (
    lambda random, shape, low, _, high: random.integers(low, high, shape, endpoint=True),
    lambda random, shape, low, _, high: np.where(random.random(shape) < random.random(), low, high),
    lambda random, shape, _, zero, __: zero + random.integers(-2, 3, shape) * random.choice([1, 8]),
    _spike,
)


def hostile(graph: Graph, given: Mapping[Value, QuantParams]) -> Iterator[Arrays]:
    """Flat inputs, on which roundings add up, in turn with noisy, saturated and faint ones."""
    random = np.random.default_rng(0)
    work = sum(math.prod(shape_of(n.results[0])) + _NODE_WORK for n in graph.nodes)
    runs = min(max(_WORK // work, _FEWEST_RUNS), _MOST_RUNS)
    levels = {value: _levels(params, random) for value, params in given.items()}
    for index in range(runs):
        feeds = {}
        for place, (value, params) in enumerate(given.items()):
            limits, shape = np.iinfo(params.dtype), shape_of(value)
            if (index >> place) % 2:
                codes = np.full(shape, next(levels[value]))
            else:
                pick = _PICKS[index // 2 % len(_PICKS)]
                codes = pick(random, shape, limits.min, int(np.median(params.zero)), limits.max)
            feeds[value] = params.values(np.clip(codes, limits.min, limits.max))
        yield feeds


def _levels(params: QuantParams, random: Random) -> Iterator[int]:
    """Every code, with the ends and those round zero first."""
    limits, zero = np.iinfo(params.dtype), int(np.median(params.zero))
    first = [limits.max, limits.min, zero + 1, zero, zero - 1, zero + 3, zero + 8]
    return itertools.cycle([*first, *random.permutation(np.arange(limits.min, limits.max + 1))])
