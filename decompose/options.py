"""The caller's choices. Each is declared here, for the functions and the command line alike."""

from __future__ import annotations

import copy
import dataclasses
import numbers
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from types import EllipsisType
from typing import Any

from numpy.typing import ArrayLike

from decompose.authoring import Pattern
from decompose.errors import DecomposeError
from decompose.files import PathLike
from decompose.ir.conditions import MAX_BYTES, MAX_NODES
from decompose.ir.domain import MAX_ENTRIES

Progress = Callable[[Iterable[Any], str], Iterable[Any]]
Shapes = Mapping[str, Sequence[int]]
Arrays = Mapping[str, ArrayLike]
Samples = Arrays | Sequence[Arrays]
MAX_ERROR = 0.1
_QUANTIZE = ("uint8", "int8", "uint16")

_FITS = "rewrite analyze split udo bench"
_ALL = f"{_FITS} compare"
_JUDGES = "rewrite split bench"


def silently(items: Iterable[Any], _activity: str) -> Iterable[Any]:
    return items


def progress_bar(items: Iterable[Any], activity: str) -> Iterable[Any]:
    """Shown on a terminal only, and erased at the end."""
    if not (sys.stderr and sys.stderr.isatty()):
        return items
    from tqdm import tqdm

    return tqdm(items, activity, leave=False)


def _option(calls: str, about: str, flag: str = "", default: Any = None, **parsing: Any) -> Any:
    """`calls` take it. `flag` is as in a usage line, and `parsing` goes to argparse."""
    facts = {"calls": calls.split(), "about": about, "flag": flag, "parsing": parsing}
    return dataclasses.field(default=default, metadata=facts)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    shapes: Shapes | None = _option(
        _ALL, "fix the sizes of inputs", "--shape INPUT=1,3,640,640", action="append"
    )
    max_sizes: Mapping[str, int] | None = _option(
        "rewrite analyze",
        "let these dimensions vary up to a bound, on fixed shapes",
        "--max-size NAME=64",
        action="append",
    )
    new_rows: bool = _option(
        "rewrite analyze", "of a cache that grows, return only the new rows", "--new-rows", False
    )
    constants: Arrays | EllipsisType | None = _option(
        _ALL,
        "turn inputs into constants; ... takes what the model stores",
        "--constant INPUT=VALUES",
        action="append",
    )
    inputs: Any = _option(  # Samples, once `with_samples` has read them
        _ALL,
        "real samples, by input name or in files",
        "--inputs FILE",
        action="append",
    )
    raw_layout: str | None = _option(
        _ALL,
        "the order of the axes in .raw files: model or channels-last",
        "--raw-layout LAYOUT",
    )
    max_detections: int | None = _option(
        _ALL, "give outputs this many rows, and add a count", "--max-detections K", type=int
    )
    max_candidates: int | None = _option(
        _ALL, "run NMS on this many boxes, and add is_exact", "--max-candidates M", type=int
    )
    max_error: float = _option(
        f"{_JUDGES} udo compare",
        "refuse a result that is further off on the samples, as the device computes it",
        "--max-error SHARE",
        MAX_ERROR,
        type=float,
    )
    approximate: bool = _option(
        _FITS, "allow patterns that are looser than rounding", "--approximate", False
    )
    patterns: Iterable[Pattern] = _option(
        _FITS, "your own, tried first", "--patterns FILE.py", (), action="append"
    )
    keep: Collection[str] = _option(
        _FITS, "leave these nodes or operators as they are", "--keep NAME", (), action="append"
    )
    max_nodes: int = _option(_FITS, "in one replacement", "--max-nodes N", MAX_NODES, type=int)
    max_bytes: int = _option(_FITS, "of one new tensor", "--max-bytes N", MAX_BYTES, type=int)
    partial: bool = _option("rewrite bench", "leave what cannot be lowered", "--partial", False)
    optimize: bool = _option(_FITS, "whether to take cheaper forms too", "--no-optimize", True)
    verify: bool = _option(f"{_JUDGES} udo", "whether to check the result", "--no-verify", True)
    strict: bool = _option(_ALL, "make warnings errors", "--strict", False)
    measure: bool | str = _option(
        "rewrite bench",
        "pick among patterns by timing them, on the CPU or on this provider",
        "--measure PROVIDER",
        False,
        nargs="?",
        const=True,
    )
    quantize: str | None = _option(
        "rewrite", "uint8, int8 or uint16, calibrated on the samples", "--quantize TYPE"
    )
    overrides: PathLike | None = _option(
        "rewrite", "write what a vendor's own quantiser must know", "--overrides FOLDER"
    )
    on: Any = _option(_JUDGES, "run the result on this toolchain, such as 'htp'")
    weights: PathLike | None = _option(
        "rewrite", "keep the weights in this file, which other results may share", "--weights FILE"
    )
    save_target: PathLike | None = _option(
        "rewrite split", "write what the toolchain showed as a target", "--save-target FILE.toml"
    )
    output: PathLike | None = _option(
        "rewrite split udo", "where to write the result", "-o --output PATH", required=True
    )
    report: PathLike | None = _option(
        "rewrite analyze bench", "also write a report: .html or .json", "--report FILE"
    )
    return_report: bool = _option("rewrite", "return the model and its Report", "", False)

    # These are the engine's own.
    progress: Progress = silently
    reads: tuple[Path, ...] = ()  # the files that the other options came from
    repair: bool = True  # rewrite the model's own arithmetic for float16
    advise: bool = True  # search again for what would help, if the model does not fit
    polish: bool = True  # in the clean-up, try steps that pay only with those that follow
    strictness: float = 1  # the share of its usual error that quantising aims at
    peaks: Mapping[str, float] | None = None  # of the original's tensors, to keep them in range

    def __post_init__(self) -> None:
        for name in ("patterns", "keep"):  # one item may stand alone, and they are read many times
            given = getattr(self, name) or ()
            several = isinstance(given, Iterable) and not isinstance(given, str)
            object.__setattr__(self, name, tuple(given) if several else (given,))
        whole = isinstance(self.inputs, Mapping | str) or hasattr(self.inputs, "shape")
        if not whole and (isinstance(self.inputs, Iterable) or hasattr(self.inputs, "__getitem__")):
            lasting = isinstance(self.inputs, Sequence)
            drawn = (item if lasting else _copied(item) for item in self.inputs)
            object.__setattr__(self, "inputs", tuple(drawn))
        if isinstance(self.inputs, list | tuple) and not self.inputs:
            raise DecomposeError("inputs holds no sample")
        if self.raw_layout not in (None, "model", "channels-last"):
            raise DecomposeError(f"raw_layout is model or channels-last, not {self.raw_layout!r}")
        if self.quantize is not None and self.quantize not in _QUANTIZE:
            raise DecomposeError(f"quantize is {' or '.join(_QUANTIZE)}, not {self.quantize!r}")
        if not isinstance(self.measure, bool | str):
            raise DecomposeError(f"measure is True or the name of a provider, not {self.measure!r}")
        if not (_is(self.max_error, numbers.Real) and self.max_error > 0):
            raise DecomposeError(f"max_error is a share above 0, like 0.1, not {self.max_error!r}")
        if self.save_target is not None and self.on is None:
            raise DecomposeError(
                "save_target holds what a toolchain shows: name one with on= (--on)"
            )
        for name in ("shapes", "constants"):
            given = getattr(self, name)
            every = name == "constants" and given is ...
            if given is not None and not every and not isinstance(given, Mapping):
                raise DecomposeError(f"{name} is a dict keyed by input name, not {given!r}")
        bounds = self.max_sizes or {}
        if not (isinstance(bounds, Mapping) and all(map(_is_bound, bounds.values()))):
            raise DecomposeError(
                f"max_sizes is a dict of whole numbers from 1 to {MAX_ENTRIES - 1:,}, by the names"
                f" of the model's dimensions, not {self.max_sizes!r}"
            )
        for name in ("output", "report", "overrides", "save_target", "weights"):
            if not isinstance(given := getattr(self, name), str | os.PathLike | None):
                raise DecomposeError(f"{name} is a path, not {given!r}")
        if self.new_rows and not bounds:
            raise DecomposeError(
                "new_rows needs max_sizes (--max-size), with a bound for the cache"
            )
        for name in ("max_detections", "max_candidates", "max_nodes", "max_bytes"):
            given, needed = getattr(self, name), name in ("max_nodes", "max_bytes")
            if not (_is(given, numbers.Integral) and given > 0) and (given is not None or needed):
                raise DecomposeError(f"{name} is a whole number from 1, not {given!r}")


def declared_for(call: str) -> list[dataclasses.Field[Any]]:
    return [f for f in dataclasses.fields(Options) if call in f.metadata.get("calls", ())]


def _is_bound(given: Any) -> bool:
    return _is(given, numbers.Integral) and 0 < given < MAX_ENTRIES


def _copied(sample: Any) -> Any:
    """A generator may fill one buffer again and again."""
    if isinstance(sample, Mapping):
        return {name: _copied(part) for name, part in sample.items()}
    if isinstance(sample, list | tuple):
        return list(map(_copied, sample))
    return sample.clone() if hasattr(sample, "clone") else copy.copy(sample)


def _is(given: object, kind: type) -> bool:
    return isinstance(given, kind) and not isinstance(given, bool)
