"""The registers that an operand can name. Values do not show this, since any register can hold a word."""

from __future__ import annotations

from collections.abc import Iterable

from hotloop.amd.isa import matrix, operands, registers
from hotloop.amd.isa.addresses import address_places
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Unit
from hotloop.amd.isa.registers import BANKS, VECTOR
from hotloop.amd.prove.unproved import Unproved, cited

_AGPRS, _SGPRS = BANKS["a"].bits, BANKS["s"].bits
_MOVED_AGPRS = {"v_accvgpr_read": {1}, "v_accvgpr_write": {0}, "v_accvgpr_mov": {0, 1}}  # by their places


def require_encodable(old: Iterable[Instruction], new: Iterable[Instruction]) -> None:
    known = {str(each) for each in old}
    for each in (each for each in new if str(each) not in known):
        for name, _ in map(operands.bare, each.operands):
            if (span := registers.span(name)) and not _is_aligned(span):
                raise Unproved(f"{cited(each)} has {name}, which is not aligned.")
        if not _has_right_banks(each):
            raise Unproved(f"{cited(each)} has a register in a bank that the instruction cannot use.")
        sources = {
            bits for bits in each.effects.named[len(each.effects.roles.rstrip("rm")) :] if bits & _SGPRS
        }
        if each.unit is Unit.VALU and len(sources) > 1:
            raise Unproved(f"{cited(each)} reads more than one SGPR.")


def _is_aligned(span: registers.Span) -> bool:
    return not span.first % min(span.size, 4 if span.is_scalar else 2)


def _has_right_banks(each: Instruction) -> bool:
    named = each.effects.named
    vectors, agprs = ({n for n, bits in enumerate(named) if bits & bank} for bank in (VECTOR, _AGPRS))
    if (
        each.unit is Unit.MFMA
    ):  # each factor has a bit for its bank, and the result shares one with the addend
        return agprs - {1, 2} in (set(), {0} if each.name in matrix.SPARSE else vectors & {0, 3})
    if each.counters:  # all its data share one bit
        return agprs in (set(), vectors - {*address_places(each)})
    return agprs == _MOVED_AGPRS.get(each.name.removesuffix("_b32"), set())
