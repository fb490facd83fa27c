"""Operator names as people type them."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Collection, Iterable

from decompose.authoring import Pattern
from decompose.diagnostics import Unused
from decompose.errors import DecomposeError, unknown
from decompose.ir import schema
from decompose.ir.op_info import declared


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
    if "::" in wanted or _is_known(wanted):  # some plugins are exported with no domain
        return wanted
    error = unknown("operator", name, [*schema.standard_ops(), *known.values()])
    raise DecomposeError(f"{error} A custom one is written 'domain::{wanted}'.")


def removed(name: str, framework: str, listed: Collection[str]) -> str:
    """The operator that `without` names. One that nothing knows is likely a typo."""
    op = canonical(name, framework, listed)
    if op not in listed and not _is_known(op if framework == "onnx" else f"{framework}::{op}"):
        message = f"without removes nothing from the target: {unknown('operator', name, listed)}"
        warnings.warn(message, Unused, stacklevel=4)
    return op


def _is_known(op: str) -> bool:
    return op in schema.standard_ops() or any(op in pattern.ops for pattern in declared(Pattern))
