"""How an ALU instruction's modifiers change what it reads and writes: neg, abs, op_sel, SDWA and DPP."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from hotloop.amd.emulate.decoder import TYPES, Decoder, Reader
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.semantics.dpp import Dpp
from hotloop.amd.emulate.waves import FP16_OVERFLOW, Waves
from hotloop.amd.isa import operands
from hotloop.amd.isa.opcodes import Unit
from hotloop.amd.isa.registers import EXEC, LANES, SCC, VCC, Span
from hotloop.base.arrays import Array

Writer = Callable[[Waves, Array], None]

_IMPLICIT = ("old", "scc", "vcc", "exec", "saturates")
_UNSIGNED = {2: np.uint16, 4: np.uint32, 8: np.uint64}
# The first bit and the width of what SDWA selects.
_FIELDS = {"DWORD": (0, 32), "WORD_0": (0, 16), "WORD_1": (16, 16)} | {
    f"BYTE_{n}": (8 * n, 8) for n in range(4)
}


class Encoding:
    def __init__(self, decoder: Decoder, results: Sequence[str], sources: Sequence[str]) -> None:
        self._decoder, self._results, self._sources = decoder, results, sources
        self._first_source = sum(kind not in _IMPLICIT for kind in results)
        self._count = sum(kind not in _IMPLICIT for kind in sources)
        self._dpp = Dpp.of(decoder)
        self._selects = decoder.numbers("op_sel", [0] * 4)
        self._is_packed = any(kind[0] == "2" or kind == "mix" for kind in sources)
        if self._is_packed:
            self._high_selects = decoder.numbers("op_sel_hi", [int("mix" not in sources)] * 3)
            self._negations = decoder.numbers("neg_lo", [0] * 3), decoder.numbers("neg_hi", [0] * 3)

    def writers(self) -> list[Writer]:
        return [self._writer(index, kind) for index, kind in enumerate(self._results)]

    def readers(self) -> list[Reader]:
        readers, listed = [], iter(range(self._count))
        for kind in self._sources:
            readers.append(self._implicit(kind) if kind in _IMPLICIT else self._source(next(listed), kind))
        return readers

    def _implicit(self, kind: str) -> Reader:
        decoder = self._decoder
        if kind == "old":
            own = self._results[0]
            return (
                self._pair(decoder.text(0), own, (0, 1))
                if own[0] == "2"
                else _typed(decoder.source(0, own), own)
            )
        if kind == "saturates":
            return lambda waves: np.array(bool(waves.mode & FP16_OVERFLOW))
        return self._mask(VCC) if kind == "vcc" else decoder.reader(SCC if kind == "scc" else EXEC)

    def _mask(self, span: Span) -> Reader:
        return lambda waves: waves.mask(span)

    def _source(self, position: int, kind: str) -> Reader:
        decoder, index = self._decoder, self._first_source + position
        if kind == "mask":
            if decoder.span(text := decoder.text(index)):
                return self._mask(decoder.registers(index, 2, scalar=True))
            flags = np.array([[decoder.constant(text, "u64") >> lane & 1 for lane in range(LANES)]], bool)
            return lambda waves: flags
        text, modifiers = operands.bare(decoder.text(index))
        if kind[0] == "2":
            if modifiers:
                raise Unsupported(f"with {decoder.text(index)}")
            pair = self._pair(
                text, kind, (self._selects[position], self._high_selects[position]), position == 0
            )
            return _negated(pair, kind, [flags[position] for flags in self._negations])
        if self._is_packed and self._negations[0][position]:
            modifiers |= {"neg"}
        own = ("f16" if self._high_selects[position] else "f32") if kind == "mix" else kind
        read = decoder.bits_of(text, own)
        if self._dpp and position == 0:
            read = self._dpp.reader(read)
        if (selected := decoder.word(f"src{position}_sel")) or self._selects[position]:
            if not selected and TYPES[own].itemsize != 2:
                raise Unsupported("with op_sel on a source of 32 bits")
            read = _field(read, *_named_field(selected or "WORD_1"), "sext" in modifiers)
        read = _typed(_with_sign(read, own, modifiers), own)
        return (lambda waves: read(waves).astype(np.float32)) if kind == "mix" else read

    def _pair(self, text: str, kind: str, selects: Sequence[int], is_first: bool = False) -> Reader:
        decoder, dtype = self._decoder, TYPES[kind[1:]]
        if dtype.itemsize == 2:
            own = decoder.bits_of(text, kind[1:])
            whole = self._dpp.reader(own) if self._dpp and is_first else own
            shifts = np.array(selects, np.uint32)[:, None, None] * 16
            return lambda waves: (whole(waves) >> shifts).astype(np.uint16).view(dtype)
        if self._dpp:
            raise Unsupported("with DPP")
        low, high = (half(decoder, text, select) for select in selects)
        if (span := decoder.span(text)) and not span.is_scalar and tuple(selects) == (0, 1):
            return lambda waves: waves.vectors(span).view(dtype)
        return lambda waves: np.array((low(waves), high(waves))).view(dtype)

    def _writer(self, index: int, kind: str) -> Writer:
        decoder = self._decoder
        if kind == "mask":
            span = decoder.registers(index, 2, scalar=True)
            return lambda waves, flags: waves.set_mask(span, flags & waves.active)
        if kind in _IMPLICIT:
            span = SCC if kind == "scc" else EXEC
            if decoder.instruction.unit is Unit.VALU:
                return lambda waves, flags: waves.set_mask(span, flags & waves.active)
            return lambda waves, value: waves.set_scalars(
                span, value if kind == "scc" else value.view(np.uint32)
            )
        dtype = TYPES[kind.removeprefix("2")]
        width, unsigned = dtype.itemsize * (2 if kind[0] == "2" else 1), _UNSIGNED[dtype.itemsize]
        span = decoder.registers(index, max(width // 4, 1), scalar=decoder.instruction.unit is Unit.SALU)
        if span.is_scalar:
            return lambda waves, value: waves.set_scalars(span, value.astype(dtype).view(np.uint32))
        place, dpp = self._placement(span, width), self._dpp

        def write(waves: Waves, value: Array) -> None:
            bits = np.asarray(value).astype(dtype, copy=False).view(unsigned)
            if kind[0] == "2" and width == 4:
                bits = bits[1].astype(np.uint32) << 16 | bits[0]
            elif kind[0] != "2" and width == 8:
                bits = np.array((bits, bits >> 32)).astype(np.uint32)
            waves.set_vectors(
                span, place(waves, bits) if place else bits, dpp.lanes(waves) if dpp else waves.lanes
            )

        return write

    def _placement(self, span: Span, width: int) -> Callable[[Waves, Array], Array] | None:
        """For a result that goes into a part of its register."""
        decoder = self._decoder
        is_high = not self._is_packed and bool(self._selects[self._count : self._count + 1] == [1])
        is_high |= "mixhi" in decoder.name
        if is_high and width != 2:
            raise Unsupported("with op_sel on a result of 32 bits")
        keeps = width == 2 and (is_high or decoder.instruction.opcode.roles[0] == "x")
        first, size = _named_field(
            decoder.word("dst_sel") or ("WORD_1" if is_high else "WORD_0" if keeps else "DWORD")
        )
        rest = decoder.word("dst_unused") or "UNUSED_PRESERVE"
        if size == 32:
            return None
        field = (1 << size) - 1 << first
        if rest == "UNUSED_PAD":
            return lambda waves, bits: bits.astype(np.uint32) << first & field
        if rest == "UNUSED_SEXT":
            return lambda waves, bits: _extended(bits.astype(np.uint32), size) << first
        old = decoder.reader(span)
        return lambda waves, bits: bits.astype(np.uint32) << first & field | old(waves) & (field ^ 0xFFFFFFFF)


def half(decoder: Decoder, text: str, which: int) -> Reader:
    """One register of a pair. A constant stands for the low one."""
    if not (span := decoder.span(text)):
        if which and decoder.constant(text, "f32"):
            raise Unsupported(f"with the high half of the constant {text}")
        return decoder.bits_of(text, "f32")
    if span.size != 2:
        raise Unsupported(f"with {text}")
    return decoder.reader(span.part(which & 1))


def _named_field(name: str) -> tuple[int, int]:
    if name not in _FIELDS:
        raise Unsupported(f"with {name}")
    return _FIELDS[name]


def _extended(bits: Array, size: int) -> Array:
    return ((bits << 32 - size).view(np.int32) >> 32 - size).view(np.uint32)


def _field(read: Reader, first: int, size: int, is_signed: bool) -> Reader:
    if is_signed:
        return lambda waves: _extended(read(waves) >> first, size)
    return lambda waves: read(waves) >> first & (1 << size) - 1


def _with_sign(read: Reader, kind: str, modifiers: frozenset[str]) -> Reader:
    if modifiers.isdisjoint(("neg", "abs")):
        return read
    sign = 1 << 8 * TYPES[kind].itemsize - 1
    bits = np.uint64 if kind.endswith("64") else np.uint32
    kept, flipped = bits(sign - 1 if "abs" in modifiers else 2 * sign - 1), bits(sign * ("neg" in modifiers))
    return lambda waves: read(waves) & kept ^ flipped


def _negated(read: Reader, kind: str, flags: Sequence[int]) -> Reader:
    if not any(flags):
        return read
    dtype = TYPES[kind[1:]]
    unsigned = _UNSIGNED[dtype.itemsize]
    signs = np.array([flag << 8 * dtype.itemsize - 1 for flag in flags], unsigned)[:, None, None]
    return lambda waves: (read(waves).view(unsigned) ^ signs).view(dtype)


def _typed(read: Reader, kind: str) -> Reader:
    dtype = TYPES[kind]
    if dtype.itemsize == 2:
        return lambda waves: read(waves).astype(np.uint16).view(dtype)
    return read if kind[0] == "u" else lambda waves: read(waves).view(dtype)
