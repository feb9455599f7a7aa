"""Which pairs of ops an arrangement leaves unordered that the input did not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from hotloop.ascend.hardware import Pipe
from hotloop.ascend.model.events import Kernel, Work
from hotloop.ascend.model.unfold import cores, unfold
from hotloop.ascend.proof.flow import Flow, Trouble
from hotloop.ascend.proof.hazards import Hazard, Kind, Rule, hazard
from hotloop.ascend.proof.masks import Masks
from hotloop.ascend.pto import Op, Region

Order = Mapping[Region, Sequence[Op]]


class Pair(NamedTuple):
    a: Work
    b: Work
    carrier: int
    hazard: Hazard | None  # None if only a fence keeps them apart

    @property
    def is_same_trip(self) -> bool:
        return not self.carrier and self.a.trips == self.b.trips

    @property
    def is_vector(self) -> bool:
        """Whether a vector barrier can order them."""
        return not self.hazard or self.a.pipe is self.b.pipe is Pipe.V

    @property
    def follows_repeats(self) -> bool:
        found, is_fence = self.hazard, self.a.risk.is_fence or self.b.risk.is_fence
        return found is not None and found.excuse is Rule.REPEAT and not found.hidden and not is_fence


class _Reading:
    """One way to read a function, and what the input leaves unordered in it."""

    def __init__(self, kernel: Kernel, trusting: bool) -> None:
        self.kernel = kernel
        self.masks = Masks(kernel)
        self._trusting = trusting
        self.hazard = cache(hazard)
        self.input = self._flow({})

    def pairs(self, order: Order) -> Iterator[Pair]:
        flow = self._flow(order)
        for b, bits in flow.pending.items():
            bits &= self.masks.others[Pipe.S] if b.pipe is Pipe.S else -1
            for a, carrier in self.masks.works(bits & ~self.input.pending.get(b, 0)):
                if found := self.hazard(a, b, carrier):
                    yield Pair(a, b, carrier, found)
        for b, bits in flow.fenced.items():
            for a, carrier in self.masks.works(bits & ~self.input.fenced.get(b, 0)):
                yield Pair(a, b, carrier, None)

    def _flow(self, order: Order) -> Flow:
        return Flow(self.kernel, self.masks, order=order, trusting=self._trusting, fences=True)


class Judge:
    """For a function on A2/A3. What is in doubt is read both ways, and an arrangement has to suit each."""

    def __init__(self, function: Op, addresses: Mapping[Op, int] | None = None) -> None:
        has_tci = any(op.name == "pto.tci" for op in function.walk())
        self.function = function
        self.kernels = [
            unfold(function, "a3", core=core, tci_is_scalar=is_scalar, addresses=addresses)
            for core in cores(function)
            for is_scalar in (False, True)[: 1 + has_tci]
        ]
        self._readings = [
            _Reading(kernel, trusting)
            for kernel in self.kernels
            for trusting in (False, True)[: 1 + any(work.doubt for work in kernel.works)]
        ]
        self.works: dict[Op, list[Work]] = defaultdict(list)
        for work in (work for kernel in self.kernels for work in kernel.works):
            self.works[work.op].append(work)

    @property
    def follows_flags(self) -> bool:
        """Whether every wait is matched with its set on every path."""
        lost = (Trouble.TOO_MANY_PATHS, Trouble.EARLY_WAIT, Trouble.DOUBLE_SET)
        return not any(
            fault.trouble in lost or reading.input.doubts_paths
            for reading in self._readings
            for fault in reading.input.faults
        )

    def new_pairs(self, order: Order, *, repeats: bool = False) -> list[Pair]:
        """With `repeats`, those that the repeat rule does not excuse."""
        found = (pair for reading in self._readings for pair in reading.pairs(order))
        return [pair for pair in found if not (repeats and pair.follows_repeats)]

    def dependences(self, ops: Sequence[Op]) -> Iterator[tuple[Pair, bool]]:
        """The pairs in a run that must keep their order, and whether the input waits between the two."""
        for reading in self._readings:
            inside = set(ops)
            earlier: dict[object, int] = defaultdict(int)
            for b in (work for work in reading.kernel.works if work.op in inside):
                for a, _ in reading.masks.works(earlier[b.trips] & reading.masks.conflicts[b]):
                    if found := reading.hazard(a, b, 0):
                        yield (
                            Pair(a, b, 0, found),
                            not reading.input.pending.get(b, 0) & reading.masks.of(a, 0),
                        )
                earlier[b.trips] |= reading.masks.of(b, 0)

    def unsettled(self) -> Iterator[tuple[Pair, list[Op]]]:
        """The input's own unordered pairs that some paths may order, with the barriers that may do so.

        On those paths the pair would be new, and `new_pairs` would not tell.
        """
        places = _straight_stretches(self.function)
        for reading in self._readings:
            flow, masks = reading.input, reading.masks
            for is_fence, found in enumerate((flow.pending, flow.fenced)):
                for b, bits in found.items():
                    for a, carrier in masks.works(bits):
                        pair = Pair(a, b, carrier, None if is_fence else reading.hazard(a, b, carrier))
                        is_straight = pair.is_same_trip and places[a.op] == places[b.op]
                        is_harmless = not is_fence and (not pair.hazard or pair.hazard.kind is Kind.RAR)
                        if not (is_straight or is_harmless or a.pipe is b.pipe is Pipe.S):
                            own = masks.spread(masks.of(a, 0)) if pair.is_vector else 0
                            yield pair, [op for op, finished in flow.finished.items() if finished & own]


def _straight_stretches(function: Op) -> dict[Op, tuple[Region, int]]:
    """Ops with the same value have one path between them."""
    places = {}
    for region in (region for op in function.walk() for region in op.regions):
        stretch = 0
        for op in region.ops:
            stretch += bool(op.regions)
            places[op] = region, stretch
    return places
