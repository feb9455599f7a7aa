"""What pinning accumulators to AGPRs does to scratch and copies."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from hotloop.amd.code import assembly
from hotloop.amd.code.program import Program
from hotloop.base.workers import Workers
from hotloop.commands.mfma import traffic
from hotloop.commands.mfma.accumulators import Survey
from hotloop.commands.mfma.history import shape_of
from hotloop.commands.mfma.pipeline import Pipeline
from hotloop.commands.mfma.result import Experiment
from hotloop.llvm.experiment import round_trip
from hotloop.llvm.experiment.pins import Pinner, unpinnable
from hotloop.llvm.experiment.round_trip import VERIFY, Rejected
from hotloop.llvm.mir import mir
from hotloop.llvm.toolchain.base import JobFailed

_SHARES = (1 / 4, 1 / 2, 3 / 4, 1)


class Laboratory:
    def __init__(self, pipeline: Pipeline, direct: Program, workers: Workers) -> None:
        self._pipeline = pipeline
        self._direct = direct
        self._workers = workers

    def run(self, audited: Survey, numbers: Sequence[int]) -> tuple[Experiment, ...]:
        """The control, each of these families alone, and growing shares of them together.

        Raises `Rejected` or `JobFailed` where the function cannot go through MIR at all.
        """
        function = next(f for f in self._module.functions if f.name == audited.function.name)
        if not round_trip.can_edit(function):
            raise Rejected("the function has bundles or whole-wave code")
        # Triton 3.9 reads MIR with another LLVM than the one that was audited, which numbers registers anew.
        survey, barred = Survey(function), unpinnable(function)
        twins = dict(zip(_signatures(survey), survey.accumulators, strict=True))
        wanted = _signatures(audited)
        registers, failures = {}, []
        for number in numbers:
            twin = twins.get(wanted[number - 1])
            if twin and barred.isdisjoint(twin.registers):
                registers[number] = twin.registers
            else:
                cause = "a copy cannot stand in for one of its uses" if twin else "the MIR has no such family"
                failures.append(Experiment(pinned=(number,), traffic=None, failure=cause))
        shares = (tuple(registers)[: round(len(registers) * share)] for share in _SHARES)
        choices = dict.fromkeys([(), *((number,) for number in registers), *shares])
        pinner = Pinner(function)

        def attempt(chosen: tuple[int, ...]) -> Experiment:
            pinned = pinner.pin(function, frozenset().union(*(registers[number] for number in chosen)))
            module = self._module.with_functions({function.name: pinned})
            try:
                text = self._pipeline.resume(str(module), (VERIFY,)).output
            except JobFailed as failure:
                return Experiment(pinned=chosen, traffic=None, failure=failure.message)
            program = assembly.parse_without_lines(text.decode())
            return Experiment(
                pinned=chosen,
                traffic=traffic.by_function(program, self._pipeline.subject.dynamic_lds)[function.name],
                failure=None,
            )

        return (*self._workers.map(attempt, list(choices)), *failures)

    @cached_property
    def _module(self) -> mir.Module:
        return round_trip.editable(self._pipeline.lowered(), self._direct)


def _signatures(survey: Survey) -> list[tuple[tuple[int, str], ...]]:
    """Each accumulator's MFMAs, by their places among those of the function."""
    place = {mfma: index for index, mfma in enumerate(survey.candidates.mfmas)}
    return [tuple((place[mfma], shape_of(mfma)) for mfma in a.mfmas) for a in survey.accumulators]
