"""Finding the operators that a compiler leaves to the CPU."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import onnx

from decompose.ir.op_info import Trait, has
from decompose.options import Progress
from decompose.patterns.cases.placement import usual
from decompose.runtime.child import Refused
from decompose.runtime.toolchain import Toolchain
from decompose.targets.target import Rules
from decompose.testing.case_models import model_of
from decompose.tools.probe.probes import at_opset

_OPSET = 17


def on_cpu(toolchain: Toolchain, rules: Rules, progress: Progress) -> Iterator[str]:
    """Each is compiled alone. The changes of layout around a lone node are not held against it."""
    for op in progress(sorted(rules.limits), "placing"):
        model = (case := usual(op)) and at_opset(model_of(op, case)[0].model, _OPSET)
        if isinstance(model, onnx.ModelProto):
            with contextlib.suppress(Refused):
                layers = toolchain.estimate(onnx.shape_inference.infer_shapes(model)).on_cpu
                if any(kind == op or not has(kind, Trait.MOVES) for kind in layers):
                    yield op
