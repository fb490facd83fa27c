"""Sample files are read as they were meant, or refused."""

import types
from pathlib import Path

import numpy as np
import onnx
import pytest
from models import parse

import decompose
from decompose.cli.arguments import options_of
from decompose.cli.main import build_parser
from decompose.formats.opening import open_model
from decompose.formats.sample_sources import with_samples
from decompose.options import Options

STACK = np.arange(36, dtype=np.float32).reshape(3, 2, 2, 3)
A, B, C = STACK[:, None]
EACH = [{"a": A}, {"a": B}, {"a": C}]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = "float[1,2,2,3]"
    onnx.save(parse(f"({kind} a) => ({kind} y) {{ y = Mish (a) }}"), "one.onnx")
    onnx.save(parse(f"(float[n,2,2,3] a) => ({kind} y) {{ y = Mish (a) }}"), "open.onnx")
    onnx.save(parse(f"({kind} a, {kind} b) => ({kind} y) {{ y = Sub (a, b) }}"), "two.onnx")
    for folder in ("npy", "npz", "raw", "named", "half", "stems", "photos", "empty", "counted"):
        Path(folder).mkdir()
    for index, array in enumerate((A, B, C)):
        np.save(f"npy/{index}.npy", array), np.savez(f"npz/{index}.npz", a=array)
        array.transpose(0, 2, 3, 1).tofile(f"raw/{index}.raw")
    for folder, names in (("named", "ba"), ("half", ("b", ""))):
        for index, (array, name) in enumerate(zip((B, A), names)):
            onnx.save_tensor(
                onnx.numpy_helper.from_array(array, name), f"{folder}/input_{index}.pb"
            )
    np.save("stems/a.npy", A), np.save("stems/b.npy", B)
    np.save("stack.npy", STACK), np.save("deep.npy", STACK[:, None])
    np.savez("three.npz", A, B, C), np.savez("pair.npz", A, B), np.savez("mixed.npz", A, b=B)
    np.savez("uneven.npz", a=STACK, b=A)
    Path("raw/list.txt").write_text("#y\n0.raw\r\n1.raw\n\na:=2.raw\n")
    Path("raw/here.txt").write_text("raw/0.raw\nraw/1.raw\nraw/2.raw")
    Path("raw/twice.txt").write_text("#y\na:=1.raw a:=2.raw")
    onnx.save(parse("(float[1,8,8,3] a) => (float[1,8,8,3] y) { y = Neg (a) }"), "last.onnx")
    np.ones(192, np.float32).tofile("last.raw"), np.int32(B).tofile("whole.raw")
    for number, array in ((2, A), (10, B), (11, C)):
        np.save(f"counted/{number}.npy", array)
    np.save("counted/output_0.npy", A + 1)
    Path("raw/pairs.txt").write_text("b:=1.raw a:=0.raw")
    Path("photos/cat.jpg").write_bytes(b"\xff\xd8"), Path("a.dat").write_bytes(b"abcdefgh")


def read(words):
    arguments = build_parser().parse_args(
        ["rewrite", "-t", "core", "-o", "out.onnx", *words.split()]
    )
    return options_of(arguments, open_model(arguments.model)).inputs


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        *((f"one.onnx --inputs {x}", EACH) for x in ("npy", "npz", "stack.npy", "deep.npy")),
        *((f"one.onnx --inputs {x}", EACH) for x in ("three.npz", "counted", "a=npz", "a=npy/*")),
        ("one.onnx --inputs raw/here.txt --raw-layout channels-last", EACH),
        ("two.onnx --inputs a=npy/*.npy --inputs b=npy/*", [{"a": x, "b": x} for x in (A, B, C)]),
        ("--inputs npy/0.npy npy/1.npy npy/2.npy one.onnx", EACH),
        ("one.onnx --inputs raw/list.txt --raw-layout channels-last", EACH),
        ("open.onnx --inputs stack.npy --shape 1,2,2,3", EACH),
        ("open.onnx --inputs stack.npy", [{"a": STACK}]),
        *((f"two.onnx --inputs {x}", [{"a": A, "b": B}]) for x in ("pair.npz", "named", "stems")),
        ("two.onnx --inputs raw/pairs.txt --raw-layout channels-last", [{"a": A, "b": B}]),
        ("two.onnx --inputs a=npy --inputs b=npy", [{"a": x, "b": x} for x in (A, B, C)]),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_samples_as_people_keep_them(words, meant):
    samples = list(read(words))
    np.testing.assert_equal(samples, meant)
    assert {x.shape for sample in samples for x in sample.values()} == {meant[0]["a"].shape}


REFUSED = {
    "two.onnx --inputs mixed.npz": "names only some",
    "two.onnx --inputs three.npz": "3 unnamed arrays for a, b",
    "two.onnx --inputs pair.npz --constant b=npy/0.npy": "one sample or several",
    "two.onnx --inputs half": "name each, or none",
    "two.onnx --inputs uneven.npz": "3 for 'a', 1 for 'b'",
    "two.onnx --inputs npy": "which input each file is for",
    "two.onnx --inputs a=npy --inputs b=stems": "pair them",
    "one.onnx --inputs raw/list.txt": "--raw-layout channels-last",
    "open.onnx --inputs raw/0.raw": "--shape a=SIZES",
    "one.onnx --inputs empty": "holds no samples",
    "one.onnx --inputs photos": "a picture is no sample",
    "two.onnx --inputs photos/cat.jpg": "a picture is no sample",
    "one.onnx --inputs a.dat": "save one with np.save$",
    "one.onnx --inputs raw/twice.txt": "line 2 .* names an input twice",
    "two.onnx --inputs a=npz --inputs b=npy": "is an archive",
    "last.onnx --inputs last.raw --raw-layout channels-last": "channels last already",
    "one.onnx --inputs whole.raw --raw-layout model": "numbers of another type",
}


@pytest.mark.parametrize("words", REFUSED)
def test_an_unclear_file_is_refused(words):
    with pytest.raises(decompose.DecomposeError, match=REFUSED[words]):
        read(words)


def test_a_stack_is_taken_apart_in_python_too():
    assert decompose.compare("one.onnx", "one.onnx", inputs={"a": STACK}).samples == 3


class Tensor:
    """As PyTorch's, which numpy does not take while it has a gradient."""

    def __init__(self, array):
        self.shape, self._array = array.shape, array

    def detach(self):
        return types.SimpleNamespace(cpu=lambda: self._array)


def given(model, inputs, **options):
    return with_samples(
        Options(inputs=inputs, **options), open_model(model).runnable().inputs
    ).inputs


def refilled():
    sample = {"a": np.zeros_like(A)}
    for array in (A, B, C):
        sample["a"][:] = array
        yield sample


@pytest.mark.parametrize(
    "inputs",
    [
        lambda: "npy",
        lambda: Path("npz"),
        lambda: "npy/*.npy",
        lambda: sorted(Path("npy").iterdir()),
        lambda: {"a": Path("stack.npy")},
        lambda: "raw/list.txt",
        lambda: STACK,
        lambda: iter(STACK),
        lambda: ((x,) for x in (A, B, C)),
        lambda: [[Tensor(STACK[:2]), np.arange(2)], [Tensor(C), np.arange(1)]],
        lambda: [({"a": x}, np.arange(1)) for x in (A, B, C)],
        refilled,
        lambda: [{"a": Tensor(A)}, B, "npy/2.npy"],
    ],
)
def test_python_takes_paths_and_any_iterable(inputs):
    samples = given("one.onnx", inputs(), raw_layout="channels-last")
    np.testing.assert_equal(samples, EACH)
    assert {sample["a"].shape for sample in samples} == {A.shape}


@pytest.mark.parametrize("inputs", [(A, B), [(A, B)], "stems", {"a": "stems/a.npy", "b": B}])
def test_several_inputs_go_by_position_or_by_name(inputs):
    np.testing.assert_equal(given("two.onnx", inputs), [{"a": A, "b": B}])


@pytest.mark.parametrize(
    ("model", "inputs", "why"),
    [
        ("two.onnx", A, "1 unnamed arrays for a, b"),
        ("one.onnx", [(A, B)], "2 unnamed arrays for a"),
        ("one.onnx", [1.5], "not float"),
        ("one.onnx", [types.SimpleNamespace(getpixel=None)], "a picture is no sample"),
        ("one.onnx", {"a": "photos/cat.jpg"}, "a picture is no sample"),
    ],
)
def test_an_unclear_object_is_refused(model, inputs, why):
    with pytest.raises(decompose.DecomposeError, match=why):
        given(model, inputs)


@pytest.mark.parametrize("kind", ["int32", "int64"])
@pytest.mark.parametrize("written", ["int32", "float32"])
@pytest.mark.parametrize("tokens", [[0, 101, 30000], [-1, 0, 0], [0, 0, 0]])
def test_raw_integers_are_told_from_raw_floats(kind, written, tokens):
    model = parse(f"({kind}[3] a) => ({kind}[3] y) {{ y = Neg (a) }}")
    np.array(tokens, written).tofile("a.raw")
    assert given(model, "a.raw")[0]["a"].tolist() == tokens
    np.float32([0.5, 1, 2]).tofile("a.raw")
    with pytest.raises(decompose.DecomposeError, match="another type"):
        given(model, "a.raw")


def test_a_call_reads_its_samples_and_does_not_write_over_them():
    assert decompose.compare("one.onnx", "one.onnx", inputs="npy").samples == 3
    with pytest.raises(decompose.DecomposeError, match=r"input_0\.pb"):
        decompose.rewrite("two.onnx", "core", inputs="named", output="named/input_0.pb")


@pytest.mark.parametrize(
    ("head", "kind"),
    [(b"\x1c\0\0\0TFL3", "TensorFlow Lite"), (b'\n\1\0\0\0\0\0\0{"', "safetensors")],
)
def test_a_model_of_another_format_is_named(head, kind):
    Path("model.bin").write_bytes(head + bytes(32))
    with pytest.raises(decompose.DecomposeError, match=kind):
        decompose.analyze("model.bin", "core")
