"""Sample files are read as they were meant, or refused."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from models import parse

import decompose
from decompose.cli.arguments import options_of
from decompose.cli.main import build_parser
from decompose.formats.opening import open_model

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
    for folder in ("npy", "npz", "raw", "named", "half", "stems", "photos", "empty"):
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
    Path("raw/list.txt").write_text("#y\nraw/0.raw\r\n1.raw\n\na:=2.raw\n")
    Path("raw/pairs.txt").write_text("b:=1.raw a:=0.raw")
    Path("photos/cat.jpg").write_bytes(b"\xff\xd8"), Path("a.bin").write_bytes(b"abcdefgh")


def read(words):
    arguments = build_parser().parse_args(
        ["rewrite", "-t", "core", "-o", "out.onnx", *words.split()]
    )
    return options_of(arguments, open_model(arguments.model)).inputs


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        *((f"one.onnx --inputs {x}", EACH) for x in ("npy", "npz", "stack.npy", "deep.npy")),
        ("one.onnx --inputs three.npz", EACH),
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
    "one.onnx --inputs a.bin": "save one with np.save$",
}


@pytest.mark.parametrize("words", REFUSED)
def test_an_unclear_file_is_refused(words):
    with pytest.raises(decompose.DecomposeError, match=REFUSED[words]):
        read(words)


def test_a_stack_is_taken_apart_in_python_too():
    assert decompose.compare("one.onnx", "one.onnx", inputs={"a": STACK}).samples == 3
