"""Finding the pass that owns an effect, by intervention.

The first pass to treat two builds differently often only prepares the ground. The owner is the pass with
which the effect appears in the final code, and without which it is gone.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from hotloop.ablation import rig as rigs
from hotloop.ablation.effect import PRESENT, Effect
from hotloop.ablation.result import Half, Intervention, Owner, Step
from hotloop.ablation.rig import Measurement, Rig
from hotloop.ablation.timeline import COALESCER, Moment, Timeline
from hotloop.errors import HotloopError
from hotloop.experiment.workers import Workers
from hotloop.formats import pass_log
from hotloop.formats.llvm_ir import Module
from hotloop.toolchain.base import JobFailed

_PART = 0.25  # the share from which a half takes part
_MOST_SKIPS = 3
_SELECTION = "amdgpu-isel"  # it has a number, but skipping it selects as -O0 does
_ALLOCATOR = "greedy"
# These only spell out the copies and spills that the coalescer left or the allocator made.
_EXPANSIONS = ("virtregrewriter", "postrapseudos", "prologepilog", "prolog-epilog", "si-lower-sgpr-spills")

# Makes an intervention of a kind and a description, from the options for each build.
_Attempt = Callable[[str, str, Sequence[tuple[str, ...]]], Intervention]


@dataclass(frozen=True, slots=True)
class Build:
    name: str
    rig: Rig
    source: str
    optimized: str
    measurement: Measurement


@dataclass(frozen=True)
class Inquest:
    a: Build
    b: Build
    effect: Effect
    workers: Workers
    erase: Callable[[str], str] | None = None  # takes the boundary out of b's IR, if that is the difference

    def run(self) -> tuple[list[Step], Owner]:
        steps = self._o3.steps() if self._o3 else []
        if not self.effect:
            explanation = "The builds do not differ by more than noise, so there is nothing to own."
            return steps, Owner(pass_=None, half=None, confirmed=False, explanation=explanation)
        (early, late), swaps = self._halves()
        owners = []
        if early >= _PART and self._o3 and (found := self._optimiser_owner(self._o3, early)):
            owners.append((early, found))
        if late >= _PART or not owners:
            pair = self._back_end_pair if late >= _PART else (self.a, self.b)
            timeline = self._back_end_timeline(pair, [(), ()])
            steps += [step for step in timeline.steps() if step.half is Half.LOWERING or not steps]
            owners.append((late, self._lowering_owner(timeline, pair, late if late >= _PART else 1)))
        (_, owner), *lesser = sorted(owners, key=lambda found: -found[0])
        for _, other in lesser:
            owner = replace(
                owner,
                half=Half.BOTH,
                other_pass=other.pass_,
                explanation=f"{owner.explanation} {other.explanation}",
                evidence=owner.evidence + other.evidence,
                instructions=owner.instructions + other.instructions,
            )
        return steps, replace(owner, evidence=(*swaps, *owner.evidence))

    @cached_property
    def _o3(self) -> Timeline | None:
        if not (self.a.rig.runs_o3 and self.b.rig.runs_o3):
            return None
        traces = self.workers.map(lambda build: build.rig.trace_o3(build.source), (self.a, self.b))
        return Timeline(Half.OPTIMISER, (self.a.source, self.b.source), traces)

    @cached_property
    def _middle(self) -> Build | None:
        """One build's IR with the other's back end. Without the boundary, b's back end is a's."""
        a, b = self.a, self.b
        if not self.erase and a.rig.subject.toolchain is b.rig.subject.toolchain:
            return b
        for early, late in ((b, a), (a, b)):
            text = self.erase(early.optimized) if self.erase else early.optimized
            with suppress(JobFailed, HotloopError):
                return replace(late, optimized=text, measurement=late.rig.measure(text))
        return None

    @property
    def _back_end_pair(self) -> tuple[Build, Build]:
        """Two builds of the same IR."""
        if not self._middle:
            return self.a, self.b
        return (self._middle, self.b) if self._middle.rig is self.a.rig else (self.a, self._middle)

    def _halves(self) -> tuple[tuple[float, float], list[Intervention]]:
        """The shares of what comes before the back end, and of the back end."""
        a, b, middle = self.a, self.b, self._middle
        if middle is b:
            return (1, 0), []
        if not middle:
            return (0, 1), [
                Intervention(kind="swap", description="neither back end reads the other's IR", share=None)
            ]
        first = self.effect.share(a.measurement, middle.measurement)
        second = self.effect.share(middle.measurement, b.measurement)
        early, late = (first, second) if middle.rig is a.rig else (second, first)
        if self.erase and not self._o3:
            return (0, 1), []
        words = (
            ("the boundary is there during O3 only", "it is there in the back end only, on the same IR")
            if self.erase
            else ("each build's IR goes through the same back end", "the same IR goes through each back end")
        )
        swaps = [
            Intervention(kind="swap", description=w, share=s)
            for w, s in zip(words, (early, late), strict=True)
        ]
        return (early, late), swaps

    def _optimiser_owner(self, timeline: Timeline, whole: float) -> Owner | None:
        """None if the effect is there with no pass run at all."""
        evidence: list[Intervention] = []
        present = whole * PRESENT

        def is_there_after(moment: Moment) -> bool:
            where = f"after {_run(moment)}" if moment is not timeline.start else "before its first pass"
            options = [rigs.stopping_after(point.reached) for point in moment.after]
            evidence.append(self._through_o3("stop", f"O3 stops {where}", options))
            return (evidence[-1].share or 0) >= present

        moments = [timeline.start] * bool(timeline.start.affected) + timeline.divergences
        if not moments:
            return None
        moment = moments[bisect_left(moments, True, hi=len(moments) - 1, key=is_there_after)]
        if moment is timeline.start:
            return None
        if moment is moments[-1]:
            is_there_after(moment)
        skips = self._skips(timeline, moment, self._through_o3, present)
        confirmed = any(skip.share is not None and skip.share < present for skip in skips)
        evidence += [*skips, *self._moves(timeline, moment)]
        explanation = f"The effect reaches the final code once {_run(moment)} has run"
        explanation += (
            ", and is gone without that pass." if confirmed else ". Skipping it does not confirm that."
        )
        if moment is not moments[0]:
            explanation += f" The builds differ from {moments[0].name} on, which is not enough."
        return self._owner(moment, Half.OPTIMISER, confirmed, explanation, evidence)

    def _through_o3(self, kind: str, description: str, options: Sequence[tuple[str, ...]]) -> Intervention:
        sides = list(zip((self.a, self.b), options, strict=True))
        return self._trial(
            kind,
            description,
            lambda side: self._finish(side[0], side[0].rig.optimize(side[0].source, side[1])),
            sides,
        )

    def _finish(self, build: Build, text: str) -> Measurement:
        """Both sides get one back end, no boundary, and the attributes that O3 infers as it ends."""
        module = Module(build.optimized)
        inferred = [set(module.attributes(kernel).items()) for kernel in module.kernels]
        text = Module(self.erase(text) if self.erase else text).with_attributes(
            dict(sorted(set.intersection(*inferred)))
        )
        return (self._middle or build).rig.measure(text)

    def _skips(
        self,
        timeline: Timeline,
        moment: Moment,
        attempt: _Attempt,
        present: float,
    ) -> list[Intervention]:
        """That one run first. A later run of the pass may then do its work, so those go next."""
        runs = timeline.runs_from(moment)
        if not (self.a.rig.can_skip and self.b.rig.can_skip and any(runs)):
            return []
        skips = [
            attempt("skip", f"{_run(moment)} is skipped", [rigs.skipping(numbers[:1]) for numbers in runs])
        ]
        if any(numbers[1:] for numbers in runs) and (skips[0].share is None or skips[0].share >= present):
            skips.append(
                attempt(
                    "skip", f"{_run(moment)} and its later runs are skipped", list(map(rigs.skipping, runs))
                )
            )
        return skips

    def _moves(self, timeline: Timeline, moment: Moment) -> list[Intervention]:
        """Erase the boundary on either side of the pass, and let O3 go on from there."""
        erase, b, runs = self.erase, self.b, timeline.runs_from(moment)[1]
        if not erase or not runs or not b.rig.can_skip:
            return []

        def attempt(place: tuple[int, str]) -> Intervention:
            last, description = place
            try:
                text, log = b.rig.optimize_with_log(b.source, rigs.stopping_after(last))
                measurement = self._finish(b, _resumed(b.rig, erase(text), last, pass_log.gates(log)))
            except (JobFailed, HotloopError):
                return Intervention(kind="move", description=description, share=None)
            return Intervention(
                kind="move", description=description, share=self.effect.share(self.a.measurement, measurement)
            )

        final = f"the last {moment.name} (run {runs[-1]})" if runs[1:] else _run(moment)
        places = [
            (runs[0] - 1, f"the boundary is erased before {_run(moment)}"),
            (runs[-1], f"it is erased after {final}"),
        ]
        return self.workers.map(attempt, places)

    def _lowering_owner(self, timeline: Timeline, pair: Sequence[Build], whole: float) -> Owner:
        def attempt(kind: str, description: str, options: Sequence[tuple[str, ...]]) -> Intervention:
            sides = list(zip(pair, options, strict=True))
            return self._trial(
                kind, description, lambda side: side[0].rig.measure(side[0].optimized, side[1]), sides
            )

        skippable = _skippable(timeline)
        evidence: list[Intervention] = []
        # In the order that they run, since a later pass often only passes a difference on.
        for moment in sorted(skippable[:_MOST_SKIPS], key=timeline.divergences.index):
            evidence += (skips := self._skips(timeline, moment, attempt, whole * PRESENT))
            if skips and skips[-1].share is not None and skips[-1].share < whole * PRESENT:
                explanation = (
                    f"In the back end the builds part at {_run(moment)}, and without it the effect is gone."
                )
                return self._owner(moment, Half.LOWERING, True, explanation, evidence)

        if skippable and (owner := self._owner_with_stand_in(timeline, pair, skippable[0], attempt, whole)):
            return replace(owner, evidence=(*evidence, *owner.evidence))

        credit: Counter[int] = Counter()  # by place in the timeline
        cause = None
        for place, moment in enumerate(timeline.divergences):
            cause = place if moment.name in (COALESCER, _ALLOCATOR) else cause
            if moment not in skippable:
                credit[cause if moment.name in _EXPANSIONS and cause is not None else place] += moment.growth
        if not (credit := +credit) and not skippable:
            explanation = (
                "No pass of the back end changes the counts of opcodes differently in the two builds."
            )
            return Owner(pass_=None, half=Half.LOWERING, confirmed=False, explanation=explanation)
        moment = timeline.divergences[credit.most_common(1)[0][0]] if credit else skippable[0]
        moment = replace(moment, name=_ALLOCATOR) if moment.name in _EXPANSIONS else moment
        explanation = f"In the back end the difference grows most at {moment.name}. " + (
            "That pass cannot be skipped, and no other that was skipped removes the effect."
            if credit
            else "Skipping it does not confirm that."
        )
        return self._owner(moment, Half.LOWERING, False, explanation, evidence)

    def _owner_with_stand_in(
        self, timeline: Timeline, pair: Sequence[Build], moment: Moment, attempt: _Attempt, whole: float
    ) -> Owner | None:
        """Where a pass is skipped, another may do its work. Trace the builds again to find that one."""
        if not all(build.rig.can_skip for build in pair):
            return None
        runs = timeline.runs_from(moment)
        try:
            without = self._back_end_timeline(pair, list(map(rigs.skipping, runs)))
        except JobFailed:
            return None
        # The stand-in is the pass that now has the most to do differently, beyond what it had.
        usual = Counter({each.name: each.work for each in timeline.divergences})
        others = sorted(
            (m for m in without.divergences if _is_optional(m) and m.work > usual[m.name]),
            key=lambda m: usual[m.name] - m.work,
        )
        if not others:
            return None
        both = [rigs.skipping([*a, *b]) for a, b in zip(runs, without.runs_from(others[0]), strict=True)]
        trial = attempt("skip", f"{moment.name} and {others[0].name} are skipped", both)
        if trial.share is None or trial.share >= whole * PRESENT:
            return None
        explanation = (
            f"In the back end the builds part at {_run(moment)}. Without it {others[0].name} does the same,"
            " and without both the effect is gone."
        )
        return self._owner(moment, Half.LOWERING, True, explanation, [trial])

    def _back_end_timeline(self, pair: Sequence[Build], options: Sequence[tuple[str, ...]]) -> Timeline:
        sides = list(zip(pair, options, strict=True))
        traces = self.workers.map(lambda side: side[0].rig.trace_back_end(side[0].optimized, side[1]), sides)
        return Timeline(Half.LOWERING, [build.optimized for build in pair], traces)

    def _trial(
        self,
        kind: str,
        description: str,
        build: Callable[[tuple[Build, tuple[str, ...]]], Measurement],
        sides: Sequence[tuple[Build, tuple[str, ...]]],
    ) -> Intervention:
        try:
            share = self.effect.share(*self.workers.map(build, sides))
        except (JobFailed, HotloopError):
            share = None
        return Intervention(kind=kind, description=description, share=share)

    def _owner(
        self, moment: Moment, half: Half, confirmed: bool, explanation: str, evidence: Sequence[Intervention]
    ) -> Owner:
        return Owner(
            pass_=moment.name,
            half=half,
            confirmed=confirmed,
            explanation=explanation,
            evidence=tuple(evidence),
            instructions=tuple(moment.instructions((self.a.name, self.b.name))),
        )


def _is_optional(moment: Moment) -> bool:
    return any(moment.numbers) and moment.name != _SELECTION


def _skippable(timeline: Timeline) -> list[Moment]:
    """The optional passes that drive the builds apart, the strongest first."""
    found = (m for m in timeline.divergences if m.growth > 0 and _is_optional(m))
    return sorted(found, key=lambda moment: -moment.growth)


def _run(moment: Moment) -> str:
    return moment.name + f" (run {moment.numbers[0]})" * bool(moment.numbers[0])


def _resumed(rig: Rig, text: str, last: int, gates: dict[int, tuple[str, bool]]) -> str:
    """The rest of O3, on IR from after run `last`.

    Runs are numbered as they come, and the IR may have fewer loops or functions by now. So the place is found
    again from the end, among the runs that are not on loops.
    """
    remaining = sum(not on_loop for number, (_, on_loop) in gates.items() if number > last)
    if not remaining:
        return text
    optimized, log = rig.optimize_with_log(text, rigs.starting_at(last + 1))
    numbers = [0, *(number for number, (_, on_loop) in pass_log.gates(log).items() if not on_loop)]
    if sum(number > last for number in numbers) == remaining or len(numbers) <= remaining:
        return optimized
    return rig.optimize(text, rigs.starting_at(numbers[-remaining - 1] + 1))
