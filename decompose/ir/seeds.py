"""Seeds for the copies of a random node, as unrolling a loop makes them."""

from __future__ import annotations

import random
from collections.abc import Iterable

from decompose.ir.node import Graph, Node
from decompose.ir.op_info import is_random


def reseed(nodes: Iterable[Node], copy: int) -> None:
    """With one seed, every iteration would draw the same numbers. Copy 0 keeps its own."""
    for node in Graph([], list(nodes), []).walk() if copy else ():
        if "seed" in node.attributes and is_random(node):
            seed = random.Random(f"{node.attributes['seed']} {copy}").getrandbits(24)
            node.attributes = node.attributes | {"seed": type(node.attributes["seed"])(seed)}
