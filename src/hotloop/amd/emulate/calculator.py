"""The emulator's arithmetic for analyses, which keep registers in their own way and have no memory."""

from __future__ import annotations

from collections.abc import Mapping

from hotloop.amd.code.program import Program
from hotloop.amd.emulate.decoder import Decoder
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.garbage import Garbage
from hotloop.amd.emulate.op import Step
from hotloop.amd.emulate.semantics import behaviour
from hotloop.amd.emulate.waves import Waves
from hotloop.amd.isa import registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.registers import EXEC, SCALARS
from hotloop.base.arrays import Array
from hotloop.base.errors import HotloopError


class Calculator:
    def __init__(self, program: Program, waves: int) -> None:
        self._program = program
        self._waves = Waves(waves, None, Garbage())  # type: ignore[arg-type]  # it never touches memory
        self._waves.set_scalars(EXEC, 0xFFFFFFFF)
        self._steps: dict[tuple[str, str], Step | None] = {}

    def results(self, each: Instruction, inputs: Mapping[int, Array]) -> dict[int, Array]:
        """By register, wave and lane, with every lane active. There are none if it cannot be emulated."""
        if not (step := self._decoded(each)):
            return {}
        waves = self._waves
        for number, value in inputs.items():
            self._register(number)[...] = value
        step(waves)
        results = {number: self._register(number).copy() for number in registers.members(each.writes)}
        if (each.writes | each.effects.inputs) & EXEC.bits:
            waves.set_scalars(EXEC, 0xFFFFFFFF)
        return results

    def _register(self, number: int) -> Array:
        waves = self._waves
        return waves.s[:, number : number + 1] if number < SCALARS else waves.v[number - SCALARS]

    def _decoded(self, each: Instruction) -> Step | None:
        if each[:2] not in self._steps:
            try:
                self._steps[each[:2]] = behaviour(Decoder(each, self._program))
            except (Unsupported, HotloopError):
                self._steps[each[:2]] = None
        return self._steps[each[:2]]
