"""The sets of accesses that the analysis of one kernel starts from."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce
from itertools import accumulate
from operator import or_

from hotloop.ascend.hardware import Pipe
from hotloop.ascend.model.events import Flag, FlagName, Kernel, Mode, Work, events
from hotloop.ascend.model.memory import Root


class Masks:
    """An op's first bit stands for the op as a whole. It is used for vector ops and their fences."""

    def __init__(self, kernel: Kernel) -> None:
        self.size = kernel.size
        self._planes = kernel.depth + 1
        self.everything = (1 << self.size * self._planes) - 1
        self._owner_of = {bit: work for work in kernel.works for bit in work.bits}
        own, fences, vector = dict.fromkeys(Pipe, 0), 0, 0
        for work in kernel.works:
            whole = 1 << work.bits.start
            own[work.pipe] |= (1 << work.bits.stop) - 2 * whole
            if work.is_vector_fence:
                fences |= whole
            if work.is_vector_fence or work.pipe is Pipe.V:
                vector |= whole
        own[Pipe.V] |= vector
        waits: dict[FlagName, int] = defaultdict(int)
        for wait in kernel.waits:
            own[wait.name.destination] |= 1 << wait.bit
            waits[wait.name] |= 1 << wait.bit
        self.fences, self.vector = self.spread(fences), self.spread(vector)
        self.waits = {name: self.spread(bits) for name, bits in waits.items()}
        self.others = {pipe: self.everything ^ self.spread(bits) for pipe, bits in own.items()}
        self.conflicts = _may_meet(kernel, self.spread)
        self.flags_set = {
            event.name for event in events(kernel.body) if isinstance(event, Flag) and event.sets
        }

    def spread(self, bits: int) -> int:
        """The same accesses in every plane."""
        spread = bits
        for _ in range(1, self._planes):
            spread = spread << self.size | bits
        return spread

    def of(self, work: Work, carrier: int) -> int:
        return (1 << work.bits.stop) - (1 << work.bits.start) << carrier * self.size

    def works(self, bits: int) -> Iterator[tuple[Work, int]]:
        """The ops in a set, the latest first, each with the depth of the loop that carried it, or 0."""
        while bits:
            plane, bit = divmod(bits.bit_length() - 1, self.size)
            work = self._owner_of.get(bit)
            bits &= (1 << plane * self.size + (work.bits.start if work else bit)) - 1
            if work:
                yield work, plane


def _may_meet(kernel: Kernel, spread: Callable[[int], int]) -> dict[Work, int]:
    """For each op, the accesses whose hulls meet one of its own, where either writes or both read `acc`."""
    groups: dict[tuple[str, Root | None], dict[tuple[float, float], list[int]]] = defaultdict(
        lambda: defaultdict(lambda: [0, 0])
    )
    places = []
    for work in kernel.works:
        for access in work.accesses:
            for buffer in access.buffers:
                footprint = buffer.footprint
                key, hull = (footprint.space, footprint.root), footprint.hull
                writes = access.mode is not Mode.READ or footprint.space == "acc"
                groups[key][hull][writes] |= 1 << access.bit
                places.append((work, key, hull, writes))
    found = {}
    for key, hulls in groups.items():
        # Those that start before a hull ends, and that also end after it starts.
        by_start, by_end = sorted(hulls), sorted(hulls, key=lambda hull: hull[1])
        starts, ends = [hull[0] for hull in by_start], [hull[1] for hull in by_end]
        started = [0, *accumulate((or_(*hulls[hull]) for hull in by_start), or_)]
        unended = [0, *accumulate((or_(*hulls[hull]) for hull in reversed(by_end)), or_)][::-1]
        writers = reduce(or_, (written for _, written in hulls.values()))
        for low, high in hulls:
            near = started[bisect_left(starts, high)] & unended[bisect_right(ends, low)]
            found[key, (low, high)] = spread(near & writers), spread(near)
    meets = dict.fromkeys(kernel.works, 0)
    for work, key, hull, writes in places:
        meets[work] |= found[key, hull][writes]
    return meets
