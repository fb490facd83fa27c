"""Grouped horizontal bars as SVG."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#999999")
_WIDTH, _LEFT, _LONGEST, _TOP, _BAR, _GAP = 780, 270, 440, 74, 14, 10


class Bar(NamedTuple):
    series: str
    length: float
    label: str
    spread: tuple[float, float] | None = None


def bar_chart(
    title: str, subtitle: str, groups: Sequence[tuple[str, Sequence[Bar]]], cap: float | None = None
) -> str:
    """A bar longer than `cap` is cut there, and its label says so."""
    bars = [bar for _, group in groups for bar in group]
    reach = max((bar.spread[1] if bar.spread else bar.length for bar in bars), default=0) or 1
    reach = min(reach, cap or reach)
    colours = dict(zip(dict.fromkeys(bar.series for bar in bars), _COLOURS))
    parts = [_text(12, 22, title, 'font-size="15" font-weight="bold"'), _text(12, 40, subtitle)]
    x = 12
    for series, colour in colours.items():
        parts += [_box(x, 51, 10, 10, colour), _text(x + 14, 60, series)]
        x += 34 + 7 * len(series)
    y = _TOP
    for name, group in groups:
        height = _BAR * max(len(group), 1)
        parts.append(_text(_LEFT - 8, y + height / 2 + 3, name, 'text-anchor="end"'))
        for index, bar in enumerate(group):
            parts += _bar(bar, y + index * _BAR, reach, colours[bar.series])
        y += height + _GAP
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}"'
        f' font-family="sans-serif" font-size="12">{_box(0, 0, _WIDTH, y, "white")}\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _bar(bar: Bar, y: float, reach: float, colour: str) -> Iterator[str]:
    length, low, high = (
        min(value / reach, 1) * _LONGEST
        for value in (bar.length, *(bar.spread or (bar.length, bar.length)))
    )
    yield _box(_LEFT, y, length, _BAR - 2, colour)
    if high > low:
        yield _box(_LEFT + low, y + _BAR / 2 - 1.5, high - low, 1, "black")
    yield _text(_LEFT + high + 5, y + _BAR - 4, bar.label + " (cut)" * (bar.length > reach))


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(words)}</text>'
