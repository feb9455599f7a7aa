"""An access that had ended before a conflicting effect in the old loop has ended before it in the new code.

Whether it has ended depends only on the code between the two. So it is enough to follow the first run of each
new instruction until it ends, and to ask the old loop about the effects that it meets on the way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from math import inf
from typing import NamedTuple

from hotloop.amd.isa.instruction import MOST_IN_FLIGHT, Instruction
from hotloop.amd.isa.opcodes import Counter, Unit
from hotloop.amd.prove.effects import Instance, Kind, Matches, conflict
from hotloop.amd.prove.shapes import Stages, Stretch, Trip
from hotloop.amd.prove.unproved import Unproved, cited, cited_old
from hotloop.amd.prove.values import Matching

Evaluate = Callable[[str], int]
_Flight = tuple[Counter, Instance]
# For each, how many younger operations end in order after it. Only a count of zero covers the unordered.
_Flights = dict[_Flight, float]
_UNORDERED, _ENDED = -inf, inf
_MOST_TRIPS = max(MOST_IN_FLIGHT.values()) + 2  # by then, a wait that will ever cover an access has done so


class _Step(NamedTuple):
    waits: dict[Counter, int]
    counters: tuple[Counter, ...]
    ends_in_order: bool
    instance: Instance | None


def require_drained(stages: Stages, matching: Matching, evaluate: Evaluate) -> None:
    """The code around the loop counts on the old order, and on waits that the old loop had."""
    effects = {*matching.entry, *matching.body, *matching.tail}

    def is_drained(steps: Iterable[tuple[bool, int, Instruction]], counter: Counter) -> bool:
        for is_certain, index, each in steps:
            if index in effects or counter in each.counters:
                return False
            if is_certain and each.waits(evaluate).get(counter) == 0:
                return True
        return False

    ways = [(stages.entry, stages.ramp, stages.body, stages.tail)]
    for way in [*ways, *([(stages.entry, stages.tail)] if stages.shortcut else [])]:
        steps = [(piece.is_certain, *step) for stretch in way for piece in stretch for step in piece.steps]
        for counter in Counter:
            for order, end in ((steps, "start"), (steps[::-1], "end")):
                if not is_drained(order, counter):
                    loop = cited(stages.exit.branch)
                    raise Unproved(f"The code around {loop} does not {end} by waiting for {counter}(0).")


def require_ended(trip: Trip, stages: Stages, matching: Matching, evaluate: Evaluate) -> None:
    """The ways through regions are joined twice: taking the worst of them, and taking the best.

    A kernel may rely on a wait that holds only on some ways, since its author knows which ways are taken.
    """
    has_regions = any(piece.branch for piece in trip.stretch)
    for join in (min, max) if has_regions else (min,):
        follower = _Follower(matching, evaluate, join)
        met = follower.in_new(stages)
        for later, flights in follower.in_old(trip, max((each.trip for each in met), default=-1) + 1):
            if ended := met[later].difference(flights):
                counter, earlier = min(ended)
                access, effect = (
                    cited_old(matching.effects[i.position].instruction) for i in (earlier, later)
                )
                trips = later.trip - earlier.trip
                when = {0: "", 1: " of the next trip"}.get(trips, f", {trips} trips later")
                raise Unproved(f"No wait on {counter} makes {access} end before {effect}{when}, as one did.")


def _must_end(earlier: Kind, later: Kind) -> bool:
    is_queued = earlier.queue and earlier.queue is later.queue and not later.may_release
    return conflict(earlier, later) and not is_queued


class _Follower:
    def __init__(self, matching: Matching, evaluate: Evaluate, join: Callable[[float, float], float]) -> None:
        self._matching, self._evaluate, self._join = matching, evaluate, join
        kinds = {effect.kind for effect in matching.effects}
        counted = {effect.kind for effect in matching.effects if effect.instruction.counters}
        positions = {kind: {n for n, e in enumerate(matching.effects) if e.kind == kind} for kind in counted}
        awaited = {b: {n for a in counted if _must_end(a, b) for n in positions[a]} for b in kinds}
        self._awaited = [awaited[effect.kind] for effect in matching.effects]
        self._followed = set[int]().union(*awaited.values())

    def in_new(self, stages: Stages) -> dict[Instance, set[_Flight]]:
        """For each effect, the earlier accesses that conflict with it and are still in flight."""
        matching, met = self._matching, defaultdict[Instance, set[_Flight]](set)
        entry, ramp = self._prepared(stages.entry, matching.entry), self._prepared(stages.ramp, {})
        body, tail = self._prepared(stages.body, matching.body), self._prepared(stages.tail, matching.tail)

        def run(part: _Prepared, flights: _Flights, trip: int) -> _Flights:
            flights = dict(flights)
            for later, open_flights in self._run(part, flights, trip, not trip):
                # A full counter holds the wave until an operation ends.
                met[later].update(f for f, younger in open_flights.items() if younger < MOST_IN_FLIGHT[f[0]])
            return {f: younger for f, younger in flights.items() if younger < MOST_IN_FLIGHT[f[0]]}

        flights = run(entry, {}, 0)
        if stages.shortcut:
            run(tail, flights, 0)
            flights = run(ramp, flights, 0)
        for trip in range(_MOST_TRIPS):
            if not (flights := run(body, flights, trip)):
                break
            run(tail, flights, trip + 1)
        return met

    def in_old(self, trip: Trip, count: int) -> Iterator[tuple[Instance, _Flights]]:
        part, flights = self._prepared(trip.stretch, self._matching.old), _Flights()
        for number in range(count):
            yield from self._run(part, flights, number, number < 2)

    def _prepared(self, stretch: Stretch, matches: Matches) -> _Prepared:
        steps = [
            [
                _Step(each.waits(self._evaluate), each.counters, each.ends_in_order, matches.get(index))
                for index, each in piece.steps
                if each.unit is Unit.WAIT or each.counters or index in matches
            ]
            for piece in stretch
        ]
        return _Prepared(stretch, steps)

    def _run(
        self, part: _Prepared, flights: _Flights, trip: int, follows: bool
    ) -> Iterator[tuple[Instance, _Flights]]:
        """Updates `flights`, and gives each effect with those of them that it conflicts with."""
        arriving = [dict(flights), *(_Flights() for _ in part.stretch[1:])]
        for piece, steps, own in zip(part.stretch, part.steps, arriving, strict=True):
            for step in steps:
                instance = step.instance and step.instance.later(trip)
                if instance and (awaited := self._awaited[instance.position]):
                    conflicting = (f for f in own if f[1].position in awaited and f[1] < instance)
                    yield instance, {f: own[f] for f in conflicting if own[f] != _ENDED}
                _count(step, own, piece.is_certain)
                if instance and follows and instance.position in self._followed:
                    own |= {(c, instance): 0 if step.ends_in_order else _UNORDERED for c in step.counters}
            for to in piece.ways:
                arriving[to] |= {f: self._join(n, arriving[to].get(f, n)) for f, n in own.items()}
        flights.clear()
        flights |= arriving[-1]


class _Prepared(NamedTuple):
    stretch: Stretch
    steps: Sequence[Sequence[_Step]]  # of each piece, those that count


def _count(step: _Step, flights: _Flights, is_certain: bool) -> None:
    """Inside a region, one that ends stays listed, to tell it from one that is not issued on this way."""
    for flight, younger in [*flights.items()]:
        counter = flight[0]
        if step.ends_in_order and counter in step.counters:
            flights[flight] += 1
        elif counter in step.waits and max(younger, 0) >= step.waits[counter]:
            flights[flight] = _ENDED
            if is_certain:
                del flights[flight]
