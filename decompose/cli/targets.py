"""decompose targets"""

from __future__ import annotations

import argparse
import dataclasses
import json
import textwrap
from typing import Any

from decompose.targets import files
from decompose.targets.limits import Limits
from decompose.targets.target import Rules


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("target", nargs="?", help="a name or a file")


def run(arguments: argparse.Namespace) -> int:
    if arguments.target:
        shown = _facts(Rules(arguments.target))
        print(json.dumps(shown, indent=2) if arguments.json else _details(shown))
    else:
        listed = [_facts(Rules(name)) for name in files.shipped()]
        print(json.dumps(listed, indent=2) if arguments.json else "\n".join(map(_row, listed)))
    return 0


def _facts(rules: Rules) -> dict[str, Any]:
    ops = {op: list(filter(None, map(_stated, rules.limits[op]))) for op in sorted(rules.limits)}
    facts = {k: v for k, v in dataclasses.asdict(rules.facts).items() if k != "files"}
    return {"name": rules.name, **facts, "ops": ops}


def _stated(limits: Limits) -> dict[str, Any]:
    unlimited = vars(Limits())
    stated = {name: value for name, value in vars(limits).items() if value != unlimited[name]}
    return stated.pop("attributes", {}) | stated


def _row(facts: dict[str, Any]) -> str:
    count = f"{len(facts['ops'])} ops"
    return f"{facts['name']:<17} {facts['evidence']:<11} {count:>7}  {facts['description']}"


def _details(facts: dict[str, Any]) -> str:
    lines = [f"{key}: {value}" for key, value in facts.items() if value and key != "ops"]
    lines.append(textwrap.fill(f"operators: {' '.join(facts['ops'])}", 100, subsequent_indent="  "))
    for op, alternatives in facts["ops"].items():
        for limits in alternatives:
            lines.append(f"{op}: {', '.join(f'{k} = {json.dumps(v)}' for k, v in limits.items())}")
    return "\n".join(lines)
