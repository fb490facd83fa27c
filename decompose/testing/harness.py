"""Drawing nodes with hypothesis, and checking a pattern on each."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import warnings
from collections.abc import Callable
from typing import Any

import hypothesis
from hypothesis import strategies

from decompose.authoring import Cases, Pattern
from decompose.diagnostics import ReplacementNotRun
from decompose.errors import DecomposeError, Refusal
from decompose.ir import schema, terms
from decompose.ir.drawing import Case, Draw
from decompose.planning.registry import cases_for, undrawn
from decompose.runtime.session import RunFailure
from decompose.targets.target import Rules
from decompose.testing.one_node import matched, replaced

_OPEN_AXES = ((0, 1, 2, 3, 4, 5), (0, 2, 3, 4, 5), (0,), ())  # all; all but channels; batch; none


@dataclasses.dataclass(frozen=True)
class _Drawn:
    op: str
    case: Case | None  # None: it follows from the expression
    open_axes: tuple[tuple[int, ...], ...]  # to try in turn, until the pattern holds
    hostile_seed: int


@strategies.composite
def _drawn(draw: strategies.DrawFn, op: str, cases: Cases) -> _Drawn:
    def integer(low: int, high: int) -> int:
        # Built from bits: into its integers hypothesis mixes constants that it finds in the loaded
        # source, and then one seed would not always give the same nodes.
        count = int(high - low).bit_length()
        bits = sum(draw(strategies.booleans()) << bit for bit in range(count))
        return low + bits % (high - low + 1)

    case = None if cases.draw is undrawn and terms.is_term(op) else cases.draw(Draw(op, integer))
    return _Drawn(
        op,
        case,
        _OPEN_AXES[min(5 - integer(0, 5), 3) :],
        integer(0, 2**16 - 1 if case is None else 255),
    )


def check_pattern(
    pattern: Pattern | tuple[Pattern, ...],
    *,
    draw: Callable[[Draw], Case] | None = None,
    reference: Callable[..., Any] | None = None,
    target: Any = None,
    examples: int = 50,
    seed: int = 0,
) -> None:
    """Raise VerificationError, with the smallest failing node, unless `pattern` is right.

    An expression needs no `draw`, unless its conditions are rarely met. Each operator gets
    `examples` nodes. It also fails when the pattern's conditions let no drawn node through, and
    warns where they let none of one operator through.

    draw: `f(d)` returns one node as `d.case(*inputs, **attributes)`. Built-in operators have one.
    reference: `f(*arrays, **attributes)` in numpy, for an operator that onnxruntime lacks.
    target: also lower what the pattern emits to this target.
    """
    if isinstance(pattern, tuple):  # an equation
        given = {"reference": reference, "target": target, "examples": examples, "seed": seed}
        for part in pattern:
            check_pattern(part, draw=draw, **given)
        return
    rules = Rules(schema.standard_ops() if target is None else target)
    trial = _Trial(pattern, rules, {op: _cases(pattern, op, draw, reference) for op in pattern.ops})
    unchecked = [op for op in pattern.ops if not _holds_on_some(trial, op, examples, seed)]
    reasons = "; ".join(reason for reason, _ in trial.skipped.most_common(3))
    if len(unchecked) == len(pattern.ops):
        raise DecomposeError(f"{pattern.name} was checked on no drawn node: {reasons}")
    if unchecked:
        message = f"{pattern.name} was checked on no drawn {', '.join(unchecked)}: {reasons}"
        warnings.warn(message, ReplacementNotRun, stacklevel=2)


def _holds_on_some(trial: _Trial, op: str, examples: int, seed: int) -> bool:
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=examples,
        deadline=None,
        database=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(_drawn(op, trial.cases[op]))
    def holds(drawn: _Drawn) -> None:
        trial.run(drawn)

    try:
        holds()
    except hypothesis.errors.Unsatisfiable:
        return False
    return True


def _cases(
    pattern: Pattern,
    op: str,
    draw: Callable[[Draw], Case] | None,
    reference: Callable[..., Any] | None,
) -> Cases:
    known = cases_for(pattern, op)
    return dataclasses.replace(
        known, draw=draw or known.draw, reference=reference or known.reference
    )


@dataclasses.dataclass
class _Trial:
    pattern: Pattern
    rules: Rules
    cases: dict[str, Cases]
    skipped: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    held: bool = False

    def run(self, d: _Drawn) -> None:
        try:
            for axes in (
                () if self.rules.facts.static_shapes or terms.is_term(d.op) else d.open_axes[:-1]
            ):
                with contextlib.suppress(Refusal):
                    return self._check(d, axes)
            self._check(d, ())
        except (Refusal, RunFailure) as why:
            self.skipped[str(why)] += 1
            if d.case is None and isinstance(why, Refusal) and not self.held:
                raise DecomposeError(
                    f"{self.pattern.name} holds on no drawn {d.op}: {why}. Pass draw="
                ) from why
            hypothesis.reject()

    def _check(self, d: _Drawn, open_axes: tuple[int, ...]) -> None:
        given = self.pattern, self.cases[d.op], d.op
        if d.case is None or terms.is_term(d.op):
            check, arrays = matched(*given, d.case, d.hostile_seed, self.rules)
        else:
            check, arrays = replaced(*given, d.case, open_axes, self.rules)
        check.seed = d.hostile_seed
        self.held = True
        check.run(arrays)
