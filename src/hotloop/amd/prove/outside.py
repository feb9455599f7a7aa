"""All but the loops is as it was, and each loop's new code is entered just where the old one was."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from hotloop.amd.analysis.blocks import Blocks
from hotloop.amd.code import rewrites
from hotloop.amd.code.program import Function, Program
from hotloop.amd.isa.opcodes import Flow
from hotloop.amd.prove.unproved import Unproved, cited, cited_old

_ELSEWHERE = -1  # a place that is no instruction of the function


class Splice(NamedTuple):
    """What is left to prove: that `lines` and then `after` is as good as going from `at` to `out`."""

    at: int  # this and the next are old indices, and the others new ones
    out: int
    lines: range
    after: int


class Code:
    """A function, and where each of its instructions may lead other than to the next."""

    def __init__(self, program: Program, function: Function, blocks: Blocks | None = None) -> None:
        self.function, self.instructions = function, function.instructions
        self.blocks = blocks = blocks or Blocks(program, function)
        self.only_ways: dict[int, int] = {  # of the branches that always go the same way
            own[-1]: blocks.successors[block][0]
            for block, own in blocks.ranges.items()
            if len(blocks.successors[block]) == 1 and self.instructions[own[-1]].opcode.flow is Flow.BRANCH
            if own[-1] in blocks.jumps and own.stop < len(self.instructions)
        }
        index = {each.address: n for n, each in enumerate(self.instructions)}
        self.landings: dict[int, set[int]] = {
            **{index[at]: {index.get(to, _ELSEWHERE)} for at, to in function.targets.items() if at in index},
            **self.blocks.jumps,
        }

    def ways(self, index: int) -> list[int]:
        falls_through = self.instructions[index].opcode.falls_through
        return [*sorted(self.landings.get(index, ())), *([index + 1] if falls_through else [])]


def require_same_functions(old: Program, new: Program, rewritten: Collection[str]) -> None:
    """Of those that are not rewritten."""
    if (old.cpu, old.xnack) != (new.cpu, new.xnack):
        raise Unproved("The new program is for another target.")
    if [*old.functions] != [*new.functions] or [k.name for k in old.kernels] != [k.name for k in new.kernels]:
        raise Unproved("The new program has other functions or kernels.")
    if rewritten and old.has_stand_ins:
        raise Unproved("The program computes with addresses of code, which a rewrite moves.")
    inner = {each.address for name in rewritten for each in old.functions[name].instructions[1:]}
    for name, function in old.functions.items():
        own = {each.address for each in function.instructions}
        if not inner.isdisjoint({*function.targets.values()} - own):
            raise Unproved(f"{name} branches into a kernel that is rewritten.")
        if name not in rewritten:
            splices(Code(old, function), Code(new, new.functions[name]), ())


def splices(old: Code, new: Code, loops: Sequence[rewrites.Loop]) -> list[Splice]:
    """`loops` only says how to line the two up. If it is wrong, they do not match."""
    sizes = {loop.at: sum(not line.is_label for line in loop.lines) for loop in loops}
    dropped = {index for loop in loops for index in loop.dropped} | sizes.keys()
    moved, count = {_ELSEWHERE: _ELSEWHERE}, 0
    for index in range(len(old.instructions) + 1):
        if index in sizes or index not in dropped:
            moved[index] = count
            count += sizes.get(index, 1)
    if moved.get(0) != 0 or moved.get(len(old.instructions)) != len(new.instructions):
        raise Unproved(f"{old.function.name} gained or lost instructions outside its rewritten loops.")
    for index in range(len(old.instructions)):
        if index not in dropped:
            _require_kept(old, new, index, moved)
    kept = range(len(old.instructions))
    if not all(loop.at in kept and loop.out in kept and loop.out in moved for loop in loops):
        raise Unproved(f"A loop of {old.function.name} starts or ends at an instruction that is not there.")
    return [
        Splice(loop.at, loop.out, range(moved[loop.at], moved[loop.at] + sizes[loop.at]), moved[loop.out])
        for loop in loops
    ]


def _require_kept(old: Code, new: Code, index: int, moved: Mapping[int, int]) -> None:
    before, after = old.instructions[index], new.instructions[moved[index]]
    if (before.mnemonic, before.text) != (after.mnemonic, after.text):
        raise Unproved(f"{cited(after)} is outside the loops, and differs from {cited_old(before)}.")
    if [moved.get(to) for to in old.ways(index)] != new.ways(moved[index]):
        raise Unproved(f"{cited(after)} no longer leads where it did.")
