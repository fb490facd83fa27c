"""Samples on disk: numpy files, ONNX test data, and raw files with their lists."""

from __future__ import annotations

import glob
import mimetypes
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from decompose.errors import DecomposeError
from decompose.formats.onnx.files import stub_external_data
from decompose.ir.arrays import to_array
from decompose.ir.value import Value

_ARRAYS = (".npy", ".pb", ".raw")
_NEWER_PICTURES = (".avif", ".heic", ".webp")  # which older releases of Python do not know
HOW_TO_PREPARE = (
    "a picture is no sample, since only you know how the model wants it resized and scaled."
    " Prepare it as your application does, and give the array that you would feed the model,"
    ' or save that with np.save("sample.npy", array).'
)
Sample = dict[str, Any]


def split_name(setting: str, inputs: Sequence[str]) -> tuple[str, str]:
    """'name=text'. The name may be left out when the model has one input."""
    name, equals, text = setting.rpartition("=")
    if equals and not Path(setting).exists():
        return name.strip(), text.strip()
    if len(inputs) != 1:
        raise DecomposeError(f"write INPUT={setting}, with one of: {', '.join(inputs)}")
    return inputs[0], setting


class SampleReader:
    """`live` names the inputs that a sample must hold, and `layout` is that of raw files."""

    def __init__(self, inputs: Sequence[Value], live: list[str], layout: str | None) -> None:
        self.live, self.layout = live, layout
        self.inputs = {v.name or "": v for v in inputs if not v.is_constant}
        self.files: list[Path] = []  # those that were read

    def read(self, settings: Sequence[str]) -> list[Sample]:
        """Single arrays make one sample together; naming an input again starts the next."""
        whole: list[Sample] = []
        gathered: list[dict[str, list[Any]]] = []
        for setting in (found for given in settings for found in _matches(given)):
            path = Path(setting).expanduser()
            if path.is_dir() or path.suffix.lower() in (".npz", ".txt") or _is_picture(path):
                whole += self._samples_in(path) or _no_samples(path)
                continue
            name, file = split_name(setting, self.live)
            if not gathered or name in gathered[-1]:
                gathered.append({})
            if (path := Path(file).expanduser()).suffix.lower() == ".npz":
                raise DecomposeError(f"{path} names its own inputs: pass it as --inputs {file}")
            files = [f for f in _entries(path) if _is_array(f)] if path.is_dir() else [path]
            gathered[-1][name] = [self._array(f, name) for f in files] or _no_samples(path)
        for columns in gathered:
            if len(counts := {len(column) for column in columns.values()}) > 1:
                raise DecomposeError(f"{', '.join(columns)} have {sorted(counts)} files: pair them")
            whole += [dict(zip(columns, row)) for row in zip(*columns.values())]
        return whole

    def _samples_in(self, path: Path) -> list[Sample]:
        if path.is_dir():
            return self._folder(path)
        if path.suffix.lower() == ".npz":
            return self._archive(path)
        return self._raw_list(path) if path.suffix.lower() == ".txt" else []

    def _folder(self, folder: Path) -> list[Sample]:
        entries = _entries(folder)
        if numbered := [f for f in entries if re.fullmatch(r"input_\d+\.pb", f.name)]:
            return [self._test_data(folder, len(numbered))]
        files = list(filter(_is_array, entries))
        nested = (f for f in entries if f.is_dir() or f.suffix.lower() == ".npz")
        found = [sample for entry in nested for sample in self._samples_in(entry)]
        if len(files) > 1 and {f.stem for f in files} >= set(self.live):
            return [*found, {f.stem: self._array(f, f.stem) for f in files}]
        if files and len(self.live) != 1:
            raise DecomposeError(
                f"{folder} does not say which input each file is for. Name the files after"
                f" {', '.join(self.live)}, or give a folder for each as --inputs INPUT=FOLDER."
            )
        return found + [{self.live[0]: self._array(f, self.live[0])} for f in files]

    def _archive(self, path: Path) -> list[Sample]:
        if not isinstance(named := self._load(path), dict):  # np.save wrote it, whatever its name
            named = {"arr_0": named}
        unnamed = [f"arr_{index}" for index in range(len(named))]
        if "arr_0" not in named or "arr_0" in self.inputs:
            return [named]
        if named.keys() != set(unnamed):
            raise DecomposeError(f"{path} names only some of its arrays: name them all, or none")
        arrays = [named[key] for key in unnamed]
        if len(self.live) == 1 and len(arrays) != len(self.inputs):
            return [{self.live[0]: array} for array in arrays]
        if len(self.live) == 1 < len(arrays) and len({array.shape for array in arrays}) == 1:
            raise DecomposeError(f"{path} may be one sample or several: name its arrays")
        return [self.by_position(arrays, path)]

    def _test_data(self, folder: Path, count: int) -> Sample:
        files = [folder / f"input_{index}.pb" for index in range(count)]
        arrays, names = list(map(self._load, files)), [onnx.load_tensor(f).name for f in files]
        if self.inputs.keys().isdisjoint(names):
            return self.by_position(arrays, folder)
        if len(set(names) - {""}) < count:
            raise DecomposeError(f"the tensors in {folder} are named {names}: name each, or none")
        return dict(zip(names, arrays))

    def _raw_list(self, path: Path) -> list[Sample]:
        """A line for each sample, of `file` or `input:=file`. One with # or % names outputs."""
        self.files.append(path)
        try:
            lines = path.read_text("utf-8-sig").splitlines()
        except (OSError, UnicodeDecodeError) as error:
            raise DecomposeError(f"cannot read {path}: {error}") from error
        found = []
        for words in (line.split() for line in lines if line.strip()[:1] not in ("", "#", "%")):
            if all(":=" in word for word in words):
                named = dict(word.split(":=", 1) for word in words)
            else:
                named = self.by_position(words, path)
            files = {n: Path(f) if Path(f).exists() else path.parent / f for n, f in named.items()}
            found.append({name: self._array(file, name) for name, file in files.items()})
        return found

    def by_position(self, items: Sequence[Any], source: object) -> Sample:
        names = self.inputs if len(items) == len(self.inputs) else self.live
        if len(items) != len(names):
            raise DecomposeError(f"{source} has {len(items)} unnamed arrays for {', '.join(names)}")
        return dict(zip(names, items))

    def _load(self, path: Path) -> Any:
        self.files.append(path)
        return load(path)

    def _array(self, path: Path, name: str) -> Any:
        if path.suffix.lower() != ".raw":
            return self._load(path)
        if (value := self.inputs.get(name)) is None or not value.is_static:
            raise DecomposeError(f"{path} holds no shape: pass shapes= (--shape {name}=SIZES)")
        if len(shape := value.shape) > 2 and self.layout is None:
            raise DecomposeError(
                f'{path} does not say how its axes are ordered. Pass raw_layout="model"'
                f' (--raw-layout model) if they are as in {value!r}, or "channels-last"'
                " (--raw-layout channels-last) if axis 1 was moved last."
            )
        data, count = self._load(path), value.known_elements
        if data.size not in (4 * count, value.known_bytes):
            raise DecomposeError(f"{path} has {data.size:,} bytes: it is not one {value!r}")
        array = _words(data, value, path) if data.size == 4 * count else data.view(value.dtype)
        if len(shape) > 2 and self.layout == "channels-last":
            return np.moveaxis(array.reshape(shape[0], *shape[2:], shape[1]), -1, 1)
        return array.reshape(shape)


def _words(data: np.ndarray, value: Value, path: Path) -> np.ndarray:
    """Four bytes each. Vendors' tools take float32 for every input, or else its own integers."""
    floats, integers = data.view("<f4"), data.view("<u4" if value.dtype.kind == "u" else "<i4")
    if value.dtype.kind not in "biu":
        return floats
    # Read as a float, an integer within 8 million of 0 is subnormal or NaN.
    exponents = (integers >> 23) & 0xFF
    if (((exponents == 0) & (integers << 1 != 0)) | (exponents == 0xFF)).any():
        return integers
    if (floats == floats.round()).all():
        return floats
    raise DecomposeError(
        f"{path} may hold fractions or very large integers, and the input is {value!r}."
        " Save it with np.save, which states the type."
    )


def _matches(setting: str) -> list[str]:
    """Where no shell has expanded a *."""
    path = Path(setting).expanduser()
    found = sorted(glob.glob(str(path))) if "*" in setting and not path.exists() else []
    return found or [setting]


def _is_array(path: Path) -> bool:
    return path.suffix.lower() in _ARRAYS


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*"))


def _is_picture(path: Path) -> bool:
    kind = mimetypes.guess_type(path.name)[0] or ""
    return (kind.startswith("image/") or path.suffix.lower() in _NEWER_PICTURES) and not _is_array(
        path
    )


def _no_samples(path: Path) -> Any:
    if any(map(_is_picture, [path, *path.glob("**/*")])):
        raise DecomposeError(f"{path}: {HOW_TO_PREPARE}")
    raise DecomposeError(f"{path} holds no samples, such as .npy, .npz or .raw files")


def load(path: Path) -> Any:
    if _is_picture(path):
        _no_samples(path)
    try:
        if path.suffix.lower() == ".raw":
            return np.fromfile(path, np.uint8)
        if path.suffix.lower() == ".pb":
            _held = stub_external_data(tensor := onnx.load_tensor(path), str(path.parent))
            return to_array(tensor)
        loaded = np.load(path.expanduser())
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise DecomposeError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError, EOFError, DecodeError, zipfile.BadZipFile) as error:
        raise DecomposeError(
            f"{path} is not a .npy, .npz or .pb array of numbers: save one with np.save"
        ) from error
