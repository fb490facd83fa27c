"""Steps that only move or retype data, and that merge or cancel."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from decompose.authoring import Case, Draw, Site, Tensor, bounds_of, dtypes, pattern
from decompose.ir import schema

VIEW = "(Flatten | Reshape | Squeeze | Unsqueeze)({}, *_, **_)"


def order_of(perm: tuple[int, ...] | None, x: Tensor) -> tuple[int, ...]:
    """What a Transpose of `x` does, which may state nothing."""
    return perm or tuple(range(x.rank))[::-1]


@pattern(VIEW.format(VIEW.format("x")))
def views_merge(b: Site, x: Tensor) -> Tensor:
    """one Reshape for two"""
    sizes = [size if isinstance(size, int) else -1 for size in b.result.dims or ()]
    if b.result.dims is not None and b.result.known_elements and sizes.count(-1) <= 1:
        return x.reshape(*sizes)
    b.only_if(b.root.op == "Reshape" and b.root.inputs[1].value.all())  # a 0 copies a size
    return b.Reshape(x, b.root.inputs[1])


@pattern(
    VIEW.format("x"), draw=lambda d: d.graph(lambda b, x: b.Flatten(x), d.array(d.shape(2, 2)))
)
def idle_view_goes(b: Site, x: Tensor) -> Tensor:
    """no Reshape to the same shape"""
    b.only_if(x.is_static and x.dims == b.result.dims)
    return x


def _idle_moves(d: Draw) -> Case:
    forms = {
        "Concat": lambda b, x: b.Concat(x, axis=0),
        "Expand": lambda b, x: b.Expand(x, [1]),
        "Pad": lambda b, x: b.Pad(x, [0, 0, 0, 0]),
        "Slice": lambda b, x: b.Slice(x, [0], [9], [1], [d.choice(1, 1, -1)]),
    }
    return d.graph(forms[d.choice(*forms)], d.array(d.shape(2, 2)))


@pattern("(Concat | Expand | Pad | Slice | Tile)(x, *settings, **_)", draw=_idle_moves)
def idle_move_goes(b: Site, x: Tensor, settings: list[Tensor]) -> Tensor:
    """no Pad of nothing, and no Slice of everything"""
    b.only_if(x.is_static and x.dims == b.result.dims)
    b.only_if(b.root.op != "Pad" or not settings[0].value.any())
    b.only_if(b.root.op != "Slice" or all(s is None or s.value.min() > 0 for s in settings[3:]))
    return x


@pattern("Transpose(Transpose(x, perm=p), perm=q)")
def transposes_merge(b: Site, x: Tensor, *, p: tuple[int, ...], q: tuple[int, ...]) -> Tensor:
    """one Transpose for two"""
    return x.transpose(*(order_of(p, x)[axis] for axis in order_of(q, x)))


@pattern("Transpose(x, perm=p)")
def idle_transpose_goes(b: Site, x: Tensor, *, p: tuple[int, ...]) -> Tensor:
    """a Reshape for a Transpose that moves only axes of size 1"""
    if (order := order_of(p, x)) == tuple(range(x.rank)):
        return x
    moved = [axis for axis in order if x.size(axis) != 1]
    b.only_if(moved == sorted(moved) and x.known_elements)
    return x.reshape(*b.result.shape)


def _casts(count: int) -> Callable[[Draw], Case]:
    def draw(d: Draw) -> Case:
        first, *others = (d.choice("uint8", "int32", "int64", "float32") for _ in range(count + 1))

        def build(b: Site, x: Tensor) -> Tensor:
            for dtype in others:
                x = b.Cast(x, to=dtypes.to_code(dtype))
            return x

        return d.graph(build, d.array(d.shape(), first))

    return draw


@pattern("Cast(x, **_)", draw=_casts(1))
def idle_cast_goes(b: Site, x: Tensor) -> Tensor:
    """no Cast to the same type, or back to the floats that held whole numbers"""
    if x.dtype != b.result.dtype:
        x = b.source(x, schema.WHOLE).inputs[0]
    b.only_if(x.dtype == b.result.dtype)
    return x


@pattern("Cast(y := Cast(x, **_), **rest)", draw=_casts(2))
def casts_merge(b: Site, y: Tensor, x: Tensor, **rest: int) -> Tensor:
    """one Cast for two that lose nothing"""
    b.only_if(_holds(y.dtype, x) and _holds(b.result.dtype, y))
    return x if x.dtype == b.result.dtype else b.Cast(x, **rest)


def _holds(dtype: np.dtype, x: Tensor) -> bool:
    if dtype.kind not in "iuf":
        return False
    if (bounds := bounds_of(x)) is None:
        return x.dtype.kind == dtype.kind == "f" and dtype.itemsize >= x.dtype.itemsize
    if dtype.kind == "f":
        return max(map(abs, bounds)) <= 2 ** (np.finfo(dtype).nmant + 1)
    return np.iinfo(dtype).min <= bounds[0] and bounds[1] <= np.iinfo(dtype).max
