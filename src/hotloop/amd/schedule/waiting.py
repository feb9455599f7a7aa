"""The waits and nops that new code needs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from hotloop.amd.check.findings import nops, waitcnt
from hotloop.amd.code.program import Program
from hotloop.amd.isa import hazards
from hotloop.amd.isa.instruction import MOST_IN_FLIGHT, Instruction
from hotloop.amd.isa.opcodes import Counter, Unit
from hotloop.amd.schedule.ordering import Awaits
from hotloop.amd.schedule.trips import Item, instruction

_AFTER_AN_MFMA, _AFTER_THE_REST = 20, 5  # wait states, at most


def settling(program: Program | None = None) -> list[Item]:
    """After this, nothing in a `program`, or else no move, is in flight or needs a wait state."""
    has_mfmas = program and any(each.unit is Unit.MFMA for each in program.code.values())
    states = _AFTER_AN_MFMA if has_mfmas else _AFTER_THE_REST
    return _items([waitcnt(dict.fromkeys(Counter, 0)), *nops(states)], None)


def with_waits(code: Sequence[Item], awaits: Awaits, program: Program, *, repeats: bool) -> list[Item]:
    """Code that `repeats` also follows itself."""
    waited: list[Item] = []
    for item, counts in zip(code, _counts(code, awaits, repeats), strict=True):
        waited += [*_items([waitcnt(counts)] if counts else [], item.block), item]
    padded: list[Item] = []
    for item, states in zip(waited, _padding(waited, program, repeats), strict=True):
        padded += [*_items(nops(states), item.block), item]
    return padded


def _items(lines: Sequence[str], block: int | None) -> list[Item]:
    return [Item(instruction(line), block=block) for line in lines]


class _Mark(NamedTuple):
    run: Hashable
    certain: int
    own: int


class _Clock:
    """It counts what is sure to happen between two places. A run is one trip of a block, or None."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, int] = defaultdict(int)

    def tick(self, run: Hashable, count: int) -> _Mark:
        self._counts[run] += count
        return _Mark(run, self._counts[None], self._counts[run])

    def since(self, mark: _Mark, run: Hashable) -> int:
        counts = self._counts
        after = 0 if mark.run is None else counts[mark.run] - mark.own
        return counts[None] - mark.certain + after + (0 if run in (None, mark.run) else counts[run])


def _run(item: Item, trip: int) -> Hashable:
    return None if item.block is None else (trip, item.block)


class _Flight(NamedTuple):
    place: int
    trip: int
    mark: _Mark | None  # None if it may end out of order


def _counts(code: Sequence[Item], awaits: Awaits, repeats: bool) -> list[dict[Counter, int]]:
    """What to wait for before each instruction. Trips are added until one leaves the same in flight."""
    counts: list[dict[Counter, int]] = [{} for _ in code]
    writes = [item.instruction.writes for item in code]
    oldest = max((trips for own in awaits.values() for trips in own.values()), default=0)
    for counter, most in MOST_IN_FLIGHT.items():
        clock, flights, trip, before = _Clock(), list[_Flight](), 0, None
        while True:
            # Beyond the oldest that is awaited, the age of an access makes no difference.
            state = {
                (f.place, min(trip - f.trip, oldest), f.mark and clock.since(f.mark, None)): f
                for f in flights
            }
            if state.keys() == before or (trip and not repeats):
                break
            before, flights = state.keys(), [*state.values()]
            ended: dict[Hashable, set[_Flight]] = defaultdict(set)  # for the rest of a block
            for place, (item, own) in enumerate(zip(code, counts, strict=True)):
                each, run, due = item.instruction, _run(item, trip), awaits.get(item.origin or -1, {})
                touched = each.reads | writes[place]
                for flight in (f for f in flights if f not in ended[run]) if run else flights:
                    if writes[flight.place] & touched or trip - flight.trip >= due.get(
                        code[flight.place].origin or -1, trip + 1
                    ):
                        younger = clock.since(flight.mark, run) if flight.mark else 0
                        own.update({counter: younger} if younger < own.get(counter, most) else {})
                if counter in own or counter in each.counters:
                    left = own.get(counter, most)
                    done = {f for f in flights if (clock.since(f.mark, run) if f.mark else 0) >= left}
                    if run:
                        ended[run] |= done
                    else:
                        flights = [f for f in flights if f not in done]
                if counter in each.counters:
                    flights.append(_Flight(place, trip, clock.tick(run, 1) if each.ends_in_order else None))
            trip += 1
    return counts


def _padding(code: Sequence[Item], program: Program, repeats: bool) -> list[int]:
    """The wait states to add before each instruction. The rules that are disputed are obeyed too."""
    padding, cpu, clock = [0] * len(code), program.cpu, _Clock()
    recent: list[tuple[Instruction, _Mark, hazards.Exposure]] = []
    clause: list[Instruction] = []
    for trip in range(2 if repeats else 1):
        for index, item in enumerate(code):
            each, run = item.instruction, _run(item, trip)
            recent = [row for row in recent if clock.since(row[1], None) < row[2].reach]
            touched = each.reads | each.writes
            for first, mark, exposed in recent:
                for need in hazards.needed(first, each, cpu) if touched & exposed.registers else ():
                    padding[index] = max(padding[index], need.states - clock.since(mark, run))
            if clause and hazards.clause_kind(each) != hazards.clause_kind(clause[0]):
                clause = []
            if program.xnack is not False and clause and hazards.spoils(clause, each):
                padding[index] = max(padding[index], 1)
            clause = [*([] if padding[index] else clause), each] if hazards.clause_kind(each) else []
            own = 1 + program.evaluate(each.text) if each.unit is Unit.NOP else 1
            recent.append((each, clock.tick(run, padding[index] + own), hazards.exposure(each, cpu)))
    return padding
