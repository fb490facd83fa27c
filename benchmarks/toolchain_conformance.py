"""Run the standard's node tests on a real toolchain, as they are and rewritten for a target.

python benchmarks/toolchain_conformance.py --on opencv --target opencv
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import sys
from pathlib import Path

from decompose.cli.arguments import progress_bar
from decompose.cli.toolchains import add_toolchain, toolchain_of
from decompose.device.verdicts import Judge, Outcome, Trial
from decompose.targets.target import Rules, Target
from decompose.tools.probe import drawn
from decompose.tools.probe.end_to_end import rewritten
from decompose.tools.probe.evidence import tally
from decompose.tools.probe.journal import Journal
from decompose.tools.probe.standard import standard_tests

_SHAPED_BY_DATA = {"Compress", "ImageDecoder", "NonMaxSuppression", "NonZero", "Unique"}
_NO_FIT = "did not fit"
_OPSETS = range(11, 24)
_DRAWS = 4  # for each operator and style


def types_of(target: Target) -> set[str]:
    """A toolchain has the types that it can reshape."""
    return {name for limits in Rules(target).limits["Reshape"] for name in limits.types or ()}


def is_in_scope(trial: Trial, types: set[str]) -> bool:
    fixed = _SHAPED_BY_DATA.isdisjoint(node.op_type for node in trial.model.graph.node)
    return fixed and {a.dtype.name for a in (*trial.feeds.values(), *trial.expected)} <= types


def unseen_nodes(seed: int) -> dict[str, Trial]:
    """Random nodes in each operator's main type, of a series that no probe draws."""
    trials = {}
    for op in drawn.drawable_ops():
        source = drawn.Source(op, _OPSETS, seed)
        for style in (drawn.Style.ANY, drawn.Style.TYPICAL):
            probes = source.probes(source.types[:1] * _DRAWS, "unseen", style)
            trials |= {f"{op}_{style.name}_{i}": probe.trial for i, probe in enumerate(probes)}
    return trials


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_toolchain(parser, timeout=60, required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument("--unseen", type=int, metavar="SEED", help="random nodes instead")
    parser.add_argument("--no-verify", action="store_true", help="skip the check of each rewrite")
    parser.add_argument("--journal", type=Path, help="reuse and keep the toolchain's answers")
    arguments = parser.parse_args()
    target, toolchain = Target.load(arguments.target), toolchain_of(arguments)
    assert toolchain is not None
    trials = standard_tests() if arguments.unseen is None else unseen_nodes(arguments.unseen)
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with toolchain, contextlib.closing(Journal(toolchain, arguments.journal)) as journal:
        judge, types = Judge(journal.run, toolchain.traits), types_of(target)
        print(f"{toolchain.version}, with {', '.join(sorted(types))}")
        for name, trial in progress_bar(trials.items(), "tests"):
            before, fitted = judge(trial), rewritten(trial, target, not arguments.no_verify)
            after = None if fitted is None else judge(fitted[0])
            for scope in ("all", "in scope")[: 1 + is_in_scope(trial, types)]:
                counts[f"{scope}, before"][before.outcome] += 1
                counts[f"{scope}, after"][after.outcome if after else _NO_FIT] += 1
            if after is not None and not after.right:
                print(name, after.outcome, after.detail)
            elif after is None and is_in_scope(trial, types):
                print(name, _NO_FIT)
    for label, counted in counts.items():
        share = counted[Outcome.RIGHT] / counted.total()
        print(f"{label}: {share:.1%} of {counted.total():,}: {tally(dict(counted.most_common()))}")
    return int(counts["all, after"][Outcome.WRONG] > 0)


if __name__ == "__main__":
    sys.exit(main())
