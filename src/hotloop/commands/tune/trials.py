"""Trying one plan. Outcomes are cached by plan, so a second run repeats no analysis and no compile."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

from hotloop.base import cache
from hotloop.base.errors import HotloopError
from hotloop.base.fields import Fields
from hotloop.commands.tune import speeds
from hotloop.commands.tune.builder import Builder
from hotloop.commands.tune.plan import Plan, Prospects
from hotloop.commands.tune.ranking import Figures
from hotloop.commands.tune.recipe import Changes, Schedule
from hotloop.commands.tune.result import Failure
from hotloop.commands.tune.speeds import Speeds, Timer
from hotloop.llvm.experiment.round_trip import Rejected
from hotloop.llvm.mir.families import Role
from hotloop.llvm.toolchain.base import JobFailed
from hotloop.llvm.toolchain.processes import Cancelled


@dataclass(frozen=True, slots=True, eq=False)
class Trial:
    plan: Plan
    changes_json: Mapping[str, Any]
    figures: tuple[Figures, ...]  # none if it failed
    failure: Failure | None
    speeds: Speeds = field(default_factory=dict)  # only where the objective is time
    schedule: Schedule | None = None

    def __str__(self) -> str:
        return f"{self.plan}{', rescheduled' * bool(self.schedule)}"

    @property
    def changes(self) -> Changes:
        return Changes.from_json(Fields(dict(self.changes_json)))


class DirectCompile(NamedTuple):
    assembly: str
    seconds: float
    complaint: str | None  # of the machine verifier
    diverges: bool  # some branch is not taken by all lanes together


class Trials:
    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        subject = builder.subject
        self._prefix = cache.key(
            cache.code_version(),
            subject.toolchain.fingerprint,
            subject.content.sha256,
            subject.module.text,
            subject.cpu,
            subject.dynamic_lds,
            subject.provenance.fp_fusion,
            builder.min_occupancy,
        )
        self._measured: dict[str, tuple[Figures, ...]] = {}
        self._planning = threading.Lock()

    def run(self, plan: Plan, timer: Timer | None = None) -> Trial:
        name = cache.key(self._prefix, "trial", repr(plan), repr(timer))
        record = cache.load_json(name)
        if not record or record.get("timed_out_at", float("inf")) < self.builder.seconds:
            record = self._attempt(plan, timer)
            if not record.pop("transient", False):
                cache.store_json(name, record)
        failure = Failure(candidate=str(plan), **record["failure"]) if "failure" in record else None
        figures = tuple(Figures(**function) for function in record.get("figures", ()))
        return Trial(
            plan, record.get("changes", {}), figures, failure, speeds.of_json(record.get("speeds", {}))
        )

    def _attempt(self, plan: Plan, timer: Timer | None) -> dict[str, Any]:
        settings = dict(plan.settings)
        changes, module = Changes(settings), None
        try:
            if plan.kernels is not None:
                lowering = self.builder.lowering(settings)
                with self._planning:
                    done = {
                        name: lowering.planners[name].realise(kernel)
                        for name, kernel in plan.kernels
                        if name in lowering.planners
                    }
                changes = Changes(settings, {name: edits for name, (edits, _) in done.items() if edits})
                module = lowering.module.with_functions(
                    {name: function for name, (_, function) in done.items()}
                )
            figures = self._figures(text := self.builder.compile(settings, module))
            times = timer.record(text) if timer else {}
        except JobFailed as failure:
            limit = {"timed_out_at": self.builder.seconds} if failure.timed_out else {}
            outcome = {"message": failure.message, "reproducer": failure.reproducer}
            return {"failure": outcome, "transient": failure.transient, **limit}
        except Cancelled:
            raise
        except Exception as rejection:  # even a fault of our own costs only this candidate
            if plan == Plan() or isinstance(rejection, OSError):
                raise
            return {"failure": {"message": explain(rejection), "reproducer": None}}
        return {"changes": changes.to_json(), "figures": [*map(asdict, figures)], "speeds": times}

    def _figures(self, text: str) -> tuple[Figures, ...]:
        """Many plans give the same assembly."""
        name = cache.key(text.encode())
        if name not in self._measured:
            self._measured[name] = self.builder.figures(text)
        return self._measured[name]

    def direct_compile(self) -> DirectCompile:
        name = cache.key(self._prefix, "direct")
        if not (record := cache.load_json(name)):
            record = *self.builder.direct, self.builder.diverges
            cache.store_json(name, record)
        return DirectCompile(*record)

    def survey(self, settings: Mapping[str, str]) -> tuple[dict[str, Prospects], bool]:
        """The prospects of each editable kernel, and whether going through MIR loses hints on fences."""
        name = cache.key(self._prefix, "survey", repr(settings))
        if not (record := cache.load_json(name)):
            lowering = self.builder.lowering(settings)
            with self._planning:
                kernels = {name: asdict(planner.prospects()) for name, planner in lowering.planners.items()}
            record = {"kernels": kernels, "lost_fence_hints": lowering.lost_fence_hints}
            cache.store_json(name, record)
        prospects = {
            kernel: Prospects(
                **{**found, "families": {Role(role): group for role, group in found["families"].items()}}
            )
            for kernel, found in record["kernels"].items()
        }
        return prospects, record["lost_fence_hints"]

    def checked_build(self, trial: Trial) -> tuple[str, list[str]]:
        name = cache.key(self._prefix, "checked", repr(trial.changes_json))
        if not (record := cache.load_json(name)):
            record = self.builder.checked_build(trial.changes)
            if self._figures(record[0]) != trial.figures:
                raise Rejected("its recipe gives other code than the search measured")
            cache.store_json(name, record)
        return record[0], record[1]


def explain(error: Exception) -> str:
    expected = isinstance(error, Rejected | HotloopError | JobFailed)
    return str(error) if expected else f"hotloop failed on this build, which is a bug: {error!r}"
