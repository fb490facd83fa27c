"""A sample in a file of bare numbers, which states neither their type nor their order."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from decompose.errors import DecomposeError
from decompose.ir.value import Value

SUFFIXES = ".raw", ".bin"
_MOST_CHANNELS = 4  # of a picture


def decoded(data: np.ndarray, value: Value, layout: str | None, path: Path) -> np.ndarray:
    """`data` are the file's bytes, and `value` is the input that they are for."""
    if not value.is_static:
        raise DecomposeError(f"{path} holds no shape: pass shapes= (--shape {value.name}=SIZES)")
    if len(shape := value.shape) > 2 and layout is None:
        raise DecomposeError(
            f'{path} does not say how its axes are ordered. Pass raw_layout="model"'
            f' (--raw-layout model) if they are as in {value!r}, or "channels-last"'
            " (--raw-layout channels-last) if axis 1 was moved last."
        )
    if data.size not in (4 * value.known_elements, value.known_bytes):
        raise DecomposeError(f"{path} has {data.size:,} bytes: it is not one {value!r}")
    if (array := _numbers(data, value)) is None:
        raise DecomposeError(
            f"{path} seems to hold numbers of another type than the input, {value!r}."
            " Save it with np.save, which states the type."
        )
    if len(shape) < 3 or layout != "channels-last":
        return array.reshape(shape)
    if len(shape) > 3 and shape[-1] <= _MOST_CHANNELS < shape[1]:
        raise DecomposeError(
            f'{value!r} has its channels last already: pass raw_layout="model" (--raw-layout model)'
        )
    return np.moveaxis(array.reshape(shape[0], *shape[2:], shape[1]), -1, 1)


def _numbers(data: np.ndarray, value: Value) -> np.ndarray | None:
    """Vendors' tools take float32 for every input, or else its own type."""
    is_whole = value.dtype.kind in "biu"
    if data.size != 4 * value.known_elements:
        own = data.view(value.dtype)  # two words of 32 bits make a huge one of 64
        return None if is_whole and abs(own.astype(float)).max(initial=0) >= 2**32 else own
    floats, integers = data.view("<f4"), data.view("<u4" if value.dtype.kind == "u" else "<i4")
    # Read as a float, an integer within 8 million of 0 is subnormal or NaN.
    odd = np.isin((integers[floats != 0] >> 23) & 0xFF, (0, 0xFF)) & ~np.isinf(floats[floats != 0])
    if not is_whole:
        return None if odd.size and odd.all() else floats
    return integers if odd.any() else floats if (floats == floats.round()).all() else None
