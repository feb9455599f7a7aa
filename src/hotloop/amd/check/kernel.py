"""All the checks of one kernel."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

from hotloop.amd.analysis.routes import Gap, Routes
from hotloop.amd.check import lds, needless, wait_states, waits
from hotloop.amd.check.findings import Hazard, Kind, Padding, Wait
from hotloop.amd.code.kernel import Kernel, Shape
from hotloop.amd.code.program import Program
from hotloop.amd.isa import hazards
from hotloop.amd.isa.registers import M0
from hotloop.base.errors import Undecided


class Checks:
    """Each is made when it is first asked for."""

    def __init__(
        self, program: Program, kernel: Kernel, shape: Shape | None = None, dynamic_lds: int = 0
    ) -> None:
        if program.cpu not in hazards.CPUS:
            raise Undecided(f"is for {program.cpu}, and only {', '.join(hazards.CPUS)} can be checked")
        self.routes = Routes(program, kernel)
        self._shape, self._dynamic_lds = shape, dynamic_lds

    @cached_property
    def hazards(self) -> list[Hazard]:
        """In the order of the code, and only the worst for each place to mend."""
        worst: dict[Hashable, Hazard] = {}
        for each in (each for kind in Kind for each in self.of_kind(kind)):
            remedy = each.remedy
            key = (
                (remedy.before, remedy.counter)
                if isinstance(remedy, Wait)
                else (each.second, each.kind, each.is_disputed)
            )
            if key not in worst or _severity(each) > _severity(worst[key]):
                worst[key] = each
        return sorted(worst.values(), key=lambda each: each.second.address)

    def of_kind(self, kind: Kind) -> list[Hazard]:
        """Every one, and not just the worst."""
        return [each for each in self._found if each.kind is kind and not self._is_indexed(each)]

    @cached_property
    def gaps(self) -> list[Gap]:
        """One for each instruction."""
        indexed = (
            Gap(
                self.routes.program.code[each.second.address],
                f"or `{each.first.name}` at {each.first.place} indexes registers by M0, and may need a wait",
            )
            for each in self._found
            if self._is_indexed(each) and not each.is_disputed
        )
        found = [*self.routes.gaps, *indexed, *(each for each in self.lds.found if isinstance(each, Gap))]
        return sorted(
            {gap.at.address: gap for gap in reversed(found)}.values(), key=lambda gap: gap.at.address
        )

    @cached_property
    def lds(self) -> lds.LdsCheck:
        return lds.check(self.routes, self._shape, self._dynamic_lds)

    @cached_property
    def needless(self) -> list[needless.Needless]:
        """Only in the kernel's own code, as a callee has other callers. Unknown code may need them all."""
        if self.routes.gaps:
            return []
        found = [
            *needless.waits_beyond(self._pairs, self.routes),
            *needless.nops_beyond(self._pairs, self.routes),
        ]
        own = {each.address for each in self.routes.program.functions[self.routes.kernel.name].instructions}
        return sorted(
            (each for each in found if each.instruction.address in own), key=lambda each: each[0].address
        )

    @cached_property
    def _found(self) -> list[Hazard]:
        short = (pair.hazard for pair in self._pairs if pair.states < pair.need.states)
        races = (each for each in self.lds.found if isinstance(each, Hazard))
        return [*waits.check(self.routes), *races, *short]

    @cached_property
    def _pairs(self) -> list[wait_states.Pair]:
        return [*wait_states.pairs(self.routes)]

    def _is_indexed(self, hazard: Hazard) -> bool:
        """Whether it depends on which register M0 picks. A rule about M0 itself does not."""
        if hazard.kind is Kind.WAIT_STATES and hazard.first.writes & M0.bits:
            return False
        return self.routes.is_widened(hazard.first) or self.routes.is_widened(hazard.second)


def _severity(hazard: Hazard) -> int:
    remedy = hazard.remedy
    return remedy.states if isinstance(remedy, Padding) else -remedy.most if remedy else 0
