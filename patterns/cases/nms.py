"""Test cases for NonMaxSuppression and its padded form."""

from __future__ import annotations

import dataclasses

import numpy as np

from decompose.authoring import Case, Draw, cases
from decompose.patterns.detection.nms import PADDED
from decompose.runtime.session import run_node


@cases("NonMaxSuppression", gentle=[3, 4], undefined=["nan"])
def nms_cases(d: Draw) -> Case:
    batch, classes, count = d.choice(1, 1, 2), d.integer(1, 3), d.integer(1, 6)
    if d.flag():  # a coarse lattice gives empty boxes, equal scores, and IoU on the threshold
        boxes = d.integers([batch, count, 4], 0, 3, np.float32) * d.choice(1, 100)
        scores = d.integers([batch, classes, count], -1, 3, np.float32) / 4
    else:
        boxes, scores = d.array([batch, count, 4]), d.array([batch, classes, count])
    settings: list[np.ndarray] = [
        np.array([d.choice(2**63 - 1, 3, 2, 1, 10, 0, -1)], np.int64),
        np.array([d.choice(0.5, 0.25, 0.1, 0, 1)], np.float32),
        np.array([d.choice(0, 0.25, -1, 100)], np.float32),
    ]
    del settings[d.choice(3, 3, 3, 2, 2, 1, 0) :]
    given = [d.maybe_fixed(s.reshape(()) if d.flag() else s) for s in settings]
    return d.case(boxes, scores, *given, center_point_box=d.choice(None, 0, 1))


def _padded_reference(
    *inputs: np.ndarray | None, rows: int, center_point_box: int = 0
) -> list[np.ndarray]:
    """The first rows of onnxruntime's own operator."""
    if len(inputs) > 2 and inputs[2] is not None:  # no class can fill more than all the rows
        inputs = (*inputs[:2], np.minimum(inputs[2], rows), *inputs[3:])
    kept = run_node("NonMaxSuppression", inputs, center_point_box=center_point_box)[:rows]
    return [np.pad(kept, [(0, rows - len(kept)), (0, 0)]), np.array([len(kept)], np.int64)]


@cases(PADDED, gentle=[3, 4], undefined=["nan"], reference=_padded_reference)
def padded_nms_cases(d: Draw) -> Case:
    case = nms_cases.draw(d)
    attributes = case.attributes | {"rows": d.integer(1, 8)}
    return dataclasses.replace(case, attributes=attributes, outputs=2)
