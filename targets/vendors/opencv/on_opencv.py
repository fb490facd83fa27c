"""OpenCV's dnn module, on the CPU."""

from __future__ import annotations

from typing import Any


def version(option: str) -> str:
    import cv2

    return f"OpenCV {cv2.__version__}"


def run(model: str, feeds: dict[str, Any], names: list[str], option: str) -> list[Any]:
    import cv2

    net = cv2.dnn.readNetFromONNX(model)
    for name, array in feeds.items():
        # A bare array of rank 3 would be read as an image with channels.
        net.setInput(cv2.Mat(array, wrap_channels=False), name)
    return list(net.forward(names))
