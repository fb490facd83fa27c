"""Write docs/operators.md from the registry: python docs/write_operators.py"""

from __future__ import annotations

import concurrent.futures
import functools
import random
import textwrap
from pathlib import Path

from decompose.errors import DecomposeError
from decompose.fitting import fit
from decompose.formats.onnx.document import OnnxDocument
from decompose.ir import schema, terms
from decompose.ir.drawing import Draw
from decompose.options import Options
from decompose.planning.registry import builtin_cases, builtin_patterns
from decompose.targets.files import shipped
from decompose.targets.target import Rules
from decompose.testing.case_models import model_of

DRAWS = 4
CONVERTED = "ai.onnx.converters.tensorflow::"
INTRODUCTION = f"""# Operators against targets

`python docs/write_operators.py` writes this page. For each operator it draws {DRAWS} nodes, as
the property-based tests do, and plans each for each target that reads ONNX. NMS gets
`max_detections`. The nodes include types and run-time inputs that some targets lack. For your own
model, run `decompose check`. An operator of TensorFlow's has one row, with or without the domain
`{CONVERTED[:-2]}`.

| Mark | Meaning |
|---|---|
| = | The target has the operator. A form that it lacks is lowered where possible |
| ✓ | Every drawn node is lowered |
| ~ | Some are |
| ✗ | None is |
"""


def mark(op: str, models: list[OnnxDocument], rules: Rules) -> str:
    if op in rules.limits:
        return "="
    rows = 8 if "NonMaxSuppression" in op else None
    options = Options(max_detections=rows, advise=False, optimize=False, polish=False)
    outcomes = set()
    for model in models:
        try:
            outcomes.add(fit(model, rules, options).fits)
        except DecomposeError:  # such as a node that the older opsets cannot read
            outcomes.add(False)
        if len(outcomes) > 1:
            return "~"
    return "✓" if all(outcomes) else "✗"


@functools.cache
def targets() -> list[Rules]:
    return [rules for rules in map(Rules, shipped()) if rules.facts.framework == "onnx"]


def row(op: str) -> list[str]:
    models = drawn(op)
    return [op, *(mark(op, models, rules) for rules in targets())]


def drawn(op: str) -> list[OnnxDocument]:
    draws = (Draw(op, random.Random(seed).randint) for seed in range(DRAWS))
    return [model_of(op, builtin_cases()[op].draw(d))[0] for d in draws]


def listed_ops() -> list[str]:
    patterned = {op for pattern in builtin_patterns() for op in pattern.ops}
    named = (op for op in patterned & builtin_cases().keys() if not terms.is_term(op))
    ours = ("decompose", "tensorflow", "tensorflow.complex")
    ops = {op for op in named if "@" not in op and schema.parts(op)[0] not in ours}
    return sorted(
        (op for op in ops if op.removeprefix(CONVERTED) not in ops - {op}), key=schema.parts
    )


def page() -> str:
    rows = [["Operator", *(rules.name for rules in targets())], ["---"] * (len(targets()) + 1)]
    with concurrent.futures.ProcessPoolExecutor() as pool:
        rows += pool.map(row, listed_ops())
    patterned = {schema.plain(op) for pattern in builtin_patterns() for op in pattern.ops}
    rest = textwrap.fill(", ".join(sorted(schema.standard_ops() - patterned)) + ".", 100)
    table = "\n".join(f"| {' | '.join(cells)} |" for cells in rows)
    lacking = "These have no pattern, though sequences within a model are dissolved into tensors:"
    return f"{INTRODUCTION}\n{table}\n\n{lacking}\n\n{rest}\n"


if __name__ == "__main__":
    Path(__file__).with_name("operators.md").write_text(page(), encoding="utf-8")
