"""A trial run of one work-group, which finds each loop's path, its waves and the addresses in it.

Every block runs once, in order, and every loop twice, so that it shows how its addresses move. A wave follows
a branch whose outcome is certain, such as one on the wave's own number. Otherwise it is sent both ways, and
where ways meet it keeps the one with more work. It is also sent along a way that it cannot take, with the
lowest rank, so that a loop which no wave reaches on stand-ins is still tried.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import eq, ge, gt, le, lt, ne, or_
from typing import NamedTuple

import numpy as np

from hotloop.amd.analysis.routes import Routes
from hotloop.amd.code.kernel import Shape
from hotloop.amd.isa.addresses import address_registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Unit
from hotloop.amd.isa.registers import EXEC, SCC
from hotloop.amd.lanes.slices import sliced
from hotloop.amd.timing.stand_ins import Compared, Machine, Touch, Values, merged
from hotloop.base import flow
from hotloop.base.loops import Loop, find_loops, innermost

Trail = tuple[int, "Trail"] | None  # a block, and those before it
_END = -1
_RELATIONS = {"eq": eq, "lg": ne, "lt": lt, "le": le, "gt": gt, "ge": ge}
_ADDRESSED = (Unit.LDS, Unit.VMEM, Unit.SMEM)  # scratch is laid out so that its lanes lie side by side
_RARE = 0.4  # of a loop's trips, which is less than a block that half the waves run


class Visit(NamedTuple):
    """What one wave does in a loop."""

    path: tuple[int, ...]  # the blocks of a trip, with those of each inner loop once
    barriers: int  # that it has passed before the loop


class _Way(NamedTuple):
    """How one wave came to a block."""

    is_possible: bool
    work: int
    barriers: int
    trail: Trail
    values: Values


_Ways = dict[int, _Way]  # by wave


class Trial:
    def __init__(
        self, routes: Routes, shape: Shape, hits: Mapping[int, int] | None, *, all_lds: bool
    ) -> None:
        """With the `hits` of a trace, by address, a wave keeps out of blocks that were rarely run.

        Addresses are found in loops, and with `all_lds` also those of all other accesses to LDS.
        """
        self._blocks = blocks = routes.blocks
        self._machine = machine = Machine(routes.program, routes.kernel, shape)
        self.waves = machine.waves
        self.loops = find_loops(dict(enumerate(block.successors for block in blocks)), 0)
        self._innermost = innermost(self.loops)
        self._nests = {
            block: [each for each in self.loops if block in each.blocks] for block in self._innermost
        }
        self.visits: dict[Loop | None, dict[int, Visit]] = {}  # None stands for a kernel that has no loop
        self.trips: dict[Loop, int] = {}  # where constants decide them
        self.most_trips: dict[Loop, int] = {}  # of those that finish what an unrolled loop has left
        self.steps: dict[Loop, int] = {}  # by how much its counter moves in a trip
        # By block and instruction: in the first trip, and in a loop also in the second.
        self.touches: dict[tuple[int, int], list[Touch]] = defaultdict(list)
        self.guesses: dict[int, Instruction] = {}  # the branches whose outcome is not certain, by block
        self._compared: dict[int, Compared] = {}  # in the first trip, at the tests that end a loop

        self._watched: set[int] = set()
        busy = set(self._innermost or range(len(blocks)))
        for number, block in enumerate(blocks):
            units = _ADDRESSED if number in busy else (Unit.LDS,) if all_lds else ()
            if own := [each.address for each in block.code if units and each.unit in units]:
                self._watched.update(own)
                busy.add(number)
        tried = flow.reachable(busy, routes.predecessors.__getitem__)
        self._effects = {number: [*map(machine.effect, blocks[number].code)] for number in tried}
        self._followed = sliced(routes.predecessors, self._effects, self._wanted)[1]
        self._work = {number: len(blocks[number].code) for number in tried}
        for number, loop in self._innermost.items() if hits else ():
            seen, trips = (
                hits.get(blocks[n].code[0].address, 0) if hits else 0 for n in (number, loop.header)
            )
            self._work[number] *= -1 if seen < _RARE * trips else 1
        start = dict.fromkeys(range(self.waves), _Way(True, 0, 0, None, machine.first))
        with np.errstate(all="ignore"):
            ends = self._through(None, start, records=True, repeats=True).get(_END, {})
        if not self.loops:
            self.visits[None] = {wave: Visit(_path(way.trail, None), 0) for wave, way in ends.items()}

    def _wanted(self, each: Instruction) -> int:
        if each.address in self._watched:
            return address_registers(each)
        return each.reads if each.opcode.flow is Flow.BRANCH else 0

    def _through(self, loop: Loop | None, start: _Ways, *, records: bool, repeats: bool) -> dict[int, _Ways]:
        """One trip, or the whole kernel. It gives the ways back to the loop's header, and those out of it.

        `records` is for its own blocks, and `repeats` runs each inner loop twice and records that.
        """
        first, depth = (loop.header, loop.depth) if loop else (0, 0)
        arrivals: dict[int, _Ways] = defaultdict(dict, {first: start})
        for number in sorted(loop.blocks if loop else self._effects):
            if not (ways := arrivals.pop(number, None)):
                continue
            inner = self._nests.get(number, [])[depth:]
            onwards = self._loop(inner[0], ways, repeats) if inner else self._block(number, ways, records)
            for to, wave, way in onwards:
                # A way into the middle of an inner loop is taken to lead to its header.
                entered = self._nests.get(to, [])[depth:] if not loop or to in loop.blocks else []
                best = arrivals[entered[0].header if entered else to]
                if wave not in best or way[:2] > best[wave][:2]:
                    best[wave] = way
        return arrivals

    def _loop(self, loop: Loop, arriving: _Ways, repeats: bool) -> Iterator[tuple[int, int, _Way]]:
        ways = {wave: way for wave, way in arriving.items() if way.is_possible} or arriving
        written = reduce(or_, (each.writes for block in loop.blocks for each in self._effects[block]), 0)
        written &= ~EXEC.bits
        values = self._merged(ways)
        bounded_outside = ~values.unbounded & ~written
        values.unbounded |= values.varying  # what an outer loop changes does not tell this one's trips
        for is_second in (False, True)[: 1 + repeats]:
            values.varying |= written
            start = {wave: way._replace(is_possible=True, values=values) for wave, way in ways.items()}
            ends = self._through(loop, start, records=repeats, repeats=is_second)
            values = self._merged(ends[loop.header])
        if repeats:
            self.visits[loop] = {
                wave: Visit(_path(way.trail, ways[wave].trail), ways[wave].barriers)
                for wave, way in ends[loop.header].items()
            }
        for to in (to for to in ends if to not in loop.blocks):
            after = self._merged(ends[to])
            after.unknown |= after.varying & written
            after.unbounded = after.unbounded & ~bounded_outside | after.varying & written
            for wave, way in ends[to].items():
                is_possible = way.is_possible and ways[wave].is_possible
                yield to, wave, way._replace(is_possible=is_possible, values=after)

    def _block(self, number: int, arriving: _Ways, records: bool) -> Iterator[tuple[int, int, _Way]]:
        block, followed, values = self._blocks[number], self._followed[number], self._merged(arriving)
        barriers = 0
        for effect in self._effects[number]:
            each = effect.instruction
            if records and each.address in self._watched:
                self.touches[number, each.address].append(self._machine.touch(each, values))
            if each.address in followed:
                self._machine.apply(effect, values)
            barriers += each.mnemonic == "s_barrier"
        taken = self._machine.taken(block.code[-1], values) if block.code else None
        if records and not taken and len(block.successors) > 1:
            self._note_guess(number, values)
        for wave, way in arriving.items():
            work, trail = way.work + self._work[number], (number, way.trail)
            for side, to in enumerate(block.successors or [_END]):
                is_possible = way.is_possible and (not taken or taken[wave] == (side == 0))
                yield to, wave, _Way(is_possible, work, way.barriers + barriers, trail, values)

    def _note_guess(self, number: int, values: Values) -> None:
        """The branch at the end of a block is either a guess, or the test of a loop."""
        block, loop = self._blocks[number], self._innermost.get(number)
        if not loop or loop.blocks.issuperset(block.successors):
            if block.code:
                self.guesses[number] = block.code[-1]
        elif (branch := block.code[-1]).reads == SCC.bits and (second := values.compared):
            first = self._compared.setdefault(number, second)
            if step := second.difference - first.difference:
                self.steps.setdefault(loop, abs(step))
                stays = branch.name.endswith("scc1") == (block.successors[0] in loop.blocks)
                if not values.unbounded & SCC.bits and (trips := _trips(first, step, stays)):
                    found = self.most_trips if values.unknown & SCC.bits else self.trips
                    found[loop] = min(trips, found.get(loop, trips))

    def _merged(self, ways: _Ways) -> Values:
        any_way = max(ways.values(), key=lambda way: way[:2])
        own = (ways.get(wave, any_way) for wave in range(self.waves))
        return merged([(way if way.is_possible else any_way).values for way in own])


def _trips(first: Compared, step: int, stays: bool) -> int | None:
    """How often a test runs until it ends its loop, which goes on while the relation is as `stays` says."""
    holds, near = _RELATIONS[first.relation], max(-first.difference // step, 0)
    return next((n + 1 for n in (0, near, near + 1) if holds(first.difference + n * step, 0) != stays), None)


def _path(trail: Trail, before: Trail) -> tuple[int, ...]:
    blocks = []
    while trail and trail is not before:
        block, trail = trail
        blocks.append(block)
    return tuple(reversed(blocks))
