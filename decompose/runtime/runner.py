"""Calling a rewritten model as the original was called."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from decompose.errors import DecomposeError, VerificationError, gist, unknown
from decompose.files import expanded
from decompose.ir.interface import Arrays, Interface, Port

Execute = Callable[[Arrays], Sequence[Any]]


class Runner:
    """Pads the inputs, runs the model and trims its outputs, by the interface in its metadata.

    `model` is a path, a ModelProto or an onnxruntime session. `execute` runs it elsewhere, as on a
    device: it takes the padded inputs by name, and returns the list of all the outputs. With
    `exact=False`, results are returned although the model's `is_exact` is false.
    """

    def __init__(self, model: Any, *, execute: Execute | None = None, exact: bool = True) -> None:
        if execute is None and not hasattr(model, "get_modelmeta"):
            model = onnxruntime_session(model)
        if hasattr(model, "get_modelmeta"):
            metadata, outputs = model.get_modelmeta().custom_metadata_map, model.get_outputs()
        else:
            proto = _outline(model)
            metadata, outputs = {e.key: e.value for e in proto.metadata_props}, proto.graph.output
        self.interface = Interface.stored_in(metadata) or Interface()
        self._execute = execute or (lambda feeds: model.run(None, feeds))
        self._outputs, self._exact = [output.name for output in outputs], exact

    def run(self, outputs: Sequence[str] | None, inputs: Mapping[str, Any]) -> list[Any]:
        """As an onnxruntime session of the original: these outputs, or all of them."""
        results = self(inputs)
        for name in (name for name in outputs or () if name not in results):
            raise unknown("output", str(name), results)
        return [results[name] for name in outputs or results]

    def __call__(self, inputs: Mapping[str, Any]) -> Arrays:
        """The original's outputs, by name."""
        interface = self.interface
        padded = interface.padded(self._converted(inputs))
        results = dict(zip(self._outputs, self._execute(padded), strict=True))
        count = int(results.pop(interface.count).item()) if interface.count else None
        if interface.is_exact and not np.all(results.pop(interface.is_exact)) and self._exact:
            raise VerificationError(
                "is_exact is false for these inputs, so the results may not be the original's."
                " Rewrite the model with more room, or accept them with Runner(exact=False)."
            )
        for port in interface.outputs:
            array = port.corner(results[port.name], interface.sizes_in(padded), count)
            results[port.name] = np.asarray(array, port.true_type)
        return interface.with_caches(padded, results)

    def _converted(self, inputs: Mapping[str, Any]) -> Arrays:
        feeds = dict(inputs)
        for name in feeds.keys() & self.interface.constants.keys():
            given, fixed = np.asarray(feeds.pop(name)), self.interface.constants[name]
            if fixed is None or not _holds(given, np.asarray(fixed)):
                held = "leave it out" if fixed is None else f"it is {fixed}"
                raise DecomposeError(f"the input {name!r} is a constant in this model: {held}")
        for port in self.interface.inputs:
            if port.name not in feeds:
                raise DecomposeError(f"the input {port.name!r} is missing")
            feeds[port.name] = _as_taken_by(port, np.asarray(feeds[port.name]))
        return feeds


def _holds(given: np.ndarray, fixed: np.ndarray) -> bool:
    return given.size == fixed.size and np.allclose(given.ravel(), fixed.ravel(), 1e-7, 0, True)


def _as_taken_by(port: Port, array: np.ndarray) -> np.ndarray:
    if array.size and not np.can_cast(array.dtype, port.true_type, "same_kind"):
        raise DecomposeError(f"the input {port.name!r} takes {port.true_type}, not {array.dtype}")
    array = array.astype(port.type, copy=False)
    return array if port.true_shape or not port.shape else array.reshape(1)


def onnxruntime_session(model: Any) -> Any:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # the caller may have loaded it before us
    named = isinstance(model, str | os.PathLike)
    options = onnxruntime.SessionOptions()
    # Its own kernels for quantised weights would round a float layer's input to 8 bits.
    options.add_session_config_entry("session.disable_quant_qdq", "1")
    try:
        source = expanded(model) if named else model.SerializeToString()
        return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])
    except Exception as error:  # its errors share no base
        what = model if named else "the model"
        raise DecomposeError(f"onnxruntime cannot load {what}: {gist(error)}") from error


def _outline(model: Any) -> Any:
    import onnx

    try:
        named = isinstance(model, str | os.PathLike)
        return onnx.load(expanded(model), load_external_data=False) if named else model
    except Exception as error:  # each format's parser has errors of its own
        raise DecomposeError(f"cannot read {model}: {gist(error)}") from error
