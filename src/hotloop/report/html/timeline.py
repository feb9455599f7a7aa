"""One modelled trip round a loop, with a lane for each unit, above its assembly and its source."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

from hotloop.amd.isa.instruction import SourceLine
from hotloop.amd.timing.result import Cause, LoopCycles, Span, Timed
from hotloop.report.html import panes
from hotloop.report.html.panes import Panes, Row
from hotloop.report.html.svg import LETTER, Canvas, Scale

_WIDTH, _LANE, _AXIS = 1120, 24, 22
_UNITS = {"matrix pipe": "blue", "vector unit": "teal", "LDS": "violet", "memory": "grey"}
_MEMORY_STALLS = (Cause.GLOBAL_LOAD, Cause.STORE, Cause.SPILL, Cause.SCALAR_LOAD, Cause.MEMORY_QUEUE)
_LEGEND = {
    "ink": "issuing",
    "red": "stalled by memory",
    "amber": "by LDS, a barrier or a nop",
    "pale": "by a busy unit",
}
_MARKED = 0.01  # of a trip, for a row's stall
_MOST_ROWS = 5000
_serials = count()


def draw(
    title: str, loop: LoopCycles, file: str, paths: Mapping[str, str], is_open: bool, cycles: int = 0
) -> Panes:
    """The axis reaches at least to `cycles`."""
    shown, prefix = loop.instructions[:_MOST_ROWS], f"loop{next(_serials)}-"
    lines = [_line(each) for each in shown]
    keys = {at: key for key, at in enumerate(sorted(set(filter(None, lines))))}
    ties = [f"at{keys[at]}" if at else "" for at in lines]
    rows, by_line = [], defaultdict(list)
    for index, (each, at) in enumerate(zip(shown, lines, strict=True)):
        hue = _hue(each.cause) if each.stall >= _MARKED * loop.cycles_per_trip else ""
        tally = f"{each.cycles:.0f}" + (f" / {each.measured:.0f}" if each.measured is not None else "")
        text = each.instruction + (f"  ; {each.cause}" if hue else "")
        rows.append(Row(f"{hue} {ties[index]}", at.line if at else "", text, tally, f"{prefix}{index}"))
        if at:
            by_line[at].append((each.stall, hue, each.cycles))
    marks = {at: (max(own)[1], f"{sum(cycles for *_, cycles in own):.0f}") for at, own in by_line.items()}
    caption = "Each instruction and each source line has its modelled cycles in a trip, stalls included"
    caption += ", and then its measured ones." if loop.measured_cycles_per_trip else "."
    caption += " Point at a bar to see its instruction and its source line, and click it to go there."
    source = [*panes.source_rows(keys, marks, file, paths)]
    figure = _lanes(loop.timeline(), shown, ties, prefix, cycles).figure(
        f"One modelled trip of a wave. Trips vary, and take {loop.cycles_per_trip:,} cycles on average.",
        _LEGEND,
    )
    return Panes(
        f"Timeline, source and assembly of {title}",
        caption,
        is_open,
        source,
        rows,
        range(len(keys)),
        {},
        figure,
    )


def _line(each: Timed) -> SourceLine | None:
    file, _, line = (each.source or "").rpartition(":")
    return SourceLine(file, int(line)) if line else None


def _hue(cause: Cause | None) -> str:
    if cause in (Cause.MATRIX_PIPE, Cause.VECTOR_UNIT, Cause.SCALAR_UNIT):
        return "pale"
    return "red" if cause in _MEMORY_STALLS else "amber"


def _lanes(
    spans: Sequence[Span], code: Sequence[Timed], ties: Sequence[str], prefix: str, cycles: int
) -> Canvas:
    by_lane = defaultdict(list)
    for span in spans:
        by_lane[span.lane].append(span)
    waves = sorted(by_lane.keys() - _UNITS.keys(), key=lambda name: (len(name), name))
    names = [*waves, *(name for name in _UNITS if name in by_lane)]
    canvas = Canvas(_WIDTH, _LANE * len(names) + _AXIS)
    x = Scale(0, max(1, cycles, *(span.end for span in spans)), LETTER * len("matrix pipe") + 12, _WIDTH - 24)
    for tick in x.ticks():
        canvas.path([(x(tick), 0), (x(tick), _LANE * len(names))], "line")
        canvas.text(x(tick), _LANE * len(names) + 10, f"{tick:,}", "faint middle")
    for row, name in enumerate(names):
        canvas.text(x.start - 8, _LANE * (row + 0.5), name, "end")
        for span in _joined(by_lane[name], x, ties):
            hue = _hue(span.cause) if span.cause else _UNITS.get(name, "ink")
            place = (
                span.instruction if span.instruction is not None and span.instruction < len(code) else None
            )
            tip = f"{span.cause or name}: {span.end - span.start:,} cycles"
            if place is not None:
                tip += f"\n{code[place].instruction}\n{code[place].source or ''}".rstrip()
            canvas.add(
                "rect",
                f"{hue} {'' if place is None else ties[place]}",
                tip,
                link="" if place is None else f"#{prefix}{place}",
                x=x(span.start),
                y=_LANE * row + 3,
                width=max(x(span.end) - x(span.start), 0.3),
                height=_LANE - 6,
            )
    return canvas


def _joined(spans: Sequence[Span], x: Scale, ties: Sequence[str]) -> Iterator[Span]:
    """Those of one kind and source line become one where they overlap, or touch and are very thin."""
    open_spans: dict[tuple[Cause | None, str], Span] = {}
    for span in sorted(spans, key=lambda span: span.start):
        is_tied = span.instruction is not None and span.instruction < len(ties)
        last = open_spans.get(kind := (span.cause, ties[span.instruction or 0] if is_tied else ""))
        if last and (span.start < last.end or (span.start == last.end and x(last.end) - x(last.start) < 6)):
            open_spans[kind] = last._replace(end=max(last.end, span.end))
        else:
            yield from filter(None, [last])
            open_spans[kind] = span
    yield from open_spans.values()
