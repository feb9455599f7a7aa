"""The loops of two builds of a kernel, compared for the same amount of work."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from hotloop.amd.timing.result import NOTABLE, LoopTime

_TIE = 1.05  # the same code, traced twice, differs by up to this factor


class Pair(NamedTuple):
    before: LoopTime
    after: LoopTime

    @property
    def cycles(self) -> int:
        """What the later build takes for the work that a compute unit does in one trip of the earlier one.

        Work counts only where one trip does a whole multiple of the other's, as after unrolling.
        """
        before, after = self
        less, more = sorted((before.work, after.work))
        scale = before.work / after.work if less and not more % less else 1
        return round(after.cycles_per_trip * scale * before.waves / after.waves)

    @property
    def is_slower(self) -> bool:
        return self.cycles > _TIE * self.before.cycles_per_trip


def compared(before: Sequence[LoopTime], after: Sequence[LoopTime]) -> Pair | None:
    """The hot loop that fares worst. If the nests of loops differ, it is the hottest of each build."""
    if not (before and after):
        return None
    pairs = [Pair(*(max(loops, key=lambda loop: loop.share) for loops in (before, after)))]
    if [loop.depth for loop in before] == [loop.depth for loop in after]:
        pairs = [
            pair for pair in map(Pair, before, after) if max(each.share for each in pair) >= NOTABLE
        ] or pairs
    return max(pairs, key=lambda pair: pair.cycles / max(pair.before.cycles_per_trip, 1))
