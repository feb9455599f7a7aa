"""`scan` as a document."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from hotloop.amd.analysis.metrics import SCRATCH_OP
from hotloop.amd.code.program import Program
from hotloop.commands.scan import pictures
from hotloop.commands.scan.result import Scan, ScannedKernel, Skipped
from hotloop.report import parts
from hotloop.report.document import Bullets, Heading, Paragraph, Part, Picture

_DETAILED = 5
_MOST_LINES = 3
_MOST_SKIPPED = 8
COLUMNS = {
    "scratch_bytes": "scratch\nbytes",
    "loop_scratch_ops": "loop\nscratch",
    "loop_moves": "loop\nmoves",
}


def of_scan(scan: Scan, *, everything: bool) -> Iterator[Part]:
    losing = [kernel for kernel in scan.kernels if kernel.lost]
    yield Heading(f"{scan.folder}: {len(losing)} of {len(scan.kernels)} kernels lose work in loops", 1)
    if losing:
        yield Picture(lambda: [pictures.ranking(scan)])
    rows = [
        (
            rank,
            k.name + " (tuned)" * bool(k.recipe),
            k.cpu,
            k.lost,
            *(getattr(k, name) for name in COLUMNS),
            k.loop_instructions,
            k.occupancy,
        )
        for rank, k in enumerate(scan.kernels, 1)
    ]
    headers = ("#", "kernel", "target", "lost", *COLUMNS.values(), "loop\ninstrs", "occ.")
    yield from parts.table(headers, rows, (1, 2), everything)
    for rank, kernel in enumerate(losing[: None if everything else _DETAILED], 1):
        yield Heading(f"{rank}. {kernel.name}" + f" ({kernel.options})" * bool(kernel.options), 3)
        lines = [
            f"{at.file}:{at.line}: {at.loop_scratch_ops:,} scratch ops, {at.loop_moves:,} moves"
            for at in kernel.lines[:_MOST_LINES]
        ]
        yield Bullets([kernel.ir or f"{kernel.file}, which has no IR beside it", *lines])
        if rank <= _DETAILED:
            yield parts.annotated(kernel.name, kernel.name, partial(_program, kernel), kernel.file, rank == 1)
    yield from skipped("Skipped", scan.skipped, everything)
    yield from parts.notes(scan.notes[: None if everything else _MOST_SKIPPED])
    yield Paragraph(
        f"Lost counts a loop's moves once and its scratch ops {SCRATCH_OP} times. {parts.STATIC}"
        + " `hotloop tune` takes a kernel's IR, or this whole folder." * bool(losing)
    )


def _program(kernel: ScannedKernel) -> Program | None:
    return kernel.measure().program


def skipped(title: str, files: Sequence[Skipped], everything: bool) -> Iterator[Part]:
    if shown := files[: None if everything else _MOST_SKIPPED]:
        rest = [f"and {len(files) - len(shown)} more; --json lists them"] * (len(shown) < len(files))
        yield from (Heading(title), Bullets([*(f"{each.file}: {each.reason}" for each in shown), *rest]))
