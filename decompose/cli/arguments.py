"""The flags that several commands share, and their meaning as Options."""

from __future__ import annotations

import argparse
import dataclasses
import re
import runpy
from pathlib import Path
from typing import Any

from decompose.authoring import Pattern
from decompose.cli import arrays
from decompose.errors import DecomposeError, gist
from decompose.formats.base import Document
from decompose.ir.conditions import MAX_BYTES, MAX_NODES
from decompose.ir.op_info import flatten
from decompose.ir.value import constant_arrays
from decompose.options import Options, progress_bar
from decompose.targets.target import Target


def add_interface(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--shape", action="append", metavar="INPUT=1,3,640,640", help="fix an input's sizes")
    add("--constant", action="append", metavar="INPUT=VALUES", help="numbers or a .npy file")
    add("--stored-constants", action="store_true", help="fix every input that has a default")
    add("--max-detections", type=int, metavar="K", help="give outputs K rows and a count")
    add("--max-candidates", type=int, metavar="M", help="run NMS on the best M boxes")


def add_planning(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model")
    add("-t", "--target", required=True, help="a name from `decompose targets`, or a file")
    add("--without", action="append", metavar="OP,OP", help="take operators out of the target")
    add_interface(parser)
    add("--approximate", action="store_true", help="allow patterns looser than rounding")
    add("--patterns", action="append", metavar="FILE.py", help="run this file for its patterns")
    add("--keep", action="append", metavar="NAME", help="leave this node or operator as it is")
    add("--max-nodes", type=int, default=MAX_NODES, metavar="N", help="in one replacement")
    add("--max-bytes", type=int, default=MAX_BYTES, metavar="N", help="of one new tensor")


def add_rewriting(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--partial", action="store_true", help="leave what cannot be lowered")
    add("--no-verify", dest="verify", action="store_false", help="skip the check")
    about = "pick among patterns by timing them, on the CPU or on this provider"
    add("--measure", nargs="?", const=True, default=False, metavar="PROVIDER", help=about)


def add_samples(parser: argparse.ArgumentParser) -> None:
    about = (
        "real samples: .npz, [INPUT=].npy, a folder of them or of ONNX test data, a .txt of .raw"
    )
    parser.add_argument("--inputs", action="append", metavar="FILE", help=about)
    parser.add_argument("--raw-layout", choices=arrays.LAYOUTS, help="of the axes in .raw files")
    arrays.take_several(parser, "--inputs")


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="FILE", help="also write a report: .html or .json")


def target_of(arguments: argparse.Namespace) -> Target:
    dropped = re.findall(r"[^\s,]+", ",".join(arguments.without or ()))
    return Target.load(arguments.target).without(*dropped)


def options_of(arguments: argparse.Namespace, model: Document) -> Options:
    given = vars(arguments)
    names = [value.name or "" for value in model.runnable().inputs if not value.is_constant]
    constants = {n: arrays.values(text) for n, text in _named(arguments.constant, names).items()}
    if arguments.stored_constants:
        constants = constant_arrays(model.runnable().inputs) | constants
    live = [name for name in names if name not in constants]
    shapes = {n: _shape(text) for n, text in _named(arguments.shape, live).items()}
    reader = arrays.SampleReader(model.runnable().inputs, shapes, live, given.get("raw_layout"))
    read: dict[str, Any] = {
        "shapes": shapes,
        "constants": constants,
        "inputs": reader.read(given.get("inputs") or ()) or None,
        "patterns": [item for path in given.get("patterns") or () for item in patterns_in(path)],
        "progress": progress_bar,
    }
    plain = {field.name for field in dataclasses.fields(Options)} & given.keys()
    return Options(**{name: given[name] for name in plain} | read)


def patterns_in(path: str) -> list[Pattern]:
    if not Path(path).is_file():
        raise DecomposeError(f"there is no pattern file {path}")
    try:
        defined = flatten(runpy.run_path(path).values())
    except Exception as error:
        raise DecomposeError(f"{path} raised {type(error).__name__}: {gist(error)}") from error
    if not (found := [item for item in defined if isinstance(item, Pattern)]):
        raise DecomposeError(f"{path} has no function decorated with @decompose.pattern")
    return found


def _named(settings: list[str] | None, inputs: list[str]) -> dict[str, str]:
    named: dict[str, str] = {}
    for setting in settings or ():
        name, text = arrays.split_name(setting, inputs)
        if named.setdefault(name, text) != text:
            raise DecomposeError(f"the input {name!r} is given both as {named[name]} and as {text}")
    return named


def _shape(text: str) -> list[int]:
    sizes = re.findall(r"[^\s,xX\N{MULTIPLICATION SIGN}]+", text.strip(" []()"))
    if not all(size.isdecimal() for size in sizes):
        raise DecomposeError(f"a shape is written 1,3,640,640 or 1x3x640x640, not {text}")
    return list(map(int, sizes))
