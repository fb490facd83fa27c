"""Test cases for the normalisations."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Case, Draw, cases

OVERFLOWING = ("huge", "inf", "nan")  # kinds of input whose squares no runtime sums dependably
# onnxruntime scales before it centres, or takes mean(x^2) - mean^2: it errs by 0.1 at mean 1000.
_CANCELLING = ("offset", *OVERFLOWING)


@cases("LayerNormalization", gentle=(1, 2), undefined=OVERFLOWING)
def layer_norm_cases(d: Draw) -> Case:
    # onnxruntime rounds the mean; on a few values the check cannot measure that noise.
    shape, dtype = [*d.shape(0, 3), d.integer(12, 16)], d.float_type()
    axis = d.axis(len(shape))
    scale, bias = (d.maybe_fixed(d.array(shape[axis:], dtype)) for _ in range(2))
    return d.case(
        d.array(shape, dtype),
        scale,
        d.choice(bias, None),
        outputs=d.choice((True,), (True,), (True, True, True), (True, False, True)),
        axis=axis,
        epsilon=d.choice(None, 0.1),
    )


@cases("RMSNormalization", "SimplifiedLayerNormalization", gentle=(1,), undefined=OVERFLOWING)
def rms_norm_cases(d: Draw) -> Case:
    shape, dtype = d.shape(1), d.float_type()
    axis = d.axis(len(shape))
    scale = d.maybe_fixed(d.array(shape[axis:], dtype))
    return d.case(d.array(shape, dtype), scale, axis=axis, epsilon=d.choice(None, 0.1))


@cases("InstanceNormalization", gentle=(1, 2), undefined=_CANCELLING)
def instance_norm_cases(d: Draw) -> Case:
    shape, dtype = [*d.shape(2, 4), d.integer(3, 5)], d.choice(np.float32, np.float16)
    affine = [d.maybe_fixed(d.array(shape[1:2], dtype)) for _ in range(2)]
    return d.case(d.array(shape, dtype), *affine, epsilon=d.choice(None, 0.1))


@cases("GroupNormalization", "GroupNormalization@18", gentle=(1, 2), undefined=_CANCELLING)
def group_norm_cases(d: Draw) -> Case:
    shape, groups = [*d.shape(2, 3), d.integer(3, 5)], d.integer(1, 3)
    shape[1] *= groups
    length = shape[1] if d.op == "GroupNormalization" else groups
    affine = [d.maybe_fixed(d.array([length])) for _ in range(2)]
    return d.case(d.array(shape), *affine, num_groups=groups, epsilon=d.choice(None, 0.1))


@cases("BatchNormalization", gentle=(1, 2, 3, 4), undefined=_CANCELLING)
def batch_norm_cases(d: Draw) -> Case:
    shape, dtype, training = [d.integer(3, 5), *d.shape(1, 4)], d.float_type(), d.flag()
    scale, bias, mean, root = (d.array(shape[1:2], dtype) for _ in range(4))
    return d.case(
        d.array(shape, dtype),
        *map(d.maybe_fixed, (scale, bias)),
        *(v if training else d.maybe_fixed(v) for v in (mean, root * root)),
        outputs=3 if training else 1,
        epsilon=d.choice(None, 0.1),
        momentum=d.choice(None, 0.5),
        training_mode=training,
    )


@cases("LpNormalization", undefined=OVERFLOWING)
def lp_norm_cases(d: Draw) -> Case:
    shape = d.shape(1)
    return d.case(d.array(shape, d.float_type()), axis=d.axis(len(shape)), p=d.choice(1, 2))


@cases("MeanVarianceNormalization", undefined=_CANCELLING)
def mean_variance_norm_cases(d: Draw) -> Case:
    shape = d.shape(1, low=2)
    axes = d.choice(None, d.axes(4)) if len(shape) == 4 else d.axes(len(shape))
    return d.case(d.array(shape, d.float_type()), axes=axes, epsilon=d.choice(None, 0.1))
