"""Waits and nops that nothing needs. All that is listed can go at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from hotloop.amd.analysis.routes import Block, Routes
from hotloop.amd.check import in_flight
from hotloop.amd.check.findings import nops, waitcnt
from hotloop.amd.check.in_flight import Flight, Flights, InFlight
from hotloop.amd.check.wait_states import Pair
from hotloop.amd.isa import hazards
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Counter, Flow, Trait, Unit
from hotloop.amd.isa.registers import TOTAL
from hotloop.base.flow import solve


class Needless(NamedTuple):
    instruction: Instruction
    instead: str | None  # if a part of it is needed


class _Operation(NamedTuple):
    """It is followed past the wait that ends it, up to the first instruction that relies on that wait."""

    instruction: Instruction
    wait: Instruction | None  # the last that covers it


def nops_beyond(pairs: Iterable[Pair], routes: Routes) -> Iterator[Needless]:
    """Each is cut as far as the pairs allow that it stands between. Disputed rules count too."""
    spare: dict[int, list[list[int]]] = defaultdict(list)  # by a nop's address: what each pair has to spare
    for pair in pairs:
        slack = [pair.states - pair.need.states]
        for each in pair.between:
            spare[each.address].append(slack)
    found = {each.address: each for block in routes.blocks for each in block.code if each.mnemonic == "s_nop"}
    for address, nop in sorted(found.items()):
        states = hazards.wait_states(nop, routes.evaluate)
        if (cut := min(states, *(slack[0] for slack in spare[address]), states)) > 0:
            for slack in spare[address]:
                slack[0] -= cut
            yield Needless(nop, "".join(nops(states - cut)) or None)


def waits_beyond(pairs: Iterable[Pair], routes: Routes) -> Iterator[Needless]:
    """A wait is also a wait state, so one that a rule counts on stays."""
    needed: set[tuple[int, Counter]] = set()

    def flow(number: int, flights: Flights[_Operation]) -> list[tuple[int, Flights[_Operation]]]:
        block = routes.blocks[number]
        followed = _run(routes, block, flights, needed)
        return [(to, followed.leaving(None)) for to in block.successors]

    start: Flights[_Operation] = {}
    solve({0: start}, flow, in_flight.joined, rank=int)
    counted = {each.address for pair in pairs for each in pair.between}
    found = {each.address: each for block in routes.blocks for each in block.code if each.unit is Unit.WAIT}
    for address, wait in sorted(found.items()):
        counts = wait.waits(routes.evaluate)
        kept = {counter: count for counter, count in counts.items() if (address, counter) in needed}
        if (kept and kept != counts) or not (kept or address in counted):
            yield Needless(wait, waitcnt(kept) if kept else None)


def _run(
    routes: Routes, block: Block, flights: Flights[_Operation], needed: set[tuple[int, Counter]]
) -> InFlight[_Operation]:
    followed = InFlight(block, flights)
    ended = _written_by_ended(followed)
    for each in block.code:
        effects = each.effects
        if each.unit is Unit.WAIT:
            _cover(followed, each, each.waits(routes.evaluate))
            ended = _written_by_ended(followed)
        elif ended and ((effects.inputs | effects.writes) & ended or each.counters or _is_fence(each)):
            relied = [key for key in followed.current() if key[1].wait and _relies(each, key[1].instruction)]
            needed.update(
                (operation.wait.address, counter) for counter, operation in relied if operation.wait
            )
            followed.flights = {
                k: f
                for k, f in followed.flights.items()
                if not k[1].wait or (k[1].wait.address, k[0]) not in needed
            }
            ended = _written_by_ended(followed)
        if each.counters:
            followed.issue(each, _Operation(each, None))
    return followed


def _cover(followed: InFlight[_Operation], wait: Instruction, counts: Mapping[Counter, int]) -> None:
    flights: dict[tuple[Counter, _Operation], Flight] = {}
    for (counter, operation), flight in followed.current().items():
        if counter in counts and followed.count_for(counter, flight) >= counts[counter]:
            operation = operation._replace(wait=wait)
        flights.setdefault((counter, operation), flight)
    followed.flights = flights


def _written_by_ended(followed: InFlight[_Operation]) -> int:
    """Its lowest bit past all registers is set if any has ended."""
    bits = 0
    for _, operation in followed.flights:
        bits |= operation.instruction.writes | 1 << TOTAL if operation.wait else 0
    return bits


def _is_fence(each: Instruction) -> bool:
    return (
        each.unit is Unit.BARRIER
        or Trait.OPAQUE in each.effects.traits
        or (not each.opcode.falls_through and each.opcode.flow is not Flow.JUMP)
    )


def _relies(later: Instruction, operation: Instruction) -> bool:
    """The order of two accesses to shared memory may matter to another wave, so a wait between them stays."""
    if operation.writes & (later.effects.inputs | later.writes):
        return True
    if operation.unit is Unit.SCRATCH and Trait.TO_LDS not in operation.effects.traits:
        return False
    if _is_fence(later):
        return later.opcode.flow is not Flow.END or not operation.writes
    if not later.counters or later.unit is Unit.SCRATCH or later.unit is operation.unit is Unit.LDS:
        return False
    return _is_ordered(later) or _is_ordered(operation)


def _is_ordered(access: Instruction) -> bool:
    return access.effects.traits != Trait.LOADS or access.is_coherent
