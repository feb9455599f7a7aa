"""`tune` as a document."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from hotloop.amd.code import assembly
from hotloop.amd.timing.times import compared
from hotloop.commands.tune import pictures
from hotloop.commands.tune.result import Tuning
from hotloop.report import parts
from hotloop.report.document import Bullets, Code, Heading, Paragraph, Part, Picture, Table
from hotloop.report.text import short

_COLUMNS = {
    "scratch_bytes": "scratch\nbytes",
    "loop_scratch_ops": "loop\nscratch",
    "loop_moves": "loop\nmoves",
    "loop_instructions": "loop\ninstrs",
    "loop_waits": "loop\nwaits",
    "loop_nops": "loop\nnops",
    "vgpr": "VGPR",
    "agpr": "AGPR",
    "occupancy": "occ.",
}
_MOST_FAILURES = 5
INTERRUPTED = "Interrupted: this is the best so far. Run the same command again to resume."


def of_tuning(tuning: Tuning) -> Iterator[Part]:
    yield Heading(f"{tuning.input}: {tuning.cpu}, {tuning.compiles} compile{'s' * (tuning.compiles > 1)}", 1)
    yield from parts.compiler(tuning.compiled_by)
    if tuning.interrupted:
        yield Paragraph(INTERRUPTED, warning=True)
    yield from (Paragraph(hazard, warning=True) for hazard in tuning.hazards)
    yield from _figures(tuning)
    yield from _cycles(tuning)
    yield Picture(lambda: pictures.candidates([tuning]))
    yield from _changes(tuning)
    yield from _code(tuning)
    yield from parts.notes(tuning.notes)
    for failure in tuning.failures[:_MOST_FAILURES]:
        reproducer = f" (reproducer: {failure.reproducer})" if failure.reproducer else ""
        yield Paragraph(f"Dropped {failure.candidate}: {failure.message}{reproducer}", warning=True)
    if (rest := len(tuning.failures) - _MOST_FAILURES) > 0:
        yield Paragraph(f"{rest} more were dropped; --json lists them.", warning=True)
    if tuning.files:
        best, others = tuning.files[:3], tuning.files[3:]
        yield Paragraph(
            f"Wrote {', '.join(best)}"
            + (f"; other builds are in {Path(others[0]).parent}." if others else ".")
        )
    yield from _checks(tuning)
    yield Paragraph(parts.MODELLED if tuning.best.cycles else parts.STATIC)


def _cycles(tuning: Tuning) -> Iterator[Part]:
    for name, after in tuning.best.cycles.items() if tuning.best.changes else ():
        if (pair := compared(tuning.direct.cycles.get(name, ()), after)) and pair.after.depth:
            yield Paragraph(
                f"A trip round {parts.loop_name(pair.after)} takes {pair.before.cycles_per_trip:,} modelled "
                f"cycles in the direct compile, and {pair.cycles:,} in the best build.",
                warning=pair.is_slower,
            )


def _changes(tuning: Tuning) -> Iterator[Part]:
    if tuning.best.changes:
        yield Heading("What changed")
        yield Bullets(tuning.best.changes)
    else:
        yield Paragraph("Nothing beat the direct compile, so it is the result.")
    if tuning.best.stock_options:
        yield from (Paragraph("Stock options suffice:"), Code([tuning.best.stock_options]))
    elif tuning.settings_only and tuning.settings_only.stock_options:
        yield from (
            Paragraph('The "settings only" row needs just:'),
            Code([tuning.settings_only.stock_options]),
        )
    if tuning.boundaries:
        yield Paragraph(
            f"A boundary pays at {', '.join(tuning.boundaries)}. `hotloop ablate --insert` explains why."
        )


def _code(tuning: Tuning) -> Iterator[Part]:
    builds = (
        {"direct": tuning.direct, "best": tuning.best} if tuning.best.changes else {"direct": tuning.direct}
    )
    for label, build in builds.items():
        program = cache(partial(assembly.parse, build.assembly))
        for function in build.functions:
            yield parts.annotated(
                f"{function.name}, {label}", function.name, program, tuning.input, label == "direct"
            )


def _checks(tuning: Tuning) -> Iterator[Part]:
    if tuning.lint == "clean":
        yield Paragraph("By `hotloop lint`, no build lacks a wait, a wait state or a barrier.")
    for check in tuning.checks:
        yield Paragraph(
            f"On the CPU, with {check.launch}, every build of {check.kernel} gives the same bits."
        )
        yield from (Paragraph(warning, warning=True) for warning in check.warnings)
    kernels = [function.name for function in tuning.direct.functions if function.occupancy]
    if unchecked := [name for name in kernels if all(check.kernel != name for check in tuning.checks)]:
        which = f" for {', '.join(unchecked)}" * bool(tuning.checks)
        yield Paragraph(f"Values were not checked{which}. --check LAUNCH runs each result on the CPU.")


def _figures(tuning: Tuning) -> Iterator[Part]:
    builds = {
        "direct": tuning.direct.functions,
        "round trip": tuning.round_trip,
        **{f"boundary at {place}": functions for place, functions in tuning.boundaries.items()},
        "settings only": tuning.settings_only and tuning.settings_only.functions,
        "best": tuning.best.functions,
        **{f"alternative {number}": build.functions for number, build in enumerate(tuning.alternatives, 1)},
    }
    for name in (function.name for function in tuning.direct.functions):
        rows = [
            (
                label,
                *(
                    getattr(function, c) if function.occupancy or c.startswith("loop") else "-"
                    for c in _COLUMNS
                ),
            )
            for label, functions in builds.items()
            for function in functions or ()
            if function.name == name
        ]
        if len(name) > len("settings only"):
            yield Heading(short(name), 3)
            name = ""
        yield Table((name, *_COLUMNS.values()), rows)
