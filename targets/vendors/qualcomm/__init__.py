"""SNPE, and the HTP behind it."""

from decompose.targets.vendors import Traits

TOOLCHAINS = {"htp": Traits("onnxruntime-qnn", "npu", float16=True, estimates="cycles")}
