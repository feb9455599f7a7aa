"""What each kernel loses in its loops, as a chart."""

from __future__ import annotations

from hotloop.amd.analysis.metrics import SCRATCH_OP
from hotloop.commands.scan.result import Scan
from hotloop.report.html.charts import Bar, bar_chart
from hotloop.report.html.svg import Figure

_MOST_BARS = 25


def ranking(scan: Scan) -> Figure:
    bars = [
        Bar(f"{rank}. {k.name}", {"red": k.lost - k.loop_moves, "amber": k.loop_moves}, f"{k.lost:,}")
        for rank, k in enumerate(scan.kernels[:_MOST_BARS], 1)
        if k.lost
    ]
    return bar_chart(bars).figure("Lost in loops.", {"red": f"scratch ops x {SCRATCH_OP}", "amber": "moves"})
