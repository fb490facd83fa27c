"""A float model in which each place that rounds can be turned on, from one run to the next."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np

from decompose.ir import dtypes
from decompose.ir.naming import Namespace
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import Trait, has
from decompose.ir.quantisation import Coded
from decompose.ir.value import Value
from decompose.quantise.network import Network, held_out, without_filler
from decompose.quantise.plan import Plan
from decompose.quantise.scheme import Precision
from decompose.runtime.session import Feeds, RunFailure
from decompose.verify.accuracy import is_mask

_RUINED = 100.0  # the squared error of a tensor that has another shape, or is no longer finite
_SAMPLES, _DOUBT = 16, 2
_LEAST_SPREAD = 0.2  # of a tensor's size


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """Tensors that share their codes, or else the constants of one node."""

    nodes: tuple[Node, ...]  # those that give or read them
    value: Value | None

    def precision(self, plan: Plan) -> Precision:
        return min(map(plan.of, self.nodes))

    @property
    def is_weights(self) -> bool:
        return self.value is None and has(self.nodes[0].op, Trait.WEIGHTED)

    def rounds(self, plan: Plan) -> bool:
        """Constants in 16 bits are as good as exact."""
        if self.value is not None:
            return self.precision(plan) < Precision.FLOAT
        if self.is_weights:
            return self.precision(plan) < Precision.FULL
        return "8" in plan.scheme.name(self.precision(plan))


class Switchboard:
    """For `plan`, and for any that is nowhere narrower. Raises RunFailure.

    Rankings are held to those of the float model, so that near ties do not drown the rest.
    """

    def __init__(self, plan: Plan) -> None:
        network = self._network = plan.network
        self.sites = [site for site in _sites(plan) if site.rounds(plan)]
        ranks = [node for node in network.nodes if has(node.op, Trait.RANKS)]
        picks = [v for node in ranks for v in node.results if not dtypes.is_float(v.element)]
        self._picks = {value.name or "": Value(value.element) for value in picks}
        self.watched = [value.name or "" for value in _watched(network, ranks)]
        names = Namespace(value.name for value in (*network.graph.inputs, *network.sizes))
        self._grids = Value(np.dtype(np.float32), (len(self.sites) * 3,), names.fresh("grids"))
        self._on = Value(np.dtype(bool), (len(self.sites),), names.fresh("on"))
        inputs, nodes = [*network.graph.inputs, self._grids, self._on], list(self._nodes(plan))
        graph = dataclasses.replace(network.graph, inputs=inputs, nodes=nodes)
        self._document = network.document.write(graph, network.dialect)
        self._model = self._document.runnable().part(self.watched, self._picks)

    @functools.cached_property
    def truths(self) -> list[tuple[Feeds, list[Any]]]:
        """Of a few samples, those that were held out first."""
        network, apart = self._network, held_out(len(self._network.samples))
        count = min(len(network.samples), _SAMPLES, max(network.affordable_runs // 12, 4))
        chosen = dict.fromkeys(
            [*spread(apart, count // 2 or 1), *spread(range(len(network.samples)), count)]
        )
        part, found = network.runnable.part([*self.watched, *self._picks]), []
        for number in list(chosen)[:count]:
            results = part.run_on(sample := network.samples[number])
            twins = part.run_on(network.twins[number]) if network.twins else results
            picks = dict(zip(self._picks, results[len(self.watched) :]))
            found.append(
                (sample | picks, [*map(without_filler, results[: len(self.watched)], twins)])
            )
        return found

    def errors(self, plan: Plan, doubt: float = _DOUBT) -> np.ndarray:
        """For each watched tensor: as it is, and with the means taken off.

        Samples differ, so `doubt` standard errors are added.
        """
        on, settings = {site for site in self.sites if site.rounds(plan)}, self.settings(plan)
        squares = np.array([self.squares(settings, on, n) for n in range(len(self.truths))])
        return np.sqrt(squares.mean(0) + doubt * squares.std(0) / len(squares) ** 0.5)

    @functools.cached_property
    def _sizes(self) -> np.ndarray:
        """Sums of squares in the mean sample."""
        each = [
            [_squares(x, np.where(is_mask(x), x, 0)) for x in wanted] for _, wanted in self.truths
        ]
        whole, centred = np.mean(each, 0).reshape(-1, 2).T
        whole[whole == 0] = 1
        return np.stack([whole, np.maximum(centred, whole * _LEAST_SPREAD**2)], 1)

    def settings(self, plan: Plan) -> np.ndarray:
        rows = np.ones((len(self.sites), 3), np.float32)
        for row, site in zip(rows, self.sites):
            if site.value is not None and site.rounds(plan):
                grid = plan.book.grid(site.value, site.precision(plan))
                row[:] = grid.step, *grid.range
        return rows.ravel()

    def squares(self, settings: np.ndarray, on: Collection[Site], sample: int) -> np.ndarray:
        """Of the errors on one sample."""
        feeds, wanted = self.truths[sample]
        switches = np.array([site in on for site in self.sites], bool)
        own = {self._grids.name or "": settings, self._on.name or "": switches}
        try:
            found = np.reshape(
                list(map(_squares, wanted, self._model.run_on(feeds | own))), (-1, 2)
            )
        except RunFailure:  # such as an index that rounding has put out of range
            return np.full_like(self._sizes, _RUINED)
        return np.fmin(found / self._sizes, _RUINED)

    def _nodes(self, plan: Plan) -> Iterator[Node]:
        numbers = {site.value or site.nodes[0]: n for n, site in enumerate(self.sites)}
        rounded = {value: value.twin() for value in self._network.graph.inputs if value in numbers}
        for value, twin in rounded.items():
            yield from self._rounding(numbers[value], value, twin)
        for node in self._network.nodes:
            raw = {value: value.twin() for value in node.results if value in numbers}
            inputs = [None if value is None else rounded.get(value, value) for value in node.inputs]
            outputs = [None if value is None else raw.get(value, value) for value in node.outputs]
            own = dataclasses.replace(node, inputs=inputs, outputs=outputs)
            if node in numbers:
                yield from self._switched(
                    numbers[node], [own], _with_rounded_constants(own, _constants(plan, node))
                )
            else:
                yield own
            for value, twin in raw.items():
                yield from self._rounding(numbers[value], twin, value)

    def _rounding(self, number: int, x: Value, y: Value) -> Iterator[Node]:
        nodes: list[Node] = []
        step, low, high = (
            _add(nodes, "Gather", self._grids, _index(3 * number + n), axis=0) for n in range(3)
        )
        steps = _add(nodes, "Div", _add(nodes, "Min", _add(nodes, "Max", x, low), high), step)
        whole = _add(nodes, "Floor", _add(nodes, "Add", steps, Value.of(np.array(0.5, np.float32))))
        nodes.append(Node("Mul", [whole, step], [y]))
        return self._switched(number, [Node("Identity", [x], [y])], nodes)

    def _switched(self, number: int, off: list[Node], on: list[Node]) -> Iterator[Node]:
        def body(nodes: list[Node]) -> Graph:
            outputs = [Value(value.element) for value in nodes[-1].results]
            return Graph(
                [], [*nodes[:-1], dataclasses.replace(nodes[-1], outputs=[*outputs])], outputs
            )

        flag = Value(np.dtype(bool), ())
        yield Node("Gather", [self._on, _index(number)], [flag], {"axis": 0})
        yield Node(
            "If", [flag], [*off[-1].results], {"then_branch": body(on), "else_branch": body(off)}
        )


def _squares(want: np.ndarray, got: np.ndarray) -> tuple[float, float]:
    """Of the differences, and of those round their mean: scores may share a large offset."""
    if want.shape != got.shape:
        return np.inf, np.inf
    counted = ~(is_mask(want) | np.isnan(want))
    off = got[counted].astype(float) - want[counted]
    with np.errstate(all="ignore"):
        return (whole := off @ off), abs(whole - off.sum() ** 2 / max(off.size, 1))


def spread(items: Sequence[Any], most: int) -> list[Any]:
    return list(items[:: -(-len(items) // most) or 1])


def _add(nodes: list[Node], op: str, *inputs: Value, **attributes: Any) -> Value:
    nodes.append(Node(op, [*inputs], [Value(np.dtype(np.float32))], attributes))
    return nodes[-1].results[0]


def _index(number: int) -> Value:
    return Value.of(np.array(number, np.int64))


def _with_rounded_constants(node: Node, constants: dict[int, Coded]) -> list[Node]:
    nodes, inputs = list[Node](), list(node.inputs)
    for position, (params, codes) in constants.items():
        codes = params.codes(node.inputs[position].value) if codes is None else codes  # type: ignore[union-attr]
        if np.any(params.zero) or codes.dtype.itemsize > 1:
            inputs[position] = Value.of(params.values(codes.astype(float)))
        else:  # large weights are not held in float a second time
            widened = _add(nodes, "Cast", Value.of(codes), to=dtypes.to_code(np.dtype(np.float32)))
            inputs[position] = _add(
                nodes, "Mul", widened, Value.of(np.asarray(params.step, np.float32))
            )
    return [*nodes, dataclasses.replace(node, inputs=inputs)]


def _constants(plan: Plan, node: Node) -> dict[int, Coded]:
    """Those that rounding may change. A table has its rows' codes, and a mask is no number."""
    network, found = plan.network, {}
    for position in network.data_positions(node) if plan.of(node) < Precision.FLOAT else ():
        value = node.inputs[position]
        assert value is not None
        shares = value in network.kin or value in plan.book.given
        if value.is_constant and value.known_elements > 1 and not shares:
            found[position] = plan.book.read(node, position, plan.of(node))
    return {position: coded for position, coded in found.items() if coded}


def _sites(plan: Plan) -> Iterator[Site]:
    network = plan.network
    for value, kin in network.kin.items():
        if value is next((member for member in kin if not member.is_constant), None):
            makers = filter(None, map(network.links.producer, kin))
            nodes = [*makers, *(node for member in kin for node in network.links.readers(member))]
            if coded := [node for node in dict.fromkeys(nodes) if node in plan.precisions]:
                yield Site(tuple(coded), value)
    yield from (Site((node,), None) for node in network.computing if _constants(plan, node))


def _watched(network: Network, ranks: list[Node]) -> list[Value]:
    """The float outputs, and the floats that decide the first rankings and any other output."""
    ranked, found = network.following(ranks), dict[Value, None]()
    pending = [
        *network.graph.outputs,
        *(n.operands[0] for n in ranks if n.operands[0] not in ranked),
    ]
    seen = set(pending)
    for value in pending:
        if (node := network.links.producer(value)) is None or value.is_constant:
            continue
        if dtypes.is_float(value.element):
            found[value] = None
        elif not has(node.op, Trait.RANKS | Trait.READS_SHAPE):
            pending += [operand for operand in node.operands if operand not in seen]
            seen.update(node.operands)
    return list(found)
