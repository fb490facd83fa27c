"""Generators of custom operators.

Each `for_*.py` defines `generate(extension) -> (the adjusted model, a Package of files)`.
"""

VENDORS = ("snpe", "openvino", "huawei")
