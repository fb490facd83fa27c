"""OpenVINO 2022.1 or newer, with no extension. The option is a device."""

from __future__ import annotations

import functools
import sys
from typing import Any


@functools.cache
def _runtime() -> tuple[Any, Any]:
    # Importing openvino reports to Intel, unless this package cannot be found.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    if not hasattr(openvino, "Core"):
        from openvino import runtime as openvino
    return openvino, openvino.Core()


def version(device: str) -> str:
    openvino, core = _runtime()
    core.get_property(device or "CPU", "SUPPORTED_PROPERTIES")  # fails where there is no such one
    return f"OpenVINO {openvino.get_version().split('-')[0]}, {device or 'CPU'}"


def run(model: str, feeds: dict[str, Any], names: list[str], device: str) -> list[Any]:
    openvino, core = _runtime()
    # A CPU that has bfloat16 would otherwise use it.
    settings = {"INFERENCE_PRECISION_HINT": "f32"} if device in ("", "CPU") else {}
    compiled = core.compile_model(core.read_model(model), device or "CPU", settings)
    if any(port.get_element_type() == openvino.Type.bf16 for port in compiled.outputs):
        raise TypeError("numpy would read an output of bfloat16 as float16")
    request = compiled.create_infer_request()
    for index, port in enumerate(compiled.inputs):
        known = [name for name in port.get_names() if name in feeds]
        # An input that is also an output can lose its name.
        array = feeds[known[0]] if known else list(feeds.values())[index]
        tensor = openvino.Tensor(port.get_element_type(), list(array.shape))
        tensor.data[...] = array
        request.set_input_tensor(index, tensor)
    request.infer()
    return [request.get_output_tensor(index).data.copy() for index in range(len(names))]
