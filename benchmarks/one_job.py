"""One job on one model in a fresh process, which prints its processor time and peak memory.

python benchmarks/one_job.py JOB MODEL OUTPUT

Importing the job's tools counts towards its memory, and not towards its time.
"""

from __future__ import annotations

import importlib
import json
import resource
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

Job = Callable[[str, str], object]


def _library(call: str, target: str, writes: bool = True, **options: object) -> Job:
    import decompose

    function = getattr(decompose, call)
    return lambda model, output: function(
        model, target, **options, **{"output": output} if writes else {}
    )


def _reported() -> Job:
    from decompose import rewrite

    return lambda model, output: rewrite(
        model, "snpe", strict=True, output=output, report=f"{output}.html"
    )


def _detector(verify: bool) -> Job:
    import onnx

    from decompose import rewrite

    def job(model: str, output: str) -> None:
        rows = onnx.numpy_helper.to_array(onnx.load(model).graph.initializer[0]).item()
        rewrite(model, "snpe", max_detections=rows, verify=verify, output=output)

    return job


def _graphsurgeon() -> Job:
    import onnx
    import onnx_graphsurgeon as gs

    return lambda model, output: onnx.save(gs.export_onnx(gs.import_onnx(onnx.load(model))), output)


def _peer(name: str) -> Job:
    import onnx
    import peers

    importlib.import_module(name)
    return lambda model, output: onnx.save(peers.installed()[name](onnx.load(model)), output)


JOBS: dict[str, Callable[[], Job]] = {
    "decompose": lambda: _library("rewrite", "core", verify=False, partial=True),
    # What could not be checked is only a warning, and without `strict` would pass for a fast check.
    "rewrite": lambda: _library("rewrite", "snpe", strict=True),
    "rewrite, verify=False": lambda: _library("rewrite", "snpe", verify=False),
    "rewrite, report=": _reported,
    "analyze": lambda: _library("analyze", "snpe", writes=False),
    "split": lambda: _library("split", "snpe", strict=True, keep=["Erf"]),
    "check off": lambda: _detector(verify=False),
    "check on": lambda: _detector(verify=True),
    "graphsurgeon": _graphsurgeon,
    "onnxsim": lambda: _peer("onnxsim"),
    "onnxslim": lambda: _peer("onnxslim"),
}


def _peak_bytes() -> int:
    """Linux's ru_maxrss starts at the parent's peak, so there /proc is read instead."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job, start = JOBS[sys.argv[1]](), time.process_time()
    job(*sys.argv[2:])
    if session := sys.modules.get("decompose.runtime.session"):
        for engines in vars(session._local).values():
            engines.child.stop()  # its time counts once it has ended
    seconds, child = time.process_time() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds += child.ru_utime + child.ru_stime
    print(json.dumps({"seconds": seconds, "bytes": _peak_bytes()}))
