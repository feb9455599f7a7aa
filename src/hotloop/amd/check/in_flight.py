"""The memory operations that may not have ended, on any path to an instruction.

Vector memory operations end in order, and so do those on LDS. So one has ended once its counter is at most
the number of younger ones. Scalar and flat operations end in any order, and only a count of zero covers them.
A full counter holds the wave until an operation ends, which acts as a wait for one less than the most.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Generic, NamedTuple, TypeVar

from hotloop.amd.analysis.routes import Block
from hotloop.amd.check.findings import Trail, extended
from hotloop.amd.isa.instruction import MOST_IN_FLIGHT, Instruction
from hotloop.amd.isa.opcodes import VECTOR_UNITS, Counter

Key = TypeVar("Key", bound=Hashable)
SOURCE = "the ISA guides, section 4.4"


class Flight(NamedTuple):
    serial: int | None  # among the counter's ordered operations, where 0 is the last before the block
    trail: Trail | None = None


Flights = Mapping[tuple[Counter, Key], Flight]


class InFlight(Generic[Key]):
    """Within one block. A key is whatever its user knows an operation by."""

    def __init__(self, block: Block, flights: Flights[Key]) -> None:
        self.flights = dict(flights)
        self._block = block
        self._issued = dict.fromkeys(Counter, 0)

    def issue(self, instruction: Instruction, *keys: Key) -> None:
        """It counts with or without a key. One that may be skipped proves nothing about older ones."""
        in_order = instruction.ends_in_order
        for counter in instruction.counters:
            if in_order and not (self._block.may_skip and instruction.unit in VECTOR_UNITS):
                self._issued[counter] += 1
            for key in keys:
                self.flights[counter, key] = Flight(self._issued[counter] if in_order else None)

    def count_for(self, counter: Counter, flight: Flight) -> int:
        """The greatest count that waits for it."""
        return 0 if flight.serial is None else self._issued[counter] - flight.serial

    def has_ended(self, counter: Counter, flight: Flight) -> bool:
        """For one that is still in `flights`, which only a wait tidies."""
        return self.count_for(counter, flight) >= MOST_IN_FLIGHT[counter]

    def wait(self, counts: Mapping[Counter, int]) -> None:
        self.flights = {
            key: flight
            for key, flight in self.flights.items()
            if self.count_for(key[0], flight) < counts.get(key[0], MOST_IN_FLIGHT[key[0]])
        }

    def current(self) -> Flights[Key]:
        self.wait({})
        return self.flights

    def leaving(self, way: int | None) -> Flights[Key]:
        """For one of the block's successors."""
        return {
            (counter, key): Flight(
                None if serial is None else serial - self._issued[counter], extended(trail, self._block, way)
            )
            for (counter, key), (serial, trail) in self.current().items()
        }


def joined(old: Flights[Key], new: Flights[Key]) -> Flights[Key]:
    """Of two paths, the one with fewer younger operations needs the stricter wait."""
    worse = {key: f for key, f in new.items() if key not in old or (f.serial or 0) > (old[key].serial or 0)}
    return {**old, **worse} if worse else old
