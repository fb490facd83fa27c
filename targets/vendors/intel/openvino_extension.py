"""Custom operations for OpenVINO, as described in custom_ops.json beside this file.

    core = openvino.Core()
    custom_ops.register(core)
    compiled = core.compile_model("with_custom_ops.onnx", "CPU")

An operation runs a small ONNX model in onnxruntime, or a function of custom_functions.py.
"""

from __future__ import annotations

import functools
import json
import runpy
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import openvino
from openvino.frontend.onnx import ConversionExtension

FOLDER = Path(__file__).resolve().parent
Compute = Callable[[list[np.ndarray]], Any]


def register(core: Any) -> None:
    core.add_extension(extensions())


@functools.cache
def extensions() -> list[Any]:
    """For `Core.add_extension`, or `convert_model(..., extension=...)`."""
    described = json.loads((FOLDER / "custom_ops.json").read_text(encoding="utf-8"))
    found = []
    for entry in described["operators"]:
        operation = _operation(entry)
        convert = functools.partial(_convert, operation)
        found.append(ConversionExtension(entry["type"], described["domain"], convert))
        found.append(openvino.OpExtension(operation))
    return found


def _convert(operation: Any, node: Any) -> Any:
    return operation([node.get_input(index) for index in range(node.get_input_size())]).outputs()


def _compute(entry: dict[str, Any]) -> Compute:
    if "function" in entry:
        function = runpy.run_path(str(FOLDER / "custom_functions.py")).get(entry["function"])
        if function is None:
            raise NotImplementedError(f"add {entry['function']} to custom_functions.py")
        return lambda inputs: function(*inputs, **entry["attributes"])
    import onnxruntime

    path = str(FOLDER / entry["model"])
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    read = {port.name: int(port.name.removeprefix("input")) for port in session.get_inputs()}
    return lambda inputs: tuple(session.run(None, {name: inputs[i] for name, i in read.items()}))


def _checked(entry: dict[str, Any], results: Any) -> list[np.ndarray]:
    arrays = list(map(np.asarray, results if isinstance(results, tuple) else [results]))
    shapes, declared = [list(a.shape) for a in arrays], [o["shape"] for o in entry["outputs"]]
    if list(map(len, shapes)) != list(map(len, declared)) or any(
        size not in (-1, actual) for pair in zip(declared, shapes) for size, actual in zip(*pair)
    ):
        raise ValueError(f"{entry['type']} gave shapes {shapes}; custom_ops.json says {declared}")
    return arrays


def _operation(entry: dict[str, Any]) -> Any:
    compute = _compute(entry)

    class Operation(openvino.Op):
        def __init__(self, inputs: Any = None) -> None:
            super().__init__(self, inputs)

        def validate_and_infer_types(self) -> None:
            self.set_output_size(len(entry["outputs"]))
            for index, output in enumerate(entry["outputs"]):
                element = openvino.Type(np.dtype(output["type"]))
                self.set_output_type(index, element, openvino.PartialShape(output["shape"]))

        def clone_with_new_inputs(self, inputs: Any) -> Any:
            return type(self)(inputs)

        def visit_attributes(self, visitor: Any) -> bool:
            return True

        def has_evaluate(self) -> bool:
            return True

        def evaluate(self, outputs: Any, inputs: Any) -> bool:
            # A plugin may hold a tensor in another type than the model's, such as int32 for int64.
            arrays = [np.array(tensor.data, kind) for tensor, kind in zip(inputs, entry["inputs"])]
            for tensor, array in zip(outputs, _checked(entry, compute(arrays))):
                tensor.shape = openvino.Shape(list(array.shape))
                tensor.data[...] = array
            return True

    return type(entry["type"], (Operation,), {})  # OpenVINO names an operation after its class
