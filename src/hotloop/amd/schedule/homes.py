"""Where values wait between uses when registers are short: in AGPRs, or in scratch if they are constant."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.locations import SLOTS
from hotloop.amd.schedule.graph import EITHER, SGPRS, VGPRS, Graph, Node, Operand, Values
from hotloop.amd.schedule.groups import Grouping
from hotloop.amd.schedule.trips import Item, Unschedulable

_WIDEST_RELOAD = 4


class Tenant(NamedTuple):
    """The values of one group of vector registers."""

    values: Values
    size: int
    is_constant: bool
    needs_vgprs: bool
    uses: int
    copies: int  # that it would take to keep it in AGPRs
    stay: float  # how many registers it holds on average


def tenants(graph: Graph, grouping: Grouping, order: Sequence[Node]) -> list[Tenant]:
    invariants, uses, copies = {*graph.invariants}, Counter[object](), Counter[object]()
    starts, stops = dict.fromkeys(graph.starts, 0), {}
    for place, node in enumerate(order):
        starts.update(dict.fromkeys(node.results, place))
        stops.update(dict.fromkeys(node.inputs, place))
        for each in node.operands:
            uses[group := grouping.group_of[each.values[0]]] += 1
            copies[group] += len(each.reads + each.writes) if each.banks == VGPRS else 0
    stops.update(dict.fromkeys(graph.lasting, len(order)))
    found = []
    for group in (group for group in grouping.groups if group.banks != SGPRS):
        values = tuple(value for offset in sorted(group.cells) for value in group.cells[offset])
        stay = sum(stops.get(value, starts[value]) - starts[value] for value in values) / len(order)
        is_constant, needs_vgprs = invariants.issuperset(values), group.banks == VGPRS
        found.append(
            Tenant(values, len(group.cells), is_constant, needs_vgprs, uses[group], copies[group], stay)
        )
    return found


class Homes:
    """It edits a graph, so that some values are fetched for each use."""

    def __init__(self, graph: Graph, first_free_slot: int) -> None:
        self._graph, self._next_slot = graph, first_free_slot
        self._places = {value: place for place, value in graph.at_entry.items()}
        used = {value for node in graph.nodes for value in node.inputs} | {*graph.carried.values()}
        idle = (
            value for value in graph.invariants if value not in used and self._places[value] >= SLOTS.first
        )
        self.slots = {value: self._places[value] for value in idle}  # of the values that stay in scratch

    def to_scratch(self, values: Values) -> None:
        first = self._places[values[0]]
        if first < SLOTS.first or [self._places[value] for value in values] != [
            *range(first, first + len(values))
        ]:
            first, self._next_slot = self._next_slot, self._next_slot + len(values)
            if self._next_slot > SLOTS.first + SLOTS.size:
                raise Unschedulable("needs more scratch than an instruction can reach")
        self.slots.update(zip(values, range(first, first + len(values)), strict=True))

    def fetch(self, in_agprs: Container[int]) -> None:
        """Adds the reloads of what is in scratch, and the copies to and from what may be in AGPRs."""
        graph, nodes = self._graph, list[Node]()
        for node in graph.nodes:
            back: list[Node] = []
            for index, each in enumerate(node.operands):
                reads, writes = [*each.reads], [*each.writes]
                moved = in_agprs if each.banks == VGPRS else ()
                nodes += self._fetched(reads, moved, node)
                for at, value in enumerate(each.writes):
                    if value in moved:
                        writes[at] = graph.new_value()
                        copy = [Operand(0, EITHER, (), (value,)), Operand(1, EITHER, (writes[at],))]
                        back.append(Node((), node.origin, copy, is_early=node.is_early))
                node.operands[index] = each._replace(reads=tuple(reads), writes=tuple(writes))
            nodes += [node, *back]
        graph.nodes = nodes

    def _fetched(self, values: list[int], in_agprs: Container[int], user: Node) -> Iterator[Node]:
        """The values are replaced by what these nodes make."""
        for at, value in enumerate(values):
            if value in self.slots:
                yield self._reload(values, at, user)
            elif value in in_agprs:
                yield (copy := self._graph.copy(value, user.origin, is_early=user.is_early))
                [values[at]] = copy.results

    def _reload(self, values: list[int], start: int, user: Node) -> Node:
        """Of as many as lie in a row."""
        first, size = self.slots[values[start]], 1
        while (
            size < _WIDEST_RELOAD
            and start % 2 == 0
            and self.slots.get([*values, -1][start + size]) == first + size
        ):
            size += 1
        values[start : start + size] = loaded = [self._graph.new_value() for _ in range(size)]
        suffix, target = (f"x{size}", f"v[0:{size - 1}]") if size > 1 else ("", "v0")
        reload = Instruction(
            f"scratch_load_dword{suffix}", f"{target}, off, off offset:{4 * (first - SLOTS.first)}"
        )
        return Node(
            (Item(reload),), user.origin, [Operand(0, EITHER, (), tuple(loaded))], is_early=user.is_early
        )
