"""Ranges for tensors that hold -inf or -1e9 as a mask, which would leave no code for the rest."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, info_of
from decompose.ir.value import Value
from decompose.quantise.network import Network

_MARGIN = 10.0  # so far below the lowest score, a softmax gives a mask 5e-5 of that one's share


class Masked(NamedTuple):
    low: float
    high: float
    is_early: bool  # it is yet to be added to the highest score


def mask_ranges(network: Network) -> tuple[dict[Value, Masked], set[Value]]:
    """Ranges that a mask saturates, and the masked tensors whose true values matter."""
    ranges: dict[Value, Masked] = {}
    literal: set[Value] = set()
    for tensors in _connected(network):
        readers = (node for value in tensors for node in network.links.readers(value))
        ends = [node for node in readers if tensors.isdisjoint(node.results)]
        if tensors.intersection(network.graph.outputs) or not all(map(_only_ranks_it, ends)):
            literal |= tensors
            continue
        extents = {value: network.extents[value] for value in tensors}
        lowest = min(extent.unmasked_low for extent in extents.values()) - _MARGIN
        highest = max(extent.high for extent in extents.values())
        early = _before_scores(network, tensors)
        for value, extent in extents.items():
            is_early = value in early or not extent.unmasked_peak
            ranges[value] = Masked(lowest - highest * is_early, extent.high, is_early)
    return ranges, literal


def _before_scores(network: Network, tensors: set[Value]) -> set[Value]:
    """Such as a mask that holds a bias for each distance."""
    readers = (node for value in tensors for node in network.links.readers(value))
    early = {
        value
        for node in readers
        for value, other in itertools.permutations(node.operands, 2)
        if node.op == "Add" and network.extents[other].high > 0
    }
    feeding = network.leading_to(early & tensors, tensors)
    return tensors & early.union(*(node.operands for node in feeding))


def _connected(network: Network) -> Iterator[set[Value]]:
    import networkx

    masked = {value for value, extent in network.extents.items() if extent.is_masked}
    graph: networkx.Graph[Value] = networkx.Graph()
    graph.add_nodes_from(masked)
    for node in network.nodes:  # a mask is one even if no sample has padding
        read, made = masked.intersection(node.operands), network.floats(node.results)
        if read and (node.op in ("Add", "Mul") or info_of(node.op).copies):
            masked.update(made)
        graph.add_edges_from((a, b) for a in read for b in made if b in masked)
    return networkx.connected_components(graph)


def _only_ranks_it(node: Node) -> bool:
    """Whether any value well below the others would serve it as the mask does."""
    blind = Trait.TAKES_MASK | Trait.RANKS | Trait.READS_SHAPE
    return has(node.op, blind) or bool(info_of(node.op).copies)
