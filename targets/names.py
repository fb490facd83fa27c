"""Operator names as people type them."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Collection, Iterable

from decompose.errors import DecomposeError, DecomposeWarning, unknown
from decompose.ir import schema


@functools.cache
def standard_names() -> dict[str, str]:
    """By lower case, with and without the domain."""
    ops = sorted(schema.standard_ops())
    return {schema.parts(op)[1].lower(): op for op in ops} | {op.lower(): op for op in ops}


def canonical(name: str, framework: str = "onnx", listed: Iterable[str] = ()) -> str:
    """The operator that `name` means. `listed` are names that the target already has."""
    if not isinstance(name, str):
        raise DecomposeError(f"an operator's name is a string, not {name!r}")
    known = {op.lower(): op for op in listed}
    wanted = name.strip().removeprefix("ai.onnx::")
    if op := known.get(wanted.lower()):
        return op
    if framework != "onnx":
        return wanted
    if op := standard_names().get(wanted.lower()):
        return op
    if "::" in wanted:
        return wanted
    error = unknown("operator", name, [*schema.standard_ops(), *known.values()])
    raise DecomposeError(f"{error} A custom one is written 'domain::{wanted}'.")


def removed(name: str, framework: str, listed: Collection[str]) -> str:
    """The operator that `without` names. Outside ONNX's standard, only the list shows a typo."""
    op = canonical(name, framework, listed)
    if op not in listed and (framework != "onnx" or op not in schema.standard_ops()):
        message = f"without removes nothing from the target: {unknown('operator', name, listed)}"
        warnings.warn(message, DecomposeWarning, stacklevel=4)
    return op
