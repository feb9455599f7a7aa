"""Whether two runs of one launch give the same outputs."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from hotloop.amd.emulate import evidence
from hotloop.amd.emulate.launch import Launch
from hotloop.amd.emulate.result import Equivalence, Output, Run, Verdict
from hotloop.amd.isa.opcodes import Unit
from hotloop.base import agreement


def compare(launch: Launch, a: Run, b: Run, snr_db: float | None = None) -> Equivalence:
    outputs, warnings = [], []
    for index in sorted({*a.outputs, *b.outputs}) if a.finished and b.finished else ():
        buffer = launch.buffers[index]
        stored = np.logical_or.reduce([run._stored[index] for run in (a, b) if index in run.outputs])
        first, second = (evidence.values(launch, index, run.buffers[index], stored) for run in (a, b))
        found = agreement.compare(first, second)
        if first.size == buffer.array.size:
            found = replace(found, shape=buffer.array.shape)
        outputs.append(output := Output(argument=index, name=buffer.name, agreement=found))
        if evidence.may_hide_floats(buffer) and not found.identical:
            warnings.append(
                f'The figures for {output} take it as {first.dtype}. If it is not, give it a "dtype".'
            )
    barriers = [run.executed.classes[Unit.BARRIER] for run in (a, b)]
    if a.finished and b.finished and barriers[0] != barriers[1]:
        warnings.append(
            f"The builds pass {barriers[0]:,} and {barriers[1]:,} barriers. A missing one shows here only if "
            "this launch has a race on LDS, and `hotloop lint` checks every path."
        )
    if a.faults or b.faults:
        verdict = Verdict.FAULTY
    elif not all(output.agreement.reaches(snr_db) for output in outputs):
        verdict = Verdict.DIFFERENT
    elif shows_nothing(launch, a) or shows_nothing(launch, b):
        verdict = Verdict.INCONCLUSIVE
    else:
        verdict = (
            Verdict.IDENTICAL if all(output.agreement.identical for output in outputs) else Verdict.CLOSE
        )
    warnings += [each if each in b.warnings else f"{a.file}: {each}" for each in a.warnings]
    warnings += [f"{b.file}: {each}" for each in b.warnings if each not in a.warnings]
    return Equivalence(verdict=verdict, outputs=tuple(outputs), warnings=tuple(warnings), runs=(a, b))


def shows_nothing(launch: Launch, run: Run) -> bool:
    """Whether it reaches none of its loops, or has no output with a value in it."""
    is_empty = all(
        evidence.emptiness(launch.buffers[index], evidence.values(launch, index, run.buffers[index], flags))
        for index, flags in run._stored.items()
    )
    return is_empty or (bool(run.loops) and not any(loop.trips for loop in run.loops))
