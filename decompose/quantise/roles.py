"""What is known of a rewritten model without trying it: whose nodes, and which must stay exact."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

import onnx

from decompose.ir import dtypes, schema
from decompose.ir.node import Source
from decompose.ir.op_info import Trait, has, info_of
from decompose.passes.state import Fitting
from decompose.quantise.extents import Extent
from decompose.quantise.masks import mask_ranges
from decompose.quantise.network import Network
from decompose.quantise.plan import Plan
from decompose.quantise.scheme import Precision, Scheme

EXACT = "it computes indices, masks or counts"


@dataclasses.dataclass
class Roles:
    """By the first result of each node, since some have no name yet."""

    owners: dict[str, Source]
    settings: dict[str, list[int]]  # the inputs that the target wants as plain constants

    @classmethod
    def of(cls, fitting: Fitting, written: onnx.ModelProto) -> Roles:
        roles = cls({}, {})
        for node, proto in zip(fitting.graph.nodes, written.graph.node, strict=True):
            positions = fitting.dialect.constant_positions(node)
            roles.settings[_key(proto)] = [i for i in positions if i < len(proto.input)]
            if source := node.source:
                op = schema.plain(source.op).removeprefix("decompose::")
                roles.owners[_key(proto)] = Source(op, source.label)
        return roles

    def owner(self, node: onnx.NodeProto) -> Source | None:
        return self.owners.get(_key(node))


def _key(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output))


def known_plan(network: Network, scheme: Scheme, roles: Roles) -> Plan:
    ranges, literal = mask_ranges(network)
    ours = [node for node in network.nodes if roles.owner(node)]
    ours = [node for node in ours if not has(node.op_type, Trait.CLAMPS)]
    plan = dataclasses.replace(
        Plan.plain(network, scheme),
        ranges=ranges,
        roomy=frozenset(name for node in ours for name in node.output if name not in ranges),
        settings={node.name: roles.settings[_key(node)] for node in network.nodes},
    )
    plan = plan.raised(network.computing, Precision.ASKED, "the target has it in no narrower type")
    unbounded = literal | {
        n for n, e in network.extents.items() if not (e.is_finite or n in ranges)
    }
    halves = {n for n, t in network.dtypes.items() if dtypes.is_float(t)} - network.extents.keys()
    for tensors, reason in ((unbounded, "its values have no range"), (halves, "it is not float32")):
        touching = (n for n in network.computing if not tensors.isdisjoint([*n.input, *n.output]))
        plan = plan.raised(touching, Precision.FLOAT, reason)
    if not scheme.rules.facts.integer_only:
        clamps = (node for node in network.computing if _clamps_away_from_zero(node, network))
        plan = plan.raised(clamps, Precision.FLOAT, "it keeps values from 0, as no range can")
        sizes = network.sizes.intersection(network.extents)  # those of the samples bound no others
        readers = (node for node in network.computing if not sizes.isdisjoint(node.input))
        plan = plan.raised(readers, Precision.FLOAT, EXACT)
    return plan.raised(_exact_nodes(network, roles, plan), Precision.FLOAT, EXACT)


def _clamps_away_from_zero(node: onnx.NodeProto, network: Network) -> bool:
    if not has(node.op_type, Trait.CLAMPS):
        return False
    low, high = (network.extents.get(name, Extent()) for name in [*node.input, "", ""][1:3])
    return low.high > 0 or high.low < 0


def _exact_nodes(network: Network, roles: Roles, plan: Plan) -> list[onnx.NodeProto]:
    floats = not plan.scheme.rules.facts.integer_only
    counted = _counted(network)
    exact: dict[str, onnx.NodeProto] = {}
    for node in reversed(network.nodes):
        owner = roles.owner(node)
        readers = (r for name in node.output for r in network.readers[name] if r.name in exact)
        if _rounds_to_whole(node, network) and (owner or floats):
            exact[node.name] = node
        elif has(node.op_type, Trait.RANKS) and network.floats(node.input):
            # Codes are in the order of their values, but making codes of floats creates ties.
            sources = [network.producers.get(name) for name in network.floats(node.input)]
            if floats and (owner or all(plan.of(s) is Precision.FLOAT for s in sources)):
                exact[node.name] = node
        elif any(node.name in counted or (owner and roles.owner(r) == owner) for r in readers):
            exact[node.name] = node
    for node in network.nodes:  # such as the weights that follow from a sampler's positions
        sources = [network.producers.get(n) for n in node.input if n and n not in network.constants]
        if sources and roles.owner(node) and floats:
            own = (s is not None and roles.owner(s) == roles.owner(node) for s in sources)
            if all(own) and all(s is not None and s.name in exact for s in sources):
                exact[node.name] = node
    return list(exact.values())


def _rounds_to_whole(node: onnx.NodeProto, network: Network) -> bool:
    if not network.floats(node.input) or has(node.op_type, Trait.COMPARES):
        return False
    if has(node.op_type, Trait.CASTS):
        return network.dtypes[node.output[0]].kind in "iu"
    return has(node.op_type, Trait.JUMPS)


def _counted(network: Network) -> Mapping[str, onnx.NodeProto]:
    """The nodes whose floats come from integers and constants alone, by exact arithmetic."""
    counted: dict[str, onnx.NodeProto] = {}
    for node in network.nodes:
        varying = (n for n in network.floats(node.input) if n not in network.constants)
        sources = [network.producers.get(name) for name in varying]
        plain = has(node.op_type, Trait.EXACT) and not info_of(node.op_type).products
        whole = all(source is not None and source.name in counted for source in sources)
        if plain and whole and network.floats(node.output):
            counted[node.name] = node
    return counted
