"""Models, paths and operator lists as people really have them."""

import os
import stat

import numpy as np
import onnx
import pytest
from models import CORE, assert_same, normal, ops_of, parse, run

import decompose

WEIGHTED = "(float[2,64] x) => (float[2,64] y) { a = Softsign (x) y = MatMul (a, w) }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_with_data(path, location="w.data"):
    model = parse(WEIGHTED)
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(64, 64), "w"))
    onnx.save(model, path, save_as_external_data=True, location=location, size_threshold=0)


@pytest.mark.filterwarnings("error")
def test_the_links_of_a_hub_cache_are_followed_and_checked():
    os.mkdir("blobs"), os.mkdir("snapshot"), save_with_data("blobs/m.onnx")
    for name, blob in (("m.onnx", "aa"), ("w.data", "bb")):
        os.rename(f"blobs/{name}", f"blobs/{blob}")
        os.symlink(f"../blobs/{blob}", f"snapshot/{name}")
    x = normal(2, 64)
    (y,) = run(decompose.rewrite("snapshot/m.onnx", "core"), x=x)
    np.testing.assert_allclose(y, x / (1 + abs(x)) @ normal(64, 64), atol=1e-4)


def test_any_other_link_out_of_the_folder_is_refused():
    os.mkdir("model"), save_with_data("model/m.onnx")
    os.rename("model/w.data", "private"), os.symlink("../private", "model/w.data")
    with pytest.raises(decompose.DecomposeError, match="outside the model's folder"):
        decompose.rewrite("model/m.onnx", "core")


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("w.data", "which is read"),
        ("pipe", "not a plain file"),
        ("loop", "symbolic"),
        ("a" * 300, "too long"),
    ],
)
def test_an_output_that_would_do_harm_is_refused(output, message):
    save_with_data("m.onnx"), os.mkfifo("pipe"), os.symlink("loop", "loop")
    with pytest.raises(decompose.DecomposeError, match=message):
        decompose.rewrite("m.onnx", "core", output=output)


def test_a_file_keeps_its_permissions_whatever_its_name():
    save_with_data("m.onnx"), os.close(os.open("~m.onnx", os.O_CREAT, 0o600))
    decompose.rewrite("m.onnx", "core", output="~m.onnx")
    assert stat.S_IMODE(os.stat("~m.onnx").st_mode) == 0o600


def listed(text):
    with open("ops.txt", "w", encoding="utf-8") as file:
        file.write(text)
    return decompose.Target.load("ops.txt").ops


@pytest.mark.parametrize(
    "text",
    [
        "Operator,Supported\nConv,1\nRelu,1\nGelu,0",
        "Operator,Supported\nConv,\u221a\nRelu,\u2705 Yes\nGelu,\u00d7",
        "Operator,Supported\nConv,Yes (4D only)\nRelu,yes\nGelu,No (planned)",
        "Operator,Opset\nConv,1\nRelu,6",
        "Op,Supported?\nConv,:white_check_mark:\nRelu,\u2611\nGelu,:x:",
        "Op,\u652f\u6301\nConv,\u652f\u6301\nRelu,\u652f\u6301\nGelu,\u4e0d\u652f\u6301",
        "Op,Notes,Status\nConv,dilation is not supported,yes\nRelu,-,yes\nGelu,,",
        "|Op|Remarks|\n|-|-|\n|Conv|batchsize: 1|\n|Gelu|Not\xa0Supported|\n|Relu||",
        'Op,Notes,Supported\nConv,"Never before a\nSigmoid",yes\nRelu,,yes',
        "Operators that are not listed here are not supported.\nConv\nRelu",
        "# Gelu is not supported\n# unsupported ones were taken out\nConv\nRelu",
        "| Kind | Op | Status |\n|-|-|-|\n| Layers | Conv | OK |\n| | Relu | OK |",
        "Operator,Note,Supported\nConv,see #12,yes\nRelu,,yes",
        "Supported ONNX operators: Conv\nRelu",
        '* <a href="#Conv">Conv (2D only)</a>\n* [Relu](https://example.com/relu)',
    ],
)
def test_a_vendors_list_gives_what_it_supports(text):
    assert listed(text) == {"Conv", "Relu"}


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Operator,Supported\nConv,x\nGelu,", "'x'"),
        ("Operator;Supported\nConv;WAHR\nGelu;FALSCH", "'WAHR' under 'Supported', 'FALSCH' under"),
        ("Operator,Unsupported\nConv,no\nGelu,yes", "'Unsupported'"),
        ("- Conv\n## Unsupported operators\n- Gelu", "Unsupported operators"),
        ("Conv\nGelu (not supported)", "Gelu"),
        ("Conv\nGelu # not supported", "Gelu"),
        ("Conv\n## Not Supported\nGelu", "Not Supported"),
        ("Conv\n<s>Gelu</s>", "<s>Gelu"),
        ("Conv\n# Operators that are not supported\nGelu", "not supported"),
        ("Conv\n## 2. Unsupported operators (CPU fallback)\nGelu", "Unsupported"),
        ("The following operators are not supported.\nGelu", "following"),
        ("Op,NPU\nConv,1\nGelu,0", "'1' under 'NPU'"),
        ("Op,NPU\nConv,\u25cb\nGelu,-", "'-' under 'NPU'"),
        ("Op,NPU\nConv,x\nGelu,", "'x' under 'NPU'"),
        ("Op,Status\nConv,OK\nGelu,Planned", "'Planned' under 'Status'"),
        ("Op,Notes\nConv,\nGelu,Not supported yet", "'Not supported yet' under"),
        ("Op,Notes\nConv,\nGelu,No", "'No' under"),
        ("Op,Supported\nConv,Yes\nGelu,Yes (not supported on NPU)", "on NPU"),
        ("Op,Runs on\nConv,NPU\nRelu,NPU\nGelu,CPU", ": 'NPU' under 'Runs on', 'CPU' under"),
        ("Op,Opsets\nConv,1-17\nGelu,N/A", "'N/A' under"),
        ("Op,Supported\nConv,yes\nGelu,None", "'None' under"),
        ("Op,Deprecated\nConv,no\nGelu,yes", "'yes' under 'Deprecated'"),
        ("Op,Supported,DSP\nConv,yes,no", "'no' under 'DSP'"),
        ("Op,Notes\nConv,\nGelu,CPU only", "'CPU only' under"),
        ("Op,Type,Op,Type\nConv,fp16,Relu,fp16", "several columns"),
        ('Op,Supported,Notes\nConv,yes,"4 wide\nRelu,yes,', "quotation mark"),
        ("Conv 2D only\nRelu", "'Conv 2D only'"),
        ("Conv\nGelu (soon)\nTan (nein)", "Gelu .soon.', 'Tan"),
    ],
)
def test_what_is_not_certain_is_named(text, named):
    with pytest.raises(decompose.DecomposeError, match=named):
        listed(text)


def test_retired_operators_give_what_onnxruntime_gives():
    model = parse(
        """(float[1,2,6,6] x) => (float[1,2,3,5] y) {
        a = ImageScaler <scale = 0.5, bias = [1.0, -1.0]> (x)
        b = Crop <border = [1, 2, 0, 1]> (a)
        c = ScaledTanh <alpha = 2.0, beta = 0.5> (b)
        d = ParametricSoftplus <alpha = 2.0, beta = 3.0> (c)
        y = Affine <alpha = 3.0, beta = -0.5> (d) }""",
        8,
    )
    result, x = decompose.rewrite(model, "core"), normal(1, 2, 6, 6)
    assert ops_of(result) <= CORE.ops
    np.testing.assert_allclose(run(result, x=x), run(model, x=x), atol=1e-5)


@pytest.mark.filterwarnings("ignore::decompose.DecomposeWarning")
@pytest.mark.parametrize("op", ["ImageScaler", "Affine", "Scale"])
def test_a_retired_operator_has_its_defaults(op):
    model = parse(f"(float[1,2,3,3] x) => (float[1,2,3,3] y) {{ y = {op} (x) }}", 9)
    x = normal(1, 2, 3, 3)
    np.testing.assert_array_equal(run(decompose.rewrite(model, "core"), x=x)[0], x)


@pytest.mark.filterwarnings("ignore::decompose.DecomposeWarning")
@pytest.mark.parametrize("node", ["Trilu (x)", "Gelu (x)", "LayerNormalization (x, scale)"])
def test_an_operator_that_is_newer_than_its_model_has_its_defaults(node):
    text = f"(float[3,3] x) => (float[3,3] y) <float[3] scale = {{1,2,3}}> {{ y = {node} }}"
    result = decompose.rewrite(parse(text, 13), "core", verify=False)
    assert_same(parse(text, 20), result, x=normal(3, 3))


@pytest.mark.parametrize("target", ["core", "snpe"])
def test_a_model_that_cannot_run_does_not_just_fit(target):
    model = parse("(float[1,3,6,6] x) => (float[1,4,4,4] y) { y = Conv (x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(normal(4, 5, 3, 3), "w"))
    with pytest.raises(decompose.DecomposeError, match="not run"):
        decompose.rewrite(model, target)


def test_a_ragged_sample_is_named():
    model = parse("(float[n,2] x) => (float[n,2] y) { y = Relu (x) }")
    with pytest.raises(decompose.DecomposeError, match="the input 'x' takes"):
        decompose.rewrite(model, "snpe", inputs={"x": [[1], [1, 2]]})


def test_a_hub_caches_shared_file_is_not_overwritten():
    os.mkdir("blobs"), save_with_data("m.onnx"), os.symlink("blobs/0a1b", "model.onnx")
    with pytest.raises(decompose.DecomposeError, match="a hub's cache"):
        decompose.rewrite("m.onnx", "core", output="model.onnx")


def test_a_vendors_node_without_its_domain_is_lowered():
    text = """(float[1,2,5,5] x, float[1,4,4,2] g) => (float[1,2,4,4] y)
        { y = %s <align_corners = 1> (x, g) }"""
    result = decompose.rewrite(parse(text % "grid_sampler"), "core")
    assert_same(parse(text % "GridSample"), result, x=normal(1, 2, 5, 5), g=normal(1, 4, 4, 2))


def test_a_slope_that_cannot_broadcast_is_named():
    model = parse(
        "(float[1,2,3,3] x) => (float[1,2,3,3] y) <float[2] s = {1, 2}> { y = PRelu (x, s) }"
    )
    with pytest.raises(decompose.DecomposeError, match="PRelu 'y' cannot run: its slope"):
        decompose.analyze(model, "tensorrt-8")


def test_samples_that_agree_give_the_shapes():
    model, three = parse("(float[n] x) => (float[n] y) { y = Neg (x) }"), {"x": normal(3)}
    (given,) = decompose.rewrite(model, "snpe", inputs=[three, three]).graph.input
    assert given.type.tensor_type.shape.dim[0].dim_value == 3
    assert decompose.rewrite(model, "core", inputs=three) == model
    with pytest.raises(decompose.UnsupportedError, match="needs fixed shapes"):
        decompose.rewrite(model, "snpe", inputs=[three, {"x": normal(4)}])


def test_one_argument_takes_every_stored_default_and_a_refusal_lists_them_all():
    model = parse(
        """(float[6] x, int64[2] first, int64[2] second) => (float[?,?] y)
        <int64[2] first = {2, 3}, int64[2] second = {3, 2}>
        { a = Reshape (x, first) b = Relu (a) y = Reshape (b, second) }"""
    )
    assert '"first": ..., "second": ...' in str(decompose.analyze(model, "rknn"))
    assert [i.name for i in decompose.rewrite(model, "rknn", constants=...).graph.input] == ["x"]
