"""Only illegal nodes are replaced, and one with no plan is blocked."""

from models import parse
from stages import after, ops_in

from decompose.passes import legalise


def test_like_nodes_share_one_plan():
    model = parse("(float[2] x) => (float[2] y) { a = Sum (x, x) b = Neg (a) y = Sum (b, b) }")
    fitting = after(legalise, model, ["Add", "Neg"])
    assert ops_in(fitting) == ["Add", "Neg", "Add"]
    assert [len(item.nodes) for item in fitting.replacements] == [2]


def test_a_node_with_no_plan_stays_and_is_blocked():
    fitting = after(legalise, parse("(float[2] x) => (float[2] y) { y = Exp (x) }"), ["Neg"])
    assert [node.op for node in fitting.blocked] == ops_in(fitting) == ["Exp"]
