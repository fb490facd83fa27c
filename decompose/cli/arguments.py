"""The flags that several commands share, and their meaning as Options."""

from __future__ import annotations

import argparse
import dataclasses
import os
import re
import runpy
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from decompose.authoring import Pattern
from decompose.cli import arrays
from decompose.cli.toolchains import add_toolchain, toolchain_of
from decompose.driver import Job
from decompose.errors import DecomposeError, gist
from decompose.files import expanded
from decompose.formats.base import Document
from decompose.formats.opening import open_model
from decompose.formats.sample_files import split_name
from decompose.formats.sample_sources import with_samples
from decompose.ir.op_info import flatten
from decompose.ir.value import constant_arrays
from decompose.options import Options, declared_for, progress_bar
from decompose.targets.target import Target


def add_options(parser: argparse.ArgumentParser, call: str) -> None:
    for field in declared_for(call):
        if field.name == "on":
            add_toolchain(parser)
        if not (words := field.metadata["flag"].split()):
            continue
        given = {"dest": field.name, "help": field.metadata["about"], **field.metadata["parsing"]}
        if words[-1].startswith("-"):
            given["action"] = "store_false" if field.default else "store_true"
        else:
            given |= {
                "metavar": words.pop(),
                "default": None if field.default == () else field.default,
            }
        parser.add_argument(*words, **given)
        if field.name == "inputs":
            arrays.take_several(parser, *words)
    about = "fix every input that has a default"
    parser.add_argument("--stored-constants", action="store_true", help=about)


def add_job(parser: argparse.ArgumentParser, call: str) -> None:
    add = parser.add_argument
    add("model")
    add("-t", "--target", required=True, help="a name from `decompose targets`, or a file")
    add("--without", action="append", metavar="OP,OP", help="take operators out of the target")
    add_options(parser, call)


def job_of(arguments: argparse.Namespace) -> Job:
    dropped = re.findall(r"[^\s,]+", ",".join(arguments.without or ()))
    target, model = Target.load(arguments.target).without(*dropped), open_model(arguments.model)
    return Job(model, target, options_of(arguments, model))


def options_of(arguments: argparse.Namespace, model: Document) -> Options:
    given, inputs = vars(arguments), model.runnable().inputs
    names = [value.name or "" for value in inputs if not value.is_constant]
    constants = {n: arrays.values(text) for n, text in _named(arguments.constants, names).items()}
    if arguments.stored_constants:
        constants = constant_arrays(inputs) | constants
    live = [name for name in names if name not in constants]
    shapes = {n: _shape(text) for n, text in _named(arguments.shapes, live).items()}
    read: dict[str, Any] = {
        "shapes": shapes,
        "max_sizes": _bounds(given.get("max_sizes") or ()),
        "constants": constants,
        "patterns": [item for path in given.get("patterns") or () for item in patterns_in(path)],
        "on": toolchain_of(arguments) if "on" in given else None,
        "progress": progress_bar,
        "reads": tuple(_files_named(arguments)),
    }
    plain = {field.name for field in dataclasses.fields(Options)} & given.keys()
    return with_samples(Options(**{name: given[name] for name in plain} | read), inputs)


def _files_named(arguments: argparse.Namespace) -> Iterator[Path]:
    for name in ("constants", "patterns"):
        for setting in vars(arguments).get(name) or ():
            paths = map(expanded, {setting, setting.rpartition("=")[2].strip()})
            yield from filter(os.path.isfile, paths)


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
        name, text = split_name(setting, inputs)
        if named.setdefault(name, text) != text:
            raise DecomposeError(f"the input {name!r} is given both as {named[name]} and as {text}")
    return named


def _bounds(settings: Sequence[str]) -> dict[str, int]:
    bounds: dict[str, int] = {}
    for name, _, text in (setting.rpartition("=") for setting in settings):
        if not (name.strip() and text.strip().isdecimal()):
            raise DecomposeError(
                f"a bound is written tokens=64, not {name}{'=' * bool(name)}{text}"
            )
        if bounds.setdefault(name.strip(), int(text)) != int(text):
            raise DecomposeError(f"the size {name.strip()!r} is given two bounds")
    return bounds


def _shape(text: str) -> list[int]:
    sizes = re.findall(r"[^\s,xX\N{MULTIPLICATION SIGN}]+", text.strip(" []()"))
    if not all(size.isdecimal() for size in sizes):
        raise DecomposeError(f"a shape is written 1,3,640,640 or 1x3x640x640, not {text}")
    return list(map(int, sizes))
