"""A program's functions with their bounds, in columns by their distance from a kernel."""

from __future__ import annotations

from collections import defaultdict

from hotloop.commands.link.result import Link, LinkedFunction
from hotloop.report.html.svg import Canvas, Figure

_MOST_FUNCTIONS = 150
_WIDTH, _HEIGHT, _ACROSS, _DOWN, _LETTERS = 236, 66, 300, 82, 30


def draw(link: Link) -> Figure:
    columns = _columns(link)
    corners = {
        place: (2 + _ACROSS * depth, 8 + _DOWN * row)
        for depth, column in columns.items()
        for row, place in enumerate(column)
    }
    canvas = Canvas(_ACROSS * len(columns), _DOWN * max(map(len, columns.values())))
    for place, (x, y) in corners.items():
        for callee in (callee for callee in link.functions[place].calls if callee in corners):
            (to_x, to_y), out = corners[callee], (x + _WIDTH, y + _HEIGHT / 2)
            # A call to its own column, or back, comes round to the right side.
            end = (to_x, to_y + _HEIGHT / 2) if to_x > x else (to_x + _WIDTH, to_y + 12)
            bends = (out[0] + 40, out[1]), (end[0] + (-40 if to_x > x else 40), end[1])
            canvas.arrow(
                out, bends, end, "grey", f"{link.functions[place].name} calls {link.functions[callee].name}"
            )
    for place, (x, y) in corners.items():
        function = link.functions[place]
        canvas.add(
            "rect", "box" + " blue thick" * function.is_kernel, x=x, y=y, width=_WIDTH, height=_HEIGHT, rx=5
        )
        lines = (
            (function.name, "bold"),
            (function.module.rpartition("/")[2], "faint"),
            *((b, "") for b in _bounds(function)),
        )
        for row, (words, style) in enumerate(lines):
            canvas.text(x + 8, y + 11 + 15 * row, words, style, _LETTERS)
    some = f" These are the first {len(corners)} of {len(link.functions)}." * (
        len(corners) < len(link.functions)
    )
    return canvas.figure(
        f"Calls, and the bounds that each function is compiled with.{some}", {"blue": "kernel"}
    )


def _columns(link: Link) -> dict[int, list[int]]:
    """Kernel by kernel, so that those that are shown have their callees."""
    depths: dict[int, int] = {}
    for root in sorted(range(len(link.functions)), key=lambda place: not link.functions[place].is_kernel):
        pending = [(root, 0)]
        for place, depth in pending:
            if place not in depths and len(depths) < _MOST_FUNCTIONS:
                depths[place] = depth
                pending += ((callee, depth + 1) for callee in link.functions[place].calls)
    columns = defaultdict(list)
    for place, depth in depths.items():
        columns[depth].append(place)
    return columns


def _bounds(function: LinkedFunction) -> tuple[str, str]:
    size, waves = (
        "-".join(map(str, each)) if each else "any"
        for each in (function.workgroup_size, function.waves_per_eu)
    )
    agprs = "?" if function.agpr_alloc is None else function.agpr_alloc
    return f"work-group {size}", f"waves {waves}, AGPRs {agprs}"
