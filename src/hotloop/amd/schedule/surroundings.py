"""What the rest of a kernel needs from a loop, and what it leaves free."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import reduce
from operator import or_
from typing import NamedTuple

from hotloop.amd.analysis import decided, masks, pointers, sharing
from hotloop.amd.code.kernel import Kernel
from hotloop.amd.code.program import Program
from hotloop.amd.isa import locations
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Trait
from hotloop.amd.isa.registers import BANKS, EXEC, SCALAR, Span
from hotloop.amd.schedule.trips import Trip, Unschedulable, trip_of
from hotloop.base import flow
from hotloop.base.loops import Loop

_INDEXING = ("s_set_gpr_idx", "s_setvskip", "s_movrel", ".")


class Site(NamedTuple):
    """Instructions go by their indices in the kernel."""

    trip: Trip
    live: Mapping[int, int]  # the set of locations before each instruction
    fixed: int  # vector registers that must stay as they are, in every lane
    has_slots: bool  # all the kernel's scratch is at constant places
    publishing: Collection[int]  # the barriers that no load may rise above
    guarding: Collection[int]  # and those that none may sink below
    constant: Collection[int]  # the loads that no store can reach


class Surroundings:
    def __init__(self, program: Program, kernel: Kernel, distinct: Collection[int]) -> None:
        """`distinct` has the numbers of the kernel's `noalias` arguments."""
        self._function = function = program.functions[kernel.name]
        self.blocks, code = decided.pruned(program, function), function.instructions
        if self.blocks.unfollowed:
            raise Unschedulable(f"is in a kernel where `{self.blocks.unfollowed}` cannot be followed")
        if program.has_stand_ins:
            raise Unschedulable("is in a file that computes with addresses of code")
        for each in code:
            if each.name.startswith(_INDEXING) or Trait.UNLISTED in each.opcode.traits:
                raise Unschedulable(f"is in a kernel with {each.name}, whose registers are not known")
        if poll := sharing.polling(function, self.blocks):
            raise Unschedulable(f"is in a kernel whose waves may wait for each other at `{poll}`")
        self._has_slots = not kernel.dynamic_stack and locations.has_only_slots(code)
        self._is_split = bool(kernel.descriptor["tg_split"])
        self._unmasked = {n for n, mask in masks.masks(function, self.blocks).items() if mask.has_all}
        self._fences = sharing.fencing_barriers(function, self.blocks)
        self._constant = pointers.constant_loads(function, self.blocks, kernel, distinct)
        # SGPRs are spilled to single lanes, whether or not those are active. A callee may do that too.
        writers = (each for each in program.code.values() if each.name == "v_writelane_b32")
        has_calls = any(each.opcode.flow is Flow.CALL for each in code)
        self._fixed = reduce(
            or_, (each.writes for each in (writers if has_calls else {*writers} & {*code})), 0
        )
        own = (Span(BANKS[bank].first, kernel.registers[bank]).bits & BANKS[bank].bits for bank in "vas")
        self._allocated = SCALAR & ~BANKS["s"].bits | sum(own) | function.named
        self._live = self._liveness()

    def site(self, loop: Loop) -> Site:
        trip = trip_of(self._function, self.blocks, loop)
        if self._is_split and any(sharing.may_store(item.instruction) for item in trip.items):
            raise Unschedulable("stores, and the waves of its work-group may be on several compute units")
        crossing = next((each for each, *_ in trip.items if masks.crosses_lanes(each)), None)
        if crossing and (trip.is_divergent or trip.at not in self._unmasked):
            raise Unschedulable(f"has {crossing.name}, and may run with some lanes masked")
        return Site(trip, self._live, self._fixed, self._has_slots, *self._fences, self._constant)

    def _liveness(self) -> dict[int, int]:
        """A masked write ends a life only for reads under the same mask."""
        blocks, found = self.blocks, {}
        predecessors: dict[int, list[int]] = {block: [] for block in blocks.ranges}
        for block, successors in blocks.successors.items():
            for to in successors:
                predecessors[to].append(block)
        effects = [self._effects(each) for each in self._function.instructions]

        def backwards(block: int, live: tuple[int, int]) -> list[tuple[int, tuple[int, int]]]:
            anywhere, in_active = live
            for index in reversed(blocks.ranges[block]):
                reads, writes, crosses = effects[index]
                if writes & EXEC.bits:
                    anywhere, in_active = anywhere | in_active, 0
                in_active = in_active & ~writes | reads
                anywhere &= ~(writes if index in self._unmasked else writes & SCALAR)
                anywhere |= reads if crosses else 0
                found[index] = anywhere | in_active
            return [(earlier, (anywhere, in_active)) for earlier in predecessors[block]]

        start = dict.fromkeys(blocks.ranges, (0, 0))
        flow.solve(start, backwards, lambda a, b: (a[0] | b[0], a[1] | b[1]), rank=int.__neg__)
        return found

    def _effects(self, each: Instruction) -> tuple[int, int, bool]:
        if each.opcode.flow is Flow.CALL:
            return self._allocated, 0, True
        reads, writes = each.reads, each.writes
        if self._has_slots and (slots := locations.slots(each)):
            reads, writes = (reads | slots.bits, writes) if writes else (reads, slots.bits)
        return reads, writes, masks.crosses_lanes(each)
