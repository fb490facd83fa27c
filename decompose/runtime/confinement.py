"""What TensorFlow may load: models that name no file, host or Python function. See `server.py`.

An operator can reach those only by text that it takes, as an input or as a free attribute, or by
state that it keeps. One whose definition has either is refused, unless it is listed here.
"""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

_COMPUTES_ON_TEXT = re.compile(
    r"""(Static)?Regex\w+ | String\w+ | Unicode\w+ | Substr | \w+Join | ShardedFilename
    | (De|En)code(AndCrop)?(Base64|Bmp|Gif|Image|Jpeg|Png|Raw|Wav) | Parse\w*Example(V2)?
    | (Audio|Histogram|Image|Merge|Scalar|Tensor)Summary(V2)? | TensorArray\w* | AsString""",
    re.VERBOSE,
)
_STATE_IN_MEMORY = re.compile(
    r"""If | Case | While | StatefulPartitionedCall | DeviceIndex | Assert | CheckNumerics(V2)?
    | Print | Empty | DeepCopy | GuaranteeConst | Timestamp | CudnnRNN\w* | Stack\w* | Rng\w+
    | \w*(Random|Normal|Uniform|Multinomial)\w* | \w*FIFOQueueV2 | Queue\w+V2
    | Var\w+ | (Assign|Read)\w*VariableOp | Resource(Apply|Gather|Scatter|Sparse|Strided)\w*
    | DisableCopyOnRead | DestroyResourceOp | \w*HashTable\w* | LookupTable\w+
    | InitializeTableV2""",
    re.VERBOSE,
)
_PLAIN_ATTRIBUTE = re.compile(
    r"""\w+_format | \w+_mode | bad_indices_policy | config(_proto)? | container | dimension_numbers
    | equation | executor_type | frame_name | fused_ops | interpolation | kernel_type | message
    | metadata | noise | precision_config | row_partition_types | set_operation | shared_name
    | stack_name | allowed_devices | debug_name | device_names | batching_queue""",
    re.VERBOSE,
)
_CONSOLE = re.compile(rb"|stdout|stderr|log\(\w+\)")
_KERAS_MODELLING = re.compile(
    r"""(builtins | keras) \.\w+ | keras_(cv|hub|nlp) (\.\w+)+ | keras(\.src)?\.(activations
    | constraints | dtype_policies | initializers | layers | legacy\.layers | losses | metrics
    | ops | optimizers | quantizers | regularizers) (\.\w+)+
    | keras\.mixed_precision\.Policy | keras\.src\.(applications|models)\.\w+\.[A-Z]\w+""",
    re.VERBOSE,
)


def confine_graph(graph: Any) -> None:
    """Raises ValueError, as the next two do."""
    _refuse_outreach(_all_nodes(graph))


def confine_saved_model(folder: str) -> None:
    """Its savers name files, so what counts is what TensorFlow may run when it loads the model."""
    from tensorflow.python.saved_model.loader_impl import parse_saved_model

    metas = parse_saved_model(folder).meta_graphs
    for meta in (meta for meta in metas if "serve" in meta.meta_info_def.tags):
        graph, saver = meta.graph_def, meta.saver_def
        nodes = {node.name: node for node in graph.node}
        # It may compute a stateless node anywhere, to infer a shape.
        run = [n for n in _all_nodes(graph) if not getattr(_definition(n), "is_stateful", True)]
        run += _reached(nodes, graph.library, _first_nodes(meta), _first_functions(meta))
        if len(metas) > 1 or not meta.HasField("object_graph_def"):  # it is loaded by its saver
            own = [saver.filename_tensor_name.removesuffix(":0")]
            for node in _reached(nodes, graph.library, [saver.restore_op_name], []):
                if (
                    node.op != "RestoreV2"
                    or node.input[:1] != own
                    or node is not nodes.get(node.name)
                ):
                    run.append(node)
        _refuse_outreach(run)


def confine_keras_file(path: str) -> None:
    """Even in safe mode Keras calls what a file names, such as a loader of its data sets."""
    import h5py

    def check(entry: dict[str, Any]) -> None:
        name = entry.get("config" if entry.get("class_name") == "function" else "class_name")
        if entry.get("module") and not _KERAS_MODELLING.fullmatch(f"{entry['module']}.{name}"):
            raise ValueError(f"it names {entry['module']}.{name}, which is no layer of Keras's own")
        if files := [entry[k] for k in ("filepath", "vocabulary") if isinstance(entry.get(k), str)]:
            raise ValueError(f"a layer would read the file {files[0]}")

    if h5py.is_hdf5(path):
        used = _hdf5_configuration(path)
    else:
        with zipfile.ZipFile(path) as archive:
            used = json.loads(archive.read("config.json")) | {"compile_config": None}
    json.loads(json.dumps(used), object_hook=check)


def _hdf5_configuration(path: str) -> Any:
    """Older releases of Keras have no safe mode for this format, and follow its links."""
    import h5py

    def check(entry: dict[str, Any]) -> dict[str, Any]:
        if entry.get("class_name") in ("Lambda", "__lambda__", "TorchModuleWrapper"):
            raise ValueError(f"its {entry['class_name']} layer would run Python code from the file")
        return entry

    def visit(group: Any) -> None:
        for name in group:
            own = isinstance(group.get(name, getlink=True), h5py.HardLink)
            if own and isinstance(group[name], h5py.Group):
                visit(group[name])
            elif not own or group[name].external or group[name].is_virtual:
                raise ValueError(f"its entry {name!r} would read another file")

    with h5py.File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ValueError("it holds only weights. Load them into the model, and save that whole")
        visit(file)
        return json.loads(file.attrs["model_config"], object_hook=check)


def _definition(node: Any) -> Any:
    from tensorflow.python.framework import op_def_registry

    return op_def_registry.get(node.op)


def _refuse_outreach(nodes: Iterable[Any]) -> None:
    for node in nodes:
        if _may_reach_out(node):
            raise ValueError(
                f"{node.op} {node.name!r} could reach a file, the network or Python code, so"
                " TensorFlow is not given this model. Export it without that node"
            )


def _may_reach_out(node: Any) -> bool:
    from tensorflow.core.framework.types_pb2 import DT_STRING

    if (definition := _definition(node)) is None or _COMPUTES_ON_TEXT.fullmatch(node.op):
        return False  # a function is judged by its own nodes
    if node.op == "PrintV2":
        stream = node.attr.get("output_stream")
        return stream is not None and not (stream.HasField("s") and _CONSOLE.fullmatch(stream.s))
    if definition.is_stateful and not _STATE_IN_MEMORY.fullmatch(node.op):
        return True
    free = [a.name for a in definition.attr if "string" in a.type and not a.allowed_values.list.s]
    inputs = [argument.type for argument in definition.input_arg]
    return DT_STRING in inputs or not all(map(_PLAIN_ATTRIBUTE.fullmatch, free))


def _all_nodes(graph: Any) -> list[Any]:
    return [*graph.node, *(n for function in graph.library.function for n in function.node_def)]


def _first_nodes(meta: Any) -> Iterator[str]:
    from tensorflow.core.framework.variable_pb2 import VariableDef

    for signature in meta.signature_def.values():  # one of them stands for the init operator
        yield from (output.name for output in signature.outputs.values())
    for key in ("saved_model_main_op", "legacy_init_op", "table_initializer"):
        yield from meta.collection_def[key].node_list.value
    for variable in meta.collection_def["local_variables"].bytes_list.value:
        yield VariableDef.FromString(variable).initializer_name


def _first_functions(meta: Any) -> Iterator[str]:
    for saved in meta.object_graph_def.nodes:
        yield from saved.function.concrete_functions
        yield saved.bare_concrete_function.concrete_function_name
    library = meta.graph_def.library  # TensorFlow may put these in the place of others
    yield from (f.signature.name for f in library.function if "api_implements" in f.attr)
    yield from (pair.gradient_func for pair in library.gradient)


def _reached(
    nodes: dict[str, Any], library: Any, tensors: Iterable[str], functions: Iterable[str]
) -> Iterator[Any]:
    """The nodes that these tensors and functions need."""
    nodes, tensors, functions = dict(nodes), list(tensors), list(functions)
    while tensors:
        if (node := nodes.pop(tensors.pop().lstrip("^").partition(":")[0], None)) is not None:
            yield node
            tensors += node.input
            functions += [node.op, *_functions_in(node)]
    bodies = {function.signature.name: function.node_def for function in library.function}
    while functions:
        for node in bodies.pop(functions.pop(), ()):
            yield node
            functions += [node.op, *_functions_in(node)]


def _functions_in(holder: Any) -> Iterator[str]:
    for value in holder.attr.values():
        for function in (value.func, *value.list.func):
            yield function.name
            yield from _functions_in(function)
