"""Which barriers of a kernel may order its accesses to global memory, and not just those to LDS."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from hotloop.amd.analysis.blocks import Blocks
from hotloop.amd.code.program import Function
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Trait, Unit
from hotloop.amd.isa.registers import EXEC, SCALAR, VECTOR
from hotloop.base import flow


def may_store(each: Instruction) -> bool:
    """To global memory."""
    is_store = each.unit in (Unit.VMEM, Unit.SMEM) and Trait.STORES in each.effects.traits
    return is_store or each.opcode.flow is Flow.CALL


def fencing_barriers(function: Function, blocks: Blocks) -> tuple[set[int], set[int]]:
    """By their indices: the barriers that a load may not rise above, and those that it may not sink below.

    Where all waves pass the same barriers, a store is published by the first barrier after it, and waits for
    earlier loads at the last one before it. Otherwise, any barrier may be the partner of any other.
    """
    code = function.instructions
    barriers = {index for index, each in enumerate(code) if each.unit is Unit.BARRIER}
    predecessors: dict[int, list[int]] = {block: [] for block in blocks.ranges}
    for block, successors in blocks.successors.items():
        for to in successors:
            predecessors[to].append(block)
    publishing = _nearest(code, blocks, blocks.successors.__getitem__, list)
    guarding = _nearest(code, blocks, predecessors.__getitem__, reversed)
    if _may_part_at_barriers(code, blocks, barriers):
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
            elif may_store(code[index]):
                is_open = True
        return [(to, is_open) for to in onwards(block)]

    flow.solve(dict.fromkeys(blocks.ranges, False), through, bool.__or__)
    return found


def _may_part_at_barriers(code: Sequence[Instruction], blocks: Blocks, barriers: set[int]) -> bool:
    """Whether a branch that may differ between waves has a barrier on one side before the two join."""
    differing: set[int] = set()

    def through(block: int, own: int) -> list[tuple[int, int]]:
        for each in code[block : blocks.ranges[block].stop]:
            if each.opcode.flow is Flow.BRANCH and each.reads & own:
                differing.add(block)
            is_own = each.effects.inputs & own or (each.writes and each.opcode.traits & Trait.OPAQUE)
            is_own = is_own or each.mnemonic[0] == "v"
            own = own | each.writes if is_own else own & ~(each.writes & SCALAR & ~EXEC.bits)
        return [(to, own) for to in blocks.successors[block]]

    flow.solve({0: VECTOR}, through, int.__or__)
    with_barrier = {block for block, indices in blocks.ranges.items() if not barriers.isdisjoint(indices)}
    for block in differing:
        # A masked region ends at the branch's target. Anything that leaves it another way counts as a parting.
        end, *rest = blocks.successors[block]
        inside = flow.reachable(rest, lambda b, end=end: () if b == end else blocks.successors[b])  # type: ignore[misc]
        skipped = {b for b in inside if b != end}
        is_closed = end in inside and all(block < b < end for b in skipped)
        if not is_closed or not with_barrier.isdisjoint(skipped):
            after = flow.reachable(blocks.successors[block], blocks.successors.__getitem__)
            if not with_barrier.isdisjoint(after):
                return True
    return False
