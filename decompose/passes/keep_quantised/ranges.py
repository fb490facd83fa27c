"""The ranges of a model's tensors on the caller's samples."""

from __future__ import annotations

from collections.abc import Collection

from decompose.errors import DecomposeError
from decompose.formats.base import Document
from decompose.ir.quantisation import Range
from decompose.ir.value import Value, constant_arrays
from decompose.options import Options
from decompose.runtime import samples
from decompose.runtime.session import RunFailure


def observed_ranges(
    document: Document, options: Options, pinned: list[Value], tensors: Collection[str]
) -> dict[str, Range]:
    if options.inputs is None:
        return {}
    model = document.runnable()
    constants = constant_arrays(pinned)
    live = [value for value in model.inputs if value.name not in constants]
    ranges: dict[str, Range] = {}
    for feeds in samples.given(options.inputs, live, constants):
        try:
            found = model.capture(tensors, feeds | constants)
        except RunFailure as failure:
            raise DecomposeError(f"the original model fails on a sample: {failure}") from failure
        for name in tensors:
            low, high = ranges.get(name, (0.0, 0.0))
            ranges[name] = float(found[name].min(initial=low)), float(found[name].max(initial=high))
    return ranges
