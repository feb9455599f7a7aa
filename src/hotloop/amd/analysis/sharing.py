"""Which barriers of a kernel may order its accesses to global memory, and not just those to LDS."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import or_

from hotloop.amd.analysis.blocks import Blocks
from hotloop.amd.code.program import Function
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Trait, Unit
from hotloop.amd.isa.registers import BANKS, EXEC, SCALAR, VECTOR
from hotloop.base import flow


def may_store(each: Instruction) -> bool:
    """To global memory."""
    is_store = each.unit in (Unit.VMEM, Unit.SMEM) and Trait.STORES in each.effects.traits
    return is_store or _is_unknown(each)


def may_acquire(each: Instruction) -> bool:
    """Whether it may be how a wave learns of stores from outside its work-group."""
    return each.unit in (Unit.VMEM, Unit.SMEM) and (each.is_coherent or "inv" in each.name)


def _is_unknown(each: Instruction) -> bool:
    return each.opcode.flow is Flow.CALL or Trait.UNLISTED in each.opcode.traits


def polling(function: Function, blocks: Blocks) -> Instruction | None:
    """A load that a loop just repeats and branches on, and that looks like any other.

    That is how a wave waits for a flag within its work-group. The accesses that set the flag, and those that
    the flag orders, are not marked either.
    """
    loops = ([function.instructions[index] for index in blocks.inside(loop.blocks)] for loop in blocks.loops)
    return next(filter(None, map(_poll, loops)), None)


def _poll(loop: Sequence[Instruction]) -> Instruction | None:
    varying, polled = reduce(or_, (each.writes for each in loop)), 0
    load = found = None
    for each in (*loop, *loop):  # the branch may come before the load
        is_varying, is_polled = each.effects.inputs & varying, each.effects.inputs & polled
        if each.unit is Unit.BARRIER:
            return None
        if each.unit in (Unit.LDS, Unit.VMEM) and each.effects.traits & Trait.ATOMIC:
            if is_varying or not each.writes:
                return None
            if not each.is_coherent:
                load, is_polled = each, True
        elif each.opcode.flow is Flow.BRANCH and is_polled:
            found = load
        varying = varying | each.writes if is_varying or each.counters else varying & ~each.writes
        polled = polled | each.writes if is_polled else polled & ~each.writes
    return found


def fencing_barriers(function: Function, blocks: Blocks) -> tuple[set[int], set[int]]:
    """By their indices: the barriers that a load may not rise above, and those that it may not sink below.

    Where all waves pass the same barriers, a store is published by the first barrier after it, and waits for
    earlier loads at the last one before it. Otherwise, any barrier may be the partner of any other.
    What one wave acquires for its work-group is published like a store.
    """
    code = function.instructions
    barriers = {index for index, each in enumerate(code) if each.unit is Unit.BARRIER}
    predecessors: dict[int, list[int]] = {block: [] for block in blocks.ranges}
    for block, successors in blocks.successors.items():
        for to in successors:
            predecessors[to].append(block)
    publishing = _nearest(code, blocks, blocks.successors.__getitem__, list)
    guarding = _nearest(code, blocks, predecessors.__getitem__, reversed)
    if _may_part_at_barriers(code, blocks):
        return (barriers if publishing else set()), (barriers if guarding else set())
    return publishing, guarding


def _nearest(
    code: Sequence[Instruction],
    blocks: Blocks,
    onwards: Callable[[int], Iterable[int]],
    direction: Callable[[range], Iterable[int]],
) -> set[int]:
    """The first barrier on each way from each store."""
    found = set()

    def through(block: int, is_open: bool) -> list[tuple[int, bool]]:
        for index in direction(blocks.ranges[block]):
            if code[index].unit is Unit.BARRIER:
                found.update([index] if is_open else [])
                is_open = False
            elif may_store(code[index]) or may_acquire(code[index]):
                is_open = True
        return [(to, is_open) for to in onwards(block)]

    flow.solve(dict.fromkeys(blocks.ranges, False), through, bool.__or__)
    return found


def _may_part_at_barriers(code: Sequence[Instruction], blocks: Blocks) -> bool:
    """Whether a branch that may differ between waves has a barrier on one side before the two join."""
    differing: dict[int, list[Instruction]] = {}

    def through(block: int, own: int) -> list[tuple[int, int]]:
        """`own` has the registers that may differ between waves."""
        for each in code[block : blocks.ranges[block].stop]:
            if _is_unknown(each):
                own |= SCALAR
            elif each.effects.inputs & own or each.mnemonic[0] == "v" or _may_vary(each):
                own |= each.writes
            else:
                own &= ~(each.writes & SCALAR & ~EXEC.bits)
        if each.opcode.flow is Flow.BRANCH and each.reads & own and len(blocks.successors[block]) > 1:
            differing[block] = [code[index] for index in blocks.inside(_steered(blocks, block))]
            own = reduce(or_, (each.writes for each in differing[block]), own)
        return [(to, own) for to in blocks.successors[block]]

    flow.solve(dict.fromkeys(blocks.ranges, VECTOR | BANKS["ttmp"].bits), through, or_)
    steered = (each for side in differing.values() for each in side)
    return any(each.unit is Unit.BARRIER or _is_unknown(each) for each in steered)


def _may_vary(each: Instruction) -> bool:
    """From wave to wave, with the same operands."""
    return Trait.OPAQUE in each.opcode.traits or each.is_coherent


def _steered(blocks: Blocks, branch: int) -> Iterable[int]:
    """The blocks that a branch skips, if all ways join at its target. Otherwise, all that come after it."""
    successors = blocks.successors
    if len(successors[branch]) == 2:
        end, start = successors[branch]
        skipped = {*flow.reachable([start], lambda block: () if block == end else successors[block])}
        if end in skipped and all(branch < block <= end for block in skipped):
            return skipped - {end}
    return flow.reachable(successors[branch], successors.__getitem__)
