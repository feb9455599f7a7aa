"""Branches that always go the same way, since their own block sets what they test from constants.

LLVM's structurizer leaves them where it copies a block that tests a flag into the blocks that set it.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from hotloop.amd.analysis import masks
from hotloop.amd.analysis.blocks import Blocks
from hotloop.amd.code.program import Function, Program
from hotloop.amd.isa import operands, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Trait
from hotloop.amd.isa.registers import EXEC, SCC, VCC

_SOME = "some"  # a mask that is not empty
_Value = int | str | None
_BRANCHES = {  # what each tests, and whether it is taken when that is not zero
    "s_cbranch_scc0": (SCC.bits, False),
    "s_cbranch_scc1": (SCC.bits, True),
    "s_cbranch_vccz": (VCC.bits, False),
    "s_cbranch_vccnz": (VCC.bits, True),
}


def pruned(program: Program, function: Function) -> Blocks:
    """The blocks of a kernel, without the edges that no wave takes."""
    blocks = Blocks(program, function)
    untaken = [
        (block, blocks.successors[block][taken]) for block, taken in outcomes(function, blocks).items()
    ]
    return Blocks(program, function, untaken) if untaken else blocks


def outcomes(function: Function, blocks: Blocks) -> dict[int, bool]:
    """For some blocks of a kernel, whether the branch at the end is taken. A wave starts with some lanes."""
    code, found = function.instructions, dict[int, bool]()
    lanes = cache(lambda: masks.masks(function, blocks))
    for block, own in () if blocks.unfollowed else blocks.ranges.items():
        if code[own[-1]].name in _BRANCHES and len({*blocks.successors[block]}) == 2:
            tested, wanted = _BRANCHES[code[own[-1]].name]
            if tested in _known((code[index], True) for index in own) and block in lanes():
                known = _known((code[index], lanes()[index].has_all) for index in own)
                found |= {block: bool(known[tested]) == wanted} if tested in known else {}
    return found


def _known(block: Iterable[tuple[Instruction, bool]]) -> dict[int, _Value]:
    """The values of some sets of registers. Each instruction comes with whether some lane is active."""
    known: dict[int, _Value] = {}
    for each, has_lanes in block:
        if each.opcode.flow is Flow.CALL or Trait.UNLISTED in each.opcode.traits or "movrel" in each.name:
            known = {}
        elif each.mnemonic[0] == "s" or known:
            results = _results(each, known | {EXEC.bits: _SOME if has_lanes else None})
            known = {bits: value for bits, value in known.items() if not bits & each.writes}
            known |= {bits: value for bits, value in results.items() if value is not None}
    return known


def _results(each: Instruction, known: dict[int, _Value]) -> dict[int, _Value]:
    def value(operand: str) -> _Value:
        """Only 0, 1 and -1 are followed. Each has one spelling, whatever its width."""
        if span := registers.span(operand):
            return known.get(span.bits)
        return number if (number := operands.integer(operand)) in (0, 1, -1) else None

    match each.name, [*map(value, each.operands)], known.get(SCC.bits):
        case "s_mov_b32" | "s_mov_b64", [_, int(source)], _ if not each.writes & VCC.bits:
            return {each.writes: source}
        case "s_cselect_b32" | "s_cselect_b64", [_, first, second], int(scc) if not each.writes & VCC.bits:
            return {each.writes: first if scc else second}
        case "s_cmp_eq_u32" | "s_cmp_lg_u32", [int(first), int(second)], _ if each.reads:
            return {SCC.bits: int((first == second) == (each.name == "s_cmp_eq_u32"))}
        case "s_and_b64", [_, 0, _] | [_, _, 0], _:
            return {each.effects.named[0]: 0, SCC.bits: 0}
        case "s_andn2_b64", [_, _, -1], _:
            return {each.effects.named[0]: 0, SCC.bits: 0}
        case ("s_and_b64", [_, -1, kept] | [_, kept, -1], _) | ("s_andn2_b64", [_, kept, 0], _) if kept:
            return {each.effects.named[0]: kept, SCC.bits: 1}
    return {}
