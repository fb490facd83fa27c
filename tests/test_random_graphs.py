"""Random small graphs against random targets: fit and equal, or cleanly refused."""

import hypothesis
import numpy as np
import onnx
from hypothesis import strategies as st
from models import CORE, assert_same, normal, ops_of, parse

import decompose

# Each takes and gives float[2,3,4,4], and is continuous, so that rounding cannot flip a result.
STEPS = [
    *(f"{op} ({{a}})" for op in ("Abs", "Elu", "Erf", "HardSwish", "Mish", "Neg", "Relu", "Selu")),
    *(f"{op} ({{a}})" for op in ("Sigmoid", "Sin", "Softplus", "Softsign", "Tanh", "Identity")),
    *(f"{op} ({{a}}, {{b}})" for op in ("Add", "Sub", "Mul", "Max", "Min", "Mean", "PRelu")),
    "MatMul ({a}, {b})",
    "LeakyRelu <alpha = 1.5> ({a})",
    "Softmax <axis = 1> ({a})",
    "LogSoftmax ({a})",
    "Transpose <perm = [0, 1, 3, 2]> ({a})",
    "Clip ({a}, low, high)",
    "Where (mask, {a}, {b})",
    "Trilu ({a})",
    "CumSum ({a}, last)",
    "Gather <axis = 2> ({a}, order)",
    "LayerNormalization <epsilon = 0.1> ({a}, gain)",
    'Pad <mode = "edge"> ({a}, shift)',
    "MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> ({a})",
    "AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> ({a})",
    'Einsum <equation = "abij,abkj->abik"> ({a}, {b})',
]
CONSTANTS = """<float low = {-0.5}, float high = {0.75}, bool[4] mask = {1, 0, 0, 1},
    int64 last = {-1}, int64[4] order = {3, 0, 0, -2}, float[4] gain = {1, 2, -1, 0.5},
    int64[8] shift = {0, 0, 1, 0, 0, 0, -1, 0}>"""
EXTRAS = ["Elu", "Erf", "HardSigmoid", "LeakyRelu", "PRelu", "Reciprocal", "Shape", "Sum"]


@st.composite
def graphs(draw):
    names, lines = ["x", "z"], []
    for index in range(draw(st.integers(1, 5))):
        step = draw(st.sampled_from(STEPS)).format(a=names[-1], b=draw(st.sampled_from(names)))
        lines.append(f"t{index} = {step}")
        names.append(f"t{index}")
    kind = f"float[{draw(st.sampled_from(['2', '2', 'n']))},3,4,4]"
    return f"({kind} x, {kind} z) => ({kind} {names[-1]}) {CONSTANTS} {{ {' '.join(lines)} }}"


targets = st.tuples(
    st.sets(st.sampled_from(sorted(CORE.ops)), max_size=12),
    st.sets(st.sampled_from(EXTRAS)),
    st.sampled_from([None, 9, 11, 13]),
    st.sampled_from([None, 4]),
)


def test_the_result_fits_is_equal_and_is_final(drawing):
    outcomes = []

    @hypothesis.seed(drawing["seed"])
    @hypothesis.settings(max_examples=4 * drawing["examples"], deadline=None, database=None)
    @hypothesis.given(graphs(), targets)
    def holds(graph, drawn):
        lacking, extra, max_opset, max_rank = drawn
        model, ops = parse(graph), CORE.ops - lacking | extra
        target = decompose.Target("random", ops, max_opset=max_opset, max_rank=max_rank)
        try:
            result = decompose.rewrite(model, target)
        except decompose.UnsupportedError as error:
            assert error.report.blockers
            outcomes.append(False)
            return
        assert ops_of(result) <= ops
        assert result.opset_import[0].version <= (max_opset or onnx.defs.onnx_opset_version())
        assert_same(model, result, 2e-4, x=normal(2, 3, 4, 4), z=normal(2, 3, 4, 4, seed=1))
        assert decompose.rewrite(result, target) == result
        outcomes.append(True)

    holds()
    assert np.mean(outcomes) > 0.5, "most draws were refused, so little was checked"
