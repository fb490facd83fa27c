"""RKNN-Toolkit2."""

from decompose.targets.vendors import Traits

TOOLCHAINS = {
    "rknn": Traits(
        "rknn-toolkit2",
        "npu",
        float16=True,
        drops_unit_axes=True,
        estimates="placement",
        may_hang=True,
    )
}
