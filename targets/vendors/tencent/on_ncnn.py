"""ncnn on the CPU, in float32, after conversion by pnnx."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import os
import re
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

_NO_BATCH_AXIS = 233  # as ncnn writes it
_CRASHES = 0xC0000000  # Windows tells one by a status from here on


def _converter() -> Path:
    """Found without importing pnnx, whose Python half needs PyTorch."""
    package = importlib.util.find_spec("pnnx")
    if package is None or package.origin is None:
        raise ModuleNotFoundError("No module named 'pnnx'")
    return Path(package.origin).with_name("pnnx.exe" if os.name == "nt" else "pnnx")


def version(option: str) -> str:
    import ncnn

    _converter()
    return f"ncnn {ncnn.__version__}, pnnx {importlib.metadata.version('pnnx')}"


def _convert(model: Path) -> str:
    """Returns the sample script that pnnx writes: nothing else says which axes are batches."""
    command = [str(_converter()), model.name, "fp16=0"]
    done = subprocess.run(command, cwd=model.parent, stdin=subprocess.DEVNULL, capture_output=True)
    said = done.stderr.decode(errors="replace")
    if done.returncode:
        kind = ChildProcessError if not 0 <= done.returncode < _CRASHES else RuntimeError
        raise kind(f"pnnx ended with exit status {done.returncode}: {said[-200:]}")
    # pnnx goes on after these, and writes a model that computes something else.
    if complaint := re.search(r".*(unsupported|not supported).*", said, re.IGNORECASE):
        raise RuntimeError(f"pnnx: {complaint[0]}")
    return model.with_name(f"{model.stem}_ncnn.py").read_text()


def _batch_axis(script: str, blob: str) -> int:
    found = re.search(rf"\b{blob}\.numpy\((?:\), )?batch_index=(\d+)", script)
    return int(found[1]) if found else _NO_BATCH_AXIS


def run(model: str, feeds: dict[str, Any], names: list[str], option: str) -> list[Any]:
    import ncnn

    for name, array in feeds.items():
        if array.dtype != np.float32:
            raise TypeError(f"ncnn takes inputs of float32, and {name!r} is {array.dtype}")
    path = Path(model)
    script, layers = _convert(path), path.with_suffix(".ncnn.param")
    with ncnn.Net() as net:
        net.opt.use_vulkan_compute = net.opt.use_bf16_storage = False
        net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
        if net.load_param(str(layers)) or net.load_model(str(path.with_suffix(".ncnn.bin"))):
            kinds = {line.split()[0] for line in layers.read_text().splitlines()[2:]}
            raise RuntimeError(f"ncnn cannot load the layers {', '.join(sorted(kinds))}")
        with net.create_extractor() as extractor:
            for index, array in enumerate(feeds.values()):
                axis, dense = _batch_axis(script, f"in{index}"), np.ascontiguousarray(array)
                extractor.input(f"in{index}", ncnn.Mat(dense, batch_index=axis).clone())
            return [_extracted(extractor, script, f"out{index}") for index in range(len(names))]


def _extracted(extractor: Any, script: str, blob: str) -> Any:
    status, result = extractor.extract(blob)
    if status or result.empty():
        raise RuntimeError(f"ncnn gives no {blob} (status {status})")
    return np.array(result.numpy(batch_index=_batch_axis(script, blob)))
