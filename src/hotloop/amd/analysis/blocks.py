"""The control-flow graph of machine code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

from hotloop.amd.code.program import Function
from hotloop.amd.isa import mnemonics
from hotloop.base.loops import Loop, find_loops


def blocks_and_loops(function: Function) -> tuple[dict[int, range], Sequence[Loop]]:
    blocks = _basic_blocks(function)
    return blocks, find_loops(_successors(function, blocks), 0) if blocks else []


def _basic_blocks(function: Function) -> dict[int, range]:
    """The instructions of each block, by the index of its first."""
    code = function.instructions
    ends = (
        index + 1
        for index, instruction in enumerate(code)
        if not mnemonics.falls_through(instruction.mnemonic)
    )
    starts = {0, len(code), *function.jumps.values(), *(branch + 1 for branch in function.jumps), *ends}
    return {start: range(start, stop) for start, stop in pairwise(sorted(starts))}


def _successors(function: Function, blocks: Mapping[int, range]) -> dict[int, list[int]]:
    found = {}
    for start, block in blocks.items():
        following = block.stop if mnemonics.falls_through(function.instructions[block[-1]].mnemonic) else None
        found[start] = [
            to for to in (following, function.jumps.get(block[-1])) if to is not None and to in blocks
        ]
    return found
