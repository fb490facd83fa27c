"""decompose patterns"""

from __future__ import annotations

import argparse
import json
import textwrap
from typing import Any

from decompose.authoring import Pattern
from decompose.ir.schema import plain
from decompose.ir.terms import is_term
from decompose.planning.registry import builtin_patterns
from decompose.targets.names import canonical


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ops", nargs="*", metavar="OP")


def run(arguments: argparse.Namespace) -> int:
    by_op: dict[str, list[dict[str, Any]]] = {}
    for pattern in builtin_patterns():
        for op in dict.fromkeys(plain(op) for op in pattern.ops if not is_term(op)):
            by_op.setdefault(op, []).append(_facts(pattern))
    wanted = [canonical(op, listed=by_op) for op in arguments.ops]
    shown = {op: by_op.get(op, []) for op in wanted or sorted(by_op)}
    if arguments.json:
        print(json.dumps(shown, indent=2))
    elif wanted:
        for op, patterns in shown.items():
            print(op if patterns else f"{op} has no pattern.", *map(_line, patterns), sep="\n")
    else:
        print(f"{len(builtin_patterns())} patterns for {len(shown)} operators:")
        print(textwrap.fill(" ".join(shown), 100))
    return 0


def _facts(pattern: Pattern) -> dict[str, Any]:
    return {
        "name": pattern.name,
        "formula": pattern.formula,
        "finite_only": pattern.finite,
        "stated_error": pattern.error,
    }


def _line(facts: dict[str, Any]) -> str:
    finite = " [finite values only]" if facts["finite_only"] else ""
    error = f" [within {facts['stated_error']:.0e}]" if facts["stated_error"] else ""
    return f"  {facts['name']}: {facts['formula']}{finite}{error}"
