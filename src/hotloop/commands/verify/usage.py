"""What one function's instructions use and call."""

from __future__ import annotations

from typing import NamedTuple

from hotloop.amd.analysis import values
from hotloop.amd.analysis.values import STACK_POINTER, Base, State, Value
from hotloop.amd.code.program import Program
from hotloop.amd.isa import mnemonics, opcodes
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Trait, Unit
from hotloop.amd.isa.processors import processor
from hotloop.amd.isa.registers import SCALAR, VECTOR, members

_RESTORES_STACK = (("s32", "s33"), ("s32", "s34"))  # as an epilogue does, from the frame or base pointer


class Call(NamedTuple):
    target: int | str | None  # an address, an undefined symbol, or None through a pointer
    depth: int | None  # of the stack, in bytes for each lane; None if it varies


class Usage:
    """The least that it needs. Accesses at computed addresses count only with their constant part."""

    def __init__(self, program: Program, entry: int, *, is_kernel: bool) -> None:
        self.registers = 0
        self.has_scratch = False  # it reads or writes scratch, or makes a pointer to it
        self.stack_bytes = 0  # past the stack pointer on entry
        self.fixed_bytes = 0  # of scratch, at addresses that do not depend on the stack pointer
        self.reads_stack_pointer = False
        self.stack_varies = False
        self.lds: set[tuple[int, int]] = set()  # the offset and end of each access
        self.traps_first = False  # it traps before its first LDS access, and before any branch
        self.calls: dict[int, Call] = {}  # by the address of the instruction
        self.addresses: set[int] = set()  # that it forms, other than to jump there
        self.escaping: set[int] = set()  # the addresses that it copies to a VGPR
        self.computes_target = False  # it adds to an address of code, with a result that is not known
        self.unreadable: int | None = None  # an address that it reaches, where there is no known instruction
        self._program, self._tracer, self._is_kernel = program, values.tracer(program), is_kernel
        # Without scratch instructions, scratch is a buffer, and its pointer counts the bytes of all lanes.
        buffered = [k for k in program.kernels if k.descriptor["user_sgpr_private_segment_buffer"]]
        has_buffer = buffered and not processor(program.cpu).scratch_instructions
        self._unit = min(kernel.footprint.wave_size for kernel in buffered) if has_buffer else 1
        destinations, has_branched = set(), is_kernel
        for each, state in self._tracer.steps(entry, is_kernel=is_kernel):
            opcode = each.opcode
            self.registers |= each.reads | each.writes
            self.reads_stack_pointer |= bool(each.reads >> STACK_POINTER & 1 and STACK_POINTER in state)
            if opcode is opcodes.UNKNOWN:
                self.unreadable = each.address
            elif opcode.flow in (Flow.CALL, Flow.COMPUTED):
                destinations.add(self._transfer(each, state))
            elif opcode.unit is Unit.LDS:
                self.lds.update(mnemonics.lds_spans(each.mnemonic, each.modifier))
            elif opcode.unit in opcodes.VECTOR_MEMORY:
                self._scratch(each, state)
            elif each.mnemonic == "s_trap":
                self.traps_first |= not has_branched and not self.lds
            else:
                self._values(each, state)
            has_branched |= opcode.flow not in (Flow.NEXT, Flow.CALL)
        self.addresses -= destinations

    def _transfer(self, jump: Instruction, state: State) -> int | str | None:
        target, is_call = self._tracer.destination(jump, state), jump.opcode.flow is Flow.CALL
        is_branch = isinstance(target, int) and target not in self._tracer.starts
        # A function may have kept its return address where that cannot be followed.
        value, is_link = (
            self._tracer.operand(jump, 0, state),
            values.first_register(jump, 0) in self._tracer.links,
        )
        is_return = value == Value(Base.RETURN) or (is_link and not value and not self._is_kernel)
        if is_call or not (is_branch or is_return):
            stack = state.get(STACK_POINTER)
            self.calls[jump.address] = Call(
                target, stack.offset // self._unit if stack else None if is_call else 0
            )
        return target

    def _scratch(self, access: Instruction, state: State) -> None:
        if access.unit is not Unit.SCRATCH and (self._unit == 1 or access.operands[-2:-1] != ("s[0:3]",)):
            return
        self.has_scratch = True
        base = self._tracer.operand(access, -1, state)
        end = mnemonics.access_bytes(access.mnemonic)
        if base and "off" in access.operands[:-1]:  # a lane's own address may be negative
            end += base.offset // self._unit + access.modifier("offset")
            if base.base is Base.STACK:
                self.stack_bytes = max(self.stack_bytes, end)
            elif base.base is Base.NUMBER:
                self.fixed_bytes = max(self.fixed_bytes, end)
        elif self._is_kernel and access.unit is Unit.SCRATCH:
            self.fixed_bytes = max(self.fixed_bytes, end)

    def _values(self, instruction: Instruction, state: State) -> None:
        self.has_scratch |= "private_base" in instruction.text
        effects = instruction.effects
        if effects.writes & VECTOR and Trait.LANE_ACCESS not in effects.traits:
            self.escaping.update(self._addresses(*map(state.get, members(effects.inputs & SCALAR))))
        elif effects.writes & SCALAR and instruction.mnemonic != "s_getpc_b64":
            self.addresses.update(self._addresses(result := self._tracer.result(instruction, state)))
            if instruction.name in values.SIGNS:
                self.computes_target |= any(
                    v.base is Base.RETURN
                    or (v.base is Base.CODE and not result and v.offset in self._program.code)
                    for v in map(state.get, members(effects.inputs & SCALAR))
                    if v
                )
            if effects.operands[:1] == ("s32",) and effects.writes >> STACK_POINTER & 1 and not result:
                is_restored = effects.operands in _RESTORES_STACK or instruction.unit is not Unit.SALU
                self.stack_varies |= STACK_POINTER in state and not is_restored

    def _addresses(self, *found: Value | None) -> list[int]:
        pointers = self._program.image.pointers
        places = (
            pointers[v.offset] if v.base is Base.SLOT else v.offset
            for v in found
            if v and v.base in (Base.CODE, Base.SLOT)
        )
        return [place for place in places if isinstance(place, int)]
