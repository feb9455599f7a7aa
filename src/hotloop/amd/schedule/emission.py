"""The lines of a scheduled loop: its nodes in their new registers, and the moves on the way in and out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hotloop.amd.code import rewrites
from hotloop.amd.code.program import Program
from hotloop.amd.code.rewrites import OUT, Line
from hotloop.amd.isa import operands, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.locations import SLOTS, is_agpr
from hotloop.amd.isa.opcodes import Unit
from hotloop.amd.isa.registers import BANKS, SCALARS
from hotloop.amd.schedule.graph import Graph, Node, bank_of
from hotloop.amd.schedule.ordering import Awaits
from hotloop.amd.schedule.trips import Item, Unschedulable, opposite
from hotloop.amd.schedule.waiting import settling, with_waits

_HEAD, _TAIL = ".0", ".1"


class Emitted(NamedTuple):
    loop: rewrites.Loop
    body: list[Item]  # with its branch
    once: list[Item]  # all that runs if there is just one trip


def emitted(
    graph: Graph,
    order: Sequence[Node],
    places: Mapping[int, int],
    usable: Sequence[int],
    awaits: Awaits,
    program: Program,
) -> Emitted:
    """`places` has the location of each value, and `usable` the registers that moves may go through."""
    trip = graph.site.trip
    *_, branch = trip.closing

    def code(nodes: Iterable[Node], end: Sequence[Item] = (), *, repeats: bool = False) -> list[Item]:
        items = [item for node in nodes for item in _items(node, places)]
        return with_waits([*items, *end], awaits, program, repeats=repeats)

    def moves(sources: Mapping[int, int]) -> list[Item]:
        items = with_waits([*map(Item, _shuffle(sources, usable))], {}, program, repeats=False)
        return [*settling(program), *items, *(settling() if items else ())]

    entry = moves({places[value]: place for place, value in graph.at_entry.items()})
    leaving = moves({place: places[value] for place, value in graph.at_exit.items()})
    if trip.is_divergent and leaving != settling(program):
        raise Unschedulable("leaves values in other registers, in lanes that end early")
    body = code(order, trip.closing, repeats=True)
    lines = [
        Line(f"{_HEAD}:"),
        *_lines(body[:-1], 0),
        Line(f"{branch.instruction.mnemonic} {_HEAD}", branch.origin),
    ]
    once = body[:-1]
    if early := [node for node in order if node.is_early]:
        skip = Line(f"{opposite(branch.instruction).mnemonic} {_TAIL}", branch.origin)
        first = [*code(early), *settling(program)]
        last = [*settling(program), *code(node for node in order if not node.is_early)]
        lines, once = [*_lines(first, 1), skip, *lines, Line(f"{_TAIL}:"), *_lines(last, 1)], [*first, *last]
    falls_out = trip.at < trip.out and {*range(trip.at, trip.out)} <= {*trip.dropped}
    lines = [
        *_lines(entry, 0),
        *lines,
        *_lines(leaving, 0),
        *([] if falls_out else [Line(f"s_branch {OUT}")]),
    ]
    loop = rewrites.Loop(trip.at, trip.dropped, trip.out, tuple(lines))
    return Emitted(loop, body, [*entry, *once, *leaving, branch])


def _lines(items: Iterable[Item], copy: int) -> Iterator[Line]:
    """A region stands in the body and in one other `copy`, whose labels differ."""
    for each, origin, _, target, label in items:
        yield Line(str(each) if target is None else f"{each.mnemonic} .{2 * target + copy}", origin)
        yield from () if label is None else [Line(f".{2 * label + copy}:")]


def _items(node: Node, places: Mapping[int, int]) -> Iterator[Item]:
    firsts = {each.place: places[each.values[0]] for each in node.operands}
    if not node.items:
        yield from [Item(_move(firsts[0], firsts[1]), node.origin)] if firsts[0] != firsts[1] else ()
    elif node.instruction:
        yield node.items[0]._replace(instruction=_renamed(node.instruction, firsts), origin=node.origin)
    else:
        new = {each.place + n: places[value] for each in node.operands for n, value in enumerate(each.values)}
        for item in node.items:
            olds = (next(registers.members(bits), -1) for bits in item.instruction.effects.named)
            own = {place: new[old] for place, old in enumerate(olds) if old in new}
            if item.instruction.unit not in (Unit.WAIT, Unit.NOP):
                yield item._replace(instruction=_renamed(item.instruction, own))
            elif item.label is not None:
                yield item._replace(instruction=Instruction("s_nop", "0"))


def _renamed(old: Instruction, firsts: Mapping[int, int]) -> Instruction:
    """`firsts` has the first new register of some operands."""
    texts = [*old.operands]
    for place, first in firsts.items():
        size = old.effects.named[place].bit_count()
        texts[place] = texts[place].replace(operands.bare(texts[place])[0], _spelled(first, size))
    modifiers = (f"{name}:{value}" if value else name for name, value in old.effects.modifiers.items())
    return Instruction(old.mnemonic, " ".join([", ".join(texts), *modifiers]) if firsts else old.text)


def _spelled(first: int, size: int = 1) -> str:
    bank = bank_of(first)
    number = first - BANKS[bank].first
    return f"{bank}{number}" if size == 1 else f"{bank}[{number}:{number + size - 1}]"


def _move(target: int, source: int) -> Instruction:
    if source >= SLOTS.first:
        return Instruction(
            "scratch_load_dword", f"{_spelled(target)}, off, off offset:{4 * (source - SLOTS.first)}"
        )
    if target >= SLOTS.first:
        return Instruction(
            "scratch_store_dword", f"off, {_spelled(source)}, off offset:{4 * (target - SLOTS.first)}"
        )
    names = ("v_mov_b32_e32", "v_accvgpr_read_b32"), ("v_accvgpr_write_b32", "v_accvgpr_mov_b32")
    name = "s_mov_b32" if target < SCALARS else names[is_agpr(target)][is_agpr(source)]
    return Instruction(name, f"{_spelled(target)}, {_spelled(source)}")


def _shuffle(sources: Mapping[int, int], usable: Sequence[int]) -> Iterator[Instruction]:
    """Gives each location what its source holds now. A usable register that ends with nothing may help."""
    pending = {target: source for target, source in sorted(sources.items()) if target != source}
    readers, free = Counter(pending.values()), [each for each in usable if each not in sources]

    def spare(source: int) -> int:
        found = next((n for n in free if not readers[n] and (n < SCALARS) == (source < SCALARS)), None)
        if found is None:
            raise Unschedulable("leaves no register to move its values through")
        free.append(free.pop(free.index(found)))
        return found

    while pending:
        ready = [target for target in pending if not readers[target]]
        for target in ready:
            readers[source := pending.pop(target)] -= 1
            if min(target, source) >= SLOTS.first:
                yield _move(through := spare(source), source)
                source = through
            yield _move(target, source)
        if not ready:  # only cycles are left
            target, source = next(iter(pending.items()))
            yield _move(through := spare(source), source)
            pending[target] = through
            readers[source], readers[through] = readers[source] - 1, 1
