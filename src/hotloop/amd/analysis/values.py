"""Following the numbers and addresses that a function keeps in SGPRs, to learn where it jumps and calls."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from itertools import pairwise, repeat
from typing import NamedTuple

from hotloop.amd.code.program import Program, may_end_function
from hotloop.amd.isa import opcodes, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow
from hotloop.amd.isa.operands import signed
from hotloop.amd.isa.registers import SCALAR
from hotloop.base.errors import HotloopError
from hotloop.base.flow import solve

STACK_POINTER, RETURN_ADDRESS = 32, 30  # by LLVM's calling convention
PAST_THE_END = -1
SIGNS = {
    **dict.fromkeys(("s_add_u32", "s_add_i32", "s_add_co_u32", "s_add_co_i32"), 1),
    **dict.fromkeys(("s_sub_u32", "s_sub_i32", "s_sub_co_u32", "s_sub_co_i32"), -1),
}


class Base(Enum):
    NUMBER = auto()
    STACK = auto()  # the stack pointer on entry
    CODE = auto()  # the start of the program
    SLOT = auto()  # what the loader puts at an address
    RETURN = auto()  # the place to return to


class Value(NamedTuple):
    base: Base
    offset: int = 0


# By an SGPR's number, or by the VGPR and lane of a spilt one. An address is known by its lower half.
State = dict[int | tuple[int, int], Value]


class Tracer:
    def __init__(self, program: Program) -> None:
        self._program = program
        self.starts = {
            f.instructions[0].address: f.name for f in program.functions.values() if f.instructions
        }
        self.following = dict(pairwise([*program.code, PAST_THE_END]))
        for last in (f.instructions[-1] for f in program.functions.values() if f.is_sized and f.instructions):
            # A compiler leaves an unreachable block empty, so a branch too may come last.
            if may_end_function(last) or last.opcode.flow is Flow.BRANCH:
                self.following.pop(last.address, None)
            else:
                self.following[last.address] = PAST_THE_END
        self._preloading = {kernel.address: kernel.start for kernel in program.kernels}
        calls = (each for each in program.code.values() if each.opcode.flow is Flow.CALL)
        self.links = {
            RETURN_ADDRESS,
            *(link for each in calls if (link := first_register(each, 0)) is not None),
        }

    def steps(self, entry: int, *, is_kernel: bool) -> Iterator[tuple[Instruction, State]]:
        """Each instruction that a function reaches, with what is known before it. One may come twice."""
        start: State = {}
        if not is_kernel:
            start = {STACK_POINTER: Value(Base.STACK), **dict.fromkeys(self.links, Value(Base.RETURN))}

        def flow(address: int, state: State) -> list[tuple[int, State]]:
            *_, last = self._run(address, state := dict(state))
            return [(target, state) for target in self._successors(last, state)]

        entries = dict.fromkeys((entry, self._preloading.get(entry, entry)), start)
        states = solve(entries, flow, lambda a, b: {k: v for k, v in a.items() if b.get(k) == v})
        for address, state in [(address, dict(state)) for address, state in states.items()]:
            yield from zip(self._run(address, state), repeat(state))

    def destination(self, jump: Instruction, state: State) -> int | str | None:
        """Of a jump or a call: an address, an undefined symbol, or None if it is not known."""
        if jump.address in self._program.targets:
            return self._program.targets[jump.address]
        value = self.operand(jump, -1, state)
        if value and value.base is Base.SLOT:
            return self._program.image.pointers[value.offset]
        return value.offset if value and value.base is Base.CODE else None

    def operand(self, instruction: Instruction, index: int, state: State) -> Value | None:
        if not instruction.operands[index:]:
            return None
        if instruction.effects.named[index]:
            return state.get(first) if (first := first_register(instruction, index)) is not None else None
        try:
            text = instruction.operands[index]
            number = 0 if text in ("null", "off") else self._program.image.value(text, instruction.address)
        except HotloopError:
            return None
        return Value(Base.NUMBER, signed(number, 32))

    def _run(self, address: int, state: State) -> Iterator[Instruction]:
        """To the next branch. `state` changes after each instruction."""
        while True:
            yield (instruction := self._program.code.get(address) or Instruction("...", "", address))
            self._step(instruction, state)
            opcode = instruction.opcode
            if (
                opcode.flow not in (Flow.NEXT, Flow.CALL)
                or opcode is opcodes.UNKNOWN
                or address not in self.following
            ):
                return
            address = self.following[address]

    def _successors(self, last: Instruction, state: State) -> Iterator[int]:
        flow = last.opcode.flow
        if flow is Flow.BRANCH and last.address in self.following:
            yield self.following[last.address]
        if flow in (Flow.BRANCH, Flow.JUMP, Flow.COMPUTED) and isinstance(
            to := self.destination(last, state), int
        ):
            # A computed jump to the start of a function is a tail call.
            yield from () if flow is Flow.COMPUTED and to in self.starts else [to]

    def _step(self, instruction: Instruction, state: State) -> None:
        written, first = instruction.writes & SCALAR, first_register(instruction, 0)
        if not written and instruction.name != "v_writelane_b32":
            return
        value, lane = self.result(instruction, state), self.operand(instruction, 2, state)
        place = first if written else (first or 0, lane.offset) if lane else None
        for number in registers.members(written):
            state.pop(number, None)
        if place is not None and value:
            state[place] = value
        elif isinstance(place, tuple):
            state.pop(place, None)

    def result(self, instruction: Instruction, state: State) -> Value | None:
        """What it writes to its first operand."""
        match instruction.name, self.operand(instruction, 1, state), self.operand(instruction, 2, state):
            case "s_getpc_b64", _, _:
                return Value(Base.CODE, instruction.address + 4)
            case "s_mov_b32" | "s_mov_b64" | "v_writelane_b32", value, _:
                return value
            case "v_readlane_b32", _, Value(Base.NUMBER, lane):
                return state.get((first_register(instruction, 1) or 0, lane))
            case "s_movk_i32", Value(Base.NUMBER, number), _:
                return Value(Base.NUMBER, signed(number, 16))
            case "s_abs_i32", Value(Base.NUMBER, number), _ if number < 0:
                # A long jump backwards negates its distance. For one forwards, that path is never taken.
                return Value(Base.NUMBER, -number)
            case "s_addk_i32" | "s_addk_co_i32", Value(Base.NUMBER, number), _:
                return _moved(self.operand(instruction, 0, state), signed(number, 16))
            case name, value, Value(Base.NUMBER, number) if name in SIGNS:
                is_unlinked = not number and value and value.base is Base.CODE  # a relocation is yet to come
                return None if is_unlinked else _moved(value, SIGNS[name] * number)
            case "s_load_dwordx2" | "s_load_b64", Value(Base.CODE, base), Value(Base.NUMBER, added):
                return Value(Base.SLOT, base + added) if base + added in self._program.image.fixed else None
        return None


@lru_cache(maxsize=2)
def tracer(program: Program) -> Tracer:
    """One serves all of a program's functions."""
    return Tracer(program)


def first_register(instruction: Instruction, index: int) -> int | None:
    """The number of an operand's first register."""
    return next(registers.members(sum(instruction.effects.named[index:][:1])), None)


def _moved(value: Value | None, distance: int) -> Value | None:
    return Value(value.base, value.offset + distance) if value and value.base is not Base.SLOT else None
