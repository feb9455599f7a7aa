"""Pinning virtual registers to the AGPR bank, as an edit to MIR."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from functools import cached_property

from hotloop.llvm.mir import machine_opcodes as opcodes
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.execution_mask import narrowed_blocks

_Rewrite = tuple[list[mir.Instruction], Mapping[int, str]]  # with the classes of the temporaries in it


def unpinnable(function: mir.Function) -> set[int]:
    """The registers with an operand that a copy cannot stand in for."""
    narrowed = narrowed_blocks(function)
    return {
        operand.number
        for block in function.blocks
        for instruction in block.instructions
        for position, operand in instruction.registers
        if operand.is_implicit
        or instruction.is_opaque_asm
        or mir.subregister_parts(operand.subregister, 1) is None
        or (
            block.number in narrowed
            and not opcodes.stays_in_lane(instruction.opcode)
            and position not in opcodes.agpr_operands(instruction.opcode)
        )
    }


class Pinner:
    """Pins registers in one function, in any order of its instructions, and keeps each rewrite for reuse."""

    def __init__(self, function: mir.Function) -> None:
        self._function = function
        self._rewrites: dict[tuple[mir.Instruction, frozenset[int], int], _Rewrite] = {}

    def pin(self, function: mir.Function, registers: Set[int]) -> mir.Function:
        """Move `registers` to AGPRs, with a COPY at each operand that cannot take one."""
        vectors = frozenset(register for register in registers if function.vector_class(register))
        classes = {register: str(mir.VectorClass("agpr", function.width(register))) for register in vectors}
        seen: Counter[mir.Instruction] = Counter()

        def rewrite(instruction: mir.Instruction) -> list[mir.Instruction]:
            key = instruction, vectors & instruction.numbers, self._spares[instruction][seen[instruction]]
            seen[instruction] += 1
            if key not in self._rewrites:
                self._rewrites[key] = self._rewrite(*key)
            instructions, temporaries = self._rewrites[key]
            classes.update(temporaries)
            return instructions

        return function.rewritten(vectors, rewrite).with_classes(classes) if vectors else function

    @cached_property
    def _spares(self) -> dict[mir.Instruction, list[int]]:
        """For each place that an instruction stands in, the first of a run of unused register numbers."""
        numbers, spare = defaultdict(list), max(self._function.classes) + 1
        for instruction in self._function.instructions():
            numbers[instruction].append(spare)
            spare += len(instruction.registers)
        return numbers

    def _needs_vgpr(self, instruction: mir.Instruction, position: int, operand: mir.Register) -> bool:
        kind = self._function.vector_class(operand.number)
        if instruction.is_debug or kind is None or kind.bank != "vgpr":
            return False
        if instruction.opcode == "COPY":
            # No instruction moves an AGPR to a scalar register, and the reverse needs a spare VGPR.
            other = instruction.operands[1 - position]
            return not (isinstance(other, mir.Register) and self._function.vector_class(other.number))
        return position not in opcodes.agpr_operands(instruction.opcode)

    def _rewrite(self, instruction: mir.Instruction, pinned: Set[int], spare: int) -> _Rewrite:
        operands = list(instruction.operands)
        # A tied use and its definition name the same parts, and so get the same temporary.
        temporaries: dict[mir.Register, mir.Register] = {}
        reads, writes, classes = {}, {}, {}
        op = opcodes.matrix_op(instruction.opcode)
        to_agprs = bool(op) and instruction.defs[0].number in pinned
        for position, operand in instruction.registers:
            if op and position == op.accumulator and opcodes.is_vgpr_form(instruction.opcode):
                # It shares the bank of the destination, even where it is of another family.
                bank = None if (operand.number in pinned) == to_agprs else "agpr" if to_agprs else "vgpr"
            else:
                bank = (
                    "vgpr"
                    if operand.number in pinned and self._needs_vgpr(instruction, position, operand)
                    else None
                )
            if not bank:
                continue
            place = mir.Register(operand.number, operand.subregister)
            temporary = temporaries.setdefault(place, mir.Register(spare + len(temporaries)))
            parts = mir.subregister_parts(operand.subregister, self._function.width(operand.number)) or ()
            classes[temporary.number] = str(mir.VectorClass(bank, len(parts)))
            is_def = instruction.is_def(position)
            if is_def and "dead" not in operand.flags:
                writes[place] = temporary
            elif not is_def and not operand.is_undef:
                reads[place] = temporary
            flags = tuple(flag for flag in operand.flags if flag != ("undef" if is_def else "killed"))
            operands[position] = mir.Register(temporary.number, "", flags, operand.tie)

        opcode = opcodes.agpr_form(instruction.opcode) if to_agprs else instruction.opcode
        # `undef` on a definition says that the register's other parts are dead. Only one copy may say so.
        keeps_rest = {operand.number for operand in instruction.defs if not operand.is_undef}
        after = []
        for place, temporary in writes.items():
            destination = place if place.number in keeps_rest else place._replace(flags=("undef",))
            # A register's values must form one live range. The tie did that, and an implicit use does now.
            joins = [place._replace(flags=("implicit",))] * (place in reads and not place.subregister)
            after.append(instruction.copy(destination, temporary, *joins))
            keeps_rest.add(place.number)
        before = [instruction.copy(temporary, place) for place, temporary in reads.items()]
        return [*before, instruction.with_operands(operands, opcode), *after], classes
