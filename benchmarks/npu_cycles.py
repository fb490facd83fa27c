"""Single operators by the HTP's compiler.

`rows` has each one fused, and decomposed for `snpe` without it. `python benchmarks/npu_cycles.py`
prints how often the target's costs pick the plan that the compiler estimates to be the cheapest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from on_npus import estimate

import decompose
from decompose.ir.drawing import Case, Fixed
from decompose.options import progress_bar
from decompose.runtime.toolchain import Toolchain
from decompose.targets.target import Rules
from decompose.testing.case_models import model_of
from decompose.tools.probe.pricing import races
from decompose.tools.probe.probes import at_opset

METHOD = "Thousands of cycles, with the operators that have no price in brackets"
_UNSEEN_SEED, _DRAWS, _TIE = 1, 2, 1.05  # the costs were fitted with seed 0


def zeros(*shape: int) -> np.ndarray:
    return np.zeros(shape, np.float32)


def stored(*values: float, dtype: type = np.int64) -> Fixed:
    return Fixed(np.array(values, dtype))


IMAGE, TOKENS = zeros(1, 64, 32, 32), zeros(1, 196, 384)
GAINS = {size: Fixed(np.linspace(1, 2, size, dtype=np.float32)) for size in (64, 384)}
CASES = [
    ("GridSample", Case([IMAGE, zeros(1, 32, 32, 2)], {})),
    ("GridSample", Case([zeros(1, 3, 128, 128), zeros(1, 128, 128, 2)], {})),
    ("GridSample", Case([zeros(8, 32, 20, 20), zeros(8, 100, 4, 2)], {})),
    *((op, Case([IMAGE], {})) for op in ("LeakyRelu", "Elu", "HardSwish", "Softplus")),
    *((op, Case([TOKENS], {})) for op in ("Gelu", "Softmax", "LogSoftmax")),
    ("LayerNormalization", Case([TOKENS, GAINS[384], GAINS[384]], {})),
    ("InstanceNormalization", Case([IMAGE, GAINS[64], GAINS[64]], {})),
    ("Resize", Case([IMAGE, None, stored(1, 1, 2, 2, dtype=np.float32)], {"mode": "linear"})),
    ("DepthToSpace", Case([IMAGE], {"blocksize": 2})),
    ("MaxPool", Case([IMAGE], {"kernel_shape": (3, 3)})),
    ("AveragePool", Case([IMAGE], {"kernel_shape": (3, 3)})),
    ("Gather", Case([TOKENS, np.zeros(100, np.int32)], {"axis": 1})),
    ("GatherElements", Case([TOKENS, np.zeros((1, 196, 8), np.int32)], {"axis": 2})),
    ("CumSum", Case([TOKENS, Fixed(np.array(1))], {})),
]


def _row(op: str, case: Case, htp: Toolchain) -> dict[str, Any]:
    model, feeds = model_of(op, case)
    fused = onnx.shape_inference.infer_shapes(at_opset(model.model, 20) or model.model)
    target = decompose.Target.load("snpe").without(op, *["PRelu"] * (op == "LeakyRelu"))
    lowered = decompose.rewrite(fused, target, verify=False)
    return {
        "name": f"{op} [{','.join(map(str, feeds['x0'].shape))}]",
        "fused": estimate(htp, lambda: fused),
        "decomposed": estimate(htp, lambda: lowered),
    }


def rows() -> Iterator[dict[str, Any]]:
    with Toolchain("htp") as htp:
        yield from (_row(op, case, htp) for op, case in CASES)


def picks(toolchain: Toolchain) -> None:
    regrets = []
    for _, plans in races(toolchain, Rules("snpe"), _DRAWS, _UNSEEN_SEED, progress_bar):
        if len(rivals := [plan for plan in plans if plan.pattern and plan.cycles]) > 1:
            picked = min(rivals, key=lambda plan: plan.predicted)
            regrets.append(picked.cycles / min(plan.cycles for plan in rivals))
    mean = math.prod(regrets) ** (1 / len(regrets))
    hits = sum(regret <= _TIE for regret in regrets)
    print(f"{hits} of {len(regrets)} picks within 5%; mean {mean:.2f}, worst {max(regrets):.1f}")


if __name__ == "__main__":
    with Toolchain("htp") as htp:
        picks(htp)
