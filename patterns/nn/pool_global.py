"""Pools over a whole image."""

from __future__ import annotations

from decompose.authoring import Builder, Case, Draw, Tensor, cases, pattern
from decompose.patterns.nn.pool import lp_norm


@pattern("GlobalAveragePool", "GlobalMaxPool")
def global_pool_by_reduction(b: Builder, x: Tensor) -> Tensor:
    """ReduceMean or ReduceMax over the spatial axes."""
    reduce = x.max if b.op == "GlobalMaxPool" else x.mean
    return reduce(range(2, x.rank), keepdims=True)


@pattern("GlobalAveragePool", "GlobalMaxPool")
def global_pool_by_window(b: Builder, x: Tensor) -> Tensor:
    """AveragePool or MaxPool with a window as large as the image."""
    b.require(x.rank > 2, "it must have spatial axes")
    kernel = [x.size(axis) for axis in range(2, x.rank)]
    return b.emit(b.op.removeprefix("Global"), x, kernel_shape=kernel)


@pattern("GlobalLpPool", wide=True)
def global_lp_pool_by_sum(b: Builder, x: Tensor, *, p: int) -> Tensor:
    """sum(|x| ** p) ** (1 / p) over the spatial axes."""
    return lp_norm(b, x, p, lambda powers: powers.sum(range(2, x.rank), keepdims=True))


@cases("GlobalAveragePool", "GlobalLpPool", undefined=("huge",))
def global_pool_cases(d: Draw) -> Case:
    return d.case(d.array(d.shape(3, 5)), p=d.choice(2, 1, 3) if d.op == "GlobalLpPool" else None)


@cases("GlobalMaxPool", undefined=("inf", "nan"))
def global_max_pool_cases(d: Draw) -> Case:
    return d.case(d.array(d.shape(3, 5)))
