"""Finding the first node of a model that a toolchain does not get right, by bisection."""

from __future__ import annotations

import bisect
import dataclasses
import functools
from collections.abc import Container, Sequence

import numpy as np
import onnx
from onnx import helper

from decompose.device.verdicts import Judge, Trial, Verdict
from decompose.formats.onnx.running import OnnxRunnable
from decompose.ir import dtypes
from decompose.ir.arrays import from_array
from decompose.ir.ordering import in_running_order, names_read
from decompose.runtime.session import RunFailure


@dataclasses.dataclass(frozen=True)
class Culprit:
    node: onnx.NodeProto
    verdict: Verdict  # on the model up to this node
    alone: Trial  # the node by itself, on the right values of its inputs


def first_failure(trial: Trial, verdict: Verdict, judge: Judge) -> Culprit | None:
    """None for a model of constants. Raises RunFailure if onnxruntime cannot run the model."""
    parts = Parts(trial)
    if not parts.live:
        return None

    @functools.cache
    def up_to(last: int) -> Verdict:
        return verdict if last == len(parts.live) - 1 else judge(parts.beginning(last + 1))

    last = bisect.bisect(range(len(parts.live) - 1), False, key=lambda i: not up_to(i).right)
    return Culprit(parts.live[last], up_to(last), parts.alone(parts.live[last]))


def declared(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, dtypes.to_code(array.dtype), array.shape)


class Parts:
    """`live` are the nodes that depend on an input and that an output depends on."""

    def __init__(self, trial: Trial) -> None:
        self._trial, graph = trial, trial.model.graph
        self._stored = {tensor.name: tensor for tensor in graph.initializer}
        self._varying, self._outputs = set(trial.feeds), [info.name for info in graph.output]
        defined = {*self._stored, *(info.name for info in graph.input)}
        defined |= {sparse.values.name for sparse in graph.sparse_initializer}
        self._nodes = []
        for node, _ in in_running_order(graph.node, defined.__contains__):
            defined.update(node.output)
            self._nodes.append(node)
            if not self._varying.isdisjoint(names_read(node)):
                self._varying.update(filter(None, node.output))
        needed = self._needed_for(self._outputs)
        self.live = [node for node in needed if not self._varying.isdisjoint(node.output)]

    def beginning(self, count: int) -> Trial:
        """The first `count` live nodes, with all that later nodes read from them as outputs."""
        read = {name for node in self.live[count:] for name in names_read(node)}
        read.update(self._outputs)
        made = [name for node in self.live[:count] for name in node.output if name in read]
        values = self._values(made)
        results = {name: values[name] for name in made if isinstance(values[name], np.ndarray)}
        return self._trial_of(self._needed_for(made), self._trial.feeds, self._stored, results)

    def only(self, nodes: Sequence[onnx.NodeProto]) -> Trial:
        """These live nodes, on the right values of what the others give them."""
        made = [name for node in nodes for name in node.output if name]
        ours = set(made)
        others = (node for node in self.live if ours.isdisjoint(node.output))
        wanted = {*self._outputs, *(name for node in others for name in names_read(node))}
        read = dict.fromkeys(name for node in nodes for name in names_read(node))
        given = [name for name in read if name in self._varying and name not in ours]
        results = [name for name in made if name in wanted]
        values = self._values(given + results)
        if not all(isinstance(values[name], np.ndarray) for name in given + results):
            raise RunFailure("a sequence or a map cannot be handed to a toolchain")
        settled = self._needed_for([name for name in read if name not in self._varying])
        feeds, expected = ({name: values[name] for name in side} for side in (given, results))
        # Some toolchains take no scalar input, which would pass for the failure that is sought.
        for name in (n for n in given if not values[n].ndim and n not in self._trial.feeds):
            feeds[vector := f"{name}_as_vector"] = feeds.pop(name).reshape(1)
            settled.append(helper.make_node("Squeeze", [vector], [name]))
        return self._trial_of([*settled, *nodes], feeds, self._stored, expected)

    def outputs_given(self, known: dict[str, np.ndarray]) -> list[np.ndarray]:
        """The model's outputs in onnxruntime, if these tensors had these values."""
        left = {n: a for n, a in zip(self._outputs, self._trial.expected) if n not in known}
        if not left:
            return [known[name] for name in self._outputs]
        nodes = self._needed_for(list(left), known)
        rest = self._trial_of(nodes, self._trial.feeds | known, self._stored, left)
        for info in rest.model.graph.output:
            info.type.tensor_type.ClearField("shape")
        found = known | dict(zip(left, OnnxRunnable(rest.model).run(rest.feeds)))
        return [found[name] for name in self._outputs]

    def alone(self, node: onnx.NodeProto) -> Trial:
        read, made = list(dict.fromkeys(names_read(node))), list(filter(None, node.output))
        values = {k: v for k, v in self._values(read + made).items() if isinstance(v, np.ndarray)}
        feeds = {name: values[name] for name in read if name in self._varying and name in values}
        stored = self._stored | {
            name: from_array(values[name], name) for name in read if name in values
        }
        return self._trial_of([node], feeds, stored, {n: values[n] for n in made if n in values})

    def _needed_for(self, names: Sequence[str], known: Container[str] = ()) -> list[onnx.NodeProto]:
        wanted, nodes = set(names), []
        for node in reversed(self._nodes):
            if not wanted.isdisjoint(node.output):
                wanted.update(name for name in names_read(node) if name not in known)
                nodes.append(node)
        return nodes[::-1]

    def _values(self, names: Sequence[str]) -> dict[str, np.ndarray]:
        feeds = self._trial.feeds
        computed = [name for name in names if name not in feeds and name not in self._stored]
        return OnnxRunnable(self._trial.model).capture(computed, feeds) | feeds

    def _trial_of(
        self,
        nodes: Sequence[onnx.NodeProto],
        feeds: dict[str, np.ndarray],
        stored: dict[str, onnx.TensorProto],
        results: dict[str, np.ndarray],
    ) -> Trial:
        source, read = self._trial.model, {name for node in nodes for name in names_read(node)}
        feeds = {name: array for name, array in feeds.items() if name in read}
        own = {info.name: info for info in source.graph.input}  # open sizes may be the cause
        graph = helper.make_graph(
            nodes,
            "part",
            [own.get(name) or declared(name, array) for name, array in feeds.items()],
            [declared(name, array) for name, array in results.items()],
            [tensor for name, tensor in stored.items() if name in read and name not in feeds],
            sparse_initializer=source.graph.sparse_initializer,
        )
        model = onnx.ModelProto(
            ir_version=max(source.ir_version, 4),
            opset_import=source.opset_import,
            functions=source.functions,
            graph=graph,
        )
        return Trial(model, feeds, list(results.values()))
