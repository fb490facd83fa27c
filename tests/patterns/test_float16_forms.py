"""For a target that computes in float16, the planner picks forms that survive it."""

import numpy as np
import pytest
from models import normal, parse, run

import decompose
from decompose.planning.registry import builtin_patterns
from decompose.targets.files import Facts
from decompose.testing import check_pattern
from decompose.verify.device_model import DeviceModel

ADAPTED = """layer_norm_by_moments rms_norm_by_mean_square instance_norm_by_moments
    group_norm_by_moments mean_variance_norm_by_moments reduce_l2_by_sum grid_sample_by_rows
    grid_sample_by_packed_corners attention_by_softmax is_inf_by_magnitude asinh_by_log1p
    acosh_by_log1p nms_by_greedy_picks padded_nms_in_all_lanes""".split()  # noqa: SIM905


@pytest.fixture
def target(tmp_path):
    def write(float16, *without):
        path = tmp_path / f"core-{float16}.toml"
        path.write_text(
            f'extends = "core"\ncomputes_in_float16 = {str(float16).lower()}\n'
            f"without = {list(without)}"
        )
        return path

    return write


def float16_error(model, target, feeds, **options):
    """As a share of the result's root mean square; infinite if it is NaN."""
    fitted = decompose.rewrite(model, target, verify=False, **options)
    want, got = (
        run(fitted, **feeds)[0],
        run(DeviceModel(fitted, Facts(computes_in_float16=True)).model, **feeds)[0],
    )
    np.testing.assert_allclose(want[: len(exact := run(model, **feeds)[0])], exact, 1e-4, 1e-4)
    return np.nan_to_num(np.linalg.norm(got - want) / (np.linalg.norm(want) or 1), nan=np.inf)


def assert_saved(model, target, *without, limit=5e-3, **feeds):
    assert float16_error(model, target(False, *without), feeds) > 10 * limit
    assert float16_error(model, target(True, *without), feeds) < limit


@pytest.mark.parametrize("name", ADAPTED)
def test_the_float16_form_is_right_in_the_declared_type(name, target, drawing):
    (pattern,) = (pattern for pattern in builtin_patterns() if pattern.name == name)
    check_pattern(pattern, target=target(True), **drawing)


@pytest.mark.parametrize("size", [1000, 3e-5, 0])
@pytest.mark.parametrize(
    "node",
    [
        "LayerNormalization<epsilon = 1e-12>(x, ones)",
        "RMSNormalization<epsilon = 1e-12>(x, ones)",
        "InstanceNormalization<epsilon = 1e-12>(x, ones, zeros)",
        "GroupNormalization<epsilon = 1e-12, num_groups = 2>(x, ones, zeros)",
    ],
)
def test_variances_neither_overflow_nor_vanish(node, size, target):
    model = parse(
        f"""(float[2,4,4] x) => (float[2,4,4] y)
        <float[4] ones = {{1, 1, 1, 1}}, float[4] zeros = {{0, 0, 0, 0}}> {{ y = {node} }}""",
        23,
    )
    assert_saved(model, target, x=normal(2, 4, 4) * np.float32(size))


@pytest.mark.parametrize(
    "node", ["ReduceL2(x)", "MeanVarianceNormalization<axes = [1]>(x)", "Asinh(x)"]
)
def test_squares_do_not_overflow(node, target):
    model = parse(f"(float[2,32] x) => (float[?,?] y) {{ y = {node} }}")
    assert_saved(model, target, x=normal(2, 32) * 1000)


def test_infinity_is_still_found(target):
    model = parse("(float[3] x) => (float[3] y) { i = IsInf(x) y = Cast<to = 1>(i) }")
    assert_saved(model, target, x=np.array([np.inf, -np.inf, 6e4], np.float32))


def test_a_row_that_is_all_masked_gives_no_nan(target):
    model = parse(
        """(float[1,1,2,4] q, float[2,2] mask) => (float[1,1,2,4] y) {
            y = Attention(q, q, q, mask) }""",
        23,
    )
    feeds = {"q": normal(1, 1, 2, 4), "mask": np.float32([[0, -1e9], [-np.inf] * 2])}
    assert float16_error(model, target(True), feeds) < 5e-3


def test_a_huge_mask_is_not_multiplied_by_zero(target):
    model = parse(
        """(float[4] x, bool[4] keep) => (float[4] y) <float low = {-1e9}> {
            masked = Where(keep, x, low) y = Softmax(masked) }"""
    )
    keep = np.array([1, 0, 1, 1], bool)
    assert_saved(model, target, "Where", "Gather", x=normal(4), keep=keep)


def test_positions_past_2048_are_not_counted_in_floats(target):
    model = parse("(float[4000] x) => (int64[1] y) { y = ArgMax(x) }")
    x = (np.arange(4000) == 3001).astype(np.float32)
    assert float16_error(model, target(False, "ArgMax", "TopK"), {"x": x}) > 0
    assert float16_error(model, target(True, "ArgMax", "TopK"), {"x": x}) == 0


@pytest.mark.parametrize("channels", [3, 8])
@pytest.mark.parametrize("size", [63, 64])
def test_grid_sample_adds_little_to_the_rounding_of_its_grid(channels, size, target):
    image = f"float[1,{channels},{size},{size}]"
    model = parse(
        f"({image} x, float[1,{size},{size},2] g) => ({image} y) {{ y = GridSample(x, g) }}"
    )
    grid = np.random.default_rng(0).uniform(-1, 1, (1, size, size, 2)).astype(np.float32)
    feeds = {"x": normal(1, channels, size, size), "g": grid}
    want, fused = (
        run(model, **feeds)[0],
        run(DeviceModel(model, Facts(computes_in_float16=True)).model, **feeds)[0],
    )
    unavoidable = np.linalg.norm(fused - want) / np.linalg.norm(want)
    assert float16_error(model, target(True), feeds) < 1.8 * unavoidable
    assert float16_error(model, target(False), feeds) > 1.3 * float16_error(
        model, target(True), feeds
    )


@pytest.mark.parametrize("extent", [2**-6, 1, 4096])
def test_box_areas_neither_overflow_nor_vanish(extent, target):
    model = parse(
        """(float[1,4,4] boxes, float[1,1,4] scores) => (int64[?,3] y)
        <int64 most = {4}, float iou = {0.5}> { y = NonMaxSuppression(boxes, scores, most, iou) }"""
    )
    corners = [[0, 0, 1, 1], [0, 0, 1, 0.9], [0, 0, 0.005, 0.005], [0, 0, 0.005, 0.004]]
    feeds = {"boxes": np.float32([corners]) * extent, "scores": np.float32([[[4, 3, 2, 1]]])}
    assert float16_error(model, target(True), feeds, max_detections=4) == 0


def test_an_iou_just_over_the_threshold_stays_over_it_far_from_the_origin(target):
    model = parse(
        """(float[1,2,4] boxes, float[1,1,2] scores) => (int64[?,3] y)
        <int64 most = {2}, float iou = {0.5}> {
            y = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, iou) }"""
    )
    boxes = np.float32([[[1500, 1500, 21, 21], [1500, 1500, 14.9, 14.9]]])  # IoU 0.503
    feeds = {"boxes": boxes, "scores": np.float32([[[2, 1]]])}
    assert float16_error(model, target(False), feeds, max_detections=2) > 0
    assert float16_error(model, target(True), feeds, max_detections=2) == 0
