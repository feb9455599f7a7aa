"""Instructions that come too soon after another, by the rules in `isa/hazards.py`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from hotloop.amd.analysis.routes import Routes
from hotloop.amd.check.findings import Hazard, Kind, Padding, Trail, extended
from hotloop.amd.isa import hazards, registers
from hotloop.amd.isa.hazards import Need
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.registers import MODE


class Pair(NamedTuple):
    """Two instructions on one path, which would break a rule if the nops and waits between them went."""

    first: Instruction
    between: tuple[Instruction, ...]
    second: Instruction
    need: Need
    states: int  # that it has
    trail: Trail | None

    @property
    def hazard(self) -> Hazard:
        states, shared, rule = self.need
        register = "" if shared == MODE.bits else f" ({registers.name(shared)})"
        message = (
            f"{rule.text}{register}. That needs {states} wait state{'s' if states > 1 else ''} after the "
            f"`{self.first.name}` at {self.first.place}, and it has {self.states}"
        )
        remedy = Padding((*self.between, self.second), states - self.states)
        return Hazard(
            Kind.WAIT_STATES,
            self.first,
            self.second,
            message,
            self.trail,
            remedy,
            rule.source,
            rule.is_disputed,
        )


def pairs(routes: Routes) -> Iterator[Pair]:
    touches = [[each.reads | each.writes for each in block.code] for block in routes.blocks]
    for number, block in enumerate(routes.blocks):
        for index, first in enumerate(block.code):
            if hazards.exposure(first, routes.program.cpu).reach:
                yield from _after(first, routes, touches, number, index + 1)
    if routes.program.xnack is not False:
        yield from _in_clauses(routes)


def _in_clauses(routes: Routes) -> Iterator[Pair]:
    """Each nop that ends a clause, and each place that lacks one. A label does not end a clause."""
    code = {each.address: each for block in routes.blocks for each in block.code}
    need = Need(1, MODE.bits, hazards.CLAUSE._replace(is_disputed=not routes.program.xnack))
    clause: list[Instruction] = []
    nops: tuple[Instruction, ...] = ()
    for _, each in sorted(code.items()):
        if _is_filler(each):
            nops += (each,)
            continue
        if clause and hazards.clause_kind(each) != hazards.clause_kind(clause[0]):
            clause = []
        if clause and (nops or hazards.spoils(clause, each)):
            states = sum(hazards.wait_states(nop, routes.evaluate) for nop in nops)
            yield Pair(clause[-1], nops, each, need, states, None)
            clause = []
        clause, nops = [*clause, each] if hazards.clause_kind(each) else [], ()


def _after(
    first: Instruction, routes: Routes, touches: list[list[int]], number: int, start: int
) -> Iterator[Pair]:
    cpu = routes.program.cpu
    reach, exposed, _ = hazards.exposure(first, cpu)
    # Each way on: its place, the instructions so far, those of them that do work, and their wait states.
    ways: list[tuple[int, int, tuple[Instruction, ...], int, int, Trail | None]] = [
        (number, start, (), 0, 0, None)
    ]
    while ways:
        number, start, between, others, states, trail = ways.pop()
        block = routes.blocks[number]
        for index in range(start, len(block.code)):
            second = block.code[index]
            if touches[number][index] & exposed:
                for need in hazards.needed(first, second, cpu, between):
                    if need.states > others:
                        yield Pair(first, between, second, need, states, trail)
            between += (second,)
            others += not _is_filler(second)
            states += hazards.wait_states(second, routes.evaluate)
            if others >= reach:
                break
        else:
            for way, to in enumerate(block.successors):
                ways.append((to, 0, between, others, states, extended(trail, block, way)))


def _is_filler(instruction: Instruction) -> bool:
    return instruction.mnemonic in ("s_nop", "s_waitcnt")
