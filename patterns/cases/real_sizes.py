"""Nodes at the sizes of deployed networks, where a compiler fuses, tiles and prices them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from decompose.authoring import Case, Draw, Fixed

SHAPES: dict[int, list[tuple[int, ...]]] = {
    1: [(96,), (576,)],
    2: [(1, 128), (1, 768), (49, 192)],
    3: [(1, 1, 128), (1, 16, 576), (1, 49, 96)],
    4: [(1, 32, 16, 16), (1, 64, 14, 14), (1, 192, 7, 7)],
}


class RealSizes(Draw):
    def shape(self, min_rank: int = 0, max_rank: int = 4, low: int = 1, high: int = 4) -> list[int]:
        ranks = [rank for rank in SHAPES if max(min_rank, 2) <= rank <= max_rank]
        if not ranks or min_rank == max_rank:  # a part of a shape, such as a kernel's
            return super().shape(min_rank, max_rank, low, high)
        return [max(size, low) for size in self.choice(*SHAPES[self.choice(*ranks)])]

    def float_type(self) -> np.dtype:
        return np.dtype(np.float32)


def _image(d: Draw) -> np.ndarray:
    side = d.choice(8, 14, 20, 28, 32, 40, 56, 64)
    return d.array([1, d.choice(3, 16, 32, 48, 64, 96), side, d.choice(side, side, side // 2)])


def _tokens(d: Draw) -> np.ndarray:
    return d.array([1, d.choice(16, 49, 100, 196, 300), d.choice(64, 96, 192, 256, 384)])


def _activation(d: Draw) -> Case:
    return d.case(d.choice(_image, _tokens)(d))


def _pair(d: Draw) -> Case:
    x = d.choice(_image, _tokens)(d)
    return d.case(x, d.array([d.choice(size, size, 1) for size in x.shape]))


def _whole(*values: int) -> Fixed:
    return Fixed(np.array(values, np.int64))


def _sampler(d: Draw) -> Case:
    x, side = _image(d), d.choice(8, 16, 24, 32, 48)
    return d.case(x, d.array([1, side, d.choice(side, 4), 2]))


def _lookup(d: Draw) -> Case:
    x = _tokens(d)
    places = d.integers([d.choice(4, 30, 100, 400)], 0, x.shape[1] - 1, np.int32)
    return d.case(x, d.maybe_fixed(places), axis=1)


def _elements(d: Draw) -> Case:
    x = _tokens(d)
    shape = d.choice([1, x.shape[1], d.choice(1, 8)], [1, x.shape[1], x.shape[2] // 2])
    return d.case(x, d.integers(shape, 0, x.shape[2] - 1), axis=2)


def _one_hot(d: Draw) -> Case:
    depth = d.choice(10, 80, 256)
    places = d.integers([1, d.choice(16, 100, 300)], 0, depth - 1)
    return d.case(places, _whole(depth), Fixed(np.array([0, 1], np.float32)))


def _resize(d: Draw) -> Case:
    x, mode = _image(d), d.choice("nearest", "linear", "cubic")
    factor = d.choice(2, 2, 1.5, 0.5)
    return d.case(
        x, None, None, _whole(*x.shape[:2], *(int(n * factor) for n in x.shape[2:])), mode=mode
    )


def _norm(d: Draw) -> Case:
    x = _tokens(d)
    return d.case(x, Fixed(d.array(x.shape[-1:])))


def _group_norm(d: Draw) -> Case:
    x = d.array([1, d.choice(32, 64), *_image(d).shape[2:]])
    return d.case(x, *(Fixed(d.array(x.shape[1:2])) for _ in range(2)), num_groups=8)


def _reduction(d: Draw) -> Case:
    x = d.choice(_image, _tokens)(d)
    return d.case(x, _whole(d.integer(1, x.ndim - 1)))


def _pool(d: Draw) -> Case:
    size = d.choice(2, 3, 5)
    return d.case(_image(d), kernel_shape=[size] * 2, pads=[(size - 1) // 2] * 4)


def _convolution(d: Draw) -> Case:
    x, size = _image(d), d.choice(1, 3)
    return d.case(x, Fixed(d.array([d.choice(16, 64), x.shape[1], size, size])))


def _product(d: Draw) -> Case:
    x = d.choice(_image, _tokens)(d)
    return d.case(x, d.maybe_fixed(d.array([x.shape[-1], d.choice(8, 64, 256)])))


def _blocks(d: Draw) -> Case:
    return d.case(d.array([1, d.choice(16, 64), *[d.choice(8, 20, 32)] * 2]), blocksize=2)


_ACTIVATIONS = "Elu Erf Gelu HardSwish LeakyRelu LogSoftmax Mish Selu Softmax Softplus Softsign"
PRICED: dict[str, Callable[[Draw], Case]] = {
    **dict.fromkeys(_ACTIVATIONS.split(), _activation),
    **dict.fromkeys(("Add", "Div", "Max", "Min", "Mul"), _pair),
    **dict.fromkeys(("ReduceL2", "ReduceMax", "ReduceSum"), _reduction),
    **dict.fromkeys(("AveragePool", "MaxPool"), _pool),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), _blocks),
    "Conv": _convolution,
    "CumSum": lambda d: d.case(_tokens(d), Fixed(np.array(d.integer(1, 2)))),
    "Gather": _lookup,
    "GatherElements": _elements,
    "GridSample": _sampler,
    "GroupNormalization": _group_norm,
    "LayerNormalization": _norm,
    "MatMul": _product,
    "OneHot": _one_hot,
    "Pad": lambda d: d.case(
        _image(d), _whole(0, 0, 1, 1, 0, 0, 1, 1), mode=d.choice("edge", "reflect")
    ),
    "RMSNormalization": _norm,
    "Resize": _resize,
}
_ROWS, _GAINS = np.zeros((1, 128, 256), np.float32), Fixed(np.linspace(1, 2, 256, dtype=np.float32))
FUSIBLE = [  # what compilers know from its parts
    *(("Gelu", Case([_ROWS], {"approximate": form})) for form in ("none", "tanh")),
    *((op, Case([_ROWS], {})) for op in ("HardSwish", "LpNormalization", "Mish")),
    ("LayerNormalization", Case([_ROWS, _GAINS, _GAINS], {})),
    ("GroupNormalization", Case([_ROWS.reshape(1, 256, 8, 16), _GAINS, _GAINS], {"num_groups": 8})),
    ("RMSNormalization", Case([_ROWS, _GAINS], {})),
]
