"""A float model as a quantiser meets it: its graph, and what its tensors hold on the samples."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from decompose.formats.onnx.dialect import OnnxDialect
from decompose.formats.onnx.document import OnnxDocument
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.value import Value
from decompose.options import Progress
from decompose.quantise.extents import Extent
from decompose.quantise.weights import Layer
from decompose.runtime.batches import batches
from decompose.runtime.session import Feeds
from decompose.targets.target import Rules

_WORK, _ELEMENT = 6e11, 30  # of a round of trials and of one element, in multiplications
_FEW_WEIGHTS = 256
_FEWEST_TO_PART, _EVERY = 8, 4


def held_out(count: int) -> range:
    """The samples to which no weight is fitted."""
    return range(_EVERY - 1, count * (count >= _FEWEST_TO_PART), _EVERY)


def without_filler(array: np.ndarray, twin: np.ndarray) -> np.ndarray:
    """With NaN in its place."""
    return array if twin is array else np.where(array == twin, array, np.nan).astype(array.dtype)


class Resized(NamedTuple):
    """Samples at other sizes. They only widen ranges, and none past `growth` times."""

    samples: Iterable[Feeds] = ()
    twins: Iterable[Feeds] = ()
    growth: float = 1


_NONE = Resized()


class Network:
    """`fitted` is the graph that was written as `document`. Without it, only ranges are taken.

    `twins` are the samples with other padding. What differs between the two is filler.
    """

    def __init__(
        self,
        document: OnnxDocument,
        rules: Rules,
        samples: Sequence[Feeds],
        fitted: Graph | None,
        twins: Sequence[Feeds] = (),
    ) -> None:
        self.twins = twins
        self.document, self.samples, self.runnable = document, samples, document.runnable()
        self.graph, self.dialect = document.read(rules), OnnxDialect(rules, document.opsets)
        self.defaults = {v.name: v for v in self.runnable.inputs if v.is_constant}
        self.is_fitted = fitted is not None
        for node, twin in zip(self.graph.nodes, fitted.nodes if fitted else ()):
            node.source = twin.source
            for value, known in zip(node.results, twin.results):
                value.learn(known)
        self._store_constants()
        self.nodes, self.links = self.graph.nodes, self.graph.links
        self.extents: dict[Value, Extent] = {}  # of every float32 tensor
        self.layers: dict[Node, Layer] = {}

    def _store_constants(self) -> None:
        """A weight may be a default, or reach its layer through a Transpose or an Identity."""
        graph, outputs = self.graph, set(self.graph.outputs)
        defaults = [v.learn(self.defaults[v.name]) for v in graph.inputs if v.name in self.defaults]
        graph.inputs = [value for value in graph.inputs if not value.is_constant]
        graph.initializers += defaults
        graph.nodes = [
            node
            for node in graph.nodes
            if not all(v.is_constant and v.element == np.float32 for v in node.results)
            or not outputs.isdisjoint(node.results)
        ]
        graph.nodes = graph.live_nodes()

    def observe(
        self,
        progress: Progress,
        counted: bool = False,
        layers: bool = False,
        resized: Resized = _NONE,
    ) -> Network:
        """Raises RunFailure. `counted` is for clipping, and `layers` for rounding weights well."""
        types = self.runnable.types(self.samples[0])
        made = (value for node in self.nodes for value in node.results)
        self.sizes = {value: types[value.name] for value in made if value.name in types}
        for value in (v for node in self.nodes for v in node.operands if v.is_constant):
            if value.element == np.float32 and value not in self.extents:
                self.extents[value] = Extent().include(value.value)
        self.layers = {node: own for node in self.nodes if (own := Layer.of(node))}
        every = itertools.chain(progress(self.samples, "calibrating"), resized.samples)
        fitting = set(range(len(self.samples) * layers)) - set(held_out(len(self.samples)))
        peaks: dict[Value, float] = {}
        others = (array for *_, array in self._arrays(itertools.chain(self.twins, resized.twins)))
        for number, value, array in self._arrays(every):
            value.element, twin = array.dtype, next(others, array)
            if array.dtype == np.float32:
                real = (
                    array if twin is array else array[array.view(np.int32) == twin.view(np.int32)]
                )
                extent = self.extents.setdefault(value, Extent())
                if number < len(self.samples):
                    peaks[value] = extent.include(real, counted).unmasked_peak
                elif not 0 < resized.growth * peaks[value] < Extent().include(real).unmasked_peak:
                    extent.include(real, counted)  # not so the inverse of one row's variance
                for node in self.links.readers(value) if number in fitting else ():
                    if node in self.layers and node.inputs[0] is value:
                        self.layers[node].include(without_filler(array, twin))
        return self

    def _arrays(self, samples: Iterable[Feeds]) -> Iterator[tuple[int, Value, np.ndarray]]:
        """Stage by stage, so that time follows the model's length, and memory its width."""
        named = {value.name or "": value for value in self.sizes if not value.is_constant}
        types = {name: self.sizes[value] for name, value in named.items()}
        stages = [names for _, names in batches(named, lambda name: [name], types)]
        parts, known = [], dict[str, Value]()
        for number, sample in enumerate(samples):
            yield from ((number, v, sample[v.name or ""]) for v in self.graph.inputs)
            carried = dict(sample)
            for index, names in enumerate(stages):
                if not number:
                    parts.append(self.runnable.part(names, known))
                results = dict(zip(names, parts[index].run_on(carried)))
                yield from ((number, named[name], array) for name, array in results.items())
                if not number:
                    known |= {n: Value(results[n].dtype) for n in self._leaving(names, named)}
                carried |= {name: array for name, array in results.items() if name in known}

    def _leaving(self, stage: list[str], named: dict[str, Value]) -> list[str]:
        """The tensors of a stage that a later one reads."""
        here = {self.links.producer(named[name]) for name in stage}
        return [name for name in stage if not here.issuperset(self.links.readers(named[name]))]

    def floats(self, values: Iterable[Value]) -> list[Value]:
        return [value for value in values if value in self.extents]

    def varying(self, node: Node) -> list[Value]:
        return [value for value in self.floats(node.operands) if not value.is_constant]

    def data_positions(self, node: Node) -> list[int]:
        """Of the float inputs that are no settings, which a target wants as plain constants."""
        floats = [i for i, value in enumerate(node.inputs) if value in self.extents]
        if not self.is_fitted:
            return [i for i in floats if i < 2 or not node.inputs[i].is_constant]  # type: ignore[union-attr]
        settings = {*self.dialect.constant_positions(node), *self.dialect.attribute_positions(node)}
        weighted = has(node.op, Trait.WEIGHTED)
        return [i for i in floats if weighted or i not in settings]

    def following(self, nodes: Iterable[Node]) -> set[Value]:
        """Their results, and all that is computed from those."""
        found = {value for node in nodes for value in node.results}
        for node in self.nodes if found else ():
            found.update(() if found.isdisjoint(node.operands) else node.results)
        return found

    def leading_to(self, values: Collection[Value], within: Collection[Value]) -> list[Node]:
        """The nodes that compute these, as far back as their results are `within`."""
        wanted, found = set(values), []
        for node in reversed(self.nodes):
            if any(value in wanted and value in within for value in node.results):
                wanted.update(node.operands)
                found.append(node)
        return found

    def has_weights(self, node: Node) -> bool:
        """Whether it is one of the layers that quantising is for."""
        many = any(v.is_constant and v.known_elements > _FEW_WEIGHTS for v in node.operands)
        return many and info_of(node.op).products is not None

    @functools.cached_property
    def affordable_runs(self) -> int:
        """For one round of trials."""
        products = (info.products(n) for n in self.nodes if (info := info_of(n.op)).products)
        elements = sum(size.known_elements for size in self.sizes.values())
        return int(_WORK // (sum(products) + _ELEMENT * elements + 1))

    @functools.cached_property
    def computing(self) -> list[Node]:
        """The nodes that compute on floats. A Cast is how those get in and out."""
        return [
            node
            for node in self.nodes
            if self.floats([*node.operands, *node.results])
            and not has(node.op, Trait.CASTS | Trait.READS_SHAPE)
        ]

    @functools.cached_property
    def kin(self) -> dict[Value, list[Value]]:
        """The tensors that have the same codes, the first made first.

        They are moved from one another, or a clamp's result stands in for its input.
        """
        first: dict[Value, Value] = {}
        for node in self.computing:
            x = node.operands[0] if node.operands else None
            if x in self.extents and (
                info_of(node.op).copies == slice(1) or (self.clamped(x) and x not in first)
            ):
                first |= dict.fromkeys(self.floats(node.results), first.get(x, x))
        found, tables = collections.defaultdict(list), set(first.values())
        for value in self.extents:
            if not value.is_constant or value in tables:
                found[first.get(value, value)].append(value)
        return {value: members for members in found.values() for value in members}

    def clamped(self, x: Value) -> Value | None:
        """The result of a clamp, if that alone reads what a node gives."""
        readers = self.links.readers(x)
        alone = len(readers) == 1 and x not in self.graph.outputs and self.links.producer(x)
        return readers[0].results[0] if alone and has(readers[0].op, Trait.CLAMPS) else None
