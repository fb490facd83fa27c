"""OpenCV's dnn module."""

from decompose.targets.vendors import Traits

TOOLCHAINS = {"opencv": Traits("opencv-python-headless", "cpu")}
