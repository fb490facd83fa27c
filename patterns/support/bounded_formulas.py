"""Small tensors that follow from the inputs' sizes alone, each element as a table."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence

import numpy as np

from decompose.analysis import symbols
from decompose.analysis.folding import evaluate
from decompose.errors import DecomposeError
from decompose.ir.bounded import Size, table_of
from decompose.ir.domain import Table, fit_together
from decompose.ir.node import Node, attributes_key
from decompose.ir.op_info import Trait, has
from decompose.ir.padder import Padder, fixed, replace_input
from decompose.ir.value import Value
from decompose.patterns.support import bounded_sizes as sizes

_REDUCTIONS = {"ReduceProd": "Mul", "ReduceSum": "Add", "ReduceMin": "Min", "ReduceMax": "Max"}


def tables_in(padder: Padder, value: Value) -> list[Table] | None:
    """One for each element."""
    if value in padder.formulas:
        return padder.formulas[value]
    if value.element is None or (entries := symbols.entries_of(value)) is None:
        return None
    if value.is_constant:
        return list(map(np.asarray, value.value.ravel()))
    tables = [table_of(entry) for entry in entries.flat if isinstance(entry, Size)]
    known = [table for table in tables if table is not None]
    return known if len(known) == entries.size else None


def follow(padder: Padder, node: Node) -> bool:
    """Note the tables of its result. True if those are sizes or constants, and it is emitted."""
    results = node.results
    if len(results) != 1 or symbols.entries_of(result := results[0]) is None or result.is_constant:
        return False
    given = [tables_in(padder, value) for value in node.operands]
    known = [tables for tables in given if tables is not None]
    if len(known) < len(given) or not fit_together(*(t for tables in known for t in tables)):
        return False
    found = None
    with contextlib.suppress(DecomposeError):
        found = _computed(padder, node, known)
    if not found:
        return False
    padder.formulas[result] = found
    if not any(table.ndim for table in found):
        constant = Value.of(np.array(found, result.dtype).reshape(result.shape))
        padder.append(Node("Identity", [constant], [result.learn(constant)]))
        return True
    if result.dtype.kind != "i" or (result.entries is not None and None not in result.entries):
        return False
    if not all(t.ndim == 0 or padder.domain.always((t >= 0) & (t < 2**30)) for t in found):
        return False
    return give(padder, result, _sum_of(padder, node) or [sizes.sized(padder, t) for t in found])


def give(padder: Padder, result: Value, found: Sequence[Size | None]) -> bool:
    """Make these the entries of `result`."""
    if None in found:
        return False
    capacities = np.array(fixed(found), result.dtype).reshape(result.shape)
    padder.append(Node("Identity", [Value.of(capacities)], [result]))
    symbols.record(result, np.array(found, object).reshape(result.shape))
    return True


def read_as_sizes(padder: Padder, node: Node, position: int) -> None:
    """The node fails on a negative element of this input, so the others are its entries."""
    value = node.inputs[position]
    if value not in padder.formulas or (value.entries is not None and None not in value.entries):
        return
    for table in (table for table in padder.formulas[value] if table.ndim):
        padder.domain.restrict(table >= 0, "its sizes must not be negative")
    found = [sizes.sized(padder, table) for table in padder.formulas[value]]
    give(padder, shape := Value(value.element, value.dims), found)
    replace_input(node, position, shape)


def _sum_of(padder: Padder, node: Node) -> list[Size] | None:
    """A cache and its new rows will lie end to end, and what is built on their sum should too."""
    parts = [value.bounded_entries for value in node.operands]
    if node.op != "Add" or node.results[0].known_elements > 1 or not all(parts):
        return None
    return [sizes.joined(padder, sorted((rows for (rows,) in parts), key=lambda r: -r.capacity))]


def _computed(padder: Padder, node: Node, given: list[list[Table]]) -> list[Table] | None:
    if has(node.op, Trait.ELEMENTWISE) and has(node.op, Trait.FOLDS):
        numbered = (np.arange(v.known_elements).reshape(v.shape) for v in node.operands)
        places = zip(*(array.flat for array in np.broadcast_arrays(*numbered)))
        return [_applied(padder, node, [t[i] for t, i in zip(given, at)]) for at in places]
    if node.op in _REDUCTIONS and node.results[0].known_elements == 1 and given[0]:
        pair = Node(_REDUCTIONS[node.op], [node.operands[0]] * 2, node.outputs)
        return [functools.reduce(lambda *both: _applied(padder, pair, both), given[0])]
    if has(node.op, Trait.MOVES) and has(node.op, Trait.FOLDS):
        moved = symbols.moved(node, functools.partial(tables_in, padder))
        return moved[0][1] if moved else None
    return None


def _applied(padder: Padder, node: Node, tables: Sequence[Table]) -> Table:
    def compute() -> tuple[Table, Sequence[Table]]:
        typed = (table.astype(v.dtype, copy=False) for table, v in zip(tables, node.operands))
        arrays = [None if value is None else next(typed) for value in node.inputs]
        with np.errstate(all="ignore"):
            return padder.domain.simplest(evaluate(node, arrays)[0]), tables  # their ids stay taken

    each = tuple(id(table) if table.ndim else table.item() for table in tables)
    types = tuple(None if value is None else str(value.element) for value in node.inputs)
    return padder.derive((node.op, attributes_key(node.attributes), each, types), compute)[0]
