"""A small graph as plain data, and its drawing as SVG."""

from __future__ import annotations

import dataclasses
from html import escape

from decompose.ir.node import Graph
from decompose.ir.schema import parts, shown

MAX_DRAWN_NODES = 24
_BOX_HEIGHT, _ROW, _GAP, _LETTER, _LANE = 22, 38, 14, 7.3, 9


@dataclasses.dataclass(frozen=True)
class Box:
    """An input tensor, which has no sources, or a node. `sources` are positions in the sketch."""

    label: str
    sources: tuple[int, ...]


def sketch(graph: Graph) -> tuple[Box, ...] | None:
    """Constants are left out. None for a graph too large to take in."""
    if len(graph.nodes) > MAX_DRAWN_NODES:
        return None
    inputs = [value for value in graph.inputs if not value.is_constant]
    boxes, made_by = (
        [Box(repr(value), ()) for value in inputs],
        {v: i for i, v in enumerate(inputs)},
    )
    for node in graph.nodes:
        sources = dict.fromkeys(made_by[value] for value in node.operands if value in made_by)
        made_by |= dict.fromkeys(node.results, len(boxes))
        boxes.append(Box(parts(shown(node.op))[1], tuple(sources)))
    return tuple(boxes)


def svg(boxes: tuple[Box, ...]) -> str:
    """Top to bottom. An edge that skips a row goes round the right side."""
    depths: list[int] = []
    for box in boxes:
        depths.append(1 + max((depths[source] for source in box.sources), default=-1))
    widths = [len(box.label) * _LETTER + 16 for box in boxes]
    rows: dict[int, float] = {}
    lefts = []
    for depth, width in zip(depths, widths):
        lefts.append(rows.get(depth, 0))
        rows[depth] = lefts[-1] + width + _GAP
    widest = max(rows.values(), default=0)
    centres = [x + w / 2 + (widest - rows[d]) / 2 + 1 for x, w, d in zip(lefts, widths, depths)]
    edges, lane = [], widest
    for index, box in enumerate(boxes):
        for source in box.sources:
            x, y = centres[source], depths[source] * _ROW + _BOX_HEIGHT + 1
            to_x, to_y = centres[index], depths[index] * _ROW + 1
            lane += _LANE * (skips := depths[index] - depths[source] > 1)
            detour = f"L{lane:.0f} {y + 8}V{to_y - 8}" if skips else ""
            edges.append(f'<path d="M{x:.0f} {y}{detour}L{to_x:.0f} {to_y}"/>')
    shapes = [
        f'<rect class="{"node" if box.sources else "tensor"}" x="{x - width / 2:.0f}"'
        f' y="{depth * _ROW + 1}" width="{width:.0f}" height="{_BOX_HEIGHT}" rx="5"/>'
        f'<text x="{x:.0f}" y="{depth * _ROW + 16}">{escape(box.label)}</text>'
        for box, x, width, depth in zip(boxes, centres, widths, depths)
    ]
    size = f'width="{lane + 2:.0f}" height="{max(depths, default=0) * _ROW + _BOX_HEIGHT + 2}"'
    return f'<svg {size} role="img">{"".join(edges + shapes)}</svg>'
