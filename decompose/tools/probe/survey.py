"""What holds for a whole toolchain: its opsets, its ranks, open sizes and its arithmetic."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from decompose.device.verdicts import Judge, Outcome, Trial, Verdict
from decompose.errors import DecomposeError
from decompose.ir import installed
from decompose.ir.drawing import Case, Fixed
from decompose.patterns.cases.basics import COMMON_FUNCTIONS, basics, ramp
from decompose.runtime.child import Refused
from decompose.targets.faults import WrongValues
from decompose.targets.files import Facts
from decompose.testing.case_models import model_of
from decompose.tools.probe.drawn import with_reference
from decompose.tools.probe.probes import at_opset

_OPSETS = (9, 11, 13, 17, 18, 19, 21, 23)
_USUAL_OLDEST = 11
_HIGHEST_RANK = 8
_ARITHMETIC = "Add", "Div"  # the other operators are not asked


def survey(judge: Judge, max_opset: int | None) -> Facts:
    opset = max_opset or _best_opset(judge)
    fixed, left_open = (_passed(judge, opset, 2, dynamic) for dynamic in (False, True))
    if not _passed(judge, opset):
        verdict = _ask(judge, *basics()[0], opset)
        raise DecomposeError(
            f"the toolchain gets not even Add right ({verdict.outcome}: {verdict.detail})"
        )
    stored = Fixed(ramp(3))
    nothing = "Identity", Case([Fixed(ramp(2, 0))], {})
    return Facts(
        min_opset=min(opset, _USUAL_OLDEST),
        max_opset=opset,
        max_rank=_max_rank(judge, opset),
        static_shapes=left_open < fixed,
        empty_outputs=_ask(judge, "Relu", Case([ramp(2, 0)], {}), opset).right,
        stored_outputs=_ask(judge, "Identity", Case([stored], {}), opset).right
        or not _ask(judge, "Max", Case([stored, stored], {}), opset).right,
        stored_empty_outputs=_ask(judge, *nothing, opset).right,
        device=judge.traits.device or None,
        computes_in_float16=judge.traits.float16,
        **_integers(judge, opset),
        **_floats(judge, opset),
    )


def _trial(op: str, case: Case, opset: int, dynamic: bool = False) -> Trial | None:
    document, feeds = model_of(op, case, [0] * dynamic)
    model = at_opset(document.model, opset)
    return None if model is None else with_reference(model, feeds)


def _ask(judge: Judge, op: str, case: Case, opset: int, dynamic: bool = False) -> Verdict:
    trial = _trial(op, case, opset, dynamic)
    return Verdict(Outcome.REFUSED, "no such node") if trial is None else judge(trial)


def _passed(judge: Judge, opset: int, batch: int = 1, dynamic: bool = False) -> int:
    return sum(_ask(judge, op, case, opset, dynamic).right for op, case in basics(batch))


def _best_opset(judge: Judge) -> int:
    """The newest of those at which the most basics work: a toolchain seldom states its limit."""
    opsets = [opset for opset in _OPSETS if opset <= installed.newest_runnable_opset()]
    return max(reversed(opsets), key=lambda opset: _passed(judge, opset))


def _max_rank(judge: Judge, opset: int) -> int | None:
    def works(rank: int) -> bool:
        x = ramp(*[2] * rank)
        nodes = ("Mul", Case([x, x], {})), ("Transpose", Case([x], {}))
        return any(_ask(judge, op, case, opset).right for op, case in nodes)

    return next((rank - 1 for rank in range(3, _HIGHEST_RANK + 1) if not works(rank)), None)


def _wrong_result(judge: Judge, opset: int, op: str, *inputs: np.ndarray | Fixed) -> Any:
    """The toolchain's answer, where it runs the node and that is wrong."""
    if (trial := _trial(op, Case(inputs, {}), opset)) is None:
        return None
    try:
        results = judge.run(trial.model, trial.feeds)
    except Refused:
        return None
    if not results or results[0].size != (want := trial.expected[0]).size:
        return None
    got, floats = results[0].reshape(want.shape), want.dtype.kind == "f"
    return None if np.allclose(got, want, 1e-2 * floats, 1e-30, equal_nan=True) else got


def _integers(judge: Judge, opset: int) -> dict[str, Any]:
    """Failures that depend on values, which limits on nodes cannot exclude."""
    wrong = functools.partial(_wrong_result, judge, opset)
    zeros, large, top = np.zeros(2, np.int64), np.full(2, 2**32 + 5), np.full(2, 2**31 - 64)
    facts: dict[str, Any] = {}
    for key, inputs, wrapped in (
        ("int64_inputs", (large, zeros), 5),
        ("int64_constants", (zeros, Fixed(large)), 5),
        ("integer_results", (top, top), -128),
    ):
        if (got := wrong("Add", *inputs)) is not None:
            facts[key] = "wrap" if got[0] == wrapped else "clamp"
    odd = np.arange(2**26, 2**26 + 16, dtype=np.int32)  # one alone may round the right way
    inexact = (op for op in _ARITHMETIC if wrong(op, odd, np.full_like(odd, 3)) is not None)
    return facts | {"integers_in_float32": tuple(inexact)}


def _floats(judge: Judge, opset: int) -> dict[str, Any]:
    wrong = functools.partial(_wrong_result, judge, opset)
    narrow = wrong("Sub", np.array([1 + 1e-12, 2]), np.array([1.0, 2])) is not None
    facts: dict[str, Any] = {"float64_in_float32": narrow}
    ends = np.array([np.inf, 1], np.float32)
    if (got := wrong("Add", ends, ends)) is not None and 65504 <= got[0] < np.inf:
        facts["saturates_at"] = float(got[0])
    faults = [
        WrongValues(op, 0, x, x, float(got[0]))
        for op in COMMON_FUNCTIONS
        for x in ((0.0,) if "saturates_at" in facts else (0.0, math.inf, -math.inf, math.nan))
        if (got := wrong(op, np.full(4, x, np.float32))) is not None
    ]
    return facts | {"wrong_values": tuple(faults)}
