"""`tune` on a folder, as a document."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from hotloop.commands.scan.report import COLUMNS, skipped
from hotloop.commands.tune import pictures
from hotloop.commands.tune.folder import FolderTuning
from hotloop.commands.tune.ranking import total
from hotloop.commands.tune.report import INTERRUPTED
from hotloop.commands.tune.result import Tuning
from hotloop.report import parts
from hotloop.report.document import Heading, Paragraph, Part, Picture, Table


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
            _speed_up(tuning),
            *(
                f"{total(tuning.direct.functions, name):,} to {total(tuning.best.functions, name):,}"
                for name in (*COLUMNS, "loop_instructions")
            ),
        )
        for tuning in result.tunings
    ]
    if rows:
        yield Table(("written to", "hottest loop's\nspeed-up", *COLUMNS.values(), "loop\ninstrs"), rows)
    yield from (
        Paragraph(f"{t.input}: {hazard}", warning=True) for t in result.tunings for hazard in t.hazards
    )
    yield Picture(lambda: pictures.candidates(result.tunings))
    if result.clean:
        yield Paragraph(
            f"Kernels with no scratch, no moves in loops and little time to gain: {result.clean}."
        )
    yield from skipped("Skipped", result.skipped, False)
    yield from skipped("Failed", result.failed, True)
    yield from parts.notes(dict.fromkeys(note for tuning in result.tunings for note in tuning.notes))
    yield Paragraph(f"No build was run on the CPU: --check LAUNCH does that for one kernel. {parts.MODELLED}")


def _speed_up(tuning: Tuning) -> str:
    loop = max(tuning.loops, key=lambda each: each.share, default=None)
    return f"{loop.direct / max(loop.best, 1):.2f}" if loop else "-"
