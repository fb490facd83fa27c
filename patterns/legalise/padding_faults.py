"""Pads that a compiler merges into a neighbour, and then gets wrong."""

from __future__ import annotations

from typing import Any

import numpy as np

from decompose.authoring import Case, Draw, Purpose, Site, Tensor, pattern
from decompose.ir.op_info import Trait, has


def _padded(d: Draw) -> Case:
    before, w = 2 * ("Conv" in d.op), d.array([2, 2, 2, 2])
    pads = [0, 0, before, 0, 0, 0, d.integer(1, 2), 1]
    return d.graph(
        lambda b, x: b.Conv(b.Pad(x, pads), w) if before else b.Pad(x, pads), d.array([1, 2, 3, 3])
    )


@pattern("Pad(x, pads, value=None)", purpose=Purpose.FAULT, draw=_padded)
def padded_end_masked(b: Site, x: Tensor, pads: Tensor, value: Tensor | None) -> Tensor:
    """the columns added to an image that no Conv gave would be stale memory."""
    before, after = pads.value.reshape(2, -1)
    b.only_if(x.rank >= 3 and after[-1] > 0 and not before.any() and x.dtype.kind == "f")
    source = x
    while (step := b.maybe_source(source)) and has(step.op, Trait.ELEMENTWISE):
        source = next(own for own in step.inputs if not own.is_constant)
    b.only_if(not step or step.op != "Conv")
    is_data, padded = np.arange(b.result.size(-1)) < x.size(-1), b.again(b.root)
    if value is None or not value.value.any():
        return padded * is_data.astype(x.dtype)
    return b.Where(is_data, padded, value)


@pattern("Conv(y := Pad(_, pads, *_), w, *_, **conv)", purpose=Purpose.FAULT, draw=_padded)
def wide_pad_apart_from_conv(b: Site, y: Tensor, pads: Tensor, w: Tensor, **conv: Any) -> Tensor:
    """a window that lies wholly in the padding would give garbage."""
    b.only_if(pads.size(0) == 2 * y.rank)
    before = pads.value[2 : y.rank] + np.array(conv.get("pads", (0,) * y.rank))[: y.rank - 2]
    b.only_if(np.any(before > (np.array(w.shape[2:]) - 1) * conv.get("dilations", 1)))
    return b.again(b.root, b.Max(y, y))
