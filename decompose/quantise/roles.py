"""What is known of a rewritten model without trying it: which of its nodes must stay exact."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from decompose.ir import dtypes, schema
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.quantisation import rounds_to_whole
from decompose.ir.value import Value
from decompose.quantise.codebook import Codebook
from decompose.quantise.masks import mask_ranges
from decompose.quantise.network import Network
from decompose.quantise.plan import Plan
from decompose.quantise.scheme import Precision, Scheme
from decompose.quantise.weights import channel_axis

_GUARDED = 0.01
_ROOTS = "Sqrt", "Log"
EXACT = "it computes indices, masks or counts"


def owner_of(node: Node) -> tuple[str, str]:
    """The operator and the label of the user's node that it is, or stands in for."""
    op, label = node.source or (node.op, node.label)
    return schema.shown(op), label


def known_plan(network: Network, scheme: Scheme) -> Plan:
    (ranges, literal), derived = mask_ranges(network), _derived(network)
    plan = Plan.plain(Codebook(network, scheme, ranges, frozenset(derived)))
    plan = plan.raised(network.computing, Precision.ASKED, "the target has it in no narrower type")
    unbounded = literal | {
        v for v, e in network.extents.items() if not (e.is_finite or v in ranges)
    }
    tensors = (value for node in network.computing for value in (*node.operands, *node.results))
    halves = {v for v in tensors if dtypes.is_float(v.element) and v not in network.extents}
    for values, reason in ((unbounded, "its values have no range"), (halves, "it is not float32")):
        plan = plan.raised(_touching(network, values), Precision.FLOAT, reason)
    for nodes, reason in () if scheme.rules.facts.integer_only else _fragile(plan, derived):
        plan = plan.raised(nodes, Precision.FLOAT, reason)
    if "16" in scheme.name(Precision.ASKED):
        plan = plan.raised(_with_our_weights(plan), Precision.FULL, "the operator has no weights")
    return plan.raised(_exact_nodes(network, plan), Precision.FLOAT, EXACT)


def _fragile(plan: Plan, derived: set[Value]) -> Iterator[tuple[Iterable[Node], str]]:
    """What is better in float, where the target has that."""
    network, nodes = plan.network, plan.network.computing
    clamps = (node for node in nodes if _clamps_away_from_zero(node, network))
    yield clamps, "it keeps values from 0, as no range can"
    biased = (node for node in nodes if has(node.op, Trait.WEIGHTED) and node.operands[2:])
    yield (
        (node for node in biased if not node.operands[2].is_constant),
        "its bias is not a constant",
    )
    bounds, logged = plan.book.bounds, (node.operands[0] for node in nodes if node.op == "Log")
    for values, reason in (
        (_counts(network, derived) - plan.book.given.keys(), EXACT),
        (_inside_norms(network), "it holds the squares of a norm or a spectrum"),
        ({x for x in logged if x in bounds and bounds[x].low < _GUARDED}, "a Log would read 0"),
    ):
        yield (n for n in _touching(network, values) if not network.has_weights(n)), reason


def _with_our_weights(plan: Plan) -> Iterator[Node]:
    """Such as the sines of a spectrum, unless 8 bits hold them as they are."""
    for node in filter(plan.network.has_weights, plan.precisions):
        if node.source and not has(node.source.op, Trait.WEIGHTED):
            position = int(node.operands[1].is_constant)
            weights = node.operands[position].value
            coded = plan.book.read(node, position, Precision.ASKED)
            if coded and not np.allclose(coded.params.snap(weights), weights, 1e-4, 0):
                yield node


def _touching(network: Network, values: set[Value]) -> Iterator[Node]:
    return (n for n in network.computing if not values.isdisjoint([*n.operands, *n.results]))


def _clamps_away_from_zero(node: Node, network: Network) -> bool:
    if not has(node.op, Trait.CLAMPS):
        return False
    low, high = (network.extents.get(v) for v in [*node.inputs, None, None][1:3])  # type: ignore[arg-type]
    return bool((low and low.high > 0) or (high and high.low < 0))


def _derived(network: Network) -> set[Value]:
    """The floats that follow from flags, shapes and wide integers alone, and from no table."""
    found, pixels = set[Value](), set[Value]()
    for node in network.nodes:
        varying = [value for value in node.operands if not value.is_constant]
        whole = (v in found or str(v.element) in ("bool", "int32", "int64") for v in varying)
        looks_up = info_of(node.op).copies == slice(1) and node.operands[0].is_constant
        is_layer = network.has_weights(node) or channel_axis(node) is not None
        if not pixels.isdisjoint(varying) or (has(node.op, Trait.CASTS) and _are_pixels(varying)):
            pixels.update(value for value in node.results if value.element != "bool")
        elif varying and all(whole) and not (looks_up or is_layer):
            found.update(network.floats(node.results))
    return found


def _are_pixels(values: list[Value]) -> bool:
    return any(str(value.element) in ("uint8", "int8", "uint16", "int16") for value in values)


def _counts(network: Network, derived: set[Value]) -> set[Value]:
    """Sizes, positions and angles, which pass any that the samples show. Flags do not."""
    angles = [node.operands[0] for node in network.computing if node.op in ("Sin", "Cos")]
    shapes = network.following(node for node in network.nodes if has(node.op, Trait.READS_SHAPE))
    found = {value for node in network.leading_to(angles, derived) for value in node.results}
    sizes = {v for v in derived & shapes if network.sizes[v].known_elements == 1}
    return (
        found
        | sizes
        | _scaled_by_sizes(network)
        | {value for value in derived if network.extents[value].peak > 1}
    )


def _scaled_by_sizes(network: Network) -> set[Value]:
    """Around a factor that makes up for padding, as in a mean. Other sizes give other ranges."""
    if not network.twins:
        return set()
    *data, _ = network.graph.inputs
    readers = (node for value in data for node in network.links.readers(value))
    real = network.following(readers).union(data)
    made = (value for node in network.nodes for value in network.floats(node.results))
    factors = {v for v in made if v not in real and network.sizes[v].known_elements == 1}
    return {v for node in _touching(network, factors) for v in (*node.operands, *node.results)}


def _inside_norms(network: Network) -> set[Value]:
    """Squares have twice the digits: from them, through their sum, to its root or logarithm."""
    squares = set[Value]()
    for node in network.computing:
        varying = network.varying(node)
        is_square = node.op == "Pow" or (node.op == "Mul" and varying[1:] == varying[:1])
        if varying and (is_square or squares.issuperset(varying)) and not network.has_weights(node):
            squares.update(node.results)
    roots = {n.results[0] for n in network.computing if n.op in _ROOTS and n.operands[0] in squares}
    inside = {value for node in network.leading_to(roots, squares) for value in node.results}
    roots -= {node.results[0] for node in network.computing if node.op == "Log"}
    for node in network.computing:  # as an epsilon is added, or the root inverted
        guards = has(node.op, Trait.ELEMENTWISE | Trait.MOVES) and network.varying(node)
        roots.update(node.results if guards and roots.issuperset(guards) else ())
    return inside | roots


def _exact_nodes(network: Network, plan: Plan) -> set[Node]:
    floats, links = not plan.scheme.rules.facts.integer_only, network.links
    counted, exact = _counted(network), set[Node]()
    for node in reversed(network.nodes):
        readers = (r for value in node.results for r in links.readers(value) if r in exact)
        if rounds_to_whole(node) and (node.source or floats):
            exact.add(node)
        elif has(node.op, Trait.RANKS) and network.floats(node.operands):
            # Codes are in the order of their values, but making codes of floats creates ties.
            sources = map(links.producer, network.floats(node.operands))
            if floats and (node.source or all(plan.of(s) is Precision.FLOAT for s in sources)):
                exact.add(node)
        elif any(node in counted or (node.source and r.source == node.source) for r in readers):
            exact.add(node)
    for node in network.nodes:  # such as the weights that follow from a sampler's positions
        makers = [links.producer(value) for value in node.operands if not value.is_constant]
        if makers and node.source and floats:
            exact.update([node] * all(s in exact and s.source == node.source for s in makers))
    return exact


def _counted(network: Network) -> set[Node]:
    """The nodes whose floats come from integers and constants alone, by exact arithmetic."""
    counted: set[Node] = set()
    for node in network.nodes:
        plain = has(node.op, Trait.EXACT) and not info_of(node.op).products
        whole = counted.issuperset(map(network.links.producer, network.varying(node)))
        if plain and whole and network.floats(node.results):
            counted.add(node)
    return counted
