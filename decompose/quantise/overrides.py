"""A plan written down for other quantisers. docs/quantisation.md describes the files."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from decompose.files import Outputs
from decompose.formats.onnx import files
from decompose.ir.quantisation import QuantParams
from decompose.quantise.plan import Plan
from decompose.quantise.quantiser import TYPE_NAMES, prepare
from decompose.quantise.scheme import Precision
from decompose.targets import vendors
from decompose.targets.vendors import Encodings

_MODELS, _OWN, _WHAT = ("float.onnx", "onnxruntime.onnx"), "onnxruntime.json", "the overrides"


def claim(folder: Path, outputs: Outputs) -> None:
    nothing = Encodings({}, {}, [], {})
    vendors_own = (name for own in vendors.override_writers() for name in own.overrides(nothing))
    for name in (*_MODELS, _OWN, *vendors_own):
        outputs.claim(folder / name, _WHAT, within=folder)


def write(plan: Plan, folder: Path, outputs: Outputs) -> None:
    outputs.make_folder(folder)
    prepared = prepare(plan)
    for name, model in zip(_MODELS, (plan.network.model, prepared.model)):
        files.save(model, folder / name, outputs, _WHAT)
    ranged = {
        n for n in prepared.ranges if prepared.copies.get(n, n) in {*plan.ranges, *plan.roomy}
    }
    for name in ranged:
        prepared.activations[name] |= dict(zip(("rmin", "rmax"), prepared.ranges[name]))
    nodes = prepared.model.graph.node
    own = {
        "activation_type": TYPE_NAMES[plan.scheme.codes[Precision.ASKED]],
        "nodes_to_exclude": [node.name for node in nodes if plan.of(node) is Precision.FLOAT],
        # Older releases do not see for themselves that 16 bits need these below opset 21.
        "contrib_ops": Precision.WIDE in plan.precisions.values(),
        "overrides": {
            name: [item] for name, item in (prepared.activations | prepared.constants).items()
        },
    }
    encodings = _encodings(plan)
    written: dict[str, Any] = {_OWN: own}
    for vendor in vendors.override_writers():
        written |= vendor.overrides(encodings)
    for name, content in written.items():
        text = content if isinstance(content, str) else json.dumps(content, indent=1, default=float)
        outputs.write(folder / name, _WHAT, text)


def _encodings(plan: Plan) -> Encodings:
    network = plan.network
    found = dict(_departures(plan))
    return Encodings(
        {name: params for name, params in found.items() if name not in network.constants},
        {name: params for name, params in found.items() if name in network.constants},
        [name for name in network.extents if name not in found],
        {node.name: plan.of(node) is not Precision.ASKED for node in network.computing},
    )


def _departures(plan: Plan) -> Iterator[tuple[str, QuantParams | None]]:
    """A tensor is as wide as the node that makes it, or as the narrowest that reads it."""
    network, computing = plan.network, {node.name for node in plan.network.computing}
    for name, extent in network.extents.items():
        source = network.producers.get(name)
        made = [source] if source is not None and source.name in computing else []
        read = [plan.of(node) for node in network.readers[name] if node.name in computing]
        precision = max([*map(plan.of, made), min(read, default=Precision.ASKED)])
        if precision is Precision.FLOAT:
            yield name, None
        elif precision is Precision.WIDE or name in plan.ranges:
            limits = plan.ranges.get(name, extent[:2])
            yield name, QuantParams.covering(*limits, np.dtype(plan.scheme.codes[precision]))
