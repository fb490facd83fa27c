"""Pretrained networks in integers: by onnxruntime, by AIMET, and by `quantize=`.

It needs aimet-onnx, and what on_npus.py needs but RKNN_PYTHON.
"""

from __future__ import annotations

import json
import logging
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import networks
import on_npus
import onnx
import peers
from on_npus import Samples

import decompose
from decompose.formats.onnx.running import OnnxRunnable
from decompose.runtime.toolchain import Toolchain
from decompose.verify.accuracy import Distance, distance

NETWORKS = "mobilenet_v3", "resnet50", "convnext_tiny", "dinov2_small", "distilbert"
METHOD = (
    "Each cell has the error in onnxruntime on 4 unseen samples, the share of codes in 16 bits"
    " (for AIMET, with its weights among them), the HTP's thousands of cycles or its refusal, and"
    " the time that quantising took. 12 samples calibrate, of other photographs or sentences. The"
    " peers start from onnxslim's model"
)
Quantiser = Callable[[onnx.ModelProto, Samples, str], onnx.ModelProto]


def by_onnxruntime(model: onnx.ModelProto, samples: Samples, kind: str) -> onnx.ModelProto:
    return on_npus.quantised_by_onnxruntime(peers.by_onnxslim(model), samples, kind)


def by_aimet(model: onnx.ModelProto, samples: Samples, kind: str) -> onnx.ModelProto:
    """With its configuration for the HTP, and its sequential search of the weights' ranges."""
    import aimet_onnx

    types = {"param_type": "int8", "activation_type": kind.removeprefix("u")}
    slim = peers.by_onnxslim(model)
    sim = aimet_onnx.QuantizationSimModel(
        slim, config_file="htp_v75", dummy_input=samples[0], **types
    )
    aimet_onnx.apply_seq_mse(sim, samples[:4])
    sim.compute_encodings(samples)
    return sim.to_onnx_qdq()


def by_decompose(model: onnx.ModelProto, samples: Samples, kind: str) -> onnx.ModelProto:
    return decompose.rewrite(model, "snpe-htp", quantize=kind, inputs=samples)


def wide_share(model: OnnxRunnable, sample: dict[str, Any]) -> float:
    types = model.types(sample)
    codes = [types[s.tensor] for s in model.steps() if s.op == "QuantizeLinear"]
    narrow = sum(v.known_elements for v in codes if v.element in ("uint8", "int8"))
    return 1 - narrow / sum(value.known_elements for value in codes)


def measured(name: str, quantiser: Quantiser, kind: str, htp: Toolchain) -> dict[str, Any]:
    path, samples = networks.exported(name)
    unseen, start = samples[3::4], time.perf_counter()
    try:
        model = quantiser(onnx.load(path), [s for n, s in enumerate(samples) if n % 4 != 3], kind)
        seconds, original = time.perf_counter() - start, OnnxRunnable(onnx.load(path))
        result = OnnxRunnable(model)
        each = (distance(original.run(x)[0], result.run_on(x)[0]) for x in unseen)
        found = {"error": sum(each, Distance()).share, "wide": wide_share(result, unseen[0])}
    except Exception as error:  # a peer may fail in any way
        return {"refused": str(error).strip()[-200:]}
    if not math.isfinite(found["error"]):
        return {"refused": "its results are not finite"}
    return found | {"seconds": seconds} | on_npus.estimate(htp, lambda: model)


def rows(names: Sequence[str] = NETWORKS) -> Iterator[dict[str, Any]]:
    logging.disable(logging.WARNING)
    tools = {"onnxruntime": by_onnxruntime, "AIMET": by_aimet}
    with Toolchain("htp", timeout=1800) as htp:
        for name in names:
            # The peers' figures do not change with the project.
            if not (kept := networks.exported(name)[0].with_suffix(".quantisers.json")).exists():
                found = {
                    kind: {tool: measured(name, own, kind, htp) for tool, own in tools.items()}
                    for kind in ("uint8", "uint16")
                }
                kept.write_text(json.dumps(found))
            row = json.loads(kept.read_text())
            for kind, figures in row.items():
                figures["decompose"] = measured(name, by_decompose, kind, htp)
            yield {"name": name} | row
