"""The rewriter's own time and memory, beside a round trip through graphsurgeon."""

from __future__ import annotations

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import peers
from onnx import TensorProto, helper, numpy_helper
from published import locate

_PAIR = ("decompose", "graphsurgeon")
_LAYERS = 40
# pip compiles what it installs, so a checkout may keep its bytecode too.
_AS_INSTALLED = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}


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


def layers(megabytes: float, path: Path) -> Path:
    """MatMul and Softsign in turn, with one Erf in the middle for `split` to cut at."""
    nodes, weights, random = [], [], np.random.default_rng(0)
    width = round((megabytes * 1e6 / 4 / _LAYERS) ** 0.5)
    for i in range(_LAYERS):
        matrix = random.standard_normal((width, width), np.float32) * np.float32(2 / width**0.5)
        weights.append(numpy_helper.from_array(matrix, f"w{i}"))
        nodes.append(helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"p{i}"]))
        op = "Erf" if i == _LAYERS // 2 else "Softsign"
        nodes.append(helper.make_node(op, [f"p{i}"], [f"t{i + 1}"]))
    onnx.save(_model(nodes, [1, width], weights), path)
    return path


def _resident_bytes(pid: int | str) -> int:
    """Of a process and all its children, where Linux's /proc tells."""
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:
        return 0
    return pages * resource.getpagesize() + sum(map(_resident_bytes, " ".join(lists).split()))


def _once(job: str, model: Path) -> dict[str, float] | None:
    with tempfile.TemporaryDirectory() as folder:
        script, output = Path(__file__).with_name("one_job.py"), Path(folder, "out.onnx")
        command, peak = [sys.executable, script, job, model, output], 0
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=_AS_INSTALLED) as process:
            while process.poll() is None:
                peak = max(peak, _resident_bytes(process.pid))
                time.sleep(0.01)
            printed = process.communicate()[0]
    if process.returncode:
        return None
    found = json.loads(printed.splitlines()[-1])
    return found | {"bytes": max(peak, found["bytes"])}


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


def weights_cost(repeats: int) -> Iterator[dict[str, Any]]:
    jobs = ["analyze", "rewrite, verify=False", "rewrite", "rewrite, report=", "split"]
    with tempfile.TemporaryDirectory() as folder:
        for megabytes in (50, 500):
            model = layers(megabytes, Path(folder, "layers.onnx"))
            found = _in_turns(["graphsurgeon", *jobs], model, repeats)
            yield {"name": f"{megabytes} MB", "bytes": model.stat().st_size, "jobs": found}


def start_cost(repeats: int) -> Iterator[dict[str, Any]]:
    """Whole processes, the interpreter's own start included."""

    def seconds(arguments: list[str]) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.check_output([sys.executable, *arguments], env=_AS_INSTALLED)
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2])

    with tempfile.TemporaryDirectory() as folder:
        model = str(layers(0.01, Path(folder, "small.onnx")))
        first = f"import decompose; decompose.rewrite({model!r}, 'snpe', verify=False)"
        commands = {
            "import onnx": ["-c", "import onnx"],
            "import onnx, decompose": ["-c", "import onnx, decompose"],
            "from decompose import rewrite": ["-c", "from decompose import rewrite"],
            "decompose --help": ["-m", "decompose", "--help"],
            "decompose check small.onnx -t snpe": ["-m", "decompose", "check", model, "-t", "snpe"],
            "decompose.rewrite(small, 'snpe', verify=False)": ["-c", first],
        }
        rounds = [[*map(seconds, commands.values())] for _ in range(3 * repeats)]
    for name, times in zip(commands, zip(*rounds)):
        yield {"name": name, "seconds": statistics.median(times)}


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
