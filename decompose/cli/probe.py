"""decompose probe"""

from __future__ import annotations

import argparse
import contextlib
import json
import re
from pathlib import Path

from decompose.cli import arguments as shared
from decompose.cli.toolchains import add_toolchain, toolchain_of
from decompose.errors import DecomposeError
from decompose.files import Outputs
from decompose.targets import saving
from decompose.targets.files import OLDEST_OPSET
from decompose.targets.names import canonical
from decompose.targets.target import Rules


def configure(parser: argparse.ArgumentParser) -> None:
    add_toolchain(parser, timeout=60, required=True)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="FILE.toml")
    add("--ops", action="append", metavar="OP,OP", help="probe only these operators")
    add("--draws", type=int, metavar="N", help="probes per operator (24, or 4 for its costs)")
    add("--max-opset", type=int, metavar="N", help="instead of the newest that is found to work")
    add("--seed", type=int, default=0)
    add("--costs-for", metavar="TARGET", help="only learn costs, in a file that extends this one")
    add("--journal", metavar="FILE", help="the answers so far (default: FILE.journal)")


def run(arguments: argparse.Namespace) -> int:
    from decompose.device.verdicts import Judge
    from decompose.formats.onnx.kernels import newest_runnable_opset
    from decompose.tools.probe.campaign import Plan, probe_toolchain
    from decompose.tools.probe.evidence import tally
    from decompose.tools.probe.journal import Journal

    outputs = Outputs(Rules(arguments.costs_for).facts.files if arguments.costs_for else ())
    output = outputs.claim(arguments.output, saving.TARGET, ".toml")
    if arguments.draws is None:
        arguments.draws = 4 if arguments.costs_for else 24
    if arguments.draws < 1:
        raise DecomposeError(f"--draws is a whole number from 1, not {arguments.draws}")
    if arguments.max_opset not in (None, *range(OLDEST_OPSET, newest_runnable_opset() + 1)):
        raise DecomposeError(f"--max-opset is from {OLDEST_OPSET} to {newest_runnable_opset()}")
    if arguments.costs_for:
        return _learn_costs(arguments, output, outputs)
    ops = sorted(set(map(canonical, re.findall(r"[^\s,]+", ",".join(arguments.ops or ())))))
    plan = Plan(ops, arguments.draws, arguments.max_opset, arguments.seed, shared.progress_bar)
    answers, toolchain = (
        outputs.claim(arguments.journal or output.with_suffix(".journal"), "the journal"),
        toolchain_of(arguments),
    )
    assert toolchain is not None
    with toolchain, contextlib.closing(Journal(toolchain, answers)) as journal:
        judge = Judge(journal.run, toolchain.traits)
        evidence = probe_toolchain(output.stem, toolchain.version, judge, plan)
    with outputs:
        outputs.write(output, saving.TARGET, evidence.as_toml())
    facts, taken, counts = evidence.facts, sorted(evidence.target().ops), evidence.counts()
    if arguments.json:
        found = {"toolchain": facts.description, "probes": counts, "ops": taken}
        print(json.dumps(found | {"caveats": facts.caveats}, indent=2))
    else:
        print(f"{facts.description}: {tally(counts)}.", *facts.caveats, sep="\n")
        print(f"Wrote {output}: {len(taken)} operators, up to opset {facts.max_opset}.")
    return 0


def _learn_costs(arguments: argparse.Namespace, output: Path, outputs: Outputs) -> int:
    from decompose.tools.probe import fusing, placement, pricing

    rules, toolchain = Rules(arguments.costs_for), toolchain_of(arguments)
    assert toolchain is not None
    document = saving.extending(rules, output)
    with toolchain:
        document["source"] = f"Costs from the estimates of {toolchain.version}."
        document["favours"] = fused = [*fusing.fused(toolchain, rules, shared.progress_bar)]
        if toolchain.traits.estimates == "placement":
            document["chip"] = chip = toolchain.version.rpartition(" ")[2]
            document["on_cpu"] = {chip: [*placement.on_cpu(toolchain, rules, shared.progress_bar)]}
        else:
            draws, seed = arguments.draws, arguments.seed
            races = pricing.races(toolchain, rules, draws, seed, shared.progress_bar)
            table = pricing.fitted_costs(
                [plan for _, plans in races for plan in plans if plan.pattern not in fused]
            )
            document["costs"] = table.pop("") | table
    with outputs:
        outputs.write(output, saving.TARGET, saving.as_toml(document))
    print(json.dumps(document, indent=2) if arguments.json else f"Wrote {output}.")
    return 0
