"""A function as the pipes see it: accesses, barriers and flags, in their loops and branches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from hotloop.ascend.hardware import Pipe, Risk
from hotloop.ascend.model.buffers import Buffer, Choice, Tile, candidates
from hotloop.ascend.model.integers import Integer, Unknown
from hotloop.ascend.pto import Op, Region


class Mode(Enum):
    READ = auto()
    WRITE = auto()
    UPDATE = auto()  # a write that may read, or may leave part as it was
    SCRATCH = auto()
    HIDDEN = auto()  # scratch that is no operand


@dataclass(frozen=True, slots=True, eq=False)
class Access:
    value: Buffer | Choice
    mode: Mode
    bit: int  # its place in the sets that the analysis keeps

    @property
    def buffers(self) -> tuple[Buffer, ...]:
        return candidates(self.value)


class Trip(NamedTuple):
    """A loop round an op, and which of the copies of its body the op is in."""

    loop: Op
    copy: int


@dataclass(frozen=True, slots=True, eq=False)
class Work:
    """One op on one pipe. An op in a loop that is unfolded has several."""

    op: Op
    pipe: Pipe
    risk: Risk
    accesses: tuple[Access, ...]
    trips: tuple[Trip, ...]
    bits: range  # one for the op as a whole, then those of its accesses
    doubt: str | None = None  # why its effects are not known

    @property
    def is_vector_fence(self) -> bool:
        """A vector barrier does nothing for a fence on another pipe. That of `tci` is disputed."""
        return self.risk.is_fence and (self.pipe is Pipe.V or self.op.name == "pto.tci")

    @property
    def fills(self) -> bool:
        """Whether it replaces every byte of its destination. Any operand's valid region may limit that."""
        values = [access.value for access in self.accesses if access.mode in (Mode.READ, Mode.WRITE)]
        result = values[-1]
        if not isinstance(result, Tile) or result.is_view or not isinstance(result.address, int):
            return False
        if self.op.name == "pto.tload":
            source = self.accesses[0].buffers[0].footprint
            return (
                result.is_full
                and len(self.accesses[0].buffers) == 1
                and source.exact
                and source.count * source.run == result.size
            )
        is_whole = self.risk is not Risk.REDUCTION or 1 in result.shape
        return is_whole and all(isinstance(value, Tile) and value.is_full for value in values)


@dataclass(frozen=True, slots=True, eq=False)
class Barrier:
    op: Op
    pipe: Pipe | None  # None for all


class FlagName(NamedTuple):
    source: Pipe
    destination: Pipe
    id: int

    def __str__(self) -> str:
        return f"[<{self.source!s}>, <{self.destination!s}>, <EVENT_ID{self.id}>]"


@dataclass(frozen=True, slots=True, eq=False)
class Flag:
    op: Op
    name: FlagName
    sets: bool
    bit: int  # of a wait, to tell who knows that it has passed


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """One copy of a region."""

    region: Region
    events: dict[Op, Event] = field(default_factory=dict)


@dataclass(frozen=True, slots=True, eq=False)
class Branch:
    op: Op
    condition: Integer  # equal for branches that go the same way
    arms: tuple[Block, Block]


@dataclass(frozen=True, slots=True, eq=False)
class Loop:
    """Copies of a body, one after another. A region that runs once is a loop with no way back."""

    op: Op
    copies: tuple[Block, ...]
    exits: tuple[bool, ...]  # whether it can end after each copy
    back_to: int | None = None  # the copy that follows the last
    may_skip: bool = False
    depth: int = 0
    bits: range = range(0)  # of all that is inside


Event = Work | Barrier | Flag | Branch | Loop


@dataclass(slots=True)
class Kernel:
    function: Op
    body: Block
    works: list[Work]
    waits: list[Flag]
    size: int  # the number of bits
    depth: int  # of the deepest loop
    assumptions: dict[str, None]
    reserved: list[tuple[float, float]]  # the ranges of vector memory that anything may use
    limits: set[Unknown]  # what the numbers of trips depend on


def blocks(block: Block) -> Iterator[Block]:
    """It, and all that are inside it."""
    yield block
    for event in block.events.values():
        for inner in (
            event.arms if isinstance(event, Branch) else event.copies if isinstance(event, Loop) else ()
        ):
            yield from blocks(inner)


def events(block: Block) -> Iterator[Event]:
    return (event for inner in blocks(block) for event in inner.events.values())
