"""The fewest barriers for a run of ops whose order is fixed. Gap n is the place before op n."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple


class Need(NamedTuple):
    """A barrier in a gap from `first` to `last`. If `first` is the greater, they wrap round a loop."""

    first: int
    last: int

    def is_met(self, gaps: Sequence[int]) -> bool:
        """`gaps` is sorted."""
        place = bisect_left(gaps, self.first)
        if self.first > self.last:
            return place < len(gaps) or (bool(gaps) and gaps[0] <= self.last)
        return place < len(gaps) and gaps[place] <= self.last


def fewest(needs: Collection[Need], size: int, present: Collection[int]) -> list[int]:
    """For a run of `size` ops. As many as can be are in gaps that are `present`."""
    plain = [need for need in needs if need.first <= need.last]
    wrapping = [need for need in needs if need.first > need.last]

    def with_first_by(limit: int) -> list[int]:
        late = (Need(need.first, size) for need in wrapping if need.last < limit)
        return _stabbed([*plain, Need(0, limit), *late])

    gaps = (
        min(map(with_first_by, sorted({size, *(need.last for need in wrapping)})), key=len) if needs else []
    )
    for index in range(len(gaps)):
        options = (sorted([*gaps[:index], gap, *gaps[index + 1 :]]) for gap in present if gap not in gaps)
        if gaps[index] not in present:
            gaps = next((option for option in options if all(need.is_met(option) for need in needs)), gaps)
    return gaps


def _stabbed(needs: Iterable[Need]) -> list[int]:
    """Each barrier goes as late as it can, which is optimal for intervals."""
    gaps: list[int] = []
    for need in sorted(needs, key=lambda need: need.last):
        if not gaps or gaps[-1] < need.first:
            gaps.append(need.last)
    return gaps
