"""The wait states that software must leave between two instructions.

From "Manually Inserted Wait States" and "Dependency Resolution" in the CDNA3 and CDNA4 ISA documents, checked
against LLVM's GCNHazardRecognizer. LLVM also pads where a lane mask is read, which the documents do not ask.
"""

from __future__ import annotations

from collections.abc import Iterator

from hotloop.amd.emulate.op import Op, Trait, Unit
from hotloop.amd.emulate.registers import EXEC, M0, MODE, SCALAR, VCC, VECTOR

_VECTOR_MEMORY = (Unit.VMEM, Unit.SCRATCH)
_VECTOR_UNITS = (Unit.MFMA, Unit.VALU, Unit.LDS, *_VECTOR_MEMORY)

Rule = tuple[int, int]  # the wait states, and the registers that need them; it applies if there are any


def reach(op: Op) -> int:
    """The most wait states that any instruction needs after this one."""
    if op.unit is Unit.MFMA:
        return 19 if Trait.DGEMM in op.traits else op.passes + 4
    if op.unit is Unit.VALU:
        return 5 if op.writes & SCALAR else 3 if Trait.DOT in op.traits else 2
    return 2 if op.wide_data or op.writes & MODE.bits else 1 if op.writes & M0.bits else 0


def needed(first: Op, second: Op, is_cdna4: bool) -> Rule:
    if first.unit is Unit.MFMA:
        rules = _after_mfma(first, second, is_cdna4)
    else:
        rules = _after_valu(first, second) if first.unit is Unit.VALU else _after_others(first, second)
    return max((rule for rule in rules if rule[1]), default=(0, 0))


def _after_mfma(first: Op, second: Op, is_cdna4: bool) -> Iterator[Rule]:
    passes, is_xdl, is_dgemm = first.passes, Trait.XDL in first.traits, Trait.DGEMM in first.traits
    later = is_cdna4 and passes != 2
    result = (19 if is_cdna4 else 11) if is_dgemm else passes + 3 + later if is_xdl else passes + 2
    if second.unit is Unit.MFMA:
        yield result, first.writes & second.factors
        if first.writes == second.accumulator:
            yield 2 * (passes == 2), first.writes
        elif is_xdl:
            yield (
                passes + 1 + (is_cdna4 if Trait.XDL in second.traits else later),
                first.writes & second.accumulator,
            )
        elif Trait.XDL not in second.traits:
            yield passes + is_dgemm, first.writes & second.accumulator
    elif second.unit in _VECTOR_UNITS:
        yield 18 if is_dgemm and second.unit is not Unit.VALU else result, first.writes & second.reads
        yield 11 if is_dgemm else result, first.writes & second.writes
        yield (passes - 1) * is_xdl, first.accumulator & second.writes


def _after_valu(first: Op, second: Op) -> Iterator[Rule]:
    read, traits, mask = first.writes & second.reads, second.traits, first.writes & EXEC.bits
    if second.unit is Unit.MFMA:
        yield 2 * (Trait.DOT not in first.traits), read
        yield 4, mask
    elif second.unit in _VECTOR_MEMORY:
        yield 5, read & SCALAR | mask
    elif second.unit is Unit.VALU:
        yield 2, read & SCALAR & ~second.masks
        yield 4, first.writes & second.lane_select
        if Trait.DIV_FMAS in traits:
            yield 4, read & VCC.bits
        if traits & (Trait.DPP | Trait.PERMLANE | Trait.LANE_ACCESS):
            yield 1 if Trait.LANE_ACCESS in traits else 2, read & VECTOR
            yield 5 if Trait.DPP in traits else 4, mask
        if Trait.PARTIAL_WRITE in first.traits or Trait.TRANSCENDENTAL in first.traits & ~traits:
            yield 1, read & VECTOR
    if Trait.DOT in first.traits and second.unit in _VECTOR_UNITS and second.unit is not Unit.MFMA:
        yield (
            3,
            first.writes & (second.factors if first.name == second.name else second.reads | second.writes),
        )


def _after_others(first: Op, second: Op) -> Iterator[Rule]:
    yield 2, first.writes & second.reads & MODE.bits
    if second.unit in (Unit.VALU, Unit.MFMA):
        yield 2, first.wide_data & second.writes
    if first.unit is Unit.SALU and (second.unit in _VECTOR_MEMORY or second.name.startswith("s_movrel")):
        yield 1, first.writes & second.reads & M0.bits
