"""Which half of the pipeline owns an effect, found by swapping halves, and then which pass."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from hotloop.base.errors import HotloopError
from hotloop.base.workers import Workers
from hotloop.commands.ablate.effect import Effect
from hotloop.commands.ablate.lowering import Lowering
from hotloop.commands.ablate.optimiser import Optimiser
from hotloop.commands.ablate.probe import Build
from hotloop.commands.ablate.result import Half, Intervention, Owner, Step
from hotloop.llvm.toolchain.base import JobFailed

_PART = 0.25  # the share from which a half takes part


@dataclass(frozen=True)
class Inquest:
    a: Build
    b: Build
    effect: Effect
    workers: Workers
    erase: Callable[[str], str] | None = None  # takes the boundary out of b's IR, if that is the difference

    def run(self) -> tuple[list[Step], Owner]:
        o3 = Optimiser((self.a, self.b), self.effect, self.workers, self.erase) if self._has_o3 else None
        steps = o3.timeline.steps() if o3 else []
        if not self.effect:
            explanation = "The builds do not differ by more than noise, so there is nothing to own."
            return steps, Owner(pass_=None, half=None, confirmed=False, explanation=explanation)
        (early, late), swaps = self._halves()
        owners = []
        if o3 and early >= _PART and self._middle:
            o3.whole, o3.back_end = early, self._middle.rig
            owners += [(early, found) for found in [o3.find_owner()] if found]
        if late >= _PART or not owners:
            back_end = Lowering(
                self._same_ir if late >= _PART else (self.a, self.b), self.effect, self.workers
            )
            back_end.whole = late if late >= _PART else 1
            steps += [step for step in back_end.timeline.steps() if step.half is Half.LOWERING or not steps]
            owners.append((late, back_end.find_owner()))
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

    @property
    def _has_o3(self) -> bool:
        return self.a.rig.runs_o3 and self.b.rig.runs_o3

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
    def _same_ir(self) -> tuple[Build, Build]:
        if not self._middle:
            return self.a, self.b
        return (self._middle, self.b) if self._middle.rig is self.a.rig else (self.a, self._middle)

    def _halves(self) -> tuple[tuple[float, float], list[Intervention]]:
        """The shares of what comes before the back end, and of the back end."""
        a, b, middle = self.a, self.b, self._middle
        if middle is b:
            return (1, 0), []
        if self.erase and not self._has_o3:
            return (0, 1), []
        if not middle:
            return (0, 1), [
                Intervention(kind="swap", description="neither back end reads the other's IR", share=None)
            ]
        first = self.effect.share(a.measurement, middle.measurement)
        second = self.effect.share(middle.measurement, b.measurement)
        shares = (first, second) if middle.rig is a.rig else (second, first)
        words = (
            ("the boundary is there during O3 only", "it is there in the back end only, on the same IR")
            if self.erase
            else ("each build's IR goes through the same back end", "the same IR goes through each back end")
        )
        return shares, [
            Intervention(kind="swap", description=w, share=s) for w, s in zip(words, shares, strict=True)
        ]
