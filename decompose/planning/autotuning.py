"""Picking among equally accurate lowerings by timing them, or by a compiler's estimate."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from decompose.errors import Refusal
from decompose.formats.base import Dialect
from decompose.formats.onnx.running import OnnxRunnable
from decompose.planning.planner import Lowering
from decompose.planning.tracing import builtin_definition
from decompose.runtime import samples
from decompose.runtime.child import Refused
from decompose.runtime.session import RunFailure
from decompose.runtime.timing import CPU, Entrant, Setup, Stopwatch
from decompose.runtime.toolchain import Estimate, Toolchain
from decompose.targets import vendors

_CLEAR_WIN = 0.95  # a smaller gain may be noise, and the default stays


class Autotuner:
    """Given lowerings of one node, the default first, it returns the one to use."""

    def __init__(self, provider: str | bool, dialect: Dialect) -> None:
        named = provider if isinstance(provider, str) else CPU
        self._toolchain = Toolchain(named) if vendors.is_estimator(named) else None
        if self._toolchain is None:
            coarse = sys.platform == "win32"  # its processor time ticks at about 16 ms
            clock = "cpu" if named == CPU and not coarse else "wall"
            self._watch = Stopwatch(Setup(named, clock=clock, runs=7, seconds=0.1))
        self._estimates: dict[Lowering, Estimate] = {}
        self._dialect = dialect

    def __call__(self, lowerings: Sequence[Lowering]) -> Lowering:
        default, *rivals = lowerings
        if not all(value.is_static for value in default.graph.inputs):
            return default  # timings at made-up sizes would mislead
        shares = {rival: self._share(rival, default) for rival in rivals}
        winner = min(shares, key=shares.__getitem__)
        return winner if shares[winner] < _CLEAR_WIN else default

    def _share(self, rival: Lowering, default: Lowering) -> float:
        """The rival's latency over the default's; 1 where either does not run."""
        try:
            if self._toolchain:
                return self._estimated_share(rival, default, self._toolchain)
            models = [
                self._dialect.export(lowering.graph, builtin_definition)
                for lowering in (rival, default)
            ]
            runnable = OnnxRunnable(models[1])
            arrays = list(samples.generated(runnable.inputs, runnable.run, 1)[0][0].values())
            first, second = self._watch.race([Entrant.by_position(m, arrays) for m in models])
        except (RunFailure, Refusal, Refused):
            return 1
        return first.median / second.median if second.median else 1

    def _estimated_share(self, rival: Lowering, default: Lowering, toolchain: Toolchain) -> float:
        for plan in (plan for plan in (default, rival) if plan not in self._estimates):
            model = self._dialect.export(plan.graph, builtin_definition)
            self._estimates[plan] = toolchain.estimate(model)
        ours, usual = self._estimates[rival], self._estimates[default]
        if ours.unpriced > usual.unpriced:  # its work may hide there
            return 1
        return (ours.weight + 1) / (usual.weight + 1)
