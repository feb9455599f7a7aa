"""What LLVM's AMDGPU machine opcodes do with the two vector register banks, on gfx90a and later.

Operand positions follow VOP3PInstructions.td, BUFInstructions.td, FLATInstructions.td and
DSInstructions.td. The machine verifier checks every edit that relies on them.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache

_SHAPE = re.compile(r"_(\d+X\d+X\d+)")

# Opcodes with operands that take an AGPR as readily as a VGPR, and the positions of those operands.
_EITHER_BANK = [
    (re.compile(pattern), positions)
    for pattern, positions in (
        (r"COPY", (0, 1)),
        (r"IMPLICIT_DEF|AV_MOV_B(32|64)_IMM_PSEUDO", (0,)),
        (r"BUFFER_(LOAD|STORE)_DWORD(X[234])?_(OFFEN|OFFSET|IDXEN|BOTHEN)(_exact)?", (0,)),
        (r"(GLOBAL|FLAT)_LOAD_DWORD(X[234])?(_SADDR)?", (0,)),
        (r"(GLOBAL|FLAT)_STORE_DWORD(X[234])?(_SADDR)?", (1,)),
        (r"DS_READ(2|2ST64)?_B(32|64|96|128)(_gfx9|_TR_B\d+)", (0,)),
        (r"DS_WRITE_B(32|64|96|128)_gfx9", (1,)),
    )
]

_RESCALE = re.compile(r"V_(PK_)?(MUL|ADD|SUB|FMA|FMAC)_F(32|64)(_e32|_e64)?")

_ADDRESS_ARITHMETIC = re.compile(
    r"V_(MOV_B32|(AND|OR|XOR|NOT|LSHLREV|LSHRREV|OR3|AND_OR|LSHL_OR|BITOP3|BFI)_B32|ASHRREV_I32|BFE_[IU]32"
    r"|(ADD|SUB|SUBREV|ADD3|XAD|LSHL_ADD|ADD_LSHL)_U32|(MUL|MAD)_(U32_U24|I32_I24))_e(32|64)"
)
_PLAIN_LOAD = re.compile(
    r"BUFFER_LOAD_(DWORD(X[234])?|[SU](BYTE|SHORT))_(OFFEN|OFFSET|IDXEN|BOTHEN)"
    r"|GLOBAL_LOAD_(DWORD(X[234])?|[SU](BYTE|SHORT))(_SADDR)?"
    r"|DS_READ(2|2ST64)?_[BUI]\d+(_gfx9|_TR_B\d+)"
)
_COMPUTATION = re.compile(
    r"COPY|IMPLICIT_DEF|AV_MOV_B(32|64)_IMM_PSEUDO|V_(?!NOP|CLREXCP|CMPX|MOVREL|INDIRECT|ILLEGAL)\w+"
    r"|S_(MOV|ADD|ADDC|SUB|SUBB|MUL|MUL_HI|AND|OR|XOR|ANDN2|LSHL|LSHR|ASHR|BFE|MIN|MAX|CSELECT|CMP_[A-Z]{2})"
    r"_[BIU](32|64)"
)
_ORDERED_MEMORY = re.compile(r"ATOMIC_FENCE|S_BARRIER|(DS|BUFFER|GLOBAL|FLAT|S_LOAD)_\w+")

# Packed arithmetic, and the instruction that does the work of one half. Each source follows an operand of
# modifier bits (SISrcMods in SIDefines.h) that says, for each half, whether to negate and which part to read.
UNPACKED = {"V_PK_MUL_F32": "V_MUL_F32_e64", "V_PK_ADD_F32": "V_ADD_F32_e64", "V_PK_FMA_F32": "V_FMA_F32_e64"}
NEGATE = 1
PACKED_NEGATE = (1, 2)
PACKED_SELECT = (4, 8)

# These read or write lanes that EXEC has switched off, which a COPY leaves alone.
_CROSS_LANE = re.compile(
    r"READLANE|WRITELANE|READFIRSTLANE|PERMLANE|PERMUTE|SWIZZLE|_TR_B|_dpp|DPP|INLINEASM"
)
# These make a later pass change EXEC round their operands' definitions.
_WHOLE_WAVE = re.compile(r"WWM|WQM|SET_INACTIVE|WHOLE_WAVE")


MATRIX_SOURCES = (1, 2)


@dataclass(frozen=True, slots=True)
class MatrixOp:
    """Where an MFMA's operands are. The destination is operand 0, in the accumulator's bank."""

    shape: str
    accumulator: int


@cache
def matrix_op(opcode: str) -> MatrixOp | None:
    shape = _SHAPE.search(opcode)
    if not shape or not opcode.startswith(("V_MFMA_", "V_SMFMAC_")):
        return None
    # A sparse MFMA has its index and two modifiers before the accumulator.
    return MatrixOp(shape[1].lower(), 6 if is_sparse(opcode) else 3)


def agpr_form(opcode: str) -> str:
    """The twin of an MFMA that accumulates in AGPRs. Sparse MFMAs have one opcode for both banks."""
    return opcode.replace("_vgprcd", "")


def is_vgpr_form(opcode: str) -> bool:
    return "_vgprcd" in opcode


def is_sparse(opcode: str) -> bool:
    return opcode.startswith("V_SMFMAC_")


@cache
def agpr_operands(opcode: str) -> tuple[int, ...]:
    """The positions known to take an AGPR; for an MFMA, once it is in its AGPR form."""
    if op := matrix_op(opcode):
        return (0, *MATRIX_SOURCES, op.accumulator)
    return next((positions for pattern, positions in _EITHER_BANK if pattern.fullmatch(opcode)), ())


@cache
def rescales(opcode: str) -> bool:
    """Whether this is the element-wise arithmetic that attention applies to an accumulator between MFMAs."""
    return bool(_RESCALE.fullmatch(opcode))


@cache
def stays_in_lane(opcode: str) -> bool:
    """Whether each lane that is on uses only its own registers. MFMAs ignore EXEC."""
    return not _CROSS_LANE.search(opcode) and not matrix_op(opcode)


@cache
def needs_whole_wave(opcode: str) -> bool:
    return bool(_WHOLE_WAVE.search(opcode))


@cache
def is_address_arithmetic(opcode: str) -> bool:
    """Whether each lane's 32-bit result depends on that lane's explicit operands and on nothing else."""
    return bool(_ADDRESS_ARITHMETIC.fullmatch(opcode))


def packed_sources(opcode: str) -> int:
    return 3 if "FMA" in opcode else 2


def is_call(opcode: str) -> bool:
    return opcode.startswith(("SI_CALL", "SI_TCRETURN"))


def ends_control_flow(opcode: str) -> bool:
    return opcode.startswith(("S_BRANCH", "S_ENDPGM", "SI_RETURN", "SI_TCRETURN", "S_SETPC"))


def is_addition(opcode: str) -> bool:
    return opcode == "V_ADD_U32_e32"


@cache
def is_plain_load(opcode: str) -> bool:
    """Whether this only moves data from memory to its destination register."""
    return bool(_PLAIN_LOAD.fullmatch(opcode))


@cache
def is_computation(opcode: str) -> bool:
    """Whether all that this reads and writes is in its operands."""
    return bool(_COMPUTATION.fullmatch(opcode))


@cache
def is_ordered_memory_op(opcode: str) -> bool:
    """Whether this orders memory accesses and nothing else, so that computation may move across it."""
    return bool(_ORDERED_MEMORY.fullmatch(opcode))
