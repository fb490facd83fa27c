"""Letting a compiler's own figure settle which rules are used on one model."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

from decompose.authoring import Purpose
from decompose.device.judgement import Candidate
from decompose.errors import UnsupportedError
from decompose.formats.base import Document
from decompose.formats.onnx.running import OnnxRunnable
from decompose.options import Options
from decompose.passes.state import Fitting
from decompose.runtime.child import Refused
from decompose.runtime.toolchain import Estimate, Toolchain
from decompose.targets.target import Rules

Choice = tuple[Rules, Options]
_CLEAR_WIN, _MOST_DOUBTED = 0.99, 6


def tuned(build: Callable[[Rules, Options], Candidate], choice: Choice, on: Toolchain) -> Choice:
    """Each doubtful rule is turned over once, and stays so if that wins. At last all are off."""
    rules, options = choice
    if not options.optimize:
        return choice
    hasty = dataclasses.replace(options, measure=False, advise=False)
    with contextlib.suppress(UnsupportedError):
        first = build(rules, hasty)
        if not first.fitting.tally.instances or not (best := estimate(first.shipped, on)):
            return choice

        def wins(*trial: Any) -> bool:
            nonlocal best
            with contextlib.suppress(UnsupportedError):
                found = estimate(build(*trial).shipped, on)
                if found and best and _is_faster(found, best):
                    best = found
                    return True
            return False

        for name, wanted in options.progress([*_doubted(first.fitting)], "asking the compiler"):
            favours = (*(own for own in rules.facts.favours if own != name), *[name] * wanted)
            turned = rules.with_facts(favours=favours).extended(avoid=[name] * (not wanted))
            rules = turned if wins(turned, hasty) else rules
        if wins(rules, dataclasses.replace(hasty, optimize=False)):
            options = dataclasses.replace(options, optimize=False)
    return rules, options


def estimate(document: Document, toolchain: Toolchain) -> Estimate | None:
    if isinstance(model := document.runnable(), OnnxRunnable):
        with contextlib.suppress(Refused):
            return toolchain.estimate(model.proto)
    return None


def _is_faster(found: Estimate, best: Estimate) -> bool:
    """Work may hide in operators that have no price."""
    return found.unpriced <= best.unpriced and found.weight < best.weight * _CLEAR_WIN


def _doubted(fitting: Fitting) -> Iterator[tuple[str, bool]]:
    """Rules, each with whether to use it: the favoured, those that won least, and the declined."""
    gains, favours = fitting.tally.gains, fitting.rules.facts.favours
    used = [rule for rule in gains if rule.purpose in (Purpose.SPEED, Purpose.LAYOUT)]
    used.sort(key=lambda rule: (rule.name not in favours, not rule.enables, sum(gains[rule])))
    yield from ((rule.name, False) for rule in used[:_MOST_DOUBTED])
    offered = (rule for rule in fitting.tally.instances if rule.purpose is Purpose.LAYOUT)
    yield from ((rule.name, True) for rule in offered if rule.name not in favours)
