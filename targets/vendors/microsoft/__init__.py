"""onnxruntime and its providers."""

from decompose.targets.vendors import Traits

TOOLCHAINS = {"onnxruntime": Traits("onnxruntime", "cpu")}
