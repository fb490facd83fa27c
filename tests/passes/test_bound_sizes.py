"""`max_detections` through what real detectors do before and after NonMaxSuppression."""

import numpy as np
import onnx
import pytest
from models import assert_close, old_kernels_fail, parse, run

import decompose

BOXES = 6
INPUTS = f"float[{BOXES},4] boxes, float[{BOXES}] scores"
CONSTANTS = """int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] all = {1000},
    int64[2] front = {0, 1}, int64 first = {0}, int64 step = {1}, int64 third = {2},
    float[1] iou = {0.5}, float[1] floor = {0.3}, float[1] high = {0.6}"""
KEEP = """
    b = Unsqueeze(boxes, zero)
    s = Unsqueeze(scores, front)
    rows = NonMaxSuppression(b, s, all, iou, floor)
    keep = Gather<axis = 1>(rows, third)
    kept = Gather(scores, keep)
"""
KEEP_AGAIN = """
    rows2 = NonMaxSuppression(b, s, two, iou, high)
    keep2 = Gather<axis = 1>(rows2, third)
    kept2 = Gather(scores, keep2)
"""
AFTER_MASK = """
    b = Unsqueeze(some_boxes, zero)
    s = Unsqueeze(some_scores, front)
    rows = NonMaxSuppression(b, s, all, iou)
    keep = Gather<axis = 1>(rows, third)
    y = Gather(some_boxes, keep)
"""


def detector(outputs, body):
    return parse(f"({INPUTS}) => ({outputs}) <{CONSTANTS}> {{{body}}}", 17)


def scenes():
    """The second box suppresses the first; from five detections down to none."""
    corners = np.array([0, 0.1, 3, 6, 9, 12], np.float32)[:, None]
    boxes = corners + np.array([1, 1, 3, 3], np.float32)
    for scores in ([0.7, 0.8, 0.4, 0.9, 0.5, 0.5], [0.1, 0.2, 0.9, 0.1, 0.7, 0], [0.1] * BOXES):
        yield {"boxes": boxes, "scores": np.array(scores, np.float32)}


def assert_padded(model, rows, target="snpe"):
    fitted = decompose.rewrite(model, target, max_detections=rows, verify=False)
    onnx.checker.check_model(fitted, full_check=True)
    names = [output.name for output in model.graph.output]
    assert [output.name for output in fitted.graph.output][:-1] == names
    for feeds in scenes():
        (*outputs, count), wanted = run(fitted, **feeds), run(model, **feeds)
        for declared, got, want in zip(model.graph.output, outputs, wanted, strict=True):
            for axis, dim in enumerate(declared.type.tensor_type.shape.dim):
                if dim.dim_param:
                    assert count.tolist() == [min(rows, want.shape[axis])]
                    real = want.take(range(count.item()), axis)
                    widths = [(0, (rows - count.item()) * (a == axis)) for a in range(want.ndim)]
                    want = np.pad(real, widths)
            assert_close(got, want, rtol=1e-6)
    return fitted


CARRIED = {
    "the rows themselves": ("int64[n,3] rows", KEEP),
    "gathers joined side by side": (
        "float[n,5] y, int64[n] keep",
        KEEP + "p = Gather(boxes, keep) q = Unsqueeze(kept, one) y = Concat<axis = 1>(p, q)",
    ),
    "arithmetic that turns zero into something": ("float[n] y", KEEP + "y = Exp(kept)"),
    "rows on a later axis": (
        "float[1,4,n] y",
        KEEP + "p = Gather<axis = 1>(b, keep) y = Transpose<perm = [0, 2, 1]>(p)",
    ),
    "GatherND": ("float[n] y", KEEP + "y = GatherND(s, rows)"),
    "the first few": ("float[n] y", KEEP + "y = Slice(kept, zero, two)"),
    "two lists end to end": (
        "float[n] y, int64[n] z",
        KEEP + KEEP_AGAIN + "y = Concat<axis = 0>(kept2, kept) z = Concat<axis = 0>(keep2, keep)",
    ),
    "a fixed row after the last": ("float[n] y", KEEP + "y = Concat<axis = 0>(kept, high)"),
    "a shape used as a shape": (
        "float[n,1] y",
        KEEP + "n = Shape(keep) t = Concat<axis = 0>(n, one) y = Reshape(kept, t)",
    ),
    "flattened, and padded to a fixed number": (
        "float[8] y, float[n] kept",
        KEEP
        + """few = Slice(keep, zero, two) p = Gather(boxes, few) flat = Neg(one)
        line = Reshape(p, flat) n = Shape(few) missing = Sub(two, n) four = Add(two, two)
        values = Mul(missing, four) pads = Concat<axis = 0>(zero, values) y = Pad(line, pads)""",
    ),
    "a label for each row": (
        "float[n] y, int64[n] z",
        KEEP + "n = Shape(keep) y = Expand(high, n) m = Squeeze(n) z = Range(first, m, step)",
    ),
}


@pytest.mark.parametrize("rows", [3, 8])
@pytest.mark.parametrize("name", CARRIED)
def test_outputs_hold_the_first_rows_then_zeros(name, rows):
    assert_padded(detector(*CARRIED[name]), rows)


@pytest.mark.parametrize("target", ["snpe", "core"])
@pytest.mark.parametrize(
    "selection",
    [
        """found = NonZero(mask) chosen = Squeeze(found, zero)
        some_boxes = Gather(boxes, chosen) some_scores = Gather(scores, chosen)""",
        """found = NonZero(mask) chosen = Transpose(found)
        some_boxes = GatherND(boxes, chosen) some_scores = GatherND(scores, chosen)""",
        "some_boxes = Compress<axis = 0>(boxes, mask) some_scores = Compress(scores, mask)",
    ],
)
def test_a_score_mask_before_nms_keeps_its_numbering(selection, target):
    body = f"mask = Greater(scores, floor) {selection} {AFTER_MASK}"
    assert_padded(detector("float[n,4] y, int64[n] keep", body), 4, target)


@pytest.mark.parametrize(
    ("output", "body"),
    [
        ("float[1] y", "e = Exp(kept) y = ReduceSum(e)"),
        ("float[1] y", "p = Concat<axis = 0>(kept, high) y = ReduceMin(p)"),
        ("float[1] y", "p = Concat<axis = 0>(high, kept) l = Neg(one) y = Gather(p, l)"),
        ("float[n] y", "m = Less(kept, high) y = Compress(kept, m)"),
        ("float[n] y", "n = Shape(kept) y, i = TopK<largest = 0>(kept, n)"),
        ("int64[n] y", "n = Shape(kept) k = Min(n, two) v, i = TopK(kept, k) y = Gather(keep, i)"),
        ("float[1] y", "p = Concat<axis = 0>(kept, high) y, i = TopK<largest = 0>(p, one)"),
        ("float[n] y", "y = Softmax<axis = 0>(kept)"),
        ("float[1] y", "p = Concat<axis = 0>(kept, high) y = ReduceMean(p)"),
        ("float[n] y", "y = Slice(kept, one, all)"),
        ("float[n,n] y", "c = Unsqueeze(kept, one) y = Mul(c, kept)"),
        ("int64[n] y", "z = Gather<axis = 1>(rows, third) t = Add(z, one) y = Div(all, t)"),
    ],
)
def test_filler_never_reaches_a_result(output, body):
    assert_padded(detector(output, KEEP + body), 3)


@pytest.mark.parametrize(
    ("outputs", "body", "message"),
    [
        ("float[n] y", KEEP_AGAIN + "y = Add(kept, kept2)", "same size"),
        ("float[n] y", "y = Add(kept, scores)", "same size"),
        ("float[n] y", "m = Neg(two) y = Slice(kept, all, zero, zero, m)", "backwards"),
        (
            "float[4,n] y",
            "p = Gather(boxes, keep) t = Transpose(p) u = Shape(t) y = Reshape(p, u)",
            "filler rows",
        ),
        ("float[n] kept, float[m] kept2", KEEP_AGAIN, "another number of rows"),
    ],
)
def test_what_cannot_be_padded_is_refused(outputs, body, message):
    with pytest.raises(decompose.UnsupportedError, match=message) as refusal:
        decompose.rewrite(detector(outputs, KEEP + body), "snpe", max_detections=3)
    assert "Pass max_detections" not in str(refusal.value)


@pytest.mark.parametrize(
    ("output", "body"),
    [
        ("int64[1] y", "y = Shape(keep)"),
        ("float[1] y", "n = Shape(keep) y = Cast<to = 1>(n)"),
        ("int64 y", "y = Size(rows)"),
    ],
)
def test_a_size_counts_the_real_rows(output, body):
    assert_padded(detector(output, KEEP + body), 8)


def test_a_sum_over_more_rows_than_can_be_unrolled_is_refused():
    model = detector("float[1] y", KEEP + "y = ReduceSum(kept)")
    with pytest.raises(decompose.UnsupportedError, match="over the limit of 100"):
        decompose.rewrite(model, "snpe", max_detections=2, max_nodes=100)


def test_the_best_boxes_of_all_classes_as_mmdeploy_selects_them():
    """The sort must see the last class too, though the first alone fills max_detections."""
    body = """
        b = Unsqueeze(boxes, zero)
        low = Mul(scores, high)
        both = Concat<axis = 0>(low, scores)
        layout = Constant<value_ints = [1, 2, 6]>()
        s = Reshape(both, layout)
        rows = NonMaxSuppression(b, s, all, iou, floor)
        box = Gather<axis = 1>(rows, third)
        column = Constant<value_ints = [-1, 1]>()
        picked = GatherND(s, rows)
        score = Reshape(picked, column)
        corners = Gather(boxes, box)
        dets = Concat<axis = 1>(corners, score)
        blank = Constant<value = float[1,5] {0, 0, 0, 0, 0}>()
        padded = Concat<axis = 0>(dets, blank)
        last = Constant<value_int = -1>()
        keys = Gather<axis = 1>(padded, last)
        n = Shape(keys)
        fewer = Less(two, n)
        k = Where(fewer, two, n)
        sorted, order = TopK(keys, k)
        y = Gather(padded, order)
    """
    assert_padded(detector("float[n,5] y", body), 2)


@old_kernels_fail
def test_class_offsets_from_the_masked_boxes_as_torchvision_adds_them():
    body = """
        mask = Greater(scores, floor)
        found = NonZero(mask)
        column = Transpose(found)
        chosen = Squeeze(column, one)
        plain = Gather(boxes, chosen)
        some_scores = Gather(scores, chosen)
        reach = ReduceMax<keepdims = 0>(plain)
        labels = Cast<to = 1>(column)
        offsets = Mul(labels, reach)
        some_boxes = Add(plain, offsets)
    """
    assert_padded(detector("float[n,4] y", body + AFTER_MASK), 4)


def test_a_static_target_asks_for_max_detections():
    with pytest.raises(decompose.UnsupportedError, match="max_detections"):
        decompose.rewrite(detector("float[n] kept", KEEP), "snpe")


def test_the_count_takes_a_free_name():
    model = detector("float[n] num_detections", KEEP + "num_detections = Exp(kept)")
    assert assert_padded(model, 3).graph.output[-1].name == "num_detections_1"


def test_rows_pass_through_a_custom_operator():
    model = detector("float[n] y", KEEP + "y = com.microsoft.QuickGelu(kept)")
    model.opset_import.add(domain="com.microsoft", version=1)
    assert_padded(model, 3)


@pytest.mark.parametrize("op", ["Shape", "Size"])
def test_a_count_of_joined_rows_stops_where_the_rows_do(op):
    model = detector(f"float[n] y, int64{'[1]' * (op == 'Shape')} count", KEEP)
    model.graph.node.extend(
        [
            onnx.helper.make_node("Concat", ["kept", "high"], ["y"], axis=0),
            onnx.helper.make_node(op, ["y"], ["count"]),
        ]
    )
    with pytest.warns(decompose.diagnostics.RowsDropped):
        fitted = decompose.rewrite(model, "snpe", max_detections=3, inputs=list(scenes()))
    assert [run(fitted, **feeds)[1].item() for feeds in scenes()] == [3, 3, 1]
