"""Which operands of a memory instruction add up to its address."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Trait, Unit


def address_places(each: Instruction) -> Sequence[int]:
    return _addressing(each.mnemonic, each.text)[0]


def address_registers(each: Instruction) -> int:
    return _addressing(each.mnemonic, each.text)[1]


@lru_cache(maxsize=10_000)
def _addressing(mnemonic: str, text: str) -> tuple[Sequence[int], int]:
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
