"""The modelled time of builds, and how each stands to the direct compile."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from hotloop.amd.code import assembly
from hotloop.amd.timing.times import HOT, LoopTime, Pair, Spread, latencies, mean_gain
from hotloop.base import cache
from hotloop.commands.tune.result import LoopSpeed

Speeds = Mapping[str, Sequence[Spread]]  # by kernel; one that cannot be modelled is left out


@dataclass(frozen=True, slots=True)
class Timer:
    dynamic_lds: int
    latency: int | None

    def speeds(self, text: str) -> Speeds:
        return of_json(self.record(text))

    def record(self, text: str) -> dict[str, Any]:
        name = cache.key("speeds", cache.code_version(), text.encode(), self.dynamic_lds, self.latency)
        record: dict[str, Any] | None = cache.load_json(name)
        if record is None:
            from hotloop.amd.timing.kernel import Launched, models  # NumPy and Numba are slow to load

            found = models(assembly.parse(text), Launched(None, self.dynamic_lds or None))
            record = {model.name: [*map(asdict, model.spreads(self.latency))] for model in found}
            cache.store_json(name, record)
        return record


def of_json(record: Mapping[str, Any]) -> Speeds:
    return {
        kernel: [Spread(**{**loop, "time": LoopTime(**loop["time"])}) for loop in loops]
        for kernel, loops in record.items()
    }


class _Match(NamedTuple):
    before: Spread
    after: Spread
    scale: float  # from a trip of the later build to the work of a trip of the earlier one

    @property
    def is_slower(self) -> bool:
        return any(
            round(new * self.scale) > round(old)
            for old, new in zip(self.before.whole, self.after.whole, strict=True)
        )

    @property
    def is_hot(self) -> bool:
        return max(self.before.time.share, self.after.time.share) >= HOT


def gain(direct: Speeds, build: Speeds) -> float | None:
    """How many times as fast a build is: the product over its kernels, each averaged over the latencies.

    None if it is slower at any latency, in a kernel or in a hot loop, or if its loops are not those of the
    direct compile.
    """
    product = 1.0
    for kernel, own in direct.items():
        if (matches := _matches(own, build.get(kernel, ()))) is None:
            return None
        gains = _gains(matches)
        if min(gains) < 1 or any(match.is_hot and match.is_slower for match in matches):
            return None
        product *= mean_gain(gains)
    return product


def speed_ups(direct: Speeds, build: Speeds) -> dict[str, float]:
    """By kernel, at the usual latency."""
    matched = ((kernel, _matches(own, build.get(kernel, ()))) for kernel, own in direct.items())
    return {kernel: round(_gains(matches)[0], 2) for kernel, matches in matched if matches}


def _gains(matches: Sequence[_Match]) -> list[float]:
    """Of a kernel, at each latency. A loop counts for as many trips as it makes in the direct compile."""
    return [
        sum(old.runs * old.own[at] for old, _, _ in matches)
        / sum(old.runs * new.own[at] * scale for old, new, scale in matches)
        if matches
        else 1
        for at in range(len(latencies(1)))
    ]


def loops(direct: Speeds, build: Speeds) -> Iterator[LoopSpeed]:
    for kernel, own in direct.items():
        for before, after, scale in _matches(own, build.get(kernel, ())) or ():
            old, new = [*map(round, before.whole)], [round(each * scale) for each in after.whole]
            yield LoopSpeed(
                kernel=kernel,
                header=before.time.header,
                source=before.time.source,
                depth=before.time.depth,
                share=before.time.share,
                direct=old[0],
                best=new[0],
                direct_range=(min(old), max(old)),
                best_range=(min(new), max(new)),
                mfma_busy=(before.mfma_busy, after.mfma_busy),
                best_header=after.time.header,
            )


def _matches(before: Sequence[Spread], after: Sequence[Spread]) -> list[_Match] | None:
    """Loops are matched by their source lines, since a build may lay them out in another order."""

    def places(loops: Sequence[Spread]) -> list[tuple[int, str]]:
        return [(each.time.depth, each.time.source or "") for each in loops]

    old, new = places(before), places(after)
    if sorted(old) == sorted(new):
        order = dict(zip(*(sorted(range(len(own)), key=own.__getitem__) for own in (old, new)), strict=True))
        after = [after[order[index]] for index in range(len(old))]
    elif [depth for depth, _ in old] != [depth for depth, _ in new]:
        return None
    return [_Match(a, b, _scale(a, b)) for a, b in zip(before, after, strict=True)]


def _scale(before: Spread, after: Spread) -> float:
    """An outer loop's own work says nothing: it grows when a trip of an inner one is peeled."""
    work = Pair(before.time, after.time).work_ratio if before.whole == before.own else 1
    return work * before.time.waves / after.time.waves
