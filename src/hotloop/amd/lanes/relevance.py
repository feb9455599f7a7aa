"""The part of a kernel that decides where it accesses LDS. Nothing else has to be followed."""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import cached_property

import rustworkx

from hotloop.amd.analysis.routes import Routes
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Unit
from hotloop.amd.isa.registers import EXEC, SCALAR
from hotloop.amd.lanes.accesses import Accesses
from hotloop.amd.lanes.spills import Spills
from hotloop.base import flow


class Relevance:
    def __init__(self, routes: Routes, accesses: Accesses, spills: Spills, with_data: Container[int]) -> None:
        """`with_data` has the addresses of the instructions whose data is wanted too."""
        self._routes, self._spills = routes, spills
        blocks = routes.blocks
        self.has_barrier = [any(each.unit is Unit.BARRIER for each in block.code) for block in blocks]
        uses = {e.address: 1 << accesses.address_register(e) for b in blocks for e in b.code if accesses.touches_lds(e)}
        busy = (n for n, b in enumerate(blocks) if self.has_barrier[n] or any(e.address in uses for e in b.code))
        self.blocks = set(flow.reachable(busy, routes.predecessors.__getitem__))  # past these, a wave is done
        self._effects = {number: self._effects_of(number, narrowed) for number, narrowed in self._narrowed().items()}

        def wanted(each: Instruction) -> int:
            if each.opcode.flow is Flow.BRANCH or each.address in with_data:
                return each.reads
            return uses.get(each.address, 0)

        # For each block: the registers that are live at its start, and the instructions to follow.
        self.for_addresses, _ = self._slice(lambda each: uses.get(each.address, 0))
        self.live, self.followed = self._slice(wanted)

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
        for number in sorted(self.blocks, reverse=True):  # a last loop has no way out that matters
            if number not in reached:
                graph.add_edge(end, number, None)
                reached |= rustworkx.descendants(graph, number)
        nearest = rustworkx.immediate_dominators(graph, end)
        return {number: to for number, to in nearest.items() if to != end}

    def _narrowed(self) -> dict[int, bool]:
        """Whether each block may start with some lanes turned off."""

        def onwards(number: int, is_narrowed: bool) -> list[tuple[int, bool]]:
            for each in self._routes.blocks[number].code:
                is_narrowed = _narrows(each, is_narrowed)
            return [(to, is_narrowed) for to in self._routes.blocks[number].successors if to in self.blocks]

        return flow.solve({0: False} if self.blocks else {}, onwards, max)

    def _effects_of(self, number: int, is_narrowed: bool) -> list[tuple[Instruction, int, int, int]]:
        """Each instruction with what it reads, writes and leaves nothing of, from the last to the first."""
        effects = []
        for each in self._routes.blocks[number].code:
            writes = self._spills.writes(each)
            effects.append((each, self._spills.reads(each), writes, writes & SCALAR if is_narrowed else writes))
            is_narrowed = _narrows(each, is_narrowed)
        return effects[::-1]

    def _slice(self, wanted: Callable[[Instruction], int]) -> tuple[dict[int, int], dict[int, set[int]]]:
        at_start, followed = {}, {}
        uses = {number: [wanted(each) for each, *_ in effects] for number, effects in self._effects.items()}

        def backwards(number: int, live: int) -> list[tuple[int, int]]:
            followed[number] = set()
            for (each, reads, writes, ends), used in zip(self._effects[number], uses[number], strict=True):
                if writes & (live | EXEC.bits):
                    followed[number].add(each.address)
                    live = live & ~ends | reads
                live |= used
            at_start[number] = live | EXEC.bits
            return [(earlier, live) for earlier in self._routes.predecessors[number]]

        flow.solve(dict.fromkeys(sorted(self._effects, reverse=True), 0), backwards, int.__or__, rank=int.__neg__)
        return at_start, followed


def _narrows(each: Instruction, is_narrowed: bool) -> bool:
    """A wrong "no" only loses what the other lanes held."""
    if not each.writes & EXEC.bits:
        return is_narrowed
    return each.name != "s_or_b64" and each.operands[-1] != "-1"
