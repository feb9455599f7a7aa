"""What the model says of a kernel. Every figure is in modelled cycles, for one trip of one wave."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

UNITS = {
    "matrix": "matrix pipe",
    "vector": "vector unit",
    "scalar": "scalar unit",
    "lds": "LDS",
    "l1": "L1 cache",
    "memory": "memory bandwidth",
    "issue": "one wave's issue",
}


class Cause(StrEnum):
    """Why a wave stands still."""

    GLOBAL_LOAD = "global load"  # this and the next four are waits for a result
    STORE = "store or atomic"
    SPILL = "spill"
    LDS = "LDS access"
    SCALAR_LOAD = "scalar load"
    MEMORY_QUEUE = "memory queue"  # these five are units that are busy with earlier work
    LDS_QUEUE = "LDS queue"
    MATRIX_PIPE = "matrix pipe"
    VECTOR_UNIT = "vector unit"
    SCALAR_UNIT = "scalar unit"
    BARRIER = "barrier"
    DEPENDENCE = "dependence"
    NOP = "nop"
    INNER_LOOP = "inner loop"


@dataclass(frozen=True, slots=True, kw_only=True)
class Timed:
    """An instruction of a trip."""

    line: int | None  # in assembly
    address: int | None  # in a code object
    instruction: str
    source: str | None
    cycles: float  # its stall, and then the time for which it holds its wave
    stall: float
    cause: Cause | None  # of most of its stall
    measured: float | None = None  # in a trace, to compare with `cycles`


@dataclass(frozen=True, slots=True, kw_only=True)
class Stalled:
    """The stalls of one cause and source line. A wait is charged to the instruction that it waits for."""

    cause: Cause
    cycles: float
    source: str | None
    line: int | None  # this and the next two are of the instruction that is charged with most
    address: int | None
    instruction: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Advice:
    kind: str
    gain: float  # the share of a trip that this change alone would save
    source: str | None
    message: str


class Span(NamedTuple):
    """A piece of the timeline of one trip."""

    lane: str
    start: int
    end: int
    instruction: int | None  # its place among the loop's `instructions`
    cause: Cause | None = None  # if it is a stall


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopCycles:
    header: str
    source: str | None
    depth: int  # 0 for the whole of a kernel that has no loop
    trips: int | None  # where constants decide them
    share: float  # of the time in the kernel's loops, without that of its own inner loops
    cycles_per_trip: int  # with its inner loops
    range: tuple[int, int]  # at half and at double the memory latency
    mfma_busy: float
    bound: int  # the greatest of the bounds
    limited_by: str  # the unit that has it
    bounds: Mapping[str, int]
    lost: float  # the share of a trip beyond the bound that it would have with no waste
    issuing: int  # the rest of a trip is its stalls
    stalls: tuple[Stalled, ...]
    advice: tuple[Advice, ...]
    instructions: tuple[Timed, ...]  # those that are in no inner loop
    measured_cycles_per_trip: int | None = None
    timeline: Callable[[], Sequence[Span]] = field(repr=False, compare=False)  # not public


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelCycles:
    name: str
    file: str
    cpu: str
    latency: int
    occupancy: int
    occupancy_limited_by: tuple[str, ...]
    next_wave: str | None  # what it would take
    waves_per_group: int
    waves_per_simd: float  # of whole work-groups
    stagger: bool
    lds_bytes: int
    loops: tuple[LoopCycles, ...]
    body: LoopCycles | None  # if it has no loop
    assumptions: tuple[str, ...]
