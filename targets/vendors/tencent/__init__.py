"""ncnn."""

from decompose.targets.vendors import Traits

TOOLCHAINS = {"ncnn": Traits("ncnn pnnx", "cpu", drops_unit_axes=True)}
