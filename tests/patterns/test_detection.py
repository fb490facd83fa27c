"""Known traps of GridSample, NonMaxSuppression and the region poolings."""

import numpy as np
import onnx
import pytest
from models import assert_same, normal, parse, run

import decompose


def lowered(model, target="core", **options):
    return decompose.rewrite(model, target, verify=False, **options)


def sampler(x, grid, y, attributes=""):
    return parse(
        f"(float[{x}] x, float[{grid}] grid) => (float[{y}] y)"
        f" {{ y = GridSample{attributes}(x, grid) }}",
        20,
    )


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
def test_grid_sample_is_accurate_on_a_feature_map(mode, padding):
    attributes = f'<mode = "{mode}", padding_mode = "{padding}">'
    model = sampler("1,64,32,32", "1,32,32,2", "1,64,32,32", attributes)
    feeds = {"x": normal(1, 64, 32, 32), "grid": normal(1, 32, 32, 2, seed=1)}
    assert_same(model, lowered(model, "snpe"), **feeds)


@pytest.mark.parametrize("channels", [1, 16])
def test_grid_sample_reads_zero_at_a_point_that_is_not_finite(channels):
    model = sampler(f"1,{channels},2,2", "1,1,4,2", f"1,{channels},1,4")
    grid = np.array([[[[np.nan, 0], [np.inf, 0], [0, -1e30], [0, 0]]]], np.float32)
    (y,) = run(lowered(model), x=np.ones((1, channels, 2, 2), np.float32), grid=grid)
    assert y[0, 0, 0].tolist() == [0, 0, 0, 1]


def test_grid_sample_with_every_size_open():
    model = sampler("n,c,h,w", "n,p,q,2", "n,c,p,q", '<padding_mode = "reflection">')
    assert_same(model, lowered(model), x=normal(2, 3, 4, 5), grid=normal(2, 3, 2, 2))


def suppressor(boxes, scores, limit):
    return parse(
        f"(float[{boxes}] boxes, float[{scores}] scores) => (int64[k,3] y)"
        f" <int64 limit = {{{limit}}}, float iou = {{0.3}}, float floor = {{0}}>"
        " { y = NonMaxSuppression(boxes, scores, limit, iou, floor) }"
    )


@pytest.mark.parametrize("count", [0, 1, 40])
def test_nms_with_an_open_number_of_boxes(count):
    model = suppressor("b,n,4", "b,3,n", 4)
    assert_same(model, lowered(model), boxes=normal(2, count, 4), scores=normal(2, 3, count))


def test_nms_without_a_bound_on_its_picks_asks_for_max_detections():
    with pytest.raises(decompose.UnsupportedError, match="max_detections"):
        lowered(suppressor("1,n,4", "1,1,n", 2**63 - 1))


@pytest.mark.parametrize("classes", [2, 80])
def test_padded_nms_matches_onnxruntime_on_pixel_coordinates(classes):
    model = suppressor("2,500,4", f"2,{classes},500", 3)
    feeds = {"boxes": normal(2, 500, 4) * 900, "scores": normal(2, classes, 500, seed=1) - 2.8}
    (want,), (got, count) = run(model, **feeds), run(lowered(model, max_detections=12), **feeds)
    assert count.item() == min(len(want), 12) > 0
    best = np.argsort(-feeds["scores"][tuple(want.T)])[:12]
    np.testing.assert_array_equal(got[: count.item()], want[np.sort(best)])


def test_nms_needs_no_infinity_and_no_nan_for_empty_boxes():
    model = parse(
        "(float[1,3,4] boxes, float[1,1,3] scores) => (int64[k,3] y)"
        " <int64 limit = {3}, float iou = {0.3}>"
        " { y = NonMaxSuppression(boxes, scores, limit, iou) }"
    )
    feeds = {"boxes": np.zeros((1, 3, 4), np.float32), "scores": np.float32([[[1, 3, 2]]])}
    fitted = lowered(model, max_detections=3)
    np.testing.assert_array_equal(run(fitted, **feeds)[0][:, 2], [1, 2, 0])
    assert all(np.isfinite(onnx.numpy_helper.to_array(c)).all() for c in fitted.graph.initializer)
    quotients = [node.output[0] for node in fitted.graph.node if node.op_type == "Div"]
    fitted.graph.output.extend(onnx.ValueInfoProto(name=name) for name in quotients)
    assert quotients
    assert all(np.isfinite(result).all() for result in run(fitted, **feeds))


def test_max_roi_pool_matches_onnxruntime():
    model = parse(
        "(float[2,3,13,17] x, float[40,5] rois) => (float[40,3,3,4] y)"
        " { y = MaxRoiPool<pooled_shape = [3, 4], spatial_scale = 0.5>(x, rois) }"
    )
    rois = np.random.default_rng(0).integers(-7, 40, (40, 5)).astype(np.float32)
    rois[:, 0] %= 2
    assert_same(model, lowered(model), x=normal(2, 3, 13, 17), rois=rois)


def test_adaptive_roi_align_takes_a_region_far_larger_than_the_image():
    model = parse(
        "(float[1,2,5,6] x, float[2,4] rois, int64[2] images) => (float[2,2,2,2] y)"
        " { y = RoiAlign<output_height = 2, output_width = 2>(x, rois, images) }"
    )
    rois = np.array([[-30.3, -20.1, 41.7, 25.2], [1, 1, 1, 1]], np.float32)
    feeds = {"x": normal(1, 2, 5, 6) * 1000, "rois": rois, "images": np.zeros(2, np.int64)}
    assert_same(model, lowered(model), 1e-4, **feeds)
