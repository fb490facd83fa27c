"""What one custom node computes: as a model that runs, or as primitives with test vectors."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator

import numpy as np
import onnx

from decompose.errors import Refusal
from decompose.fitting import fit
from decompose.formats.onnx.document import OnnxDocument
from decompose.ir import schema
from decompose.ir.node import Graph, copy_node
from decompose.ir.value import Value
from decompose.options import Options
from decompose.passes.state import Fitting
from decompose.planning.tracing import builtin_definition
from decompose.runtime import samples
from decompose.runtime.session import ONNXRUNTIME, Feeds, RunFailure, Session
from decompose.targets.target import Rules, Target
from decompose.tools.custom_ops.operators import Use
from decompose.verify.verification import verified
from decompose.weights.stubs import loaded


@dataclasses.dataclass
class Reference:
    """`graph` reads those of the operator's inputs that are in `read`. It holds the others."""

    graph: Graph
    read: list[int]
    vectors: list[tuple[list[np.ndarray], list[np.ndarray]]]  # inputs and outputs
    judge: str  # what computed the outputs
    error: float  # that its patterns state


class Meanings:
    """Both methods raise Refusal. The models that they make name their inputs input0, input1..."""

    def __init__(self, source: OnnxDocument, options: Options) -> None:
        self._source = source
        self._options = dataclasses.replace(
            options,
            shapes=None,
            constants=None,
            inputs=None,
            max_detections=None,
            max_candidates=None,
            keep=(),
        )

    def runnable(self, use: Use) -> onnx.ModelProto:
        """The node alone if onnxruntime has it, or else its lowering."""
        read = [index for index, value in enumerate(use.inputs) if not value.is_constant]
        alone = self._alone(use, read)
        if _loads(alone):
            return alone.model
        fitting, lowered = self._lowered(alone, Target.load("core"))
        if not _loads(lowered):
            raise Refusal("onnxruntime runs neither it nor its lowering")
        verified(alone, lowered, fitting)
        return lowered.unwrap()

    def reference(self, use: Use, primitives: Collection[str]) -> Reference:
        if not all(value.is_static for value in (*use.inputs, *use.typed.results)):
            needs = "" if schema.schema_of(use.node.op) else "a pattern (--patterns) and "
            raise Refusal(f"it needs {needs}fixed shapes")
        use = _in_float32(use)
        *others, last = _choices_of_inputs(use)
        for read in others:
            try:
                return self._reference(use, read, primitives)
            except Refusal:
                continue
        return self._reference(use, last, primitives)

    def _reference(self, use: Use, read: list[int], primitives: Collection[str]) -> Reference:
        alone = self._alone(use, read)
        target = Target("the kernel generator", primitives, static_shapes=True)
        fitting, lowered = self._lowered(alone, target)
        inputs = {f"input{index}": use.inputs[index] for index in read}
        stored = {name: value.value for name, value in inputs.items() if value.is_constant}
        free = [Value(v.element, v.dims, name) for name, v in inputs.items() if name not in stored]
        for document, what in ((alone, ""), (lowered, " on the lowering")):
            judge = document.runnable()
            try:
                found = samples.generated(free, lambda feeds: judge.run(feeds | stored))  # noqa: B023
            except RunFailure as failure:
                unrunnable = failure
                continue
            feeds: list[Feeds] = [sample | stored for sample, _ in found]
            verified(alone, lowered, fitting, feeds)
            vectors = [([f[name] for name in inputs], want) for f, (_, want) in zip(feeds, found)]
            error = sum(item.lowering.error for item in fitting.replacements)
            return Reference(fitting.graph, read, vectors, judge.engine + what, error)
        raise Refusal(f"there are no test vectors, for {unrunnable}")

    def _alone(self, use: Use, read: list[int]) -> OnnxDocument:
        node = use.typed
        operands = {value: value.twin() for value in node.operands}
        given = [value.twin() for value in node.operands]  # one tensor read twice is two inputs
        captured = sum(value is not None for value in node.inputs)
        for index, position in enumerate(use.positions):
            if index in read:
                like = given[position]
                given[position] = Value(like.element, like.dims, f"input{index}")
            if position >= captured:
                operands[node.operands[position]] = given[position]
        copy, remaining = copy_node(node, operands), iter(given)
        copy.inputs = [None if value is None else next(remaining) for value in node.inputs]
        for index, result in enumerate(copy.results):
            result.name, result.constant = f"output{index}", None
        piece = Graph(given, [copy], copy.results)
        return OnnxDocument(loaded(self._source.export(piece, builtin_definition)))

    def _lowered(self, alone: OnnxDocument, target: Target) -> tuple[Fitting, OnnxDocument]:
        fitting = fit(alone, Rules(target), self._options)
        for refusal in fitting.blocked.values():
            raise refusal
        return fitting, alone.write(fitting.graph, fitting.dialect)


def _in_float32(use: Use) -> Use:
    """A CPU kernel is given float16 tensors as float32."""
    wide = {
        value: Value.of(value.value.astype(np.float32))
        if value.is_constant
        else Value(np.dtype(np.float32), value.dims)
        for value in use.typed.operands
        if value.element == "float16"
    }
    typed = copy_node(use.typed, wide)
    for value in (value for value in typed.results if value.element == "float16"):
        value.element = np.dtype(np.float32)
    return dataclasses.replace(use, typed=typed)


def _choices_of_inputs(use: Use) -> Iterator[list[int]]:
    """The kernel reads as many inputs as its lowering allows, and holds the others."""
    free = [index for index, value in enumerate(use.inputs) if not value.is_constant]
    choices = (range(len(use.inputs)), sorted({0, *free}), free)
    yield from map(list, dict.fromkeys(map(tuple, choices)))


def _loads(document: OnnxDocument) -> bool:
    try:
        Session(ONNXRUNTIME, document.model.SerializeToString(), document.weights)
    except RunFailure:
        return False
    return True
