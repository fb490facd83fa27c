"""Stored tensors as constants that are decoded only when something reads them."""

from __future__ import annotations

import math

import numpy as np
import onnx
from onnx import helper

from decompose.errors import DecomposeError, gist
from decompose.ir import arrays, dtypes
from decompose.ir.constant import Constant
from decompose.ir.value import Value
from decompose.weights import stubs

_EAGER_ELEMENTS = 64  # up to here, equal constants are recognised and so share plans


class Stub(Constant):
    """Its array is not kept, or a pass that looks at each weight would end up holding all."""

    def __init__(self, tensor: onnx.TensorProto) -> None:
        super().__init__(lambda: decode(tensor))
        self.tensor, self._weight = tensor, stubs.weight_of(tensor)

    @property
    def array(self) -> np.ndarray:
        return decode(self.tensor)


def stored(tensor: onnx.TensorProto) -> Value:
    if tensor.data_type not in helper.get_all_tensor_dtypes() or min(tensor.dims, default=0) < 0:
        raise DecomposeError(f"the tensor {tensor.name!r} has no valid type or shape")
    value = Value(dtypes.from_code(tensor.data_type), tuple(tensor.dims))
    if math.prod(tensor.dims) <= _EAGER_ELEMENTS:
        value.constant = Constant(decode(tensor))
    else:
        value.constant = (
            Constant(lambda: decode(tensor)) if stubs.weight_of(tensor) is None else Stub(tensor)
        )
    return value


def sparse(tensor: onnx.SparseTensorProto) -> Value:
    value = Value(dtypes.from_code(tensor.values.data_type), tuple(tensor.dims))

    def densify() -> np.ndarray:
        dense, indices = np.zeros(value.shape, value.dtype), decode(tensor.indices)
        flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), dense.shape)
        dense.flat[flat] = decode(tensor.values)
        return dense

    value.constant = Constant(densify)
    return value


def of_constant_node(node: onnx.NodeProto) -> Value:
    attribute = node.attribute[0]
    if attribute.name == "value":
        return stored(attribute.t)
    if attribute.name == "sparse_value":
        return sparse(attribute.sparse_tensor)
    given = helper.get_attribute_value(attribute)
    if "string" in attribute.name:
        return Value.of(np.char.decode(given).astype(object))
    return Value.of(np.array(given, np.float32 if "float" in attribute.name else np.int64))


def decode(tensor: onnx.TensorProto) -> np.ndarray:
    try:
        return arrays.to_array(tensor)
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        raise DecomposeError(f"the tensor {tensor.name!r} cannot be read: {gist(error)}") from error
