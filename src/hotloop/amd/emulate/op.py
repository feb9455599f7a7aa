"""A decoded instruction: what it does, and what the checks need to know of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, StrEnum, auto

from hotloop.amd.emulate.counters import Counter
from hotloop.amd.emulate.waves import Waves
from hotloop.base.arrays import Array

# A step returns the index of the instruction to go on with, one of these, or None for the next.
BARRIER, END = -1, -2
Step = Callable[[Waves], int | None]


class Unit(StrEnum):
    """The classes by which executed instructions are counted."""

    MFMA = "mfma"
    VALU = "valu"
    SALU = "salu"
    LDS = "lds"
    VMEM = "vmem"
    SCRATCH = "scratch"
    SMEM = "smem"
    BRANCH = "branch"
    BARRIER = "barrier"
    WAIT = "wait"
    NOP = "nop"


class Trait(Flag):
    """What the rules for wait states single out."""

    NONE = 0
    TRANSCENDENTAL = auto()
    DOT = auto()
    DPP = auto()
    PERMLANE = auto()
    LANE_ACCESS = auto()  # v_readlane, v_readfirstlane and v_writelane
    DIV_FMAS = auto()
    PARTIAL_WRITE = auto()  # of a byte or a half that is not the lowest
    XDL = auto()  # an MFMA on inputs narrower than 32 bits
    DGEMM = auto()


@dataclass(slots=True)
class Op:
    name: str
    unit: Unit
    step: Step = lambda waves: None
    # Sets of registers, as bits.
    reads: int = 0
    writes: int = 0
    masks: int = 0  # those that it reads as a flag for each lane
    accumulator: int = 0  # of an MFMA
    factors: int = 0  # of an MFMA or a dot product
    lane_select: int = 0
    wide_data: int = 0  # of a store of more than 8 bytes
    lanes_read: Callable[[Waves], Array | None] = lambda waves: waves.lanes
    traits: Trait = Trait.NONE
    passes: int = 0  # of an MFMA
    wait_states: int = 1  # that it counts for
    queue: Counter | None = None  # in which a load ends in order
