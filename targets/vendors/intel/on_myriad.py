"""The Myriad X compiler of OpenVINO 2021.4.2. It tells only whether a model builds."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

_NO_STICK = "Can not create infer request"


def version(option: str) -> str:
    from openvino.inference_engine import IECore, get_version

    IECore().get_versions("MYRIAD")  # fails without the plugin, or without libusb
    return f"the Myriad compiler of OpenVINO {get_version()}"


def run(model: str, feeds: dict[str, Any], names: list[str], option: str) -> None:
    from openvino.inference_engine import IECore

    core = IECore()
    with tempfile.TemporaryDirectory() as cache:
        core.set_config({"CACHE_DIR": cache}, "")  # the blob lands there before a stick is sought
        try:
            network = core.read_network(model)
            core.load_network(network, "MYRIAD", {"VPU_MYRIAD_PLATFORM": "VPU_MYRIAD_2480"})
        except RuntimeError as error:
            if _NO_STICK not in str(error):
                raise
        if not any(Path(cache).glob("*.blob")):
            raise RuntimeError("the compiler wrote no blob")
