"""From an instruction's operands to functions that read and write them.

A decoder refuses an instruction with an operand or a modifier that nothing asked for, so nothing is skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from hotloop.amd.code.program import Program
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.memory import PRIVATE_BASE, SHARED_BASE
from hotloop.amd.emulate.op import Lanes, Op, Step
from hotloop.amd.emulate.waves import Waves
from hotloop.amd.isa import hazards, operands, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.registers import BANKS, FLAT_SCRATCH, SCALARS, VECTOR, XNACK_MASK, Span
from hotloop.base.arrays import Array, Dtypes

Reader = Callable[[Waves], Array]

TYPES = Dtypes(
    {f"{kind}{bits}": f"{kind}{bits // 8}" for kind in "uif" for bits in (16, 32, 64)} | {"bf16": "bfloat16"}
)
_APERTURES = {"src_shared_base": SHARED_BASE, "src_private_base": PRIVATE_BASE}
_INVERSE_2PI = 0.15915494309189532
# The 64-bit constants that need no literal.
_INLINE = {
    *(number % 2**64 for number in range(-16, 65)),
    *np.array([0.5, -0.5, 1, -1, 2, -2, 4, -4, _INVERSE_2PI]).view(np.uint64).tolist(),
}
_NOT_EMULATED = BANKS["ttmp"].bits | FLAT_SCRATCH.bits | XNACK_MASK.bits


class Decoder:
    def __init__(self, instruction: Instruction, program: Program) -> None:
        self.instruction, self.name, self.program, self.cpu = (
            instruction,
            instruction.name,
            program,
            program.cpu,
        )
        self.is_cdna4 = program.cpu == "gfx950"
        self.values = instruction.operands
        self.lanes_read: Lanes = lambda waves: waves.lanes
        self._modifiers = dict(instruction.effects.modifiers)
        self._unused = set(range(len(self.values)))

    def require_all_used(self) -> None:
        instruction = self.instruction
        if left := [*(self.values[index] for index in self._unused), *self._modifiers]:
            raise Unsupported(f"with {left[0]}")
        if self.name.startswith("s_") and (instruction.reads | instruction.writes) & VECTOR:
            raise Unsupported("with a vector register")

    def finish(self, step: Step) -> Op:
        instruction = self.instruction
        queue = instruction.counters[0] if instruction.ends_in_order else None
        states, exposure = (
            hazards.wait_states(instruction, self.evaluate),
            hazards.exposure(instruction, self.cpu),
        )
        return Op(instruction, step, self.lanes_read, instruction.effects, queue, states, exposure)

    def whole_text(self) -> str:
        """Of an instruction whose operands follow no common pattern."""
        self._unused, self._modifiers = set(), {}
        return self.instruction.text

    def word(self, name: str) -> str | None:
        """A modifier's value."""
        return self._modifiers.pop(name, None)

    def has(self, name: str) -> bool:
        return name in self._modifiers

    def flag(self, name: str) -> bool:
        return self.word(name) is not None

    def number(self, name: str, default: int = 0) -> int:
        return default if (text := self.word(name)) is None else self.evaluate(text)

    def numbers(self, name: str, default: Sequence[int]) -> list[int]:
        given = list(map(self.evaluate, operands.items(text))) if (text := self.word(name)) else []
        return [*given, *default[len(given) :]]

    def evaluate(self, text: str) -> int:
        return self.program.image.value(text, self.instruction.address)

    def text(self, index: int) -> str:
        if index >= len(self.values):
            raise Unsupported(f"with {len(self.values)} operands")
        self._unused.discard(index)
        return self.values[index]

    def span(self, text: str) -> Span | None:
        """None for a constant."""
        if (span := registers.span(text)) and span.bits & _NOT_EMULATED:
            raise Unsupported(f"with {text}")
        return span

    def registers(self, index: int, size: int, *, scalar: bool = False) -> Span:
        span = self.span(text := self.text(index))
        if not span or (span.size, span.is_scalar) != (size, scalar):
            raise Unsupported(f"with {text} as operand {index + 1}")
        return span

    def source(self, index: int, kind: str = "u32") -> Reader:
        return self.bits_of(self.text(index), kind)

    def bits_of(self, text: str, kind: str) -> Reader:
        """A register or a constant, as 32 or 64 unsigned bits, by wave and lane."""
        is_wide = kind.endswith("64")
        if not (span := self.span(text)):
            constant = np.array([[self.constant(text, kind)]], np.uint64 if is_wide else np.uint32)
            return lambda waves: constant
        if span.size != 1 + is_wide:
            raise Unsupported(f"with {text}")
        return self.reader(span)

    def reader(self, span: Span) -> Reader:
        first, row = span.first, span.first - SCALARS
        if span.is_scalar:
            if span.size == 2:
                return lambda waves: waves.s[:, first : first + 2].view(np.uint64)
            return lambda waves: waves.s[:, first : first + 1]
        if span.size == 2:
            return lambda waves: waves.v[row + 1].astype(np.uint64) << 32 | waves.v[row]
        return lambda waves: waves.v[row]

    def constant(self, text: str, kind: str) -> int:
        is_wide = kind.endswith("64")
        if text in _APERTURES and is_wide:
            return _APERTURES[text]
        if text.startswith(("src_", "off")) or registers.within(text):
            raise Unsupported(f"with {text}")
        value = operands.number(text)
        if isinstance(value, float):
            dtype = TYPES[kind if kind in ("f16", "bf16") else "f64" if is_wide else "f32"]
            # The inline constant 1/(2 pi) is printed with too few digits for 64 bits.
            value = _INVERSE_2PI if abs(value - _INVERSE_2PI) < 1e-8 else value
            bits = int.from_bytes(np.array(value).astype(dtype).tobytes(), "little")
            return bits if not is_wide or bits in _INLINE else bits >> 32 << 32
        bits = (self.evaluate(text) if value is None else value) % (1 << (64 if is_wide else 32))
        if not is_wide or bits in _INLINE:
            return bits
        # A literal has 32 bits: the high half of a double, or the low half of an integer.
        if kind == "f64":
            is_half = bits < 2**32 or operands.signed(bits, 64) == operands.signed(bits, 32)
            return bits % 2**32 << 32 if is_half else bits >> 32 << 32
        return operands.signed(bits, 32) % 2**64 if kind == "i64" else bits % 2**32


Family = Callable[[Decoder], Step]
