"""The service that runs models for the check. See `server.py`."""

from __future__ import annotations

import functools
import os
import runpy
from collections.abc import Callable
from typing import Any

Run = Callable[[dict[str, Any]], list[Any]]


@functools.cache
def _sibling(name: str) -> dict[str, Any]:
    return runpy.run_path(os.path.join(os.path.dirname(__file__), f"{name}.py"))


def _onnxruntime(model: bytes, folder: str | None) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # older builds for Windows know no other switch
    options = onnxruntime.SessionOptions()
    # Optimisation would fuse a decomposition back into the operator it replaces.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1  # sums then have one order on every machine
    # In the file's order and with nothing pooled, a tensor is freed once its readers have run.
    options.execution_order = onnxruntime.ExecutionOrder.PRIORITY_BASED
    options.enable_cpu_mem_arena = options.enable_mem_pattern = options.enable_mem_reuse = False
    options.add_session_config_entry("session.disable_quant_qdq", "1")  # its copies would run last
    if folder:
        key = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(key, folder)
        options.add_session_config_entry("session.disable_prepacking", "1")  # it would copy them
        os.chdir(folder)  # older releases seek some external data in the working folder
    try:
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    finally:
        os.chdir(os.path.dirname(__file__))  # Windows removes no folder that a process works in
    return lambda feeds: session.run(None, feeds)


def _reference(model: bytes, folder: str | None) -> Run:
    import numpy as np
    import onnx
    from onnx.reference import ReferenceEvaluator

    own = _sibling("reference_ops")
    proto = onnx.ModelProto.FromString(model)
    if onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16) == np.float32:
        _refuse_types_beyond_numpy(proto)
    if folder:
        onnx.load_external_data_for_model(proto, folder)
    evaluator = ReferenceEvaluator(proto, new_ops=[own["Erf"], own["AveragePool"]])
    return lambda feeds: list(evaluator.run(None, feeds))


def _refuse_types_beyond_numpy(model: Any) -> None:
    """Before 1.19, onnx.reference misreads bfloat16, float8 and 4-bit tensors."""
    import onnx

    graphs = [onnx.shape_inference.infer_shapes(model).graph]
    for graph in graphs:
        graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
        infos = (*graph.input, *graph.value_info, *graph.output)
        codes = [info.type.tensor_type.elem_type for info in infos]
        if max([0, *codes, *(t.data_type for t in graph.initializer)]) >= onnx.TensorProto.BFLOAT16:
            raise ValueError(f"onnx {onnx.__version__} cannot compute in its types: 1.19 can")


def _tensorflow(model: bytes, _folder: str | None, optimised: bool = False) -> Run:
    """A request holds the arguments of Session.run, and whether only types are asked for.

    Or it names a node as `inferred`, for the types of its results as they are known unrun.
    """
    if not optimised:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # it would fuse nodes, as the optimiser would
    import tensorflow.compat.v1 as tf

    config = tf.ConfigProto(device_count={"GPU": 0}, allow_soft_placement=True)
    config.intra_op_parallelism_threads = 1
    if not optimised:
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    _sibling("confinement")["confine_graph"](proto := tf.GraphDef.FromString(model))
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(proto, name="")
    session = tf.Session(graph=graph, config=config)

    def run(request: dict[str, Any]) -> list[Any]:
        if "inferred" in request:
            results = graph.get_operation_by_name(request["inferred"]).outputs
            return [(y.dtype.name, None if y.shape.rank is None else (*y.shape,)) for y in results]
        if not request.pop("types", False):
            return session.run(**request)
        tensors = list(map(graph.get_tensor_by_name, request["fetches"]))
        with graph.as_default():
            shapes = session.run(list(map(tf.shape, tensors)), request["feed_dict"])
        return [(tensor.dtype.name, shape.tolist()) for tensor, shape in zip(tensors, shapes)]

    return run


def service() -> Callable[[Any], list[Any]]:
    engines: dict[str, Callable[..., Run]] = {
        "onnxruntime": _onnxruntime,
        "onnx.reference": _reference,
        "TensorFlow": _tensorflow,
        "TensorFlow with its optimiser": functools.partial(_tensorflow, optimised=True),
    }
    loaded: dict[int, Run] = {}

    def answer(request: Any) -> list[Any]:
        released, handle, source, feeds = request
        for old in released:
            loaded.pop(old, None)
        try:
            if source is not None:
                loaded[handle] = engines[source[0]](*source[1:])
            return [] if feeds is None else loaded[handle](feeds)
        except Exception as error:
            raise RuntimeError(f"{type(error).__name__}: {error}") from error

    return answer
