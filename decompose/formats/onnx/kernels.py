"""Which nodes onnxruntime can run: a new node that it cannot run could not be checked."""

from __future__ import annotations

import functools

import numpy as np

from decompose.errors import Refusal
from decompose.formats.onnx.opset_conversion import typed_parameters
from decompose.ir import dtypes, schema
from decompose.ir.installed import cpu_kernels, newest_runnable_opset
from decompose.ir.node import Node


def why_not_runnable(converted: Node, opset: int) -> Refusal | None:
    definition = schema.schema_at(converted.op, opset)
    if definition is None or converted.op == "Constant" or opset > newest_runnable_opset():
        return None
    kernels = _kernels(converted.op, definition.since_version)
    types = {formal.type_str: dtype for formal, dtype in typed_parameters(converted, definition)}
    if not kernels and definition.expands:
        return None  # onnxruntime expands it
    if any(_takes(kernel, types) for kernel in kernels):
        return None
    listed = " and ".join(dict.fromkeys(map(str, types.values())))
    return Refusal(f"onnxruntime has no {converted.op} for {listed} to check it with")


@functools.cache
def _kernels(op: str, version: int) -> list[dict[str, list[str]]]:
    """The types that each takes."""
    every = cpu_kernels().get(op, ())
    return [
        k.type_constraints for k in every if k.version_range[0] <= version <= k.version_range[1]
    ]


def _takes(kernel: dict[str, list[str]], types: dict[str, np.dtype]) -> bool:
    """onnxruntime runs float16 on a float32 kernel where it has no other."""
    return all(
        variable not in kernel
        or dtypes.schema_name(dtype) in kernel[variable]
        or (dtype == np.float16 and "tensor(float)" in kernel[variable])
        for variable, dtype in types.items()
    )
