"""`scan`, and `tune` on a folder, as documents."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from hotloop.formats.program import Program
from hotloop.report import parts
from hotloop.report.document import Bullets, Heading, Paragraph, Part, Picture, Table
from hotloop.report.parts import Annotated
from hotloop.report.tuning import INTERRUPTED
from hotloop.triage.result import FolderTuning, Scan, ScannedKernel, Skipped
from hotloop.tuning.ranking import SCRATCH_OP, total

_DETAILED = 5
_MOST_LINES = 3
_MOST_SKIPPED = 8
_COLUMNS = {
    "scratch_bytes": "scratch\nbytes",
    "loop_scratch_ops": "loop\nscratch",
    "loop_moves": "loop\nmoves",
}


def of_scan(scan: Scan, *, everything: bool) -> Iterator[Part]:
    losing = [kernel for kernel in scan.kernels if kernel.lost]
    yield Heading(f"{scan.folder}: {len(losing)} of {len(scan.kernels)} kernels lose work in loops", 1)
    yield Picture(scan)
    rows = [
        (
            rank,
            k.name + " (tuned)" * bool(k.recipe),
            k.cpu,
            k.lost,
            *(getattr(k, name) for name in _COLUMNS),
            k.loop_instructions,
            k.occupancy,
        )
        for rank, k in enumerate(scan.kernels, 1)
    ]
    headers = ("#", "kernel", "target", "lost", *_COLUMNS.values(), "loop\ninstrs", "occ.")
    yield from parts.table(headers, rows, (1, 2), everything)
    for rank, kernel in enumerate(losing[: None if everything else _DETAILED], 1):
        yield Heading(f"{rank}. {kernel.name}" + f" ({kernel.options})" * bool(kernel.options), 3)
        lines = [
            f"{at.file}:{at.line}: {at.loop_scratch_ops:,} scratch ops, {at.loop_moves:,} moves"
            for at in kernel.lines[:_MOST_LINES]
        ]
        yield Bullets([kernel.ir or f"{kernel.file}, which has no IR beside it", *lines])
        if rank <= _DETAILED:
            yield Picture(
                Annotated(kernel.name, kernel.name, partial(_program, kernel), kernel.file, rank == 1)
            )
    yield from _skipped("Skipped", scan.skipped, everything)
    yield from parts.notes(scan.notes[: None if everything else _MOST_SKIPPED])
    yield Paragraph(
        f"Lost counts a loop's moves once and its scratch ops {SCRATCH_OP} times. {parts.STATIC}"
        + " `hotloop tune` takes a kernel's IR, or this whole folder." * bool(losing)
    )


def of_folder(result: FolderTuning) -> Iterator[Part]:
    better = sum(bool(tuning.best.changes) for tuning in result.tunings)
    yield Heading(f"{result.folder}: {better} of {len(result.tunings)} tuned inputs are better", 1)
    if result.interrupted:
        yield Paragraph(INTERRUPTED, warning=True)
    yield from (
        part for by in dict.fromkeys(t.compiled_by for t in result.tunings) for part in parts.compiler(by)
    )
    rows = [
        (
            str(Path(tuning.files[0]).parent) if tuning.files else "-",
            *(
                f"{total(tuning.direct.functions, name):,} to {total(tuning.best.functions, name):,}"
                for name in (*_COLUMNS, "loop_instructions")
            ),
        )
        for tuning in result.tunings
    ]
    if rows:
        yield Table(("written to", *_COLUMNS.values(), "loop\ninstrs"), rows)
    yield from map(Picture, result.tunings)
    if result.clean:
        yield Paragraph(f"Kernels with no scratch, and no moves in loops, were left alone: {result.clean}.")
    yield from _skipped("Skipped", result.skipped, False)
    yield from _skipped("Failed", result.failed, True)
    yield from parts.notes(dict.fromkeys(note for tuning in result.tunings for note in tuning.notes))
    yield Paragraph(f"Values were not checked: --check LAUNCH does that for one kernel. {parts.STATIC}")


def _program(kernel: ScannedKernel) -> Program | None:
    return kernel.measure().program


def _skipped(title: str, files: Sequence[Skipped], everything: bool) -> Iterator[Part]:
    if shown := files[: None if everything else _MOST_SKIPPED]:
        rest = [f"and {len(files) - len(shown)} more; --json lists them"] * (len(shown) < len(files))
        yield from (Heading(title), Bullets([*(f"{each.file}: {each.reason}" for each in shown), *rest]))
