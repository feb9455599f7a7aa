"""Registers that are read or overwritten while a load into them may be in flight."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from operator import or_

from hotloop.amd.analysis.routes import Block, Routes
from hotloop.amd.check import in_flight
from hotloop.amd.check.findings import Hazard, Kind, Wait
from hotloop.amd.check.in_flight import Flights, InFlight
from hotloop.amd.isa import registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Counter, Unit
from hotloop.base.flow import solve


def check(routes: Routes) -> Iterator[Hazard]:
    found: dict[int, list[Hazard]] = {}

    def flow(number: int, flights: Flights[Instruction]) -> list[tuple[int, Flights[Instruction]]]:
        block = routes.blocks[number]
        loads = InFlight(block, flights)
        found[number] = [*_run(routes, block, loads)]
        return [(to, loads.leaving(way)) for way, to in enumerate(block.successors)]

    start: Flights[Instruction] = {}
    solve({0: start}, flow, in_flight.joined, rank=int)
    for number in sorted(found):
        yield from found[number]


def _run(routes: Routes, block: Block, loads: InFlight[Instruction]) -> Iterator[Hazard]:
    pending = _pending(loads)
    for each in block.code:
        effects = each.effects
        if each.unit is Unit.WAIT:
            loads.wait(each.waits(routes.evaluate))
            pending = _pending(loads)
        elif (effects.inputs | effects.writes) & pending:
            yield from _overtaken(each, loads)
            pending = _pending(loads)
        if each.counters:
            loads.issue(each, *([each] if effects.writes else []))
            pending |= effects.writes
    if block.calls_away:  # by LLVM's calling convention, a callee waits for everything
        loads.wait(dict.fromkeys(Counter, 0))


def _pending(loads: InFlight[Instruction]) -> int:
    return reduce(or_, (load.writes for _, load in loads.current()), 0)


def _overtaken(user: Instruction, loads: InFlight[Instruction]) -> Iterator[Hazard]:
    """For each counter, the load that needs the strictest wait. The check goes on as if that were there."""
    worst: dict[Counter, Hazard] = {}
    counts: dict[Counter, int] = {}
    for (counter, load), flight in loads.current().items():
        follows = user.ends_in_order and load.ends_in_order and user.counters == load.counters
        read, overwritten = load.writes & user.effects.inputs, 0 if follows else load.writes & user.writes
        count = loads.count_for(counter, flight)
        if (read or overwritten) and count <= counts.get(counter, count):
            use = f"reads {registers.name(read)}" if read else f"overwrites {registers.name(overwritten)}"
            message = f"{use} before the `{load.name}` at {load.place} has been waited for"
            remedy, counts[counter] = Wait(user, counter, count), count
            worst[counter] = Hazard(Kind.WAITCNT, load, user, message, flight.trail, remedy, in_flight.SOURCE)
    loads.wait(counts)
    yield from worst.values()
