"""Fitting what the caller gives to the type of an input."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from decompose.errors import DecomposeError
from decompose.ir.value import Value


def conform(given: ArrayLike, value: Value) -> np.ndarray:
    """`given` as an array that the input `value` takes. Only floats are rounded."""
    try:
        array = np.asarray(given)
        if array.dtype == object and None in array.flat:
            raise TypeError("None is no value")
        if array.dtype.kind == "c" and (value.element or array.dtype).kind != "c":
            raise TypeError("the values are complex")
        with np.errstate(all="ignore"):
            converted = array.astype(value.element or array.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise DecomposeError(f"the input {value.name!r} takes {value!r}: {error}") from error
    floats = converted.dtype.kind == array.dtype.kind == "f" and converted.dtype != array.dtype
    overflows = floats and (np.isinf(converted) > np.isinf(array)).any()
    if overflows or (converted.dtype.kind in "biu" and not np.array_equal(converted, array)):
        raise DecomposeError(f"the input {value.name!r} is {value!r}, and cannot hold those values")
    if converted.size == 1 and value.is_static and value.known_elements == 1:
        converted = converted.reshape(value.shape)
    check_shape(value, converted.shape)
    return converted


def check_shape(value: Value, shape: tuple[int, ...]) -> None:
    if not value.allows(shape):
        raise DecomposeError(f"the input {value.name!r} is {value!r}, not of shape {list(shape)}")
