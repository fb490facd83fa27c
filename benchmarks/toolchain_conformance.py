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
from decompose.probing.evidence import tally
from decompose.probing.journal import Journal
from decompose.probing.judging import Judge, Outcome, Trial
from decompose.probing.rehearsal import rewritten
from decompose.probing.standard import is_disputed, standard_tests
from decompose.targets.target import Rules, Target

_SHAPED_BY_DATA = {"Compress", "NonMaxSuppression", "NonZero", "Unique"}
_NO_FIT = "did not fit"


def types_of(target: Target) -> set[str]:
    """A toolchain has the types that it can reshape."""
    return {name for limits in Rules(target).limits["Reshape"] for name in limits.types or ()}


def is_in_scope(trial: Trial, types: set[str]) -> bool:
    fixed = _SHAPED_BY_DATA.isdisjoint(node.op_type for node in trial.model.graph.node)
    return fixed and {a.dtype.name for a in (*trial.feeds.values(), *trial.expected)} <= types


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_toolchain(parser, timeout=60, required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument("--journal", type=Path, help="reuse and keep the toolchain's answers")
    arguments = parser.parse_args()
    target, toolchain = Target.load(arguments.target), toolchain_of(arguments)
    assert toolchain is not None
    counts: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    with toolchain, contextlib.closing(Journal(toolchain, arguments.journal)) as journal:
        judge, types = Judge(journal.run, toolchain.traits), types_of(target)
        print(f"{toolchain.version}, with {', '.join(sorted(types))}")
        for name, trial in progress_bar(standard_tests().items(), "tests"):
            before, fitted = judge(trial), rewritten(trial, target)
            after = None if fitted is None else judge(fitted[0])
            outcomes = {verdict.outcome for verdict in (before, after) if verdict}
            if Outcome.WRONG in outcomes and is_disputed(trial):
                print(name, "left out: onnxruntime does not give the expected answer either")
                continue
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
