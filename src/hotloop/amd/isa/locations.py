"""Where a lane keeps a word: a register, or a slot of scratch at a constant offset.

Slots are numbered after the registers, so that a set of locations is the bits of an integer too.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from hotloop.amd.isa import mnemonics, operands, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Trait, Unit
from hotloop.amd.isa.registers import BANKS, TOTAL, Span

SLOTS = Span(TOTAL, 1024)  # as many words as an instruction's offset can reach
_MOVES = {  # the words in each operand
    **dict.fromkeys(("v_mov_b32", "v_accvgpr_mov_b32", "v_accvgpr_read", "v_accvgpr_read_b32"), (1, 1)),
    **dict.fromkeys(("v_accvgpr_write", "v_accvgpr_write_b32"), (1, 1)),
    "v_mov_b64": (2, 2),
    "v_pk_mov_b32": (2, 2, 2),
}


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
    if each.name not in _MOVES:
        return ()
    spans = [span for span in map(registers.span, each.operands) if span and not span.is_scalar]
    modifiers = each.effects.modifiers
    if tuple(span.size for span in spans) != _MOVES[each.name]:
        return ()
    if each.name == "v_pk_mov_b32":
        halves = operands.items(modifiers.get("op_sel", "0,0"))
        if modifiers.keys() - {"op_sel"} or len(halves) != 2 or {*halves} - {"0", "1"}:
            return ()
        return [(spans[0].first + n, spans[1 + n].first + int(halves[n])) for n in range(2)]
    if modifiers:
        return ()
    return [(spans[0].first + n, spans[1].first + n) for n in range(spans[0].size)]


def has_only_slots(code: Iterable[Instruction]) -> bool:
    """Whether all that can reach scratch is whole words at constant offsets."""
    return not any(
        each.opcode.flow is Flow.CALL
        or Trait.UNLISTED in each.opcode.traits
        or each.name.startswith(("flat_", "s_scratch_"))
        or (each.unit is Unit.SCRATCH and not copied(each))
        for each in code
    )


def is_agpr(location: int) -> bool:
    return BANKS["a"].first <= location < TOTAL
