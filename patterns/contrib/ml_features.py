"""The preprocessing operators of ai.onnx.ml, on numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern

_NUMBERS = ("float32", "float64", "int64", "int32")


@pattern("ai.onnx.ml::Scaler")
def scaler_by_arithmetic(
    b: Builder, x: Tensor, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)
) -> Tensor:
    """(x - offset) * scale"""
    b.require(x.rank <= 2 or len(offset) == len(scale) == 1, "its input must be rows of features")
    real = x if dtypes.is_float(x.dtype) else x.cast(np.float32)
    return ((real - np.squeeze(offset)) * np.squeeze(scale)).cast(np.float32)


@cases("ai.onnx.ml::Scaler")
def scaler_cases(d: Draw) -> Case:
    x = d.array(d.shape(1, 2), d.choice(*_NUMBERS))
    offset, scale = d.array([2, d.choice(1, x.shape[-1])]).tolist()
    return d.case(x, offset=offset, scale=scale)


@pattern("ai.onnx.ml::Normalizer")
def normalizer_by_division(b: Builder, x: Tensor, *, norm: str) -> Tensor:
    """x / norm(x) for each row, or x where the norm is zero"""
    x = x.cast(np.float32)
    if norm == "MAX":
        divisor = x.max(-1, keepdims=True)
    elif norm == "L1":
        divisor = abs(x).sum(-1, keepdims=True)
    else:
        divisor = b.Sqrt((x * x).sum(-1, keepdims=True))
    return x / b.Where(abs(divisor) > 0, divisor, 1)


@cases("ai.onnx.ml::Normalizer", undefined=("huge", "inf", "nan"))
def normalizer_cases(d: Draw) -> Case:
    return d.case(d.array(d.shape(1, 2), d.choice(*_NUMBERS)), norm=d.choice("MAX", "L1", "L2"))


@pattern("ai.onnx.ml::Binarizer")
def binarizer_by_comparison(b: Builder, x: Tensor, *, threshold: float) -> Tensor:
    """x > threshold, as 0 or 1"""
    real = x if dtypes.is_float(x.dtype) else x.cast(np.float32)
    return (real > threshold).cast(x.dtype)


@cases("ai.onnx.ml::Binarizer", undefined=("nan",))
def binarizer_cases(d: Draw) -> Case:
    return d.case(d.array(d.shape(1)), threshold=d.choice(None, 0.5, -1.0))


@pattern("ai.onnx.ml::Imputer")
def imputer_by_select(
    b: Builder,
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float,
    replaced_value_int64: int,
) -> Tensor:
    """where(x == replaced, imputed, x)"""
    real = dtypes.is_float(x.dtype)
    imputed: Sequence[float] = imputed_value_floats if real else imputed_value_int64s
    replaced = replaced_value_float if real else replaced_value_int64
    b.require(imputed, "its imputed values must have the type of its input")
    b.require(x.rank <= 2 or len(imputed) == 1, "its input must be rows of features")
    missing = b.IsNaN(x) if np.isnan(replaced) else b.Equal(x, replaced)
    return b.Where(missing, np.squeeze(imputed), x)


@cases("ai.onnx.ml::Imputer")
def imputer_cases(d: Draw) -> Case:
    x = d.integers(d.shape(1, 2), 0, 2)
    imputed = d.integers([d.choice(1, x.shape[-1])], 5, 9)
    if d.flag():
        return d.case(x, imputed_value_int64s=imputed.tolist(), replaced_value_int64=1)
    return d.case(
        np.array([0, 1, np.nan], np.float32)[x],
        imputed_value_floats=(imputed / 2).tolist(),
        replaced_value_float=d.choice(None, 1.0, float("nan")),
    )


@pattern("ai.onnx.ml::ArrayFeatureExtractor")
def feature_extractor_by_gather(b: Builder, x: Tensor, indices: Tensor) -> Tensor:
    """x[..., indices], with at least one row"""
    picked = x.take(indices.reshape(-1), x.rank - 1)
    return picked.unsqueeze(0) if x.rank == 1 else picked


@cases("ai.onnx.ml::ArrayFeatureExtractor")
def feature_extractor_cases(d: Draw) -> Case:
    x = d.array(d.shape(1, 3), d.choice(*_NUMBERS))
    return d.case(x, d.maybe_fixed(d.integers(d.shape(1, 2), 0, x.shape[-1] - 1)))


@pattern("ai.onnx.ml::FeatureVectorizer")
def feature_vectorizer_by_concat(
    b: Builder, *inputs: Tensor, inputdimensions: Sequence[int]
) -> Tensor:
    """The inputs side by side, each cut or padded to its stated width"""
    columns = []
    for x, width in zip(inputs, inputdimensions, strict=True):
        rows = (
            x.unsqueeze(0)
            if x.rank == 1
            else x.reshape(-1, math.prod(map(x.size, range(1, x.rank))))
        )
        rows = rows[:, :width].cast(np.float32)
        short = width - rows.size(1)
        columns.append(b.Pad(rows, [0, 0, 0, short]) if short else rows)
    return b.concat(columns, 1)


@cases("ai.onnx.ml::FeatureVectorizer")
def feature_vectorizer_cases(d: Draw) -> Case:
    rows, dtype, widths = d.shape(0, 1), d.choice(*_NUMBERS), d.shape(1, 3)
    inputs = [d.array([*rows, d.integer(1, 4)], dtype) for _ in widths]
    return d.case(*inputs, inputdimensions=widths)


@pattern("ai.onnx.ml::OneHotEncoder")
def one_hot_encoder_by_comparison(
    b: Builder, x: Tensor, *, cats_int64s: Sequence[int] = (), zeros: int
) -> Tensor:
    """x == categories, along a new last axis

    With `zeros` off, an unknown category is an error in the original. Here it gives zeros.
    """
    b.require(cats_int64s, "its categories must be integers")
    b.require(len(set(cats_int64s)) == len(cats_int64s), "its categories must be distinct")
    whole = x.cast(np.int64) if dtypes.is_float(x.dtype) else x
    return b.Equal(whole.unsqueeze(x.rank), np.array(cats_int64s)).cast(np.float32)


@cases("ai.onnx.ml::OneHotEncoder", undefined=("huge", "inf", "nan"))
def one_hot_encoder_cases(d: Draw) -> Case:
    x = d.array(d.shape(1, 3), d.choice("float32", "float64", "int64"))
    return d.case(x, cats_int64s=(d.random.permutation(7)[: d.integer(1, 6)] - 3).tolist())


@pattern("ai.onnx.ml::LabelEncoder")
def label_encoder_by_comparison(b: Builder, x: Tensor, **table: Any) -> Tensor:
    """values[the position of the key that equals x], or the default"""
    keys, values = _column(b, table, "keys"), _column(b, table, "values")
    b.require(len(np.unique(keys)) == len(keys), "its keys must be distinct")
    default = table["default_float" if values.dtype.kind == "f" else "default_int64"]
    default = np.ravel(table.get("default_tensor", default)).astype(values.dtype)
    column = x.unsqueeze(x.rank)
    matches = b.Equal(column, keys)
    if np.isnan(keys).any():
        matches = matches | (b.IsNaN(column) & np.isnan(keys))
    positions = (matches.cast(np.int32) * np.arange(1, len(keys) + 1)).max(-1)
    return b.constant(np.concatenate([default, values])).take(positions)


def _column(b: Builder, table: dict[str, Any], name: str) -> np.ndarray:
    conversions = {"tensor": None, "int64s": np.int64, "floats": np.float32}
    given = [
        np.asarray(table[k], t) for s, t in conversions.items() if (k := f"{name}_{s}") in table
    ]
    b.require(given and given[0].dtype.kind in "if", f"its {name} must be numbers")
    return given[0]


@cases("ai.onnx.ml::LabelEncoder")
def label_encoder_cases(d: Draw) -> Case:
    keys, x = d.random.permutation(4)[: d.integer(1, 4)], d.integers(d.shape(1, 3), 0, 3)
    values = d.choice(
        {"values_floats": d.array(keys.shape).tolist(), "default_float": 0.5},
        {"values_int64s": (keys * 7).tolist(), "default_int64": d.choice(-1, 3)},
    )
    if d.flag():
        return d.case(x, keys_int64s=keys.tolist(), **values)
    reals = np.array([0, 1, -0.5, np.nan], np.float32)
    return d.case(reals[x], keys_floats=reals[keys].tolist(), **values)
