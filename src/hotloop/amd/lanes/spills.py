"""Scratch at a constant offset, taken as further vector registers so that a value survives its spill."""

from __future__ import annotations

from hotloop.amd.code.kernel import Kernel
from hotloop.amd.code.program import Program
from hotloop.amd.isa import mnemonics
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Trait, Unit
from hotloop.amd.isa.processors import processor
from hotloop.amd.isa.registers import TOTAL, Span

_SLOTS = Span(TOTAL, 1024)  # as many words as an instruction's offset can reach


class Spills:
    def __init__(self, program: Program, kernel: Kernel) -> None:
        self._evaluate = program.evaluate
        self._descriptor = None
        if kernel.scratch_bytes and not processor(program.cpu).scratch_instructions:
            self._descriptor = program.functions[kernel.name].scratch_descriptor()

    def may_be_private(self, access: Instruction) -> bool:
        """Whether each lane may see memory of its own."""
        return (
            access.unit is Unit.SCRATCH
            or access.name.startswith("flat_")
            or self._descriptor in access.operands
        )

    def slots(self, access: Instruction) -> Span | None:
        """Those that it loads or stores whole."""
        others = [text for text in access.operands if text != "off"][1:]
        is_fixed = not others if access.unit is Unit.SCRATCH else others == [self._descriptor, "0"]
        if not is_fixed or "dword" not in access.name or Trait.TO_LDS in access.effects.traits:
            return None
        word, rest = divmod(self._evaluate(access.effects.modifiers.get("offset", "0")), 4)
        size = mnemonics.access_bytes(access.name) // 4
        return Span(_SLOTS.first + word, size) if not rest and 0 <= word <= _SLOTS.size - size else None

    def reads(self, instruction: Instruction) -> int:
        is_reload = instruction.writes and instruction.counters and (slots := self.slots(instruction))
        return slots.bits if is_reload and slots else instruction.reads

    def writes(self, instruction: Instruction) -> int:
        """A store at an address in registers may hit any slot."""
        if Trait.STORES in instruction.effects.traits and self.may_be_private(instruction):
            return instruction.writes | (self.slots(instruction) or _SLOTS).bits
        return instruction.writes
