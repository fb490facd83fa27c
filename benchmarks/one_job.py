"""One job on one model in a fresh process, which prints its processor time and peak memory.

python benchmarks/one_job.py JOB MODEL OUTPUT

Importing the job's tools counts towards its memory, and not towards its time.
"""

from __future__ import annotations

import contextlib
import importlib
import io
import json
import resource
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path

Job = Callable[[str, str], object]


def _decompose(*flags: str) -> Job:
    from decompose.cli.main import main

    def job(model: str, output: str) -> None:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            status = main(["rewrite", model, "-t", "core", "-o", output, "--json", *flags])
        # What could not be checked is only a warning, and would pass for a fast check.
        if status or json.loads(printed.getvalue())["warnings"]:
            raise SystemExit(printed.getvalue())

    return job


def _library() -> Job:
    import decompose

    return lambda model, output: decompose.rewrite(
        model, "core", verify=False, partial=True, output=output
    )


def _detector(verify: bool) -> Job:
    import onnx

    import decompose
    from decompose.runtime import session

    def job(model: str, output: str) -> None:
        rows = onnx.numpy_helper.to_array(onnx.load(model).graph.initializer[0]).item()
        decompose.rewrite(model, "snpe", max_detections=rows, verify=verify, output=output)
        if verify:
            session._engines().child.stop()  # its time and memory count once it has ended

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


def _import() -> Job:
    importlib.import_module("onnx")
    return lambda *_: importlib.import_module("decompose")


JOBS: dict[str, Callable[[], Job]] = {
    "decompose": _library,
    "command": lambda: _decompose("--no-verify"),
    "command, checked": _decompose,
    "check off": lambda: _detector(verify=False),
    "check on": lambda: _detector(verify=True),
    "graphsurgeon": _graphsurgeon,
    "onnxsim": lambda: _peer("onnxsim"),
    "onnxslim": lambda: _peer("onnxslim"),
    "import": _import,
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
    seconds, child = time.process_time() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    seconds += child.ru_utime + child.ru_stime
    print(json.dumps({"seconds": seconds, "bytes": max(_peak_bytes(), child.ru_maxrss * 1024)}))
