"""Whatever `inputs=` was given, as dicts of arrays."""

from __future__ import annotations

import dataclasses
import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from decompose.errors import DecomposeError
from decompose.formats.sample_files import HOW_TO_PREPARE, Sample, SampleReader
from decompose.ir.value import Value
from decompose.options import Options
from decompose.runtime import samples


def with_samples(options: Options, inputs: Sequence[Value]) -> Options:
    """`inputs` are the model's. The files that were read are added to `reads`."""
    if (given := options.inputs) is None:
        return options
    shapes = {k: v for k, v in (options.shapes or {}).items() if isinstance(v, list | tuple)}
    sized = {v: tuple(shapes[v.name]) for v in inputs if v.name in shapes and not v.is_constant}
    inputs = [Value(v.element, sized[v], v.name) if v in sized else v for v in inputs]
    fixed = options.constants if isinstance(options.constants, Mapping) else {}
    live = [v.name or "" for v in inputs if not v.is_constant and v.name not in fixed]
    reader, found = SampleReader(inputs, live, options.raw_layout), []
    items: Sequence[Any] = given if isinstance(given, list | tuple) else [given]
    if len(live) > 1 and all(map(_is_array, items)):
        items = [items]
    for are_paths, group in itertools.groupby(items, _is_path):
        if are_paths:
            found += reader.read(list(map(os.fspath, group)))
        else:
            found += (sample for item in group for sample in _samples_of(item, reader))
    reads = (*options.reads, *reader.files)
    return dataclasses.replace(options, inputs=samples.listed(found, inputs), reads=reads)


def _samples_of(item: Any, reader: SampleReader) -> Iterator[Sample]:
    if isinstance(item, Mapping):
        files = {n: x for n, x in item.items() if _is_path(x) and _is_numeric(reader.inputs.get(n))}
        arrays = {name: _plain(x) for name, x in item.items() if name not in files}
        for read in reader.read([f"{name}={path}" for name, path in files.items()]) or [{}]:
            yield arrays | read
        return
    parts = list(item) if isinstance(item, list | tuple) else [item]
    nested = [isinstance(part, Mapping | list | tuple) for part in parts]
    if nested[1:] and nested[0] and not any(nested[1:]):
        yield from _samples_of(parts[0], reader)  # as Keras has them: the inputs, then labels
        return
    if any(hasattr(part, "getpixel") for part in parts):
        raise DecomposeError(f"inputs: {HOW_TO_PREPARE}")
    count, parts = len(reader.live), list(map(_plain, parts))
    if not parts or not all(map(_is_array, parts[:count])):
        raise DecomposeError(
            "a sample in inputs is a dict of arrays by input name, an array, a tuple of arrays or"
            f" a path, not {type(item).__name__}"
        )
    if not any(_may_be_fed(part, reader) for part in parts[count:]):  # such as labels
        parts = parts[:count]
    yield reader.by_position(parts, "a sample in inputs")


def _may_be_fed(part: Any, reader: SampleReader) -> bool:
    values = reader.inputs.values()
    return _is_array(part) and any(v.allows(np.shape(samples.rows_of(part, v)[0])) for v in values)


def _plain(item: Any) -> Any:
    """numpy takes no tensor of PyTorch's that has a gradient, a GPU or bfloat16."""
    if not hasattr(item, "detach"):
        return item
    tensor = item.detach().cpu()
    return np.asarray(tensor.float() if "bfloat16" in str(tensor.dtype) else tensor)


def _is_array(item: Any) -> bool:
    return hasattr(item, "shape")


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def _is_numeric(value: Value | None) -> bool:
    return value is not None and value.element is not None and value.element.kind != "O"
