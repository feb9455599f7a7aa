"""`diff` on a terminal."""

from __future__ import annotations

from hotloop.measure.diff import Change, Diff
from hotloop.report.text import Page, plain

_MOST_OPCODES = 10


def show(diff: Diff, *, everything: bool) -> None:
    page = Page()
    for label, side in (("A", diff.before), ("B", diff.after)):
        page.line(f"{label}: {side.file} ({side.cpu})")
        page.provenance(side.compiled_by)
        page.notes(side.notes)
    for kernel in diff.kernels:
        rows = [_row(name, change, name in kernel.regressions) for name, change in kernel.metrics.items()]
        rows += [_row(f"MFMA {name}", change) for name, change in kernel.mfma.items()]
        opcodes = sorted(kernel.opcodes.items(), key=lambda item: -abs(_delta(item[1])))
        if opcodes:
            rows += [("",), *(_row(*item) for item in opcodes[: None if everything else _MOST_OPCODES])]
        page.table((kernel.name, "A", "B", "change"), rows)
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
    for text, style in [("", "")] * bool(verdicts) + verdicts:
        page.line(text, style)


def _delta(change: Change) -> int:
    return 0 if change.before is None or change.after is None else change.after - change.before


def _row(name: str, change: Change, regressed: bool = False) -> tuple[object, ...]:
    delta = _delta(change)
    return name, change.before, change.after, plain(f"{delta:+,}" if delta else "", "red" * regressed)
