"""No pass can leave an illegal node unnoticed."""

from models import parse
from stages import after

from decompose.ir.node import Node
from decompose.passes import avoid_faults, check_legality


def test_a_node_that_a_late_pass_writes_is_judged_too():
    fitting = after(avoid_faults, parse("(float[2] x) => (float[2] y) { y = Neg (x) }"), ["Neg"])
    fitting.graph.nodes = [Node("Abs", fitting.graph.inputs, fitting.graph.outputs)]
    check_legality(fitting)
    assert [why.reason for why in fitting.blocked.values()] == ["the target has no Abs"]
