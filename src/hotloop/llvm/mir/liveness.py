"""Which vector registers are live where in a machine function."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from operator import or_

from hotloop.base.flow import solve
from hotloop.llvm.mir import mir


class Liveness:
    """Sets of live values are integers with one bit for each 32-bit part of each vector register."""

    def __init__(self, function: mir.Function) -> None:
        self._place: dict[int, tuple[int, int]] = {}  # register: first bit, width
        size = 0
        for number in sorted(
            {number for instruction in function.instructions() for number in instruction.numbers}
        ):
            if kind := function.vector_class(number):
                self._place[number] = size, kind.width
                size += kind.width

        read_first, killed, predecessors = {}, {}, function.predecessors()
        for block in reversed(function.blocks):
            live = kills = 0
            for instruction in reversed(block.instructions):
                reads, writes = self.effect(instruction)
                live = live & ~writes | reads
                kills |= writes
            read_first[block.number], killed[block.number] = live, kills
        self.live_in = solve(
            read_first, lambda b, live: ((p, live & ~killed[p]) for p in predecessors[b]), or_
        )

    def live_out(self, block: mir.Block) -> int:
        return reduce(or_, (self.live_in[successor] for successor in block.successors), 0)

    def effect(self, instruction: mir.Instruction) -> tuple[int, int]:
        """The parts that an instruction reads, and those whose earlier values it ends."""
        reads = writes = 0
        if not instruction.is_debug:
            for number, subregister, flags, _ in instruction.defs:
                writes |= self._bits(number, "" if "undef" in flags else subregister)
            for number, subregister, flags, _ in instruction.uses:
                reads |= 0 if "undef" in flags else self._bits(number, subregister)
        return reads, writes

    def after_each(self, block: mir.Block) -> list[int]:
        """What is live after each of a block's instructions."""
        live, result = self.live_out(block), []
        for instruction in reversed(block.instructions):
            result.append(live)
            reads, writes = self.effect(instruction)
            live = live & ~writes | reads
        return result[::-1]

    def during_each(self, block: mir.Block) -> list[int]:
        """What each instruction needs room for, as LLVM's scheduler counts: its inputs and its results."""
        before = [self.live_in[block.number], *self.after_each(block)]
        return [
            reduce(or_, (self._bits(number, subregister) for number, subregister, _, _ in i.defs), live)
            for i, live in zip(block.instructions, before, strict=False)
        ]

    def has(self, live: int, register: int, part: int) -> bool:
        return bool(live >> self._place[register][0] + part & 1)

    def set_of(self, registers: Iterable[int]) -> int:
        return reduce(or_, (self._bits(register, "") for register in registers), 0)

    def registers(self, live: int) -> dict[int, int]:
        """How many parts of each register are in a set."""
        parts = ((number, live >> first & (1 << width) - 1) for number, (first, width) in self._place.items())
        return {number: bits.bit_count() for number, bits in parts if bits}

    def _bits(self, register: int, subregister: str) -> int:
        if register not in self._place:
            return 0
        first, width = self._place[register]
        parts = mir.subregister_parts(subregister, width) or range(width)
        return (1 << len(parts)) - 1 << first + parts.start
