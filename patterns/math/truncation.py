"""A Cast to an integer and back, for toolchains that take the pair for no change."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern

_THERE_AND_BACK = [
    f"Cast(Cast(x, to={dtypes.to_code(whole)}), to={dtypes.to_code(np.float32)})"
    for whole in (np.int32, np.int64)
]


@pattern(*_THERE_AND_BACK)
def truncation_by_floor(b: Builder, x: Tensor) -> Tensor:
    """floor(relu(x)) - floor(relu(-x))"""
    b.only_if(x.dtype == np.float32)
    return truncated(b, x)


def truncated(b: Builder, x: Tensor) -> Tensor:
    return b.Floor(b.Relu(x)) - b.Floor(b.Relu(-x))


@cases(*_THERE_AND_BACK, undefined=("huge", "inf", "nan"))
def truncation_cases(d: Draw) -> Case:
    return d.case(np.asarray(d.array(d.shape()) * 3))
