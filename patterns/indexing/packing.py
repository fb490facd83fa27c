"""Pack and Unpack, with division in place of shifts and masks."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Draw, Fixed, Tensor, cases, dtypes, pattern


def remainder(x: Tensor, divisor: np.ndarray | int) -> Tensor:
    """Of integers that are not negative."""
    return x - x / divisor * divisor


def _sum_of_runs(x: Tensor, runs: int) -> Tensor:
    """[..., runs * N] as [..., N]. ReduceSum would pass large integers through floats."""
    return functools.reduce(operator.add, x.split([x.size(-1) // runs] * runs, x.rank - 1))


def _regroup(b: Builder, x: Tensor, old: int, new: int, count: int) -> Tensor:
    """Read the last axis's fields of `old` bits as `count` fields of `new` bits."""
    if old == new:
        return x
    runs = (new + old - 2) // old + 1 if old % new and new % old else max(new // old, 1)
    b.reserve(nbytes=runs * count * 8)
    start = np.arange(count) * new
    source = start // old + np.arange(runs)[:, None]  # [runs, count]
    first = np.maximum(start, source * old)
    width = (np.minimum(start + new, (source + 1) * old) - first).clip(0) * (source < x.size(-1))
    dropped, kept, placed = (
        (1 << np.where(width > 0, bits, 0)).ravel()
        for bits in (first - source * old, width, first - start)
    )
    pieces = x.take(np.minimum(source, x.size(-1) - 1).ravel().astype(np.int32), x.rank - 1)
    return _sum_of_runs(remainder(pieces / dropped, kept) * placed, runs)


def _grouping(bits: int | None, radix: int | None, group_size: int | None) -> tuple[int, int, int]:
    """The radix, the codes in a group, and the bits of a group."""
    base, size = radix or 1 << (bits or 0), group_size or 1
    return base, size, (base**size - 1).bit_length()


def _working_type(*widths: int) -> type[np.integer]:
    return np.int32 if max(widths) < 31 else np.int64


def _empty(b: Builder, x: Tensor, axis: int, size: int, dtype: np.dtype) -> Tensor:
    shape = list(x.shape)
    shape[axis] = size
    return b.constant(np.zeros(shape, dtype))


@pattern("Pack")
def pack_by_arithmetic(
    b: Builder,
    x: Tensor,
    *,
    axis: int,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
    output_type: int,
) -> Tensor:
    """Each word is a sum of parts of codes, scaled by powers of two"""
    base, size, width = _grouping(bits, radix, group_size)
    dtype, count = dtypes.from_code(output_type), x.size(axis)
    word, groups = 8 * dtype.itemsize, -(-count // size)
    words = -(-groups * width // word)
    if not x.known_elements:
        return _empty(b, x, axis, words, dtype)
    codes = x.moveaxis(axis, -1).cast(_working_type(width, word))
    if size > 1:
        b.reserve(nbytes=groups * size * 8)
        digit = np.arange(size)[:, None]
        source = np.arange(groups) * size + digit
        digits = codes.take(np.minimum(source, count - 1).ravel().astype(np.int32), x.rank - 1)
        codes = _sum_of_runs(digits * (base**digit * (source < count)).ravel(), size)
    return _regroup(b, codes, width, word, words).cast(dtype).moveaxis(-1, axis)


@pattern("Unpack")
def unpack_by_arithmetic(
    b: Builder,
    x: Tensor,
    count: Tensor,
    *,
    axis: int,
    bits: int | None,
    radix: int | None,
    group_size: int | None,
) -> Tensor:
    """Each code is a sum of parts of words, cut out by division"""
    base, size, width = _grouping(bits, radix, group_size)
    total, word = int(count.value.item()), 8 * x.dtype.itemsize
    if not x.known_elements:
        return _empty(b, x, axis, total, np.dtype(np.uint8))
    words = x.moveaxis(axis, -1).cast(_working_type(width, word))
    codes = _regroup(b, words, word, width, -(-total // size))
    if size > 1:
        b.reserve(nbytes=total * 8)
        group, digit = np.divmod(np.arange(total), size)
        codes = remainder(codes.take(group.astype(np.int32), x.rank - 1) / base**digit, base)
    return codes.cast(np.uint8).moveaxis(-1, axis)


@cases("Pack", "Unpack")
def packing_cases(d: Draw) -> Case:
    shape, storage = d.shape(1, 3, low=0, high=11), np.dtype(d.choice("uint8", "uint32"))
    axis = d.axis(len(shape))
    radix, group = d.choice((None, None), (3, 5), (5, 3), (3, 39), (256, 7), (10, 1))
    bits = None if radix else d.integer(1, 8)
    base, size, width = _grouping(bits, radix, group)
    grouping: dict[str, Any] = {"axis": axis, "bits": bits, "radix": radix, "group_size": group}
    if d.op == "Pack":
        codes = d.integers(shape, 0, base - 1, np.uint8)
        return d.case(codes, output_type=dtypes.to_code(storage), **grouping)
    count = shape.pop(axis)
    groups = d.integers([int(np.prod(shape)), -(-count // size)], 0, base**size - 1)
    length = -(-groups.shape[1] * width // (8 * storage.itemsize))
    streams = [sum(int(value) << at * width for at, value in enumerate(row)) for row in groups]
    payload = b"".join(stream.to_bytes(length * storage.itemsize, "little") for stream in streams)
    words = np.frombuffer(payload, storage).reshape(*shape, length)
    return d.case(np.moveaxis(words, -1, axis).copy(), Fixed(np.array(count)), **grouping)
