"""Where a lane keeps a word: a register, or a slot of scratch at a constant offset.

Slots are numbered after the registers, so that a set of locations is the bits of an integer too.
"""

from __future__ import annotations

from collections.abc import Sequence

from hotloop.amd.isa import mnemonics, operands, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Trait, Unit
from hotloop.amd.isa.registers import BANKS, TOTAL, Span

SLOTS = Span(TOTAL, 1024)  # as many words as an instruction's offset can reach
_WHOLE_MOVES = ("v_mov_b32", "v_mov_b64", "v_accvgpr_read", "v_accvgpr_write", "v_accvgpr_mov")


def slots(access: Instruction) -> Span | None:
    """Those that a scratch instruction loads or stores whole, if its address is a plain constant."""
    modifiers = access.effects.modifiers
    if access.unit is not Unit.SCRATCH or "dword" not in access.name or Trait.TO_LDS in access.effects.traits:
        return None
    offset = operands.integer(modifiers.get("offset", "0"))
    if access.operands.count("off") != 2 or offset is None or modifiers.keys() - {"offset"}:
        return None
    (word, rest), size = divmod(offset, 4), mnemonics.access_bytes(access.name) // 4
    return Span(SLOTS.first + word, size) if not rest and 0 <= word <= SLOTS.size - size else None


def copied(each: Instruction) -> Sequence[tuple[int, int]]:
    """Each target with its source, if all that it does is to copy words between vector locations."""
    if each.unit is Unit.SCRATCH:
        place, data = slots(each), [*registers.members(sum(each.effects.named))]
        if not place or len(data) != place.size:
            return ()
        ends = data, range(place.first, place.first + place.size)
        return [*zip(*(ends if each.writes else ends[::-1]), strict=True)]
    if not each.name.startswith((*_WHOLE_MOVES, "v_pk_mov_b32")):
        return ()
    spans = [span for span in map(registers.span, each.operands) if span and not span.is_scalar]
    modifiers = each.effects.modifiers
    if len(spans) != len(each.operands) or len({span.size for span in spans}) != 1:
        return ()
    if each.name == "v_pk_mov_b32":
        halves = operands.items(modifiers.get("op_sel", "0,0"))
        if modifiers.keys() - {"op_sel"} or len(spans) != 3 or len(halves) != 2 or {*halves} - {"0", "1"}:
            return ()
        return [(spans[0].first + n, spans[1 + n].first + int(halves[n])) for n in range(2)]
    if modifiers or len(spans) != 2:
        return ()
    return [(spans[0].first + n, spans[1].first + n) for n in range(spans[0].size)]


def is_agpr(location: int) -> bool:
    return BANKS["a"].first <= location < TOTAL


def spelled(first: int, size: int = 1) -> str:
    """Of vector registers."""
    bank = "a" if is_agpr(first) else "v"
    number = first - BANKS[bank].first
    return f"{bank}{number}" if size == 1 else f"{bank}[{number}:{number + size - 1}]"
