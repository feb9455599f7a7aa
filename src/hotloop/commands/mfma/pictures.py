"""Register pressure along a loop, as a chart."""

from __future__ import annotations

from collections.abc import Sequence
from operator import add

from hotloop.amd.isa.processors import BANK_SIZE
from hotloop.commands.mfma.result import Pressure
from hotloop.report.html.charts import BOTTOM, HEIGHT, LEFT, LONGEST_LABEL, TOP, WIDTH
from hotloop.report.html.svg import Canvas, Figure, Scale, axes


def pressure(along: Pressure) -> Figure:
    canvas = Canvas(WIDTH, HEIGHT)
    x = Scale(1, len(along.vgpr) + 1, LEFT, WIDTH - 20)
    y = Scale(0, max(along.peak, BANK_SIZE) * 1.08, HEIGHT - BOTTOM, TOP)
    axes(canvas, x, y, ("instruction", "live vector registers"))
    floor: Sequence[int] = [0] * len(along.vgpr)
    for hue, values in {"blue": along.vgpr, "teal": along.either, "amber": along.agpr}.items():
        roof = list(map(add, floor, values))
        upper, lower = (
            [(x(index + side), y(level)) for index, level in enumerate(edge, 1) for side in (0, 1)]
            for edge in (roof, floor)
        )
        canvas.path(upper + lower[::-1], hue)
        floor = roof
    for limit, name in ((BANK_SIZE, "one bank"), (2 * BANK_SIZE, "both banks")):
        if limit <= y.high:
            canvas.path([(x.start, y(limit)), (x.end, y(limit))], "line ink dashed")
            canvas.text(x.end - 4, y(limit) - 9, f"{name}: {limit}", "end halo")
    at = x(along.peak_index + 1.5)
    canvas.add("circle", "red", cx=at, cy=y(along.peak), r=4)
    label = f"peak {along.peak}" + f" at {along.peak_source}" * bool(along.peak_source)
    canvas.text(at, y(along.peak) - 14, label, "red halo" + " end" * (at > WIDTH / 2), LONGEST_LABEL)
    legend = {"blue": "VGPR only", "teal": "either bank", "amber": "AGPR only"}
    return canvas.figure("Register pressure, by the banks that each value may be in.", legend)
