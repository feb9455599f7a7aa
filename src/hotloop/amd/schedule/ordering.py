"""The order that memory, barriers and the locations that keep their names force on a loop's nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from hotloop.amd.isa import registers
from hotloop.amd.isa.instruction import MOST_IN_FLIGHT
from hotloop.amd.isa.opcodes import Counter, Trait, Unit
from hotloop.amd.schedule.graph import Node
from hotloop.amd.schedule.surroundings import Site
from hotloop.amd.schedule.trips import Item

_TRIPS_BACK = 8  # a wait for something older is kept as one for this

# By an access: the others that must have ended before it, each with how many trips ago it was issued.
Awaits = dict[int, dict[int, int]]


class _Access(NamedTuple):
    unit: Unit
    is_fence: bool  # other waves may be listening to it, or it has effects that are not known
    is_global: bool
    is_in_lds: bool
    stores: bool  # to global memory
    writes_lds: bool
    is_in_order: bool
    publishes: bool  # this and the next are of a barrier
    guards: bool


class Ordering:
    def __init__(self, site: Site, evaluate: Callable[[str], int]) -> None:
        items = site.trip.items
        self._accesses = {item.origin: access for item in items if (access := _access(item, site))}
        self.awaits: Awaits = {}
        for later, ended in _ended(items, evaluate):
            if second := self._accesses.get(later):
                needed = (n for n in ended if n in self._accesses and _needs_end(self._accesses[n], second))
                self.awaits[later] = {earlier: ended[earlier] for earlier in needed}

    def by_memory(self, nodes: Sequence[Node]) -> dict[Node, set[Node]]:
        """For each node, the earlier ones that it may not pass."""
        found: dict[Node, set[Node]] = {node: set() for node in nodes}
        seen: dict[_Access, list[Node]] = defaultdict(list)
        alike: dict[Hashable, Node] = {}
        for index, node in enumerate(nodes):
            if (each := node.instruction) and Trait.LOADS in each.effects.traits:
                # The proof tells two loads of the same address apart by their order.
                constants = filter(lambda text: not registers.span(text), each.operands)
                key = each.mnemonic, *each.effects.modifiers.items(), *constants, node.reads, *node.inputs
                found[node].update([alike[key]] if key in alike else [])
                alike[key] = node
            own = [self._accesses[item.origin] for item in node.items if item.origin in self._accesses]
            for access in own:
                found[node].update(*(others for other, others in seen.items() if _conflict(other, access)))
            for access in own:
                seen[access].append(node)
            if any(Trait.OPAQUE in item.instruction.effects.traits for item in node.items):
                found[node].update(nodes[:index])
                for later in nodes[index + 1 :]:
                    found[later].add(node)
        return found

    def constrain(self, nodes: Sequence[Node]) -> None:
        for node, earlier in self.by_memory(nodes).items():
            node.after |= earlier
        for place, touching in by_location(nodes).items():
            _order_uses(touching, 1 << place)


def by_location(nodes: Sequence[Node]) -> dict[int, list[Node]]:
    """For each location that keeps its name and is written, the nodes that read or write it."""
    written, found = 0, defaultdict(list)
    for node in nodes:
        written |= node.writes
    for node in nodes:
        for place in registers.members((node.reads | node.writes) & written):
            found[place].append(node)
    return found


def _order_uses(nodes: Sequence[Node], bit: int) -> None:
    """Writes that nothing reads, as of SCC by most scalar instructions, need no order among themselves."""
    writer: list[Node] = []
    readers: list[Node] = []
    dead: list[Node] = []
    for node, following in zip(nodes, [*nodes[1:], None], strict=True):
        node.after.update(writer)
        if not node.writes & bit:
            readers.append(node)
            continue
        node.after.update(readers)
        if following and not following.reads & bit and not node.reads & bit:
            dead.append(node)
        else:
            node.after.update(dead)
            writer, readers, dead = [node], [], []


def _access(item: Item, site: Site) -> _Access | None:
    each, traits = item.instruction, item.instruction.effects.traits
    is_fence = Trait.OPAQUE in traits or each.is_coherent or each.name.startswith("flat_")
    is_global, is_lds = (
        each.unit in (Unit.VMEM, Unit.SMEM),
        each.unit is Unit.LDS and bool(traits & Trait.ATOMIC),
    )
    is_private = each.unit is Unit.SCRATCH and not site.has_slots
    if not (is_fence or is_global or is_lds or is_private or each.unit is Unit.BARRIER):
        return None
    return _Access(
        unit=each.unit,
        is_fence=is_fence,
        is_global=is_global and item.origin not in site.constant,
        is_in_lds=is_lds or Trait.TO_LDS in traits,
        stores=is_global and Trait.STORES in traits,
        writes_lds=(is_lds and Trait.STORES in traits) or Trait.TO_LDS in traits,
        is_in_order=each.ends_in_order,
        publishes=item.origin in site.publishing,
        guards=item.origin in site.guarding,
    )


@cache
def _conflict(first: _Access, second: _Access) -> bool:
    """Whether the two must keep their order."""
    pair = first, second
    if (
        first.is_fence
        or second.is_fence
        or (first.publishes and second.is_global)
        or (first.is_global and second.guards)
    ):
        return True
    if Unit.BARRIER in (first.unit, second.unit):
        return all(each.unit is Unit.BARRIER or each.is_in_lds or each.stores for each in pair)
    in_lds = first.is_in_lds and second.is_in_lds and (first.writes_lds or second.writes_lds)
    return in_lds or (first.is_global and second.is_global and (first.stores or second.stores))


@cache
def _needs_end(first: _Access, second: _Access) -> bool:
    """Accesses that go the same way to memory stay in order without a wait."""
    is_one_way = first.unit is second.unit and first.is_in_order and not (first.is_fence or second.is_fence)
    return _conflict(first, second) and not is_one_way


def _ended(items: Sequence[Item], evaluate: Callable[[str], int]) -> Iterator[tuple[int, dict[int, int]]]:
    """For each instruction of the old loop: the others that have ended, each with the fewest trips ago.

    It takes every branch's instructions to run, and so finds all that any path has waited for.
    """
    queues: dict[Counter, list[tuple[int, int]]] = {counter: [] for counter in Counter}
    relevant = [
        (each, origin, each.waits(evaluate))
        for each, origin, *_ in items
        if origin is not None and each.unit not in (Unit.VALU, Unit.MFMA)
    ]
    awaited = {counter for *_, waits in relevant for counter in waits}
    latest = {origin: 0 for each, origin, _ in relevant if awaited.intersection(each.counters)}
    for trip in range(_TRIPS_BACK + 1):
        for each, origin, waits in relevant:
            for counter, count in waits.items():
                queue = queues[counter]
                done = queue[: max(len(queue) - count, 0)]
                queues[counter] = queue[len(done) :]
                latest.update(done)
            if trip == _TRIPS_BACK:
                yield origin, {other: trip - when for other, when in latest.items()}
            for counter in each.counters:
                queues[counter].append((origin, trip))
                if len(queues[counter]) > MOST_IN_FLIGHT[counter]:
                    latest.update([queues[counter].pop(0)])
