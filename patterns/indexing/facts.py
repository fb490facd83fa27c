"""What the engine may assume about this family's operators."""

from __future__ import annotations

import numpy as np

from decompose.ir.node import Node
from decompose.ir.op_info import Trait, op_info
from decompose.ir.value import elements_in
from decompose.patterns.control import sequences
from decompose.patterns.indexing import bounded, bounded_filters, bounded_lookups, bounded_shapes
from decompose.patterns.support import (
    axis_rules,
    bound_rules,
    interval_rules,
    shape_rules,
    size_faults,
)
from decompose.patterns.support.facts import (
    ALL,
    FIRST,
    moving,
    view,
)

_EXACT, _FOLDS = Trait.EXACT, Trait.FOLDS
_PICKS = Trait.SELECTS | Trait.READS_PART


def _lookups(node: Node) -> int:
    data, indices = node.operands
    return elements_in((data.dims or ())[: node.attributes.get("axis", 0)]) * elements_in(
        indices.dims
    )


def _gather_elements(x: np.ndarray, indices: np.ndarray, axis: int) -> np.ndarray:
    spans = [slice(size) for size in indices.shape]
    spans[axis] = slice(None)
    return np.take_along_axis(x[tuple(spans)], indices, axis)


def _its_axis(node: Node) -> list[int]:
    return [node.attributes["axis"]]


def _tuple_axes(node: Node) -> range:
    first = node.attributes.get("batch_dims", 0)
    return range(first, first + node.operands[1].size(-1))


def _gather_tuples(data: np.ndarray, indices: np.ndarray, batch_dims: int) -> np.ndarray:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return data[(*batches, *np.moveaxis(indices, -1, 0))]


VIEWS = (
    view("Identity", dissolve=sequences.hand_on),
    view("Flatten", bounded=bounded_shapes.flatten),
    view(
        "Reshape",
        shape_input=1,
        refine=shape_rules.reshaped,
        bounded=bounded_shapes.reshape,
        why_unrunnable=size_faults.reshaped,
    ),
    view("Squeeze", bounded=bounded_shapes.name_squeezed_axes),
    view("Unsqueeze", fold=lambda data, axes: np.expand_dims(data, axes.ravel().tolist())),
)
MOVES = (
    moving("Transpose", _FOLDS, axes=axis_rules.transposed),
    moving("Tile", _FOLDS, axes=axis_rules.tiled, bounded=bounded_shapes.tile),
    moving("Split", _FOLDS, axes=axis_rules.beside_its_axis, bounded=bounded.split_rows),
    moving(
        "Expand",
        _FOLDS,
        axes=axis_rules.expanded,
        shape_input=1,
        refine=shape_rules.filled,
        bounded=bounded_shapes.fill,
    ),
    moving(
        "Concat",
        _FOLDS,
        copies=ALL,
        axes=axis_rules.joined,
        fold=lambda *parts, axis: np.concatenate(parts, axis),
        bounded=bounded.join_rows,
    ),
    moving(
        "Slice",
        _FOLDS | _PICKS,
        axes=axis_rules.sliced,
        refine=shape_rules.sliced,
        bounded=bounded.slice_rows,
    ),
    moving(
        "Gather",
        _FOLDS | _PICKS | Trait.KEEPS_EMPTY,
        axes=axis_rules.gathered,
        fold=lambda data, indices, axis: np.take(data, indices, axis),
        lookups=_lookups,
        why_unrunnable=size_faults.gathered,
        indexed_axes=_its_axis,
        bounded=bounded_lookups.gather,
    ),
    moving(
        "GatherElements",
        _PICKS | _FOLDS,
        fold=_gather_elements,
        indexed_axes=_its_axis,
        bounded=bounded_lookups.gather_elements,
    ),
    moving(
        "GatherND",
        _PICKS,
        fold=_gather_tuples,
        indexed_axes=_tuple_axes,
        bounded=bounded_lookups.gather_tuples,
    ),
    moving("ReverseSequence"),
    op_info(
        "Pad",
        _EXACT,
        axes=axis_rules.padded,
        interval=interval_rules.padded,
        bounded=bounded.pad_rows,
    ),
    op_info(
        "ScatterElements", _EXACT, indexed_axes=_its_axis, bounded=bounded_lookups.scatter_elements
    ),
    op_info("ScatterND", _EXACT, indexed_axes=_tuple_axes, bounded=bounded_lookups.scatter_tuples),
    op_info("Trilu", _EXACT, bounded=bounded.keep_triangle),
    op_info("CenterCropPad Scatter", _EXACT),
)
SHAPES = (
    op_info(
        "Shape",
        Trait.READS_SHAPE | Trait.READS_PART,
        refine=shape_rules.read_shape,
        bounds=bound_rules.size,
        bounded=bounded_shapes.measure,
    ),
    op_info(
        "Size",
        Trait.READS_SHAPE,
        refine=shape_rules.read_shape,
        bounded=bounded_shapes.count_elements,
    ),
    op_info(
        "ConstantOfShape",
        _FOLDS,
        shape_input=0,
        interval=interval_rules.filled,
        refine=shape_rules.filled,
        bounded=bounded_shapes.fill,
    ),
    op_info("Range", _EXACT | _FOLDS | Trait.JUMPS, shape_input=1, bounded=bounded_shapes.count_up),
    op_info("OneHot", _EXACT | Trait.JUMPS, axes=axis_rules.one_hot),
)
ORDERS = (
    op_info(
        "ArgMax ArgMin",
        Trait.RANKS | _FOLDS,
        axes=axis_rules.searched,
        bounds=bound_rules.position,
        bounded=bounded_filters.find_extreme,
    ),
    op_info(
        "TopK",
        _EXACT | Trait.RANKS,
        copies=FIRST,
        shape_input=1,
        axes=axis_rules.beside_its_axis,
        bounds=bound_rules.ranked,
        bounded=bounded_filters.rank_rows,
    ),
)
FILTERS = (
    op_info(
        "NonZero",
        _EXACT | Trait.JUMPS | Trait.FILTERS,
        bounds=bound_rules.size,
        bounded=bounded_filters.find_nonzero,
    ),
    moving("Compress", Trait.SELECTS | Trait.FILTERS),
    op_info("Unique", _EXACT | Trait.JUMPS, bounded=bounded_filters.find_unique),
)
