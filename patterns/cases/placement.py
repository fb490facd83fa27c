"""Each operator in one usual form, to ask a compiler where it would run it."""

from __future__ import annotations

import random

import numpy as np
import onnx

from decompose.authoring import Case, Draw, Fixed
from decompose.ir import schema
from decompose.ir.op_info import Trait, has, info_of
from decompose.patterns.cases.typical import TYPICAL

IMAGE = np.ones((1, 16, 8, 8), np.float32)
FLAGS, CHANNELS = IMAGE > 0, Fixed(np.array([1]))
OWN = {
    "And": Case([FLAGS, FLAGS], {}),
    "ArgMax": Case([IMAGE], {"axis": 1}),
    "ArgMin": Case([IMAGE], {"axis": 1}),
    "Cast": Case([IMAGE], {"to": onnx.TensorProto.INT32}),
    "Gather": Case([IMAGE, np.zeros(4, np.int64)], {"axis": 1}),
    "GatherElements": Case([IMAGE, IMAGE.astype(np.int64)], {"axis": 1}),
    "LogSoftmax": Case([IMAGE], {"axis": 1}),
    "Mod": Case([IMAGE, IMAGE], {"fmod": 1}),
    "Not": Case([FLAGS], {}),
    "Softmax": Case([IMAGE], {"axis": 1}),
    "TopK": Case([IMAGE, Fixed(np.array([2]))], {}, 2),
    "Where": Case([FLAGS, IMAGE, IMAGE], {}),
}


def usual(op: str) -> Case | None:
    definition = schema.schema_of(op)
    if op in OWN or definition is None:
        return OWN.get(op)
    if op.startswith("Reduce"):
        return Case([IMAGE, CHANNELS], {})
    if has(op, Trait.ELEMENTWISE) and op != "PRelu":
        return Case([IMAGE] * (2 if info_of(op).copies else definition.min_input), {})
    return TYPICAL[op](Draw(op, random.Random(0).randint)) if op in TYPICAL else None
