"""A loop's work as nodes that pass values, with the compiler's choice of registers taken out.

A value is one word. Moves and spills make no node: their targets simply hold the same value.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import NamedTuple

from hotloop.amd.isa import locations, matrix, operands, registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.locations import SLOTS
from hotloop.amd.isa.opcodes import VECTOR_MEMORY, Trait, Unit
from hotloop.amd.isa.registers import BANKS, EXEC, SCALAR, SCALARS
from hotloop.amd.schedule.surroundings import Site
from hotloop.amd.schedule.trips import Piece, Unschedulable

Values = tuple[int, ...]
EITHER, VGPRS, AGPRS, SGPRS = "va", "v", "a", "s"


class Operand(NamedTuple):
    place: int  # among the instruction's. In a region, it is the first of a run of old registers.
    banks: str
    reads: Values = ()
    writes: Values = ()  # with both, the two are tied to the same registers

    @property
    def values(self) -> Values:
        return self.writes or self.reads


@dataclass(eq=False)
class Node:
    items: Piece  # none for a copy of its second operand to its first
    origin: int | None  # the old instruction whose source line it has
    operands: list[Operand]
    reads: int = 0  # this and the next are sets of the locations that keep their names
    writes: int = 0
    is_early: bool = False  # it works for the next trip
    after: set[Node] = field(default_factory=set)  # besides those whose values it reads

    @property
    def instruction(self) -> Instruction | None:
        return self.items[0].instruction if len(self.items) == 1 else None

    @property
    def unit(self) -> Unit:
        if self.items:
            return self.instruction.unit if self.instruction else Unit.BRANCH
        return Unit.SALU if self.operands[0].banks == SGPRS else Unit.VALU

    @property
    def overwrites_sources(self) -> bool:
        """Whether a result may take the registers of a source that is no longer needed."""
        is_narrow = all(len(each.writes) <= 1 for each in self.operands if each.banks != SGPRS)
        is_packed = bool(self.instruction and self.instruction.name.startswith("v_pk_"))
        return self.unit is Unit.SALU or (self.unit is Unit.VALU and (is_narrow or is_packed))

    @property
    def inputs(self) -> list[int]:
        return [value for each in self.operands for value in each.reads]

    @property
    def results(self) -> list[int]:
        return [value for each in self.operands for value in each.writes]


class Graph:
    def __init__(self, site: Site, kept: Container[int] = (), *, renames_scalars: bool = False) -> None:
        """The compiler's moves and spills whose indices are `kept` stay, where the values would not fit."""
        self.site, self.nodes, self.scalars, self._count = site, list[Node](), set[int](), 0
        trip = site.trip
        self.named = site.fixed | _named_slots(site, kept) | SCALAR
        if renames_scalars:
            self.named &= ~BANKS[SGPRS].bits
        live_in, live_out = (site.live[index] & ~self.named for index in (trip.at, trip.out))
        self.at_entry = {place: self.new_value(place < SCALARS) for place in registers.members(live_in)}
        self._held = dict(self.at_entry)
        for piece in trip.pieces:
            if len(piece) > 1:
                self._add_region(piece)
            elif piece[0].instruction.unit not in (Unit.WAIT, Unit.NOP):
                self._add(piece, piece[0].origin in kept)
        self.at_exit = {place: self._held[place] for place in registers.members(live_out)}
        # By each value that differs from one trip to the next: what it is in the next.
        self.carried = {v: self._held[place] for place, v in self.at_entry.items() if self._held[place] != v}
        self.early: set[int] = set()  # those of them that early nodes hand on

    @property
    def invariants(self) -> list[int]:
        return [value for value in self.at_entry.values() if value not in self.carried]

    @property
    def starts(self) -> list[int]:
        """The values that a trip starts with."""
        return [*self.invariants, *self.carried]

    @property
    def lasting(self) -> set[int]:
        """The values that a trip ends with."""
        return {
            *self.invariants,
            *self.carried.values(),
            *(v for v in self.at_exit.values() if v not in self.early),
        }

    def new_value(self, is_scalar: bool = False) -> int:
        self._count += 1
        self.scalars.update([self._count - 1] if is_scalar else [])
        return self._count - 1

    def copy(self, value: int, origin: int | None, *, is_early: bool = False) -> Node:
        banks, result = SGPRS if value in self.scalars else EITHER, self.new_value(value in self.scalars)
        return Node(
            (), origin, [Operand(0, banks, (), (result,)), Operand(1, banks, (value,))], is_early=is_early
        )

    def reorder(self, origins: Sequence[int | None]) -> None:
        """The copies of one wide move share its origin. Each takes the first place that its source allows."""
        firsts = {origin: place for place, origin in reversed([*enumerate(origins)])}
        places, made = {}, dict[int, int]()
        for node in self.nodes:
            places[node] = max([firsts[node.origin], *(made.get(value, 0) for value in node.inputs)])
            made.update(dict.fromkeys(node.results, places[node]))
        self.nodes.sort(key=places.__getitem__)

    def _add(self, piece: Piece, is_kept: bool) -> None:
        [(each, origin, *_)] = piece
        pairs = locations.copied(each)
        if pairs and not any(self.named >> end & 1 for pair in pairs for end in pair):
            values = [self._held[source] for _, source in pairs]
            if is_kept:
                self.nodes += (copies := [self.copy(value, origin) for value in values])
                values = [copy.results[0] for copy in copies]
            self._held.update(zip((target for target, _ in pairs), values, strict=True))
            return
        node = Node(piece, origin, [], *self._named_effects(each))
        results: dict[int, int] = {}
        for place, bits in self._renamed(each):
            role, own = each.effects.roles[place : place + 1] or "r", [*registers.members(bits)]
            reads = () if role in "wM" else tuple(self._held[number] for number in own)
            writes = tuple(self.new_value(number < SCALARS) for number in own) if role in "wxkM" else ()
            results.update(zip(own, writes, strict=False))
            node.operands.append(Operand(place, _banks(each, place, self.site.fixed), reads, writes))
        self._held.update(results)
        self.nodes.append(node)

    def _add_region(self, piece: Piece) -> None:
        """What it writes may keep its old value, if that is live."""
        code, origin = [item.instruction for item in piece], piece[0].origin or 0
        live, written = self.site.live[origin], _union(each.writes for each in code)
        reads, writes = map(_union, zip(*map(self._named_effects, code), strict=True))
        node = Node(piece, origin, [], (reads | writes) & (live | SLOTS.bits), writes & ~EXEC.bits)
        for run in _runs(bits for each in code for _, bits in self._renamed(each)):
            own = [*registers.members(run)]
            held = [self._held[number] for number in registers.members(run & live)]
            olds = tuple(self._held[n] if live >> n & 1 else held[0] for n in own) if held else ()
            news = tuple(self.new_value(number < SCALARS) for number in own) if run & written else ()
            node.operands.append(Operand(own[0], bank_of(own[0]), olds, news))
            self._held.update(zip(own, news, strict=False))
        self.nodes.append(node)

    def _renamed(self, each: Instruction) -> Iterator[tuple[int, int]]:
        """The place and the registers of each operand that holds values."""
        for place, bits in enumerate(each.effects.named):
            if bits & ~self.named:
                is_partly_written = "cmpswap" in each.name and each.effects.roles == "x"
                if (
                    bits & self.named
                    or is_partly_written
                    or not registers.span(operands.bare(each.operands[place])[0])
                ):
                    raise Unschedulable(f"has `{each}`, whose registers cannot be renamed")
                yield place, bits

    def _named_effects(self, each: Instruction) -> tuple[int, int]:
        reads, writes = each.reads & self.named, each.writes & self.named
        if each.unit is not Unit.SCRATCH and not each.name.startswith("flat_"):
            return reads, writes
        if not self.site.has_slots:
            return reads | SLOTS.bits, writes | (SLOTS.bits if Trait.STORES in each.effects.traits else 0)
        slots = (locations.slots(each) or SLOTS).bits
        return (reads | slots, writes) if each.writes else (reads, slots)


def bank_of(register: int) -> str:
    return SGPRS if register < SCALARS else AGPRS if locations.is_agpr(register) else VGPRS


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def _runs(sets: Iterable[int]) -> list[int]:
    """Those that overlap are joined."""
    runs: list[int] = []
    for bits in sets:
        runs = [*(run for run in runs if not run & bits), _union(run for run in runs if run & bits) | bits]
    return runs


def _named_slots(site: Site, kept: Container[int]) -> int:
    """Those of the accesses that stay, with any others that are loaded or stored together with them."""
    if not site.has_slots:
        return SLOTS.bits
    spans, staying = [], 0
    for piece in site.trip.pieces:
        for each, origin, *_ in piece:
            if span := locations.slots(each):
                spans.append(span.bits)
                staying |= (
                    span.bits
                    if len(piece) > 1 or origin in kept or sum(each.effects.named) & site.fixed
                    else 0
                )
    return _union(run for run in _runs(spans) if run & staying)


def _banks(each: Instruction, place: int, fixed: int) -> str:
    own, traits = bank_of(next(registers.members(each.effects.named[place]))), each.effects.traits
    if own == SGPRS or (each.reads | each.writes) & fixed:
        return own
    if each.unit is Unit.MFMA:
        return EITHER if place < (3 if each.name in matrix.SPARSE else 4) else own
    if each.unit in (Unit.LDS, *VECTOR_MEMORY) and traits & Trait.ATOMIC in (Trait.LOADS, Trait.STORES):
        if Trait.TO_LDS in traits or "addtid" in each.name or each.name.startswith("image_"):
            return own
        is_first = Trait.LOADS in traits or "buffer" in each.name
        return EITHER if (place == 0) == is_first and (place < 2 or each.unit is Unit.LDS) else own
    return own
