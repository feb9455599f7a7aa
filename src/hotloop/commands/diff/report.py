"""`diff` as a document."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from hotloop.commands.diff import pictures
from hotloop.commands.diff.job import Change, Diff
from hotloop.report import parts
from hotloop.report.document import Heading, Paragraph, Part, Picture, Table

_MOST_OPCODES = 10


def of_diff(diff: Diff, *, everything: bool) -> Iterator[Part]:
    sides = {"A": diff.before, "B": diff.after}
    for label, side in sides.items():
        yield Heading(f"{label}: {side.file} ({side.cpu})", 1)
        yield from parts.compiler(side.compiled_by)
        yield from parts.notes(side.notes)
    for kernel in diff.kernels:
        yield Picture(partial(map, pictures.comparison, [kernel]))
        rows = [_row(name, change) for name, change in kernel.metrics.items()]
        rows += [_row(f"MFMA {name}", change) for name, change in kernel.mfma.items()]
        opcodes = sorted(kernel.opcodes.items(), key=lambda item: -abs(_delta(item[1])))
        if opcodes:
            rows += [("",), *(_row(*item) for item in opcodes[: None if everything else _MOST_OPCODES])]
        yield Table((kernel.name, "A", "B", "change"), rows)
    for label, names in (("A", diff.removed), ("B", diff.added)):
        yield from (Paragraph(f"Only in {label}: {name}", warning=True) for name in names)
    for kernel in diff.kernels:
        for name, change in ((name, kernel.metrics[name]) for name in kernel.regressions):
            went = f"{name} went from {change.before} to {change.after}"
            yield Paragraph(f"Regression in {kernel.name}: {went}", warning=True)
        if kernel.undecided:
            yield Paragraph(f"Not compared in {kernel.name}: {', '.join(kernel.undecided)}", warning=True)
    for label, side in sides.items():
        for each in side.kernels:
            program = partial(getattr, side, "program")
            yield parts.annotated(
                f"{each.name} in {label}", each.name, program, side.file, len(side.kernels) == 1
            )


def _delta(change: Change) -> int:
    return 0 if change.before is None or change.after is None else change.after - change.before


def _row(name: str, change: Change) -> tuple[object, ...]:
    delta = _delta(change)
    return name, change.before, change.after, f"{delta:+,}" if delta else ""
