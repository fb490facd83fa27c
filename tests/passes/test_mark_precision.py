"""Only what a jump reads must be exact."""

from models import parse
from stages import after

from decompose.ir.value import Exactness
from decompose.passes import mark_precision


def test_the_need_reaches_back_to_the_first_inexact_operator():
    model = parse(
        "(float[2] x) => (float[2] y) { a = Neg (x) b = Exp (a) c = Abs (b) y = Floor (c) }"
    )
    needs = [node.results[0].exactness for node in after(mark_precision, model).graph.nodes]
    assert needs == [Exactness.FREE, Exactness.FREE, Exactness.WANTED, Exactness.FREE]
