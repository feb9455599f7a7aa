"""Reordering a block's instructions until its live values fit the register file.

LLVM's scheduler runs afterwards, and falls back on this order where its own would spill more.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from hotloop.analysis.liveness import Liveness
from hotloop.formats import mir
from hotloop.targets import machine_opcodes as opcodes

_REACHES = (0, 4, 12, 40)


class Scheduler:
    """Finds orders for one function, and keeps its dependence graphs from one limit to the next."""

    def __init__(self, function: mir.Function) -> None:
        self.function = function

    def orders(self, limit: int) -> dict[int, tuple[int, ...]]:
        """For each block with more than `limit` vector registers live, its instructions' old positions."""
        orders: dict[int, list[int]] = {}
        for region in self._regions:
            if region.peak > limit:
                order = orders.setdefault(region.block.number, list(range(len(region.block.instructions))))
                order[region.start : region.stop] = [region.start + i for i in region.graph.best_order(limit)]
        return {number: tuple(order) for number, order in orders.items() if order != sorted(order)}

    @cached_property
    def _regions(self) -> list[_Region]:
        liveness = Liveness(self.function)
        regions = []
        for block in self.function.blocks:
            live = [live for _, live in liveness.after_each(block)][::-1]
            boundaries = [i for i, instruction in enumerate(block.instructions) if _is_boundary(instruction)]
            for before, stop in pairwise([-1, *boundaries, len(live)]):
                if stop - before > 2:
                    peak = max(parts.bit_count() for parts in live[before + 1 : stop])
                    regions.append(
                        _Region(self.function, liveness, block, before + 1, stop, live[stop - 1], peak)
                    )
        return regions


@dataclass
class _Region:
    """A run of instructions that may be reordered among themselves."""

    function: mir.Function
    liveness: Liveness
    block: mir.Block
    start: int
    stop: int
    live_out: int
    peak: int

    @cached_property
    def graph(self) -> _Graph:
        return _Graph(
            self.function, self.block.instructions[self.start : self.stop], self.liveness, self.live_out
        )


def _is_boundary(instruction: mir.Instruction) -> bool:
    known = opcodes.is_computation(instruction.opcode) or opcodes.is_ordered_memory_op(instruction.opcode)
    return (
        not known
        or instruction.writes_exec
        or any(name not in ("$scc", "$vcc") for name in instruction.physical_registers(written=True))
    )


@dataclass(slots=True)
class _Node:
    predecessors: set[int] = field(default_factory=set)
    successors: list[int] = field(default_factory=list)
    reads: list[int] = field(default_factory=list)  # values
    writes: list[int] = field(default_factory=list)
    width: int = 0  # of the values that it defines
    is_load: bool = False
    defines_scalar: bool = False


class _Graph:
    """The dependences of a straight run of instructions, and the values that flow along them."""

    def __init__(
        self, function: mir.Function, region: Sequence[mir.Instruction], liveness: Liveness, live_out: int
    ) -> None:
        self.nodes = [
            _Node(
                is_load=i.is_plain_load,
                defines_scalar=any(i.is_def(at) and function.is_scalar(o.number) for at, o in i.registers()),
            )
            for i in region
        ]
        self._add_dependences(function, region)

        # A value is a set of register parts with the same definition and the same readers.
        self.widths: list[int] = []
        self.readers: list[tuple[int, ...]] = []
        self.base = 0  # live on entry
        end = len(region)
        pending: dict[tuple[int, ...], int] = {(end,): live_out}
        for index in reversed(range(end)):
            reads, writes = liveness.effect(region[index])
            for readers, parts in list(pending.items()):
                if parts & writes:
                    self.nodes[index].writes.append(len(self.widths))
                    self.nodes[index].width += self._add_value(readers, parts & writes)
                    parts &= ~writes
                if parts & reads:
                    pending[index, *readers] = parts & reads
                    parts, reads = parts & ~reads, reads & ~parts
                if parts:
                    pending[readers] = parts
                else:
                    del pending[readers]
            if reads:
                pending[index,] = reads
        self.base = sum(self._add_value(readers, parts) for readers, parts in pending.items())

    def _add_value(self, readers: tuple[int, ...], parts: int) -> int:
        for reader in readers:
            if reader < len(self.nodes):
                self.nodes[reader].reads.append(len(self.widths))
        self.widths.append(parts.bit_count())
        self.readers.append(readers)
        return parts.bit_count()

    def _add_dependences(self, function: mir.Function, region: Sequence[mir.Instruction]) -> None:
        last_write: dict[object, int] = {}
        reads_since: dict[object, list[int]] = defaultdict(list)
        for index, (node, instruction) in enumerate(zip(self.nodes, region, strict=True)):
            reads, writes = _resources(function, instruction)
            node.predecessors.update(last_write[place] for place in reads | writes if place in last_write)
            for place in reads:
                reads_since[place].append(index)
            for place in writes:
                node.predecessors.update(reads_since.pop(place, ()))
                last_write[place] = index
            node.predecessors.discard(index)
            for predecessor in node.predecessors:
                self.nodes[predecessor].successors.append(index)

    def pressures(self, order: Sequence[int]) -> list[int]:
        """What is live after each instruction of an order."""
        waiting = [len(readers) for readers in self.readers]
        pressure, result = self.base, []
        for index in order:
            pressure += self.nodes[index].width
            for value in self.nodes[index].reads:
                waiting[value] -= 1
                pressure -= 0 if waiting[value] else self.widths[value]
            result.append(pressure)
        return result

    def best_order(self, limit: int) -> list[int]:
        order, _ = min(self._orders, key=lambda option: sum(max(0, p - limit) ** 2 for p in option[1]))
        return self._hoist_loads(list(order), limit)

    @cached_property
    def _orders(self) -> list[tuple[list[int], list[int]]]:
        orders = [list(range(len(self.nodes))), *(self._on_demand(reach) for reach in _REACHES)]
        return [(order, self.pressures(order)) for order in orders]

    def _on_demand(self, reach: int) -> list[int]:
        """Start a value only when something needs it, and end values as soon as possible.

        After a load come those of its readers that were within `reach` instructions of its first reader.
        """
        nodes = self.nodes
        blocked = [len(node.predecessors) for node in nodes]
        waiting = [len(readers) for readers in self.readers]
        placed = [False] * len(nodes)
        order: list[int] = []

        def is_free(index: int) -> bool:
            """Whether an instruction is ready, and ends as many registers as it starts."""
            if index == len(nodes) or placed[index] or blocked[index] or nodes[index].defines_scalar:
                return False
            ended = sum(self.widths[value] for value in nodes[index].reads if waiting[value] == 1)
            return bool(nodes[index].reads) and nodes[index].width <= ended

        def place(index: int) -> None:
            woken = [index]
            while woken:
                other = heapq.heappop(woken)
                if (other == index and not placed[index]) or is_free(other):
                    placed[other] = True
                    order.append(other)
                    for successor in nodes[other].successors:
                        blocked[successor] -= 1
                        heapq.heappush(woken, successor)
                    for value in nodes[other].reads:
                        waiting[value] -= 1
                        for reader in self.readers[value] if waiting[value] == 1 else ():
                            heapq.heappush(woken, reader)

        original = [self.base, *self.pressures(range(len(nodes)))]
        lazy = [
            node.is_load
            or node.defines_scalar
            or not node.reads
            or (node.width == 1 and original[i + 1] > original[i])
            for i, node in enumerate(nodes)
        ]
        stack = sorted(range(len(nodes)), key=lambda index: (lazy[index], index), reverse=True)
        while stack:
            index = stack[-1]
            if placed[index]:
                stack.pop()
            elif blocked[index]:
                stack.append(
                    min((p for p in nodes[index].predecessors if not placed[p]), key=lambda p: (lazy[p], p))
                )
            else:
                place(stack.pop())
                if nodes[index].is_load:
                    readers = sorted(
                        {r for v in nodes[index].writes for r in self.readers[v] if r < len(nodes)}
                    )
                    stack += [
                        reader
                        for reader in reversed(readers)
                        if reader - readers[0] < reach and nodes[reader].width
                    ]
        return order

    def _hoist_loads(self, order: list[int], limit: int) -> list[int]:
        """Move each load back towards where it was, for as long as there are registers to spare."""
        pressures = self.pressures(order)
        for index in [index for index in order if self.nodes[index].is_load]:
            node = self.nodes[index]
            old = new = order.index(index)
            while (
                new > 1
                and order[new - 1] not in node.predecessors
                and order[new - 1] > index
                and max(pressures[new - 2 : new]) + node.width <= limit
            ):
                new -= 1
            if new < old:
                order.insert(new, order.pop(old))
                pressures[new : old + 1] = [pressure + node.width for pressure in pressures[new - 1 : old]]
        return order


def _resources(function: mir.Function, instruction: mir.Instruction) -> tuple[set[object], set[object]]:
    """What an instruction reads and writes: register parts, scalar state and memory."""
    reads: set[object] = set()
    writes: set[object] = set()
    for position, operand in instruction.registers():
        is_def = instruction.is_def(position)
        kind = function.vector_class(operand.number)
        width = kind.width if kind else 1
        # An `undef` definition must stay the first of those that build a register up.
        whole = not kind or (is_def and operand.is_undef)
        parts = mir.subregister_parts("" if whole else operand.subregister, width) or range(width)
        (writes if is_def or "killed" in operand.flags else reads).update(
            (operand.number, part) for part in parts
        )
    # Readers of these keep their order too, since the last one carries a `killed` flag.
    writes.update(name[:4] for name in instruction.physical_registers() if name.startswith(("$scc", "$vcc")))
    if instruction.memory or not opcodes.is_computation(instruction.opcode):
        (reads if instruction.is_plain_load else writes).add("memory")
    return reads, writes
