"""An instruction apart from the names of its registers, so that it can be told again after renaming."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

from hotloop.amd.analysis import masks
from hotloop.amd.isa import locations, operands, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import VECTOR_MEMORY, Trait, Unit
from hotloop.amd.isa.registers import BANKS, SCALAR, VCC, VECTOR
from hotloop.amd.prove.unproved import Unproved, cited

_READ, _WRITTEN = "rxkm", "wxkM"  # roles
_RENAMED = VECTOR | BANKS["s"].bits
# LLVM marks their results as early clobbers, and those of all that write more than two words.
_EARLY_WRITERS = ("v_qsad", "v_mqsad", "v_cvt_scalef32_sr_pk_fp4")


class Form(NamedTuple):
    """Two instructions of one `pattern` that read the same values write the same values."""

    pattern: str
    reads: tuple[int, ...]  # locations, in the order of the operands
    writes: tuple[int, ...]
    is_copy: bool  # of each of `reads` to the same place in `writes`
    has_effect: bool
    crosses_lanes: bool


def form(each: Instruction, has_slots: bool) -> Form:
    """`has_slots` says that nothing reaches the kernel's scratch but by a constant offset."""
    return _form(each.mnemonic, each.text, has_slots)


@lru_cache(maxsize=50_000)
def _form(mnemonic: str, text: str, has_slots: bool) -> Form:
    each = Instruction(mnemonic, text)
    if (has_slots or each.unit is not Unit.SCRATCH) and (pairs := locations.copied(each) or _copied(each)):
        targets, sources = zip(*pairs, strict=True)
        return Form("", sources, targets, True, False, False)
    effects = each.effects
    modifiers = (f"{name}:{value}" for name, value in sorted(effects.modifiers.items()))
    pattern = " ".join([mnemonic, *map(_without_name, effects.operands), *modifiers])
    reads, writes = _in_order(each, _READ, effects.reads), _in_order(each, _WRITTEN, effects.writes)
    has_effect = each.unit is Unit.BARRIER or bool(effects.traits & (Trait.ATOMIC | Trait.OPAQUE))
    return Form(pattern, reads, writes, False, has_effect, masks.crosses_lanes(each))


def _copied(each: Instruction) -> Sequence[tuple[int, int]]:
    """Between scalar registers. A move to VCC is more: LLVM uses `s_mov_b64 vcc, vcc` to update VCCZ."""
    if each.name not in ("s_mov_b32", "s_mov_b64") or each.writes & VCC.bits:
        return ()
    target, source = map(registers.span, each.operands)
    if not (target and source and source.is_scalar and source.size == target.size):
        return ()
    return [(target.first + n, source.first + n) for n in range(target.size)]


@lru_cache(maxsize=10_000)
def _without_name(operand: str) -> str:
    name, _ = operands.bare(operand)
    if not (span := registers.span(name)) or span.bits & ~_RENAMED:
        return operand
    return operand.replace(name, f"<{span.size} {'scalar' if span.is_scalar else 'vector'}>")


def _with_roles(each: Instruction) -> Iterator[tuple[str, int]]:
    named = each.effects.named
    return zip(each.effects.roles.ljust(len(named), "r"), named, strict=False)


def _in_order(each: Instruction, roles: str, whole: int) -> tuple[int, ...]:
    """The members of `whole`: first those that the operands with these roles name, and then the rest."""
    found: list[int] = []
    rest = whole
    for role, bits in _with_roles(each):
        if role in roles:
            found += _members(bits & whole)
            rest &= ~bits
    return (*found, *_members(rest))


@lru_cache(maxsize=10_000)
def _members(bits: int) -> tuple[int, ...]:
    return tuple(registers.members(bits))


def require_legal(old: Iterable[Instruction], new: Iterable[Instruction]) -> None:
    """The new code takes no risk with its operands that the old loop did not take."""
    known, special = set(), 0
    for each in old:
        known |= {(form(each, False).pattern, *overlap) for overlap in _overlaps(each)}
        special |= each.writes
    for each in new:
        if extra := each.writes & SCALAR & ~_RENAMED & ~special:
            raise Unproved(f"{cited(each)} writes {registers.name(extra)}, which the old loop left alone.")
        for result, other, shift in _overlaps(each):
            if (form(each, False).pattern, result, other, shift) not in known:
                names = each.operands[result], each.operands[other]
                raise Unproved(f"{cited(each)} may not have its result {names[0]} overlap {names[1]}.")


def _overlaps(each: Instruction) -> Iterator[tuple[int, int, int]]:
    """Each result and other operand that share registers at some risk, and how far apart they start."""
    named = each.effects.named
    if sum(named).bit_count() == sum(map(int.bit_count, named)):
        return
    for (result, (role, bits)), (other, (use, shared)) in permutations(enumerate(_with_roles(each)), 2):
        if role not in _WRITTEN or not bits & shared:
            continue
        shift = (bits & -bits).bit_length() - (shared & -shared).bit_length()
        if each.unit in (*VECTOR_MEMORY, Unit.SMEM):  # after a page fault, XNACK runs it again
            yield result, other, 0
        elif each.unit is Unit.MFMA:  # it writes its first results while it still reads
            if other != 3 or bits != shared:
                yield result, other, shift
        elif use in _WRITTEN or (each.unit is Unit.VALU and _writes_early(each, bits)):
            yield result, other, shift


def _writes_early(each: Instruction, result: int) -> bool:
    return result.bit_count() > 2 or each.name.startswith(_EARLY_WRITERS)
