"""Windows and mel filters: tables that are worked out ahead of time."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, dtypes, pattern

_WINDOWS = ("HannWindow", "HammingWindow", "BlackmanWindow")
_COSINE_TERMS = {"HannWindow": (0.5, -0.5), "BlackmanWindow": (0.5 - np.float32(0.08), -0.5, 0.08)}


@pattern(*_WINDOWS)
def window_as_constant(
    b: Builder,
    size: Tensor,
    *,
    periodic: int,
    output_datatype: int,
    alpha: float = 0.0,
    beta: float = 0.0,
) -> Tensor:
    """The constant sum of a[k] * cos(2 pi k n / N)"""
    count, dtype = int(size.value.item()), dtypes.from_code(output_datatype)
    period = count if periodic else count - 1
    b.require(period > 0, "the window's period must be positive")
    b.require(
        b.op != "HammingWindow" or dtype != np.float64,
        "its float64 values carry a runtime's own float32 rounding",
    )
    b.reserve(nbytes=count * dtype.itemsize)
    angles = 2 * np.pi * np.arange(count) / period
    terms = np.array(_COSINE_TERMS.get(b.op, (alpha, -beta)), np.float32)  # as runtimes have them
    window = np.sum([weight * np.cos(k * angles) for k, weight in enumerate(terms)], axis=0)
    return b.constant(window.astype(dtype))


@cases(*_WINDOWS)
def window_cases(d: Draw) -> Case:
    size = Fixed(np.array(d.integer(3, 40), d.choice(np.int64, np.int32)))
    return d.case(
        size, periodic=d.flag(), output_datatype=d.choice(None, dtypes.to_code("float64"))
    )


@pattern("MelWeightMatrix")
def mel_weights_as_constant(
    b: Builder,
    bands: Tensor,
    length: Tensor,
    rate: Tensor,
    lowest: Tensor,
    highest: Tensor,
    *,
    output_datatype: int,
) -> Tensor:
    """Constant triangles whose corners are evenly spaced on the mel scale"""
    count, size, hertz = (int(x.value.item()) for x in (bands, length, rate))
    bins, dtype = size // 2 + 1, dtypes.from_code(output_datatype)
    b.require(min(count, size, hertz) > 0, "its sizes and sample rate must be positive")
    b.reserve(nbytes=bins * count * dtype.itemsize)
    low, high = (2595 * np.log10(1 + float(edge.value.item()) / 700) for edge in (lowest, highest))
    mels = low + np.arange(count + 2) * ((high - low) / (count + 2))
    corners = np.floor((size + 1) * (700 * (10 ** (mels / 2595) - 1)) / hertz)
    b.require(0 <= corners[0] <= corners[-1] <= bins, "its edges must lie within the spectrum")
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    at = np.arange(bins)[:, None]
    rising = (at - left) / np.maximum(peak - left, 1)
    falling = (right - at) / np.maximum(right - peak, 1)
    weights = np.where(at == peak, 1, np.where(at < peak, rising, falling).clip(0))
    return b.constant(weights.astype(dtype))


@cases("MelWeightMatrix")
def mel_weight_cases(d: Draw) -> Case:
    rate = d.choice(8000, 16000, 22050)
    sizes = [d.integer(1, 12), d.choice(16, 33, 64, 400), rate]
    edges = [d.choice(0, 20, 300), rate * d.choice(0.25, 0.45)]
    return d.case(
        *(Fixed(np.array(size)) for size in sizes),
        *(Fixed(np.array(edge, np.float32)) for edge in edges),
        output_datatype=d.choice(None, dtypes.to_code("float64")),
    )
