"""What the commands' charts share: their size, and rows of bars."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hotloop.report.html.svg import LETTER, Canvas

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 960, 330, 60, 34, 42
_ROW, LONGEST_LABEL = 22, 44


class Bar(NamedTuple):
    label: str
    pieces: Mapping[str, float]  # by hue
    remark: str
    full: float = 0  # the value of the whole width, if the bars do not share one


def bar_chart(bars: Sequence[Bar]) -> Canvas:
    canvas = Canvas(WIDTH, _ROW * len(bars) + 2)
    left = LETTER * min(max((len(bar.label) for bar in bars), default=0), LONGEST_LABEL) + 12
    room = WIDTH - left - LETTER * max((len(bar.remark) for bar in bars), default=0) - 12
    most = max((sum(bar.pieces.values()) for bar in bars), default=0) or 1
    for row, bar in enumerate(bars):
        x, y = left, _ROW * (row + 0.5)
        canvas.text(left - 8, y, bar.label, "end", LONGEST_LABEL)
        for hue, value in bar.pieces.items():
            width = room * value / (bar.full or most)
            canvas.add("rect", hue, x=x, y=y - 8, width=width, height=16)
            x += width
        canvas.text(x + 6, y, bar.remark, "faint")
    return canvas
