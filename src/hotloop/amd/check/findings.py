"""What the checks find."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple

from hotloop.amd.analysis.routes import Block
from hotloop.amd.isa.hazards import LONGEST_NOP
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Counter, Flow


class Kind(StrEnum):
    WAITCNT = "waitcnt"
    WAIT_STATES = "wait-states"
    LDS_RACE = "lds-race"


class Trail(NamedTuple):
    """The branches, calls and returns that a wave has come by, from the last one backwards."""

    branch: Instruction
    is_taken: bool
    earlier: Trail | None


def extended(trail: Trail | None, block: Block, way: int | None) -> Trail | None:
    """By leaving a block for one of its successors."""
    if way is not None and block.code and block.code[-1].opcode.flow is not Flow.NEXT:
        return Trail(block.code[-1], way == 0 or block.code[-1].opcode.flow is not Flow.BRANCH, trail)
    return trail


def turns(trail: Trail | None) -> Iterator[Trail]:
    while trail:
        yield trail
        trail = trail.earlier


class Wait(NamedTuple):
    """An `s_waitcnt` that is missing."""

    before: Instruction
    counter: Counter
    most: int

    @property
    def lines(self) -> tuple[str, ...]:
        return (waitcnt({self.counter: self.most}),)


class Padding(NamedTuple):
    """Wait states that are missing. They may go before any of the instructions."""

    places: tuple[Instruction, ...]
    states: int

    @property
    def before(self) -> Instruction:
        return self.places[-1]

    @property
    def lines(self) -> tuple[str, ...]:
        return tuple(nops(self.states))


class Hazard(NamedTuple):
    kind: Kind
    first: Instruction
    second: Instruction
    message: str  # what the second does
    trail: Trail | None
    remedy: Wait | Padding | None  # None where only a barrier would do
    source: str  # of the rule
    is_disputed: bool = False

    def __str__(self) -> str:
        return f"`{self.second.name}` {self.message}"


def waitcnt(counts: Mapping[Counter, int]) -> str:
    return " ".join(
        ["s_waitcnt", *(f"{counter}({counts[counter]})" for counter in Counter if counter in counts)]
    )


def nops(states: int) -> list[str]:
    return [f"s_nop {min(states - done, LONGEST_NOP) - 1}" for done in range(0, states, LONGEST_NOP)]
