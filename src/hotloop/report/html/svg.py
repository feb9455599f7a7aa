"""Drawing. ElementTree escapes all text, and the page's style sheet gives the colours."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element, SubElement, tostring

from markupsafe import Markup

Point = tuple[float, float]
LETTER = 7.3  # the width of one, in the pictures' font


@dataclass(frozen=True, slots=True)
class Figure:
    caption: str
    legend: Mapping[str, str]  # by style
    svg: Markup


class Canvas:
    def __init__(self, width: float, height: float) -> None:
        self._root = Element("svg", width=f"{width:.0f}", height=f"{height:.0f}", role="img")

    def add(self, tag: str, style: str, tip: str = "", link: str = "", **geometry: float | str) -> Element:
        values = {name: v if isinstance(v, str) else f"{v:.1f}" for name, v in geometry.items()}
        element = SubElement(
            SubElement(self._root, "a", href=link) if link else self._root, tag, {"class": style, **values}
        )
        if tip:
            SubElement(element, "title").text = tip
        return element

    def text(self, x: float, y: float, words: str, style: str = "", most: int | None = None) -> None:
        """`y` is the middle of the line. Words that are cut to `most` letters are whole in a tip."""
        is_cut = most is not None and len(words) > most
        element = self.add("text", style, words * is_cut, x=x, y=y + 4)
        element.text = f"{words[: most - 1]}…" if most and is_cut else words

    def path(self, points: Iterable[Point], style: str, tip: str = "") -> None:
        self.add("path", style, tip, d="M" + " ".join(f"{x:.1f},{y:.1f}" for x, y in points))

    def arrow(self, start: Point, bends: tuple[Point, Point], end: Point, hue: str, tip: str = "") -> None:
        curve = "M{:.1f},{:.1f} C{:.1f},{:.1f} {:.1f},{:.1f} {:.1f},{:.1f}".format(
            *start, *bends[0], *bends[1], *end
        )
        self.add("path", f"line {hue}", tip, d=curve)
        angle = math.atan2(end[1] - bends[1][1], end[0] - bends[1][0])
        barbs = (
            (end[0] - 8 * math.cos(angle + turn), end[1] - 8 * math.sin(angle + turn)) for turn in (-0.4, 0.4)
        )
        self.path([end, *barbs], hue, tip)

    def figure(self, caption: str, legend: Mapping[str, str]) -> Figure:
        self._root.set("aria-label", caption)
        return Figure(caption, legend, Markup(tostring(self._root, encoding="unicode")))


@dataclass(frozen=True, slots=True)
class Scale:
    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        return self.start + (value - self.low) / (self.high - self.low or 1) * (self.end - self.start)

    def ticks(self) -> range:
        """Round whole numbers, about six."""
        steps = (factor * 10**power for power in range(20) for factor in (1, 2, 5))
        step = next(step for step in steps if step * 8 >= self.high - self.low)
        return range(math.ceil(self.low / step) * step, math.floor(self.high) + 1, step)


def axes(canvas: Canvas, x: Scale, y: Scale, names: tuple[str, str]) -> None:
    for tick in y.ticks():
        canvas.path([(x.start, y(tick)), (x.end, y(tick))], "line")
        canvas.text(x.start - 8, y(tick), f"{tick:,}", "faint end")
    for tick in x.ticks():
        canvas.text(x(tick), y.start + 14, f"{tick:,}", "faint middle")
    canvas.text(x.end, y.start + 32, names[0], "faint end")
    canvas.text(4, 10, names[1], "faint")
