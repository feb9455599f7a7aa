"""`diff` as a document."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from hotloop.commands.diff import pictures
from hotloop.commands.diff.job import CYCLES, Change, Diff, KernelDiff
from hotloop.report import parts
from hotloop.report.document import Bullets, Heading, Paragraph, Part, Picture, Table
from hotloop.report.text import Name, short

_MOST_OPCODES = 10


def of_diff(diff: Diff, *, everything: bool) -> Iterator[Part]:
    sides = {"A": diff.before, "B": diff.after}
    for label, side in sides.items():
        yield Heading(f"{label}: {side.file} ({side.cpu})", 1)
        yield from parts.compiler(side.compiled_by)
        yield from parts.notes(side.notes)
    for kernel in diff.kernels:
        yield Picture(partial(map, pictures.comparison, [kernel]))
        rows = [
            _row(name, change) for name, change in kernel.metrics.items() if name != CYCLES or kernel.loops
        ]
        rows += [_row(f"MFMA {name}", change) for name, change in kernel.mfma.items()]
        opcodes = sorted(kernel.opcodes.items(), key=lambda item: -abs(_delta(item[1])))
        if opcodes:
            rows += [("",), *(_row(*item) for item in opcodes[: None if everything else _MOST_OPCODES])]
        yield Table((Name(kernel.name), "A", "B", "change"), rows)
        yield from _cycles(kernel)
    for label, names in (("A", diff.removed), ("B", diff.added)):
        yield from (Paragraph(f"Only in {label}: {short(name)}", warning=True) for name in names)
    for kernel in diff.kernels:
        for name, change in ((name, kernel.metrics[name]) for name in kernel.regressions):
            went = f"{name} went from {change.before} to {change.after}"
            yield Paragraph(f"Regression in {short(kernel.name)}: {went}", warning=True)
        if kernel.undecided:
            yield Paragraph(
                f"Not compared in {short(kernel.name)}: {', '.join(kernel.undecided)}", warning=True
            )
        if CYCLES in kernel.undecided:
            yield Paragraph("Cycles need gfx942 or gfx950, and a baseline from `stats --cycles`.")
    for label, side in sides.items():
        for each in side.kernels:
            program = partial(getattr, side, "program")
            yield parts.annotated(
                f"{each.name} in {label}", each.name, program, side.file, len(side.kernels) == 1
            )


def _cycles(kernel: KernelDiff) -> Iterator[Part]:
    if not kernel.loops:
        return
    (a, b), scaled = kernel.loops, kernel.metrics[CYCLES].after
    what = f"a trip round {parts.loop_name(a)} in A" if a.depth else "a wave of A, which has no loop"
    words = f"{CYCLES} are the modelled cycles of {what}."
    if scaled != b.cycles_per_trip:
        words += (
            f" A trip of B takes {b.cycles_per_trip:,}, with other work or other waves, so its figure is "
            "for the work of a trip of A."
        )
    yield Paragraph(words)
    if advice := [
        f"In {label}: {loop.advice}" for label, loop in zip("AB", (a, b), strict=True) if loop.advice
    ]:
        yield Bullets(advice[-1:] if a.advice == b.advice else advice)


def _delta(change: Change) -> int:
    return 0 if change.before is None or change.after is None else change.after - change.before


def _row(name: str, change: Change) -> tuple[object, ...]:
    delta = _delta(change)
    return name, change.before, change.after, f"{delta:+,}" if delta else ""
