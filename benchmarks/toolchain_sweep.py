"""Run operators and short chains at real sizes on a real toolchain, rewritten for a target.

python benchmarks/toolchain_sweep.py operators --on htp --target snpe
python benchmarks/toolchain_sweep.py chains --on htp --target snpe

Each failure is shrunk, and printed with the entry of `exclude` that would avoid it.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import functools
import math
import random
import re
import sys
from collections.abc import Iterator

import numpy as np
import onnx

from decompose.cli.toolchains import add_toolchain, toolchain_of
from decompose.device.cures import cures, finding_of
from decompose.device.judgement import Simulated
from decompose.device.on_toolchain import examine
from decompose.device.verdicts import ROUNDED
from decompose.driver import Job
from decompose.errors import DecomposeError
from decompose.formats.onnx.document import OnnxDocument
from decompose.options import Options
from decompose.patterns.cases.real_sizes import SHAPES, RealSizes
from decompose.patterns.cases.typical import TYPICAL
from decompose.planning.registry import builtin_cases
from decompose.runtime.session import Feeds
from decompose.testing.case_models import model_of
from decompose.tools.probe.drawn import drawable_ops

# Each step reads x, keeps its shape, and keeps it moderate. z is another input of that shape.
STEPS = {
    **{op: f"y = {op}(x)" for op in "Sigmoid Tanh Relu Abs Neg Elu HardSwish Softmax Sin".split()},  # noqa: SIM905
    **{op: f"y = {op}(x, z)" for op in ("Add", "Sub", "Mul", "Max", "Min")},
    "Bias": "y = Add(x, row)",
    "Scale": "y = Mul(x, half)",
    "Gain": "y = Mul(row, x)",
    "Clip": "y = Clip(x, low, two)",
    "Square": "y = Pow(x, two)",
    "Exp": "a = Min(x, two) y = Exp(a)",
    "Log": "a = Abs(x) b = Add(a, half) y = Log(b)",
    "Rsqrt": "a = Abs(x) b = Add(a, half) c = Sqrt(b) y = Reciprocal(c)",
    "Div": "a = Abs(x) b = Add(a, half) y = Div(z, b)",
    "Where": "a = Greater(z, half) y = Where(a, x, z)",
    "Centre": "a = ReduceMean<axes=[-1]>(x) y = Sub(x, a)",
    "Peak": "a = ReduceMax<axes=[-1]>(x) y = Sub(x, a)",
    "Norm": "y = LayerNormalization(x, row, row)",
    "MatMul": "y = MatMul(x, matrix)",
    "Split": "a, b = Split<axis=-1>(x, parts) y = Concat<axis=-1>(b, a)",
    "Gate": "a, b = Split<axis=-1>(x, parts) c = Neg(a) y = Concat<axis=-1>(c, b)",
    "Slice": "a = Slice(x, zero, cut, last) b = Slice(x, cut, end, last) y = Concat<axis=-1>(b, a)",
    "Turn": "a = Transpose(x) b = Relu(a) y = Transpose(b)",
    "View": "a = Flatten<axis=0>(x) b = Neg(a) y = Reshape(b, shape)",
}
_PER_MODEL, _MAX_ELEMENTS = 12, 1 << 17


def operators(
    ops: list[str], draws: int, chance: random.Random
) -> Iterator[tuple[str, onnx.ModelProto, Feeds]]:
    for op in (op for op in ops or drawable_ops() if op in builtin_cases()):
        for number in range(draws):
            draw = TYPICAL[op] if op in TYPICAL and number % 2 else builtin_cases()[op].draw
            with contextlib.suppress(ValueError, IndexError, MemoryError):
                document, feeds = model_of(op, draw(RealSizes(op, chance.randint)))
                floats = {array.dtype for array in feeds.values() if array.dtype.kind == "f"}
                small = all(array.size <= _MAX_ELEMENTS for array in feeds.values())
                if small and floats == {np.dtype(np.float32)}:
                    yield op, onnx.shape_inference.infer_shapes(document.model), feeds


def chains(count: int, chance: random.Random) -> Iterator[tuple[str, onnx.ModelProto, Feeds]]:
    """Several to a model, since starting the compiler takes longer than a chain does."""
    numbers = np.random.default_rng(chance.randrange(2**32))
    for _ in range(count // _PER_MODEL):
        shape = chance.choice(SHAPES[chance.choice([2, 3, 3, 4])])
        width, kind = shape[-1], f"float{list(shape)}"
        lines, drawn = [], [chance.choices(list(STEPS), k=3) for _ in range(_PER_MODEL)]
        for c, steps in enumerate(drawn):
            for s, step in enumerate(steps):
                names = {"x": f"t{c}_{s}", "y": f"t{c}_{s + 1}", "z": f"z{c}"}
                names |= {own: f"{own}{c}_{s}" for own in "abc"}
                lines.append(re.sub(r"\b[a-cx-z]\b", lambda m: names[m[0]], STEPS[step]))  # noqa: B023
        text = " ".join(lines)
        inputs = [
            n
            for c in range(_PER_MODEL)
            for n in (f"t{c}_0", f"z{c}")
            if re.search(rf"\b{n}\b", text)
        ]
        signature = [
            ", ".join(f"{kind} {n}" for n in side)
            for side in (inputs, [f"t{c}_3" for c in range(_PER_MODEL)])
        ]
        header = '<ir_version: 8, opset_import: ["": 17]>'
        model = onnx.parser.parse_model(
            f"{header} g ({signature[0]}) => ({signature[1]}) {{{text}}}"
        )
        floats = {"half": 0.5, "two": 2, "low": -1, "row": numbers.normal(size=width)}
        floats["matrix"] = numbers.normal(size=(width, width)) / width**0.5
        whole = {"zero": [0], "cut": [width // 2], "end": [width], "last": [-1], "shape": shape}
        whole["parts"] = [width // 2, width - width // 2]
        for constants, dtype in ((floats, np.float32), (whole, np.int64)):
            for name in (name for name in constants if re.search(rf"\b{name}\b", text)):
                array = np.asarray(constants[name], dtype)
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
        yield (
            kind,
            model,
            {name: np.float32(np.float16(numbers.normal(size=shape))) for name in inputs},
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["operators", "chains"])
    add_toolchain(parser, timeout=30, required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument("--count", type=int, help="draws of each operator (2), or chains (1200)")
    parser.add_argument("--ops", nargs="+", default=[])
    parser.add_argument("--scale", type=float, default=1, help="of the first input")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    toolchain = toolchain_of(arguments)
    assert toolchain is not None
    every = functools.partial(operators, arguments.ops)
    source, usual = (every, 2) if arguments.what == "operators" else (chains, 1200)
    counts, patterns = collections.Counter[str](), set()
    with toolchain:
        for name, model, feeds in source(arguments.count or usual, random.Random(arguments.seed)):
            first = next(iter(feeds))
            feeds[first] = (feeds[first] * arguments.scale).astype(feeds[first].dtype)
            options = Options(inputs=feeds, advise=False, max_error=math.inf, max_nodes=600)
            try:
                candidate, _ = Job(
                    given := OnnxDocument(model), arguments.target, options
                ).rewritten()
                found = examine(toolchain, given, candidate.shipped, options).failure
            except DecomposeError:
                counts["did not fit or run"] += 1
                continue
            fitting = candidate.fitting
            patterns |= {p.name for item in fitting.replacements for p in item.lowering.patterns}
            if found is None:
                counts["right"] += 1
                continue
            rounding = found.verdict.error is not None and Simulated(candidate).error > ROUNDED
            counts["lost to float16" if rounding else str(found.verdict.outcome)] += 1
            shapes = [f"{a.dtype}{list(a.shape)}" for a in found.shrunk.trial.feeds.values()]
            cure = next(cures(found, fitting, False, rounding), "")
            print(name, found.verdict.outcome, cure, *shapes, found.verdict.why[:110], flush=True)
            print("   ", *finding_of(found).model.partition("failing")[2].split()[:90])
    print(f"{dict(counts.most_common())}, with {len(patterns)} patterns")
    return int(counts["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
