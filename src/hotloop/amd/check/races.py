"""Accesses to the same bytes of LDS that nothing orders.

Two waves' accesses are ordered only by a barrier, and only if the earlier one has been waited for by then. So
an access is present from one barrier to the next, and again after each barrier that it is still in flight at.
Within one wave, LDS instructions keep their order, but a load into LDS takes another road.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

from hotloop.amd.analysis.routes import Gap, Routes
from hotloop.amd.check import in_flight
from hotloop.amd.check.findings import Hazard, Kind, Trail, Wait, extended
from hotloop.amd.check.in_flight import Flight, Flights, InFlight
from hotloop.amd.check.overlap import Overlap, Overlaps
from hotloop.amd.isa import registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Counter, Unit
from hotloop.amd.lanes.accesses import Access
from hotloop.amd.lanes.walk import Edge, Step, Walk
from hotloop.base.flow import solve

_SOURCE = "the ISA guides, sections 4.3 and 4.4"


class Issued(NamedTuple):
    access: Access
    waves: int
    is_old: bool = False  # from an earlier trip round a loop


class Presence(NamedTuple):
    issued: Issued
    wait: Wait | None = None  # before a barrier, which would have ended it


class State(NamedTuple):
    flights: Flights[Issued]
    present: Mapping[tuple[int, Presence], Trail | None]  # each with the barriers that its waves had passed


class Races:
    def __init__(self, routes: Routes, walk: Walk) -> None:
        self._routes, self._walk = routes, walk
        self.overlaps = Overlaps(walk.waves)
        self.need_data: set[int] = set()  # writes that are harmless if their values are the same
        self._found: dict[int, list[Hazard | Gap]] = {}
        if walk.steps:
            solve({0: State({}, {})}, self._flow, _joined, rank=int)
        self.found = [each for number in sorted(self._found) for each in self._found[number]]
        self.found += self._within_regions()

    def _flow(self, number: int, state: State) -> Iterator[tuple[int, State]]:
        step = self._walk.steps[number]
        block, waves = self._routes.blocks[step.group.block], step.group.waves
        run = _Run(self, step, InFlight(block, _of_waves(state.flights, waves)), state.present)
        for each in () if step.group.is_parked else block.code:
            if each.unit is Unit.WAIT:
                run.own.wait(each.waits(self._routes.evaluate))
            elif each.unit is Unit.BARRIER:
                run.pass_barrier(each)
            elif each.counters:
                run.issue(each)
        self._found[number] = run.found
        for edge in step.edges:
            yield edge.step, self._passed_on(run, _of_waves(state.flights, ~waves), edge, edge.step <= number)

    def _passed_on(self, run: _Run, others: Flights[Issued], edge: Edge, goes_back: bool) -> State:
        def aged(issued: Issued) -> Issued:
            return issued._replace(is_old=True) if goes_back else issued

        alive = sum(group.waves for group in self._walk.steps[edge.step].place.groups)
        flights: dict[tuple[Counter, Issued], Flight] = {}
        for (counter, issued), flight in _of_waves({**others, **run.own.leaving(edge.way)}, alive).items():
            _keep(flights, (counter, aged(issued)), flight)
        block = self._routes.blocks[run.step.group.block]
        present = {
            (count - edge.barriers, Presence(aged(each.issued), each.wait)): extended(trail, block, edge.way)
            for (count, _), window in run.windows.items()
            if count >= edge.barriers
            for each, trail in window.items()
        }
        return State(flights, present)

    def _within_regions(self) -> Iterator[Hazard | Gap]:
        """After a branch that each wave takes in its own way, one wave may be on each side."""
        regions = defaultdict(list)
        for step in self._walk.steps.values():
            if step.group.region and step.accesses:
                regions[step.group.region].append(step)
        for steps in regions.values():
            for pair in combinations(steps, 2):
                firsts, seconds = (
                    [Issued(access, step.group.waves) for each in step.accesses.values() for access in each]
                    for step in pair
                )
                for first in firsts:
                    for second in seconds:
                        if race := self.race(Presence(first._replace(is_old=True)), Presence(second), None):
                            yield race

    def race(self, first: Presence, second: Presence, trail: Trail | None) -> Hazard | Gap | None:
        (a, a_waves, a_is_old), (b, b_waves, b_is_old) = first.issued, second.issued
        writers = a.writes + b.writes
        if not writers or (a.is_atomic and b.is_atomic):
            return None
        share_symbols = not (a_is_old or b_is_old)
        for overlap in self.overlaps.between(a, b, share_symbols=share_symbols):
            a_wave, b_wave = overlap.waves
            if a_wave == b_wave or not (a_waves >> a_wave & b_waves >> b_wave & 1):
                continue
            if (
                writers == 2
                and not (a.is_atomic or b.is_atomic)
                and self._is_harmless(a, b, overlap, share_symbols)
            ):
                continue
            if wait := first.wait or second.wait:
                late = "that" if first.wait else "this"
                order = f"and {late} access may still be in flight at the s_barrier at {wait.before.place}"
            else:
                order = "with no s_barrier between"
            if overlap.doubt:
                return _undecided(a, b, f"another wave, {order}", overlap.doubt)
            other = f"`{a.instruction.name}` at {a.instruction.place} {_verb(a)} in wave {a_wave}"
            message = f"{_verb(b)} {_bytes(overlap)} in wave {b_wave}, which {other}, {order}"
            return Hazard(Kind.LDS_RACE, a.instruction, b.instruction, message, trail, wait, _SOURCE)
        return None

    def _is_harmless(self, a: Access, b: Access, overlap: Overlap, share_symbols: bool) -> bool:
        """Compilers often let several waves write one value to one place."""
        if not (a.data and b.data):
            self.need_data |= {a.instruction.address, b.instruction.address}
            return False
        is_placed = not overlap.doubt or (a.address.is_known and b.address.is_known)
        is_comparable = share_symbols or all(word.is_known for word in (*a.data, *b.data))
        return is_placed and is_comparable and self.overlaps.write_alike(a, b, overlap.waves)


class _Run:
    """One step."""

    def __init__(
        self,
        races: Races,
        step: Step,
        own: InFlight[Issued],
        present: Mapping[tuple[int, Presence], Trail | None],
    ) -> None:
        self.step, self.own, self._races = step, own, races
        self.found: list[Hazard | Gap] = []
        # By the barriers that were passed, and by whether it writes.
        self.windows: dict[tuple[int, bool], dict[Presence, Trail | None]] = defaultdict(dict)
        for (count, each), trail in present.items():
            self.windows[count, each.issued.access.writes][each] = trail
        self._waves: dict[int, int] = defaultdict(int)  # by the barriers that they have passed
        for wave in registers.members(step.group.waves):
            self._waves[step.place.barriers[wave]] |= 1 << wave

    def issue(self, instruction: Instruction) -> None:
        issued = [
            Issued(access, self.step.group.waves)
            for access in self.step.accesses.get(instruction.address, ())
        ]
        for each in issued:
            self._check_own(each)
            self._enter(Presence(each), None)
        self.own.issue(instruction, *issued)

    def pass_barrier(self, barrier: Instruction) -> None:
        self._waves = {count + 1: waves for count, waves in self._waves.items()}
        for (counter, issued), flight in self.own.current().items():
            self._enter(
                Presence(issued, Wait(barrier, counter, self.own.count_for(counter, flight))), flight.trail
            )

    def _enter(self, presence: Presence, trail: Trail | None) -> None:
        writes = presence.issued.access.writes
        for count, waves in self._waves.items():
            if waves & presence.issued.waves:
                part = Presence(presence.issued._replace(waves=waves & presence.issued.waves), presence.wait)
                self.windows[count, writes][part] = trail
                for others_write in (True, False) if writes else (True,):
                    self._check(part, self.windows[count, others_write])

    def _check(self, second: Presence, window: dict[Presence, Trail | None]) -> None:
        """After a race the check goes on as if it were mended, so that one missing barrier is one finding."""
        has_barrier, access, meet = False, second.issued.access, self._races.overlaps.meet
        for first in reversed([each for each in window if meet(each.issued.access, access)]):
            was_checked = first.wait and second.wait and first.wait.before == second.wait.before
            if was_checked or (has_barrier and not first.wait):
                continue
            race = self._races.race(first, second, window[first])
            self.found += [race] if race else []
            if isinstance(race, Hazard) and first != second and not second.wait:
                has_barrier |= not first.wait
                del window[first]
        for first in [each for each in window if not each.wait and each != second] if has_barrier else ():
            del window[first]

    def _check_own(self, second: Issued) -> None:
        b, counts = second.access, dict[Counter, int]()
        for (counter, first), flight in self.own.flights.items():
            a = first.access
            if a.goes_by_memory == b.goes_by_memory or self.own.has_ended(counter, flight):
                continue
            if not first.is_old and a.complements(b):  # Triton writes zeros in the lanes that do not load
                continue
            overlaps = self._races.overlaps.between(a, b, share_symbols=not first.is_old)
            own = (o for o in overlaps if o.waves[0] == o.waves[1] and first.waves >> o.waves[0] & 1)
            if (overlap := next(own, None)) and overlap.doubt:
                self.found.append(_undecided(a, b, "the same wave, before that is waited for", overlap.doubt))
            elif overlap:
                wait = Wait(b.instruction, counter, self.own.count_for(counter, flight))
                counts[counter] = min(wait.most, counts.get(counter, wait.most))
                message = (
                    f"{_verb(b)} {_bytes(overlap)} before the `{a.instruction.name}` at "
                    f"{a.instruction.place}, which {_verb(a)} it, has been waited for"
                )
                self.found.append(
                    Hazard(
                        Kind.WAITCNT,
                        a.instruction,
                        b.instruction,
                        message,
                        flight.trail,
                        wait,
                        in_flight.SOURCE,
                    )
                )
        if counts:
            self.own.wait(counts)


def _joined(old: State, new: State) -> State:
    is_more = not new.present.keys() <= old.present.keys()
    return State(
        in_flight.joined(old.flights, new.flights), {**new.present, **old.present} if is_more else old.present
    )


def _of_waves(flights: Flights[Issued], waves: int) -> Flights[Issued]:
    kept: dict[tuple[Counter, Issued], Flight] = {}
    for (counter, issued), flight in flights.items():
        if issued.waves & waves:
            _keep(kept, (counter, issued._replace(waves=issued.waves & waves)), flight)
    return kept


def _keep(flights: dict[tuple[Counter, Issued], Flight], key: tuple[Counter, Issued], flight: Flight) -> None:
    """Of two under one key, the younger."""
    if key not in flights or (flight.serial or 0) > (flights[key].serial or 0):
        flights[key] = flight


def _verb(access: Access) -> str:
    return "writes" if access.writes else "reads"


def _bytes(overlap: Overlap) -> str:
    return "a byte of LDS" if overlap.byte is None else f"byte {overlap.byte:,} of LDS"


def _undecided(a: Access, b: Access, who: str, doubt: str) -> Gap:
    other = f"`{a.instruction}` at {a.instruction.place}"
    return Gap(b.instruction, f"may touch the bytes of LDS that {other} {_verb(a)} in {who}: {doubt}")
