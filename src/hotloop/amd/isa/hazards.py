"""The wait states that software must leave between two instructions, on gfx90a, gfx942 and gfx950.

Each instruction between the two is one wait state, and `s_nop N` is N + 1. `lint` and the emulator both go by
`RULES`. A rule is disputed where AMD's ISA guides and LLVM's GCNHazardRecognizer disagree.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, reduce
from operator import or_
from typing import NamedTuple

from hotloop.amd.isa import matrix
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import VECTOR_MEMORY, VECTOR_UNITS, Trait, Unit
from hotloop.amd.isa.registers import EXEC, M0, MODE, SCALAR, VCC, VECTOR

CPUS = ("gfx90a", "gfx942", "gfx950")
LONGEST_NOP = 16

Registers = Callable[[Instruction], int]


class Role(NamedTuple):
    """The part that an instruction of some units plays in a rule, with the registers that it concerns."""

    units: tuple[Unit, ...]
    registers: Registers


class Rule(NamedTuple):
    """It applies where the registers of the two roles overlap."""

    text: str  # what the second instruction does
    first: Role
    second: Role
    states: int | Callable[[Delays], int]
    source: str
    cpus: tuple[str, ...] = CPUS
    when: Callable[[Instruction, Instruction, str], bool] | None = None
    across: Trait | None = None  # it applies only if such an instruction stands between the two
    is_disputed: bool = False


class Delays(NamedTuple):
    """What follows one MFMA, by how the later instruction uses its registers."""

    chain: int  # an MFMA adds to exactly its result
    xdl_addend: int  # an XDL adds to a part of its result
    other_addend: int  # an MFMA on f32 or f64 does
    read: int  # by a VALU, or as an MFMA's factor
    stored: int  # read by a memory instruction
    overwritten: int
    addend_overwritten: int


def _delays(mfma: Instruction, cpu: str) -> Delays:
    passes, traits = mfma.passes(cpu), mfma.effects.traits
    if Trait.DGEMM in traits:
        if matrix.SHAPES[mfma.name].size == 4:
            return Delays(4, 0, 4, 6, 9, 6, 0)
        return Delays(0, 0, passes + 1, passes + 3, 18, 11, 0)
    if cpu == "gfx90a":  # its guide has 11 and 19 for the last, where LLVM and the later guides have 7 and 15
        return Delays(0, passes, passes, passes + 3, passes + 3, passes + 3, passes - 1)
    chain = 2 if passes == 2 else 0
    if Trait.XDL not in traits:
        return Delays(chain, 0, passes, passes + 2, passes + 2, passes + 2, 0)
    addend = passes + (2 if cpu == "gfx950" and passes > 2 else 1)
    xdl_addend = passes + (2 if cpu == "gfx950" else 1)
    return Delays(chain, xdl_addend, addend, addend + 2, addend + 2, addend + 2, passes - 1)


def _operand(instruction: Instruction, index: int) -> int:
    return sum(instruction.effects.named[index : index + 1])


def _inputs(instruction: Instruction) -> int:
    return instruction.effects.inputs


def _writes(instruction: Instruction) -> int:
    return instruction.effects.writes


def _addend(mfma: Instruction) -> int:
    return _operand(mfma, 0 if mfma.name in matrix.SPARSE else 3)


def _factors(product: Instruction) -> int:
    """Of an MFMA or a dot product. Sparse indices and scales count among them."""
    named = product.effects.named
    rest = named[3:] if product.name in matrix.SPARSE else named[4:]
    return _operand(product, 1) | _operand(product, 2) | sum(set(rest))


def _wide_data(store: Instruction) -> int:
    """The data of a store or an atomic of more than 8 bytes, which the memory unit reads late."""
    if Trait.STORES not in store.effects.traits:
        return 0
    data = _operand(store, 0 if _is_buffer(store) else 2 if store.writes else 1)
    return data if data.bit_count() > 2 else 0


def _is_buffer(access: Instruction) -> bool:
    return "buffer_" in access.name


def _has_sgpr_offset(access: Instruction) -> bool:
    return _is_buffer(access) and bool(_operand(access, 3))


def _tested(valu: Instruction) -> int:
    """The registers of which it reads whether they are zero."""
    named = zip(valu.operands, valu.effects.named, strict=True)
    return sum({bits for text, bits in named if text.endswith(("vccz", "execz"))})


def _share_hardware_register(first: Instruction, second: Instruction, cpu: str) -> bool:
    a, b = first.hardware_register, second.hardware_register
    return None in (a, b) or a == b


def _is_chain(first: Instruction, second: Instruction, cpu: str) -> bool:
    """Only then does the matrix pipe forward a result."""
    has_passes = cpu == "gfx90a" or first.passes(cpu) == second.passes(cpu)
    return first.writes == _addend(second) and has_passes


def _is_overlap(first: Instruction, second: Instruction, cpu: str) -> bool:
    return not _is_chain(first, second, cpu)


def _is_xdl_overlap(first: Instruction, second: Instruction, cpu: str) -> bool:
    return _is_overlap(first, second, cpu) and _is_xdl(second, cpu)


def _is_xdl(mfma: Instruction, cpu: str) -> bool:
    """On gfx90a the MFMAs on f32 are XDLs too."""
    traits = mfma.effects.traits
    return Trait.DGEMM not in traits if cpu == "gfx90a" else Trait.XDL in traits


def _of(units: Unit | tuple[Unit, ...], registers: Registers, within: int = -1) -> Role:
    return Role(units if isinstance(units, tuple) else (units,), lambda each: registers(each) & within)


def _having(trait: Trait, role: Role, *, has: bool = True) -> Role:
    return role._replace(
        registers=lambda each: role.registers(each) if bool(trait & each.effects.traits) == has else 0
    )


def _named(prefixes: str, role: Role) -> Role:
    names = tuple(prefixes.split())
    return role._replace(registers=lambda each: role.registers(each) if each.name.startswith(names) else 0)


def _always(instruction: Instruction) -> int:
    """For a rule that concerns no register. MODE stands in, as every vector instruction reads it."""
    return MODE.bits


_MEMORY, _NOT_MFMA = (Unit.LDS, *VECTOR_MEMORY), tuple(u for u in VECTOR_UNITS if u is not Unit.MFMA)
_SETS_VGPR, _SETS_SGPR = _of(Unit.VALU, _writes, VECTOR), _of(Unit.VALU, _writes, SCALAR)
_SETS_EXEC, _SETS_M0 = _of(Unit.VALU, _writes, EXEC.bits), _of(Unit.SALU, _writes, M0.bits)
_RESULT, _DOT_RESULT = _of(Unit.MFMA, _writes), _having(Trait.DOT, _SETS_VGPR)
_ADDEND, _WIDE_DATA = _of(Unit.MFMA, _addend), _of(VECTOR_MEMORY, _wide_data)
_VALU_READS, _VALU_RUNS = _of(Unit.VALU, _inputs), _of(Unit.VALU, lambda each: each.reads)
_LOADS_LDS = _having(Trait.TO_LDS, _of(VECTOR_MEMORY, _inputs))

_GUIDE = "the ISA guides, section 4.5"
_MATRIX = "the ISA guides, Dependency Resolution"
_LLVM = "LLVM's GCNHazardRecognizer"
_LATER = CPUS[1:]

# fmt: off
RULES = (
    Rule("reads or sets a hardware register that was just set",
         _named("s_setreg s_setvskip", _of(Unit.SALU, _always)),
         _named("s_setreg s_getreg", _of(Unit.SALU, _always)), 2, _GUIDE, when=_share_hardware_register),
    Rule("reads an M0 that was just set", _SETS_M0,
         _named("s_movrel s_sendmsg s_ttracedata ds_ global_ scratch_ buffer_store",
                _of((Unit.SALU, *_MEMORY), _inputs)), 1, _GUIDE),
    Rule("loads a buffer into LDS at an M0 that was just set", _SETS_M0, _named("buffer_", _LOADS_LDS),
         1, f"{_LLVM}; the ISA guides name only global and scratch loads", is_disputed=True),

    Rule("overwrites the data of a wide store", _WIDE_DATA, _of((Unit.VALU, Unit.MFMA), _writes),
         1, _GUIDE, CPUS[:1], lambda store, *_: not _has_sgpr_offset(store)),
    Rule("overwrites the data of a wide store", _WIDE_DATA, _of((Unit.VALU, Unit.MFMA), _writes),
         2, _GUIDE, _LATER, lambda store, *_: not _has_sgpr_offset(store)),
    Rule("overwrites the data of a wide store with an SGPR offset", _WIDE_DATA,
         _of((Unit.VALU, Unit.MFMA), _writes), 1, "a gfx950, in llvm-project pull request 197267", _LATER),

    Rule("addresses memory with an SGPR that a VALU wrote", _SETS_SGPR, _of(VECTOR_MEMORY, _inputs),
         5, _GUIDE),
    Rule("selects a lane by an SGPR that a VALU wrote", _SETS_SGPR,
         _having(Trait.LANE_ACCESS, _of(Unit.VALU, lambda each: _operand(each, 2))), 4, _GUIDE),
    Rule("reads a VCC that a VALU wrote", _SETS_SGPR, _named("v_div_fmas", _of(Unit.VALU, _inputs, VCC.bits)),
         4, _GUIDE),
    Rule("tests a VCC or an EXEC that a VALU wrote", _SETS_SGPR, _of(Unit.VALU, _tested), 5, _GUIDE),
    Rule("computes with an SGPR that a VALU wrote", _SETS_SGPR,
         _of(Unit.VALU, lambda each: _inputs(each) & ~each.effects.masks), 2, _GUIDE, _LATER),
    Rule("reads a lane mask that a VALU wrote", _SETS_SGPR, _of(Unit.VALU, lambda each: each.effects.masks),
         2, f"{_LLVM}; the ISA guides ask for none", _LATER, is_disputed=True),

    Rule("runs DPP under an EXEC that a VALU wrote", _SETS_EXEC, _having(Trait.DPP, _VALU_RUNS), 5, _GUIDE),
    Rule("moves between lanes under an EXEC that a VALU wrote", _SETS_EXEC,
         _having(Trait.LANE_ACCESS | Trait.PERMLANE, _VALU_RUNS), 4, _GUIDE, _LATER),
    Rule("runs an MFMA under an EXEC that a VALU wrote", _SETS_EXEC, _of(Unit.MFMA, lambda each: each.reads),
         4, _MATRIX),
    Rule("accesses memory under an EXEC that a VALU wrote", _SETS_EXEC,
         _of(VECTOR_MEMORY, lambda each: each.reads), 5, f"{_GUIDE}, as {_LLVM} reads it"),

    Rule("reads a VALU's result from other lanes", _SETS_VGPR,
         _having(Trait.DPP | Trait.PERMLANE, _VALU_READS), 2, _GUIDE),
    Rule("keeps lanes of a VALU's result under DPP", _SETS_VGPR,
         _having(Trait.DPP, _of(Unit.VALU, _writes)), 2, f"{_LLVM}; the ISA guides name only sources",
         is_disputed=True),
    Rule("reads one lane of a VALU's result", _SETS_VGPR, _having(Trait.LANE_ACCESS, _VALU_READS),
         1, _GUIDE, _LATER),
    Rule("reads a result that went into a part of its register", _having(Trait.PARTIAL_WRITE, _SETS_VGPR),
         _of((Unit.VALU, Unit.MFMA), _inputs), 1, _GUIDE, _LATER),
    Rule("overwrites a result that went into a part of its register",
         _having(Trait.PARTIAL_WRITE, _SETS_VGPR), _SETS_VGPR, 1, f"{_LLVM}; the ISA guides name only reads",
         _LATER, is_disputed=True),
    Rule("uses fp4 that went into the lowest byte of its register",
         _named("v_cvt_scalef32_pk_fp4 v_cvt_scalef32_sr_pk_fp4",
                _having(Trait.PARTIAL_WRITE, _SETS_VGPR, has=False)),
         _of((Unit.VALU, Unit.MFMA), lambda each: _inputs(each) | _writes(each)), 1,
         f"{_LLVM}; the ISA guides name only results that op_sel moves", CPUS[2:], is_disputed=True),
    Rule("reads a transcendental's result", _having(Trait.TRANSCENDENTAL, _SETS_VGPR),
         _having(Trait.TRANSCENDENTAL, _VALU_READS, has=False), 1, _GUIDE, _LATER),
    Rule("gives a VALU's result to an MFMA", _having(Trait.DOT, _SETS_VGPR, has=False),
         _of(Unit.MFMA, _inputs), 2, _MATRIX),
    Rule("accesses memory with a VALU's result, right after an MFMA on f64", _SETS_VGPR,
         _of(_MEMORY, _inputs), 2, _LLVM, CPUS[:1], across=Trait.DGEMM),

    Rule("multiplies a dot product's result", _DOT_RESULT, _having(Trait.DOT, _of(Unit.VALU, _factors)),
         3, _MATRIX),
    Rule("uses a dot product's result in another opcode", _DOT_RESULT,
         _of(_NOT_MFMA, lambda each: _inputs(each) | _writes(each)), 3, _MATRIX,
         when=lambda first, second, _: first.name != second.name),
    Rule("gives a dot product's result to an MFMA", _DOT_RESULT, _of(Unit.MFMA, _inputs),
         3, f"{_MATRIX}; LLVM asks for none", is_disputed=True),

    Rule("adds to an MFMA's whole result", _RESULT, _ADDEND, lambda after: after.chain, _MATRIX,
         when=_is_chain),
    Rule("adds to an MFMA's result, with other registers or passes", _RESULT, _ADDEND,
         lambda after: after.xdl_addend, _MATRIX, when=_is_xdl_overlap),
    Rule("adds to an MFMA's result, with other registers or passes", _RESULT, _ADDEND,
         lambda after: after.other_addend, _MATRIX,
         when=lambda first, second, cpu: _is_overlap(first, second, cpu) and not _is_xdl(second, cpu)),
    Rule("adds in f64 to a part of an MFMA's result", _having(Trait.DGEMM, _RESULT, has=False),
         _having(Trait.DGEMM, _ADDEND), lambda after: after.other_addend + 1, _MATRIX, CPUS[:1], _is_overlap),
    Rule("adds in an XDL to a part of the result of an MFMA on f32",
         _having(Trait.XDL | Trait.DGEMM, _RESULT, has=False), _ADDEND, lambda after: after.other_addend,
         f"{_MATRIX}; LLVM asks for none", _LATER, _is_xdl_overlap, is_disputed=True),
    Rule("multiplies an MFMA's result", _RESULT, _of(Unit.MFMA, _factors), lambda after: after.read, _MATRIX),
    Rule("reads an MFMA's result", _RESULT, _VALU_READS, lambda after: after.read, _MATRIX),
    Rule("gives an MFMA's result to memory", _RESULT, _of(_MEMORY, _inputs), lambda after: after.stored,
         _MATRIX),
    Rule("overwrites an MFMA's result", _RESULT, _SETS_VGPR, lambda after: after.overwritten, _MATRIX),
    Rule("loads over an MFMA's result", _RESULT, _of(_MEMORY, _writes), lambda after: after.overwritten,
         _LLVM),
    Rule("overwrites an MFMA's addend", _ADDEND, _SETS_VGPR, lambda after: after.addend_overwritten, _MATRIX),
    Rule("loads over an MFMA's addend", _ADDEND, _of(_MEMORY, _writes),
         lambda after: after.addend_overwritten, _LLVM),
    Rule("multiplies and adds in f64, right after an MFMA on f64",
         _having(Trait.DGEMM, _of(Unit.MFMA, _always)),
         _named("v_fma_f64 v_fmac_f64", _of(Unit.VALU, _always)), 2, _LLVM),
)
# It concerns a whole run of instructions, so `spoils` applies it. It is disputed unless the target is xnack+.
CLAUSE = Rule("extends a run of memory instructions that could not be replayed after a page fault",
              _of(VECTOR_MEMORY, _writes), _of(VECTOR_MEMORY, _inputs), 1, f"{_LLVM}, where XNACK may be on")
# fmt: on


class Need(NamedTuple):
    states: int
    registers: int
    rule: Rule


class Exposure(NamedTuple):
    """What later instructions may need after one instruction."""

    reach: int  # the most wait states
    registers: int  # one of which they must read or write
    needs: dict[Unit, list[Need]]  # by their unit


def wait_states(instruction: Instruction, evaluate: Callable[[str], int]) -> int:
    """How many it counts for. `evaluate` gives the value of an expression."""
    return evaluate(instruction.text) % LONGEST_NOP + 1 if instruction.mnemonic == "s_nop" else 1


def exposure(first: Instruction, cpu: str) -> Exposure:
    return _exposure(first.mnemonic, first.text, cpu)


def needed(
    first: Instruction, second: Instruction, cpu: str, between: Sequence[Instruction] = ()
) -> Iterator[Need]:
    """By each rule that applies."""
    for states, registers, rule in exposure(first, cpu).needs.get(second.unit, ()):
        if (
            (shared := registers & rule.second.registers(second))
            and (not rule.when or rule.when(first, second, cpu))
            and (not rule.across or any(rule.across in each.effects.traits for each in between))
        ):
            yield Need(states, shared, rule)


def clause_kind(instruction: Instruction) -> Unit | None:
    """A clause is a run of scalar, or of vector, memory instructions. With XNACK a page fault replays it."""
    return (
        Unit.VMEM
        if instruction.unit in VECTOR_MEMORY
        else Unit.SMEM
        if instruction.unit is Unit.SMEM
        else None
    )


def spoils(clause: Sequence[Instruction], added: Instruction) -> bool:
    """Whether the longer clause would overwrite one of its own sources, in registers or perhaps in memory."""
    if not any(each.writes for each in clause):
        return False
    whole = *clause, added
    overwritten = reduce(or_, map(_writes, whole)) & reduce(or_, map(_inputs, whole))
    return bool(overwritten or added.effects.traits & (Trait.STORES | Trait.TO_LDS))


@lru_cache(maxsize=50_000)
def _exposure(mnemonic: str, text: str, cpu: str) -> Exposure:
    first = Instruction(mnemonic, text)
    reach, exposed, needs = 0, 0, defaultdict(list)
    delays = _delays(first, cpu) if first.name in matrix.SHAPES else None
    for role, rules in _rules_after(first.unit, cpu).items():
        for rule in rules if (registers := role.registers(first)) else ():
            if states := rule.states if isinstance(rule.states, int) else delays and rule.states(delays):
                reach, exposed = max(reach, states), exposed | registers
                for unit in rule.second.units:
                    needs[unit].append(Need(states, registers, rule))
    return Exposure(reach, exposed, needs)


@cache
def _rules_after(unit: Unit, cpu: str) -> dict[Role, list[Rule]]:
    grouped = defaultdict(list)
    for rule in (rule for rule in RULES if unit in rule.first.units and cpu in rule.cpus):
        grouped[rule.first].append(rule)
    return grouped
