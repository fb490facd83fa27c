"""One folder for each vendor, with its adapters and its generators of custom operators.

An adapter, `on_NAME.py`, runs a model on a real toolchain. It is loaded by path in a child process,
possibly of another interpreter (3.9 or newer), so it imports nothing of decompose. Its Traits go in
the `TOOLCHAINS` of the folder's `__init__.py`. It defines:

    version(option) -> str
    run(model_path, feeds, output_names, option) -> a list of arrays, or None if it only converts

`run` raises to refuse the model. One whose compiler tells a model's cost also defines
`estimate(model_path, option)`, which gives the fields of an Estimate.

A generator, `for_NAME.py`, defines `generate(extension) -> (the adjusted model, a Package)`.

A folder's `overrides.py` defines `overrides(encodings) -> {file name: text, or data for JSON}`.
"""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from decompose.ir.quantisation import QuantParams

_FOLDER = Path(__file__).parent


@dataclasses.dataclass(frozen=True)
class Traits:
    packages: str = ""  # what to install
    device: str = ""  # the kind that it runs models on, where that is known
    float16: bool = False  # it computes in float16 whatever the model says
    drops_unit_axes: bool = False  # a result of shape [1, 3] comes back as [3]
    estimates: str = ""  # what its compiler tells: "cycles", or the "placement" of each layer
    may_hang: bool = False  # its build takes seconds, or else never ends
    only_converts: Callable[[str], bool] = lambda option: False  # it then gives no outputs


@dataclasses.dataclass(frozen=True)
class Encodings:
    """Where a quantiser is to depart from its usual type and ranges. None stands for float."""

    activations: dict[str, QuantParams | None]
    constants: dict[str, QuantParams | None]
    usual: list[str]  # the other float tensors
    nodes: dict[str, bool]  # whether each needs more than the usual type


def _by_name(prefix: str) -> dict[str, Path]:
    paths = _FOLDER.glob(f"*/{prefix}*.py")
    return dict(sorted((path.stem.removeprefix(prefix), path) for path in paths))


def adapters() -> dict[str, Path]:
    return _by_name("on_")


def traits_of(adapter: str) -> Traits:
    folder = adapters()[adapter].parent.name
    return importlib.import_module(f"{__name__}.{folder}").TOOLCHAINS[adapter]


def generators() -> list[str]:
    return list(_by_name("for_"))


def generator(name: str) -> ModuleType:
    folder = _by_name("for_")[name].parent.name
    return importlib.import_module(f"{__name__}.{folder}.for_{name}")


def override_writers() -> list[ModuleType]:
    folders = sorted(path.parent.name for path in _FOLDER.glob("*/overrides.py"))
    return [importlib.import_module(f"{__name__}.{folder}.overrides") for folder in folders]


def is_estimator(name: str) -> bool:
    adapter = name.partition(":")[0].lower()
    return adapter in adapters() and bool(traits_of(adapter).estimates)
