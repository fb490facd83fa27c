"""`keep` names nodes or operators."""

import pytest
from models import parse
from stages import after

import decompose
from decompose.passes import keep_nodes

MODEL = "(float[2] x) => (float[2] y) { [first] a = Elu (x) [second] b = Elu (a) y = Neg (b) }"


@pytest.mark.parametrize(("keep", "kept"), [("Elu", ["first", "second"]), ("second", ["second"])])
def test_nodes_are_found_by_name_or_by_operator(keep, kept):
    assert [node.name for node in after(keep_nodes, parse(MODEL), keep=keep).kept] == kept


def test_a_misspelt_name_gets_the_nearest():
    with pytest.raises(decompose.DecomposeError, match="Did you mean 'second'"):
        after(keep_nodes, parse(MODEL), keep="secnod")
