"""Test cases for If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from onnx import GraphProto, parser

from decompose.authoring import Case, Draw, Fixed, cases


def _typed(shape: Sequence[int]) -> str:
    return f"float[{','.join(map(str, shape))}]" if shape else "float"


def _branch(name: str, values: np.ndarray, op: str) -> GraphProto:
    kind, listed = _typed(values.shape), ",".join(f"{value:f}" for value in values.flat)
    return parser.parse_graph(
        f"""{name} () => ({kind} {name}_y) {{
            {name}_x = Constant <value = {kind} {{{listed}}}> ()
            {name}_y = {op} ({name}_x)
        }}"""
    )


@cases("If")
def if_cases(d: Draw) -> Case:
    shape = d.shape(0, 2)
    return d.case(
        np.full(d.choice((), (1,)), bool(d.flag())),
        then_branch=_branch("then", d.array(shape), d.choice("Relu", "Log")),
        else_branch=_branch("else", d.array(shape), d.choice("Neg", "Sqrt")),
    )


def _loop_case(d: Draw, ending: str, condition: np.ndarray | Fixed | None, least: int) -> Case:
    """A loop that adds its counter to what it carries, and emits the negated sum."""
    shape = d.shape(0, 2)
    kind = _typed(shape)
    body = parser.parse_graph(
        f"""body (int64 i, bool going, {kind} x) => (bool again, {kind} y, {kind} row) {{
            step = Cast <to = 1> (i)
            y = Add (x, step)
            row = Neg (y)
            peak = ReduceMax <keepdims = 0> (y)
            two = Constant <value = float {{2.0}}> ()
            again = {ending}
        }}"""
    )
    limit = Fixed(np.array(d.integer(least, 5)))
    return d.case(limit, condition, d.array(shape), outputs=[True, bool(d.flag())], body=body)


@cases("Loop", undefined=("nan",))
def loop_cases(d: Draw) -> Case:
    ending = d.choice("Identity (going)", "Less (step, two)", "Less (peak, two)")
    return _loop_case(d, ending, d.maybe_fixed(np.array(d.choice(True, True, False))), 0)


def early_exit_cases(d: Draw) -> Case:
    return _loop_case(d, "Less (peak, two)", Fixed(np.array(True)), 2)


def _scan_body(shape: Sequence[int]) -> GraphProto:
    kind = _typed(shape)
    return parser.parse_graph(
        f"""body ({kind} state, {kind} u, {kind} v) => ({kind} next, {kind} row) {{
            next = Sub (u, state)
            row = Mul (next, v)
        }}"""
    )


@cases("Scan")
def scan_cases(d: Draw) -> Case:
    shape, steps = d.shape(0, 2), d.integer(1, 4)
    axes = [d.axis(len(shape) + 1) for _ in range(2)]
    return d.case(
        d.array(shape),
        *(np.moveaxis(d.array([steps, *shape]), 0, axis).copy() for axis in axes),
        outputs=2,
        body=_scan_body(shape),
        num_scan_inputs=2,
        scan_input_axes=axes,
        scan_input_directions=d.choice(None, [0, 1], [1, 1]),
        scan_output_axes=d.choice(None, [d.axis(len(shape) + 1)]),
        scan_output_directions=d.choice(None, [1]),
    )


@cases("Scan@8")
def batched_scan_cases(d: Draw) -> Case:
    shape, batch, steps = d.shape(1, 2), d.integer(1, 2), d.integer(1, 3)
    return d.case(
        Fixed(d.integers([batch], 1, steps)) if d.flag() else None,
        d.array([batch, *shape]),
        *(d.array([batch, steps, *shape]) for _ in range(2)),
        outputs=2,
        body=_scan_body(shape),
        num_scan_inputs=2,
        directions=d.choice(None, [0, 1]),
    )
