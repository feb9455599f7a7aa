"""Intervening in one half of the pipeline, in both builds at once."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from hotloop.base.errors import HotloopError
from hotloop.base.workers import Workers
from hotloop.commands.ablate import rig as rigs
from hotloop.commands.ablate.effect import PRESENT, Effect
from hotloop.commands.ablate.result import Half, Intervention, Owner
from hotloop.commands.ablate.rig import Measurement, Rig
from hotloop.commands.ablate.timeline import Moment, Timeline
from hotloop.llvm.ir.pass_log import Run
from hotloop.llvm.toolchain.base import JobFailed

T = TypeVar("T")
Options = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Build:
    name: str
    rig: Rig
    source: str
    optimized: str
    measurement: Measurement


class Probe(ABC):
    half: Half

    def __init__(self, builds: Sequence[Build], effect: Effect, workers: Workers) -> None:
        self.builds = builds
        self.effect = effect
        self.workers = workers
        self.whole = 1.0  # the share of the effect that is this half's
        self.evidence: list[Intervention] = []

    @abstractmethod
    def find_owner(self) -> Owner | None: ...

    @abstractmethod
    def measure(self, build: Build, options: Options) -> Measurement: ...

    @abstractmethod
    def trace(self, build: Build, options: Options) -> tuple[str, list[Run]]:
        """The code that enters this half, and the runs of its passes."""

    def code_around(self, moment: Moment) -> Sequence[Sequence[str]]:
        """Each build's code before and after a pass."""
        return [[old.code, new.code] for old, new in zip(moment.before, moment.after, strict=True)]

    @cached_property
    def timeline(self) -> Timeline:
        return self._traced([(), ()])

    def each(self, work: Callable[[Build, Options], T], options: Sequence[Options]) -> list[T]:
        return self.workers.map(lambda side: work(*side), list(zip(self.builds, options, strict=True)))

    def remains(self, kind: str, description: str, options: Sequence[Options]) -> bool | None:
        """Whether the effect is there with these options, or None if they fail. It becomes evidence."""
        try:
            share = self.effect.share(*self.each(self.measure, options))
        except (JobFailed, HotloopError):
            share = None
        self.evidence.append(Intervention(kind=kind, description=description, share=share))
        return None if share is None else share >= self.whole * PRESENT

    def is_needed(self, moment: Moment) -> bool:
        """Skip that one run. A later run of the pass may then do its work, so those go next."""
        runs = self.timeline.runs_from(moment)
        if not (any(runs) and all(build.rig.can_skip for build in self.builds)):
            return False
        if (
            self.remains("skip", f"{moment} is skipped", [rigs.skipping(numbers[:1]) for numbers in runs])
            is False
        ):
            return True
        later = list(map(rigs.skipping, runs))
        return (
            any(n[1:] for n in runs)
            and self.remains("skip", f"{moment} and its later runs are skipped", later) is False
        )

    def stand_in(self, moment: Moment) -> str | None:
        """The pass that does the work of a skipped one, if the effect is gone without both."""
        runs = self.timeline.runs_from(moment)
        if not all(build.rig.can_skip for build in self.builds):
            return None
        try:
            without = self._traced(list(map(rigs.skipping, runs)))
        except JobFailed:
            return None
        usual = Counter({each.name: each.work for each in self.timeline.divergences})
        busier = [each for each in without.divergences if each.is_optional and each.work > usual[each.name]]
        if not (other := max(busier, key=lambda each: each.work - usual[each.name], default=None)):
            return None
        both = [rigs.skipping([*a, *b]) for a, b in zip(runs, without.runs_from(other), strict=True)]
        return (
            other.name
            if self.remains("skip", f"{moment.name} and {other.name} are skipped", both) is False
            else None
        )

    def owner(self, moment: Moment, explanation: str, *, confirmed: bool) -> Owner:
        return Owner(
            pass_=moment.name,
            half=self.half,
            confirmed=confirmed,
            explanation=explanation,
            evidence=tuple(self.evidence),
            instructions=tuple(
                moment.instructions([build.name for build in self.builds], self.code_around(moment))
            ),
        )

    def _traced(self, options: Sequence[Options]) -> Timeline:
        texts, runs = zip(*self.each(self.trace, options), strict=True)
        return Timeline(self.half, texts, runs)
