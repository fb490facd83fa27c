"""Qualcomm's HTP backend, through the x86 emulator in onnxruntime-qnn. The option is a chip."""

from __future__ import annotations

import collections
import csv
import functools
from typing import Any

_FLOAT16_CHIP = "57"  # Snapdragon 8 Gen 3; with no chip named, the emulator computes in float32
_ESTIMATING_CHIP = "52"  # SA8255; the compiler estimates cycles for few chips


@functools.cache
def _plugin() -> Any:
    import onnxruntime
    import onnxruntime_qnn

    onnxruntime.disable_telemetry_events()
    onnxruntime.register_execution_provider_library(
        onnxruntime_qnn.EP_NAME, onnxruntime_qnn.get_library_path()
    )
    return onnxruntime_qnn


def version(chip: str) -> str:
    return f"onnxruntime-qnn {_plugin().__version__}, HTP of chip {chip or _FLOAT16_CHIP}"


def run(model: str, feeds: dict[str, Any], names: list[str], chip: str) -> list[Any]:
    return _session(model, soc_model=chip or _FLOAT16_CHIP).run(names, feeds)


def estimate(model: str, chip: str) -> dict[str, Any]:
    """Compiling is enough. The profile is written when the session ends."""
    path = f"{model}.csv"
    _session(
        model,
        soc_model=chip or _ESTIMATING_CHIP,
        profiling_level="detailed",
        profiling_file_path=path,
    )
    with open(path, newline="") as profile:
        events = [(row["Event Identifier"], row["Time"]) for row in csv.DictReader(profile)]
    cycles, unpriced = (
        [int(number) for event, number in events if event.startswith(name)]
        for name in ("Simulated (Accelerator exec cycles)", "Missing Ops")
    )
    if not cycles:
        raise RuntimeError(f"the compiler gives no estimate for chip {chip or _ESTIMATING_CHIP}")
    return {"cycles": sum(cycles), "unpriced": sum(unpriced)}


def _session(model: str, **settings: str) -> Any:
    import onnxruntime

    plugin, options = _plugin(), onnxruntime.SessionOptions()
    # The backend is to see the nodes as they are written.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    settings |= {"backend_path": plugin.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    devices = [d for d in onnxruntime.get_ep_devices() if d.ep_name == plugin.EP_NAME]
    options.add_provider_for_devices(devices, settings)
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    left = [
        node
        for part in session.get_provider_graph_assignment_info()
        if part.ep_name != plugin.EP_NAME
        for node in part.get_nodes()
    ]
    if left:
        counts = collections.Counter(node.op_type for node in left)
        listed = ", ".join(f"{count} {op}" for op, count in counts.most_common())
        raise RuntimeError(f"the NPU leaves {listed} to the CPU")
    return session
