"""Pictures with axes: pressure, candidates, and bars."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from operator import add
from typing import NamedTuple

from hotloop.ablation.result import Ablation, Half
from hotloop.audit.result import Pressure
from hotloop.measure.diff import KernelDiff
from hotloop.report.html.svg import LETTER, Canvas, Figure, Scale, axes
from hotloop.targets.processors import BANK_SIZE
from hotloop.triage.result import Scan
from hotloop.tuning.ranking import SCRATCH_OP, Figures, total
from hotloop.tuning.result import Tuning

_WIDTH, _HEIGHT, _LEFT, _TOP, _BOTTOM = 960, 330, 60, 34, 42
_ROW, _LONGEST_LABEL, _MOST_BARS = 22, 44, 25
_COMPARED = (
    "scratch_bytes",
    "loop_scratch_ops",
    "loop_moves",
    "loop_instructions",
    "loop_waits",
    "loop_nops",
)


class _Bar(NamedTuple):
    label: str
    pieces: Mapping[str, float]  # by hue
    remark: str
    full: float = 0  # the value of the whole width, if the bars do not share one


def pressure(along: Pressure) -> Figure:
    canvas = Canvas(_WIDTH, _HEIGHT)
    x = Scale(1, len(along.vgpr) + 1, _LEFT, _WIDTH - 20)
    y = Scale(0, max(along.peak, BANK_SIZE) * 1.08, _HEIGHT - _BOTTOM, _TOP)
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
    canvas.text(at, y(along.peak) - 14, label, "red halo" + " end" * (at > _WIDTH / 2), _LONGEST_LABEL)
    legend = {"blue": "VGPR only", "teal": "either bank", "amber": "AGPR only"}
    return canvas.figure("Register pressure, by the banks that each value may be in.", legend)


def candidates(tuning: Tuning) -> Figure:
    def point(functions: Sequence[Figures]) -> tuple[float, float]:
        return total(functions, "loop_instructions"), total(functions, "waste")

    xs, ys = zip(*(point(each.functions) for each in tuning.candidates), strict=True)
    margin = (max(xs) - min(xs)) / 20 + 1
    canvas = Canvas(_WIDTH, _HEIGHT)
    x = Scale(max(min(xs) - margin, 0), max(xs) + margin, _LEFT, _WIDTH - 20)
    y = Scale(0, max(ys) * 1.08 + 1, _HEIGHT - _BOTTOM, _TOP)
    axes(
        canvas,
        x,
        y,
        ("instructions in loops", f"waste: loop moves + {SCRATCH_OP} x loop scratch ops + scratch bytes / 8"),
    )
    for each, across, up in zip(tuning.candidates, xs, ys, strict=True):
        counts = ", ".join(f"{name} {total(each.functions, name)}" for name in _COMPARED[:4])
        if each.on_front:
            canvas.add("circle", "ring ink", cx=x(across), cy=y(up), r=7)
        hue = "teal" if each.edits_mir else "blue"
        canvas.add("circle", hue, f"{each.plan}\n{counts}", cx=x(across), cy=y(up), r=4)
    named = {"direct": tuning.direct} | ({"best": tuning.best} if tuning.best.changes else {})
    for name, build in named.items():
        across, up = point(build.functions)
        canvas.add("circle", "red", cx=x(across), cy=y(up), r=4)
        canvas.text(x(across), y(up) - 17, name, "red bold middle halo")
    legend = {
        "blue": "settings only",
        "teal": "through MIR",
        "ring ink": "on the front: none beats it on every count",
    }
    return canvas.figure(f"The {len(xs)} candidates for {tuning.direct.functions[0].name}.", legend)


def timeline(study: Ablation) -> Figure:
    owner = study.owner and study.owner.pass_
    bars = [
        _Bar(
            step.pass_ + f" #{step.run}" * bool(step.run),
            {
                "red"
                if step.pass_ == owner
                else "teal"
                if step.half is Half.LOWERING
                else "blue": step.distance
            },
            f"{step.distance:,}" + ", first divergence" * (step is study.first_divergence),
        )
        for step in study.timeline
    ]
    if study.timeline[0].half is not Half.INPUT:
        bars.insert(0, _Bar("input", {}, "0"))
    a, b = (Counter(variant.opcodes) for variant in study.variants[:2])
    bars.append(_Bar("assembly", {"grey": (apart := (a - b).total() + (b - a).total())}, f"{apart:,}"))
    legend = {"blue": "optimiser", "teal": "lowering", "red": "owner", "grey": "final code, with its moves"}
    return _bars(bars).figure("How many instructions apart the builds are after each pass, in order.", legend)


def ranking(scan: Scan) -> Figure:
    bars = [
        _Bar(f"{rank}. {k.name}", {"red": k.lost - k.loop_moves, "amber": k.loop_moves}, f"{k.lost:,}")
        for rank, k in enumerate(scan.kernels[:_MOST_BARS], 1)
        if k.lost
    ]
    return _bars(bars).figure("Lost in loops.", {"red": f"scratch ops x {SCRATCH_OP}", "amber": "moves"})


def comparison(kernel: KernelDiff) -> Figure:
    bars = []
    for name in (name for name in _COMPARED if name in kernel.metrics):
        a, b = kernel.metrics[name].before, kernel.metrics[name].after
        if a is not None and b is not None:
            hue, full = "red" if b > a else "blue", max(a, b, 1)
            bars += [_Bar(name, {"grey": a}, f"{a:,}", full), _Bar("", {hue: b}, f"{b:,}", full)]
    legend = {"grey": "A", "blue": "B", "red": "B, where it is worse"}
    return _bars(bars).figure(f"{kernel.name}, each pair on its own scale.", legend)


def _bars(bars: Sequence[_Bar]) -> Canvas:
    canvas = Canvas(_WIDTH, _ROW * len(bars) + 2)
    left = LETTER * min(max((len(bar.label) for bar in bars), default=0), _LONGEST_LABEL) + 12
    room = _WIDTH - left - LETTER * max((len(bar.remark) for bar in bars), default=0) - 12
    most = max((sum(bar.pieces.values()) for bar in bars), default=0) or 1
    for row, bar in enumerate(bars):
        x, y = left, _ROW * (row + 0.5)
        canvas.text(left - 8, y, bar.label, "end", _LONGEST_LABEL)
        for hue, value in bar.pieces.items():
            width = room * value / (bar.full or most)
            canvas.add("rect", hue, x=x, y=y - 8, width=width, height=16)
            x += width
        canvas.text(x + 6, y, bar.remark, "faint")
    return canvas
