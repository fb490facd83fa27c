"""OpenVINO."""

from decompose.targets.vendors import Traits

TOOLCHAINS = {"openvino": Traits("openvino", "cpu")}
