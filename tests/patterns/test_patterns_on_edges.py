"""Every built-in pattern on empty tensors, and on whole numbers unless it says that it rounds."""

import contextlib
import dataclasses
import random

import numpy as np
import pytest
from pairs import each_pair

from decompose.errors import DecomposeError, Refusal
from decompose.ir import schema, terms
from decompose.ir.drawing import Draw, Fixed
from decompose.ir.node import Node
from decompose.ir.op_info import Trait, has, is_exact
from decompose.planning.registry import builtin_cases, builtin_patterns
from decompose.runtime.session import ONNXRUNTIME, RunFailure
from decompose.targets.target import Rules
from decompose.testing.one_node import replaced
from decompose.verify.pieces import _Piece

EVERYTHING = Rules(schema.standard_ops())
CONVOLUTIONS = {"Conv", "ConvTranspose", "AveragePool", "MaxPool", "GlobalAveragePool", "Col2Im"}
# onnxruntime does not check the shapes of these, and reads memory that it never wrote.
UNDEFINED_WHEN_EMPTY = ("ai.onnx.ml::", "com.microsoft::QGemm", "ConvInteger", "QLinearConv")
UNDEFINED_WHEN_EMPTY += ("LSTM", "MaxRoiPool", "RoiAlign", "ScatterND", "TensorScatter")


def results(pattern, change, drawing):
    """(case, plan, want, how to run the plan) for the changed cases that onnxruntime runs."""
    (op,) = pattern.ops
    cases = builtin_cases().get(op)
    for index in range(drawing["examples"] // 2):
        d = Draw(op, random.Random(f"{drawing['seed']} {index}").randint)
        case = change(d, (pattern.draw or cases.draw)(d), cases)
        if any(getattr(x, "dtype", 0) == np.float64 for x in case.inputs):  # it has few kernels
            continue
        for open_axes in ((0,), ())[index % 2 :]:
            with contextlib.suppress(Refusal, DecomposeError, RunFailure):
                check, arrays = replaced(pattern, cases, op, case, open_axes, EVERYTHING)
                arrays = [array for array in arrays if array is not None]
                original = _Piece(check.replacement.original, check.document)
                want = original.run(arrays)
                break
        else:
            continue
        if original.model.engine == ONNXRUNTIME:
            plan = check.replacement.lowering.graph
            yield case, plan, want, lambda p=plan, c=check, a=arrays: _Piece(p, c.dialect).run(a)


def emptied(d, case, cases):
    """One axis of the first input has no elements, and so has its like in the other data."""
    lead = next((x for x in case.inputs if isinstance(x, np.ndarray) and x.ndim), np.zeros(1))
    axis, from_the_end = d.integer(0, lead.ndim - 1), d.flag()

    def cut(x):
        own = axis + (np.ndim(x) - lead.ndim) * from_the_end if isinstance(x, np.ndarray) else -1
        return x.take([], own) if 0 <= own < np.ndim(x) and x.shape[own] == lead.shape[axis] else x

    settings = set(cases.gentle if cases else ()) - {0}
    inputs = [x if i in settings and np.size(x) == 1 else cut(x) for i, x in enumerate(case.inputs)]
    return dataclasses.replace(case, inputs=inputs)


def is_broadcast_from_nothing(case):
    """onnxruntime's Concat does not compare the shapes of empty inputs."""
    return len({np.size(getattr(x, "value", x)) == 0 for x in case.inputs}) > 1


PARTS = 4  # so that workers can share them


def runnable(patterns, part):
    for pair in list(each_pair(patterns))[part::PARTS]:
        cases = builtin_cases().get(op := pair.values[0].ops[0])
        if terms.is_term(op):
            continue
        if not (cases and cases.reference) and not op.startswith(UNDEFINED_WHEN_EMPTY):
            yield pair


@pytest.mark.parametrize("part", range(PARTS))
def test_patterns_on_empty_tensors(part, drawing, subtests):
    compared = 0
    for pair in runnable(builtin_patterns(), part):
        with subtests.test(pair.id):
            for case, plan, want, run in results(pair.values[0], emptied, drawing):
                if pair.values[0].ops == ("Concat",) and is_broadcast_from_nothing(case):
                    continue
                try:
                    got = run()
                except RunFailure:  # the documented limit: an image of open size is not empty
                    assert CONVOLUTIONS & {node.op for node in plan.nodes}, case
                    continue
                for a, b in zip(want, got, strict=True):
                    assert (a.dtype, a.shape) == (b.dtype, b.shape), case
                    defined = ~np.isnan(a.astype(float))
                    np.testing.assert_allclose(
                        *(x[defined].astype(float) for x in (b, a)), 1e-2, 1e-3
                    )
                compared += 1
    assert compared > 50 * drawing["examples"] / PARTS


def in_whole_numbers(d, case, cases):
    unit = d.choice(1, 1, 9, 47)

    def whole(position, x):
        array = np.asarray(getattr(x, "value", x))
        if array.dtype.kind != "f" or position in (cases.gentle if cases else ()):
            return x
        if isinstance(x, Fixed):
            return Fixed(np.round(array * 3).astype(array.dtype)) if array.size > 1 else x
        values = d.integers(d.choice(array.shape, ()), -9, 9) * unit
        return np.broadcast_to(values, array.shape).astype(array.dtype)

    return dataclasses.replace(case, inputs=[whole(*item) for item in enumerate(case.inputs)])


def misses(pattern, drawing):
    """The cases in which the operator gives a whole number, and the pattern does not."""
    for case, _, want, run in results(pattern, in_whole_numbers, drawing):
        if not is_exact(
            Node(pattern.ops[0], [], [], schema.defaults(pattern.ops[0]) | case.attributes)
        ):
            continue
        for a, b in zip(want, run(), strict=True):
            if a.dtype == np.float32:
                whole = (a == np.round(a)) & (abs(a) < 2**12)
                if (a[whole] != b[whole]).any():
                    yield case


@pytest.mark.parametrize("part", range(PARTS))
def test_patterns_that_do_not_round_hit_whole_numbers(part, drawing, subtests):
    for pair in runnable((own for own in builtin_patterns() if not own.rounds), part):
        if has(pair.values[0].ops[0], Trait.EXACT):
            with subtests.test(pair.id):
                assert list(misses(pair.values[0], drawing)) == []


def test_a_pattern_that_rounds_is_seen_to():
    pattern = next(p for p in builtin_patterns() if p.name == "average_pool_by_conv")
    assert list(misses(pattern, {"seed": 0, "examples": 60}))
