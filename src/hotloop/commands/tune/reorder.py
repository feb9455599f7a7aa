"""Reordering a block's instructions until its live values fit the register file.

LLVM's scheduler runs afterwards, and falls back on this order where its own would spill more.
"""

from __future__ import annotations

import heapq
from collections.abc import Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from hotloop.amd.isa.processors import BANK_SIZE
from hotloop.llvm.mir import machine_opcodes as opcodes
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.dependences import Graph, is_boundary
from hotloop.llvm.mir.liveness import Liveness

# For each order that is tried: how far from a load's first reader its other readers still follow at once.
_REACHES = (0, 12, 40)


class Scheduler:
    """Finds orders for one function, and keeps its work from one limit to the next.

    `flexible` are the registers that can live in AGPRs at no cost. All others compete for the VGPRs,
    which matters in the `looped` blocks: elsewhere, a move to a spare AGPR is cheap.
    """

    def __init__(self, function: mir.Function, flexible: Set[int], looped: Set[int], budget: int) -> None:
        self.function = function
        self.flexible = flexible
        self.looped = looped
        self.budget = budget

    @cached_property
    def _regions(self) -> list[_Region]:
        liveness = Liveness(self.function)
        needs_vgprs = ~liveness.set_of(self.flexible)
        regions = []
        for block in self.function.blocks:
            live = liveness.after_each(block)
            bound = needs_vgprs if block.number in self.looped else 0
            boundaries = [i for i, instruction in enumerate(block.instructions) if is_boundary(instruction)]
            for before, stop in pairwise([-1, *boundaries, len(live)]):
                if stop - before > 2:
                    regions.append(
                        _Region(self.function, liveness, block, before + 1, live[before + 1 : stop], bound)
                    )
        return regions

    def orders(self, limit: int) -> dict[int, tuple[int, ...]]:
        """For each block with more than `limit` vector registers live, its instructions' old positions."""
        limits = limit, limit * min(BANK_SIZE, self.budget) // self.budget
        orders: dict[int, list[int]] = {}
        for region in self._regions:
            if region.peaks[0] > limits[0] or region.peaks[1] > limits[1]:
                order = orders.setdefault(region.block.number, list(range(len(region.block.instructions))))
                order[region.start : region.start + len(region.live)] = [
                    region.start + i for i in region.best_order(*limits)
                ]
        return {number: tuple(order) for number, order in orders.items() if order != sorted(order)}


@dataclass
class _Region:
    """A run of instructions that may be reordered among themselves."""

    function: mir.Function
    liveness: Liveness
    block: mir.Block
    start: int
    live: Sequence[int]  # after each instruction
    bound: int  # the set of register parts that need VGPRs

    @cached_property
    def peaks(self) -> tuple[int, int]:
        return max(map(int.bit_count, self.live)), max(
            (parts & self.bound).bit_count() for parts in self.live
        )

    @cached_property
    def graph(self) -> Graph:
        instructions = self.block.instructions[self.start : self.start + len(self.live)]
        return Graph(self.function, instructions, self.liveness, self.live[-1])

    @cached_property
    def widths(self) -> tuple[list[int], list[int]]:
        """Of each value: in all, and in VGPRs."""
        parts = [value.parts for value in self.graph.values]
        return [p.bit_count() for p in parts], [(p & self.bound).bit_count() for p in parts]

    @cached_property
    def candidates(self) -> list[tuple[list[int], list[int], list[int]]]:
        """Orders, each with its pressure in all and in VGPRs."""
        graph, (everything, vgprs) = self.graph, self.widths
        as_written = list(range(len(graph.nodes)))
        pressures = [0, *graph.pressures(as_written, everything)]
        lazy = [
            node.is_load
            or node.defines_scalar
            or not node.reads
            or pressures[i + 1] - pressures[i] == 1
            or opcodes.is_address_arithmetic(instruction.opcode)
            for i, (node, instruction) in enumerate(
                zip(graph.nodes, self.block.instructions[self.start :], strict=False)
            )
        ]
        orders = [as_written, *(_on_demand(graph, everything, lazy, reach) for reach in _REACHES)]
        return [
            (order, graph.pressures(order, everything), graph.pressures(order, vgprs)) for order in orders
        ]

    def best_order(self, limit: int, vgpr_limit: int) -> list[int]:
        def excess(pressures: Sequence[int], most: int) -> int:
            return sum((pressure - most) ** 2 for pressure in pressures if pressure > most)

        order, pressures, _ = min(
            self.candidates, key=lambda c: excess(c[1], limit) + excess(c[2], vgpr_limit)
        )
        return _hoist_loads(self.graph, self.widths[0], list(order), list(pressures), limit)


def _on_demand(graph: Graph, widths: Sequence[int], lazy: Sequence[bool], reach: int) -> list[int]:
    """Keep the written order, but place a `lazy` instruction only when another needs it, and place at once
    whatever ends as many registers as it starts.
    """
    nodes, values = graph.nodes, graph.values
    blocked = [len(node.predecessors) for node in nodes]
    waiting = [len(value.readers) + value.outlives for value in values]
    started = [sum(widths[value] for value in node.writes) for node in nodes]
    placed = [False] * len(nodes)
    order: list[int] = []

    def is_free(index: int) -> bool:
        node = nodes[index]
        if placed[index] or blocked[index] or node.defines_scalar or not node.reads or node.is_load:
            return False
        return started[index] <= sum(widths[value] for value in node.reads if waiting[value] == 1)

    def place(index: int) -> list[int]:
        """Returns the instructions that this may have made free."""
        placed[index] = True
        order.append(index)
        woken = []
        for successor in nodes[index].successors:
            blocked[successor] -= 1
            if not blocked[successor]:
                woken.append(successor)
        for value in nodes[index].reads:
            waiting[value] -= 1
            if waiting[value] == 1:
                woken += values[value].readers
        return woken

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
            woken = sorted(place(stack.pop()))
            while woken:
                if is_free(other := heapq.heappop(woken)):
                    for further in place(other):
                        heapq.heappush(woken, further)
            if nodes[index].is_load:
                readers = sorted(
                    {reader for value in nodes[index].writes for reader in values[value].readers}
                )
                stack += [r for r in reversed(readers) if r - readers[0] < reach and nodes[r].writes]
    return order


def _hoist_loads(
    graph: Graph,
    widths: Sequence[int],
    order: list[int],
    pressures: list[int],
    limit: int,
) -> list[int]:
    """To hide its latency, move each load back towards where it was written, while registers are spare."""
    for index in [index for index in order if graph.nodes[index].is_load]:
        node = graph.nodes[index]
        width = sum(widths[value] for value in node.writes)
        old = new = order.index(index)
        while (
            new > 1
            and order[new - 1] > index
            and order[new - 1] not in node.predecessors
            and max(pressures[new - 2 : new]) + width <= limit
        ):
            new -= 1
        if new < old:
            order.insert(new, order.pop(old))
            pressures[new : old + 1] = [pressure + width for pressure in pressures[new - 1 : old]]
    return order
