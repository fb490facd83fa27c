"""Sequences become their tensors only where the target lacks them."""

from models import parse
from stages import after, ops_in

from decompose.passes import dissolve_sequences

MODEL = """(float[2] a, float[2] b) => (float[4] y)
    { s = SequenceConstruct (a, b) y = ConcatFromSequence <axis = 0> (s) }"""


def test_a_sequence_with_known_items_is_gone():
    fitting = after(dissolve_sequences, parse(MODEL))
    assert ops_in(fitting) == ["Concat", "Identity"]
    assert len(fitting.notes.folded) == 2


def test_a_target_that_has_sequences_keeps_them():
    target = ["SequenceConstruct", "ConcatFromSequence"]
    assert ops_in(after(dissolve_sequences, parse(MODEL), target)) == target
