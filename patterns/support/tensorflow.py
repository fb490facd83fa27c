"""What the definitions of TensorFlow's operators share.

A node of a GraphDef arrives as 'tensorflow::Op'. Its first pattern defines it by ONNX operators,
which is also how its shape is inferred; a later one may give an older TensorFlow operator.
Attributes that are absent take TensorFlow's defaults, so patterns state those.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from decompose.authoring import Builder, Case, Cases, Draw, Fixed, Tensor, cases


def tf(names: str) -> list[str]:
    return [f"tensorflow::{name}" for name in names.split()]


def name_of(op: str) -> str:
    return op.rpartition("::")[2]


def defined(
    names: str, draw: Callable[[Draw], Case], reference: Callable[..., Any], **options: Any
) -> Cases:
    """Test cases with their answers in numpy, which the tests hold against TensorFlow."""
    return cases(*tf(names), reference=reference, **options)(draw)


def whole(values: Any) -> Fixed:
    return Fixed(np.array(values, np.int32))


def older(b: Builder, name: str, like: Tensor, *inputs: Tensor, **attributes: Any) -> Tensor:
    """Another TensorFlow operator, whose result has the type of `like`."""
    result = b.emit(tf(name)[0], *inputs, **attributes)
    result.element = like.dtype
    return result
