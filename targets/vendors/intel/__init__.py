"""OpenVINO."""

from decompose.targets.vendors import Traits

TOOLCHAINS = {
    "openvino": Traits("openvino", "cpu"),
    "myriad": Traits("openvino==2021.4.2", "npu", float16=True, only_converts=lambda _: True),
}
