"""The block layouts of GGUF, decoded with tables of what each byte stands for."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from decompose.authoring import Builder, Tensor

_BYTE = np.arange(256)
_NONLINEAR = np.array([-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113])
_TWICE_FLOAT4 = np.outer([1, -1], [0, 1, 2, 3, 4, 6, 8, 12]).ravel()


@dataclasses.dataclass(frozen=True)
class Blocks:
    """Rows of bytes, as int32. Every field is read as float32 [blocks, values]."""

    b: Builder
    rows: Tensor

    def look_up(self, table: np.ndarray, start: int, count: int = 1) -> Tensor:
        return self.b.constant(table, np.float32).take(self.rows[:, start : start + count])

    def signed(self, start: int, count: int) -> Tensor:
        return self.look_up(_BYTE.astype(np.int8), start, count)

    def planes(self, tables: np.ndarray, start: int, count: int, run: int) -> Tensor:
        """Each run of bytes gives its values by the first table, then by the second, and so on."""
        planes = len(tables)
        runs = np.arange(start, start + count, dtype=np.int32).reshape(-1, 1, run)
        source, offset = np.broadcast_arrays(runs, 256 * np.arange(planes)[:, None])
        entries = self.rows.take(source.ravel(), 1) + offset.ravel()
        return self.b.constant(tables.ravel(), np.float32).take(entries)

    def codes(
        self, start: int, count: int, bits: int, run: int, values: np.ndarray = _BYTE
    ) -> Tensor:
        fields = _BYTE >> np.arange(0, 8, bits)[:, None] & (1 << bits) - 1
        return self.planes(values[fields], start, count, run)

    def half(self, start: int) -> Tensor:
        """The high byte gives a float16 and its last place, which the low byte counts."""
        with np.errstate(invalid="ignore"):
            first, second = (
                (256 * _BYTE + low).astype(np.uint16).view(np.float16).astype(np.float32)
                for low in (0, 1)
            )
            place = second - first
        low, base = self.look_up(_BYTE, start), self.look_up(first, start + 1)
        return self.b.Where(low > 0, base + low * self.look_up(place, start + 1), base)


def _repeated(scales: Tensor, times: int) -> Tensor:
    return scales.take(np.arange(scales.size(1), dtype=np.int32).repeat(times), 1)


def _five_bits(block: Blocks, start: int) -> Tensor:
    return block.codes(start + 4, 16, 4, 16) + block.codes(start, 4, 1, 1, 16 * _BYTE)


def _q2_k(block: Blocks) -> Tensor:
    scales = block.half(80) * block.look_up(_BYTE & 15, 0, 16)
    minima = block.half(82) * block.look_up(_BYTE >> 4, 0, 16)
    return _repeated(scales, 16) * block.codes(16, 64, 2, 32) - _repeated(minima, 16)


def _q3_k(block: Blocks) -> Tensor:
    scales = block.codes(96, 8, 4, 8) + block.codes(104, 4, 2, 4, 16 * _BYTE - 32)
    codes = block.codes(32, 64, 2, 32) + block.codes(0, 32, 1, 32, 4 * _BYTE - 4)
    return _repeated(block.half(108) * scales, 16) * codes


def _with_minima(block: Blocks, codes: Tensor) -> Tensor:
    """Q4_K and Q5_K hold eight scales and eight minima of six bits in twelve bytes."""
    factors = []
    for which, nibble in enumerate((_BYTE & 15, _BYTE >> 4)):
        start = 4 + 4 * which
        later = block.look_up(nibble, 12, 4) + block.look_up(_BYTE >> 6 << 4, start, 4)
        counts = block.b.concat([block.look_up(_BYTE & 63, start, 4), later], 1)
        factors.append(_repeated(block.half(2 * which) * counts, 32))
    return factors[0] * codes - factors[1]


def _q5_k(block: Blocks) -> Tensor:
    return _with_minima(block, block.codes(48, 128, 4, 32) + block.codes(16, 32, 1, 32, 16 * _BYTE))


def _q6_k(block: Blocks) -> Tensor:
    codes = block.codes(0, 128, 4, 64) + block.codes(128, 64, 2, 32, 16 * _BYTE - 32)
    return _repeated(block.half(208) * block.signed(192, 16), 16) * codes


def _iq4_xs(block: Blocks) -> Tensor:
    scales = block.codes(4, 4, 4, 1) + block.codes(2, 2, 2, 1, 16 * _BYTE - 32)
    return _repeated(block.half(0) * scales, 32) * block.codes(8, 128, 4, 16, _NONLINEAR)


def _tq1_0(block: Blocks) -> Tensor:
    trits = _BYTE * 3 ** np.arange(5)[:, None] % 256 * 3 // 256 - 1
    sections = [(trits, 0, 32, 32), (trits, 32, 16, 16), (trits[:4], 48, 4, 4)]
    return block.half(52) * block.b.concat([block.planes(*section) for section in sections], 1)


def _mxfp4(block: Blocks) -> Tensor:
    return block.look_up(2.0 ** (_BYTE - 128), 0) * block.codes(1, 16, 4, 16, _TWICE_FLOAT4)


def _nvfp4(block: Blocks) -> Tensor:
    exponent, mantissa = _BYTE >> 3 & 15, _BYTE & 7
    scales = (mantissa + 8 * (exponent > 0)) * 2.0 ** (exponent.clip(1) - 11) * (_BYTE != 127)
    return _repeated(block.look_up(scales, 0, 4), 16) * block.codes(4, 32, 4, 8, _TWICE_FLOAT4)


class Layout(NamedTuple):
    values: int
    nbytes: int
    decode: Callable[[Blocks], Tensor]


LAYOUTS = {
    "gguf:q1_0": Layout(128, 18, lambda x: x.half(0) * x.codes(2, 16, 1, 1, 2 * _BYTE - 1)),
    "gguf:q2_0": Layout(64, 18, lambda x: x.half(0) * x.codes(2, 16, 2, 1, _BYTE - 1)),
    "gguf:q4_0": Layout(32, 18, lambda x: x.half(0) * x.codes(2, 16, 4, 16, _BYTE - 8)),
    "gguf:q4_1": Layout(32, 20, lambda x: x.half(0) * x.codes(4, 16, 4, 16) + x.half(2)),
    "gguf:q5_0": Layout(32, 22, lambda x: x.half(0) * (_five_bits(x, 2) - 16)),
    "gguf:q5_1": Layout(32, 24, lambda x: x.half(0) * _five_bits(x, 4) + x.half(2)),
    "gguf:q8_0": Layout(32, 34, lambda x: x.half(0) * x.signed(2, 32)),
    "gguf:q8_1": Layout(32, 36, lambda x: x.half(0) * x.signed(4, 32)),
    "gguf:q2_k": Layout(256, 84, _q2_k),
    "gguf:q3_k": Layout(256, 110, _q3_k),
    "gguf:q4_k": Layout(256, 144, lambda x: _with_minima(x, x.codes(16, 128, 4, 32))),
    "gguf:q5_k": Layout(256, 176, _q5_k),
    "gguf:q6_k": Layout(256, 210, _q6_k),
    "gguf:iq4_nl": Layout(32, 18, lambda x: x.half(0) * x.codes(2, 16, 4, 16, _NONLINEAR)),
    "gguf:iq4_xs": Layout(256, 136, _iq4_xs),
    "gguf:tq1_0": Layout(256, 54, _tq1_0),
    "gguf:tq2_0": Layout(256, 66, lambda x: x.half(64) * x.codes(0, 64, 2, 32, _BYTE - 1)),
    "gguf:mxfp4": Layout(32, 17, _mxfp4),
    "gguf:nvfp4": Layout(64, 36, _nvfp4),
}
