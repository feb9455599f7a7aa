"""The control-flow graph of machine code."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain, pairwise

from hotloop.amd.analysis import values
from hotloop.amd.code.program import Function, Program
from hotloop.amd.isa import opcodes
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Unit
from hotloop.base.flow import reachable
from hotloop.base.loops import Loop, find_loops

_ROOT = -1


class Blocks:
    """Instructions go by their indices in the function, and a block by the index of its first."""

    def __init__(self, program: Program, function: Function, untaken: Iterable[tuple[int, int]] = ()) -> None:
        """The edges that are `untaken` are left out of `successors`, and so close no loop."""
        self._code = code = function.instructions
        self.unfollowed: Instruction | None = None  # a way out, through which there may be more loops
        self.jumps: dict[int, set[int]] = defaultdict(set)  # where each branch may lead
        flows = {mnemonic: opcodes.opcode(mnemonic).flow for mnemonic in {each.mnemonic for each in code}}
        steering = {mnemonic for mnemonic, flow in flows.items() if flow not in (Flow.NEXT, Flow.CALL)}
        ends = [index for index, each in enumerate(code) if each.mnemonic in steering]
        self._follow(program, function, [code[index] for index in ends])
        starts = {0, len(code), *(end + 1 for end in ends), *chain(*self.jumps.values())}
        self.ranges = {start: range(start, stop) for start, stop in pairwise(sorted(starts))}
        self.successors = {start: [*self.jumps.get(block[-1], ())] for start, block in self.ranges.items()}
        for start, block in self.ranges.items():
            if code[block[-1]].opcode.falls_through and block.stop < len(code):
                self.successors[start].append(block.stop)
        for start, to in untaken:
            self.successors[start].remove(to)
        if code and code[-1].opcode.falls_through and not function.is_sized:
            self.unfollowed = code[-1]
        # No branch leads to a subroutine inside the function, so each is a root beside the entry.
        roots, reached = [], set[int]()
        for start in (start for start in self.ranges if start not in reached):
            roots.append(start)
            reached.update(
                reachable([start], lambda b: (to for to in self.successors[b] if to not in reached))
            )
        self.loops = find_loops({_ROOT: roots, **self.successors}, _ROOT)

    def inside(self, blocks: Iterable[int]) -> list[int]:
        return [index for block in sorted(blocks) for index in self.ranges[block]]

    def source(self, loop: Loop) -> str | None:
        return loop_source(loop, self.successors, lambda block: self._code[block : self.ranges[block].stop])

    @property
    def looped(self) -> list[int]:
        """The instructions that are in any loop."""
        return self.inside({block for loop in self.loops for block in loop.blocks})

    def _follow(self, program: Program, function: Function, ends: Sequence[Instruction]) -> None:
        code = function.instructions
        index = {each.address: n for n, each in enumerate(code)}
        for each in (each for each in ends if each.address in function.targets):
            if (target := function.targets[each.address]) in index:
                self.jumps[index[each.address]].add(index[target])
            elif not is_dead_end(program, function, target):
                self.unfollowed = each
        if not (computed := {each for each in ends if each.opcode.flow is Flow.COMPUTED}):
            return
        tracer, is_kernel = (
            values.tracer(program),
            any(each.name == function.name for each in program.kernels),
        )
        if not is_kernel and not any(each.mnemonic == "s_getpc_b64" for each in code):
            return
        # Outside kernels, a jump that leads elsewhere is a return or a tail call. So is one in a subroutine.
        lost = {each for each in computed if values.first_register(each, 0) not in tracer.links}
        for each, state in tracer.steps(code[0].address, is_kernel=is_kernel):
            if each in computed and isinstance(to := tracer.destination(each, state), int) and to in index:
                self.jumps[index[each.address]].add(index[to])
                lost.discard(each)
            elif each in computed and is_kernel:
                self.unfollowed = each
        if lost and is_kernel:
            self.unfollowed = min(lost, key=lambda each: each.address)


def loop_source(
    loop: Loop, successors: Mapping[int, Sequence[int]], code: Callable[[int], Sequence[Instruction]]
) -> str | None:
    """The line of a loop's own `for`, which a compiler gives to the branches that leave it or close it.

    If none of them has a line, it is that of most of its instructions.
    """
    blocks = sorted(loop.blocks)
    leaving = [block for block in blocks if not loop.blocks.issuperset(successors[block])]
    closing = [block for block in blocks if loop.header in successors[block]]
    for block in (*(each for each in leaving if each in closing), *leaving, *closing):
        if (last := code(block)[-1]).source and last.unit is Unit.BRANCH:
            return str(last.source)
    sources = Counter(each.source for block in blocks for each in code(block) if each.source)
    return str(sources.most_common(1)[0][0]) if sources else None


def is_dead_end(program: Program, function: Function, target: int) -> bool:
    """LLVM leaves an unreachable block empty, at the end. Only padding or another function follows."""
    is_open = (
        f.instructions[0].address == target
        for f in program.functions.values()
        if f.instructions and not f.is_sized
    )
    return 0 < target - function.instructions[-1].address <= 8 and not any(is_open)
