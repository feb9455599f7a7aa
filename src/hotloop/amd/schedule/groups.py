"""Which values must lie side by side or in the same register, and the copies that this takes.

A group is a run of registers that is placed as a whole. Each of its cells holds values one after another.
Two groups are joined only if no cell then has two values that are live at once in the compiler's own order,
so that order is always a valid start.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from hotloop.amd.isa import matrix
from hotloop.amd.isa.opcodes import Unit
from hotloop.amd.schedule.graph import EITHER, SGPRS, VGPRS, Graph, Node, Values
from hotloop.amd.schedule.trips import Unschedulable

WIDEST = 32
_EARLY, _JUST_BEFORE = 0.1, 0.5  # of the time between two nodes
_FOREVER = float("inf")


@dataclass(eq=False)
class Group:
    cells: dict[int, list[int]]  # by their offsets
    banks: str = EITHER
    alignment: tuple[int, int] = (1, 0)  # a divisor of the register at some offset, and that offset
    places: dict[int, int] = field(default_factory=dict)  # the offset of each value


class Grouping:
    """It adds the copies that it needs to the graph, and orders the nodes that share a register."""

    def __init__(self, graph: Graph, *, is_buffered: bool = False) -> None:
        self._graph, self.group_of = graph, dict[int, Group]()
        self._times = {node: float(index) for index, node in enumerate(graph.nodes)}
        self._lives: dict[int, list[float]] = {}  # from and to
        for value in graph.starts:
            self._define((value,), -1)
        for node in graph.nodes:
            self._note(node)
        for value in graph.invariants:
            self._lives[value][1] = _FOREVER
        closing = self._closing_copies()
        for node in [*graph.nodes]:
            self._tie(node)
        uses = [(n, i) for n in graph.nodes for i, each in enumerate(n.operands) if len(each.reads) > 1]
        for node, index in sorted(uses, key=lambda use: -len(use[0].operands[use[1]].reads)):
            self._line_up(node, index)
        for node in graph.nodes:
            self._accumulate_in_place(node)
        self._starts = {*graph.starts}
        self._read_late = {value for node in graph.nodes if not node.is_early for value in node.inputs}
        loaded = {v for node in graph.nodes if node.is_early and node.unit is Unit.VMEM for v in node.results}
        for start, copy in closing.items():
            if not (is_buffered and copy.inputs[0] in loaded):
                self._drop_if_needless(start, copy)
        graph.nodes.sort(key=self._times.__getitem__)
        self.groups = [*dict.fromkeys(self.group_of.values())]
        self._restrict_banks()
        self._order_cells()

    def cell(self, value: int) -> tuple[Group, int]:
        return self.group_of[value], self.group_of[value].places[value]

    def _define(self, values: Values, time: float) -> None:
        group = Group({n: [value] for n, value in enumerate(values)}, alignment=(self._divisor(values), 0))
        for offset, value in enumerate(values):
            self.group_of[value], self._lives[value], group.places[value] = group, [time, time], offset

    def _divisor(self, values: Values) -> int:
        return 1 if len(values) == 1 else 4 if len(values) > 2 and values[0] in self._graph.scalars else 2

    def _note(self, node: Node) -> None:
        time = self._times[node]
        # A tied result may be written before the other sources are read.
        lingers = not node.overwrites_sources and any(each.reads and each.writes for each in node.operands)
        for each in node.operands:
            for value in each.reads:
                until = time + _EARLY if lingers and not each.writes else time
                self._lives[value][1] = max(self._lives[value][1], until)
            if each.writes:
                self._define(each.writes, time if node.overwrites_sources or each.reads else time - _EARLY)
                for value in each.writes:
                    self._lives[value][1] = time + _EARLY

    def _copy(self, value: int, time: float, until: float, is_early: bool) -> tuple[int, Node]:
        self._graph.nodes.append(node := self._graph.copy(value, None, is_early=is_early))
        [copy] = node.results
        self._times[node] = time
        self._note(node)
        self._lives[copy][1] = until
        return copy, node

    def _closing_copies(self) -> dict[int, Node]:
        """At first a copy at the end of the trip gives each carried register its next value."""
        graph, closing = self._graph, {}
        needed = [(last, start in graph.early) for start, last in graph.carried.items()]
        # What an early node hands on is still in place when the late ones have run for the last time.
        leaving = {place: value for place, value in graph.at_exit.items() if value not in graph.early}
        saved = {
            (value, is_early): self._copy(value, len(self._times), len(self._times), is_early)[0]
            for value, is_early in dict.fromkeys([*needed, *((value, False) for value in leaving.values())])
            if value in graph.carried
        }
        renamed: dict[int, int] = {}
        for start, last in graph.carried.items():
            is_early = start in graph.early
            source = saved.get((last, is_early), last)
            graph.carried[start], closing[start] = self._copy(source, len(self._times), _FOREVER, is_early)
            renamed.update([] if is_early else [(last, graph.carried[start])])
            self._join([(start, 0), (graph.carried[start], 0)])
        for place, value in leaving.items():
            graph.at_exit[place] = renamed.get(value, saved.get((value, False), value))
            self._lives[graph.at_exit[place]][1] = _FOREVER
        return closing

    def _drop_if_needless(self, start: int, copy: Node) -> None:
        graph, (result,), (source,) = self._graph, copy.operands[0].writes, copy.operands[1].reads
        group, life = self.group_of[result], self._lives[source]
        # A scalar copy is cheap, and lets the early nodes run ahead of all that reads the old value.
        is_cheap = start in graph.early and start in graph.scalars and start in self._read_late
        if is_cheap or source in self._starts or source in graph.carried.values():
            return
        cell, until = group.cells[group.places[result]], life[1]
        cell.remove(result)
        life[1] = _FOREVER
        if not self._join([(start, 0), (source, 0)]):
            cell.append(result)
            life[1] = until
            return
        graph.nodes.remove(copy)
        del self.group_of[start].places[result], self.group_of[result]
        graph.carried[start] = source
        graph.at_exit.update({place: source for place, value in graph.at_exit.items() if value == result})

    def _tie(self, node: Node) -> None:
        for index, each in enumerate(node.operands):
            if each.reads and each.writes:
                reads = []
                for source, result in zip(each.reads, each.writes, strict=True):
                    if not self._join([(result, 0), (source, 0)]):
                        source = self._fresh(source, node)
                        if not self._join([(result, 0), (source, 0)]):
                            raise Unschedulable("has tied operands that cannot be placed")
                    reads.append(source)
                node.operands[index] = each._replace(reads=tuple(reads))

    def _fresh(self, value: int, user: Node) -> int:
        return self._copy(value, self._times[user] - _JUST_BEFORE, self._times[user], user.is_early)[0]

    def _line_up(self, node: Node, index: int) -> None:
        """What does not fit beside the first value is copied, and if that does not help, all is."""
        values = node.operands[index].reads
        divisor = self._divisor(values)
        if self._join([*zip(values, range(len(values)), strict=True)], divisor):
            return
        for kept in range(len(values)):
            if self._join([(values[kept], kept), *self._spares(values, kept, node)], divisor, is_trial=True):
                break
        else:
            kept = -1
        lined = [value if n == kept else self._fresh(value, node) for n, value in enumerate(values)]
        self._join([*zip(lined, range(len(lined)), strict=True)], divisor)
        node.operands[index] = node.operands[index]._replace(reads=tuple(lined))

    def _spares(self, values: Values, kept: int, user: Node) -> list[tuple[int, int]]:
        """Stand-ins for copies, to try a join with."""
        spares = [(-1 - n, n) for n in range(len(values)) if n != kept]
        for spare, _ in spares:
            self._lives[spare] = [self._times[user] - _JUST_BEFORE, self._times[user]]
        return spares

    def _accumulate_in_place(self, node: Node) -> None:
        if node.unit is not Unit.MFMA or not node.instruction or node.instruction.name in matrix.SPARSE:
            return
        result, addend = node.operands[0].writes, next((e.reads for e in node.operands if e.place == 3), ())
        factors = {value for each in node.operands if each.place not in (0, 3) for value in each.reads}
        if addend and factors.isdisjoint(addend):
            for value in result:
                self._lives[value][0] += _EARLY
            if not self._join([(addend[0], 0), (result[0], 0)]):
                for value in result:
                    self._lives[value][0] -= _EARLY

    def _join(self, wanted: Sequence[tuple[int, int]], divisor: int = 1, *, is_trial: bool = False) -> bool:
        """Puts values at offsets in one group, if that can be. `divisor` is for the register at offset 0."""
        shifts: dict[Group, int] = {}
        for value, offset in wanted:
            group = self.group_of.get(value) or Group({0: [value]}, places={value: 0})
            if shifts.setdefault(group, offset - group.places[value]) != offset - group.places[value]:
                return False
        alignments = [
            (divisor, 0),
            *((g.alignment[0], g.alignment[1] + shift) for g, shift in shifts.items()),
        ]
        alignment = max(alignments)
        cells: dict[int, list[int]] = defaultdict(list)
        for group, shift in shifts.items():
            for offset, values in group.cells.items():
                cells[offset + shift] += values
        if any((at - alignment[1]) % own for own, at in alignments) or max(cells) - min(cells) >= WIDEST:
            return False
        for values in cells.values() if len(shifts) > 1 else ():
            lives = sorted(self._lives[value] for value in values)
            if any(first[1] > second[0] for first, second in pairwise(lives)):
                return False
        if not is_trial:
            places = {value: offset for offset, values in cells.items() for value in values}
            places |= {v: offset + shift for g, shift in shifts.items() for v, offset in g.places.items()}
            joined = Group(dict(cells), alignment=alignment, places=places)
            self.group_of.update(dict.fromkeys(places, joined))
        return True

    def _restrict_banks(self) -> None:
        """An MFMA's addend shares the bank of its result, and so do the two words of a store to LDS."""
        for value in self._graph.scalars & self.group_of.keys():
            self.group_of[value].banks = SGPRS
        for node in self._graph.nodes:
            places = (0, 3) if node.unit is Unit.MFMA else (1, 2) if node.unit is Unit.LDS else ()
            paired = [each for each in node.operands if each.place in places and each.banks == EITHER]
            is_split = len({self.group_of[each.values[0]] for each in paired}) > 1
            for each in node.operands:
                group, banks = self.group_of[each.values[0]], each.banks
                banks = VGPRS if is_split and each in paired else banks
                group.banks = "".join(bank for bank in group.banks if bank in banks)
                if not group.banks:
                    raise Unschedulable("has a value that is needed in both banks")

    def _order_cells(self) -> None:
        makers, users = {}, defaultdict(list)
        for node in self._graph.nodes:
            for each in node.operands:
                makers.update(dict.fromkeys(each.writes, node))
                for value in each.reads:
                    users[value].append(node)
        leaving = self._graph.early.intersection(self._graph.at_exit.values())
        for values in (cell for group in self.groups for cell in group.cells.values()):
            values.sort(key=self._lives.__getitem__)
            if values[0] in leaving and not all(makers[value].is_early for value in values[1:]):
                raise Unschedulable("overwrites a value that it must leave behind")
            for old, new in pairwise(values):
                makers[new].after.update({*users[old], *filter(None, [makers.get(old)])} - {makers[new]})
