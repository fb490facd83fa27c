"""The result's inputs and outputs beside the original's, as data."""

from __future__ import annotations

import numpy as np

from decompose.ir.interface import COUNTED, Extent, Interface, Port
from decompose.ir.value import Value
from decompose.passes.state import Fitting

_MAX_STORED = 64  # elements of a constant


def record_interface(fitting: Fitting) -> None:
    """Only where the model is no longer called as it was."""
    changes, sizes = fitting.interface, fitting.interface.sizes
    constants = [value for value in changes.pinned if value.is_constant]
    added = [value for value in (sizes and sizes.input, changes.count, changes.proof) if value]
    if not (added or constants or changes.retyped) or (sizes and not fitting.padding.bounded):
        return
    before = {value.name: value for value in fitting.document.runnable().inputs}
    narrowed, names = {value.name for _, value in changes.retyped}, {v.name for v in added}

    def port(value: Value, is_input: bool) -> Port:
        name, own = value.name or "", before.get(value.name) if is_input else None
        shape = [dim if isinstance(dim, int) else None for dim in value.dims or ()]
        true: dict[int, Extent] = dict(enumerate([] if own and own.dims == () else shape))
        true |= dict.fromkeys(changes.counted.get(name, ()), COUNTED)
        true |= sizes.formulas(name) if sizes else {}
        kind = str(own.element if own else "float64" if name in narrowed else value.element)
        appends = sizes.appends.get(name) if sizes else None
        return Port(name, str(value.element), shape, kind, list(true.values()), appends)

    def ports(values: list[Value], is_input: bool) -> list[Port]:
        tensors = (value for value in values if value.element is not None)
        return [port(value, is_input) for value in tensors if value.name not in names]

    changes.record = Interface(
        ports(fitting.fed, True),
        ports(fitting.graph.outputs, False),
        sizes.input.name if sizes else None,
        sizes.spans() if sizes else {},
        sizes.conditions() if sizes else [],
        changes.count.name if changes.count else None,
        changes.proof.name if changes.proof else None,
        {value.name or "": _stored(value) for value in constants},
    )


def _stored(constant: Value) -> object:
    small = constant.dtype.kind in "biuf" and constant.value.size <= _MAX_STORED
    return constant.value.tolist() if small and np.isfinite(constant.value).all() else None
