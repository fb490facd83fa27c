"""What other quantisers are told. onnxruntime's is run; the vendors' files are read."""

import json
import runpy

import numpy as np
import onnx
import pytest
from models import run
from onnxruntime import quantization
from quantised_models import attention, coded_ops, error_on, sampler

import decompose

pytestmark = pytest.mark.filterwarnings("ignore:in float16")
NO_SAMPLER = decompose.Target.load("snpe").without("GridSample")


class Reader(quantization.CalibrationDataReader):
    def __init__(self, samples):
        self.rest = iter(samples)

    def get_next(self):
        return next(self.rest, None)


def quantised_by_onnxruntime(folder, samples, told=True):
    given = json.loads((folder / "onnxruntime.json").read_text())
    for (item,) in given["overrides"].values():
        item["quant_type"] = quantization.QuantType[item["quant_type"]]
        item.update({end: np.float32(item[end]) for end in ("rmin", "rmax") if end in item})
    knowledge = {
        "nodes_to_exclude": given["nodes_to_exclude"],
        "extra_options": {
            "TensorQuantOverrides": given["overrides"],
            "UseQDQContribOps": given["contrib_ops"],
        },
    }
    quantization.quantize_static(
        folder / ("onnxruntime.onnx" if told else "fitted.onnx"),
        folder / "quantised.onnx",
        Reader(samples),
        activation_type=quantization.QuantType[given["activation_type"]],
        **knowledge if told else {},
    )
    return onnx.load(folder / "quantised.onnx")


@pytest.mark.parametrize("made", [sampler(), attention(-1e9)], ids=["positions", "mask"])
def test_onnxruntime_wrecks_the_model_unless_it_is_told(made, tmp_path):
    model, (unseen, *samples) = made
    fitted = decompose.rewrite(model, NO_SAMPLER, overrides=tmp_path, inputs=samples)
    onnx.save(fitted, tmp_path / "fitted.onnx")
    told, plain = (quantised_by_onnxruntime(tmp_path, samples, flag) for flag in (True, False))
    assert coded_ops(told) & {"Conv", "MatMul"}
    assert error_on(unseen, model, told) < 0.06 < error_on(unseen, model, plain)


def test_the_vendors_files_name_tensors_of_the_float_model(tmp_path):
    model, samples = sampler()
    decompose.rewrite(model, NO_SAMPLER, overrides=tmp_path, inputs=samples)
    graph = onnx.load(tmp_path / "float.onnx").graph
    positions = {node.input[0] for node in graph.node if node.op_type == "Clip"}
    tensors = {name for node in graph.node for name in (*node.input, *node.output)}
    qualcomm = json.loads((tmp_path / "qualcomm.json").read_text())["activation_encodings"]
    rockchip = json.loads((tmp_path / "rknn.json").read_text())["custom_quantize_layers"]
    assert positions and positions <= qualcomm.keys() <= tensors and positions <= rockchip.keys()
    assert all(qualcomm[name][0]["bitwidth"] == 16 for name in positions)
    assert "x" not in {*qualcomm, *rockchip}


def test_qualcomms_offset_and_scale_give_the_range(tmp_path):
    model, samples = attention(-np.inf)
    decompose.rewrite(model, "snpe", overrides=tmp_path, inputs=samples)
    (found,) = json.loads((tmp_path / "qualcomm.json").read_text())["activation_encodings"]["m"]
    ends = (np.array([0, 2 ** found["bitwidth"] - 1]) + found["offset"]) * found["scale"]
    np.testing.assert_allclose(ends, [found["min"], found["max"]], rtol=1e-6)
    assert -30 < found["min"] < -10


def test_rknns_own_names_follow_the_longest_of_ours(tmp_path):
    model, samples = attention(-1.0)
    decompose.rewrite(model, "snpe", overrides=tmp_path, inputs=samples)
    hybrid = runpy.run_path(str(tmp_path / "rknn_hybrid.py"))["hybrid"]
    names = "".join(f"    {name}:\n        dtype: int8\n" for name in ("a_rs", "'ab-rs'", "c"))
    settings = f"custom_quantize_layers: {{}}\nquantize_parameters:\n{names}"
    filled = hybrid(settings, {"custom_quantize_layers": {"a": "float16"}, "int8": ["ab"]})
    assert filled == settings.replace("{}", '{"a_rs": "float16"}')


def test_a_float_rewrite_that_a_quantiser_would_wreck_says_so():
    (note,) = decompose.analyze(sampler()[0], NO_SAMPLER).fragile
    assert "GridSample" in note and "quantize=" in note
    (note,) = decompose.analyze(sampler()[0], "core").fragile
    assert "Pass overrides=" in note
    assert decompose.analyze(attention(-1.0)[0], NO_SAMPLER).fragile == ()


def test_the_input_is_not_overwritten(tmp_path):
    model, samples = attention(-1.0)
    onnx.save(model, tmp_path / "float.onnx")
    with pytest.raises(decompose.DecomposeError, match="would overwrite"):
        decompose.rewrite(tmp_path / "float.onnx", "snpe", overrides=tmp_path, inputs=samples)


def test_rknn_is_told_nothing_of_a_tensor_that_it_has_in_float(tmp_path):
    model, samples = attention(-1e4)
    decompose.rewrite(model, "snpe", overrides=tmp_path, inputs=samples)
    hybrid = runpy.run_path(str(tmp_path / "rknn_hybrid.py"))["hybrid"]
    kinds = {"x": "float32", "x_int8": "int8"}
    names = "".join(
        f"    {n}:\n        qtype: asym\n        dtype: {t}\n" for n, t in kinds.items()
    )
    filled = hybrid(f"quantize_parameters:\n{names}", {"custom_quantize_layers": ["x"], "int8": []})
    assert filled.startswith('custom_quantize_layers: {"x_int8": "float16"}\n')
    stored = map(onnx.numpy_helper.to_array, onnx.load(tmp_path / "float.onnx").graph.initializer)
    assert -30 < min(array.min() for array in stored) < -10  # it takes no ranges


def test_aimet_loads_qualcomms_encodings(tmp_path):
    aimet = pytest.importorskip("aimet_onnx")  # it brings PyTorch, so CI has none
    model, (unseen, *samples) = sampler()
    decompose.rewrite(model, NO_SAMPLER, overrides=tmp_path, inputs=samples)
    sim = aimet.QuantizationSimModel(onnx.load(tmp_path / "float.onnx"), dummy_input=unseen)
    flags = {"strict": False, "allow_overwrite": False, "disable_missing_quantizers": False}
    aimet.quantsim.load_encodings_to_sim(sim, str(tmp_path / "qualcomm.json"), **flags)
    sim.compute_encodings(samples)
    (want,), (got,) = run(model, **unseen), sim.session.run(None, unseen)
    assert np.linalg.norm(got - want) < 0.04 * np.linalg.norm(want)
