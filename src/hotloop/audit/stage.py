"""What `RewriteMFMAFormStage` does with a function, or would do if it ran."""

from __future__ import annotations

from collections.abc import Mapping

from hotloop.audit import rules
from hotloop.audit.history import History, history
from hotloop.audit.pipeline import Pipeline, by_function
from hotloop.audit.result import Stage
from hotloop.formats import mir
from hotloop.targets import machine_opcodes as opcodes
from hotloop.targets.processors import Processor
from hotloop.toolchain import probes
from hotloop.toolchain.base import MIR_STAGE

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
        self._runs: dict[tuple[str, ...], dict[str, History | None]] = {}

    def stage(self, seen: History, has_candidates: bool) -> Stage:
        strategy = self._pipeline.strategy_of(seen.name)
        enabled = _rewrote(seen) or self._probe(strategy)
        can_run = enabled or (self._has_switch and self._probe(strategy, _ON))
        decision = None
        order = seen.scheduled.function if seen.scheduled else seen.function
        if has_candidates:
            initial = self._initial_schedule(seen.name, *[_ON] * self._has_switch) or seen
            decision = _rewrote(initial) if can_run else None
            if decision and not enabled:  # the rewrite has replaced the schedule that was priced
                initial = self._initial_schedule(seen.name) or seen
            order = (
                initial.scheduled.function if initial.scheduled and not _rewrote(initial) else seen.function
            )
        pricing = rules.Pricing(rules.Candidates(order), self._cpu, self._pipeline.attributes.get(seen.name))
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

    def _initial_schedule(self, name: str, *switches: str) -> History | None:
        if switches not in self._runs:
            later = (f"-{s}" for s in rules.LATER_STAGE_SWITCHES if s in self._pipeline.known_options)
            stop = (f"-{option}={MIR_STAGE}" for option in ("print-before", "print-after", "stop-after"))
            _, log = self._pipeline.run((*switches, *later, *stop))
            self._runs[switches] = {name: history(found) for name, found in by_function(log).items()}
        return self._runs[switches].get(name)


def _rewrote(seen: History) -> bool:
    return seen.scheduled is not None and _vgpr_forms(seen.scheduled.function) < _vgpr_forms(seen.function)


def _vgpr_forms(function: mir.Function) -> int:
    return sum(opcodes.is_vgpr_form(instruction.opcode) for instruction in function.instructions())
