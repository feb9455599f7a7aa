"""What each kernel loses in its loops, as a chart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from hotloop.commands.scan.result import ScannedKernel
from hotloop.report.html.charts import Bar, bar_chart
from hotloop.report.html.svg import Figure

_MOST_BARS = 25


def ranking(by_rank: Mapping[int, ScannedKernel]) -> Iterator[Figure]:
    bars = [
        Bar(f"{rank}. {kernel.name}", {"red": share, "pale": 1 - share}, f"{share:.0%}")
        for rank, kernel in by_rank.items()
        if (share := kernel.lost_share)
    ]
    if bars:
        legend = {"red": "lost", "pale": "needed"}
        yield bar_chart(bars[:_MOST_BARS]).figure("The modelled cycles in each kernel's loops.", legend)
