"""Published networks on the vendors' compilers: as given, after two peers, and after a rewrite.

It needs onnxruntime-qnn, onnxslim, what networks.py needs, and RKNN_PYTHON.
"""

from __future__ import annotations

import dataclasses
import json
import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import networks
import numpy as np
import onnx
import onnxruntime
import peers

import decompose
from decompose.runtime.child import Refused
from decompose.runtime.toolchain import Toolchain
from decompose.verify.accuracy import distance

Samples = Sequence[dict[str, np.ndarray]]
PRECISIONS = {"float16": None, "uint16": "uint16"}
_SECONDS = 1800
METHOD = (
    "Thousands of cycles, with the operators that have no price in brackets. The peers' models are"
    " quantised by onnxruntime. The error is the root mean square, on a sample that the rewrite has"
    " not seen"
)


def by_qnn_preprocess(model: onnx.ModelProto) -> onnx.ModelProto:
    from onnxruntime.quantization.execution_providers.qnn import qnn_preprocess_model

    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        qnn_preprocess_model(path, path, fuse_layernorm=True)
        return onnx.load(path)


PEERS: dict[str, peers.Peer] = {
    "as given": lambda model: model,
    "onnxslim": peers.by_onnxslim,
    "qnn_preprocess_model": by_qnn_preprocess,
}


def quantised_by_onnxruntime(
    model: onnx.ModelProto, samples: Samples, kind: str = "uint16"
) -> onnx.ModelProto:
    """As its manual says for this NPU: 8-bit weights, with a scale for each channel."""
    from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
    from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config

    pending = iter(samples)
    reader = type("Reader", (CalibrationDataReader,), {"get_next": lambda _: next(pending, None)})()
    types = {"activation_type": QuantType[f"QUInt{kind[4:]}"], "weight_type": QuantType.QInt8}
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "model.onnx"))
        quantize(path, path, get_qnn_qdq_config(path, reader, per_channel=True, **types))
        return onnx.load(path)


def estimate(toolchain: Toolchain, make: Callable[[], onnx.ModelProto]) -> dict[str, Any]:
    try:
        return dataclasses.asdict(toolchain.estimate(make()))
    except Exception as error:  # a peer may fail in any way
        return {"refused": str(error).strip()[-200:]}


def of_peers(name: str, htp: Toolchain, rknn: Toolchain) -> dict[str, Any]:
    """Kept beside the network, for these do not change with the project."""
    path, samples = networks.exported(name)
    if not (kept := path.with_suffix(".peers.json")).exists():
        found = {
            precision: {
                tool: estimate(htp, lambda peer=peer, then=then: then(peer(onnx.load(path))))  # type: ignore[misc]
                for tool, peer in PEERS.items()
            }
            for precision, then in (
                ("float16", lambda model: model),
                ("uint16", lambda model: quantised_by_onnxruntime(model, samples[:2])),
            )
        }
        found["rknn"] = {"as given": estimate(rknn, lambda: onnx.load(path))}
        kept.write_text(json.dumps(found))
    return json.loads(kept.read_text())


def of_ours(name: str, toolchain: Toolchain, quantize: str | None, run: bool) -> dict[str, Any]:
    """The error is on a sample that the rewrite has not seen."""
    path, (unseen, *samples) = networks.exported(name)
    target, start = {"htp": "snpe-htp"}.get(toolchain.name, toolchain.name), time.perf_counter()
    try:
        given = samples if quantize else samples[:2]
        model = decompose.rewrite(path, target, inputs=given, quantize=quantize)
        found: dict[str, Any] = {"seconds": time.perf_counter() - start}
        if run:
            wanted = onnxruntime.InferenceSession(path).run(None, unseen)
            got = toolchain.run(model, unseen) or ()
            found["error"] = max(distance(*pair).share for pair in zip(wanted, got, strict=True))
    except (decompose.DecomposeError, Refused) as error:
        return {"refused": str(error).strip()[:120]}
    return found | estimate(toolchain, lambda: model)


def rows(names: Sequence[str] = ()) -> Iterator[dict[str, Any]]:
    logging.disable(logging.WARNING)
    with Toolchain("htp", timeout=_SECONDS) as htp, Toolchain("rknn", timeout=_SECONDS) as rknn:
        for name in names or networks.recipes():
            row = of_peers(name, htp, rknn)
            for precision, quantize in PRECISIONS.items():
                row[precision]["decompose"] = of_ours(name, htp, quantize, run=True)
            row["rknn"]["decompose"] = of_ours(name, rknn, None, run=False)
            yield {"name": name} | row
