"""What `RewriteMFMAFormStage` does with a function, or would do if it ran."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from hotloop.amd.isa.processors import Processor
from hotloop.commands.mfma import rules
from hotloop.commands.mfma.history import History
from hotloop.commands.mfma.pipeline import STRATEGY, Pipeline
from hotloop.commands.mfma.result import Stage
from hotloop.llvm.mir import machine_opcodes as opcodes
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.mir_dump import Snapshot, snapshots
from hotloop.llvm.toolchain import probes
from hotloop.llvm.toolchain.base import MIR_STAGE

_ON = f"-{rules.STAGE_SWITCH}=false"


def from_file(seen: History, cpu: Processor, attributes: Mapping[str, str] | None) -> Stage:
    """With no toolchain to ask, a rewrite that the file shows is all that is known of LLVM's part."""
    rewrote = _rewrote(seen) or None
    order = seen.scheduled.function if seen.scheduled and not rewrote else seen.function
    pricing = rules.Pricing(rules.Candidates(order), cpu, attributes)
    return Stage(
        strategy=None,
        present=rewrote,
        enabled=rewrote,
        switch=None,
        preconditions=pricing.preconditions,
        cost=pricing.cost(),
        llvm_rewrites=rewrote,
    )


class Inquiry:
    """Asks a toolchain. One more compile, which stops at the scheduler, serves every function."""

    def __init__(self, pipeline: Pipeline, cpu: Processor) -> None:
        self._pipeline = pipeline
        self._cpu = cpu
        self._has_switch = rules.STAGE_SWITCH in pipeline.known_options
        self._runs: dict[tuple[str, ...], dict[str, Snapshot]] = {}

    def stage(self, seen: History, attributes: Mapping[str, str] | None, has_candidates: bool) -> Stage:
        strategy = self._pipeline.strategy or (attributes or {}).get(STRATEGY)
        enabled = _rewrote(seen) or self._probe(strategy)
        can_run = enabled or (self._has_switch and self._probe(strategy, _ON))
        decision = None
        order = seen.scheduled.function if seen.scheduled else seen.function
        if has_candidates:
            initial = self._initial_schedule(seen, *[_ON] * self._has_switch)
            decision = _rewrote(initial) if can_run else None
            if decision and not enabled:  # the rewrite has replaced the schedule that was priced
                initial = self._initial_schedule(seen)
            order = (
                initial.scheduled.function if initial.scheduled and not _rewrote(initial) else seen.function
            )
        pricing = rules.Pricing(rules.Candidates(order), self._cpu, attributes)
        return Stage(
            strategy=strategy,
            present=enabled or self._has_switch,
            enabled=enabled,
            switch=_ON if can_run and not enabled else None,
            preconditions=pricing.preconditions,
            cost=pricing.cost(),
            llvm_rewrites=decision,
        )

    def _probe(self, strategy: str | None, *options: str) -> bool:
        toolchain = self._pipeline.subject.toolchain
        may_have_it = self._has_switch or any("rewrite-mfma" in name for name in self._pipeline.known_options)
        cpu = self._pipeline.subject.cpu
        return may_have_it and probes.rewrites_mfma_form(toolchain, cpu, strategy or "", options)

    def _initial_schedule(self, seen: History, *switches: str) -> History:
        if switches not in self._runs:
            later = (f"-{s}" for s in rules.LATER_STAGE_SWITCHES if s in self._pipeline.known_options)
            _, log = self._pipeline.run(
                (*switches, *later, f"-print-after={MIR_STAGE}", f"-stop-after={MIR_STAGE}")
            )
            self._runs[switches] = {snapshot.name: snapshot for snapshot in snapshots(log)}
        return replace(seen, scheduled=self._runs[switches].get(seen.name))


def _rewrote(seen: History) -> bool:
    return seen.scheduled is not None and _vgpr_forms(seen.scheduled.matrix_ops) < _vgpr_forms(seen.function)


def _vgpr_forms(function: mir.Function) -> int:
    return sum(opcodes.is_vgpr_form(instruction.opcode) for instruction in function.instructions())
