"""The instructions that some values depend on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.registers import EXEC
from hotloop.base import flow


class Effect(NamedTuple):
    """An instruction, with the registers and spill slots that an analysis takes it to read and write."""

    instruction: Instruction
    reads: int
    writes: int


def sliced(
    predecessors: Sequence[Sequence[int]],
    effects: Mapping[int, Sequence[Effect]],
    wanted: Callable[[Instruction], int],
    overwritten: int = -1,
) -> tuple[dict[int, int], dict[int, set[int]]]:
    """For each block: the registers that are live at its start, and the addresses of what to follow.

    `wanted` gives the registers whose values are needed at an instruction. A write ends the life of only
    those that are `overwritten`.
    """
    at_start: dict[int, int] = {}
    followed: dict[int, set[int]] = {}
    steps = {n: [(*each, wanted(each.instruction)) for each in reversed(own)] for n, own in effects.items()}

    def backwards(number: int, live: int) -> list[tuple[int, int]]:
        followed[number] = set()
        live |= (always := EXEC.bits)
        for each, reads, writes, used in steps[number]:
            if writes & live:
                followed[number].add(each.address)
                live = live & ~(writes & overwritten) | reads | always
            live |= used
        at_start[number] = live
        return [(earlier, live) for earlier in predecessors[number]]

    flow.solve(dict.fromkeys(sorted(effects, reverse=True), 0), backwards, int.__or__, rank=int.__neg__)
    return at_start, followed
