"""The rewriter's own time and memory, beside a round trip through graphsurgeon."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import peers
from onnx import TensorProto, helper
from published import locate

_PAIR = ("decompose", "graphsurgeon")
_LAYERS, _WIDTH = 9, 8192  # 2.4 GB of float32


def _model(
    nodes: list[onnx.NodeProto], shape: list[int], weights: Sequence[TensorProto] = ()
) -> Any:
    first, last = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name in (nodes[0].input[0], nodes[-1].output[0])
    )
    graph = helper.make_graph(nodes, "chain", [first], [last], weights)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])


def chain(count: int, path: Path) -> Path:
    """Every tenth node is a LeakyRelu, which `core` lacks."""
    ops = ["LeakyRelu", *["Tanh", "Abs", "Neg"] * 3]
    nodes = [helper.make_node(ops[i % 10], [f"t{i}"], [f"t{i + 1}"], f"n{i}") for i in range(count)]
    onnx.save(_model(nodes, [1, 16]), path)
    return path


def large(path: Path) -> Path:
    """MatMul and LeakyRelu in turn, with the weights beside the model."""
    nodes, weights, random = [], [], np.random.default_rng(0)
    with path.with_suffix(".data").open("wb") as file:
        for i in range(_LAYERS):
            matrix = (random.random((_WIDTH, _WIDTH), np.float32) - 0.5) / 20
            tensor = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=matrix.shape)
            where = {
                "location": Path(file.name).name,
                "offset": file.tell(),
                "length": matrix.nbytes,
            }
            tensor.data_location = TensorProto.EXTERNAL
            for key, value in where.items():
                tensor.external_data.add(key=key, value=str(value))
            matrix.tofile(file)
            weights.append(tensor)
            nodes.append(helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"p{i}"]))
            nodes.append(helper.make_node("LeakyRelu", [f"p{i}"], [f"t{i + 1}"]))
    onnx.save(_model(nodes, [1, _WIDTH], weights), path)
    return path


def _once(job: str, model: Path) -> dict[str, float] | None:
    with tempfile.TemporaryDirectory() as folder:
        script, output = Path(__file__).with_name("one_job.py"), Path(folder, "out.onnx")
        done = subprocess.run([sys.executable, script, job, model, output], capture_output=True)
    if done.returncode:
        print(f"{job} failed on {model.name}: {done.stderr[-300:]!r}", file=sys.stderr)
        return None
    return json.loads(done.stdout.splitlines()[-1])


def _in_turns(jobs: Sequence[str], model: Path, repeats: int) -> dict[str, Any]:
    """The medians of each job, or None for one that failed."""
    rounds = [[_once(job, model) for job in jobs] for _ in range(repeats)]
    return {job: _medians(runs) if all(runs) else None for job, runs in zip(jobs, zip(*rounds))}


def _medians(runs: Sequence[dict[str, float]]) -> dict[str, float]:
    return {key: statistics.median(run[key] for run in runs) for key in runs[0]}


def own_cost(folders: Sequence[Path], repeats: int) -> Iterator[dict[str, Any]]:
    for name in ("minilm", "kokoro"):
        model = locate(name, folders)
        assert model is not None
        found = _in_turns(_PAIR, model, repeats) | _in_turns([*peers.installed()], model, 1)
        yield {"name": name, "jobs": found}
    with tempfile.TemporaryDirectory() as folder:
        for count in (10_000, 100_000):
            model = chain(count, Path(folder, "chain.onnx"))
            yield {"name": f"{count:,} nodes", "jobs": _in_turns(_PAIR, model, repeats)}
        yield {
            "name": "import after onnx",
            "jobs": {"decompose": _in_turns(["import"], model, repeats)["import"]},
        }


def large_model() -> Iterator[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        model = large(Path(folder, "large.onnx"))
        for job, found in _in_turns(["command", "command, checked"], model, 1).items():
            yield {"name": f"2.4 GB, external data: {job}", "jobs": {"decompose": found}}


def check_cost(repeats: int) -> Iterator[dict[str, Any]]:
    """NonMaxSuppression over 80 classes and 8,400 boxes, for `snpe`."""
    with tempfile.TemporaryDirectory() as folder:
        for rows in (50, 100, 200, 400):
            model = onnx.parser.parse_model(
                f"""<ir_version: 8, opset_import: ["": 17]>
                nms (float[1,8400,4] boxes, float[1,80,8400] scores) => (int64[?,3] kept)
                <int64[1] most = {{{rows}}}, float[1] iou = {{0.5}}, float[1] least = {{0.25}}>
                {{ kept = NonMaxSuppression (boxes, scores, most, iou, least) }}"""
            )
            onnx.save(model, path := Path(folder, "nms.onnx"))
            jobs = _in_turns(["check off", "check on"], path, repeats)
            yield {"name": f"max_detections={rows}", "jobs": jobs}
