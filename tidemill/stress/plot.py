"""Nodes and jobs over time as SVG, which needs no plotting library."""

import itertools
import math
from collections.abc import Sequence
from html import escape

from tidemill.config.text import printable
from tidemill.stress.verdict import Record

_LEFT, _RIGHT, _HEIGHT = 60, 770, 160
_BLUE, _ORANGE, _GREEN = "#0072b2", "#e69f00", "#009e73"

_Line = tuple[str, str, Sequence[int]]  # Label, colour and values.


def draw(record: Record, title: str) -> str:
    times = [sample.seconds for sample in record.samples]
    nodes: list[_Line] = [
        ("nodes", _BLUE, [sample.nodes for sample in record.samples]),
        ("of which allocated", _ORANGE, [sample.allocated for sample in record.samples]),
    ]
    jobs: _Line = ("jobs completed", _GREEN, [sample.completed for sample in record.samples])
    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 510" width="800" height="510" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="800" height="510" fill="white"/>',
        _text(_LEFT, 26, title, 'font-weight="bold"'),
        *_panel(230, times, nodes, max(record.plan.nodes, record.peak_nodes)),
        *_panel(460, times, [jobs], record.expected),
        _text((_LEFT + _RIGHT) / 2, 500, "seconds", 'text-anchor="middle"'),
    ]
    return "\n".join([*parts, "</svg>\n"])


def _panel(bottom: int, times: Sequence[float], lines: Sequence[_Line], most: int) -> list[str]:
    span = max([1.0, *times])

    def x(seconds: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * seconds / span, 1)

    def y(value: int) -> float:
        return round(bottom - _HEIGHT * value / max(1, most), 1)

    parts = []
    for value in sorted({0, most // 2, most}):
        parts.append(f'<path d="M{_LEFT} {y(value)}H{_RIGHT}" stroke="#ddd"/>')
        parts.append(_text(_LEFT - 8, y(value) + 4, f"{value:,}", 'text-anchor="end"'))
    steps = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    for tick in range(0, math.floor(span) + 1, next(step for step in steps if span / step <= 10)):
        parts.append(_text(x(tick), bottom + 20, str(tick), 'text-anchor="middle"'))
    for index, (label, colour, values) in enumerate(lines):
        path = "".join(f"H{x(when)}V{y(value)}" for when, value in zip(times, values, strict=True))
        style = f'fill="none" stroke="{colour}" stroke-width="{4 - 2 * index}"'
        parts.append(f'<path d="M{_LEFT} {bottom}{path}" {style}/>')
        parts.append(_text(_LEFT + 70 * index, bottom - _HEIGHT - 12, label, f'fill="{colour}"'))
    return parts


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(printable(text))}</text>'
