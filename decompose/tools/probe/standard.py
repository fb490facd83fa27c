"""The ONNX standard's node tests, as an exporter would write them."""

from __future__ import annotations

import functools
import warnings
from typing import Any

import numpy as np
import onnx

from decompose.device.parts import declared
from decompose.device.verdicts import Tolerance, Trial
from decompose.ir import schema
from decompose.ir.arrays import from_array, to_array
from decompose.ir.op_info import Trait, has, info_of

# The tests feed every input at run time. Exporters store these, by their names in the schemas.
_PARAMETERS = {
    *("axes", "axis", "starts", "ends", "steps", "split", "repeats", "pads", "roi", "k", "depth"),
    *("shape", "size", "sizes", "scales", "image_shape", "block_shape", "output_shape", "values"),
    *("frame_step", "frame_length", "dft_length", "ratio", "training_mode", "M", "count"),
    *("start", "limit", "delta", "max_output_boxes_per_class", "iou_threshold", "score_threshold"),
    *("num_mel_bins", "sample_rate", "lower_edge_hertz", "upper_edge_hertz"),
    *("TopK.K", "ConstantOfShape.input", "Loop.cond"),
}
_NOT_INFERENCE = ("Loss", "training")


@functools.cache
def standard_tests() -> dict[str, Trial]:
    """By name: those on tensors of numpy's own number types, without chance or training."""
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases(None)
    trials = {test.name: _trial(test) for test in tests if _is_usable(test)}
    return {name: trial for name, trial in sorted(trials.items()) if trial is not None}


def _is_usable(test: Any) -> bool:
    graph = test.model.graph
    words = " ".join([test.name, *(f"{node.domain} {node.op_type}" for node in graph.node)])
    tensors = all(info.type.HasField("tensor_type") for info in (*graph.input, *graph.output))
    draws = any(
        has(n.op_type, Trait.RANDOM) and not info_of(n.op_type).random_if for n in graph.node
    )
    return tensors and not draws and not any(w in words for w in (*_NOT_INFERENCE, "_expanded"))


def _trial(test: Any) -> Trial | None:
    given, expected = ([_array(item) for item in side] for side in test.data_sets[0])
    if any(a.dtype.kind not in "biuf" or a.dtype.isbuiltin == 2 for a in (*given, *expected)):
        return None
    model = onnx.ModelProto.FromString(test.model.SerializeToString())
    graph, model.ir_version = model.graph, max(model.ir_version, 4)
    arrays, stored = {info.name: a for info, a in zip(graph.input, given)}, _parameters(graph)
    feeds = {name: array for name, array in arrays.items() if name not in stored}
    graph.initializer.extend(from_array(arrays[n], n) for n in arrays if n in stored)
    del graph.input[:]
    graph.input.extend(declared(name, array) for name, array in feeds.items())
    return Trial(model, feeds, expected, Tolerance(test.rtol, test.atol))


def _parameters(graph: onnx.GraphProto) -> set[str]:
    return {
        name
        for node in graph.node
        for name, role in zip(node.input, schema.input_names(node.op_type))
        if role in _PARAMETERS or f"{node.op_type}.{role}" in _PARAMETERS
    }


def _array(item: Any) -> np.ndarray:
    return to_array(item) if isinstance(item, onnx.TensorProto) else np.asarray(item)
