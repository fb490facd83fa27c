"""How far a quantised model's tensors lie from the float model's."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence

import onnx

from decompose.ir.op_info import Trait, has
from decompose.quantise.network import Network, outputs_of
from decompose.runtime.session import Feeds
from decompose.verify.accuracy import Distance, distance
from decompose.verify.reordering import in_nearest_order

RUINED = 1.0  # the error of a tensor that has another shape, or is no longer finite


def errors_of(
    model: onnx.ModelProto, network: Network, tensors: Sequence[str], samples: Sequence[Feeds]
) -> dict[str, float]:
    """As `max_error` measures them.

    An output that follows from a ranking has its rows matched first: near ties change places.
    """
    ranked = network.following(node for node in network.nodes if has(node.op_type, Trait.RANKS))
    ranked.intersection_update(network.outputs)
    made = {name for node in model.graph.node for name in node.output}
    rounded = rounded_names(made, tensors)
    errors = dict.fromkeys(tensors, 0.0)  # an output may be a constant or an input
    for names in network.in_batches(rounded):
        seen = [rounded[name] for name in names]
        parts = network.runnable.part(names), network.runnable.sibling(model).part(seen)
        totals = [Distance()] * len(names)
        for wanted, got in zip(*(outputs_of(part, samples) for part in parts)):
            for index, (name, want, own) in enumerate(zip(names, wanted, got)):
                own = in_nearest_order(want, own) if name in ranked else own
                totals[index] += distance(want, own)
        errors |= {n: t.share if t.error < math.inf else RUINED for n, t in zip(names, totals)}
    return errors


def rounded_names(made: Collection[str], tensors: Iterable[str]) -> dict[str, str]:
    """Where a quantised model holds these tensors once they are rounded."""
    names = {name: f"{name}_DequantizeLinear_Output" for name in tensors if name in made}
    return {name: own if own in made else name for name, own in names.items()}
