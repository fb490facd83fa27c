"""Layer, RMS, instance, group, batch, Lp and mean-variance normalisation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from decompose.authoring import Builder, Tensor, dtypes, pattern
from decompose.patterns.support.float16_range import in_units, over_root_mean_square
from decompose.patterns.support.regrouping import along_axis, merge_axes, reshape_tail

_DEFAULT_EPSILON = float(np.float32(1e-5))  # attributes are float32, which float64 data can tell


def _moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """(x - mean, mean, variance), accurate however large the mean is.

    mean(x^2) - mean^2 would cancel. The second centring removes the rounding of the first mean.
    """
    rough = x.mean(axes, keepdims=True)
    shifted = x - rough
    rest = shifted.mean(axes, keepdims=True)
    centred = shifted - rest
    return centred, rough + rest, (centred * centred).mean(axes, keepdims=True)


def _axes_from(x: Tensor, axis: int) -> range:
    return range(x.axis(axis), x.rank)


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    return x * scale if bias is None else x * scale + bias


def _per_channel(vector: Tensor, x: Tensor) -> Tensor:
    return along_axis(vector.cast(x.dtype), 1, x.rank)


def _unit_instance_norm(b: Builder, x: Tensor, epsilon: float) -> Tensor:
    ones = np.ones(x.size(1))
    return b.InstanceNormalization(x, ones, 0 * ones, epsilon=epsilon)


def _unit_layer_norm(b: Builder, x: Tensor, epsilon: float) -> Tensor:
    ones = np.ones(x.size(-1))
    return b.LayerNormalization(x, ones, 0 * ones, axis=-1, epsilon=epsilon)


@pattern("LayerNormalization", wide=True)
def layer_norm_by_moments(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> list[Tensor]:
    """(x - mean) / sqrt(mean((x - mean)^2) + epsilon) * scale + bias"""
    axes, stash = _axes_from(x, axis), dtypes.from_code(stash_type)
    centred, mean, _ = _moments(x, axes)
    y, deviation = over_root_mean_square(b, centred, axes, epsilon)
    return [_affine(y, scale, bias), mean.cast(stash), (1 / deviation).cast(stash)]


@pattern("LayerNormalization")
def layer_norm_on_last_axis(
    b: Builder, x: Tensor, scale: Tensor, bias: Tensor | None, *, axis: int, epsilon: float
) -> Tensor:
    """LayerNormalization of the rows of a matrix, with scale and bias applied afterwards."""
    rows = merge_axes(x, x.axis(axis), x.rank - x.axis(axis))
    return _affine(_unit_layer_norm(b, rows, epsilon).reshape(*x.shape), scale, bias)


@pattern("RMSNormalization", "SimplifiedLayerNormalization", wide=True)
def rms_norm_by_mean_square(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = _DEFAULT_EPSILON,
    stash_type: int = 1,
) -> list[Tensor]:
    """x / sqrt(mean(x^2) + epsilon) * scale"""
    y, root = over_root_mean_square(b, x, _axes_from(x, axis), epsilon)
    return [y.cast(scale.dtype) * scale, (1 / root).cast(dtypes.from_code(stash_type))]


@pattern("RMSNormalization", "SimplifiedLayerNormalization", rounds=True)
def rms_norm_by_layer_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    *,
    axis: int = -1,
    epsilon: float = _DEFAULT_EPSILON,
    stash_type: int = 1,
) -> Tensor:
    """LayerNormalization of x beside -x, whose mean is 0. It needs no guard against overflow."""
    b.require(x.axis(axis) == x.rank - 1 and scale.rank <= 1, "it must be over the last axis")
    b.require(x.dtype == scale.dtype == np.float32, "the type must be float32")
    gain = scale.expand(size := x.size(-1))
    both, gains = b.Concat(x, x * -1, axis=-1), b.Concat(gain, gain, axis=0)
    b.only_if(size and b.conditions.lists_any("LayerNormalization"))
    zeros = np.zeros(2 * size, x.dtype)
    return b.LayerNormalization(both, gains, zeros, epsilon=epsilon)[..., :size]


@pattern("InstanceNormalization", wide=True)
def instance_norm_by_moments(
    b: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float
) -> Tensor:
    """(x - mean) * scale / sqrt(variance + epsilon) + bias, for each image and channel"""
    b.require(x.rank > 2, "the input must have a spatial axis")
    centred, _, variance = _moments(x, range(2, x.rank))
    if b.conditions.float16:
        y, _ = over_root_mean_square(b, centred, range(2, x.rank), epsilon)
        return _affine(y, _per_channel(scale, x), _per_channel(bias, x))
    gain = _per_channel(scale, x) / b.Sqrt(variance + epsilon)
    return centred * gain + _per_channel(bias, x)


@pattern("InstanceNormalization")
def instance_norm_as_image(
    b: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float
) -> Tensor:
    """InstanceNormalization with exactly two spatial axes."""
    b.require(x.rank == 3 or x.rank > 4, "the input must have one, or over two, spatial axes")
    image = merge_axes(x, 1, 1, x.rank - 3, 1)
    return b.InstanceNormalization(image, scale, bias, epsilon=epsilon).reshape(*x.shape)


def _grouped(b: Builder, x: Tensor, groups: int) -> Tensor:
    """[N, groups, all the elements of a group]"""
    return reshape_tail(b, x, 1, groups, -1)


def _ungrouped(y: Tensor, x: Tensor, scale: Tensor, bias: Tensor) -> Tensor:
    return _affine(y.reshape(*x.extents), _per_channel(scale, x), _per_channel(bias, x))


@pattern("GroupNormalization", wide=True)
def group_norm_by_instance_norm(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int,
) -> Tensor:
    """InstanceNormalization with each group as one channel, then scale and bias."""
    y = _unit_instance_norm(b, _grouped(b, x, num_groups), epsilon)
    return _ungrouped(y, x, scale, bias)


@pattern("GroupNormalization", wide=True)
def group_norm_by_moments(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float,
    stash_type: int,
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) for each group, then scale and bias"""
    centred, _, _ = _moments(_grouped(b, x, num_groups), [2])
    return _ungrouped(over_root_mean_square(b, centred, [2], epsilon)[0], x, scale, bias)


@pattern("GroupNormalization@18")
def group_norm_with_group_affine(
    b: Builder, x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float
) -> Tensor:
    """InstanceNormalization with each group as one channel."""
    y = b.InstanceNormalization(_grouped(b, x, num_groups), scale, bias, epsilon=epsilon)
    return y.reshape(*x.extents)


@pattern("BatchNormalization", wide=True)
def batch_norm_by_arithmetic(
    b: Builder,
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int,
) -> list[Tensor]:
    """(x - mean) * scale / sqrt(variance + epsilon) + bias; in training, the batch's own moments"""
    if training_mode:
        centred, centre, spread = _moments(x, [axis for axis in range(x.rank) if axis != 1])
        running = [
            old * momentum + new.reshape(-1).cast(old.dtype) * (1 - momentum)
            for old, new in ((mean, centre), (variance, spread))
        ]
    else:
        centred, spread, running = x - _per_channel(mean, x), _per_channel(variance, x), []
    gain = _per_channel(scale, x) / b.Sqrt(spread + epsilon)
    return [centred * gain + _per_channel(bias, x), *running]


@pattern("LpNormalization", wide=True)
def lp_norm_by_sum(b: Builder, x: Tensor, *, axis: int, p: int) -> Tensor:
    """u / max(norm(u), 1), where u = x / max|x|

    Dividing by the peak first keeps the squares in range, and makes every norm but 0 at least 1.
    """
    b.require(p in (1, 2), "p must be 1 or 2")
    peak = abs(x).max(axis, keepdims=True)
    unit = x / b.Where(peak > 0, peak, 1)
    total = b.Max((abs(unit) if p == 1 else unit * unit).sum(axis, keepdims=True), 1)
    return unit / (total if p == 1 else b.Sqrt(total))


@pattern("MeanVarianceNormalization", wide=True)
def mean_variance_norm_by_moments(
    b: Builder, x: Tensor, *, axes: Sequence[int], epsilon: float
) -> Tensor:
    """(x - mean) / (sqrt(variance) + epsilon)"""
    centred, _, variance = _moments(x, axes or range(x.rank))
    if not b.conditions.float16:
        return centred / (b.Sqrt(variance) + epsilon)
    scaled, unit = in_units(b, centred, axes or range(x.rank))
    root = b.Sqrt((scaled * scaled).mean(axes or range(x.rank), keepdims=True))
    # epsilon itself is 0 in float16, and equal elements would give 0 / 0.
    return scaled / (root + 2.0**-13 / unit * (epsilon * 2**13))
