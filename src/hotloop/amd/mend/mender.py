"""Choosing the waits and nops to add. It asks the checks what is missing, and they judge what it gives."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator

from hotloop.amd.check.findings import Kind, Padding, Wait, nops, waitcnt
from hotloop.amd.check.kernel import Checks
from hotloop.amd.code.program import Program
from hotloop.amd.isa.opcodes import Counter
from hotloop.amd.mend.additions import Additions

Place = tuple[str, int]


class Mender:
    def __init__(self, program: Program, check: Callable[[Additions], list[Checks]], *, strict: bool) -> None:
        """`check` gives the checks of the program with some additions. `strict` obeys disputed rules too."""
        self._program, self._check, self._strict = program, check, strict
        self._waits: dict[Place, dict[Counter, int]] = {}
        self._states: dict[Place, int] = defaultdict(int)

    def additions(self, checks: list[Checks]) -> Additions:
        """Waits come first, as each is also a wait state. Those for registers may do for a barrier too."""
        checks = self._with_waits(checks)
        if len(self._waits) > 1 and self._drop_needless(checks):
            checks = self._with_waits(self._check(self._current()))
        self._add_nops(checks)
        return self._current()

    def _with_waits(self, checks: list[Checks]) -> list[Checks]:
        while self._add_waits(checks, Kind.WAITCNT) or self._add_waits(checks, Kind.LDS_RACE):
            checks = self._check(self._current())
        return checks

    def _current(self) -> Additions:
        return {
            place: (
                *([waitcnt(self._waits[place])] if place in self._waits else []),
                *nops(self._states.get(place, 0)),
            )
            for place in sorted(self._waits.keys() | self._states.keys())
        }

    def _places(self, checks: list[Checks]) -> tuple[dict[int, Place], set[int]]:
        """The place of each address in the checked program, and the addresses that are new."""
        functions, current = checks[0].routes.program.functions, self._current()
        places: dict[int, Place] = {}
        new: set[int] = set()
        for name, function in self._program.functions.items():
            code = iter(functions[name].instructions)
            for index in range(len(function.instructions)):
                addresses = [next(code).address for _ in range(1 + len(current.get((name, index), ())))]
                places |= dict.fromkeys(addresses, (name, index))
                new.update(addresses[:-1])
        return places, new

    def _remedies(self, checks: list[Checks], kind: Kind) -> Iterator[Wait | Padding]:
        for hazard in (hazard for each in checks for hazard in each.of_kind(kind)):
            if hazard.remedy and (self._strict or not hazard.is_disputed):
                yield hazard.remedy

    def _add_waits(self, checks: list[Checks], kind: Kind) -> bool:
        before, (places, _) = self._current(), self._places(checks)
        for wait in (each for each in self._remedies(checks, kind) if isinstance(each, Wait)):
            counts = self._waits.setdefault(places[wait.before.address], {})
            counts[wait.counter] = min(wait.most, counts.get(wait.counter, wait.most))
        return self._current() != before

    def _drop_needless(self, checks: list[Checks]) -> bool:
        places, new = self._places(checks)
        needless = {
            each.instruction.address for kernel in checks for each in kernel.needless if not each.instead
        }
        for address in needless & new:
            del self._waits[places[address]]
        return bool(needless & new)

    def _add_nops(self, checks: list[Checks]) -> None:
        """As late as they can go, where they serve the most of the pairs that are still to come."""
        places, _ = self._places(checks)
        paddings = (each for each in self._remedies(checks, Kind.WAIT_STATES) if isinstance(each, Padding))
        for padding in sorted(paddings, key=lambda each: each.before.address):
            on_the_way = {places[each.address] for each in padding.places}
            if (missing := padding.states - sum(self._states.get(place, 0) for place in on_the_way)) > 0:
                self._states[places[padding.before.address]] += missing
