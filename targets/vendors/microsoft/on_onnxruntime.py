"""One provider of onnxruntime, with no fallback to the CPU. The option is the provider."""

from __future__ import annotations

from typing import Any

_CPU = "CPUExecutionProvider"


def _provider(wanted: str) -> str:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    available = onnxruntime.get_available_providers()
    for name in available:
        if (wanted or _CPU).lower() in (name.lower(), name.lower().split("execution")[0]):
            return str(name)
    raise RuntimeError(f"onnxruntime has no provider {wanted!r}, only {', '.join(available)}")


def version(provider: str) -> str:
    import onnxruntime

    return f"onnxruntime {onnxruntime.__version__}, {_provider(provider)}"


def run(model: str, feeds: dict[str, Any], names: list[str], provider: str) -> list[Any]:
    import onnxruntime

    provider, options = _provider(provider), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    if provider != _CPU:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = onnxruntime.InferenceSession(model, options, [provider], enable_fallback=False)
    return session.run(names, feeds)
