"""Random small graphs over every input type: refused, or right on Qualcomm's emulator."""

import warnings

import hypothesis
import numpy as np
import onnx
import pytest
from hypothesis import strategies as st
from models import parse, run
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidGraph
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import decompose

TYPES = [
    *("float32", "uint8", "int64", "int32", "bool", "float16", "int16", "int8"),
    *("uint16", "uint32", "uint64", "float64"),
]
COMMON = [*TYPES, *TYPES[:6]]  # the first six are drawn twice as often
ANY, NUMBERS, SIGNED, INTEGERS, FLOATS = "biuf", "iuf", "if", "iu", "f"
# Each step takes tensors a and b of one type, of these kinds, and all have the shape [4, 4].
# Within a step, q and r are the results of the two nodes before, and k2 is 2 in the type of a.
STEPS = [
    *[(ANY, "Cast <to = {to}> ({a})")] * 8,
    *((ANY, f"{op} ({{a}})") for op in ("Identity", "Transpose")),
    (ANY, "Reshape ({a}, flat); Reshape ({r}, square)"),
    (ANY, "Unsqueeze ({a}, first); Squeeze ({r}, first)"),
    (ANY, "Concat <axis = 0> ({a}, {b}); Slice ({r}, two, six, first)"),
    (ANY, "Slice ({a}, first, first, second); Concat <axis = 1> ({r}, {b})"),
    (ANY, "Slice ({a}, first, two, second); Tile ({r}, twice)"),
    (ANY, "Slice ({a}, first, second); Expand ({r}, square)"),
    (ANY, "Slice ({a}, last, before, second, last)"),
    (ANY, "Slice ({a}, first, two, second); Pad ({r}, margins)"),
    (ANY, "Gather ({a}, order)"),
    (ANY, "Gather ({a}, rows)"),
    (ANY, "Cast <to = 7> (rows); Gather <axis = 1> ({a}, {r})"),
    (ANY, "Expand (rows, square); GatherElements <axis = 1> ({a}, {r})"),
    (ANY, "Expand (rows, square); ScatterElements <axis = 1> ({a}, {r}, {b})"),
    (ANY, "Cast <to = 7> (rows); Unsqueeze ({r}, second); GatherND ({a}, {r})"),
    (ANY, "Cast <to = 7> (rows); Unsqueeze ({r}, second); ScatterND ({a}, {r}, {b})"),
    (ANY, "Where (mask, {a}, {b})"),
    (ANY, "Trilu ({a})"),
    (ANY, "Equal ({a}, {b})"),
    ("b", "Not ({a})"),
    *(("b", f"{op} ({{a}}, {{b}})") for op in ("And", "Or", "Xor")),
    *(
        (NUMBERS, f"{op} ({{a}}, {other})")
        for op in ("Add", "Sub", "Mul", "Max", "Min", "Greater", "LessOrEqual")
        for other in ("{b}", "{k3}")
    ),
    (NUMBERS, "Less ({a}, {k3}); Where ({r}, {k2}, {b})"),
    (NUMBERS, "Clip ({a}, {k2}, {k9})"),
    (NUMBERS, "Div ({a}, {k2})"),
    (NUMBERS, "MatMul ({a}, {b})"),
    (NUMBERS, "Pow ({a}, {k2})"),
    (NUMBERS, "CumSum ({a}, axis)"),
    *((NUMBERS, f"{op} ({{a}})") for op in ("Abs", "Sign")),
    *((NUMBERS, f"Reduce{op} ({{a}}, second); Sub ({{b}}, {{r}})") for op in ("Sum", "Max", "Min")),
    (NUMBERS, "ReduceMean ({a}, second); Add ({b}, {r})"),
    *((NUMBERS, f"Arg{op} ({{a}}); Expand ({{r}}, square)") for op in ("Max", "Min")),
    *((SIGNED, f"{op} ({{a}})") for op in ("Neg", "Relu")),
    (INTEGERS, "Div ({a}, {k3})"),
    (INTEGERS, "Max ({b}, {k2}); Div ({a}, {r})"),
    *((INTEGERS, f"Mod ({{a}}, {{k{k}}})") for k in (2, 9)),
    *((INTEGERS, f"Bitwise{op} ({{a}}, {{b}})") for op in ("And", "Xor")),
    ("u", 'BitShift <direction = "RIGHT"> ({a}, {k2})'),
    *((FLOATS, f"{op} ({{a}})") for op in ("Floor", "Ceil", "Round")),
]
# They round, and so no step that jumps may follow them.
ENDINGS = [
    *((FLOATS, f"{op} ({{a}})") for op in ("Sigmoid", "Tanh", "Softmax", "Erf", "Softplus")),
    *((FLOATS, f"{op} ({{a}})") for op in ("LeakyRelu", "HardSwish", "Elu", "LogSoftmax")),
    (FLOATS, "Div ({a}, {k9})"),
    *((FLOATS, f"Abs ({{a}}); Add ({{r}}, {{k2}}); {op} ({{r}})") for op in ("Sqrt", "Log")),
    (FLOATS, "Abs ({b}); Add ({r}, {k2}); Div ({a}, {r})"),
]
CONSTANTS = """<int64[1] first = {0}, int64[1] second = {1}, int64[1] two = {2}, int64[1] six = {6},
    int64[1] last = {-1}, int64[1] before = {-9223372036854775807}, int64 axis = {1},
    int64[1] flat = {16}, int64[2] square = {4, 4}, int64[2] twice = {1, 2},
    int64[4] margins = {0, 1, 0, 1}, int64[4] order = {3, 0, 0, -2}, bool[4] mask = {1, 0, 0, 1}>"""


def code_of(name):
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name))


def sample(name, size, random):
    """Floats are quarters, which float16 holds."""
    dtype = np.dtype(name)
    if dtype.kind in "bf":
        size = min(size, 400)
        quarters = random.integers(-size, size, (4, 4)) / 4
        return (quarters > 0 if dtype.kind == "b" else quarters).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(max(-size, limits.min), min(size, limits.max), (4, 4)).astype(dtype)


def model_of(lines, feeds, output):
    model = parse(f"(float x) => (float y) {CONSTANTS} {{ {' '.join(lines)} }}")
    graph, read = model.graph, {name for node in model.graph.node for name in node.input}
    del graph.input[:], graph.output[:]
    for name in sorted(read & feeds.keys()):
        array = feeds[name]
        graph.input.append(
            onnx.helper.make_tensor_value_info(name, code_of(array.dtype), array.shape)
        )
    for name in sorted(name for name in read if name.startswith("k")):
        number, dtype = name[1:].split("_")
        graph.initializer.append(onnx.numpy_helper.from_array(np.array(int(number), dtype), name))
    graph.output.add(name=output)
    feeds = {info.name: feeds[info.name] for info in graph.input}
    (result,) = run(model, **feeds)
    graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info(output, code_of(result.dtype), (4, 4))
    )
    return model, feeds, result


def drawn_graph(seed):
    """A model, a sample, and onnxruntime's result. One seed decides all, so that they vary."""
    random = np.random.default_rng(seed)
    kind, size = random.choice(COMMON), random.choice([12, 12, 300, 300, 40_000, 2**33])
    feeds = {name: sample(kind, size, random) for name in ("x", "z")}
    feeds["rows"] = (random.permutation(4) - 4 * random.integers(0, 2, 4)).astype(np.int32)
    tensors, lines, built = {"z": feeds["z"], "x": feeds["x"]}, [], None
    menus = [STEPS] * random.integers(1, 5) + [ENDINGS] * random.integers(0, 2)
    while menus:
        name, a = list(tensors.items())[-1]
        if not (steps := [step for kinds, step in menus[0] if a.dtype.kind in kinds]):
            break
        step, to = random.choice(steps), np.dtype(random.choice(COMMON))
        if "{to}" in step and not _is_defined_cast(a, to):
            continue
        given = {"a": name, "b": random.choice([n for n in tensors if tensors[n].dtype == a.dtype])}
        given |= {"to": code_of(to)} | {f"k{k}": f"k{k}_{a.dtype}" for k in (2, 3, 9)}
        longer = list(lines)
        for node in step.split("; "):
            longer.append(f"t{len(longer)} = {node.format(**given, r=f't{len(longer) - 1}')}")
        try:
            built = model_of(longer, feeds, f"t{len(longer) - 1}")
        except (NoKernel, InvalidGraph):  # the standard or onnxruntime lacks it for this type
            continue
        tensors[f"t{len(longer) - 1}"], lines, menus = built[2], longer, menus[1:]
    return built


def _is_defined_cast(array, to):
    if array.dtype.kind != "f" or to.kind not in "iu":
        return True
    return np.iinfo(to).min <= float(array.min()) and float(array.max()) <= np.iinfo(to).max


def fitted_or_none(model, feeds, target):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            fitted = decompose.rewrite(model, target, inputs=feeds, approximate=_has_float64(model))
        except (decompose.UnsupportedError, decompose.VerificationError):
            return None
    return None if any("in float16" in str(item.message) for item in caught) else fitted


def _has_float64(model):
    infos = (*model.graph.input, *onnx.shape_inference.infer_shapes(model).graph.value_info)
    return any(
        i.type.tensor_type.elem_type == code_of("float64") for i in (*infos, *model.graph.output)
    )


def assert_right(htp, fitted, feeds, want):
    types = {i.name: i.type.tensor_type.elem_type for i in fitted.graph.input}
    given = {n: feeds[n].astype(onnx.helper.tensor_dtype_to_np_dtype(t)) for n, t in types.items()}
    (got,) = htp.run(fitted, given)
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want)
    got, want = got.astype(float), want.astype(float)
    # max_error's default, and float16's step at 1 for a result that is nearly 0.
    assert np.linalg.norm(got - want) <= 0.1 * np.linalg.norm(want) + 1e-3 * want.size**0.5


@pytest.mark.parametrize("target", ["snpe", "snpe-htp"])
def test_a_model_is_refused_or_right_on_the_emulator(target, htp, drawing):
    outcomes = []

    @hypothesis.seed(drawing["seed"] + len(target))
    @hypothesis.settings(
        max_examples=4 * drawing["examples"], deadline=None, database=None, phases=["generate"]
    )
    @hypothesis.given(st.integers(0, 2**32))
    def holds(seed):
        model, feeds, want = drawn_graph(seed)
        hypothesis.assume(np.isfinite(want).all())
        hypothesis.note(onnx.printer.to_text(model.graph))
        fitted = fitted_or_none(model, feeds, target)
        outcomes.append(fitted is not None)
        if fitted is not None:
            assert_right(htp, fitted, feeds, want)

    holds()
    assert np.mean(outcomes) > 0.5, "most draws were refused, so little was checked"
