"""Whether two runs of one launch give the same outputs."""

from __future__ import annotations

from hotloop.analysis import agreement
from hotloop.emulate import evidence
from hotloop.emulate.result import Equivalence, Output, Run, Verdict
from hotloop.formats.launch import Launch


def compare(launch: Launch, a: Run, b: Run, snr_db: float | None = None) -> Equivalence:
    outputs, warnings = [], []
    for index in sorted({*a.outputs, *b.outputs}) if a.finished and b.finished else ():
        first, second = (evidence.values(launch, index, run.buffers[index]) for run in (a, b))
        output = Output(
            argument=index, name=launch.buffers[index].name, agreement=agreement.compare(first, second)
        )
        outputs.append(output)
        is_untyped = launch.buffers[index].file and launch.buffers[index].dtype is None
        if is_untyped and first.dtype.kind in "iu" and first.itemsize <= 2 and not output.agreement.identical:
            warnings.append(
                f'The figures for {output} take it as {first.dtype}. If it is not, give it a "dtype".'
            )
    if a.faults or b.faults:
        verdict = Verdict.FAULTY
    elif not all(output.agreement.reaches(snr_db) for output in outputs):
        verdict = Verdict.DIFFERENT
        if any(
            "atomic" in name and "add" in name and "f" in name.rpartition("_")[2]
            for name in a.executed.opcodes
        ):
            warnings.append(
                "Floating-point atomics round differently in another order, which no build fixes."
            )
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
    outputs = (evidence.values(launch, index, run.buffers[index]) for index in run.outputs)
    return (bool(run.loops) and not any(loop.trips for loop in run.loops)) or all(
        map(evidence.emptiness, outputs)
    )
