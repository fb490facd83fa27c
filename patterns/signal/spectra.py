"""DFT and STFT in real arithmetic."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, pattern
from decompose.patterns.support import fourier

LONGEST_KERNEL = 512  # an STFT with longer frames is not made one convolution
_UNDEFINED = ("huge", "inf", "nan")  # which bins overflow depends on the order of the sums


class _Layout(NamedTuple):
    signal: Tensor  # [..., samples, 1 or 2], without the samples that are not read
    axis: int
    length: int
    bins: int
    parts: int  # of the result
    sign: int
    weights: np.ndarray  # of the samples


def _lay_out(
    b: Builder, x: Tensor, length: Tensor | None, axis: Tensor | None, inverse: int, onesided: int
) -> _Layout:
    along = x.axis(-2 if axis is None else int(axis.value.item()))
    b.require(along < x.rank - 1 and x.size(-1) <= 2, "its last axis must hold complex parts")
    to_real = bool(inverse and onesided)
    usual = 2 * (x.size(along) - 1) if to_real else x.size(along)
    size = usual if length is None else int(length.value.item())
    b.require(size > 0 and x.size(along) > 0, "the signal must not be empty")
    b.require(
        not to_real or x.size(along) == size // 2 + 1,
        "runtimes disagree on how to cut or extend a one-sided spectrum",
    )
    b.reserve(nbytes=size * 2 * x.dtype.itemsize)
    signal = x.along(along, slice(size)).moveaxis(along, -2)
    samples = np.arange(signal.size(-2))
    weights = np.full(len(samples), 1 / size if inverse else 1.0)
    if to_real:  # each bin stands for its mirror image too, unless it is its own
        weights[2 * samples % size != 0] *= 2
    bins = size // 2 + 1 if onesided and not inverse else size
    return _Layout(signal, along, size, bins, 1 if to_real else 2, 1 if inverse else -1, weights)


def _reshape_tail(b: Builder, x: Tensor, kept: int, *tail: int) -> Tensor:
    """Reshape all but the first `kept` axes, whose sizes need not be known."""
    if x.is_static:
        return x.reshape(*x.shape[:kept], *tail)
    return b.Reshape(x, [*[0] * kept, *tail])


def _dft_case(d: Draw, length: int) -> Case:
    inverse, onesided = d.flag(), d.flag()
    shape = d.shape(2, 3, high=3)
    axis = d.integer(0, len(shape) - 1)
    given = d.flag()
    shape[axis] = length // 2 + 1 if inverse and onesided else length
    shape[axis] = max(2, shape[axis] + given * d.integer(-2, 2))
    parts = 1 + (inverse if onesided else d.flag())
    # onnxruntime scales an inverse by a float32 1 / N, whatever the type.
    dtype = d.choice("float32", "float16", "float32" if inverse else "float64")
    return d.case(
        d.array([*shape, parts], dtype),
        Fixed(np.array(length, d.choice(np.int64, np.int32))) if given else None,
        Fixed(np.array(axis - (len(shape) + 1) * d.flag())),
        inverse=inverse,
        onesided=onesided,
    )


@cases("DFT", undefined=_UNDEFINED)
def dft_cases(d: Draw) -> Case:
    return _dft_case(d, d.integer(2, 17))


def long_dft_cases(d: Draw) -> Case:
    return _dft_case(d, d.choice(256, 130, 131, 135, 262, 400))


@pattern("DFT", wide=True)
def dft_by_matrix(
    b: Builder, x: Tensor, size: Tensor | None, axis: Tensor | None, *, inverse: int, onesided: int
) -> Tensor:
    """x @ F, where F holds the sines and cosines of a short transform"""
    signal, along, length, bins, parts, sign, weights = _lay_out(
        b, x, size, axis, inverse, onesided
    )
    b.require(length <= fourier.LARGEST_MATRIX, "the transform is too long for one matrix")
    matrix = fourier.fourier_matrix(len(weights), bins, length, sign) * weights[:, None]
    real = fourier.interleaved(matrix, x.size(-1), parts).reshape(-1, bins * parts)
    spectrum = _reshape_tail(b, signal, x.rank - 2, len(real)) @ real
    return _reshape_tail(b, spectrum, x.rank - 2, bins, parts).moveaxis(-2, along)


@pattern("DFT", wide=True, draw=long_dft_cases)
def dft_by_factors(
    b: Builder, x: Tensor, size: Tensor | None, axis: Tensor | None, *, inverse: int, onesided: int
) -> Tensor:
    """A fast Fourier transform whose stages are products with small matrices"""
    signal, along, length, bins, parts, sign, weights = _lay_out(
        b, x, size, axis, inverse, onesided
    )
    b.require(length > fourier.LARGEST_MATRIX, "the transform is short enough for one matrix")
    rows = signal.reshape(-1, *(signal.size(axis) for axis in (-2, -1)))
    z = fourier.Complex(rows[..., 0], rows[..., 1] if x.size(-1) == 2 else None)
    z = z.map(lambda part: fourier.zero_extended(b, part * weights if inverse else part, length))
    spectrum = fourier.transform(b, z, sign).map(lambda part: part[:, :bins])
    pairs = b.stack([part for part in spectrum[:parts] if part is not None], 2)
    return pairs.reshape(*signal.extents[:-2], bins, parts).moveaxis(-2, along)


@cases("STFT", gentle=(2,), undefined=_UNDEFINED)
def stft_cases(d: Draw) -> Case:
    frame, dtype, parts = d.integer(1, 9), d.choice("float32", "float64"), d.choice(1, 1, 2)
    window = d.maybe_fixed(d.array([frame], dtype)) if d.flag() else None
    return d.case(
        d.array([d.integer(1, 2), frame + d.integer(0, 12), parts], dtype),
        Fixed(np.array(d.integer(1, 5))),
        window,
        Fixed(np.array(frame)) if window is None or d.flag() else None,
        onesided=d.flag() if parts == 1 else 0,
    )


def _framing(
    b: Builder, signal: Tensor, step: Tensor, window: Tensor | None, length: Tensor | None
) -> tuple[int, int]:
    """The length of a frame, and the distance between two."""
    if window is not None and (length is None or window.is_static):
        frame = window.size(0)
    else:
        frame = signal.size(1) if length is None else int(length.value.item())
    hop = int(step.value.item())
    b.require(frame > 0 and hop > 0, "the frame's length and step must be positive")
    return frame, hop


def _with_parts(signal: Tensor) -> Tensor:
    """PyTorch exports a real signal without its last axis, and onnxruntime takes that."""
    return signal.unsqueeze(2) if signal.rank == 2 else signal


@pattern("STFT", wide=True)
def stft_by_convolution(
    b: Builder,
    signal: Tensor,
    step: Tensor,
    window: Tensor | None,
    length: Tensor | None,
    *,
    onesided: int,
) -> Tensor:
    """A strided convolution with windowed sines and cosines"""
    signal = _with_parts(signal)
    frame, hop = _framing(b, signal, step, window, length)
    b.require(frame <= LONGEST_KERNEL, "the frames are too long for one matrix")
    bins = frame // 2 + 1 if onesided else frame
    waves = fourier.interleaved(fourier.fourier_matrix(frame, bins, frame, -1), signal.size(2), 2)
    kernel = b.constant(waves.T, signal.dtype)  # [2 * bins, parts, frame]
    kernel = kernel if window is None else kernel * window
    spectra = b.Conv(signal.transpose(0, 2, 1), kernel, strides=[hop], kernel_shape=[frame])
    return _reshape_tail(b, spectra.transpose(0, 2, 1), 2, bins, 2)


def _frames(b: Builder, signal: Tensor, frame: int, hop: int) -> Tensor:
    """[batch, frames, frame, parts]. A Gather is faster the longer its rows are."""
    last: Any = signal.extents[1] - frame + 1
    starts = b.Range(0, last[0] if isinstance(last, Tensor) else last, hop).cast(np.int32)
    if not signal.is_static or not starts.known_elements or (block := math.gcd(frame, hop)) == 1:
        return signal.take(starts.unsqueeze(1) + np.arange(frame), 1)
    batch, samples, parts = signal.shape
    blocks = signal[:, : samples // block * block].reshape(batch, samples // block, block * parts)
    taken = blocks.take(starts.unsqueeze(1) / block + np.arange(frame // block), 1)
    return taken.reshape(batch, starts.size(0), frame, parts)


@pattern("STFT", wide=True)
def stft_by_frames(
    b: Builder,
    signal: Tensor,
    step: Tensor,
    window: Tensor | None,
    length: Tensor | None,
    *,
    onesided: int,
) -> Tensor:
    """DFT(gathered frames * window)"""
    signal = _with_parts(signal)
    frame, hop = _framing(b, signal, step, window, length)
    frames = _frames(b, signal, frame, hop)
    frames = frames if window is None else frames * window.unsqueeze(1)
    return b.DFT(frames, None, np.array(2), onesided=onesided)
