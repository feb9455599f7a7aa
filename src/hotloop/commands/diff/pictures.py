"""Two builds of a kernel, as a chart."""

from __future__ import annotations

from hotloop.commands.diff.job import KernelDiff
from hotloop.report.html.charts import Bar, bar_chart
from hotloop.report.html.svg import Figure
from hotloop.report.text import short

_COMPARED = (
    "loop_cycles",
    "scratch_bytes",
    "loop_scratch_ops",
    "loop_moves",
    "loop_instructions",
    "loop_waits",
    "loop_nops",
)


def comparison(kernel: KernelDiff) -> Figure:
    bars = []
    for name in (name for name in _COMPARED if name in kernel.metrics):
        a, b = kernel.metrics[name].before, kernel.metrics[name].after
        if a is not None and b is not None:
            hue, full = "red" if b > a else "blue", max(a, b, 1)
            bars += [Bar(name, {"grey": a}, f"{a:,}", full), Bar("", {hue: b}, f"{b:,}", full)]
    legend = {"grey": "A", "blue": "B", "red": "B, where it is worse"}
    return bar_chart(bars).figure(f"{short(kernel.name)}, each pair on its own scale.", legend)
