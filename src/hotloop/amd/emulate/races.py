"""Which wave has touched which bytes of LDS since the last barrier.

The waves run in lockstep, so a race seldom changes a result here. It shows in this record instead.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from itertools import permutations
from typing import NamedTuple

import numpy as np

from hotloop.base.arrays import Array, windows


class Use(IntEnum):
    READS = 0
    WRITES = 1
    UPDATES = 2  # by an atomic


class Touch(NamedTuple):
    at: int  # the address of the instruction
    use: Use
    waves: Array  # this and the next two are by lane
    offsets: Array
    data: Array  # by byte too


class Toucher(NamedTuple):
    at: int
    use: Use
    wave: int
    is_from_before: bool  # it was issued before the barrier, and not waited for


class Race(NamedTuple):
    first: Toucher
    second: Toucher
    byte: int


_CLASHES = (
    (Use.WRITES, Use.READS),
    (Use.UPDATES, Use.READS),
    (Use.WRITES, Use.UPDATES),
    (Use.WRITES, Use.WRITES),
)


class Touches:
    def __init__(self, waves: int, size: int) -> None:
        self._by = np.zeros((len(Use), waves, size), np.uint16)  # one more than the place in `_instructions`
        self._values = np.zeros((waves, size), np.uint8)
        self._instructions: dict[tuple[int, bool], int] = {}
        self._end = 0

    def add(self, touch: Touch, *, is_from_before: bool = False) -> None:
        number = self._instructions.setdefault((touch.at, is_from_before), len(self._instructions) + 1)
        width, size = touch.data.shape[1], self._values.shape[1]
        places = touch.waves * size + touch.offsets
        windows(self._by[touch.use], width)[places] = np.void(np.uint16(number).tobytes() * width)
        if touch.use is Use.WRITES:
            windows(self._values, width)[places] = np.ascontiguousarray(touch.data).view(f"V{width}")[:, 0]
        self._end = max(self._end, int(touch.offsets.max()) + width)

    def settled(self) -> list[Race]:
        """The races since the last barrier, one for each two instructions. The record starts anew."""
        by = self._by[..., : self._end]
        is_written = by[Use.WRITES] | by[Use.UPDATES] != 0
        is_shared = np.add.reduce(is_written | (by[Use.READS] != 0), axis=0, dtype=np.uint8) > 1
        races = {
            (race.first.at, race.second.at): race
            for race in self._races(np.flatnonzero(is_shared & is_written.any(axis=0)))
        }
        by[...], self._instructions, self._end = 0, {}, 0
        return [*races.values()]

    def _races(self, shared: Array) -> Iterator[Race]:
        """Waves may write one value to one place, as compilers often let them."""
        by, values, instructions = self._by[..., shared], self._values[:, shared], [*self._instructions]
        for waves in permutations(range(len(values)), 2) if len(shared) else ():
            for uses in _CLASHES:
                numbers = by[uses, waves]
                clash = numbers.all(axis=0) & ((values[waves[0]] != values[waves[1]]) | (uses[0] != uses[1]))
                for pair, index in zip(*_first_of_each(numbers, clash), strict=True):
                    ordered = sorted(zip(pair, uses, waves, strict=True))
                    first, second = (
                        Toucher(instructions[n - 1][0], use, w, instructions[n - 1][1])
                        for n, use, w in ordered
                    )
                    yield Race(first, second, int(shared[index]))


def _first_of_each(numbers: Array, flags: Array) -> tuple[list[list[int]], list[int]]:
    """The different columns among those that are flagged, and where each first stands."""
    if not flags.any():
        return [], []
    columns, first = np.unique(numbers[:, flags], axis=1, return_index=True)
    return columns.T.tolist(), np.flatnonzero(flags)[first].tolist()
