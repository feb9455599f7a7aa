"""A list of instructions as one trip, with no kernel around it to give the lanes' addresses."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from hotloop.amd.code.program import Program
from hotloop.amd.isa.addresses import address_registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import VECTOR_MEMORY, Flow, Trait, Unit
from hotloop.amd.isa.processors import processor
from hotloop.amd.isa.registers import LANES
from hotloop.amd.lanes.slices import sliced
from hotloop.amd.timing import lines
from hotloop.amd.timing.banks import Banks
from hotloop.amd.timing.costs import Costs, Step
from hotloop.amd.timing.facts import SIMDS
from hotloop.amd.timing.loop import LoopModel
from hotloop.amd.timing.model import Member, Workload
from hotloop.amd.timing.result import KernelCycles
from hotloop.amd.timing.stand_ins import Machine
from hotloop.base.errors import HotloopError

_ASSUMPTIONS = (
    "LDS has no bank conflicts, and the lanes of a global access lie side by side and miss the L1 cache. "
    "If its address moves by less than a cache line in a trip, only that much of each line is of use.",
    "A conditional branch is taken only if it is the last instruction.",
)


class BareLoop:
    def __init__(
        self, program: Program, group_waves: int | None, waves_per_simd: int | None, *, stagger: bool
    ) -> None:
        """The one function of `program` is the trip. With `stagger`, the later half of the waves lag."""
        (function,), costs = program.functions.values(), Costs(program)
        self._cpu, self.name, self._stagger = program.cpu, function.name, stagger
        self._group_waves = group_waves = group_waves or SIMDS * (2 if stagger else 1)
        self._waves = -(-group_waves // SIMDS) if waves_per_simd is None else waves_per_simd
        most = processor(program.cpu).max_waves
        if not 1 <= self._waves <= most:
            raise HotloopError(f"a SIMD holds 1 to {most} waves, not {self._waves}")
        if SIMDS * self._waves < group_waves:
            raise HotloopError(f"a work-group of {group_waves} waves puts more than {self._waves} on a SIMD")
        if stagger and not any(each.unit is Unit.BARRIER for each in function.instructions):
            raise HotloopError("has no barrier, so its waves cannot be staggered", fix="Drop --stagger.")
        steps = _steps(program, function.instructions, costs)
        members = [
            Member(0, len(steps), int(stagger and 2 * wave >= group_waves)) for wave in range(group_waves)
        ]
        workload = Workload.of(costs, steps, members, SIMDS * self._waves // group_waves)
        addresses = frozenset(each.address for each in function.instructions)
        self.loops = [
            LoopModel(function.instructions[0].place, None, 1, workload, np.ones(len(steps), bool), addresses)
        ]

    def described(self, file: str, latency: int | None) -> KernelCycles:
        (loop,) = self.loops
        latency = latency or loop.workload.facts.latency
        return KernelCycles(
            name=self.name,
            file=file,
            cpu=self._cpu,
            latency=latency,
            occupancy=self._waves,
            occupancy_limited_by=(),
            next_wave=None,
            waves_per_group=self._group_waves,
            waves_per_simd=loop.workload.groups * self._group_waves / SIMDS,
            stagger=self._stagger,
            lds_bytes=0,
            loops=(loop.described(latency, 1, None),),
            body=None,
            assumptions=_ASSUMPTIONS,
        )


def _steps(program: Program, code: Sequence[Instruction], costs: Costs) -> list[Step]:
    banks, moves = Banks(costs.facts), _moves(code, Machine(program, program.kernels[0], (LANES, 1, 1)))
    steps = []
    for each in code:
        step = Step(each, is_taken=each.opcode.flow is not Flow.BRANCH or each is code[-1])
        if each.unit is Unit.LDS:
            step = step._replace(service=banks.service(each, None))
        elif each.unit in VECTOR_MEMORY and each.effects.traits & Trait.ATOMIC:
            traffic = lines.assumed(each, costs.facts, moves.get(each.address, 0))
            step = step._replace(traffic=traffic, is_spill=each.unit is Unit.SCRATCH)
        steps.append(step)
    return steps


def _moves(code: Sequence[Instruction], machine: Machine) -> dict[int, int]:
    """The bytes by which the address of each access to global memory moves in a trip."""
    places: dict[int, list[int]] = {each.address: [] for each in code if each.unit is Unit.VMEM}
    effects, values = [*map(machine.effect, code)], machine.first
    _, followed = sliced(
        [[0]], {0: effects}, lambda each: address_registers(each) if each.address in places else 0
    )
    with np.errstate(all="ignore"):
        for effect in effects * 3:  # the first trip may set what the others start from
            if (each := effect.instruction).address in places:
                places[each.address].append(int(machine.touch(each, values).addresses[0, 0]))
            if each.address in followed[0]:
                machine.apply(effect, values)
    return {address: abs(third - second) for address, (_, second, third) in places.items()}
