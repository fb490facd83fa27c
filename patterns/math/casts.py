"""Casts, and operators that only hand their input on."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import (
    Builder,
    Case,
    Draw,
    Fixed,
    Purpose,
    Tensor,
    bounds_of,
    cases,
    dtypes,
    pattern,
)
from decompose.patterns.support.elementwise import number_type
from decompose.patterns.support.index_math import extremes

_AROUND_BYTES = (("uint8", "int32"), ("uint8", "int64"), ("uint8", "bool"), ("bool", "uint8"))


def _any_type(d: Draw) -> np.dtype:
    return d.choice(number_type(d), number_type(d), np.dtype(bool))


def _castable(d: Draw, source: np.dtype, target: np.dtype) -> np.ndarray:
    """A float that an integer type cannot hold has no defined cast."""
    if source.kind == "f" and target.kind in "iu":
        source = np.dtype(np.int32)
    return d.array(d.shape(), source)


def _cast_case(d: Draw, source: np.dtype, target: np.dtype, **attributes: Any) -> Case:
    return d.case(_castable(d, source, target), to=dtypes.to_code(target), **attributes)


@cases("Cast")
def cast_cases(d: Draw) -> Case:
    return _cast_case(d, _any_type(d), _any_type(d), saturate=d.choice(None, 0))


@cases("CastLike")
def cast_like_cases(d: Draw) -> Case:
    target = _any_type(d)
    return d.case(_castable(d, _any_type(d), target), d.array(d.shape(), target))


@pattern("CastLike")
def cast_like_by_cast(
    b: Builder, x: Tensor, like: Tensor, *, saturate: int, round_mode: str
) -> Tensor:
    """Cast to the type of the second input"""
    if x.dtype == like.dtype:
        return x
    return b.Cast(x, to=dtypes.to_code(like.dtype), saturate=saturate, round_mode=round_mode)


def _to_own_type(d: Draw) -> Case:
    dtype = _any_type(d)
    return _cast_case(d, dtype, dtype)


@pattern("Cast", draw=_to_own_type)
def cast_to_own_type(b: Builder, x: Tensor, *, to: int, **_: object) -> Tensor:
    """x itself"""
    b.require(x.dtype == dtypes.from_code(to), "the type must stay the same")
    return x


@pattern("Cast")
def cast_without_float8_options(
    b: Builder, x: Tensor, *, to: int, saturate: int, round_mode: str
) -> Tensor:
    """Cast without saturate and round_mode, which only 8-bit floats heed"""
    b.require((saturate, round_mode) != (1, "up"), "saturate or round_mode must be set")
    target = dtypes.from_code(to)
    b.require(_is_number(target) or target.kind == "b", "the result must be an ordinary number")
    return x.cast(target)


def _is_number(dtype: np.dtype) -> bool:
    return dtype.kind in "iu" or dtypes.is_float(dtype)


@pattern("Cast", draw=lambda d: _cast_case(d, number_type(d), np.dtype(bool)))
def cast_to_bool_by_equal(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """not (x == 0)"""
    b.require(dtypes.from_code(to).kind == "b" and _is_number(x.dtype), "it must cast to bool")
    return ~b.Equal(x, 0)


@pattern("Cast", draw=lambda d: _cast_case(d, np.dtype(bool), number_type(d)))
def cast_from_bool_by_where(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """1 where x, else 0"""
    target = dtypes.from_code(to)
    b.require(x.dtype == bool and _is_number(target), "it must cast from bool")
    return b.Where(x, b.constant(1, target), 0)


@pattern("Cast", draw=lambda d: _cast_case(d, np.dtype(d.choice("int8", "bool")), _any_type(d)))
def cast_in_two_steps(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """Cast through int32, int64 or float32, whichever holds the input exactly"""
    target = dtypes.from_code(to)
    whole = np.int64 if x.dtype == np.uint32 else np.int32
    middle = np.dtype(whole if x.dtype.kind in "biu" else np.float32)
    b.require(_is_number(target) or target.kind == "b", "the result must be an ordinary number")
    b.require(np.can_cast(x.dtype, middle), f"{middle} must hold the input")
    b.require(middle not in (x.dtype, target), f"neither side may be {middle}")
    return x.cast(middle).cast(target)


@pattern("Cast", draw=lambda d: _cast_case(d, *map(np.dtype, d.choice(*_AROUND_BYTES))))
def cast_of_byte_through_float32(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """Cast through float32, where uint8 goes only to and from floats"""
    b.only_if((x.dtype.name, dtypes.from_code(to).name) in _AROUND_BYTES)
    return x.cast(np.float32).cast(dtypes.from_code(to))


_THROUGH_A_BYTE = f"Cast(Cast(x, to={dtypes.to_code(np.uint8)}), **rest)"


@cases(_THROUGH_A_BYTE, gentle=[0])
def through_a_byte_cases(d: Draw) -> Case:
    x = np.asarray(d.integers(d.shape(), 0, 1023) / 4, np.float32)
    result = d.choice(np.float32, np.float16)
    return d.graph(lambda b, x: x.cast(np.uint8).cast(result), x)


@pattern(_THROUGH_A_BYTE, purpose=Purpose.FAULT)
def byte_stays_wide(b: Builder, x: Tensor, **rest: Any) -> Tensor:
    """a uint8 between two nodes is held in int32."""
    return b.Cast(b.Mod(x.cast(np.int32), 256), **rest)


def _narrowing_case(d: Draw) -> Case:
    x = d.integers(d.shape(), -70_000, 70_000, d.choice(np.int32, np.int64))
    return d.case(x, to=dtypes.to_code(d.choice("int8", "uint8", "int16", "uint16")))


@pattern("Cast", draw=_narrowing_case)
def cast_narrowing_by_remainder(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """Keep the low bits by Mod, and Cast through float32, for a Cast that would saturate."""
    target = dtypes.from_code(to)
    b.only_if(x.dtype in (np.int32, np.int64) and target.kind in "iu" and target.itemsize <= 2)
    b.only_if(not b.conditions.float16)
    least, count = int(np.iinfo(target).min), 256**target.itemsize
    low = b.Mod(x, count).cast(np.float32)
    return (low - (low >= least + count).cast(np.float32) * count if least else low).cast(target)


@pattern("Cast", draw=_narrowing_case)
def cast_of_low_bits(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """Wrap round in int32 first, for a Cast that is right only within the new type's range."""
    target = dtypes.from_code(to)
    b.only_if(x.dtype.kind in "iu" and target.kind in "iu" and target.itemsize <= 2)
    least, most = (int(end) for end in extremes(target))
    bounds = bounds_of(x) or (least, most)
    b.only_if(bounds[0] < least or most < bounds[1])
    low = b.Mod(x.cast(np.int32), count := most - least + 1)
    low = b.Where(low > most, low - count, low) if least else low
    low.bounds = least, most
    return low.cast(target)


def _float_to_narrow_case(d: Draw) -> Case:
    x = np.asarray(d.integers(d.shape(), 0, 500) / 4, d.float_type())
    return d.case(x, to=dtypes.to_code(d.choice("int8", "uint8", "int16", "uint16")))


@pattern("Cast", draw=_float_to_narrow_case)
def cast_of_float_through_int32(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """Truncate to int32, and narrow that."""
    target = dtypes.from_code(to)
    b.only_if(dtypes.is_float(x.dtype) and target.kind in "iu" and target.itemsize <= 2)
    return x.cast(np.int32).cast(target)


def _codes_case(d: Draw) -> Case:
    return _cast_case(
        d, np.dtype(d.choice("int8", "uint16")), np.dtype(d.choice("float32", "int32"))
    )


@pattern("Cast", draw=_codes_case)
def cast_by_dequantising(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """DequantizeLinear by a half, doubled: for a type that a device has only for its codes.

    The sum keeps the next node from being taken for a quantised one.
    """
    target = dtypes.from_code(to)
    b.only_if(x.dtype in (np.int8, np.uint16) and target in (np.float32, np.int32))
    exact = x.dtype == np.int8 or target == np.float32 or not b.conditions.float16
    b.require(exact, "float16 must hold every value")
    half = b.DequantizeLinear(x, np.float32(0.5), x.dtype.type(0))
    return (half + half).cast(target)


@cases("Identity")
def identity_cases(d: Draw) -> Case:
    return d.case(d.array(d.shape(), _any_type(d)))


@pattern("Identity")
def identity_by_mul(b: Builder, x: Tensor) -> Tensor:
    """x * 1, or x and true"""
    b.require(_is_number(x.dtype) or x.dtype == bool, "the type must be a number or bool")
    return b.And(x, True) if x.dtype == bool else b.Mul(x, 1)


@pattern("Identity")
def identity_by_reshape(b: Builder, x: Tensor) -> Tensor:
    """Reshape to the same shape"""
    return b.Reshape(x, b.shape([0] * x.rank))


@pattern("Identity")
def identity_by_max(b: Builder, x: Tensor) -> Tensor:
    """max(x, x), which converters do not drop as doing nothing"""
    b.require(_is_number(x.dtype), "the type must be a number")
    return b.Max(x, x)


@cases("Dropout", gentle=[1])
def dropout_cases(d: Draw) -> Case:
    x, ratio = d.array(d.shape(), d.float_type()), np.array(0.3, np.float32)
    forms: list[list[np.ndarray | Fixed]] = [
        [],
        [ratio],
        [ratio, Fixed(False)],
        [Fixed(ratio * 0), Fixed(True)],
    ]
    return d.case(x, *d.choice(*forms), outputs=d.integer(1, 2), seed=d.choice(None, 7))


@pattern("Dropout")
def dropout_at_inference(
    b: Builder, x: Tensor, ratio: Tensor | None, training: Tensor | None, *, seed: int | None
) -> list[Tensor]:
    """x itself, and a mask that keeps everything"""
    keeps_all = ratio is not None and ratio.is_constant and not ratio.value.any()
    inference = keeps_all or training is None or not training.value.any()
    b.require(inference, "in training mode its result is random")
    return [x, b.constant(True).expand(*x.extents)] if any(b.wanted[1:]) else [x]
