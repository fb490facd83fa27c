"""Fourier transforms of any length from real products with small matrices."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from decompose.authoring import Builder, Tensor

LARGEST_MATRIX = 128  # longer transforms are factored


class Complex(NamedTuple):
    real: Tensor
    imaginary: Tensor | None  # None is zero

    def map(self, function: Callable[[Tensor], Tensor]) -> Complex:
        """The same real linear function of both parts."""
        imaginary = None if self.imaginary is None else function(self.imaginary)
        return Complex(function(self.real), imaginary)

    def times(
        self, factor: np.ndarray, product: Callable[[Tensor, np.ndarray], Tensor] = operator.mul
    ) -> Complex:
        real, imaginary = product(self.real, factor.real), product(self.real, factor.imag)
        if self.imaginary is not None:
            real = real - product(self.imaginary, factor.imag)
            imaginary = imaginary + product(self.imaginary, factor.real)
        return Complex(real, imaginary)


def roots(powers: np.ndarray, order: int, sign: int) -> np.ndarray:
    """exp(sign * 2 pi i * powers / order), with exact zeros on the axes."""
    values = np.exp(sign * 2j * np.pi * (powers % order) / order)
    return np.where(4 * powers % order == 0, values.round(), values)


def fourier_matrix(rows: int, columns: int, order: int, sign: int) -> np.ndarray:
    return roots(np.outer(np.arange(rows), np.arange(columns)), order, sign)


def interleaved(matrix: np.ndarray, parts_in: int, parts_out: int) -> np.ndarray:
    """A complex [N, K] matrix as a real [N, parts_in, K * parts_out] one."""
    by_part = np.stack([matrix, 1j * matrix][:parts_in], 1)
    pairs = np.stack([by_part.real, by_part.imag][:parts_out], -1)
    return pairs.reshape(len(matrix), parts_in, matrix.shape[1] * parts_out)


def zero_extended(b: Builder, x: Tensor, length: int) -> Tensor:
    """[M, N] as [M, length]"""
    return b.Pad(x, [0, 0, 0, length - x.size(1)]) if length > x.size(1) else x


def transform(b: Builder, z: Complex, sign: int) -> Complex:
    """The unscaled transform of each row of [M, N]."""
    length = z.real.size(1)
    if length <= LARGEST_MATRIX:
        return z.times(fourier_matrix(length, length, length, sign), operator.matmul)
    limit = min(math.isqrt(length), LARGEST_MATRIX)
    radix = max(factor for factor in range(1, limit + 1) if length % factor == 0)
    return _by_chirps(b, z, sign) if radix == 1 else _by_factors(b, z, sign, radix)


def _by_factors(b: Builder, z: Complex, sign: int, radix: int) -> Complex:
    """Cooley and Tukey: transform the columns of a grid, rotate, then transform its rows."""
    length = z.real.size(1)
    rest = length // radix
    grid = z.map(lambda x: x.reshape(-1, radix, rest))
    grid = grid.times(fourier_matrix(radix, radix, radix, sign), lambda x, matrix: matrix @ x)
    grid = grid.times(fourier_matrix(radix, rest, length, sign))
    rows = transform(b, grid.map(lambda x: x.reshape(-1, rest)), sign)
    return rows.map(lambda x: x.reshape(-1, radix, rest).transpose(0, 2, 1).reshape(-1, length))


def _by_chirps(b: Builder, z: Complex, sign: int) -> Complex:
    """Bluestein: a length without small factors is a convolution of a power-of-two length."""
    length = z.real.size(1)
    padded = 1 << (2 * length - 2).bit_length()
    chirp = roots(np.arange(length) ** 2, 2 * length, sign)
    kernel = np.zeros(padded, complex)
    kernel[np.arange(length)] = kernel[-np.arange(length)] = chirp.conj()
    spectrum = transform(b, z.times(chirp).map(lambda x: zero_extended(b, x, padded)), -1)
    convolved = transform(b, spectrum.times(np.fft.fft(kernel) / padded), 1)
    return convolved.map(lambda x: x[:, :length]).times(chirp)
