"""BitCast. Floats are taken apart and put together by arithmetic on powers of two."""

from __future__ import annotations

import dataclasses

import ml_dtypes
import numpy as np

from decompose.authoring import Builder, Case, Draw, Tensor, cases, dtypes, pattern
from decompose.patterns.support.elementwise import whole_range


@dataclasses.dataclass(frozen=True)
class _Layout:
    """The fields of a floating-point type, and the types to compute them in."""

    real: np.dtype
    integer: np.dtype
    exponent_bits: int
    fraction_bits: int

    @classmethod
    def of(cls, dtype: np.dtype) -> _Layout:
        info, size = ml_dtypes.finfo(dtype), max(dtype.itemsize, 4)
        return cls(np.dtype(f"f{size}"), np.dtype(f"i{size}"), int(info.nexp), int(info.nmant))

    @property
    def unit(self) -> int:
        """What one step of the exponent adds to the bits."""
        return 1 << self.fraction_bits

    @property
    def infinity(self) -> int:
        return ((1 << self.exponent_bits) - 1) * self.unit

    @property
    def sign(self) -> int:
        """What the sign adds to the bits, read as a signed integer."""
        return -(self.unit << self.exponent_bits)

    @property
    def scales(self) -> np.ndarray:
        """The power of two for each exponent field from 1 on, and then inf."""
        bias = (1 << (self.exponent_bits - 1)) - 1
        return np.append(np.ldexp(1.0, np.arange(1 - bias, bias + 1)), np.inf).astype(self.real)


def _signed(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"i{dtype.itemsize}")


def _case(d: Draw, sources: str, targets: str) -> Case:
    source, target = d.choice(*sources), d.choice(*targets)
    size = d.choice(4, 2, 8, *[1] * ("f" not in (source, target)))
    dtype, shape = np.dtype(f"{source}{size}"), d.shape()
    x = d.array(shape, dtype) if source == "f" else whole_range(d, shape, dtype)
    return d.case(x, to=dtypes.to_code(f"{target}{size}"))


@cases("BitCast")
def bit_cast_cases(d: Draw) -> Case:
    return _case(d, "iuf", "iuf")


@pattern("BitCast", draw=lambda d: _case(d, "iu", "iu"))
def bit_cast_between_integers(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """Cast, which wraps between signed and unsigned"""
    target = dtypes.from_code(to)
    plain = x.dtype.kind in "biu" and target.kind in "biu"
    b.require(plain or x.dtype == target, "both types must be integers")
    return x.cast(target)


@pattern("BitCast", finite=True, draw=lambda d: _case(d, "f", "iu"))
def bit_cast_from_float(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """find the exponent by bisection, and scale the fraction to an integer

    Arithmetic cannot read a NaN's sign or payload, so each becomes the usual quiet NaN.
    """
    target = dtypes.from_code(to)
    b.require(dtypes.is_float(x.dtype) and target != x.dtype, "it must cast from a float")
    layout = _Layout.of(x.dtype)
    real = x.cast(layout.real)
    size, scales = abs(real), b.constant(np.append(layout.scales[:-1], [np.nan] * 2), layout.real)
    exponent = b.constant(0, np.int32)
    for bit in reversed(range(layout.exponent_bits)):
        trial = exponent + (1 << bit)
        exponent = b.Where(size >= scales.take(trial), trial, exponent)
    significand = b.Where(b.IsNaN(real), 2.5, b.Min(size / scales.take(exponent), 2))
    exponent = b.Where(b.IsNaN(real), len(layout.scales) - 2, exponent)
    bits = exponent.cast(layout.integer) * layout.unit
    bits = bits + (significand * layout.unit).cast(layout.integer)
    negative = real + b.Reciprocal(real) < 0  # the reciprocal reveals -0
    bits = (bits + negative.cast(layout.integer) * layout.sign).cast(_signed(x.dtype))
    return bits if bits.dtype == target else b.BitCast(bits, to=to)


@pattern("BitCast", draw=lambda d: _case(d, "iu", "f"))
def bit_cast_to_float(b: Builder, x: Tensor, *, to: int) -> Tensor:
    """sign * significand * 2^exponent, with the powers from a table"""
    target = dtypes.from_code(to)
    b.require(x.dtype.kind in "iu" and dtypes.is_float(target), "it must cast integers to floats")
    layout = _Layout.of(target)
    bits = x.cast(_signed(x.dtype)).cast(layout.integer)
    negative = bits < 0
    size = bits - negative.cast(layout.integer) * layout.sign
    exponent = b.Max(size / layout.unit - 1, 0)  # subnormals share the first scale
    significand = (size - exponent * layout.unit).cast(layout.real) * (1 / layout.unit)
    value = significand * b.constant(layout.scales).take(exponent.cast(np.int32))
    value = b.Where(size > layout.infinity, np.nan, value)
    return (value * (1 - negative.cast(layout.real) * 2)).cast(target)
