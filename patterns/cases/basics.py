"""Fixed nodes that any toolchain should take, for finding its opset and its ranks."""

from __future__ import annotations

import numpy as np

from decompose.authoring import Case, Fixed

COMMON_FUNCTIONS = ("Exp", "Log", "Relu", "Sigmoid", "Tanh")


def ramp(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.cos(np.arange(np.prod(shape))).reshape(shape).astype(dtype)


def basics(batch: int = 1) -> list[tuple[str, Case]]:
    """Nodes that every model has, among them those whose form changes with the opset."""
    image, axis = ramp(batch, 2, 4, 4), Fixed(np.array([2]))
    return [
        ("Add", Case([image, image], {})),
        ("Relu", Case([image], {})),
        ("Conv", Case([image, Fixed(ramp(3, 2, 3, 3))], {})),
        ("AveragePool", Case([image], {"kernel_shape": (2, 2)})),
        ("Reshape", Case([image, Fixed(np.array([batch, 2, 16]))], {})),
        ("Softmax", Case([image], {"axis": -1})),
        ("ReduceMax", Case([image, axis], {})),
        ("ReduceSum", Case([image, axis], {})),
        ("Pad", Case([image, Fixed(np.array([0, 0, 1, 1] * 2))], {})),
        ("Split", Case([image, Fixed(np.array([1, 3]))], {"axis": 2}, 2)),
        ("Unsqueeze", Case([image[0], axis], {})),
    ]
