"""`max_candidates`: `is_exact` is never true for a wrong result, and is true for easy scenes."""

import functools

import numpy as np
import onnxruntime
import pytest
from models import ops_of, parse, run

import decompose
from decompose.cli.main import main

pytestmark = pytest.mark.filterwarnings("ignore::decompose.DecomposeWarning")


def suppressor(count, classes=1, limit=1000):
    return parse(
        f"""(float[1,{count},4] boxes, float[1,{classes},{count}] scores) => (int64[n,3] y)
        <int64[1] limit = {{{limit}}}, float[1] iou = {{0.4}}, float[1] floor = {{0.1}}>
        {{ y = NonMaxSuppression(boxes, scores, limit, iou, floor) }}"""
    )


def in_a_line(starts):
    return np.float32(np.array(starts)[None, :, None] * [1, 0, 1, 0] + [0, 0, 10, 10])


def chain(random, count, classes):
    """Each box overlaps only its neighbours, so each decides on the next."""
    gaps = np.where(random.random(count) < random.choice([0, 0.05, 0.3]), 50, 3)
    scores = np.tile(np.linspace(0.9, random.choice([0.2, -2]), count), (1, classes, 1))
    return in_a_line(np.cumsum(gaps)), scores


def ties(random, count, classes):
    low = random.integers(0, 4, (1, count, 2))
    boxes = np.concatenate([low, low + random.integers(0, 4, low.shape)], 2)
    return boxes, random.integers(-random.choice([0, 30]), 4, (1, classes, count)) / 4


def crowd(random, count, classes):
    """The best few objects have enough boxes to fill the list."""
    owners = np.sort(random.integers(0, random.integers(1, 9), count))
    boxes = in_a_line(owners * 50) + random.normal(0, random.choice([0.1, 2]), (1, count, 4))
    return boxes, random.random((1, classes, count)) / 8 + 1 - owners / random.choice([8, 2])


@functools.cache
def sessions(count, classes, limit, rows, candidates):
    model = suppressor(count, classes, limit)
    options = {"max_detections": rows, "max_candidates": candidates, "verify": False}
    models = model, decompose.rewrite(model, "snpe", **options)
    return [onnxruntime.InferenceSession(each.SerializeToString()) for each in models]


@pytest.mark.parametrize("scene", [chain, ties, crowd])
@pytest.mark.parametrize(
    "sizes",  # boxes, classes, limit for each class, max_detections, max_candidates
    [(40, 1, 1000, 12, 32), (40, 3, 3, 8, 24), (700, 1, 1000, 200, 600), (512, 8, 1000, 10, 31)],
)
def test_is_exact_is_never_true_for_a_wrong_result(scene, sizes, drawing):
    (original, fitted), random = sessions(*sizes), np.random.default_rng(drawing["seed"])
    proven = 0
    for _ in range(4 * drawing["examples"]):
        boxes, scores = map(np.float32, scene(random, *sizes[:2]))
        feeds = {"boxes": boxes, "scores": scores}
        (want,), (got, count, exact) = original.run(None, feeds), fitted.run(None, feeds)
        best = np.argsort(-scores[tuple(want.T)], kind="stable")[: sizes[3]]
        if exact.item():
            np.testing.assert_array_equal(got[: count.item()], want[np.sort(best)], strict=True)
            proven += 1
    assert proven


@pytest.mark.parametrize(
    ("starts", "scores", "exact"),
    [
        (np.arange(30) * 50, np.linspace(0.9, 0.2, 30), True),  # the first 12 are enough
        (np.arange(30) * 3, np.linspace(0.9, 0.2, 30), False),  # a chain of 20 in the list
        ([0] * 29 + [50], np.linspace(0.9, 0.2, 30), False),  # the second object is not in it
        ([0] * 29 + [50], [0.5] * 20 + [0] * 10, True),  # it holds all that pass the threshold
        (np.arange(30) * 50, [np.nan, *np.linspace(0.9, 0.2, 29)], False),
    ],
)
def test_what_is_exact_says(starts, scores, exact):
    feeds = {"boxes": in_a_line(starts), "scores": np.float32([[scores]])}
    assert sessions(30, 1, 1000, 12, 20)[1].run(["is_exact"], feeds)[0].tolist() == [exact]


def test_the_size_does_not_grow_with_the_rows():
    reports = [
        decompose.analyze(suppressor(900), "snpe", max_detections=rows, max_candidates=256)
        for rows in (5, 200)
    ]
    assert reports[0].nodes_after == reports[1].nodes_after < 200


def test_a_large_nms_suggests_a_shortlist():
    (warning,) = decompose.analyze(suppressor(200), "snpe", max_detections=120).costly[-1:]
    assert "max_candidates=1024" in warning


def test_a_sample_that_is_not_exact_is_refused_with_a_length_that_is_enough():
    feeds = {"boxes": in_a_line([0] * 7 + [50]), "scores": np.float32([[np.linspace(1, 0.5, 8)]])}
    with pytest.raises(decompose.VerificationError, match="max_candidates=8 "):
        decompose.rewrite(suppressor(8), "core", max_detections=2, max_candidates=4, inputs=feeds)
    decompose.rewrite(suppressor(8), "core", max_detections=2, max_candidates=8, inputs=feeds)


def test_the_flag_reaches_rewrite_and_verify(tmp_path):
    original, fitted = tmp_path / "original.onnx", tmp_path / "fitted.onnx"
    original.write_bytes(suppressor(8).SerializeToString())
    flags = ["--max-detections", "3", "--max-candidates", "8"]
    assert main(["rewrite", str(original), "-t", "core", "-o", str(fitted), *flags]) == 0
    assert main(["verify", str(original), str(fitted), *flags]) == 0
    names = [output.name for output in onnxruntime.InferenceSession(fitted).get_outputs()]
    assert names == ["y", "num_detections", "is_exact"]


def plugin(domain):
    return parse(
        f"""(float[1,4,4] boxes, float[1,4,2] scores)
        => (int32[1,1] n, float[1,3,4] b, float[1,3] s, int32[1,3] c) {{
        n, b, s, c = {domain}EfficientNMS_TRT<max_output_boxes = 3, iou_threshold = 0.5,
            score_threshold = 0.25>(boxes, scores) }}""",
        17,
        TRT=1,
    )


@pytest.mark.parametrize("domain", ["TRT.", ""])
def test_tensorrt_keeps_its_plugin(domain):
    fitted = decompose.rewrite(plugin(domain), "tensorrt-8", max_candidates=8)
    assert ops_of(fitted) == {"EfficientNMS_TRT"}


@pytest.mark.parametrize("candidates", [None, 8])
def test_efficient_nms_counts_a_score_and_an_overlap_on_their_thresholds(candidates):
    fitted = decompose.rewrite(plugin("TRT."), "snpe", max_candidates=candidates)
    boxes = np.float32([[[0, 0, 2, 2], [0, 0, 2, 1], [5, 5, 6, 6], [8, 8, 9, 9]]])
    scores = np.float32([[[0.9, 0], [0.8, 0], [0, 0.25], [0, 0.2]]])
    count, corners, best, classes, *exact = run(fitted, boxes=boxes, scores=scores)
    assert (count.tolist(), classes.tolist()) == ([[2]], [[0, 1, 0]])
    np.testing.assert_array_equal(corners[0], [boxes[0, 0], boxes[0, 2], [0] * 4])
    np.testing.assert_allclose(best, [[0.9, 0.25, 0]])
    assert [flag.item() for flag in exact] == [True] * bool(candidates)
