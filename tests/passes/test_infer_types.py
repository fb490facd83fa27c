"""Every tensor gets its type, and a known branch is opened."""

from models import parse
from stages import after, ops_in

from decompose.passes import infer_types

MODEL = """(float[2,3] x, bool c) => (float[?,?] y) { y = If (c) <
    then_branch = t () => (float[?,?] a) { a = Transpose (x) },
    else_branch = e () => (float[?,?] b) { b = Neg (x) }> }"""


def test_a_branch_that_is_known_takes_the_place_of_its_if():
    fitting = after(infer_types, parse(MODEL), constants={"c": True})
    assert ops_in(fitting) == ["Transpose", "Identity"]
    assert fitting.graph.outputs[0].dims == (3, 2)


def test_branches_that_disagree_leave_the_sizes_open():
    assert after(infer_types, parse(MODEL)).graph.outputs[0].dims == (None, None)
