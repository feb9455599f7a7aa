"""The pictures of each kind of subject."""

from __future__ import annotations

from collections.abc import Iterator

from hotloop.ablation.result import Ablation
from hotloop.audit.result import Pressure
from hotloop.linking.result import Link
from hotloop.measure.diff import KernelDiff
from hotloop.pipes.result import SyncCheck, SyncOptimization
from hotloop.report.html import call_graph, charts, lanes, panes
from hotloop.report.html.svg import Figure
from hotloop.report.parts import Annotated
from hotloop.triage.result import Scan
from hotloop.tuning.result import Tuning


def drawn(subject: object) -> Iterator[Figure | panes.Panes]:
    """None where there is nothing to see."""
    match subject:
        case Annotated():
            yield from panes.draw(subject)
        case Pressure():
            yield charts.pressure(subject)
        case Tuning() if len(subject.candidates) > 1:
            yield charts.candidates(subject)
        case Ablation():
            yield charts.timeline(subject)
        case Scan() if subject.kernels[0].lost:
            yield charts.ranking(subject)
        case KernelDiff():
            yield charts.comparison(subject)
        case Link() if subject.functions:
            yield call_graph.draw(subject)
        case SyncCheck():
            yield from lanes.draw(subject)
        case SyncOptimization():
            yield from lanes.draw(subject.check, subject.barriers)
