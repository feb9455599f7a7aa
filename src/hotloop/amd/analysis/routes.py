"""Every way that a wave can take through a kernel, with a copy of each callee for each call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from hotloop.amd.analysis import decided, values
from hotloop.amd.analysis.blocks import Blocks, is_dead_end
from hotloop.amd.code.kernel import Kernel
from hotloop.amd.code.program import Function, Program
from hotloop.amd.isa import operands, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Trait, Unit
from hotloop.amd.isa.registers import BANKS, MODE
from hotloop.base import flow
from hotloop.base.errors import Undecided

MOST_INSTRUCTIONS = 1_000_000
_SKIPS_OR_INDEXES = 27  # the first of these two bits of MODE
_MODE = MODE.bits
_INDEXED = ["DST", "SRC0", "SRC1", "SRC2"]


class Block(NamedTuple):
    code: tuple[Instruction, ...]
    successors: tuple[int, ...]  # a conditional branch's target comes first, or its only way twice
    may_skip: bool = False  # its vector instructions, after s_setvskip
    calls_away: bool = False  # it ends in a call to code that is not known


class Gap(NamedTuple):
    """Something that keeps a check from a verdict."""

    at: Instruction
    reason: str


class _Place(NamedTuple):
    address: int | None  # None for a block that a compiler left empty, as no wave comes there
    function: int  # its entry
    callers: tuple[tuple[int, int | None], ...] = ()  # each one's entry, and where it goes on
    may_skip: bool = False
    indexed: tuple[int, ...] = ()  # the operands whose VGPRs are offset by M0, after s_set_gpr_idx_on


class Routes:
    """The blocks are in reverse postorder, so the first is the entry and only a back edge leads upwards.

    An operand that is offset by M0 is widened to all the registers that it could be.
    """

    def __init__(self, program: Program, kernel: Kernel) -> None:
        self.program, self.kernel, self.evaluate = program, kernel, program.evaluate
        self.gaps: list[Gap] = []
        self._tracer = values.tracer(program)
        self._labels, self._functions = _index(program)
        self._traced: dict[int, dict[int, set[int | str | None]]] = {}
        self._size = 0
        blocks = Blocks(program, function := program.functions[kernel.name])
        self._outcomes = {
            function.instructions[blocks.ranges[block][-1]].address: is_taken
            for block, is_taken in decided.outcomes(function, blocks).items()
        }
        found: dict[_Place, tuple[Block, list[_Place]]] = {}

        def successors(place: _Place) -> list[_Place]:
            if place not in found:
                found[place] = self._block(place)
            return sorted(found[place][1], key=lambda each: -(each.address or 0))  # it keeps the code's order

        # Hardware that cannot preload arguments starts at the kernel's first instruction.
        starts = [_Place(at, kernel.address) for at in dict.fromkeys((kernel.start, kernel.address))]
        found[root := _Place(None, -1)] = Block((), ()), starts
        number = {place: n for n, place in enumerate(flow.reverse_postorder(root, successors))}
        self.blocks = [
            found[place][0]._replace(successors=tuple(number[to] for to in found[place][1]))
            for place in number
        ]

    @cached_property
    def predecessors(self) -> list[list[int]]:
        found: list[list[int]] = [[] for _ in self.blocks]
        for number, block in enumerate(self.blocks):
            for successor in block.successors:
                found[successor].append(number)
        return found

    def is_widened(self, instruction: Instruction) -> bool:
        return instruction is not self.program.code[instruction.address]

    def _block(self, place: _Place) -> tuple[Block, list[_Place]]:
        code: list[Instruction] = []
        at, following = place.address, self._tracer.following
        by_address = self.program.code
        while at is not None and at in by_address and not (code and at in self._labels):
            code.append(last := _widened(by_address[at], place.indexed))
            at, opcode = following.get(at), last.opcode
            if Trait.UNLISTED in opcode.traits:
                self._gap(last, "is not an instruction that hotloop knows")
            if opcode.flow is not Flow.NEXT or opcode.writes & _MODE:
                break
        self._size += len(code)
        if self._size > MOST_INSTRUCTIONS:
            raise Undecided(f"{self.kernel.name} reaches more than {MOST_INSTRUCTIONS:,} instructions")
        block = Block(tuple(code), (), place.may_skip)
        if not code:
            if place.address is not None:
                raise Undecided(f"{self.kernel.name} has no instruction where its waves start")
            return block, []
        gaps = len(self.gaps)
        onwards = [*self._onwards(code[-1], self._with_modes(code[-1], place)._replace(address=at))]
        if any(each.address is not None and each.address not in self.program.code for each in onwards):
            self._gap(code[-1], "leads out of the code")
        return (
            block._replace(calls_away=code[-1].opcode.flow is Flow.CALL and len(self.gaps) > gaps),
            [each if each.address in self.program.code else each._replace(address=None) for each in onwards],
        )

    def _with_modes(self, last: Instruction, place: _Place) -> _Place:
        if last.name == "s_setvskip":
            return place._replace(may_skip=last.operands[:1] != ("0",))
        if last.name == "s_set_gpr_idx_off":
            return place._replace(indexed=())
        if last.name == "s_set_gpr_idx_on" or (last.name == "s_set_gpr_idx_mode" and place.indexed):
            named = operands.calls(last.text).get("gpr_idx", _INDEXED)
            return place._replace(indexed=tuple(n for n, name in enumerate(_INDEXED) if name in named))
        if last.name.startswith("s_setreg"):
            register, *field = operands.calls(last.text).get("hwreg", [""])
            end = sum(map(self.evaluate, field)) if field else 32
            if (register == "HW_REG_MODE" or not register.startswith("HW_REG_")) and end > _SKIPS_OR_INDEXES:
                self._gap(last, "may turn on the skipping or the indexing of vector instructions")
        return place

    def _onwards(self, last: Instruction, after: _Place) -> Iterator[_Place]:
        """`after` is the place of the next instruction."""
        kind = last.opcode.flow
        if last.address in self._outcomes:
            is_taken = self._outcomes[last.address]
            yield from [after._replace(address=self.program.targets[last.address]) if is_taken else after] * 2
            return
        if kind in (Flow.BRANCH, Flow.JUMP):
            target, function = self.program.targets[last.address], self._functions[last.address]
            is_empty = function.is_sized and is_dead_end(self.program, function, target)
            yield after._replace(address=None if is_empty else target)
        if kind in (Flow.BRANCH, Flow.NEXT):
            yield after
        for to in self._destinations(last, after) if kind in (Flow.CALL, Flow.COMPUTED) else ():
            is_running = to in (after.function, *(entry for entry, _ in after.callers))
            if kind is Flow.CALL and isinstance(to, int) and not is_running:
                callers = (*after.callers, (after.function, after.address))
                yield after._replace(address=to, function=to, callers=callers)
            elif kind is Flow.CALL:
                self._gap(last, "makes a recursive call" if is_running else f"calls {_unknown(to)}")
                yield after
            elif isinstance(to, int):  # a jump to the start of a function is a tail call
                yield after._replace(address=to, function=to if to in self._tracer.starts else after.function)
            elif to is None and after.callers and values.first_register(last, 0) in self._tracer.links:
                function_entry, address = after.callers[-1]
                yield after._replace(address=address, function=function_entry, callers=after.callers[:-1])
            else:
                self._gap(last, f"jumps to {_unknown(to)}")

    def _destinations(self, jump: Instruction, place: _Place) -> list[int | str | None]:
        if place.function not in self._traced:
            found = self._traced[place.function] = defaultdict(set)
            for each, state in self._tracer.steps(place.function, is_kernel=not place.callers):
                if each.opcode.flow in (Flow.CALL, Flow.COMPUTED):
                    found[each.address].add(self._tracer.destination(each, state))
        return sorted(self._traced[place.function][jump.address], key=str) or [None]

    def _gap(self, at: Instruction, reason: str) -> None:
        self.gaps.append(Gap(at, reason))


def _widened(instruction: Instruction, indexed: tuple[int, ...]) -> Instruction:
    if instruction.mnemonic.startswith("s_movrel"):
        banks, indexed = "s", (0 if "movreld" in instruction.mnemonic else 1,)
    elif indexed and instruction.unit in (Unit.VALU, Unit.MFMA):
        # Where an opcode has a second result or a literal, the flags do not go by the order of the operands.
        banks, indexed = "va", indexed if instruction.opcode.roles == "w" else tuple(range(5))
    else:
        return instruction
    texts = [*instruction.operands]
    for index, named in enumerate(instruction.effects.named):
        for bank in (bank for bank in banks if index in indexed and named & BANKS[bank].bits):
            first = next(registers.members(named)) - BANKS[bank].first
            texts[index] = f"{bank}[{first}:{BANKS[bank].size - 1}]"
    modifiers = (f"{name}:{value}".rstrip(":") for name, value in instruction.effects.modifiers.items())
    return instruction._replace(text=" ".join([", ".join(texts), *modifiers]))


def _unknown(destination: int | str | None) -> str:
    return (
        f"{destination}, which is not in this file" if destination else "an address that cannot be followed"
    )


@lru_cache(maxsize=2)
def _index(program: Program) -> tuple[set[int], dict[int, Function]]:
    """Where blocks start, and the function of each branch. One serves all of a program's kernels."""
    starts = {*program.targets.values(), *(kernel.start for kernel in program.kernels)}
    return starts, {at: function for function in program.functions.values() for at in function.targets}
