"""Picking among equally accurate lowerings by timing them."""

from __future__ import annotations

from collections.abc import Sequence

from decompose.errors import Refusal
from decompose.formats.base import Dialect
from decompose.formats.onnx.running import OnnxRunnable
from decompose.planning.planner import Lowering
from decompose.planning.tracing import builtin_definition
from decompose.runtime import samples
from decompose.runtime.session import RunFailure
from decompose.runtime.timing import CPU, Entrant, Setup, Stopwatch

_CLEAR_WIN = 0.95  # a smaller gain may be noise, and the default stays


class Autotuner:
    """Given lowerings of one node, the default first, it returns the one to use."""

    def __init__(self, provider: str | bool, dialect: Dialect) -> None:
        named = provider if isinstance(provider, str) else CPU
        clock = "cpu" if named == CPU else "wall"
        self._watch = Stopwatch(Setup(named, clock=clock, runs=7, seconds=0.1))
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
            models = [
                self._dialect.export(lowering.graph, builtin_definition)
                for lowering in (rival, default)
            ]
            runnable = OnnxRunnable(models[1])
            arrays = list(samples.generated(runnable.inputs, runnable.run, 1)[0][0].values())
            first, second = self._watch.race([Entrant.by_position(m, arrays) for m in models])
        except (RunFailure, Refusal):
            return 1
        return first.median / second.median if second.median else 1
