"""Where in LDS each lane of an instruction reads or writes."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property

from hotloop.amd.analysis.routes import Block, Routes
from hotloop.amd.isa import mnemonics, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Trait, Unit
from hotloop.amd.isa.registers import M0
from hotloop.amd.lanes.state import Mask, Registers
from hotloop.amd.lanes.value import LANE, Value, known, opaque

_ONE = known(1)


@dataclass(frozen=True, eq=False)
class Access:
    """An instruction with two addresses makes two."""

    instruction: Instruction
    address: Value
    width: int
    lanes: Value  # 1 for each that takes part
    data: tuple[Value, ...]  # each word that it writes, if that was asked for
    under: Mask

    def complements(self, other: Access) -> bool:
        """Whether each lane has one address in both, and takes part in at most one of them."""
        is_alike = self.width == other.width and self.address.equals(other.address)
        return is_alike and self.under.excludes(other.under)

    @property
    def key(self) -> Hashable:
        """It is the same for two that do the same."""
        values = self.address, self.lanes, *self.data
        return self.instruction.address, *(each.identity.tobytes() + each.spread.tobytes() for each in values)

    @cached_property
    def goes_by_memory(self) -> bool:
        """Such an access is not in order with its wave's LDS instructions."""
        return _goes_by_memory(self.instruction)

    @cached_property
    def writes(self) -> bool:
        return (Trait.TO_LDS if self.goes_by_memory else Trait.STORES) in self.instruction.effects.traits

    @cached_property
    def is_atomic(self) -> bool:
        return Trait.ATOMIC in self.instruction.effects.traits


class Accesses:
    def __init__(self, routes: Routes) -> None:
        self._evaluate = routes.evaluate
        # A flat address lies in LDS only if it was made from the base of LDS.
        self._has_flat_lds = any(_reads_base_of_lds(each) for block in routes.blocks for each in block.code)

    def touches_lds(self, each: Instruction) -> bool:
        if not each.counters:
            return False
        if each.unit is Unit.LDS:
            return bool(each.effects.traits & Trait.ATOMIC)
        is_flat = each.name.startswith("flat_") and self._has_flat_lds
        return is_flat or _goes_by_memory(each)

    def address_register(self, each: Instruction) -> int:
        if each.effects.inputs & M0.bits:
            return M0.first
        return next(registers.members(each.effects.named[1 if each.writes else 0]))

    def of(
        self, each: Instruction, block: Block, state: Registers, when: Hashable, *, with_data: bool
    ) -> Iterator[Access]:
        def modifier(name: str) -> int:
            return self._evaluate(each.effects.modifiers.get(name, "0"))

        address, lanes = state.read(self.address_register(each), when), state.exec.flags
        width = mnemonics.access_bytes(each.name)
        if block.may_skip or each.name.startswith("flat_"):
            lanes &= state.anything(0, when)
        if each.unit is Unit.LDS:
            spans = [(start, end - start) for start, end in mnemonics.lds_spans(each.name, modifier)]
            if "pk_add" in each.name or each.name in ("ds_append", "ds_consume"):
                spans = [(modifier("offset"), 4)]
            if each.effects.inputs & M0.bits:
                address = (address & known(0xFFFF)) + Value(4 * LANE * ("addtid" in each.name))
        elif each.name.startswith("flat_"):
            spans = [
                (
                    modifier("offset"),
                    (8 if each.name.endswith(("x2", "64")) else 4) if "atomic" in each.name else width,
                )
            ]
        else:  # the lanes' data lies side by side
            address = (address & known(0x3FFFF)) + Value((4 if width <= 4 else 16) * LANE)
            spans = [(modifier("offset"), max(width, 4))]
        for index, (offset, size) in enumerate(spans):
            data = _data(each, index, size, state, when) if with_data else ()
            yield Access(each, address + known(offset), size, lanes, data, state.exec)


def _goes_by_memory(each: Instruction) -> bool:
    return Trait.TO_LDS in each.effects.traits or "store_lds" in each.name


def _reads_base_of_lds(each: Instruction) -> bool:
    if each.mnemonic == "s_getreg_b32":
        return each.hardware_register in (None, "HW_REG_SH_MEM_BASES")
    return "shared_base" in each.text or "shared_limit" in each.text


def _data(each: Instruction, index: int, size: int, state: Registers, when: Hashable) -> tuple[Value, ...]:
    if Trait.TO_LDS in each.effects.traits:
        sources = [
            state.read(number, when).identity for number in registers.members(each.effects.inputs & ~M0.bits)
        ]
        return tuple(opaque((when, word), *sources) for word in range(size // 4))
    named = each.effects.named[0 if "addtid" in each.name else 1 + index]
    words = (state.read(number, when) for number in registers.members(named))
    return tuple(word >> known(16) if each.name.endswith("_hi") else word for word in words)
