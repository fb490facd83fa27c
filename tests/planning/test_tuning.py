"""The forms that shapes and constants select, and the clean-up across replacements."""

import collections

import numpy as np
import onnx
import pytest
from models import CORE, assert_same, normal, parse, run

import decompose
from decompose.patterns.detection.nms_shortlist import nms_on_a_shortlist


def counts(model):
    return collections.Counter(node.op_type for node in model.graph.node)


def with_weights(model, **arrays):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in arrays.items())
    return model


def patterns_for(model, target="core", **options):
    return list(decompose.analyze(model, target, **options).replaced[0].patterns)


def sampler(channels, side, grid=True):
    image = f"float[1,{channels},{side},{side}]"
    inputs = f"{image} x" + f", float[1,{side},{side},2] g" * grid
    return parse(f"({inputs}) => ({image} y) {{ y = GridSample (x, g) }}", 20)


def test_the_layout_of_grid_sample_follows_the_channels():
    assert patterns_for(sampler(3, 256))[0] == "grid_sample_by_packed_corners"
    assert patterns_for(sampler(256, 64))[0] == "grid_sample_in_bands"
    assert patterns_for(sampler(256, 64), "snpe")[0] == "grid_sample_by_dense_product"


def test_bands_of_unequal_height_read_nothing_from_outside_the_image():
    model, x = sampler(200, 35), normal(1, 200, 35, 35)
    x[:, 0, 0] = np.inf  # a weight of 0 on a border pixel would not erase it
    fitted = decompose.rewrite(model, "core", verify=False)
    assert counts(fitted)["MatMul"] > 1
    assert_same(model, fitted, 1e-4, x=x, g=normal(1, 35, 35, 2))


def test_a_constant_grid_becomes_one_gather_and_a_weighted_sum():
    model = with_weights(sampler(16, 8, grid=False), g=normal(1, 8, 8, 2))
    found = counts(decompose.rewrite(model, "core"))
    assert found["Gather"] == found["MatMul"] == 1
    assert set(found) <= {"Gather", "MatMul", "Pad", "Concat", "Reshape", "Transpose"}


def nms(boxes):
    return parse(
        f"""(float[2,{boxes},4] b, float[2,3,{boxes}] s) => (int64[rows,3] y)
        <int64[1] k = {{12}}, float[1] i = {{0.3}}, float[1] t = {{0.5}}>
        {{ y = NonMaxSuppression (b, s, k, i, t) }}"""
    )


def test_many_boxes_get_a_shortlist():
    assert patterns_for(nms(8400))[0] == "nms_on_a_shortlist"


@pytest.mark.parametrize("boxes", [300, "n"])
def test_the_shortlist_holds_however_many_boxes_pass(boxes):
    model = nms(boxes)
    fitted = decompose.rewrite(model, "core", patterns=[nms_on_a_shortlist], verify=False)
    assert patterns_for(model, patterns=[nms_on_a_shortlist])[0] == "nms_on_a_shortlist"
    for shift in (-9, -1.5, 0, 9):  # none, a few, many, all
        feeds = {"b": normal(2, 300, 4).round(), "s": (normal(2, 3, 300) + shift).round(1)}
        np.testing.assert_array_equal(run(fitted, **feeds)[0], run(model, **feeds)[0])


def test_max_detections_leaves_no_shape_that_depends_on_the_data():
    fitted = decompose.rewrite(nms(300), "core", max_detections=5, verify=False)
    infos = onnx.shape_inference.infer_shapes(fitted).graph.value_info
    assert all(d.HasField("dim_value") for info in infos for d in info.type.tensor_type.shape.dim)


def convolution(then, outputs="float[1,4,5,5] y"):
    text = (
        f"(float[1,2,5,5] x) => ({outputs}) {{ [conv] c = Conv <group = 2> (x, w, bias) {then} }}"
    )
    return with_weights(parse(text), w=normal(4, 1, 1, 1), bias=normal(4))


def test_a_scale_is_folded_into_the_convolution_before_it():
    model = convolution("y = HardSigmoid (c)")
    fitted = decompose.rewrite(model, "core")
    assert counts(fitted) == {"Conv": 1, "Clip": 1}
    assert fitted.graph.node[0].name == "conv"
    assert_same(model, fitted, x=normal(1, 2, 5, 5))


def test_each_channel_takes_its_own_scale():
    @decompose.pattern("PRelu")
    def for_negative_inputs(b, x, slope):
        return x * slope

    model = convolution("y = PRelu (c, slope)")
    with_weights(model, slope=normal(4, 1, 1, seed=2))
    fitted = decompose.rewrite(model, "core", patterns=[for_negative_inputs], verify=False)
    assert counts(fitted) == {"Conv": 1}
    scaled = with_weights(convolution("y = Mul (c, slope)"), slope=normal(4, 1, 1, seed=2))
    assert_same(scaled, fitted, x=normal(1, 2, 5, 5))


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (convolution("y = HardSigmoid (c)"), {"keep": ["conv"]}),
        (convolution("y = HardSigmoid (c)", "float[1,4,5,5] y, float[1,4,5,5] c"), {}),
        (convolution("y = HardSigmoid <alpha = 1e-9> (c)"), {}),
        (convolution("y = LeakyRelu (c)"), {}),
    ],
)
def test_a_convolution_that_must_not_change_stays(model, options):
    assert decompose.rewrite(model, CORE, **options).graph.node[0] == model.graph.node[0]
