"""Graphs as PyTorch's two exporters write them."""

import numpy as np
import pytest
from models import assert_same, normal, ops_of, parse, run

import decompose

SEQUENCES = {
    "chunk": """(float[2,7] x) => (float[2,3] y, float[2,1] z)
        <int64 size = {3}, int64 one = {1}, int64 last = {-1}> {
        s = SplitToSequence <axis = -1> (x, size)
        y = SequenceAt (s, one)
        z = SequenceAt (s, last) }""",
    "split": """(float[2,7] x) => (float[2,7] y) <int32[2] sizes = {2, 5}, int64 zero = {0}> {
        s = SplitToSequence <axis = 1> (x, sizes)
        first = SequenceAt (s, zero)
        rest = SequenceErase (s, zero)
        turned = SequenceInsert (rest, first)
        y = ConcatFromSequence <axis = 1> (turned) }""",
    "unbind": """(float[2,7] x) => (float[7,2] y, int64 n) {
        s = SplitToSequence <axis = 0, keepdims = 0> (x)
        n = SequenceLength (s)
        y = ConcatFromSequence <axis = -1, new_axis = 1> (s) }""",
    "scripted unbind": """(float[2,7] x) => (float[2] y) <int64 one = {1}> {
        s = SplitToSequence <axis = 1, keepdims = 0> (x, one)
        y = SequenceAt (s, one) }""",
    "insert": """(float[2,7] x) => (float[6,7] y) <int64 last = {-1}> {
        a = Relu (x)
        b = Neg (x)
        s = SequenceConstruct (x, a)
        t = SequenceInsert (s, b, last)
        y = ConcatFromSequence <axis = 0> (t) }""",
    "chosen at run time": """(float[2,7] x) => (float[2] y) {
        s = SplitToSequence <axis = 1, keepdims = 0> (x)
        sums = ReduceSum <keepdims = 0> (x)
        sign = Sign (sums)
        at = Cast <to = 7> (sign)
        y = SequenceAt (s, at) }""",
    "append in a loop": """(float[2,7] x) => (float[2,7] y) <bool yes = {1}> {
        rows = SplitToSequence <keepdims = 0> (x)
        n = SequenceLength (rows)
        empty = SequenceEmpty ()
        full = Loop (n, yes, empty) <body = b (int64 i, bool go, seq(float[7]) list)
            => (bool on, seq(float[7]) longer) {
            on = Identity (go)
            row = SequenceAt (rows, i)
            step = Cast <to = 1> (i)
            moved = Add (row, step)
            longer = SequenceInsert (list, moved) }>
        y = ConcatFromSequence <axis = 0, new_axis = 1> (full) }""",
    "map": """(float[2,7] x) => (float[2,7] y) <int64 size = {4}, float k = {3}> {
        s = SplitToSequence <axis = 1> (x, size)
        t = SequenceMap (s, k) <body = b (float[2,n] piece, float by) => (float[2,n] out) {
            shares = Softmax (piece)
            out = Mul (shares, by) }>
        y = ConcatFromSequence <axis = 1> (t) }""",
}


@pytest.mark.parametrize("target", ["core", "openvino-myriad"])
@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences_dissolve_into_their_tensors(name, target):
    model = parse(SEQUENCES[name])
    fitted = decompose.rewrite(model, target)
    assert not any("Sequence" in op for op in ops_of(fitted))
    assert_same(model, fitted, x=normal(2, 7, seed=5))


def test_a_chunk_of_a_dynamic_axis_is_right_at_every_size():
    model = parse("""(float[n,2] x) => (float[m,2] y) <int64 size = {3}, int64 one = {1}> {
        s = SplitToSequence (x, size)
        y = SequenceAt (s, one) }""")
    fitted = decompose.rewrite(model, "core", inputs={"x": normal(6, 2)})
    for rows in (4, 6, 11):
        x = normal(rows, 2)
        np.testing.assert_array_equal(run(fitted, x=x)[0], x[3:6])


def test_a_sequence_of_unknown_length_is_cleared_by_shapes():
    model = parse("""(float[n,2] x) => (float[2,n] y) {
        s = SplitToSequence <keepdims = 0> (x)
        y = ConcatFromSequence <axis = 1, new_axis = 1> (s) }""")
    with pytest.raises(decompose.UnsupportedError, match=r"number of items.*\n.*shapes="):
        decompose.rewrite(model, "core")
    assert_same(model, decompose.rewrite(model, "core", shapes={"x": (3, 2)}), x=normal(3, 2))


def test_sequences_stay_where_they_are_accepted_or_kept():
    model, ops = parse(SEQUENCES["chunk"]), ["SplitToSequence", "SequenceAt"]
    assert decompose.rewrite(model, ops) == model
    assert ops_of(decompose.rewrite(model, "core", keep=ops)) == set(ops)


@pytest.mark.parametrize("sizes", ["n,3,4,5", "n,3,h,w"])
def test_affine_grid_takes_its_size_from_a_dynamic_image(sizes):
    model = parse(
        f"""(float[{sizes}] x, float[n,2,3] theta) => (float[n,h,w,2] y) {{
        size = Shape (x)
        y = AffineGrid (theta, size) }}""",
        opset=20,
    )
    fitted = decompose.rewrite(model, "core")
    assert_same(model, fitted, x=normal(3, 3, 4, 5), theta=normal(3, 2, 3))


def test_a_constant_that_comes_from_a_shape_is_cleared_by_shapes(tmp_path):
    model = parse("""(float[n,m] x) => (float[n,m] y) {
        size = Shape (x)
        flipped = Transpose (x)
        y = Reshape (flipped, size) }""")
    target = tmp_path / "fixed.toml"
    target.write_text('format = 1\nextends = "core"\n[ops]\nReshape = { constant = ["shape"] }')
    (blocker,) = decompose.analyze(model, target).blockers
    assert "shapes=" in blocker.remedy
    assert decompose.analyze(model, target, shapes={"x": (2, 4)}).fits


def test_fixed_entries_of_a_dynamic_shape_are_not_computed():
    model = parse("""(float[n,4] x) => (float[n,4] y) <int64 one = {1}> {
        size = Shape (x)
        width = Gather (size, one)
        count = Cast <to = 1> (width)
        y = Div (x, count) }""")
    fitted = decompose.rewrite(model, "core")
    assert ops_of(fitted) == {"Div"}
    assert_same(model, fitted, x=normal(3, 4))


def test_a_filter_before_an_accepted_nms_is_cleared_by_max_detections():
    model = parse("""(float[1,6,4] boxes, float[6] scores) => (int64[n,3] y)
        <float floor = {0}, int64[1] most = {6}, int64[1] flat = {-1}, int64[2] lanes = {0, 1}> {
        mask = Greater (scores, floor)
        places = NonZero (mask)
        rows = Reshape (places, flat)
        some = Gather <axis = 1> (boxes, rows)
        theirs = Gather (scores, rows)
        lane = Unsqueeze (theirs, lanes)
        y = NonMaxSuppression (some, lane, most) }""")
    report = decompose.analyze(model, "openvino-myriad")
    assert [blocker.op for blocker in report.blockers] == ["NonZero"]
    assert "max_detections=" in report.blockers[0].remedy
    assert not report.ways_out
    assert decompose.analyze(model, "openvino-myriad", max_detections=4).fits


def test_sampling_on_the_pixels_raises_no_false_alarm():
    model = parse(
        """(float[1,2,9,9] x, float[1,9,9,2] grid) => (float[1,2,9,9] y) {
        y = GridSample <align_corners = 1, padding_mode = "border"> (x, grid) }""",
        opset=20,
    )
    centres = np.nextafter(np.linspace(-1, 1, 9, dtype=np.float32), np.float32(-2))
    feeds = {"x": normal(1, 2, 9, 9), "grid": np.stack(np.meshgrid(centres, centres), -1)[None]}
    assert_same(model, decompose.rewrite(model, "snpe", inputs=feeds), **feeds)


BATCHED_NMS = """(float[6,4] boxes, float[6] scores) => (int64[n] y)
    <float floor = {0}, int64[1] most = {6}, int64[1] first = {0}, int64[2] lanes = {0, 1},
     int64 zero = {0}, int64 two = {2}, float[1] iou = {0.1}> {
    mask = Greater (scores, floor)
    places = NonZero (mask)
    rows = Squeeze (places, first)
    some = Gather (boxes, rows)
    theirs = Gather (scores, rows)
    shape = Shape (some)
    size = ReduceProd <keepdims = 0> (shape)
    none = Equal (size, zero)
    y = If (none) <then_branch = skip () => (int64[0] nothing) {
        nothing = Constant <value = int64[0] {}> ()
    }, else_branch = work () => (int64[n] kept) {
        farthest = ReduceMax <keepdims = 0> (some)
        moved = Add (some, farthest)
        image = Unsqueeze (moved, first)
        lane = Unsqueeze (theirs, lanes)
        found = NonMaxSuppression (image, lane, most, iou)
        kept = Gather <axis = 1> (found, two) }> }"""


def test_max_detections_reaches_into_batched_nms():
    model = parse(BATCHED_NMS)
    fitted = decompose.rewrite(model, "snpe", max_detections=6)
    for scores in (np.abs(normal(6)), normal(6), -np.abs(normal(6))):
        feeds = {"boxes": normal(6, 4, seed=1), "scores": scores}
        rows, (count,) = run(fitted, **feeds)
        np.testing.assert_array_equal(rows[:count], run(model, **feeds)[0])


@pytest.mark.filterwarnings("error::decompose.DecomposeWarning")
def test_a_float16_affine_grid_is_checked():
    model = parse(
        """(float16[1,2,3] theta) => (float16[1,1,2,2] y) <int64[4] size = {1, 1, 1, 2}> {
        y = AffineGrid (theta, size) }""",
        opset=20,
    )
    (grid,) = run(decompose.rewrite(model, "core"), theta=np.float16([[[2, 0, 1], [0, 1, 3]]]))
    np.testing.assert_array_equal(grid, [[[[0, 3], [2, 3]]]])
