"""Which definitions of a virtual register reach each of its uses.

As in the main range of an LLVM live interval, writing any part of a register starts a new value.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from hotloop.base.flow import reachable
from hotloop.llvm.mir import mir


@dataclass(frozen=True, slots=True, eq=False)
class Site:
    """An instruction in its place. Equal lines share one `Instruction`, so that cannot stand for a place."""

    block: int
    instruction: mir.Instruction

    @property
    def opcode(self) -> str:
        return self.instruction.opcode

    def register(self, position: int) -> int | None:
        operands = self.instruction.operands[position : position + 1]
        return operands[0].number if operands and isinstance(operands[0], mir.Register) else None


class Reaching:
    def __init__(self, function: mir.Function) -> None:
        self.sites = [Site(b.number, i) for b in function.blocks for i in b.instructions if not i.is_debug]
        self.users: dict[int, list[Site]] = defaultdict(list)  # in program order
        self.writers: dict[int, list[Site]] = defaultdict(list)
        self._local: dict[tuple[Site, int], Site] = {}
        self._last: dict[tuple[int, int], Site] = {}  # by block and register
        self._entering: dict[tuple[int, int], list[Site]] = {}
        self._predecessors = function.predecessors()
        for site in self.sites:
            for register in site.instruction.numbers:
                if earlier := self._last.get((site.block, register)):
                    self._local[site, register] = earlier
            for register in {use.number for use in site.instruction.uses}:
                self.users[register].append(site)
            for register in {written.number for written in site.instruction.defs}:
                self.writers[register].append(site)
                self._last[site.block, register] = site

    def definitions(self, user: Site, register: int) -> list[Site]:
        """Those that reach an instruction which reads or writes the register."""
        if local := self._local.get((user, register)):
            return [local]
        if (user.block, register) not in self._entering:
            earlier, last = self._predecessors, self._last
            blocks = reachable(earlier[user.block], lambda b: () if (b, register) in last else earlier[b])
            self._entering[user.block, register] = [
                last[b, register] for b in blocks if (b, register) in last
            ]
        return self._entering[user.block, register]

    def uses(self, definition: Site, register: int) -> list[Site]:
        return [user for user in self.users[register] if definition in self.definitions(user, register)]
