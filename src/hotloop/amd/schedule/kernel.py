"""Scheduling the hot loops of a kernel."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

from hotloop.amd.analysis import sharing
from hotloop.amd.analysis.metrics import occupancy_of
from hotloop.amd.code import rewrites
from hotloop.amd.code.kernel import Kernel
from hotloop.amd.code.program import Program
from hotloop.amd.code.rewrites import Rewrite
from hotloop.amd.isa import locations, occupancy, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.locations import SLOTS
from hotloop.amd.isa.opcodes import Unit
from hotloop.amd.isa.processors import BANK_SIZE, processor
from hotloop.amd.isa.registers import BANKS
from hotloop.amd.schedule.graph import AGPRS, SGPRS, VGPRS
from hotloop.amd.schedule.plan import Schedule, Task
from hotloop.amd.schedule.search import schedules
from hotloop.amd.schedule.surroundings import Surroundings
from hotloop.amd.schedule.trips import Unschedulable, instruction
from hotloop.amd.timing.kernel import KernelModel, Launched
from hotloop.amd.timing.loop import LoopModel
from hotloop.amd.timing.times import HOT, TIE, latencies, mean_gain

_LEAST_TRIPS = 4  # with fewer, a new loop hardly repeats, and the model cannot see its steady state
_ADDRESSABLE_SGPRS = 102


class Options(NamedTuple):
    dynamic_lds: int = 0  # that is known
    latency: int | None = None
    distinct: Collection[int] = ()  # the numbers of the kernel's `noalias` arguments
    seed: int = 0
    effort: float = 1.0  # scales the length of each search
    # It is called between the steps of a search, which it may end by raising.
    tick: Callable[[], None] = lambda: None


class Scheduler:
    def __init__(self, program: Program, kernel: Kernel, options: Options) -> None:
        self._program, self._kernel, self._options = program, kernel, options
        model = KernelModel(program, kernel, Launched(None, options.dynamic_lds or None))
        self._latency = options.latency or model.usual_latency
        self.tasks: dict[LoopModel, Task] = {}
        self.notes: list[str] = []  # such as why a hot loop is left alone
        if model.residency.occupancy < occupancy_of(program, kernel, options.dynamic_lds)[0]:
            self.notes.append(
                "The kernel seems to ask for enough LDS at launch to limit its occupancy. With "
                "--dynamic-lds, its loops may use more registers."
            )
        for loop, share in model.shares(self._latency).items():
            if share >= HOT and not loop.inner:
                try:
                    self.tasks[loop] = self._task(loop)
                except Unschedulable as reason:
                    self._note(loop, reason)

    def rewrite(self) -> Rewrite | None:
        found = []
        for loop, task in self.tasks.items():
            try:
                found.append(_best(task, loop).loop)
            except Unschedulable as reason:
                self._note(loop, reason)
        return self._with_resources(found) if found else None

    @cached_property
    def _surroundings(self) -> Surroundings:
        return Surroundings(self._program, self._kernel, self._options.distinct)

    def _note(self, loop: LoopModel, reason: Unschedulable) -> None:
        self.notes.append(f"The loop at {loop.source or loop.header} was not rescheduled: it {reason}.")

    def _task(self, loop: LoopModel) -> Task:
        if loop.trips and loop.trips < _LEAST_TRIPS:
            raise Unschedulable(f"makes only {loop.trips} trip{'s' * (loop.trips > 1)}")
        program, kernel, options = self._program, self._kernel, self._options
        blocks, code = self._surroundings.blocks, program.functions[kernel.name].instructions
        for own in blocks.loops:
            if {code[index].address for index in blocks.inside(own.blocks)} <= loop.addresses:
                break
        else:
            raise Unschedulable("has a call, or is in a function that the kernel calls")
        site = self._surroundings.site(own)
        if site.trip.has_settled_exit:
            raise Unschedulable("makes at most 2 trips")
        # A kernel with no scratch gets none: it would cost time at each launch, which no loop shows.
        may_spill = kernel.scratch_bytes and site.has_slots and not site.trip.is_divergent
        return Task(
            program=program,
            site=site,
            workload=loop.workload,
            banks=_banks(program, kernel, occupancy_of(program, kernel, options.dynamic_lds)[0]),
            first_free_slot=SLOTS.first + -(-kernel.scratch_bytes // 4) if may_spill else None,
            latency=self._latency,
            seed=options.seed,
            tick=options.tick,
            effort=options.effort,
        )

    def _with_resources(self, loops: Sequence[rewrites.Loop]) -> Rewrite:
        kernel = self._kernel
        code = (instruction(line.text) for loop in loops for line in loop.lines if not line.is_label)
        used = reduce(or_, (bits for each in code for bits in _locations(each)))
        used |= self._program.functions[kernel.name].named
        vgprs, agprs = (max(kernel.registers[bank], registers.extent(used, bank)) for bank in (VGPRS, AGPRS))
        scratch_bytes = max(kernel.scratch_bytes, 4 * (used >> SLOTS.first).bit_length())
        return Rewrite(tuple(loops), vgprs, agprs, registers.extent(used, SGPRS), scratch_bytes)


def _locations(each: Instruction) -> Iterator[int]:
    yield from each.effects.named
    yield from [slots.bits] if (slots := locations.slots(each)) else ()


def _best(task: Task, loop: LoopModel) -> Schedule:
    """It must be clearly faster, with its way in and out, and no slower at half or at double the latency."""

    def gains(schedule: Schedule) -> list[float]:
        trips = loop.repeats
        return [
            trips
            * loop.cycles(at)
            / (schedule.once.run(at).cycles + (trips - 1) * schedule.workload.run(at).cycles)
            for at in latencies(task.latency)
        ]

    found = [(gains(each), each) for each in schedules(task)]
    if not (faster := [(own, each) for own, each in found if own[0] >= TIE and min(own) >= 1]):
        hint = ", and its loads may not pass its stores (see --no-alias)" * _may_alias(task)
        raise Unschedulable(f"is not clearly faster in any order that was tried{hint}")
    return max(faster, key=lambda pair: mean_gain(pair[0]))[1]


def _may_alias(task: Task) -> bool:
    accesses = [item for item in task.site.trip.items if item.instruction.unit is Unit.VMEM]
    loads = [item for item in accesses if not sharing.may_store(item.instruction)]
    return len(loads) < len(accesses) and any(item.origin not in task.site.constant for item in loads)


def _banks(program: Program, kernel: Kernel, waves: int) -> Mapping[str, range]:
    """The code outside the loop keeps its registers, so no bank can shrink."""
    cpu, own = processor(program.cpu), kernel.registers
    largest = occupancy.launch_budget(cpu, kernel.footprint.workgroup_sizes[1], cpu.wave_size, wgp_mode=False)
    budget = min(occupancy.vector_budget(cpu, waves), largest)
    budget = max(budget, occupancy.vector_total(cpu, own["v"], own["a"]))
    vgprs = min(BANK_SIZE, (budget - own["a"]) // 4 * 4)

    def keeps_occupancy(sgprs: int) -> bool:
        footprint = kernel.footprint._replace(sgprs=sgprs)
        return sgprs <= own["s"] or occupancy.occupancy(cpu, footprint, granular=True)[0] >= waves

    sgprs = max(count for count in range(_ADDRESSABLE_SGPRS + 1) if keeps_occupancy(count + cpu.extra_sgprs))
    sizes = {VGPRS: vgprs, AGPRS: min(BANK_SIZE, budget - vgprs), SGPRS: sgprs}
    return {bank: range(BANKS[bank].first, BANKS[bank].first + size) for bank, size in sizes.items()}
