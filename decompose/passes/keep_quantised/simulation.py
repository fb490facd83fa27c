"""Running a plan in numpy, as it is or with its tensors rounded to their codes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from decompose.analysis import folding
from decompose.errors import DecomposeError, Refusal
from decompose.ir.node import Graph, Node
from decompose.ir.op_info import info_of
from decompose.ir.quantisation import QuantParams
from decompose.ir.value import Value

Arrays = dict[Value, np.ndarray]
Scales = dict[Value, QuantParams]
OPEN_SIZE = 8
_MOST_WORK, _PRODUCTS_PER_ELEMENT = 1 << 27, 64  # in elements; a run then takes about a second


def require_small(graph: Graph) -> None:
    counts = (info.products(node) for node in graph.nodes if (info := info_of(node.op)).products)
    elements = sum(value.known_elements for node in graph.nodes for value in node.results)
    if elements + sum(counts) / _PRODUCTS_PER_ELEMENT > _MOST_WORK:
        raise Refusal("its replacement is too large to be tried in integers")


def run(graph: Graph, feeds: Arrays, scales: Mapping[Value, QuantParams]) -> Arrays:
    arrays: Arrays = {}

    def store(value: Value, array: np.ndarray) -> None:
        arrays[value] = scales[value].snap(array) if value in scales else array

    for value, array in feeds.items():
        store(value, array)
    for node in graph.nodes:
        for value in node.operands:
            if value not in arrays:
                store(value, value.value)
        results = evaluate(node, [None if v is None else arrays[v] for v in node.inputs])
        for value, array in zip(node.results, results):
            store(value, array)
    return arrays


def evaluate(node: Node, arrays: Sequence[np.ndarray | None]) -> list[np.ndarray]:
    try:
        return folding.evaluate(node, arrays)
    except DecomposeError as error:
        raise Refusal(f"its ranges cannot be worked out ({error})") from error


def shape_of(value: Value, open_size: int = OPEN_SIZE) -> tuple[int, ...]:
    dims = [(value.dims or ())[axis] for axis in range(value.rank)]
    return tuple(dim if isinstance(dim, int) else open_size for dim in dims)
