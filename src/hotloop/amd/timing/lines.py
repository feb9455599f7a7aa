"""The cache lines that each access to global memory touches, and which of them miss the L1 cache."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hotloop.amd.isa import mnemonics
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Trait, Unit
from hotloop.amd.isa.registers import LANES
from hotloop.amd.timing.facts import PATTERN, Facts
from hotloop.amd.timing.stand_ins import Touch
from hotloop.base.arrays import Array

_QUAD = 4  # lanes, whose addresses are taken in one cycle
_FAR = 1 << 62


class Traffic(NamedTuple):
    """Of one instruction, as a mean over the waves."""

    wanted: float  # bytes
    lines: float
    misses: Array  # in each trip of the pattern
    is_coalesced: bool  # each quad of lanes has one address, or four words that lie side by side
    gap: int = 0  # the usual bytes from one lane's address to the next one's
    is_guessed: bool = False  # stand-ins decide that


def width_of(each: Instruction) -> int:
    """The bytes of one lane."""
    if "atomic" in each.name:
        return 8 if each.name.endswith(("x2", "64")) else 4
    return (
        4 * len(each.name.rpartition("_")[2]) if "format" in each.name else mnemonics.access_bytes(each.name)
    )


def assumed(each: Instruction, facts: Facts, step: int = 0) -> Traffic:
    """With no addresses: the lanes lie side by side, and every line is new.

    If its address moves by a `step` of less than a line in each trip, no more of a line can be of use.
    """
    wanted = width_of(each) * (1 if each.unit is Unit.SMEM else LANES)
    lines = min(math.ceil(wanted / (step if 0 < step < facts.line_bytes else facts.line_bytes)), LANES)
    return Traffic(wanted, lines, np.full(PATTERN, lines), is_coalesced=True)


def traffic(
    accesses: Sequence[tuple[Instruction, Sequence[Touch]]], facts: Facts, room: int
) -> list[Traffic]:
    """`accesses` are those of one trip, each with where it points in one or two trips.

    Addresses go on moving as they did between the two. The cache keeps the last `room` lines that it fetched.
    """
    usable = [(each, touches) if touches and touches[-1].active.any() else None for each, touches in accesses]
    seen = [each for each in usable if each]
    starts = [touches[-1].addresses for _, touches in seen]
    steps = [_step(touches[0], touches[-1], room * facts.line_bytes) for _, touches in seen]

    def lines_in(trip: int) -> list[Array]:
        return [
            _lines(start + trip * step, touches[-1].active, width_of(each), facts.line_bytes)
            for (each, touches), start, step in zip(seen, starts, steps, strict=True)
        ]

    first = lines_in(0)
    distinct = [np.unique(each[each != _FAR]).tolist() for each in first]
    repeats = all(len(touches) > 1 for _, touches in seen) and len(set().union(*distinct)) <= room
    shift = math.gcd(facts.line_bytes, *(int(np.gcd.reduce(step, axis=None)) for step in steps))
    period = min(facts.line_bytes // shift, PATTERN) if repeats else 1
    cache: dict[int, int] = {}  # each line, with how many had been fetched before it
    fetched, misses = 0, np.zeros((len(seen), period))
    for trip in range(period + repeats):  # the first one only fills the cache
        for index, ((each, _), lines) in enumerate(zip(seen, lines_in(trip) if trip else first, strict=True)):
            new = np.unique(lines[lines != _FAR]).tolist() if trip else distinct[index]
            if not (each.is_coherent or Trait.STORES in each.effects.traits):
                new = [line for line in new if fetched - cache.get(line, -_FAR) > room]
                cache.update(zip(new, range(fetched, fetched := fetched + len(new)), strict=True))
            misses[index, trip % period] = len(new) / len(lines)
    found = (
        _described(each, touches[-1], lines, np.resize(missed, PATTERN))
        for (each, touches), lines, missed in zip(seen, first, misses, strict=True)
    )
    return [
        next(found) if is_usable else assumed(each, facts)
        for (each, _), is_usable in zip(accesses, usable, strict=True)
    ]


def _step(first: Touch, second: Touch, room: int) -> Array:
    """Lanes that hop about within a small table are not on their way anywhere."""
    step = second.addresses - first.addresses
    is_lookup = second.is_guessed and np.ptp(step) and np.ptp([first.addresses, second.addresses]) < room
    return np.zeros_like(step) if is_lookup else np.asarray(step)


def _lines(addresses: Array, active: Array, width: int, size: int) -> Array:
    """Those of each lane's first and last byte, for the waves that take part."""
    ends = np.concatenate([np.where(active, (addresses + at) // size, _FAR) for at in (0, width - 1)], axis=1)
    return ends[active.any(axis=1)]


def _described(each: Instruction, touch: Touch, lines: Array, misses: Array) -> Traffic:
    def distinct(rows: Array) -> float:
        rows = np.sort(rows)
        return float((np.diff(rows, prepend=-_FAR) != 0)[rows != _FAR].sum() / len(lines))

    width, gaps = width_of(each), np.diff(touch.addresses)
    quads = np.ptp(touch.addresses.reshape(-1, _QUAD), axis=1)[touch.active.reshape(-1, _QUAD).all(axis=1)]
    return Traffic(
        wanted=width * distinct(np.where(touch.active, touch.addresses, _FAR)),
        lines=distinct(lines),
        misses=misses,
        is_coalesced=bool((quads < 4 * _QUAD).all()),
        gap=int(np.median(abs(gaps))),
        is_guessed=touch.is_guessed,
    )
