"""Arrays from the command line: typed numbers, numpy files and ONNX test data."""

from __future__ import annotations

import ast
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from decompose.errors import DecomposeError, gist

_FILES = (".npy", ".pb")


def split_name(setting: str, inputs: Sequence[str]) -> tuple[str, str]:
    """'name=text'. The name may be left out when the model has one input."""
    name, equals, text = setting.rpartition("=")
    if equals and not Path(setting).exists():
        return name.strip(), text.strip()
    if len(inputs) != 1:
        raise DecomposeError(f"write INPUT={setting}, with one of: {', '.join(inputs)}")
    return inputs[0], setting


def values(text: str) -> Any:
    if text.lower().endswith(_FILES):
        return _load(Path(text))
    try:
        return ast.literal_eval(text.title())  # so that true is True
    except (ValueError, SyntaxError) as error:
        raise DecomposeError(f"give numbers such as 0.5 or 1,2, or a .npy file: {text}") from error


def samples(
    settings: Sequence[str], inputs: Sequence[str], numbered: Sequence[str]
) -> list[dict[str, Any]]:
    """Single arrays make one sample together; naming an input again starts the next.

    `numbered` also holds the inputs that became constants, for files that go by position.
    """
    whole: list[dict[str, Any]] = []
    gathered: list[dict[str, Any]] = []
    for setting in settings:
        if (path := Path(setting)).is_dir():
            whole += [
                _test_data(f, numbered) for f in sorted(path.glob("test_data_set_*")) or [path]
            ]
        elif path.suffix.lower() == ".npz":
            named = _load(path)
            order = numbered if len(named) == len(numbered) else inputs
            whole.append(dict(zip(order, named.values())) if "arr_0" in named else named)
        else:
            name, file = split_name(setting, inputs)
            if not gathered or name in gathered[-1]:
                gathered.append({})
            gathered[-1][name] = _load(Path(file))
    return whole + gathered


def _test_data(folder: Path, inputs: Sequence[str]) -> dict[str, Any]:
    return {name: _load(folder / f"input_{index}.pb") for index, name in enumerate(inputs)}


def _load(path: Path) -> Any:
    try:
        if path.suffix.lower() == ".pb":
            return onnx.numpy_helper.to_array(onnx.load_tensor(path))
        loaded = np.load(path.expanduser())
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise DecomposeError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, TypeError, EOFError, DecodeError, zipfile.BadZipFile) as error:
        raise DecomposeError(f"{path} is not a .npy, .npz or .pb array: {gist(error)}") from error
