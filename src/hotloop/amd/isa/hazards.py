"""The wait states that software must leave between two instructions, on gfx942 and gfx950.

From "Manually Inserted Wait States" and "Dependency Resolution" in the CDNA3 and CDNA4 ISA documents, checked
against LLVM's GCNHazardRecognizer. LLVM also pads where a lane mask is read, which the documents do not ask.
"""

from __future__ import annotations

from collections.abc import Iterator

from hotloop.amd.isa import matrix
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import VECTOR_MEMORY, VECTOR_UNITS, Trait, Unit
from hotloop.amd.isa.registers import EXEC, M0, MODE, SCALAR, VCC, VECTOR

Rule = tuple[int, int]  # the wait states, and the registers that need them; it applies if there are any


def reach(first: Instruction, cpu: str) -> int:
    """The most wait states that any instruction needs after this one."""
    if first.unit is Unit.MFMA:
        return 19 if Trait.DGEMM in first.effects.traits else first.passes(cpu) + 4
    if first.unit is Unit.VALU:
        return 5 if first.writes & SCALAR else 3 if Trait.DOT in first.effects.traits else 2
    return 2 if _wide_data(first) or first.writes & MODE.bits else 1 if first.writes & M0.bits else 0


def exposed(first: Instruction) -> int:
    """The registers that a later instruction must read or write for any rule to apply."""
    return first.writes | (_accumulator(first) if first.unit is Unit.MFMA else _wide_data(first))


def needed(first: Instruction, second: Instruction, cpu: str) -> Rule:
    if first.unit is Unit.MFMA:
        rules = _after_mfma(first, second, cpu)
    else:
        rules = _after_valu(first, second) if first.unit is Unit.VALU else _after_others(first, second)
    return max((rule for rule in rules if rule[1]), default=(0, 0))


def _after_mfma(first: Instruction, second: Instruction, cpu: str) -> Iterator[Rule]:
    passes, writes, is_cdna4 = first.passes(cpu), first.writes, cpu == "gfx950"
    is_xdl, is_dgemm = Trait.XDL in first.effects.traits, Trait.DGEMM in first.effects.traits
    later = is_cdna4 and passes != 2
    result = (19 if is_cdna4 else 11) if is_dgemm else passes + 3 + later if is_xdl else passes + 2
    if second.unit is Unit.MFMA:
        accumulator, both_xdl = _accumulator(second), Trait.XDL in second.effects.traits
        yield result, writes & _factors(second)
        if writes == accumulator:
            yield 2 * (passes == 2), writes
        elif is_xdl:
            yield passes + 1 + (is_cdna4 if both_xdl else later), writes & accumulator
        elif not both_xdl:
            yield passes + is_dgemm, writes & accumulator
    elif second.unit in VECTOR_UNITS:
        yield 18 if is_dgemm and second.unit is not Unit.VALU else result, writes & second.effects.inputs
        yield 11 if is_dgemm else result, writes & second.writes
        yield (passes - 1) * is_xdl, _accumulator(first) & second.writes


def _after_valu(first: Instruction, second: Instruction) -> Iterator[Rule]:
    earlier, later = first.effects, second.effects
    read, mask = earlier.writes & later.inputs, earlier.writes & EXEC.bits
    if second.unit is Unit.MFMA:
        yield 2 * (Trait.DOT not in earlier.traits), read
        yield 4, mask
    elif second.unit in VECTOR_MEMORY:
        yield 5, read & SCALAR | mask
    elif second.unit is Unit.VALU:
        yield 2, read & SCALAR & ~later.masks
        if Trait.LANE_ACCESS in later.traits:
            yield 4, earlier.writes & _operand(second, 2)
        if second.name.startswith("v_div_fmas"):
            yield 4, read & VCC.bits
        if later.traits & (Trait.DPP | Trait.PERMLANE | Trait.LANE_ACCESS):
            yield 1 if Trait.LANE_ACCESS in later.traits else 2, read & VECTOR
            yield 5 if Trait.DPP in later.traits else 4, mask
        if Trait.PARTIAL_WRITE in earlier.traits or Trait.TRANSCENDENTAL in earlier.traits & ~later.traits:
            yield 1, read & VECTOR
    if Trait.DOT in earlier.traits and second.unit in VECTOR_UNITS and second.unit is not Unit.MFMA:
        yield (
            3,
            earlier.writes & (_factors(second) if first.name == second.name else later.inputs | later.writes),
        )


def _after_others(first: Instruction, second: Instruction) -> Iterator[Rule]:
    read = first.writes & second.effects.inputs
    if first.name.startswith(("s_setreg", "s_setvskip")) and second.name.startswith(("s_setreg", "s_getreg")):
        yield 2, read & MODE.bits
    if second.unit in (Unit.VALU, Unit.MFMA):
        yield 2, _wide_data(first) & second.writes
    if first.unit is Unit.SALU and (second.unit in VECTOR_MEMORY or second.name.startswith("s_movrel")):
        yield 1, read & M0.bits


def _operand(instruction: Instruction, index: int) -> int:
    return sum(instruction.effects.named[index : index + 1])


def _accumulator(mfma: Instruction) -> int:
    return _operand(mfma, 0 if mfma.name in matrix.SPARSE else 3)


def _factors(product: Instruction) -> int:
    """Of an MFMA or a dot product. A sparse MFMA's indices count among them."""
    indices = _operand(product, 3) if product.name in matrix.SPARSE else 0
    return _operand(product, 1) | _operand(product, 2) | indices


def _wide_data(store: Instruction) -> int:
    """The data of a store or an atomic of more than 8 bytes, which the memory unit reads late."""
    if store.unit not in VECTOR_MEMORY or Trait.STORES not in store.effects.traits:
        return 0
    if store.name.startswith("buffer"):
        data = 0 if _operand(store, 3) else _operand(store, 0)
    else:
        data = _operand(store, 2 if store.writes else 1)
    return data if data.bit_count() > 2 else 0
