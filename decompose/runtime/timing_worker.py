"""The service that times models. See `server.py`."""

from __future__ import annotations

import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime

Entry = tuple[str, dict[str, Any]]  # a model's path, and its inputs
_LEVELS = {
    "off": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "all": "ORT_ENABLE_ALL",
}
_MOST_RUNS = 2000


def _session(entry: Entry, setup: dict[str, Any], profile: str | None = None) -> Any:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    level = getattr(onnxruntime.GraphOptimizationLevel, _LEVELS[setup["optimisation"]])
    options.graph_optimization_level = level
    options.log_severity_level, options.intra_op_num_threads = 4, setup["threads"]
    # Otherwise one model's idle threads take the cores from the next model's run.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if profile:
        options.enable_profiling, options.profile_file_prefix = True, profile
    provider = setup["provider"]
    session = onnxruntime.InferenceSession(entry[0], options, [provider], enable_fallback=False)
    if provider not in session.get_providers():
        raise RuntimeError(f"{provider} did not start")
    return session


def race(setup: dict[str, Any], *entries: Entry) -> list[list[float]]:
    """The seconds of each run. The models take turns."""
    clock = time.process_time if setup["clock"] == "cpu" else time.perf_counter
    lanes = [(_session(entry, setup), entry[1], list[float]()) for entry in entries]
    times = [seconds for _, _, seconds in lanes]
    for _ in range(setup["warmup"]):
        for session, feeds, _ in lanes:
            session.run(None, feeds)
    end = clock() + setup["seconds"]
    while len(times[0]) < setup["runs"] or (clock() < end and len(times[0]) < _MOST_RUNS):
        for session, feeds, seconds in lanes:
            session.run(None, feeds)  # brings this model back into the cache
            start = clock()
            session.run(None, feeds)
            seconds.append(clock() - start)
    return times


def kernels(setup: dict[str, Any], entry: Entry) -> list[tuple[str, str]]:
    """The operator and the provider of each node that really ran."""
    with tempfile.TemporaryDirectory() as folder:
        session = _session(entry, setup, os.path.join(folder, "profile"))
        session.run(None, entry[1])
        events = json.loads(Path(session.end_profiling()).read_text(errors="replace"))
    ran = {e["name"]: e["args"] for e in events if e["name"].endswith("_kernel_time")}
    return [(about["op_name"], about["provider"]) for about in ran.values()]


def memory(setup: dict[str, Any], entry: Entry) -> list[int]:
    """The bytes that loading and running add at their peak, or nothing without Linux's /proc."""
    try:
        Path("/proc/self/clear_refs").write_text("5")  # forgets this process's earlier peak
    except OSError:
        return []
    before, session = _peak(), _session(entry, setup)
    for _ in range(2):  # the second run allocates by the plan that the first one made
        session.run(None, entry[1])
    return [_peak() - before]


def _peak() -> int:
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def service() -> Callable[[Any], Any]:
    jobs: dict[str, Any] = {job.__name__: job for job in (race, kernels, memory)}
    return lambda request: jobs[request[0]](*request[1:])
