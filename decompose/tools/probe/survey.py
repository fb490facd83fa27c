"""What holds for a whole toolchain: its opsets, its ranks, open sizes and its arithmetic."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

import numpy as np

from decompose.device.verdicts import Judge, Outcome, Tolerance, Trial, Verdict
from decompose.errors import DecomposeError
from decompose.ir import installed
from decompose.ir.drawing import Case, Fixed
from decompose.patterns.cases.basics import COMMON_FUNCTIONS, basics, ramp
from decompose.targets.files import Facts
from decompose.testing.case_models import model_of
from decompose.tools.probe.drawn import with_reference
from decompose.tools.probe.probes import at_opset

_OPSETS = (9, 11, 13, 17, 18, 19, 21, 23)
_USUAL_OLDEST = 11
_HIGHEST_RANK = 8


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
        caveats=tuple(_caveats(judge, opset)),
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


def _caveats(judge: Judge, opset: int) -> Iterator[str]:
    """Failures that depend on values, which limits on nodes cannot exclude."""

    def is_wrong(op: str, *inputs: np.ndarray) -> bool:
        return _ask(judge, op, Case(inputs, {}), opset).outcome is Outcome.WRONG

    for name, bits in (("int32", 24), ("int64", 24), ("int64", 31)):
        if is_wrong("Add", np.array([2**bits + 1, 5], name), np.array([2, 5], name)):
            yield f"Arithmetic on {name} is not exact beyond 2**{bits}."
    large = np.arange(2**26, 2**26 + 16, dtype="int32")  # one alone may round the right way
    if is_wrong("Div", large, np.full_like(large, 3)):
        yield "Division of integers is not exact beyond 2**24."
    near = np.array([1 + 1e-12, 2]), np.array([1.0, 2])
    if (trial := _trial("Sub", Case(near, {}), opset)) is not None:
        # Judged at the scale of the difference, and not at that of the inputs.
        magnified = dataclasses.replace(judge, run=lambda *given: _scaled(judge.run(*given)))
        expected = _scaled(list(trial.expected)) or []
        if magnified(dataclasses.replace(trial, expected=expected)).outcome is Outcome.WRONG:
            yield "float64 is computed in a narrower type."
    if is_wrong("Mul", np.array([np.inf, 1], np.float32), np.array([1e-20, 1], np.float32)):
        yield "Infinities are not kept."
    ends = Case([np.array([0, np.inf, -np.inf, np.nan], np.float32)], {})
    trials = {op: _trial(op, ends, opset) for op in COMMON_FUNCTIONS}
    strict = {op: dataclasses.replace(t, tolerance=Tolerance()) for op, t in trials.items() if t}
    if lax := [op for op, trial in strict.items() if judge(trial).outcome is Outcome.WRONG]:
        yield f"On 0, infinity or NaN, these differ from onnxruntime: {', '.join(lax)}."


def _scaled(results: list[np.ndarray] | None) -> list[np.ndarray] | None:
    return results and [result.astype(np.float64) * 1e12 for result in results]
