"""The control flow of an old loop and of its new code, cut into stretches without cycles."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator
from typing import NamedTuple

from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Trait, Unit
from hotloop.amd.prove.outside import Code, Splice
from hotloop.amd.prove.unproved import Unproved, cited
from hotloop.base import flow

IDLE = (Unit.WAIT, Unit.NOP)
_PLACED = ("s_getpc_b64", "v_mfma_ld_scale_b32")


class Piece(NamedTuple):
    """Instructions that run one after another, each with its index. Jumps are left out."""

    steps: tuple[tuple[int, Instruction], ...]
    branch: Instruction | None  # after the steps
    ways: tuple[int, ...]  # later pieces; of a branch, first the one for when what it tests is zero
    is_certain: bool  # every way through the stretch passes it


Stretch = tuple[Piece, ...]  # every way leads from its first piece to its last


class Exit(NamedTuple):
    at: int
    branch: Instruction
    leaves_on_zero: bool


class Trip(NamedTuple):
    stretch: Stretch
    exit: Exit


class Stages(NamedTuple):
    """The new code runs `entry`, `ramp`, `body` once or more, and `tail`.

    If it is rotated, `shortcut` goes from `entry` straight to `tail` when there is just one trip.
    """

    entry: Stretch
    shortcut: Exit | None
    ramp: Stretch
    body: Stretch
    exit: Exit
    tail: Stretch


def steps(*stretches: Stretch) -> Iterator[tuple[int, Instruction]]:
    return (step for stretch in stretches for piece in stretch for step in piece.steps)


def old_trip(code: Code, splice: Splice) -> Trip:
    graph = _Graph(code, range(len(code.instructions)), (splice.at, splice.out))
    start = graph.landing(graph.target(splice.at)) if graph.is_jump(splice.at) else splice.at
    inside = flow.reachable([start], lambda index: [to for to in graph.ways(index) if to not in graph.stops])
    last = next((index for index in inside if {*graph.ways(index)} == {splice.at, splice.out}), None)
    if last is None:
        raise Unproved(f"No branch both closes and leaves a loop from {cited(code.instructions[splice.at])}.")
    return Trip(graph.stretch(start, last), graph.exit(last, splice.out))


def new_stages(code: Code, splice: Splice) -> Stages:
    graph = _Graph(code, splice.lines, (splice.after,))

    def ways(index: int) -> list[int]:
        return [] if index == splice.after else graph.ways(index)

    start = graph.landing(splice.lines.start)
    rank = {index: n for n, index in enumerate(flow.reverse_postorder(start, ways))}
    back = [(index, to) for index in rank for to in ways(index) if rank[to] <= rank[index]]
    if len(back) != 1 or len({*ways(back[0][0])}) != 2:
        first = code.instructions[splice.lines.start]
        raise Unproved(f"The code from {cited(first)} is not one loop that a conditional branch closes.")
    [(latch, header)] = back
    [rest] = {*ways(latch)} - {header}
    body, tail = graph.stretch(header, latch), graph.stretch(rest, splice.after)
    fork = next((index for index in rank if rank[index] < rank[header] and rest in ways(index)), None)
    if fork is None:
        return Stages(graph.stretch(start, header), None, (), body, graph.exit(latch, rest), tail)
    ramp = graph.stretch(next(to for to in ways(fork) if to != rest), header)
    if busy := next((each for _, each in steps(ramp) if each.unit not in IDLE), None):
        raise Unproved(f"{cited(busy)} stands between the first trip's exit and the loop.")
    return Stages(
        graph.stretch(start, fork), graph.exit(fork, rest), ramp, body, graph.exit(latch, rest), tail
    )


class _Graph:
    """Of the instructions `inside`. An edge passes through jumps, unless they are `stops`."""

    def __init__(self, code: Code, inside: range, stops: Container[int]) -> None:
        self._code, self._inside, self.stops = code, inside, stops
        self._ways: dict[int, list[int]] = {}

    def is_jump(self, index: int) -> bool:
        code = self._code
        return index in self._inside and (
            index in code.only_ways or code.instructions[index].opcode.flow is Flow.JUMP
        )

    def target(self, jump: int) -> int:
        return self._code.only_ways.get(jump, self._code.ways(jump)[0])

    def landing(self, index: int) -> int:
        seen = set()
        while index not in self.stops and index not in seen and self.is_jump(index):
            seen.add(index)
            index = self.target(index)
        return index

    def ways(self, index: int) -> list[int]:
        if index not in self._ways:
            each = self._code.instructions[index]
            if not _is_understood(each):
                raise Unproved(f"{cited(each)} is not understood inside a loop.")
            ways = [self.landing(to) for to in self._code.ways(index)]
            if not all(to in self._inside or to in self.stops for to in ways):
                raise Unproved(f"{cited(each)} leads out of the loop to the wrong place.")
            self._ways[index] = ways[::-1] if each.name.endswith(("_scc1", "nz")) else ways
        return self._ways[index]

    def exit(self, index: int, to: int) -> Exit:
        return Exit(index, self._code.instructions[index], self.ways(index)[0] == to)

    def stretch(self, start: int, stop: int) -> Stretch:
        """From one instruction to just before another."""
        code = self._code.instructions
        order = flow.reverse_postorder(
            start, lambda index: () if index == stop else self._onwards(index, stop)
        )
        rank = {index: n for n, index in enumerate(order)}
        edges = [(index, to) for index in order if index != stop for to in self.ways(index)]
        if strays := [index for index, to in edges if rank.get(to, -1) <= rank[index]]:
            raise Unproved(f"{cited(code[strays[0]])} is a second way round or out of the loop.")
        arrivals = Counter(to for _, to in edges)
        firsts = {start, stop} | {to for index, to in edges if arrivals[to] > 1 or len(self.ways(index)) > 1}
        starts = sorted(rank[index] for index in firsts)
        number = {order[first]: n for n, first in enumerate(starts)}
        pieces, furthest = [], 0
        for n, first in enumerate(starts[:-1]):
            own = [(index, code[index]) for index in order[first : starts[n + 1]]]
            ways = tuple(number[to] for to in self.ways(own[-1][0]))
            branch = own.pop()[1] if len(ways) > 1 else None
            pieces.append(Piece(tuple(own), branch, ways, furthest <= n))
            furthest = max(furthest, *ways)
        return (*pieces, Piece((), None, (), True))

    def _onwards(self, index: int, stop: int) -> list[int]:
        return [to for to in self.ways(index) if to == stop or to not in self.stops]


def _is_understood(each: Instruction) -> bool:
    """What a relocation and the instructions in `_PLACED` do depends on where they stand."""
    if each.opcode.flow is Flow.BRANCH:
        return bool(each.reads)
    is_placed = each.name in _PLACED or "@" in each.text
    return each.opcode.flow is Flow.NEXT and Trait.UNLISTED not in each.opcode.traits and not is_placed
