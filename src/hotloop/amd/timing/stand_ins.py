"""Running a kernel's address arithmetic with no launch, on numbers that stand in for what is not known.

The work-group is number 0. Each word of the arguments is a different multiple of 128 above 8,000, which
serves as a size, as a stride and as half of a pointer. What a load brings is scattered, and the same for the
same address. A mask that depends on any of these lets every lane through.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from operator import is_
from typing import NamedTuple

import numpy as np

from hotloop.amd.code.kernel import Kernel, Shape
from hotloop.amd.code.program import Program
from hotloop.amd.emulate.calculator import Calculator
from hotloop.amd.emulate.dispatch import work_items
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.waves import Diverged
from hotloop.amd.isa import operands, registers
from hotloop.amd.isa.addresses import address_places, address_registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Trait, Unit
from hotloop.amd.isa.registers import BANKS, EXEC, LANES, SCALARS, SCC, VECTOR
from hotloop.amd.lanes.slices import Effect
from hotloop.amd.lanes.spills import Spills
from hotloop.base.arrays import Array
from hotloop.base.errors import HotloopError

_ZERO = np.zeros((1, 1), np.uint32)
_EXEC, _HALVES = EXEC.bits, (EXEC.first, EXEC.first + 1)
_SCC, _ADDITIVE = SCC.bits, ("s_add_", "s_addk_", "s_sub_", "s_mov", "s_cmp")
_ARGUMENTS = 4096  # bytes. They lie at address 0, since every SGPR starts as 0.
_OUT_OF_RANGE = 1 << 31  # the offset with which compilers mask a lane of a buffer access
_MIXER = np.uint64(0x9E3779B97F4A7C15)


class Doubts(NamedTuple):
    """Whether a value is in each of the sets of `Values`."""

    unknown: bool
    unbounded: bool
    varying: bool
    guessed: bool


class Compared(NamedTuple):
    relation: str  # as the mnemonic has it: eq, lg, lt and so on
    difference: int  # of its sources


@dataclass(slots=True)
class Values:
    """Of a work-group's registers, by wave and lane. The other fields are sets of registers."""

    held: dict[int, Array]  # one that is left out is 0
    unknown: int  # they depend on arguments or on data
    unbounded: int  # those of them that are not a small remainder either, or that do not count evenly
    varying: int = 0  # they may differ in another trip of a loop
    guessed: int = 0  # even the distances between their lanes depend on stand-ins
    compared: Compared | None = None  # if a comparison has set SCC

    def __getitem__(self, number: int) -> Array:
        return self.held.get(number, _ZERO)

    def copy(self) -> Values:
        return replace(self, held=dict(self.held))

    def is_certain(self, numbers: int) -> bool:
        return not numbers & (self.unknown | self.varying)

    def doubts(self, numbers: int) -> Doubts:
        return Doubts(
            *(bool(numbers & bits) for bits in (self.unknown, self.unbounded, self.varying, self.guessed))
        )

    def write(self, numbers: int, results: Mapping[int, Array], doubts: Doubts) -> None:
        """EXEC is never in doubt, since it has all the lanes that may be active."""
        for number in registers.members(numbers):
            value = results.get(number, _ZERO)
            self.held[number] = value[:, :1] if number < SCALARS else value
        numbers &= ~_EXEC
        self.unknown, self.unbounded, self.varying, self.guessed = (
            bits | numbers if doubt else bits & ~numbers
            for bits, doubt in zip(
                (self.unknown, self.unbounded, self.varying, self.guessed), doubts, strict=True
            )
        )


class Touch(NamedTuple):
    """Where an instruction's lanes point, by wave and lane. An LDS address is without its offsets."""

    addresses: Array
    active: Array
    is_guessed: bool
    is_known: bool


def merged(by_wave: Sequence[Values]) -> Values:
    """A new set that has each wave's own."""
    first, *others = {id(each): each for each in by_wave}.values()
    result = first.copy()
    for other in others:
        own = np.array([each is other for each in by_wave])[:, None]
        for number, value in other.held.items():
            if value is not result[number]:
                result.held[number] = np.where(own, value, result[number])
        result.unknown |= other.unknown
        result.unbounded |= other.unbounded
        result.varying |= other.varying
        result.guessed |= other.guessed
    return result


class Machine:
    def __init__(self, program: Program, kernel: Kernel, shape: Shape) -> None:
        self._evaluate, self._spills = program.evaluate, Spills(program, kernel)
        items, ids = work_items(kernel, shape)
        self.waves = len(items)
        self._calculator = Calculator(program, self.waves)
        halves = np.packbits(items < math.prod(shape), axis=1, bitorder="little").view(np.uint32)
        held = {BANKS["v"].first: ids, _HALVES[0]: halves[:, :1], _HALVES[1]: halves[:, 1:]}
        self._lds_touches: dict[int, tuple[tuple[Array, ...], Touch]] = {}
        self._exec: tuple[tuple[Array, Array], Array] | None = None  # the last, and its flags
        others = ~sum(1 << number for number in held)
        self.first = Values(held, others, others)

    def effect(self, each: Instruction) -> Effect:
        """No address is taken to depend on what an MFMA reads."""
        opcode, effects = each.opcode, each.effects
        if not opcode.counters:
            return Effect(each, 0 if opcode.unit is Unit.MFMA else effects.reads, effects.writes)
        if opcode.unit is Unit.SCRATCH and (slots := self._spills.slots(each)):
            return Effect(each, self._spills.reads(each), each.writes or slots.bits)
        return Effect(each, address_registers(each), each.writes)

    def apply(self, effect: Effect, values: Values) -> None:
        each, reads, writes = effect
        if each.counters:
            self._load(effect, values)
            return
        sources = reads & (each.effects.inputs | VECTOR)
        inputs = {number: values[number] for number in registers.members(sources)}
        try:
            is_arithmetic = each.unit in (Unit.VALU, Unit.SALU) and Trait.OPAQUE not in each.opcode.traits
            results = self._calculator.results(each, inputs) if is_arithmetic else {}
        except (Unsupported, Diverged, HotloopError):
            results = {}
        doubts, name = values.doubts(sources) if results else Doubts(True, True, False, True), each.name
        if doubts.unknown and _factors(each) & values.unknown:
            doubts = doubts._replace(guessed=True)
        if doubts.varying and not _counts_evenly(each, values):
            doubts = doubts._replace(unbounded=True)
        elif (
            name == "s_and_b32"
            and doubts.unbounded
            and results
            and 0 < (mask := operands.integer(each.operands[2]) or 0) < 16
        ):
            # It is taken at its greatest, as the trips that are left over from an unrolled loop.
            results[each.effects.named[0].bit_length() - 1] = _ZERO + np.uint32(mask)
            doubts = doubts._replace(unbounded=False)
        if name == "v_cndmask_b32" and results and not values.is_certain(each.effects.masks):
            results = _in_range(each, values) or results
        elif writes & _SCC:
            values.compared = _compared(each, values) if results and name.startswith("s_cmp") else None
        for half in (half for half in _HALVES if writes >> half & 1):
            new = results.get(half, values[half]) & (values[half] if sources & VECTOR else ~_ZERO)
            results[half] = new | values[half] if doubts.unknown or doubts.varying else new
        values.write(writes, results, doubts)

    def touch(self, each: Instruction, values: Values) -> Touch:
        if each.unit is not Unit.LDS:
            return self._touch(each, values)
        # Most LDS instructions differ only in their offsets.
        number = address_registers(each).bit_length() - 1
        key = values[number], values[_HALVES[0]], values[_HALVES[1]]
        if (seen := self._lds_touches.get(number)) is None or not all(map(is_, key, seen[0])):
            seen = self._lds_touches[number] = key, self._touch(each, values)
        return seen[1]

    def _touch(self, each: Instruction, values: Values) -> Touch:
        active = self._active(values)
        doubts = values.doubts(address_registers(each))
        addresses: Array = np.zeros((self.waves, LANES), np.int64)
        for index in address_places(each):
            span = registers.span(text := each.operands[index])
            if not span:
                addresses += operands.integer(text) or 0
                continue
            words = [values[number].astype(np.int64) for number in range(span.first, span.first + span.size)]
            if "buffer" in each.name and not span.is_scalar:
                addresses += words[-1] if "offen" in each.effects.modifiers else 0
                if (
                    "idxen" in each.effects.modifiers
                ):  # the resource comes next, with the stride in its word 1
                    resource = registers.span(each.operands[min(index + 1, len(each.operands) - 1)]) or span
                    addresses += words[0] * (values[resource.first + 1] >> 16 & 0x3FFF)
                active = active & (words[-1] < _OUT_OF_RANGE)
            else:
                addresses += words[0] | (words[1] & 0xFFFF) << 32 if span.size > 1 else words[0]
        if each.unit is not Unit.LDS:
            addresses += operands.signed(self._evaluate(each.effects.modifiers.get("offset", "0")), 32)
        return Touch(addresses, active, doubts.guessed, not doubts.unknown)

    def taken(self, branch: Instruction, values: Values) -> list[bool] | None:
        """Whether each wave takes a conditional branch. None if that is not certain."""
        if branch.opcode.flow is not Flow.BRANCH or not branch.reads or not values.is_certain(branch.reads):
            return None
        is_set = np.zeros((self.waves, 1), bool)
        for number in registers.members(branch.reads):
            is_set |= (values[number] & 1 if number == SCC.first else values[number]) != 0
        return [flag != branch.name.endswith(("scc0", "vccz", "execz")) for flag in is_set[:, 0].tolist()]

    def _load(self, effect: Effect, values: Values) -> None:
        each, reads, writes = effect
        if each.unit is Unit.SCRATCH and self._spills.slots(each):
            data = reads & ~registers.SCALAR
            for to, at in zip(registers.members(writes), registers.members(data), strict=False):
                values.write(1 << to, {to: values[at]}, values.doubts(1 << at))
            return
        addresses, is_scalar = self.touch(each, values).addresses, each.unit is Unit.SMEM
        results = {}
        for word, number in enumerate(registers.members(writes)):
            place = (addresses[:, :1] if is_scalar else addresses) + 4 * word
            scattered = place.view(np.uint64) * _MIXER >> np.uint64(48)
            if is_scalar:
                scattered = np.where(place < _ARGUMENTS, 8320 + 32 * place, scattered.view(np.int64) & -64)
            results[number] = scattered.astype(np.uint32)
        values.write(writes, results, Doubts(True, True, False, not is_scalar))

    def _active(self, values: Values) -> Array:
        halves = values[_HALVES[0]], values[_HALVES[1]]
        if not self._exec or not all(map(is_, halves, self._exec[0])):
            pair = np.empty((self.waves, 2), np.uint32)
            pair[:, :1], pair[:, 1:] = halves
            self._exec = halves, np.unpackbits(pair.view(np.uint8), axis=1, bitorder="little").view(bool)
        return self._exec[1]


def _in_range(select: Instruction, values: Values) -> dict[int, Array]:
    """The other choice, if one is the offset that masks a lane."""
    for index, other in ((1, 2), (2, 1)):
        if (_word(select, index, values) >= _OUT_OF_RANGE).all():
            return {select.writes.bit_length() - 1: _word(select, other, values)}
    return {}


def _compared(comparison: Instruction, values: Values) -> Compared:
    a, b = (int(_word(comparison, index, values).flat[0]) for index in (0, 1))
    is_short = "cmpk" in comparison.name and comparison.name.endswith("i32")
    return Compared(
        comparison.name.split("_")[2], operands.signed(a - (operands.signed(b, 16) if is_short else b), 32)
    )


def _counts_evenly(each: Instruction, values: Values) -> bool:
    """Whether its result moves by the same step in each trip, if its one varying source does."""
    roles = each.opcode.roles.ljust(len(each.operands), "r")
    sources = (bits for role, bits in zip(roles, each.effects.named, strict=False) if role != "w")
    return each.name.startswith(_ADDITIVE) and sum(bool(bits & values.varying) for bits in sources) == 1


def _factors(each: Instruction) -> int:
    """The registers that scale the distances between lanes."""
    name, named = each.name, each.effects.named
    if name.startswith(("v_mul", "v_mad")):
        first = len(each.opcode.roles)
        return sum(set(named[first : first + 2]))
    if name.startswith(("v_lsh", "v_ashr", "v_add_lshl")):
        return sum(named[1 if "rev" in name else 3 if "add_lshl" in name else 2 :][:1])
    return 0


def _word(each: Instruction, index: int, values: Values) -> Array:
    span = registers.span(text := each.operands[index])
    return values[span.first] if span else _ZERO + np.uint32((operands.integer(text) or 0) % 2**32)
