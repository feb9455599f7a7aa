"""A work-group's ways through a kernel, with the LDS addresses of each lane on each of them.

Waves go together until a branch that they are known to take differently, and join again afterwards. A branch
on a value that is not known is taken both ways, by all the waves that test that same value. So two copies of
a loop, each for some of the waves, end after the same trip.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from hotloop.amd.analysis.routes import Gap, Routes
from hotloop.amd.isa import registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Unit
from hotloop.amd.isa.registers import BANKS, EXEC, SCC
from hotloop.amd.lanes import state
from hotloop.amd.lanes.accesses import Access, Accesses
from hotloop.amd.lanes.masks import Masks
from hotloop.amd.lanes.relevance import Relevance
from hotloop.amd.lanes.spills import Spills
from hotloop.amd.lanes.state import Registers
from hotloop.amd.lanes.transfer import Transfer, is_not_zero
from hotloop.amd.lanes.value import Value, known, opaque
from hotloop.amd.lanes.variants import Effort, Variants
from hotloop.base import flow
from hotloop.base.arrays import Array
from hotloop.base.errors import Undecided
from hotloop.base.loops import find_loops, innermost

_MOST_BARRIERS_APART = 32
# A walk may follow this many instructions for each in the kernel, and some more. A step counts as ten.
_WORK_FOR_EACH, _MORE_WORK, _WORK_OF_STEP = 10, 150_000, 10


class Region(NamedTuple):
    """What follows a branch that each wave may take in its own way."""

    serial: int  # it is new each time that the branch is taken, so that only its two sides are merged
    branch: Instruction
    end: int | None  # the block at which they all meet again


class Group(NamedTuple):
    block: int
    waves: int  # a bit for each
    region: Region | None = None
    # Set once it has run its block and waits at a branch that is not known. It is new each time, so that what
    # the branch tests is not merged before other groups have come to test the same.
    parked: int = 0

    @property
    def is_parked(self) -> bool:
        return self.parked != 0


class Place(NamedTuple):
    groups: tuple[Group, ...]
    barriers: tuple[int, ...]  # how many more each wave has passed than the last one


class Edge(NamedTuple):
    step: int
    way: int | None  # out of the block
    barriers: int  # that the last wave has passed on the way


@dataclass(slots=True)
class Step:
    """One group runs one block. If it is parked, it only takes the branch."""

    place: Place
    group: Group
    accesses: dict[int, list[Access]] = field(default_factory=dict)  # by the address of the instruction
    edges: list[Edge] = field(default_factory=list)
    doubt: Gap | None = None  # why the waves may not go on as the edges say


Groups = dict[Group, Registers]


class Walk:
    def __init__(self, routes: Routes, ids: Array, active: Array, effort: Effort) -> None:
        """`ids` is what v0 starts with and `active` is EXEC, both by wave and lane."""
        self._routes, self._with_data = routes, effort.with_data
        self._accesses, spills = Accesses(routes), Spills(routes.program, routes.kernel)
        self._relevance = Relevance(routes, self._accesses, spills, effort)
        self._transfer = Transfer(routes, spills, len(ids))
        self._waves = np.arange(len(ids), dtype=np.uint32)[:, None]
        self._loops = innermost(find_loops(dict(enumerate(block.successors for block in routes.blocks)), 0))
        self._variants: dict[Place, Variants] = defaultdict(lambda: Variants(effort))
        self._numbers: dict[tuple[Place, Hashable], int] = {}
        self._places: list[Place] = []
        self._seen: dict[Hashable, Access] = {}
        self.waves = len(ids)
        self._serial = 0
        self._budget = _MORE_WORK + _WORK_FOR_EACH * sum(len(block.code) for block in routes.blocks)
        self._decided: set[int] = set()  # this and the next are blocks, by how their branches were taken
        self._guessed: set[int] = set()
        self.steps: dict[int, Step] = {}  # the first is number 0
        if 0 in self._relevance.blocks:
            start = {Group(0, (1 << len(ids)) - 1): self._first_registers(ids, active)}
            number, _, arrival = self._arrive(start, [0] * len(ids), may_count=True)
            flow.solve(
                {number: (number, arrival)},
                self._flow,
                self._join,
                lambda number: min(g.block for g in self._places[number].groups),
            )
            reached = flow.reachable([0], lambda number: (edge.step for edge in self.steps[number].edges))
            self.steps = {number: self.steps[number] for number in reached}

    @property
    def has_lost_count(self) -> bool:
        """Whether a branch was known at first, and no longer once trips were merged."""
        return not self._decided.isdisjoint(self._guessed)

    def is_on_every_way(self, block: int) -> bool:
        """Whether every wave comes to a block, unless it is done with LDS by then."""
        return block == 0 or self._relevance.is_bound_for(0, block)

    def _first_registers(self, ids: Array, active: Array) -> Registers:
        """The arguments and the work-group's number are the same in all waves."""
        fields = self._routes.kernel.descriptor
        implied = sum(map(len, fields.user_sgprs.values()))
        count = max(fields["user_sgpr_count"], implied) + sum(
            fields[f"system_sgpr_workgroup_id_{a}"] for a in "xyz"
        )
        first = Registers(
            Masks(len(ids)), self._waves, {n: opaque(("at the start", n)) for n in range(min(count, 32))}
        )
        halves = np.packbits(active, axis=1, bitorder="little").view(np.uint32)
        first.held |= {EXEC.first + half: Value(halves[:, half, None]) for half in range(2)}
        first.held[BANKS["v"].first] = Value(ids)
        return first

    def _join(
        self, old: tuple[int, tuple[Registers, ...]], new: tuple[int, tuple[Registers, ...]]
    ) -> tuple[int, tuple[Registers, ...]]:
        by_wave = any(group.region for group in self._places[old[0]].groups)
        return old[0], state.joined(old[1], new[1], old[0], by_wave=by_wave)

    def _flow(
        self, number: int, fact: tuple[int, tuple[Registers, ...]]
    ) -> Iterator[tuple[int, tuple[int, tuple[Registers, ...]]]]:
        self._serial += 1
        place = self._places[number]
        groups, barriers = dict(zip(place.groups, fact[1], strict=True)), [*place.barriers]
        group = self._next(groups, barriers)
        self._budget -= _WORK_OF_STEP + len(self._relevance.followed[group.block])
        if self._budget < 0:
            raise Undecided("its waves can go too many ways")
        step = self.steps[number] = Step(place, group)
        held = groups.pop(group).only(-1)
        if not group.is_parked:
            if group.region and group.region.end == group.block:
                group = step.group = group._replace(region=None)
            self._run(number, step, held, barriers)
        for way, onwards, may_count in self._branch(step, held, groups, barriers):
            if onwards:
                to, passed, arrival = self._arrive(onwards, barriers, may_count=may_count)
                step.edges.append(Edge(to, way, passed))
                yield to, (to, arrival)

    def _next(self, groups: Groups, barriers: list[int]) -> Group:
        """A branch that decides over barriers goes last, so that other groups can come to their copies."""
        relevance = self._relevance

        def rank(group: Group) -> tuple[object, ...]:
            waits = any(relevance.is_bound_for(other.block, group.block) for other in groups)
            decides = group.is_parked and relevance.decides_barriers(group.block)
            least = min(barriers[wave] for wave in registers.members(group.waves))
            return not group.region, waits, decides, group.is_parked, least, group.block

        return min(groups, key=rank) if len(groups) > 1 else next(iter(groups))

    def _run(self, number: int, step: Step, held: Registers, barriers: list[int]) -> None:
        group = step.group
        block, followed = self._routes.blocks[group.block], self._relevance.followed[group.block]
        is_staggered = any(barriers)
        for each in block.code:
            when = number, each.address
            if self._accesses.touches_lds(each):
                found = self._accesses.of(each, block, held, when, with_data=each.address in self._with_data)
                step.accesses[each.address] = [self._seen.setdefault(access.key, access) for access in found]
            if each.address in followed:
                self._transfer.apply(each, block, held, when)
                if is_staggered and each.counters and each.unit is not Unit.SMEM:
                    self._by_barriers(each, held, barriers, when)
            elif outdated := self._relevance.outdates.get(each.address):
                held.forget(outdated)
            elif each.unit is Unit.BARRIER:
                for wave in registers.members(group.waves):
                    barriers[wave] += 1
                if group.region:
                    reason = f"may go another way in each wave, and leads to the s_barrier at {each.place}"
                    step.doubt = Gap(group.region.branch, reason)
        if block.calls_away:
            held.forget(~EXEC.bits)

    def _by_barriers(self, load: Instruction, held: Registers, barriers: list[int], when: Hashable) -> None:
        """Memory may change between waves that load it with a barrier between them."""
        for number in registers.members(load.writes):
            loaded = held.read(number, when)
            later = opaque("barriers", loaded.identity, np.array(barriers, np.uint32)[:, None])
            held.write(number, later & Value(loaded.possible), when)

    def _branch(
        self, step: Step, held: Registers, others: Groups, barriers: list[int]
    ) -> Iterator[tuple[int | None, Groups, bool]]:
        """Each way out of the block, the groups after it, and whether a loop's trips are still counted."""
        group = step.group
        block = self._routes.blocks[group.block]
        taken = self._condition(group, held)
        if taken is None:
            for way in range(len(block.successors) or 1):
                yield way, self._moved(others, group, way, held), True
            return
        unknown, yes = (self._waves_of(flags) & group.waves for flags in (taken.unknown, taken.ones))
        (self._guessed if unknown else self._decided).add(group.block)
        if unknown != group.waves:
            for way, waves in ((0, yes), (1, group.waves & ~yes & ~unknown)):
                others = self._moved(others, group._replace(waves=waves), way, held)
            yield (
                0 if yes else 1,
                _with(others, group._replace(waves=unknown, parked=self._serial), held),
                True,
            )
        elif others and not group.is_parked:
            yield None, _with(others, group._replace(parked=self._serial), held), True
        else:
            yield from self._guess(step, _with(others, group._replace(parked=self._serial), held))

    def _guess(self, step: Step, groups: Groups) -> Iterator[tuple[int, Groups, bool]]:
        group = next(each for each in groups if each.waves & step.group.waves)
        block, tested = self._routes.blocks[group.block], self._tested(group, groups[group])
        alike = [
            g
            for g in groups
            if g == group or (g.is_parked and len(tested) == 1 and self._tested(g, groups[g]) == tested)
        ]
        region = None
        if self._relevance.blocks.issuperset(block.successors):
            if len(tested) > 1:
                region = Region(self._serial, block.code[-1], self._relevance.rejoins.get(group.block))
            if any(
                other.is_parked and other not in alike for other in groups
            ) and self._relevance.decides_barriers(group.block):
                step.doubt = Gap(
                    block.code[-1], "is not known to go as the branch does that other waves are at"
                )
        loop = self._loops.get(group.block)
        may_count = not loop or loop.blocks.issuperset(block.successors)
        for is_set in (True, False):
            onwards = {other: held for other, held in groups.items() if other not in alike}
            for each in alike:
                way = int(is_set != _is_taken_if_set(self._routes.blocks[each.block].code[-1]))
                onwards = self._moved(onwards, each._replace(region=each.region or region), way, groups[each])
            yield int(is_set != _is_taken_if_set(block.code[-1])), onwards, may_count

    def _flag(self, group: Group, held: Registers) -> Value:
        """Whether what the block's branch tests is not zero."""
        branch = self._routes.blocks[group.block].code[-1]
        words = [held.whole(number, group.block) for number in registers.members(branch.reads)]
        return (
            words[0] & known(1)
            if branch.reads == SCC.bits
            else is_not_zero(words or [held.anything(0, None)])
        )

    def _condition(self, group: Group, held: Registers) -> Value | None:
        """1 where the block's branch is taken."""
        code = self._routes.blocks[group.block].code
        if not code or code[-1].opcode.flow is not Flow.BRANCH:
            return None
        return self._flag(group, held) ^ known(not _is_taken_if_set(code[-1]))

    def _tested(self, group: Group, held: Registers) -> set[int]:
        identities = np.broadcast_to(self._flag(group, held).identity, self._waves.shape)
        return {int(identities[wave, 0]) for wave in registers.members(group.waves)}

    def _waves_of(self, flags: Array) -> int:
        return int(((flags != 0) << self._waves).sum())

    def _moved(self, others: Groups, group: Group, way: int, held: Registers) -> Groups:
        successors = self._routes.blocks[group.block].successors
        if not successors or successors[way] not in self._relevance.blocks:
            return others
        moved = group._replace(block=successors[way], parked=0)
        return _with(others, moved, held.only(self._relevance.live[moved.block]))

    def _arrive(
        self, groups: Groups, barriers: list[int], *, may_count: bool
    ) -> tuple[int, int, tuple[Registers, ...]]:
        """The number of the step, the barriers that all waves have passed, and each group's registers."""
        ordered, waves = sorted(groups, key=lambda group: group.waves), sum(group.waves for group in groups)
        least = min(barriers[wave] for wave in registers.members(waves))
        apart = tuple(count - least if waves >> wave & 1 else 0 for wave, count in enumerate(barriers))
        if max(apart) > _MOST_BARRIERS_APART:
            raise Undecided("its waves may pass different numbers of barriers")
        place, key = Place(tuple(ordered), apart), None
        if not any(group.region for group in groups):
            kinds: tuple[dict[Hashable, Value], ...] = {}, {}
            for group, held in groups.items():
                for_addresses = self._relevance.for_addresses[group.block]
                if group.is_parked:
                    successors = self._relevance.blocks.intersection(
                        self._routes.blocks[group.block].successors
                    )
                    for_addresses = reduce(or_, (self._relevance.for_addresses[to] for to in successors), 0)
                for number in held.held:
                    kinds[not for_addresses >> number & 1][group.waves, number] = held.read(number, None)
            key = self._variants[place].key(*kinds, may_count=may_count)
        if (place, key) not in self._numbers:
            self._numbers[place, key] = len(self._places)
            self._places.append(place)
        return self._numbers[place, key], least, tuple(groups[group] for group in ordered)


def _with(groups: Groups, group: Group, held: Registers) -> Groups:
    """A group joins one that is at the same place."""
    if not group.waves:
        return groups
    for other, its in groups.items():
        if (other.block, other.region, other.is_parked) == (group.block, group.region, group.is_parked):
            both = its.merged(held, group.waves >> held.waves & 1 != 0)
            rest = {each: groups[each] for each in groups if each != other}
            return {**rest, group._replace(waves=group.waves | other.waves): both}
    return {**groups, group: held}


def _is_taken_if_set(branch: Instruction) -> bool:
    return not branch.name.endswith(("scc0", "vccz", "execz"))
