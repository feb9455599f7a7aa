"""`tune` on a terminal."""

from __future__ import annotations

from pathlib import Path

from hotloop.report import text
from hotloop.tuning.result import Tuning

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


def show(tuning: Tuning) -> None:
    text.line(f"{tuning.input}: {tuning.cpu}, {tuning.compiles} compile{'s' * (tuning.compiles > 1)}")
    text.provenance(tuning.compiled_by)
    if tuning.interrupted:
        text.line("Interrupted: this is the best so far. Run the same command again to resume.", "yellow")
    _figures(tuning)

    text.line()
    if tuning.best.changes:
        text.line("What changed:", "bold")
        for change in tuning.best.changes:
            text.line(f"  - {change}")
    else:
        text.line("Nothing beat the direct compile, so it is the result.", "bold")
    if tuning.best.stock_options:
        text.line(f"Stock options suffice: {tuning.best.stock_options}")
    elif tuning.settings_only and tuning.settings_only.stock_options:
        text.line(f'The "settings only" row needs just: {tuning.settings_only.stock_options}')

    if tuning.boundaries:
        text.line(
            f"A boundary pays at {', '.join(tuning.boundaries)}. `hotloop ablate --insert` explains why."
        )

    text.line()
    text.notes(tuning.notes)
    for failure in tuning.failures[:_MOST_FAILURES]:
        reproducer = f" (reproducer: {failure.reproducer})" if failure.reproducer else ""
        text.line(f"Dropped {failure.candidate}: {failure.message}{reproducer}", "yellow")
    if len(tuning.failures) > _MOST_FAILURES:
        text.line(f"{len(tuning.failures) - _MOST_FAILURES} more were dropped; --json lists them.", "yellow")
    if tuning.files:
        best, others = tuning.files[:3], tuning.files[3:]
        text.line(
            f"Wrote {', '.join(best)}" + (f"; other builds are in {Path(others[0]).parent}" if others else "")
        )
    _checks(tuning)
    text.line("These are static counts. Nothing was timed.")


def _checks(tuning: Tuning) -> None:
    for check in tuning.checks:
        text.line(f"On the CPU, with {check.launch}, every build of {check.kernel} gives the same bits.")
        for warning in check.warnings:
            text.line(f"  {warning}", "yellow")
    kernels = [function.name for function in tuning.direct.functions if function.occupancy]
    if unchecked := [name for name in kernels if all(check.kernel != name for check in tuning.checks)]:
        which = f" for {', '.join(unchecked)}" * bool(tuning.checks)
        text.line(f"Values were not checked{which}. --check LAUNCH runs each result on the CPU.")


def _figures(tuning: Tuning) -> None:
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
            text.line(f"\n{name}", "bold")
            name = ""
        text.table((name, *_COLUMNS.values()), rows)
