"""DequantizePacked."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from onnx import helper

from decompose.authoring import Builder, Case, Draw, Fixed, Remedy, Tensor, cases, dtypes, pattern
from decompose.patterns.support.gguf_blocks import LAYOUTS, Blocks


@cases("DequantizePacked")
def packed_cases(d: Draw) -> Case:
    name, rows, columns = d.choice(*LAYOUTS), d.integer(0, 3), d.integer(1, 2)
    return d.case(
        d.integers([rows * columns * LAYOUTS[name].nbytes], 0, 255, np.uint8),
        format=name,
        shape=[rows, columns * LAYOUTS[name].values],
        output_dtype=dtypes.to_code(d.float_type()),
    )


def codebook_cases(d: Draw) -> Case:
    name, nbytes = d.choice(("gguf:iq2_xxs", 66), ("gguf:iq3_s", 110), ("gguf:iq1_m", 56))
    return d.case(Fixed(d.integers([nbytes], 0, 255, np.uint8)), format=name, shape=[1, 256])


@pattern("DequantizePacked", draw=codebook_cases)
def packed_weights_as_constant(
    b: Builder, x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int
) -> Tensor:
    """The weights, decoded ahead of time"""
    from onnx.reference import ReferenceEvaluator

    payload = x.value
    b.reserve(nbytes=4 * math.prod(shape))
    attributes = {"format": format, "shape": shape, "output_dtype": output_dtype}
    node = helper.make_node(b.op, ["x"], ["y"], **attributes)  # type: ignore[arg-type]
    with np.errstate(all="ignore"):
        (weights,) = ReferenceEvaluator(node).run(None, {"x": payload})
    return b.constant(weights)


@pattern("DequantizePacked")
def packed_weights_by_tables(
    b: Builder, x: Tensor, *, format: str, shape: Sequence[int], output_dtype: int
) -> Tensor:
    """scale * code + minimum for each block, with the fields looked up byte by byte"""
    dtype = dtypes.from_code(output_dtype)
    if not math.prod(shape):
        return b.constant(np.zeros(shape, dtype))
    b.require(format in LAYOUTS, f"{format} is decoded only from a constant", Remedy.CONSTANTS)
    layout = LAYOUTS[format]
    rows = x.cast(np.int32).reshape(math.prod(shape) // layout.values, layout.nbytes)
    return layout.decode(Blocks(b, rows)).reshape(*shape).cast(dtype)
