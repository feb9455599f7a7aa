"""One way to cut a loop into nodes and to house its values, with an order that the search improves."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hotloop.amd.code import rewrites
from hotloop.amd.code.program import Program
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Unit
from hotloop.amd.schedule import homes, rotation
from hotloop.amd.schedule.allocation import allocated
from hotloop.amd.schedule.annealing import anneal
from hotloop.amd.schedule.emission import emitted
from hotloop.amd.schedule.graph import AGPRS, SGPRS, VGPRS, Graph, Node
from hotloop.amd.schedule.groups import Grouping
from hotloop.amd.schedule.homes import Homes, Tenant
from hotloop.amd.schedule.ordering import Ordering
from hotloop.amd.schedule.problem import Hardware, Pressure, problem
from hotloop.amd.schedule.surroundings import Site
from hotloop.amd.schedule.trips import Item
from hotloop.amd.timing import lines
from hotloop.amd.timing.costs import Costs, Step
from hotloop.amd.timing.facts import SIMDS
from hotloop.amd.timing.model import Member, Workload
from hotloop.base.arrays import Array

_CAUTION = 1.25  # times the latency, for the search
_LEAN_HEAT, _SPARE_SGPRS = 8.0, 6
_COPIES = {Unit.VALU: Instruction("v_mov_b32_e32", "v0, v1"), Unit.SALU: Instruction("s_mov_b32", "s0, s1")}


@dataclass(frozen=True)
class Task:
    program: Program
    site: Site
    workload: Workload  # of the old loop
    banks: Mapping[str, range]  # the registers that may be used
    first_free_slot: int | None  # None if nothing more may go to scratch
    latency: int
    seed: int
    tick: Callable[[], None]
    effort: float = 1.0

    @cached_property
    def ordering(self) -> Ordering:
        return Ordering(self.site, self.program.evaluate)

    def steps(self, code: Sequence[Item], member: Member) -> list[Step | None]:
        """As one wave runs some new code. None is for an instruction that it skips."""
        old = {item.origin: item.instruction for item in self.site.trip.items}
        seen = {step.instruction.address: step for step in self.workload.steps[member.first : member.stop]}
        runs = {None, *(item.block for item in code if item.origin and old[item.origin].address in seen)}
        steps: list[Step | None] = []
        for each, origin, block, *_ in code:
            step = seen.get(old[origin].address) if origin else None
            if block not in runs:
                steps.append(None)
            elif each.unit is Unit.SCRATCH and self.site.has_slots:
                steps.append(Step(each, traffic=lines.assumed(each, self.workload.facts), is_spill=True))
            elif step and step.instruction.mnemonic == each.mnemonic and each is not code[-1].instruction:
                steps.append(step._replace(instruction=each))
            else:
                steps.append(Step(each, is_taken=True))
        return steps

    def workload_of(self, code: Sequence[Item]) -> Workload:
        old, steps, trips = self.workload, list[Step](), {}
        for member in {member[:2]: member for member in old.members}.values():
            own = (
                [*filter(None, self.steps(code, member))]
                if member.is_measured
                else old.steps[member.first : member.stop]
            )
            trips[member[:2]] = len(steps), len(steps) + len(own)
            steps += own
        members = [Member(*trips[member[:2]], *member[2:]) for member in old.members]
        return Workload.of(Costs(self.program), steps, members, old.groups)


class Choices(NamedTuple):
    """Instructions go by their indices in the kernel."""

    kept: frozenset[int] = frozenset()  # the compiler's moves and spills that stay
    order: tuple[int | None, ...] = ()  # to start from, if not the compiler's
    early: frozenset[int | None] = frozenset()  # what runs during the trip before
    is_buffered: bool = False  # early loads get registers of their own, and are copied at the end of a trip
    in_scratch: tuple[Tenant, ...] = ()  # this and the next are fetched for each use
    in_agprs: tuple[Tenant, ...] = ()


class Schedule(NamedTuple):
    loop: rewrites.Loop
    workload: Workload
    once: Workload  # of the way in, one trip and the way out


class Plan:
    def __init__(self, task: Task, choices: Choices) -> None:
        self.task, self.choices = task, choices
        self._graph = graph = Graph(task.site, choices.kept, renames_scalars=bool(choices.early))
        if choices.order:
            graph.reorder(choices.order)
        if choices.early:
            rotation.rotate(graph, task.ordering, choices.early)
        self._awaits = rotation.shifted(graph, task.ordering.awaits)
        task.ordering.constrain(graph.nodes)
        self._own = {*graph.nodes}
        self._homes = Homes(graph, task.first_free_slot or 0)
        for each in choices.in_scratch:
            self._homes.to_scratch(each.values)
        self._homes.fetch({value for each in choices.in_agprs for value in each.values})
        self._grouping = Grouping(graph, is_buffered=choices.is_buffered)
        waves = -(-len(task.workload.members) * task.workload.groups // SIMDS)
        hardware = Hardware(task.program.cpu, task.workload.facts, waves)
        self._problem = problem(graph, self._grouping, self._awaits, self._ops(), hardware, self._homes.slots)
        self.size = len(graph.nodes)
        self._order = np.arange(self.size)
        self.cycles = self.lacking = 0  # by the quick model, and in registers

    @property
    def order(self) -> list[Node]:
        return [self._graph.nodes[number] for number in self._order]

    @property
    def origins(self) -> tuple[int | None, ...]:
        """Its order, without the nodes that only fetch or copy a value for another."""
        return tuple(node.origin for node in self.order if node in self._own)

    @property
    def tenants(self) -> list[Tenant]:
        return homes.tenants(self._graph, self._grouping, self.order)

    def search(self, moves: int, spare: int, heat: float) -> None:
        """Makes `moves` for each node, towards a fast order that leaves `spare` registers."""
        self.cycles, over = self._annealed(moves, spare, heat)
        self.lacking = max(*over, 0)

    def lean(self, moves: int, spare: int) -> Pressure:
        """Seeks an order that leaves `spare` registers, however slow it is, and gives those that it lacks."""
        return self._annealed(moves, spare, _LEAN_HEAT, is_timed=False)[1]

    def _annealed(
        self, moves: int, spare: int, heat: float, *, is_timed: bool = True
    ) -> tuple[int, Pressure]:
        task, banks = self.task, self.task.banks
        task.tick()
        vgprs = len(banks[VGPRS]) - task.site.fixed.bit_count() - spare
        limit = Pressure(vgprs, vgprs + len(banks[AGPRS]), len(banks[SGPRS]) - _SPARE_SGPRS)
        limited = self._problem._replace(limit=limit.packed)
        cycles, over = anneal(limited, self._order, moves * self.size, heat, task.seed % 2**32, is_timed)
        return cycles, Pressure(*over.tolist())

    def schedule(self) -> Schedule | None:
        """None if its values find no registers."""
        task, graph, order = self.task, self._graph, self.order
        if (places := allocated(graph, self._grouping, order, self._homes.slots, task.banks)) is None:
            return None
        usable = [n for bank in task.banks.values() for n in bank if not graph.named >> n & 1]
        loop, body, once = emitted(
            graph, order, places | self._homes.slots, usable, self._awaits, task.program
        )
        return Schedule(loop, task.workload_of(body), task.workload_of(once))

    def _ops(self) -> list[Array]:
        task, pieces = self.task, []
        for node in self._graph.nodes:
            pieces.append(
                [item for item in node.items if item.instruction.unit is not Unit.WAIT]
                or [Item(_COPIES[node.unit])]
            )
        member = next(each for each in task.workload.members if each.is_measured)
        steps = task.steps(
            [*(item for piece in pieces for item in piece), task.site.trip.closing[-1]], member
        )
        run = [*filter(None, steps)]
        members = [Member(0, len(run))] * len(task.workload.members)
        ops = Workload.of(Costs(task.program), run, members, task.workload.groups).at(_CAUTION * task.latency)
        ends = np.cumsum([*map(bool, steps)])[np.cumsum([*map(len, pieces)]) - 1]
        return np.split(ops, ends)[:-1]
