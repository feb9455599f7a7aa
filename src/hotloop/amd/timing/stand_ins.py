"""Running a kernel's address arithmetic with no launch, on numbers that stand in for what is not known.

The work-group is number 0. Each word of the arguments is a different multiple of 128 above 8,000, which
serves as a size, as a stride and as half of a pointer. What a load brings is scattered, and the same for the
same address. A mask that depends on any of these lets every lane through.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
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
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Trait, Unit
from hotloop.amd.isa.registers import BANKS, EXEC, LANES, SCC, VECTOR
from hotloop.amd.lanes.slices import Effect
from hotloop.amd.lanes.spills import Spills
from hotloop.base.arrays import Array
from hotloop.base.errors import HotloopError

_ZERO = np.zeros((1, 1), np.uint32)
_EXEC, _HALVES = EXEC.bits, (EXEC.first, EXEC.first + 1)
_ARGUMENTS = 4096  # bytes. They lie at address 0, since every SGPR starts as 0.
_OUT_OF_RANGE = 1 << 31  # the offset with which compilers mask a lane of a buffer access
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(slots=True)
class Values:
    """Of a work-group's registers, by wave and lane. The other fields are sets of registers."""

    held: dict[int, Array]  # one that is left out is 0
    known: int  # they follow from the work-items' numbers and from constants
    varying: int = 0  # they may differ in another trip of a loop
    guessed: int = 0  # even the distances between their lanes depend on stand-ins
    compared: int | None = None  # by how much the sources differed, if a comparison has set SCC

    def __getitem__(self, number: int) -> Array:
        return self.held.get(number, _ZERO)

    def copy(self) -> Values:
        return replace(self, held=dict(self.held))

    def is_certain(self, numbers: int) -> bool:
        return not numbers & (~self.known | self.varying)


class Touch(NamedTuple):
    """Where an instruction's lanes point, by wave and lane. An LDS address is without its offsets."""

    addresses: Array
    active: Array
    is_guessed: bool


def merged(by_wave: Sequence[Values]) -> Values:
    """A new set that has each wave's own."""
    first, *others = {id(each): each for each in by_wave}.values()
    result = first.copy()
    for other in others:
        own = np.array([each is other for each in by_wave])[:, None]
        for number, value in other.held.items():
            if value is not result[number]:
                result.held[number] = np.where(own, value, result[number])
        result.known &= other.known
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
        self.first = Values(held, sum(1 << number for number in held))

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
        if each.name == "v_cndmask_b32" and results and not values.is_certain(each.effects.masks):
            results = _in_range(each, values) or results
        elif writes & SCC.bits:
            values.compared = _difference(each, values) if results and "s_cmp" in each.name else None
        is_known = bool(results) and not sources & ~values.known
        is_product = each.name.startswith(("v_mul", "v_mad")) and not is_known
        if writes & _EXEC:
            is_certain = is_known and not sources & values.varying
            for half in (half for half in _HALVES if writes >> half & 1):
                new = results.get(half, values[half]) & (values[half] if sources & VECTOR else ~_ZERO)
                results[half] = new if is_certain else new | values[half]
        _write(
            values,
            writes,
            results,
            known=is_known,
            varying=bool(sources & values.varying),
            guessed=bool(sources & values.guessed) or is_product or not results,
        )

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
        is_guessed = bool(address_registers(each) & values.guessed)
        addresses: Array = np.zeros((self.waves, LANES), np.int64)
        for index in _addressing(each.mnemonic, each.text)[0]:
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
        return Touch(addresses, active, is_guessed)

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
                flags = (bool(bits >> at & 1) for bits in (values.known, values.varying, values.guessed))
                _write(values, 1 << to, {to: values[at]}, *flags)
            return
        addresses, is_scalar = self.touch(each, values).addresses, each.unit is Unit.SMEM
        results = {}
        for word, number in enumerate(registers.members(writes)):
            place = (addresses[:, :1] if is_scalar else addresses) + 4 * word
            scattered = place.view(np.uint64) * _MIXER >> np.uint64(48)
            if is_scalar:
                scattered = np.where(place < _ARGUMENTS, 8320 + 32 * place, scattered.view(np.int64) & -64)
            results[number] = scattered.astype(np.uint32)
        _write(values, writes, results, known=False, varying=False, guessed=not is_scalar)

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


def _difference(comparison: Instruction, values: Values) -> int:
    a, b = (int(_word(comparison, index, values).flat[0]) for index in (0, 1))
    return operands.signed(a - (operands.signed(b, 16) if "cmpk" in comparison.name else b), 32)


def _word(each: Instruction, index: int, values: Values) -> Array:
    span = registers.span(text := each.operands[index])
    return values[span.first] if span else _ZERO + np.uint32((operands.integer(text) or 0) % 2**32)


def address_registers(each: Instruction) -> int:
    return _addressing(each.mnemonic, each.text)[1]


@lru_cache(maxsize=10_000)
def _addressing(mnemonic: str, text: str) -> tuple[Sequence[int], int]:
    """The places of the operands that add up to the address of a memory instruction, and their registers."""
    each = Instruction(mnemonic, text)
    count, traits, first = len(each.operands), each.effects.traits, int(bool(each.writes))
    places: Sequence[int]
    if Trait.OPAQUE in traits or "addtid" in mnemonic:
        places = ()
    elif each.unit is Unit.LDS:
        places = range(count)[first : first + 1]
    elif each.unit is Unit.SMEM or "buffer" in mnemonic:
        places = range(Trait.TO_LDS not in traits, count)
    else:  # the data of a store follows its address
        places = [index for index in range(first, count) if index != first + 1 or Trait.STORES not in traits]
    return places, sum({each.effects.named[index] for index in places})


def _write(
    values: Values, numbers: int, results: dict[int, Array], known: bool, varying: bool, guessed: bool
) -> None:
    """EXEC always counts as known, since it has all the lanes that may be active."""
    for number in registers.members(numbers):
        values.held[number] = results.get(number, _ZERO)
    numbers &= ~_EXEC
    values.known = values.known & ~numbers | (numbers if known else 0)
    values.varying = values.varying & ~numbers | (numbers if varying else 0)
    values.guessed = values.guessed & ~numbers | (numbers if guessed else 0)
