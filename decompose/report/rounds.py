"""Following a refusal's advice, so that it also names what the next refusal would."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable

from decompose.errors import DecomposeError
from decompose.fitting import fit
from decompose.ir.value import constant_arrays
from decompose.options import Options, silently
from decompose.passes.pin_inputs import with_defaults
from decompose.passes.state import Fitting
from decompose.report.records import Blocker
from decompose.report.remedies import Remedies

_MAX_ROUNDS = 8


def in_one_round(
    fitting: Fitting, blockers_of: Callable[[Fitting, Remedies], Iterable[Blocker]]
) -> tuple[Blocker, ...]:
    advice, rounds, errors = Remedies(fitting), [fitting], []
    follows, followed = fitting.options.advise and not fitting.options.partial, "{}"
    while list(blockers_of(rounds[-1], advice)) and follows and len(rounds) <= _MAX_ROUNDS:
        if followed == (followed := repr(advice.arguments)):
            break
        try:
            rounds.append(fit(fitting.document, fitting.rules, _as_advised(fitting, advice)))
        except DecomposeError as error:
            errors.append(f"After that, {error}")
            break
    first = list(blockers_of(fitting, advice))  # again, with all the shapes and constants
    later, lasting = {}, list[Blocker]()  # what the advice brings to light, and does not clear
    for trial in rounds[1:]:
        blockers = list(blockers_of(trial, advice))
        if trial is rounds[-1] and not any(item.remedy for item in blockers):
            listed = {label for item in first for label in item.nodes if not item.remedy}
            lasting = [item for item in blockers if not listed.issuperset(item.nodes)]
            break
        for item in (item for item in blockers if item.remedy):
            about = f"After that, {item.op} {item.nodes[0]!r}: {item.reason}."
            later[item.remedy or item.reason] = f"{about} {item.remedy or ''}".rstrip()
    said = {item.remedy or item.reason for item in first}
    if added := [text for key, text in later.items() if key not in said] + errors:
        last = max(index for index, item in enumerate(first) if item.remedy)
        remedy = "\n    ".join([first[last].remedy or "", *added])
        first[last] = dataclasses.replace(first[last], remedy=remedy)
    return (*first, *lasting)


def _as_advised(fitting: Fitting, advice: Remedies) -> Options:
    """But for the constants whose values neither the model nor a sample tells."""
    options, inputs = fitting.options, fitting.document.runnable().inputs
    known, advised = {**constant_arrays(inputs), **advice.sample}, advice.arguments
    constants = {name: known[name] for name in advised.get("constants", ()) if name in known}
    advised = advised | {
        "shapes": {**(options.shapes or {}), **advised.get("shapes", {})},
        "constants": {**with_defaults(options.constants or {}, inputs), **constants},
        "inputs": advice.sample or None,
    }
    return dataclasses.replace(options, measure=False, progress=silently, **advised)
