"""The locations whose values the code after an old loop may depend on.

A vector instruction writes only the active lanes. So the solver keeps two sets: what is needed in the lanes
that are active, and what may be needed in the others too.
"""

from __future__ import annotations

from collections.abc import Container

from hotloop.amd.analysis import masks
from hotloop.amd.code.kernel import Kernel
from hotloop.amd.isa import locations
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.locations import SLOTS
from hotloop.amd.isa.opcodes import Flow, Trait
from hotloop.amd.isa.processors import Processor
from hotloop.amd.isa.registers import BANKS, EXEC, SCALAR, VECTOR, Span
from hotloop.amd.prove.outside import Code
from hotloop.base import flow

_Needs = tuple[int, int]


def owned(kernel: Kernel, cpu: Processor) -> int:
    """The locations that a kernel has."""
    counts = {**kernel.registers, "s": max(kernel.registers["s"] - cpu.extra_sgprs, 0)}
    numbered = sum(Span(BANKS[bank].first, min(counts[bank], BANKS[bank].size)).bits for bank in "vas")
    slots = Span(SLOTS.first, min(kernel.scratch_bytes // 4, SLOTS.size))
    return numbered | SCALAR & ~BANKS["s"].bits | slots.bits


def live_before(code: Code, start: int, covering: Container[int], everything: int, has_slots: bool) -> int:
    """`start` begins a block. The instructions in `covering` run with all the lanes that are in question.

    What is not understood, such as a callee, reads `everything`.
    """
    blocks = code.blocks
    reached = flow.reachable([start], blocks.successors.__getitem__)
    predecessors: dict[int, list[int]] = {block: [] for block in reached}
    for block in reached:
        for to in blocks.successors[block]:
            predecessors[to].append(block)
    before = {}

    def through(block: int, needs: _Needs) -> list[tuple[int, _Needs]]:
        active, others = needs
        for index in reversed(blocks.ranges[block]):
            each = code.instructions[index]
            if each.writes & EXEC.bits and not masks.narrows(each):
                others |= active & ~SCALAR
            if index in covering:
                active, others = active | others, 0
            reads, replaced = _uses(each, has_slots)
            if _is_unknown(each, index in blocks.jumps):
                reads, others = reads | everything, others | everything & ~SCALAR
            active = active & ~replaced | reads
            if masks.crosses_lanes(each):
                others |= reads & VECTOR
        before[block] = active | others
        return [(to, (active, others)) for to in predecessors[block]]

    flow.solve(dict.fromkeys(reached, (0, 0)), through, lambda a, b: (a[0] | b[0], a[1] | b[1]), int.__neg__)
    return before[start]


def _uses(each: Instruction, has_slots: bool) -> tuple[int, int]:
    """What it computes with, and what it replaces. A result that it partly keeps is neither."""
    effects = each.effects
    reads, replaced = effects.inputs | effects.reads & SCALAR, effects.writes & ~effects.reads
    if has_slots and (slots := locations.slots(each)):
        return (reads | slots.bits, replaced) if effects.writes else (reads, slots.bits)
    return reads, replaced


def _is_unknown(each: Instruction, is_followed: bool) -> bool:
    opcode = each.opcode
    leaves = opcode.flow is Flow.CALL or (opcode.flow is Flow.COMPUTED and not is_followed)
    return leaves or Trait.UNLISTED in opcode.traits
