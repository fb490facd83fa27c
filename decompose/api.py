"""The public functions. docs/reference.md describes every argument."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from decompose import driver
from decompose.diagnostics import DecomposeWarning
from decompose.files import PathLike
from decompose.formats.opening import open_model
from decompose.formats.sample_sources import with_samples
from decompose.options import Options, declared_for, progress_bar
from decompose.report.records import Comparison
from decompose.report.report import Report
from decompose.targets.target import Target
from decompose.tools.split.chain import Chain
from decompose.verify.comparing import compare_models

if TYPE_CHECKING:
    from decompose.tools.bench.benching import Benchmark

TargetLike = Target | str | os.PathLike[str] | Iterable[str]
Given = ParamSpec("Given")
First = TypeVar("First")
Second = TypeVar("Second")
Result = TypeVar("Result")


def _taking(
    _types: Callable[Given, Options], required: str = ""
) -> Callable[
    [Callable[[First, Second, Options], Result]],
    Callable[Concatenate[First, Second, Given], Result],
]:
    """In place of `options`, a function gets the keyword arguments that are declared for it."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        own, fields = inspect.signature(function), declared_for(function.__name__)
        keywords = [
            inspect.Parameter(f.name, inspect.Parameter.KEYWORD_ONLY, default=f.default)
            for f in fields
        ]
        keywords = [k.replace(default=k.empty) if k.name == required else k for k in keywords]
        signature = own.replace(parameters=[*list(own.parameters.values())[:2], *keywords])

        @functools.wraps(function)
        def called(*arguments: Any, **given: Any) -> Result:
            bound = signature.bind(*arguments, **given)
            return function(*bound.args, Options(**bound.kwargs, progress=progress_bar))

        listed = "\n".join(f"{f.name}: {f.metadata['about']}" for f in fields)
        called.__doc__ = f"{inspect.getdoc(function)}\n\n{listed}"
        vars(called)["__signature__"] = signature
        return called

    return decorate


@_taking(Options)
def rewrite(model: Any, target: TargetLike, options: Options) -> Any:
    """A model that uses only what `target` accepts and computes what `model` does.

    Returns the kind of object given, or the loaded model for a path; `model` is never changed.
    Raises UnsupportedError with every blocker, or VerificationError if the result is wrong.
    """
    result, report = driver.rewrite(driver.Job(open_model(model), target, options, _warn))
    return (result.unwrap(), report) if options.return_report else result.unwrap()


@_taking(Options)
def analyze(model: Any, target: TargetLike, options: Options) -> Report:
    """What `rewrite` would replace and what blocks it, with no check and no model written."""
    return driver.analyze(driver.Job(open_model(model), target, options))


@_taking(Options, required="output")
def split(model: Any, target: TargetLike, options: Options) -> Chain:
    """Write `model` to the folder `output` as parts that fit `target` and parts for the CPU.

    What is blocked or in `keep` runs on the CPU.
    """
    from decompose.tools.split import splitter

    return splitter.split(driver.Job(open_model(model), target, options, _warn))[0]


@_taking(Options)
def compare(original: Any, other: Any, options: Options) -> Comparison:
    """Check that two models compute the same thing, or raise VerificationError.

    Give `constants`, `max_detections` and `max_candidates` as they were given to `rewrite`.
    """
    first, second = open_model(original), open_model(other)
    found = compare_models(first, second, with_samples(options, first.runnable().inputs))
    driver.warn(found.diagnostics, options, _warn)
    return found


def bench(
    model: Any, target: TargetLike, *, plot: PathLike | None = None, **arguments: Any
) -> Benchmark:
    """Rewrite `model`, and time it and each replaced operator, before and after.

    It takes `provider`, `threads`, `optimisation`, `clock`, `warmup`, `runs` and `seconds`, and
    the arguments of `rewrite` that write nothing. With `on`, a vendor's compiler estimates instead.
    """
    from decompose.runtime.timing import Setup
    from decompose.tools.bench import benching

    timing = {
        f.name: arguments.pop(f.name) for f in dataclasses.fields(Setup) if f.name in arguments
    }
    for name in arguments.keys() - {field.name for field in declared_for("bench")}:
        raise TypeError(f"bench() got an unexpected keyword argument {name!r}")
    job = driver.Job(open_model(model), target, Options(**arguments, progress=progress_bar), _warn)
    return benching.bench(job, Setup(**timing), plot)


def _warn(diagnostic: DecomposeWarning) -> None:
    """At the caller's line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("decompose."):
        frame, level = frame.f_back, level + 1
    warnings.warn(diagnostic, stacklevel=level)
