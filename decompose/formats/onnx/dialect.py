"""A target at one choice of opsets."""

from __future__ import annotations

import dataclasses

import onnx

from decompose.errors import Refusal
from decompose.formats.onnx import kernels, versions, writer
from decompose.formats.onnx.opset_conversion import convert
from decompose.formats.onnx.versions import Opsets
from decompose.ir import installed, schema
from decompose.ir.decomposer import Definition
from decompose.ir.node import Graph, Node
from decompose.targets.files import OLDEST_OPSET
from decompose.targets.target import Rules

_ROOMIER_OPSETS = (11, 13, 21)  # each adds types or run-time inputs that patterns use


@dataclasses.dataclass(frozen=True)
class OnnxDialect:
    rules: Rules
    opsets: Opsets
    checkable_only: bool = True  # new nodes must be ones that onnxruntime runs
    # What that has ruled out so far. The dialect that gives it up shares this set.
    _uncheckable: set[str] = dataclasses.field(default_factory=set, compare=False)

    @property
    def is_redundant(self) -> bool:
        return not self.checkable_only and not self._uncheckable

    @property
    def version(self) -> str:
        return f"opset {self.opsets.get('', 'none')}"

    def newer(self) -> list[OnnxDialect]:
        last = min(self.rules.facts.max_opset or 99, installed.newest_runnable_opset())
        later = range(self.opsets.get("", last) + 1, last + 1)
        return [dataclasses.replace(self, opsets=self.opsets | {"": opset}) for opset in later]

    def why_illegal(self, node: Node) -> Refusal | None:
        opset = writer.opset_for(node, self.opsets)
        if refusal := self.rules.why_illegal(node, opset):
            return refusal
        if writer.stays_as_written(node, opset):
            return None
        try:
            converted = convert(node, opset)
        except Refusal as refusal:
            return refusal.with_traceback(None)
        if self.checkable_only and (gap := kernels.why_not_runnable(converted, opset)):
            self._uncheckable.add(node.op)
            return gap
        return None

    def constant_positions(self, node: Node) -> list[int]:
        return self.rules.constant_positions(node, writer.opset_for(node, self.opsets))

    def attribute_positions(self, node: Node) -> list[int]:
        return list(versions.moved_inputs(node.op, writer.opset_for(node, self.opsets)))

    def export(self, piece: Graph, define: Definition) -> onnx.ModelProto:
        return writer.standalone(piece, self.opsets)


def dialects_for(rules: Rules, own: Opsets, graph: Graph) -> list[OnnxDialect]:
    """The model's own opset as far as the target allows, then newer ones."""
    facts, runnable = rules.facts, installed.newest_runnable_opset()
    lowest = max(facts.min_opset or 0, OLDEST_OPSET)
    highest = min(facts.max_opset or schema.NEWEST_OPSET, schema.NEWEST_OPSET)
    if lowest == OLDEST_OPSET and own.get("", highest) <= highest:
        unchanged = OnnxDialect(rules, own)
        if not any(map(unchanged.why_illegal, graph.walk())):
            return [unchanged, *_dialects(rules, own, lowest, highest, runnable)]
    return _dialects(rules, own, lowest, highest, runnable)


def _dialects(
    rules: Rules, own: Opsets, lowest: int, highest: int, runnable: int
) -> list[OnnxDialect]:
    nearest = min(max(own.get("", _ROOMIER_OPSETS[-1]), lowest), highest)
    first = max(min(nearest, runnable), lowest)
    newer = {min(opset, highest) for opset in (*_ROOMIER_OPSETS, nearest)}
    opsets = [first, *sorted(opset for opset in newer if opset > first)]
    dialects = [OnnxDialect(rules, own | {"": opset}) for opset in opsets]
    return [*dialects, dataclasses.replace(dialects[-1], checkable_only=False)]
