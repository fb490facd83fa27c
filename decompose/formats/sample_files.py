"""Samples on disk: numpy files, ONNX test data, folders and lists."""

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
from decompose.formats import raw_files
from decompose.formats.onnx.files import stub_external_data
from decompose.ir.arrays import to_array
from decompose.ir.value import Value

_ARRAYS, _WHOLE = (".npy", ".pb", *raw_files.SUFFIXES), (".npz", ".txt")
_NEWER_PICTURES = (".avif", ".heic", ".webp")  # which older releases of Python do not know
HOW_TO_PREPARE = (
    "a picture is no sample, since only you know how the model wants it resized and scaled."
    " Prepare it as your application does, and give the array that you would feed the model,"
    ' or save that with np.save("sample.npy", array).'
)
Sample = dict[str, Any]


def split_name(setting: str, inputs: Sequence[str]) -> tuple[str, str]:
    """'name=text'. The name may be left out when the model has one input."""
    first = setting.partition("=")
    name, equals, text = first if first[0] in inputs else setting.rpartition("=")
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
            if _is_whole(path) and (path.exists() or "=" not in setting):
                whole += self._samples_in(path) or _no_samples(path)
                continue
            name, file = split_name(setting, self.live)
            if _is_whole(path := Path(file).expanduser()) and self.live == [name]:
                whole += self._samples_in(path) or _no_samples(path)
                continue
            if not gathered or name in gathered[-1]:
                gathered.append({})
            files = [leaf for found in _matches(file) for leaf in _leaves(Path(found).expanduser())]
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
        files = [f for f in entries if _is_array(f) and not re.fullmatch(r"output_\d+", f.stem)]
        nested = (f for f in entries if f.is_dir() or f.suffix.lower() == ".npz")
        found = [sample for entry in nested for sample in self._samples_in(entry)]
        if len(stems := {f.stem for f in files}) < len(files):
            raise DecomposeError(f"{folder} holds files that differ only in their suffix: keep one")
        if len(files) > 1 and stems >= set(self.live):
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
        rows = []
        for number, words in enumerate(map(str.split, lines), 1):
            if not words or words[0][0] in "#%":
                continue
            if not all(":=" in word for word in words):
                rows.append(self.by_position(words, f"line {number} of {path}, parted at spaces,"))
            elif len(named := dict(word.split(":=", 1) for word in words)) == len(words):
                rows.append(named)
            else:
                raise DecomposeError(f"line {number} of {path} names an input twice")
        base = _base_of([file for row in rows for file in row.values()], path)
        return [{name: self._array(base / file, name) for name, file in r.items()} for r in rows]

    def by_position(self, items: Sequence[Any], source: object) -> Sample:
        names = self.inputs if len(items) == len(self.inputs) else self.live
        if len(items) != len(names):
            raise DecomposeError(f"{source} has {len(items)} unnamed arrays for {', '.join(names)}")
        return dict(zip(names, items))

    def _load(self, path: Path) -> Any:
        self.files.append(path)
        return load(path)

    def _array(self, path: Path, name: str) -> Any:
        if isinstance(data := self._load(path), dict):
            raise DecomposeError(
                f"{path} is an archive, and not one array for {name!r}. Pass a .npz file by itself,"
                " as it names its own inputs, or save the array with np.save."
            )
        if path.suffix.lower() not in raw_files.SUFFIXES:
            return data
        return raw_files.decoded(data, self.inputs.get(name, Value(name=name)), self.layout, path)


def _matches(setting: str) -> list[str]:
    """Where no shell has expanded a *."""
    path = Path(setting).expanduser()
    wild = "*" in setting and not path.exists()
    found = glob.glob(str(path).replace("[", "[[]"), recursive=True) if wild else []
    return sorted(found, key=_naturally) or [setting]


def _naturally(path: str | Path) -> list[Any]:
    """2 comes before 10, with or without zeros in front."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", str(path)))]


def _base_of(files: list[str], listing: Path) -> Path:
    """SNPE seeks them in the working folder, and people put them beside the list."""
    here, beside = ([base / file for file in files] for base in (Path(), listing.parent))
    if not all(map(Path.exists, here)):
        return listing.parent if any(map(Path.exists, beside)) else Path()
    if all(map(Path.exists, beside)) and not all(map(Path.samefile, here, beside)):
        raise DecomposeError(f"the files of {listing} are both beside it and in the working folder")
    return Path()


def _leaves(path: Path) -> list[Path]:
    """The files of one input."""
    if not path.is_dir():
        return [path]
    held = (f for f in _entries(path) if f.is_dir() or f.suffix.lower() in (*_ARRAYS, ".npz"))
    return [leaf for entry in held for leaf in _leaves(entry)]


def _is_whole(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in _WHOLE or _is_picture(path)


def _is_array(path: Path) -> bool:
    return path.suffix.lower() in _ARRAYS


def _entries(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*"), key=_naturally)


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
        if path.suffix.lower() in raw_files.SUFFIXES:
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
