"""Print the `[on_cpu]` table of targets/rknn.toml: python benchmarks/rknn_placement.py

Each operator is compiled alone, in its usual form, and counts as on the CPU if any layer is.
"""

from __future__ import annotations

import contextlib
import random
import textwrap

import numpy as np
import onnx

from decompose.errors import DecomposeError
from decompose.ir import schema
from decompose.ir.drawing import Case, Draw, Fixed
from decompose.ir.op_info import Trait, has, info_of
from decompose.patterns.cases.typical import TYPICAL
from decompose.runtime.child import Refused
from decompose.runtime.toolchain import Toolchain
from decompose.targets.target import Rules
from decompose.testing.case_models import model_of
from decompose.tools.probe.probes import at_opset

CHIPS = ("rk3562", "rk3566", "rk3576", "rk3588")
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


def main() -> None:
    cases = {op: case for op in sorted(Rules("rknn").limits) if (case := usual(op))}
    models = {op: at_opset(model_of(op, case)[0].model, 17) for op, case in cases.items()}
    for chip in CHIPS:
        on_cpu = []
        with Toolchain(f"rknn:{chip}") as toolchain:
            for op, model in models.items():
                with contextlib.suppress(Refused, DecomposeError):
                    typed = model and onnx.shape_inference.infer_shapes(model)
                    if typed and set(toolchain.estimate(typed).on_cpu) - {"Reshape", "Transpose"}:
                        on_cpu.append(op)
        names = textwrap.fill(" ".join(f'"{op}",' for op in on_cpu), 96)
        print(f"{chip} = [\n{textwrap.indent(names, '    ')}\n]")
    print(f"# Of {len(models)} operators.")


if __name__ == "__main__":
    main()
