"""One model against every shipped target, for choosing hardware."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Iterator

from decompose.errors import DecomposeError
from decompose.fitting import fit
from decompose.formats.base import Document
from decompose.options import Options, silently
from decompose.report.causes import root_causes
from decompose.report.owners import Owners
from decompose.report.records import TargetFit
from decompose.report.text import INPUT
from decompose.targets.files import shipped
from decompose.targets.target import Rules


def survey(source: Document, framework: str, options: Options) -> Iterator[TargetFit]:
    quiet = dataclasses.replace(options, progress=silently, measure=False, advise=False)
    targets = [rules for rules in map(Rules, shipped()) if rules.facts.framework == framework]
    for rules in options.progress(targets, "other targets"):
        try:
            fitting = fit(source, rules, dataclasses.replace(quiet, polish=False))
            if fitting.blocked and fitting.tally.unpolished:  # only a whole attempt may say no
                fitting = fit(source, rules, quiet)
        except DecomposeError:  # a node that only this target has to read is invalid
            yield TargetFit(rules.name, rules.facts.evidence, False, 0, 0, {"invalid node": 1})
            continue
        owners = Owners(fitting)
        blames = (x for n, why in root_causes(fitting).items() for x in owners.blamed(n, why))
        blocked = [INPUT] * len(fitting.unpinned) + [
            op for op, _ in dict.fromkeys(x[:2] for x in blames)
        ]
        yield TargetFit(
            rules.name,
            rules.facts.evidence,
            fitting.fits,
            sum(len(item.nodes) for item in fitting.replacements),
            sum(1 for _ in fitting.graph.walk()),
            dict(collections.Counter(blocked).most_common()),
        )
