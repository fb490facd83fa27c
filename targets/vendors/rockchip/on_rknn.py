"""Rockchip's RKNN-Toolkit2, in its float16 simulator. The option is a chip."""

from __future__ import annotations

import contextlib
import importlib.metadata
import os
import re
import tempfile
from collections.abc import Iterator
from typing import IO, Any

_CHIP = "rk3588"
_LAYER = re.compile(r"\] \d+ +(\w+) +\w+ +(CPU|NPU|GPU) ")  # a row of the table of layers
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def version(chip: str) -> str:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    from rknn.api import RKNN  # noqa: F401

    return f"RKNN-Toolkit2 {importlib.metadata.version('rknn-toolkit2')}, {chip or _CHIP}"


@contextlib.contextmanager
def _output_to(log: IO[bytes]) -> Iterator[None]:
    """The compiler prints from C++."""
    saved = {stream: os.dup(stream) for stream in (1, 2)}
    try:
        for stream in saved:
            os.dup2(log.fileno(), stream)
        yield
    finally:
        for stream, copy in saved.items():
            os.dup2(copy, stream)
            os.close(copy)


def _built(model: str, chip: str, verbose: bool) -> Any:
    from rknn.api import RKNN

    os.chdir(os.path.dirname(model))  # it leaves files in the working folder
    toolkit = RKNN(verbose=verbose)
    toolkit.config(target_platform=chip or _CHIP)
    if toolkit.load_onnx(model) or toolkit.build(do_quantization=False):
        raise RuntimeError("the model does not build")
    return toolkit


def run(model: str, feeds: dict[str, Any], names: list[str], chip: str) -> list[Any]:
    try:
        toolkit = _built(model, chip, verbose=False)
        if toolkit.init_runtime():
            raise RuntimeError("the simulator does not start")
        return toolkit.inference(list(feeds.values()), data_format=["nchw"] * len(feeds))
    except ValueError as error:  # its message is a whole traceback
        raise RuntimeError(str(error).strip().splitlines()[-1]) from None
    finally:
        os.chdir(tempfile.gettempdir())


def estimate(model: str, chip: str) -> dict[str, Any]:
    with tempfile.TemporaryFile() as log:
        try:
            with _output_to(log):
                _built(model, chip, verbose=True)
        finally:
            os.chdir(tempfile.gettempdir())
        log.seek(0)
        rows = _LAYER.findall(_COLOUR.sub("", log.read().decode(errors="replace")))
    layers = [(op, place) for op, place in rows if not op.endswith("putOperator")]
    return {"layers": len(layers), "on_cpu": [op for op, place in layers if place != "NPU"]}
