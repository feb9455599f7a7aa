"""The state of the waves of one work-group that are at the same instruction.

They run in lockstep, so that one NumPy call serves all of them, until they disagree about a branch.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable

import numpy as np

from hotloop.amd.emulate.counters import Counters
from hotloop.amd.emulate.faults import FaultKind, Unsupported
from hotloop.amd.emulate.garbage import Garbage, Suspect
from hotloop.amd.emulate.memory import Bytes, Flat
from hotloop.amd.emulate.op import Op
from hotloop.amd.emulate.races import Touch, Use
from hotloop.amd.isa import registers
from hotloop.amd.isa.opcodes import Counter, Trait
from hotloop.amd.isa.registers import EXEC, LANES, SCALARS, TOTAL, Span
from hotloop.base.arrays import Array

# Fields of the MODE register.
_ROUNDING, _DENORMALS_32, _DENORMALS_16_64, _SKIPS_OR_INDEXES = 0xF, 0x30, 0xC0, 3 << 27
DX10_CLAMP, IEEE, FP16_OVERFLOW = 1 << 8, 1 << 9, 1 << 23
_EXEC_BITS = EXEC.bits


class Diverged(Exception):
    """The waves need different things of the next instruction, which has changed nothing yet."""

    def __init__(self, like_the_first: Array) -> None:
        self.like_the_first = like_the_first


class Waves:
    def __init__(self, count: int, memory: Flat, garbage: Garbage) -> None:
        self.memory = memory
        self.garbage = garbage
        self.at = 0  # the address of the instruction
        self.op: Op
        self.counters = Counters()
        self._touches: tuple[Touch, ...] = ()  # of the present instruction
        # Each instruction that may still need wait states, with its time.
        self.recent: list[tuple[Op, int]] = []
        self.clock = 0  # in wait states
        self.mode = 0
        self.flushes = False  # 32-bit denormals
        self.indexing = False  # after s_set_gpr_idx_on
        self.skipping = False  # vector instructions, after s_setvskip
        # The registers that some lane has yet to write. Hardware sets the base of scratch.
        self.unwritten = Span(0, TOTAL).bits & ~registers.FLAT_SCRATCH.bits
        self.s = np.zeros((count, SCALARS), np.uint32)
        self.v = np.zeros((TOTAL - SCALARS, count, LANES), np.uint32)
        self._written = np.zeros(self.v.shape, bool)  # kept up for the registers in `unwritten` only
        self.ids = np.arange(count * LANES).reshape(count, LANES)  # of the lanes, in the work-group
        self._follow_exec()

    def __len__(self) -> int:
        return len(self.s)

    def only(self, which: Array) -> Waves:
        part = copy.copy(self)
        part.counters, part.recent = self.counters.copy(), [*self.recent]
        part.s, part.ids = self.s[which], self.ids[which]
        part.v, part._written = (np.compress(which, array, axis=1) for array in (self.v, self._written))
        part._follow_exec()
        return part

    def agreed(self, values: Array) -> int:
        """The value that each wave has one of."""
        first, *others = values.ravel().tolist()
        if any(other != first for other in others):
            raise Diverged(values.ravel() == values.flat[0])
        return int(first)

    def set_mode(self, mode: int) -> None:
        fixed = _DENORMALS_16_64 | _ROUNDING | _SKIPS_OR_INDEXES
        if mode & fixed != _DENORMALS_16_64 or mode & _DENORMALS_32 not in (0, _DENORMALS_32):
            raise Unsupported(f"with the floating-point mode {mode:#x}")
        self.mode, self.flushes = mode, not mode & _DENORMALS_32
        self.unwritten &= ~registers.MODE.bits

    def issue(
        self, counters: Iterable[Counter] | None = None, finish: Callable[[], None] | None = None
    ) -> None:
        """Count the present instruction until it is waited for, and then call `finish`."""
        for counter in self.op.instruction.counters if counters is None else counters:
            self.counters.issue(self.op, counter, finish, self._touches)
        self._touches = ()

    def touch(self, home: Bytes, lanes: Array, offsets: Array, data: Array, *, is_store: bool) -> None:
        """Note what the present instruction does to LDS."""
        if home is self.memory.lds.bytes:
            use = (
                Use.UPDATES
                if Trait.ATOMIC in self.op.effects.traits
                else Use.WRITES
                if is_store
                else Use.READS
            )
            self.memory.lds.touches.add(touch := Touch(self.at, use, lanes // LANES, offsets, data))
            self._touches += (touch,)

    def pass_barrier(self) -> None:
        """What they have not waited for may still happen after it."""
        for at, use, waves, offsets, data in self.counters.touches():
            if (own := np.isin(waves, self.ids[:, 0] // LANES)).any():
                self.memory.lds.touches.add(
                    Touch(at, use, waves[own], offsets[own], data[own]), is_from_before=True
                )

    def scalars(self, span: Span) -> Array:
        """By wave, then by register."""
        return self.s[:, span.first : span.first + span.size]

    def vectors(self, span: Span) -> Array:
        """By register, wave and lane."""
        return self.v[span.first - SCALARS : span.first - SCALARS + span.size]

    def mask(self, span: Span) -> Array:
        """A pair of SGPRs, as a flag for each lane."""
        return np.unpackbits(self.scalars(span).view(np.uint8), axis=1, bitorder="little").view(bool)

    def set_scalars(self, span: Span, values: Array | int) -> None:
        self.scalars(span)[...] = values
        self.unwritten &= ~(bits := span.bits)
        if bits & _EXEC_BITS:
            self._follow_exec()

    def set_mask(self, span: Span, flags: Array) -> None:
        self.set_scalars(span, np.packbits(flags, axis=1, bitorder="little").view(np.uint32))

    def set_vectors(self, span: Span, values: Array, lanes: Array | None) -> None:
        """`lanes` is None for all of them."""
        if lanes is None:
            self.vectors(span)[...] = values
            self.unwritten &= ~span.bits
            return
        np.copyto(self.vectors(span), values, where=lanes)
        for number in registers.members(self.unwritten & span.bits):
            self._written[number - SCALARS] |= lanes
            if self._written[number - SCALARS].all():
                self.unwritten ^= 1 << number

    def fill_unwritten(self, reads: int, lanes: Array | None) -> None:
        """Put garbage where the next instruction would read what nothing wrote."""
        for number in registers.members(reads & self.unwritten):
            if number < SCALARS:
                self.s[:, number] = self._garbage(number, 1)
                continue
            missing = ~self._written[number - SCALARS]
            if (missing if lanes is None else missing & lanes).any():
                np.copyto(self.v[number - SCALARS], self._garbage(number, LANES), where=missing)

    def _garbage(self, number: int, lanes: int) -> Array:
        suspect = Suspect(
            self.at, FaultKind.UNWRITTEN, f"{registers.name(1 << number)}, which was never written"
        )
        return self.garbage.bytes_for(suspect, 3 * number + np.arange(lanes)).astype(np.uint32) * np.uint32(
            0x01010101
        )

    def _follow_exec(self) -> None:
        self.active = self.mask(EXEC)
        self.lanes = None if self.active.all() else self.active  # what an ordinary write is limited to
