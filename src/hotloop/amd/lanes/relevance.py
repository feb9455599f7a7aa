"""The part of a kernel that decides where it accesses LDS. Nothing else has to be followed."""

from __future__ import annotations

from functools import cached_property, reduce

import rustworkx

from hotloop.amd.analysis.routes import Routes
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Unit
from hotloop.amd.isa.registers import EXEC, SCALAR
from hotloop.amd.lanes.accesses import Accesses
from hotloop.amd.lanes.slices import Effect, sliced
from hotloop.amd.lanes.spills import Spills
from hotloop.amd.lanes.variants import Effort
from hotloop.base import flow


class Relevance:
    def __init__(self, routes: Routes, accesses: Accesses, spills: Spills, effort: Effort) -> None:
        self._routes = routes
        blocks = routes.blocks
        self._has_barrier = [any(each.unit is Unit.BARRIER for each in block.code) for block in blocks]
        uses = {
            e.address: 1 << accesses.address_register(e)
            for b in blocks
            for e in b.code
            if accesses.touches_lds(e)
        }
        busy = (
            n for n, b in enumerate(blocks) if self._has_barrier[n] or any(e.address in uses for e in b.code)
        )
        self.blocks = set(
            flow.reachable(busy if uses else (), routes.predecessors.__getitem__)
        )  # past these, a wave is done
        self._decides: dict[int, bool] = {}
        effects = {
            number: [Effect(each, spills.reads(each), spills.writes(each)) for each in blocks[number].code]
            for number in self.blocks
        }
        has_masks = any(writes & EXEC.bits for own in effects.values() for *_, writes in own)
        overwritten = SCALAR if has_masks and effort.keeps_inactive_lanes else -1

        def wanted(each: Instruction) -> int:
            if each.opcode.flow is Flow.BRANCH or each.address in effort.with_data:
                return each.reads
            return uses.get(each.address, 0)

        self.for_addresses, _ = sliced(
            routes.predecessors, effects, lambda each: uses.get(each.address, 0), overwritten
        )
        self.live, self.followed = sliced(routes.predecessors, effects, wanted, overwritten)
        # By its address, what each other instruction writes of the registers that are followed elsewhere.
        # Their old values must go, or a later write to some lanes would keep them in the other lanes.
        every = [(e.address, writes, n) for n, own in effects.items() for e, _, writes in own]
        held = reduce(int.__or__, (writes for at, writes, n in every if at in self.followed[n]), 0)
        held &= overwritten & ~SCALAR if has_masks else 0
        self.outdates = {at: writes & held for at, writes, _ in every if writes & held}

    @cached_property
    def rejoins(self) -> dict[int, int]:
        """For each block, the nearest one that every wave comes to afterwards, unless it is done by then."""
        blocks, end = self._routes.blocks, len(self._routes.blocks)
        graph: rustworkx.PyDiGraph[None, None] = rustworkx.PyDiGraph()
        graph.add_nodes_from([None] * (end + 1))
        for number in self.blocks:
            onwards = [to for to in blocks[number].successors if to in self.blocks]
            graph.add_edges_from_no_data([(to, number) for to in onwards])
        graph.add_edges_from_no_data([(end, number) for number in self.blocks if not graph.in_degree(number)])
        reached = rustworkx.descendants(graph, end)
        # A last loop leads to nothing that matters. Its latest way out stands for its end.
        for number in sorted(self.blocks, key=lambda n: (self.blocks.issuperset(blocks[n].successors), -n)):
            if number not in reached:
                graph.add_edge(end, number, None)
                reached |= rustworkx.descendants(graph, number)
        nearest = rustworkx.immediate_dominators(graph, end)
        return {number: to for number, to in nearest.items() if to != end}

    def is_bound_for(self, start: int, block: int) -> bool:
        at = self.rejoins.get(start)
        while at not in (block, None):
            at = self.rejoins.get(at)
        return at == block

    def decides_barriers(self, block: int) -> bool:
        """Whether the way that a wave takes out of a block can change how many barriers it passes."""
        if block not in self._decides:
            blocks, end = self._routes.blocks, self.rejoins.get(block)
            between = flow.reachable(
                blocks[block].successors, lambda n: () if n == end else blocks[n].successors
            )
            ends = not self.blocks.issuperset(blocks[block].successors)
            self._decides[block] = ends or any(self._has_barrier[n] for n in between if n != end)
        return self._decides[block]
