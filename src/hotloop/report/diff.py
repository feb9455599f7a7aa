"""`diff` on a terminal."""

from __future__ import annotations

from hotloop.measure.diff import Change, Diff
from hotloop.report import text

_MOST_OPCODES = 10


def show(diff: Diff, *, everything: bool) -> None:
    for label, side in (("A", diff.before), ("B", diff.after)):
        text.line(f"{label}: {side.file} ({side.cpu})")
        text.provenance(side.compiled_by)
        text.notes(side.notes)
    for kernel in diff.kernels:
        rows = [_row(name, change) for name, change in kernel.metrics.items()]
        rows += [_row(f"MFMA {name}", change) for name, change in kernel.mfma.items()]
        opcodes = sorted(kernel.opcodes.items(), key=lambda item: -abs(_delta(item[1])))
        if opcodes:
            rows += [("",), *(_row(*item) for item in opcodes[: None if everything else _MOST_OPCODES])]
        text.table((kernel.name, "A", "B", "change"), rows)
    verdicts = [
        (f"Only in {side}: {name}", "yellow")
        for side, names in (("A", diff.removed), ("B", diff.added))
        for name in names
    ]
    for kernel in diff.kernels:
        for name in kernel.regressions:
            change = kernel.metrics[name]
            verdicts.append(
                (f"Regression in {kernel.name}: {name} went from {change.before} to {change.after}", "red")
            )
        if kernel.undecided:
            verdicts.append((f"Not compared in {kernel.name}: {', '.join(kernel.undecided)}", "yellow"))
    for verdict, style in [("", "")] * bool(verdicts) + verdicts:
        text.line(verdict, style)


def _delta(change: Change) -> int:
    return 0 if change.before is None or change.after is None else change.after - change.before


def _row(name: str, change: Change) -> tuple[object, ...]:
    delta = _delta(change)
    return name, change.before, change.after, f"{delta:+,}" if delta else ""
