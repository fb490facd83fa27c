"""Sizes that depend on the data, in the forms that exporters write."""

import warnings

import numpy as np
import onnx
import pytest
from models import assert_same, normal, ops_of, parse, run

import decompose

pytestmark = pytest.mark.filterwarnings("ignore::decompose.DecomposeWarning")
CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] five = {5},
    int64[1] flat = {-1}, int64[1] all = {1000}, int64[2] front = {0, 1}, int64 first = {0},
    int64 second = {1}, int64 third = {2}, float half = {0.5}, float[1] iou = {0.5},
    float[1] floor = {0.3}, bool yes = {1}>"""


def model(inputs, outputs, body):
    return parse(f"({inputs}) => ({outputs}) {CONSTANTS} {{{body}}}", 17)


def boxes_in(count, seed=0, reach=40):
    random = np.random.default_rng(seed)
    low = random.uniform(0, reach, (1, count, 2))
    return np.float32(np.concatenate([low, low + random.uniform(8, 25, low.shape)], 2))


ROWS = "m = Greater(s, half) z = NonZero(m) at = Transpose(z) some = GatherND(x, at)"
ONE_MORE = " top = Slice(x, zero, one) both = Concat<axis = 0>(some, top) "
FIXED_OUTPUTS = {
    "x[mask] = log(x[mask] - 0.5)": (
        "float[6,3] y",
        """m = Greater(x, half) z = NonZero(m) at = Transpose(z) some = GatherND(x, at)
        less = Sub(some, half) new = Log(less) y = ScatterND(x, at, new)""",
    ),
    "whole rows, by a mask that PyTorch expands": (
        "float[6,3] y",
        ROWS
        + """ new = Softmax(some) column = Unsqueeze(m, one) shape = Shape(x)
        wide = Expand(column, shape) z2 = NonZero(wide) at2 = Transpose(z2) n = Shape<end = 1>(at2)
        line = Reshape(new, flat) values = Slice(line, zero, n) y = ScatterND(x, at2, values)""",
    ),
    "a mean of the rows and one more": (
        "float[1,3] y",
        ROWS + ONE_MORE + "y = ReduceMean<axes = [0]>(both)",
    ),
    "the number of the best row": (
        "int64[1,3] y",
        ROWS + ONE_MORE + "y = ArgMax(both)",
    ),
    "a Loop over the rows": (
        "float[3] y",
        ROWS
        + """ shape = Shape(some) n = Gather(shape, first) start = Gather(x, first)
        y = Loop(n, yes, start) <body = b (int64 i, bool c, float[3] a) => (bool d, float[3] e) {
            d = Identity(c) row = Gather(some, i) faded = Mul(a, half) e = Add(faded, row) }>""",
    ),
}


@pytest.mark.parametrize("name", FIXED_OUTPUTS)
def test_fixed_outputs_need_no_argument(name):
    original = model("float[6,3] x, float[6] s", *FIXED_OUTPUTS[name])
    fitted = decompose.rewrite(original, "snpe", verify=False)
    assert fitted.graph.output == original.graph.output
    for shift in (0, 9, -9):
        assert_same(original, fitted, x=normal(6, 3) + shift, s=normal(6, seed=3) + shift)


def test_a_masked_assignment_moves_no_data():
    original = model("float[6,3] x", *FIXED_OUTPUTS["x[mask] = log(x[mask] - 0.5)"])
    assert ops_of(decompose.rewrite(original, "snpe")) <= {
        "Greater",
        "Reshape",
        "Sub",
        "Log",
        "Where",
    }


def test_a_loop_that_stacks_its_rows():
    body = """ shape = Shape(some) n = Gather(shape, first)
        y = Loop(n, yes) <body = b (int64 i, bool c) => (bool d, float[3] e) {
            d = Identity(c) row = Gather(some, i) e = Exp(row) }>"""
    fitted = decompose.rewrite(
        model("float[4,3] x, float[4] s", "float[n,3] y", ROWS + body), "snpe", max_detections=3
    )
    y, count = run(fitted, x=normal(4, 3), s=np.float32([0, 1, 0, 1]))
    np.testing.assert_allclose(y, [*np.exp(normal(4, 3)[1::2]), [0] * 3], rtol=1e-6)
    assert count.item() == 2


def test_keypoints_past_max_detections_are_the_best_in_their_order():
    original = model(
        "float[2,3] s", "int64[n,2] at", "m = Greater(s, half) z = NonZero(m) at = Transpose(z)"
    )
    with pytest.raises(decompose.UnsupportedError, match="Pass max_detections"):
        decompose.rewrite(original, "rknn")
    scores = np.float32([[0.6, 0.8, 0], [0.7, 0, 0.9]])
    with pytest.warns(decompose.DecomposeWarning, match="only 2 are kept"):
        fitted = decompose.rewrite(original, "rknn", max_detections=2, inputs={"s": scores})
    assert run(fitted, s=scores)[0].tolist() == [[0, 1], [1, 2]]


def test_the_best_score_of_the_last_class_is_kept():
    original = model(
        "float[1,3,4] b, float[1,2,3] s",
        "int64[n,3] y",
        "y = NonMaxSuppression(b, s, all, iou, floor)",
    )
    boxes = np.float32([[[10 * i, 0, 10 * i + 5, 5] for i in range(3)]])
    feeds = {"b": boxes, "s": np.float32([[[0.4, 0.6, 0.5], [0, 0, 0.99]]])}
    fitted = decompose.rewrite(original, "snpe", max_detections=2, inputs=feeds)
    assert run(fitted, **feeds)[0].tolist() == [[0, 0, 1], [0, 1, 2]]


PADDLE = """rows = NonMaxSuppression(b, s, all, iou, floor)
    every_class = Gather<axis = 1>(rows, one) every_box = Gather<axis = 1>(rows, two)
    line = Squeeze(every_class, one) wanted = NonZero(line)
    class = Gather(every_class, wanted) box = Gather(every_box, wanted)
    width = Constant<value_ints = [20]>() start = Mul(class, width) place = Add(start, box)
    places = Reshape(place, flat) table = Reshape({}, flat) score = Gather(table, places)
    n = Shape(score) both = Concat<axis = 0>(n, five) k = ReduceMin(both)
    best, order = TopK(score, k) boxes = Squeeze(box) y = Gather(boxes, order)"""


@pytest.mark.parametrize(("keys", "few"), [("s", True), ("other", False)])
def test_a_top_k_by_the_scores_themselves_bounds_the_steps_of_nms(keys, few):
    """As Paddle2ONNX writes multiclass_nms. The background has the best scores."""
    inputs = "float[1,20,4] b, float[1,4,20] s, float[1,4,20] other"
    original = model(inputs, "float[n] best, int64[n] y", PADDLE.format(keys))
    fitted = decompose.rewrite(original, "snpe", max_detections=5, verify=False)
    assert (len(fitted.graph.node) < 350) == few
    scores = normal(1, 4, 20) + np.float32([[9], [0], [0], [0]])
    feeds = {"b": boxes_in(20), "s": scores, "other": normal(1, 4, 20, seed=1)}
    for got, want in zip(run(fitted, **feeds), run(original, **feeds)):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("candidates", [None, 16])
def test_class_offsets_survive_float16_and_still_let_classes_meet(candidates):
    body = """top = ReduceMax<keepdims = 0>(b) offsets = Mul(labels, top) moved = Add(b, offsets)
        y = NonMaxSuppression(moved, s, five, iou, floor)"""
    original = model("float[1,4,4] b, float[1,1,4] s, float[1,4,1] labels", "int64[n,3] y", body)
    # The second box repeats the first. The last, one class further, lands on the third.
    corners = [[10, 10, 20, 20], [10, 10, 20, 21], [500, 500, 600, 600], [-100, -100, 0, 0]]
    feeds = {
        "b": np.float32([corners]),
        "s": np.float32([[[0.9, 0.8, 0.7, 0.6]]]),
        "labels": np.float32([[[79], [79], [200], [201]]]),
    }
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        options = {"max_detections": 4, "max_candidates": candidates, "inputs": feeds}
        rows, count, *_ = run(decompose.rewrite(original, "snpe", **options), **feeds)
    assert rows[: count.item(), 2].tolist() == [0, 2]
    assert [str(warning.message) for warning in caught] == []


def test_nms_in_a_loop_over_images_pads_its_own_rows():
    body = """y = Loop(third, yes) <body = each (int64 i, bool c) => (bool d, int64[5] padded) {
        d = Identity(c) image = Unsqueeze(i, zero) own = Gather(b, image) its = Gather(s, image)
        rows = NonMaxSuppression(own, its, five, iou, floor) kept = Gather<axis = 1>(rows, third)
        n = Shape(kept) rest = Sub(five, n) pads = Concat<axis = 0>(zero, rest)
        padded = Pad(kept, pads, second) }>"""
    original = model("float[2,8,4] b, float[2,1,8] s", "int64[2,5] y", body)
    feeds = {"b": np.concatenate([boxes_in(8), boxes_in(8, 1)]), "s": normal(2, 1, 8)}
    assert_same(original, decompose.rewrite(original, "snpe", inputs=feeds), **feeds)


PASTE = """m = Greater(s, half) some = Compress<axis = 0>(masks, m) spans = Compress<axis = 0>(b, m)
    shape = Shape(some) n = Gather(shape, first) empty = Constant<value = float[0,5,5] {}>()
    y = Loop(n, yes, empty) <body = each (int64 i, bool c, float[k,5,5] old) => (bool d, new) {
        d = Identity(c) mask = Gather(some, i) span = Gather(spans, i)
        low = Slice(span, zero, two) high = Slice(span, two, all) sides = Sub(high, low)
        sizes = Concat<axis = 0>(one, one, sides) image = Unsqueeze(mask, front)
        large = Resize<mode = "linear", coordinate_transformation_mode = "%s">(image, , , sizes)
        plane = Squeeze(large, front) begin = Max(low, zero) end = Min(high, five)
        from = Sub(begin, low) to = Sub(end, low) crop = Slice(plane, from, to)
        width = Shape<start = 1>(crop) top = Slice(begin, zero, one) left = Slice(begin, one, two)
        above_shape = Concat<axis = 0>(top, width) above = ConstantOfShape(above_shape)
        below_shape = Concat<axis = 0>(five, width) below = ConstantOfShape(below_shape)
        tall = Concat<axis = 0>(above, crop, below) strip = Slice(tall, zero, five)
        before_shape = Concat<axis = 0>(five, left) before = ConstantOfShape(before_shape)
        after_shape = Concat<axis = 0>(five, five) after = ConstantOfShape(after_shape)
        wide = Concat<axis = 1>(before, strip, after) canvas = Slice(wide, zero, five, one)
        row = Unsqueeze(canvas, zero) new = Concat<axis = 0>(old, row) }>"""


@pytest.mark.parametrize("placing", ["half_pixel", "pytorch_half_pixel", "align_corners"])
def test_masks_are_pasted_into_their_boxes_all_at_once(placing):
    original = model(
        "float[4,3,4] masks, int64[4,4] b, float[4] s", "float[n,5,5] y", PASTE % placing
    )
    spans = np.array([[-2, 1, 4, 9], [0, 0, 1, 1], [2, 3, 3, 5], [1, -1, 7, 2]])
    feeds = {"masks": normal(4, 3, 4), "b": spans, "s": np.float32([1, 0, 1, 1])}
    fitted = decompose.rewrite(original, "snpe", max_detections=4, verify=False)
    np.testing.assert_allclose(run(fitted, **feeds)[0][:3], run(original, **feeds)[0], atol=1e-5)


def test_the_places_of_the_best_scores_need_no_table():
    body = """m = Greater(s, half) z = NonZero(m) at = Squeeze(z, zero) some = Gather(s, at)
        n = Shape(some) k = Min(n, two) best, order = TopK(some, k) y = Gather(at, order)"""
    original = model("float[50000] s", "int64[n] y", body)
    fitted = decompose.rewrite(original, "snpe", max_detections=2, verify=False)
    assert fitted.ByteSize() < 5000
    assert run(fitted, s=normal(50000))[0].tolist() == np.argsort(-normal(50000))[:2].tolist()


def test_a_range_of_a_size_from_the_data():
    original = model("int64 n", "int64[k] y", "step = Neg(third) y = Range(n, first, step)")
    fitted = decompose.rewrite(original, "snpe", max_detections=3, verify=False)
    results = [[x.tolist() for x in run(fitted, n=np.array(n))] for n in (3, 100, -1)]
    assert results == [[[3, 1, 0], [2]], [[100, 98, 96], [3]], [[0, 0, 0], [0]]]


def test_a_refusal_names_the_node_at_which_padding_stops():
    original = model("float[6,3] x, float[6] s", "float[6,3] y", ROWS + " y = Add(some, x)")
    assert "Padding stops at Add 'y'" in str(decompose.analyze(original, "snpe"))
    blockers = decompose.analyze(original, "snpe", max_detections=3).blockers
    assert [blocker.op for blocker in blockers] == ["Add"]


def test_the_size_of_top_k_does_not_grow_with_k():
    original = parse(
        """(float[1,3000] x) => (float[1,300] y, int64[1,300] at) <int64[1] k = {300}>
        { y, at = TopK(x, k) }"""
    )
    fitted = decompose.rewrite(
        original, decompose.Target.load("snpe").without("TopK"), verify=False
    )
    assert len(fitted.graph.node) < 150
    assert_same(original, fitted, 0, x=np.round(normal(1, 3000), 1))


def test_the_check_allows_for_a_squeeze_of_the_only_row():
    body = """rows = NonMaxSuppression(b, s, all, iou, floor) column = Gather<axis = 1>(rows, two)
        kept = Squeeze(column) y = Gather<axis = 1>(b, kept)"""
    original = model("float[1,3,4] b, float[1,1,3] s", "float[1,n,4] y", body)
    feeds = {"b": boxes_in(3), "s": np.float32([[[0.1, 0.9, 0.2]]])}
    y, count = run(decompose.rewrite(original, "snpe", max_detections=3, inputs=feeds), **feeds)
    assert (count.item(), y[0, 0].tolist()) == (1, feeds["b"][0, 1].tolist())


PEAKS = """m = Greater(s, half) some = Compress<axis = 0>(maps, m) raw = Compress<axis = 0>(b, m)
    most = Constant<value_float = 11.5>() sides = Clip(raw, half, %s) whole = Ceil(sides)
    shape = Shape(some) n = Gather(shape, first) empty = Constant<value = float[0,3,2] {}>()
    y = Loop(n, yes, empty) <body = each (int64 i, bool c, float[k,3,2] old) => (bool d, new) {
        d = Identity(c) own = Gather(some, i) side = Gather(whole, i) size = Cast<to = 7>(side)
        image = Unsqueeze(own, one) sizes = Concat<axis = 0>(two, one, size)
        large = Resize<mode = "%s", coordinate_transformation_mode = "%s">(image, , , sizes)
        planes = Gather<axis = 1>(large, first) dims = Shape(planes) width = Gather(dims, third)
        form = Concat<axis = 0>(two, flat) lines = Reshape(planes, form)
        place = ArgMax<axis = 1, keepdims = 0>(lines) across = Mod(place, width)
        down = Div(place, width) strips = Gather<axis = 1>(planes, down)
        cells = Gather<axis = 2>(strips, across) line = Reshape(cells, flat)
        diagonal = Constant<value_ints = [0, 7]>() score = Gather(line, diagonal)
        u = Cast<to = 1>(across) v = Cast<to = 1>(down) all_three = Concat<axis = 0>(u, v, score)
        three = Constant<value_ints = [1, 3, 2]>() row = Reshape(all_three, three)
        kept = Cast<to = 1>(old) new = Concat<axis = 0>(kept, row) }>"""


def peaks(limit="most", mode="cubic", placing="half_pixel"):
    inputs = "float[5,2,4,5] maps, float[5,2] b, float[5] s"
    return model(inputs, "float[n,3,2] y", PEAKS % (limit, mode, placing))


@pytest.mark.parametrize("target", ["snpe", "rknn"])
@pytest.mark.parametrize(
    ("mode", "placing"),
    [("cubic", "half_pixel"), ("cubic", "pytorch_half_pixel"), ("linear", "align_corners")],
)
def test_keypoints_are_the_peaks_of_maps_resized_to_their_boxes(target, mode, placing):
    original = peaks("most", mode, placing)
    fitted = decompose.rewrite(original, target, max_detections=5, verify=False)
    sides = np.float32([[99, 7.2], [3, 3], [0, 9], [2.5, 99], [4, 5]])
    for seed in range(3):
        feeds = {
            "maps": normal(5, 2, 4, 5, seed=seed),
            "b": sides,
            "s": np.float32([1, 0, 1, 1, 1]),
        }
        got, (want,) = run(fitted, **feeds)[0], run(original, **feeds)
        np.testing.assert_allclose(got, [*want, np.zeros((3, 2))], atol=1e-5)


def test_keypoints_in_boxes_of_any_size_are_refused():
    with pytest.raises(decompose.UnsupportedError, match="must have a limit, as clipped boxes"):
        decompose.rewrite(peaks(limit='""'), "snpe", max_detections=5)


def test_class_offsets_that_are_expanded_first_survive_float16():
    """As Ultralytics writes them. In float16 the last two boxes would become one."""
    body = """form = Shape(b) wide = Expand(labels, form) real = Cast<to = 1>(wide)
        step = Constant<value_float = 640.0>() offsets = Mul(real, step) moved = Add(b, offsets)
        y = NonMaxSuppression(moved, s, five, iou, floor)"""
    original = model("float[1,3,4] b, float[1,1,3] s, int64[1,3,1] labels", "int64[n,3] y", body)
    feeds = {
        "b": np.float32([[[10, 10, 20, 20], [10, 10, 20, 21], [22, 10, 30, 20]]]),
        "s": np.float32([[[0.9, 0.8, 0.7]]]),
        "labels": np.full((1, 3, 1), 79),
    }
    options = {"max_detections": 3, "inputs": feeds, "return_report": True}
    fitted, report = decompose.rewrite(original, "snpe", **options)
    assert run(fitted, **feeds)[0][:2, 2].tolist() == [0, 2]
    assert report.simulated.error == 0


@pytest.mark.parametrize("candidates", [None, 8])
def test_nms_of_filtered_boxes_without_a_threshold_has_no_infinite_mark(candidates):
    """RKNN turns an infinite constant into 10,000 in a Where, and not in a comparison."""
    body = """m = Greater(s, half) some = Compress<axis = 1>(b, m) own = Compress<axis = 0>(s, m)
        scores = Unsqueeze(own, front) y = NonMaxSuppression(some, scores, five, iou)"""
    body += " kept = Gather<axis = 1>(y, third) z = Gather(own, kept)"
    original = model("float[1,8,4] b, float[8] s", "float[n] z", body)
    feeds = {"b": boxes_in(8), "s": normal(8)}
    fitted = decompose.rewrite(original, "rknn", max_detections=5, max_candidates=candidates)
    assert all(np.isfinite(onnx.numpy_helper.to_array(t)).all() for t in fitted.graph.initializer)
    (want,), (got, count, *_) = run(original, **feeds), run(fitted, **feeds)
    assert got[: count.item()].tolist() == want.tolist()
