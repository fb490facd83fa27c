"""`shapes` and `constants` reach the graph's inputs."""

from models import parse
from stages import after

from decompose.passes import pin_inputs

MODEL = "(float[n,2] x, float[n,2] z, float k) => (float[n,2] y) { y = Sum (x, z, k) }"


def test_a_size_is_pinned_wherever_its_name_stands():
    fitting = after(pin_inputs, parse(MODEL), shapes={"x": (3, 2)})
    assert [value.dims for value in fitting.interface.pinned] == [(3, 2), (3, 2)]


def test_a_constant_is_no_longer_an_input():
    fitting = after(pin_inputs, parse(MODEL), constants={"k": 2})
    assert [value.name for value in fitting.graph.inputs] == ["x", "z"]
    assert fitting.interface.pinned[0].value == 2
