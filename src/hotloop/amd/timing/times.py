"""A loop's modelled time in brief, as `scan` and baselines keep it, and the comparison of two builds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean
from typing import NamedTuple

NOTABLE = 0.1  # a smaller share of a trip than this is within the model's error
HOT = 0.05  # of the time in a kernel's loops
_WITNESSES = ("mfma", "arithmetic", "step", "bytes")  # of the work in a trip, the best first
TIE = 1.05  # the same code, traced twice, differs by up to this factor


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopTime:
    header: str
    source: str | None
    depth: int
    share: float
    cycles_per_trip: int
    lost: float
    waves: int  # on the compute unit, each of which makes a trip in that time
    work: Mapping[str, int]  # of a trip, by several measures
    advice: str | None  # the best


@dataclass(frozen=True, slots=True, kw_only=True)
class Spread:
    """A loop's cycles a trip at each of the `latencies`."""

    time: LoopTime
    whole: Sequence[float]
    own: Sequence[float]  # without its inner loops
    runs: int  # its trips in one run of the kernel, known or assumed
    mfma_busy: float


def latencies(usual: float) -> tuple[float, float, float]:
    """Memory's latency depends on the data and on other work, so a build is judged at three."""
    return usual, usual / 2, usual * 2


def mean_gain(gains: Sequence[float]) -> float:
    """Of those at the `latencies`. The usual one counts as much as the other two."""
    return geometric_mean([gains[0], *gains])


class Pair(NamedTuple):
    before: LoopTime
    after: LoopTime

    @property
    def cycles(self) -> int:
        """What the later build takes for the work that a compute unit does in a trip of the earlier one."""
        return round(self.after.cycles_per_trip * self.work_ratio * self.before.waves / self.after.waves)

    @property
    def work_ratio(self) -> float:
        """It is 1, unless one trip does a whole multiple of the other's work, as after unrolling.

        The MFMAs tell that alone. Other arithmetic needs a second witness, since one more operation on the
        same data is not more work, and so does a loop's step where it moves any bytes.
        """
        a, b = self.before.work, self.after.work
        ratios = {name: a[name] / b[name] for name in _WITNESSES if a.get(name, 0) > 0 and b.get(name, 0) > 0}
        if ratios.keys() <= {"bytes"}:
            return 1
        ratio, *others = ratios.values()
        is_agreed = "mfma" in ratios or ratio in others or ratios.keys() == {"step"}
        return ratio if is_agreed and round(max(ratio, 1 / ratio), 6) % 1 == 0 else 1

    @property
    def is_slower(self) -> bool:
        return self.cycles > TIE * self.before.cycles_per_trip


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
