"""Pinning virtual registers to the AGPR bank, as an edit to MIR."""

from __future__ import annotations

from collections.abc import Set

from hotloop.analysis.execution_mask import narrowed_blocks
from hotloop.formats import mir
from hotloop.targets import machine_opcodes as opcodes


def unpinnable(function: mir.Function) -> set[int]:
    """The registers with an operand that a copy cannot stand in for."""
    narrowed = narrowed_blocks(function)
    return {
        operand.number
        for block in function.blocks
        for instruction in block.instructions
        for position, operand in instruction.registers
        if operand.is_implicit
        or mir.subregister_parts(operand.subregister, 1) is None
        or (
            block.number in narrowed
            and (opcodes.crosses_lanes(instruction.opcode) or opcodes.matrix_op(instruction.opcode))
            and position not in opcodes.agpr_operands(instruction.opcode)
        )
    }


def pin(function: mir.Function, registers: Set[int]) -> mir.Function:
    """Move `registers` to AGPRs, with a COPY at each operand that cannot take one.

    An MFMA's destination and accumulator must be pinned together.
    """
    if not registers:
        return function
    widths = {register: kind.width for register in registers if (kind := function.vector_class(register))}
    classes = {register: str(mir.VectorClass("agpr", width)) for register, width in widths.items()}
    next_number = max(function.classes) + 1

    def needs_vgpr(instruction: mir.Instruction, position: int, operand: mir.Register) -> bool:
        kind = function.vector_class(operand.number)
        if instruction.is_debug or kind is None or kind.bank != "vgpr":
            return False
        if instruction.opcode == "COPY":
            # No instruction moves an AGPR to a scalar register, and the reverse needs a spare VGPR.
            other = instruction.operands[1 - position]
            return not (isinstance(other, mir.Register) and function.vector_class(other.number))
        return position not in opcodes.agpr_operands(instruction.opcode)

    def rewrite(instruction: mir.Instruction) -> list[mir.Instruction]:
        nonlocal next_number
        pinned = [
            (position, operand) for position, operand in instruction.registers if operand.number in widths
        ]
        if not opcodes.matrix_op(instruction.opcode) and not any(
            needs_vgpr(instruction, *at) for at in pinned
        ):
            return [instruction.unclassed]
        operands = list(instruction.operands)
        # A tied use and its definition name the same parts, and so get the same temporary.
        temporaries: dict[mir.Register, mir.Register] = {}
        reads: dict[mir.Register, mir.Register] = {}
        writes: dict[mir.Register, mir.Register] = {}
        for position, operand in pinned:
            if not needs_vgpr(instruction, position, operand):
                continue
            place = mir.Register(operand.number, operand.subregister)
            if place not in temporaries:
                parts = mir.subregister_parts(operand.subregister, widths[operand.number]) or ()
                classes[next_number] = str(mir.VectorClass("vgpr", len(parts)))
                temporaries[place] = mir.Register(next_number)
                next_number += 1
            dropped = {"killed"}
            if instruction.is_def(position):
                dropped.add("undef")
                if "dead" not in operand.flags:
                    writes[place] = temporaries[place]
            elif not operand.is_undef:
                reads[place] = temporaries[place]
            flags = tuple(flag for flag in operand.flags if flag not in dropped)
            operands[position] = mir.Register(temporaries[place].number, "", flags, operand.tie)

        opcode = instruction.opcode
        if opcodes.matrix_op(opcode) and pinned[0][0] == 0:
            opcode = opcodes.agpr_form(opcode)
        # `undef` on a definition says that the register's other parts are dead. Only one copy may say so.
        keeps_rest = {operand.number for operand in instruction.defs if not operand.is_undef}
        after = []
        for place, temporary in writes.items():
            after.append(
                instruction.copy(
                    place if place.number in keeps_rest else place._replace(flags=("undef",)), temporary
                )
            )
            keeps_rest.add(place.number)
        before = [instruction.copy(temporary, place) for place, temporary in reads.items()]
        return [*before, instruction.with_operands(operands, opcode), *after]

    return function.rewritten(widths.keys(), rewrite).with_classes(classes)
