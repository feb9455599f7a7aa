"""From an instruction's operands to functions that read and write them.

A decoder notes each register that it is asked for, and refuses an instruction with an operand or a modifier
that nothing asked for. So nothing is ever skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import ml_dtypes
import numpy as np

from hotloop.amd.code.image import Image, Statement
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.memory import PRIVATE_BASE, SHARED_BASE
from hotloop.amd.emulate.op import Op, Step, Unit
from hotloop.amd.emulate.registers import SGPRS, SPECIAL, STARTS, VCC, VECTOR, Span
from hotloop.amd.emulate.waves import Waves
from hotloop.amd.isa import operands
from hotloop.amd.isa.processors import BANK_SIZE
from hotloop.base.arrays import Array

Reader = Callable[[Waves], Array]

TYPES = {f"{kind}{bits}": np.dtype(f"{kind}{bits // 8}") for kind in "uif" for bits in (16, 32, 64)}
TYPES["bf16"] = np.dtype(ml_dtypes.bfloat16)
_APERTURES = {"src_shared_base": SHARED_BASE, "src_private_base": PRIVATE_BASE}
_INLINE = range(-16, 65)
_ENCODINGS = ("_e32", "_e64", "_sdwa", "_dpp")


class Decoder:
    def __init__(self, statement: Statement, image: Image) -> None:
        self.statement = statement
        self.image = image
        self.is_cdna4 = image.cpu == "gfx950"
        name = statement.mnemonic
        self.op = Op(name.rpartition("_")[0] if name.endswith(_ENCODINGS) else name, Unit.VALU)
        self.values, modifiers = operands.split(statement.operands)
        self._modifiers = dict(modifiers)
        self._unused = set(range(len(self.values)))

    def finish(self, step: Step) -> Op:
        if left := [*(self.values[index] for index in self._unused), *self._modifiers]:
            raise Unsupported(f"with {left[0]}")
        if self.op.name.startswith("s_") and (self.op.reads | self.op.writes) & VECTOR:
            raise Unsupported("with a vector register")
        self.op.step = step
        return self.op

    def whole_text(self) -> str:
        """Of an instruction whose operands follow no common pattern."""
        self._unused, self._modifiers = set(), {}
        return self.statement.operands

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
        return self.image.value(text, self.statement.address)

    def text(self, index: int) -> str:
        if index >= len(self.values):
            raise Unsupported(f"with {len(self.values)} operands")
        self._unused.discard(index)
        return self.values[index]

    def span(self, text: str) -> Span | None:
        """None for a constant."""
        if not (named := operands.register(text)):
            return SPECIAL.get(text)
        if named.size < 1 or named.first + named.size > (VCC.first if named.bank == "s" else BANK_SIZE):
            raise Unsupported(f"with {text}")
        return Span(STARTS[named.bank] + named.first, named.size)

    def registers(self, index: int, size: int, *, scalar: bool = False) -> Span:
        span = self.span(text := self.text(index))
        if not span or (span.size, span.is_scalar) != (size, scalar):
            raise Unsupported(f"with {text} as operand {index + 1}")
        return span

    def input(self, index: int, size: int, *, scalar: bool = False) -> Span:
        span = self.registers(index, size, scalar=scalar)
        self.op.reads |= span.bits
        return span

    def output(self, index: int, size: int, *, scalar: bool = False) -> Span:
        span = self.registers(index, size, scalar=scalar)
        self.op.writes |= span.bits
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
        self.op.reads |= span.bits
        first, row = span.first, span.first - SGPRS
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
        if text.startswith(("src_", "ttmp", "flat_scratch", "xnack_mask", "off", "v[", "s[", "a[")):
            raise Unsupported(f"with {text}")
        value = operands.number(text)
        if isinstance(value, float):
            dtype = TYPES[kind if kind in ("f16", "bf16") else "f64" if is_wide else "f32"]
            # The inline constant 1/(2 pi) is printed with too few digits for 64 bits.
            value = 0.15915494309189532 if abs(value - 0.15915494) < 1e-8 else value
            return int.from_bytes(np.array(value).astype(dtype).tobytes(), "little")
        value = self.evaluate(text) if value is None else value
        if not is_wide or value in _INLINE:
            return value % (1 << (64 if is_wide else 32))
        # A literal has 32 bits: the high half of a double, or the low half of an integer.
        if kind == "f64":
            return value % 2**64 if value >> 32 else value << 32
        return ((value + 2**31) % 2**32 - 2**31) % 2**64 if kind == "i64" else value % 2**32


Family = Callable[[Decoder], Step]
