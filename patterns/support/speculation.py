"""Whether nodes may run on values that their condition was there to keep from them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from decompose.authoring import Builder, Graph, Remedy, Tensor, bounds_of, dtypes
from decompose.ir.op_info import Trait, has

# Their first input is only data. Any other integer that is computed may be an index or a size.
_TAKE_ANY_DATA = frozenset(
    """ArgMax ArgMin CumSum Expand Flatten GatherElements GatherND OneHot Pad ReduceMax ReduceMean
    ReduceMin ReduceProd ReduceSum Reshape Shape Size Slice Split Squeeze Tile TopK Transpose Trilu
    Unsqueeze""".split()  # noqa: SIM905
)
_TAKE_ANY_SHAPE = frozenset(("Shape", "Size", "Transpose", "Unsqueeze"))
_FAIL_ON_SHAPES_ALONE = frozenset(
    (
        "BatchToSpaceND",
        "DepthToSpace",
        "ExtractImagePatches",
        "LRN",
        "SpaceToBatchND",
        "SpaceToDepth",
    )
)


def require_harmless(b: Builder, results: Sequence[Tensor], where: str) -> None:
    """Refuse unless no input can make the nodes behind `results` fail, or never end."""
    for node in _parts(b, b.finish([], results)):
        danger = f"{node.op} in {where} could fail if it ran whatever the condition"
        b.require(_takes_its_values(node), danger)
        b.require(_takes_its_shapes(node), f"{danger}: its shapes are not fixed", Remedy.SHAPES)


def _parts(b: Builder, graph: Graph) -> Iterator[Any]:
    """TensorFlow's operators by their definitions. Its lists are gone before anything runs."""
    for node in graph.walk():
        if not node.op.startswith("tensorflow"):
            yield node
        elif definition := b.definition(node):
            yield from _parts(b, definition)
        elif node.op.rpartition(":")[2] in _FAIL_ON_SHAPES_ALONE and node.operands[0].is_static:
            continue
        elif "TensorList" not in node.op and "TensorArray" not in node.op:
            yield node


def same_shape(first: Tensor, second: Tensor) -> bool:
    return first.dims is not None and first.dims == second.dims and None not in first.dims


def _takes_its_values(node: Any) -> bool:
    if node.op == "Loop" or "::" in node.op or any(x.element is None for x in node.operands):
        return False
    if node.op in ("Div", "Mod") and not dtypes.is_float(node.inputs[1].element):
        divisor = node.inputs[1]
        low, _ = bounds_of(divisor) or (0, 0)
        return low > 0 or (divisor.is_constant and not {0, -1} & set(divisor.value.flat))
    if node.op == "Gather":
        data, indices = node.inputs
        size = data.dims[node.attributes["axis"]] if data.dims else None
        low, high = bounds_of(indices) or (0, 0)
        return isinstance(size, int) and -size <= low and high < size
    if has(node.op, Trait.ELEMENTWISE) or node.op in ("Concat", "If", "MatMul", "Scan"):
        return True
    steering = node.operands[node.op in _TAKE_ANY_DATA :]
    return all(x.is_constant or x.dtype.kind not in "iu" for x in steering)


def _takes_its_shapes(node: Any) -> bool:
    if node.op == "If" or all(x.is_static for x in (*node.operands, *node.results)):
        return True
    if any(x.dims is None for x in (*node.operands, *node.results)):
        return False
    if node.op == "MatMul":
        x, weights = node.inputs
        return weights.is_static and weights.rank <= 2 and isinstance(x.dims[-1], int)
    if not has(node.op, Trait.ELEMENTWISE):
        return node.op in _TAKE_ANY_SHAPE
    for axis in range(-node.results[0].rank, 0):
        sizes = [x.dims[axis] for x in dict.fromkeys(node.operands) if x.rank >= -axis]
        stretched = [size for size in sizes if size != 1]
        if len(stretched) > 1 and (len(set(stretched)) > 1 or None in stretched):
            return False
    return True
