"""Arrays to and from TensorProto.

Before 1.19, onnx has stand-ins for the types that numpy lacks, and reads some of them wrongly.
Those are coded here, whichever onnx is installed.
"""

from __future__ import annotations

import copy
import math

import ml_dtypes
import numpy as np
from onnx import TensorProto, numpy_helper

from decompose.ir import dtypes
from decompose.weights import stubs

_NIBBLES = tuple(map(np.dtype, (ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.float4_e2m1fn)))


def to_array(tensor: TensorProto) -> np.ndarray:
    if (weight := stubs.weight_of(tensor)) is not None:
        dtype = dtypes.from_code(tensor.data_type)
        if str(dtype) in dtypes.NAMES:
            return weight.array().view(dtype).reshape(tensor.dims)
        weight.fill(tensor := copy.deepcopy(tensor), weight.read())
    if tensor.data_type not in dtypes.BEYOND_NUMPY:
        return numpy_helper.to_array(tensor)
    dtype = dtypes.BEYOND_NUMPY[tensor.data_type]
    word = np.dtype(f"<u{dtype.itemsize}")
    if tensor.HasField("raw_data"):
        words = np.frombuffer(tensor.raw_data, word)
    else:
        words = np.array(tensor.int32_data, np.int32).astype(word)
    if dtype in _NIBBLES:
        words = np.stack([words & 15, words >> 4], -1).ravel()[: math.prod(tensor.dims)]
    return words.view(dtype).reshape(tensor.dims)


def from_array(array: np.ndarray, name: str | None = None) -> TensorProto:
    if array.dtype not in dtypes.BEYOND_NUMPY.values():
        return numpy_helper.from_array(array, name)
    words = array.ravel().view(f"<u{array.dtype.itemsize}")
    if array.dtype in _NIBBLES:
        words = np.pad(words & 15, (0, words.size % 2))
        words = words[::2] | words[1::2] << 4
    code = dtypes.to_code(array.dtype)
    return TensorProto(dims=array.shape, data_type=code, name=name, raw_data=words.tobytes())
