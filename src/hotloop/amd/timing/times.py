"""A loop's modelled time in brief, as `scan` and baselines keep it, and the comparison of two builds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

NOTABLE = 0.1  # a smaller share of a trip than this is within the model's error
_TIE = 1.05  # the same code, traced twice, differs by up to this factor


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopTime:
    header: str
    source: str | None
    depth: int
    share: float
    cycles_per_trip: int
    lost: float
    waves: int  # on the compute unit, each of which makes a trip in that time
    work: int  # of a trip: its MFMAs' multiplications, or else the bytes of its global accesses
    advice: str | None  # the best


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
