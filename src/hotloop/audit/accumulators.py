"""The accumulators of a function, and how its MFMAs are connected."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import rustworkx

from hotloop.analysis.families import loops_of, register_groups
from hotloop.analysis.liveness import Liveness
from hotloop.analysis.loops import Loop, innermost
from hotloop.analysis.reaching import Site
from hotloop.audit import rules
from hotloop.formats import mir


@dataclass(frozen=True, slots=True)
class Accumulator:
    """A family that MFMAs write."""

    registers: frozenset[int]
    mfmas: tuple[Site, ...]
    loop: Loop | None  # the deepest that carries it, or else the deepest that has one of its MFMAs
    carried: bool

    @property
    def hot(self) -> list[Site]:
        return [mfma for mfma in self.mfmas if not self.loop or mfma.block in self.loop.blocks]


class Survey:
    def __init__(self, function: mir.Function) -> None:
        self.function = function
        self.candidates = rules.Candidates(function)
        self.flow = self.candidates.flow
        self.liveness = Liveness(function)
        self.loops = loops_of(function)
        self.loop_of = innermost(self.loops)
        group_of = {r: group for group in register_groups(function, self.liveness) for r in group}
        written: dict[frozenset[int], list[Site]] = {}
        for mfma in self.candidates.mfmas:
            if (result := mfma.register(0)) in group_of:
                written.setdefault(group_of[result], []).append(mfma)
        found = (self._accumulator(registers, mfmas) for registers, mfmas in written.items())
        self.accumulators = sorted(found, key=lambda accumulator: not accumulator.carried)

    @property
    def hot_loop(self) -> Loop | None:
        """Of the deepest loops with MFMAs, the one with the most."""
        counts = Counter(self.loop_of[m.block] for m in self.candidates.mfmas if m.block in self.loop_of)
        return max(counts, key=lambda loop: (loop.depth, counts[loop]), default=None)

    def components(self) -> list[list[Site]]:
        """The candidates, joined where one's result is another's accumulator, directly or through copies."""
        graph: rustworkx.PyGraph[Site, None] = rustworkx.PyGraph()
        node = {mfma: graph.add_node(mfma) for mfma in self.candidates.eligible}
        for mfma in node:
            for earlier in self.origins(mfma, rules.accumulator(mfma)):
                if earlier in node:
                    graph.add_edge(node[earlier], node[mfma], None)
        return [[graph[index] for index in group] for group in rustworkx.connected_components(graph)]

    def origins(self, user: Site, register: int | None) -> Iterator[Site]:
        """The instructions other than copies that make the value that `user` reads."""
        pending, seen = [(user, register)], set()
        while pending:
            user, register = pending.pop()
            for site in () if register is None else self.flow.definitions(user, register):
                if site.opcode != "COPY":
                    yield site
                elif site not in seen:
                    seen.add(site)
                    pending.append((site, site.register(1)))

    def consumers(self, accumulator: Accumulator) -> Iterator[Site]:
        """Whatever reads it, other than to accumulate or to copy it."""
        pending = sorted(accumulator.registers, reverse=True)
        registers, seen = set(pending), set(accumulator.mfmas)
        while pending:
            for user in self.flow.users[pending.pop()]:
                copy = user.register(0) if user.opcode == "COPY" else None
                if copy is None and user not in seen:
                    seen.add(user)
                    yield user
                elif copy is not None and copy not in registers and not self._accumulates(copy):
                    registers.add(copy)
                    pending.append(copy)

    def _accumulates(self, register: int) -> bool:
        """True of another family's register, which a shared starting value is copied to."""
        return any(register in accumulator.registers for accumulator in self.accumulators)

    def _accumulator(self, registers: frozenset[int], mfmas: Sequence[Site]) -> Accumulator:
        around = [loop for loop in self.loops if any(mfma.block in loop.blocks for mfma in mfmas)]
        carrying = [loop for loop in around if any(self._carries(loop, r) for r in registers)]
        loop = max(carrying or around, key=lambda loop: loop.depth, default=None)
        return Accumulator(registers, tuple(mfmas), loop, bool(carrying))

    def _carries(self, loop: Loop, register: int) -> bool:
        enters = self.liveness.live_in[loop.header] & self.liveness.set_of([register])
        return bool(enters) and any(site.block in loop.blocks for site in self.flow.writers[register])
