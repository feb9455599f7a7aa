"""The owner of an effect within the back end."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

from hotloop.commands.ablate.probe import Build, Options, Probe
from hotloop.commands.ablate.result import Half, Owner
from hotloop.commands.ablate.rig import Measurement
from hotloop.commands.ablate.timeline import COALESCER, Moment
from hotloop.llvm.ir.pass_log import Run

_MOST_SKIPS = 3
_MOST_FUNCTIONS = 3  # to trace
_ALLOCATOR = "greedy"
# These only spell out the copies and spills that the coalescer left or the allocator made.
_EXPANSIONS = ("virtregrewriter", "postrapseudos", "prologepilog", "prolog-epilog", "si-lower-sgpr-spills")


class Lowering(Probe):
    half = Half.LOWERING

    def measure(self, build: Build, options: Options) -> Measurement:
        return build.rig.measure(build.optimized, options)

    def trace(self, build: Build, options: Options) -> tuple[str, list[Run]]:
        a, b = self.builds
        functions = a.measurement.most_unlike(b.measurement)[:_MOST_FUNCTIONS]
        return build.optimized, build.rig.trace_back_end(build.optimized, functions, options)

    def find_owner(self) -> Owner:
        moments = self.timeline.divergences
        optional = sorted((m for m in moments if m.is_optional and m.growth > 0), key=lambda m: -m.growth)
        # In the order that they run, since a later pass often only passes a difference on.
        for moment in sorted(optional[:_MOST_SKIPS], key=moments.index):
            if self.is_needed(moment):
                explanation = f"In the back end the builds part at {moment}. Without it the effect is gone."
                return self.owner(moment, explanation, confirmed=True)
        if optional and (other := self.stand_in(optional[0])):
            explanation = (
                f"In the back end the builds part at {optional[0]}. Without it {other} does the same,"
                " and without both the effect is gone."
            )
            return self.owner(optional[0], explanation, confirmed=True)
        if required := self._strongest_required():
            caveat = "That pass cannot be skipped, and no other that was skipped removes the effect."
            return self.owner(
                required,
                f"In the back end the difference grows most at {required}. {caveat}",
                confirmed=False,
            )
        if optional:
            explanation = f"The difference grows most at {optional[0]}. Skipping it does not confirm that."
            return self.owner(optional[0], explanation, confirmed=False)
        explanation = "No pass of the back end changes the counts of opcodes differently in the two builds."
        return Owner(pass_=None, half=self.half, confirmed=False, explanation=explanation)

    def _strongest_required(self) -> Moment | None:
        credit: Counter[Moment] = Counter()
        cause = None
        for moment in (moment for moment in self.timeline.divergences if not moment.is_optional):
            cause = moment if moment.name in (COALESCER, _ALLOCATOR) else cause
            credit[cause if cause and moment.name in _EXPANSIONS else moment] += moment.growth
        strongest = next((moment for moment, growth in credit.most_common() if growth > 0), None)
        return (
            replace(strongest, name=_ALLOCATOR) if strongest and strongest.name in _EXPANSIONS else strongest
        )
