"""Running a search: finding what can be varied, then trying plans in parallel within a budget."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from hotloop.errors import HotloopError
from hotloop.targets.occupancy import vector_budget
from hotloop.targets.processors import BANK_SIZE, processor
from hotloop.toolchain import probes
from hotloop.toolchain.base import Action, JobFailed
from hotloop.toolchain.discovery import major_version
from hotloop.tuning import levers, ranking
from hotloop.tuning.levers import LEVERS
from hotloop.tuning.plan import KernelPlan, Plan
from hotloop.tuning.ranking import Bar
from hotloop.tuning.strategy import Space, Strategy
from hotloop.tuning.trials import Trial, Trials

Progress = Callable[[int, int], None]  # compiles done, and the budget

# Unless it is given, a candidate's time limit follows from the direct compile's time.
_SLOWDOWN_ALLOWED = 10
_LEAST_SECONDS = 20
# The direct compile, the compile to MIR, the round trip and one edit.
_LEAST_COMPILES_FOR_MIR = 4
# Pins start from MFMAs in their VGPR form, which an earlier LLVM has to be asked for.
_FIRST_TO_SELECT_VGPR_FORM = 22


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    budget: int
    seed: int
    jobs: int
    timeout: float | None
    min_occupancy: int | None


@dataclass(slots=True)
class Search:
    trials: Trials
    limits: Limits
    progress: Progress
    notes: list[str] = field(default_factory=list)  # what was left out, and why
    compiles: int = 0
    round_trip: Trial | None = None
    interrupted: bool = False
    strategy: Strategy = field(init=False)

    def run(self) -> None:
        """On Ctrl-C this returns with what it has, unless not even the direct compile has ended."""
        toolchain = self.trials.builder.subject.toolchain
        pending: deque[Future[Trial]] = deque()
        pool = ThreadPoolExecutor(self.limits.jobs)
        try:
            self._search(pool, pending)
        except BaseException as error:
            toolchain.processes.kill_all()
            pool.shutdown(cancel_futures=True)
            toolchain.stop()
            if not isinstance(error, KeyboardInterrupt) or not hasattr(self, "strategy"):
                raise
            self.interrupted = True
            for future in pending:
                if not future.cancelled() and not future.exception():
                    self._observe(future.result())
        finally:
            pool.shutdown()

    def _search(self, pool: Executor, pending: deque[Future[Trial]]) -> None:
        limits, builder = self.limits, self.trials.builder
        direct_future = pool.submit(self.trials.run, Plan())
        values_future = pool.submit(self._lever_values)
        direct = direct_future.result()
        self.compiles = 1
        bar = Bar({function.name: function for function in direct.figures}, limits.min_occupancy)
        self.strategy = Strategy(Space({}, (), None, {}), bar, direct, 0, limits.seed)
        seconds, verified = self.trials.direct_compile()
        builder.seconds = limits.timeout or max(
            _LEAST_SECONDS, math.ceil(_SLOWDOWN_ALLOWED * round(seconds, 1))
        )
        if not verified:
            self.notes.append(
                "The direct compile did not pass LLVM's machine verifier, or the toolchain cannot run it."
            )
        if not ranking.total(direct.figures, "waste"):
            self.notes.append(
                "The direct compile has no scratch and no moves in loops, so there is nothing to search for."
            )
            return

        space = self._space(bar, values_future.result())
        self.strategy = strategy = Strategy(space, bar, direct, limits.budget - self.compiles, limits.seed)
        pending.extend(pool.submit(self.trials.run, plan) for plan in strategy.openings())
        # Results are observed in the order of their proposal, a fixed number of trials late. That keeps the
        # workers busy, and makes the outcome the same for any number of them.
        window = max(4, limits.budget // 15)
        while True:
            while len(pending) < window and (plan := strategy.propose()):
                pending.append(pool.submit(self.trials.run, plan))
            if not pending:
                break
            trial = pending[0].result()
            pending.popleft()
            self._observe(trial)
        self.compiles = limits.budget - strategy.remaining
        if self.round_trip and self.round_trip.failure:
            self.notes.append(f"Even unedited MIR could not be used: {self.round_trip.failure.message}")

    def _observe(self, trial: Trial) -> None:
        self.strategy.observe(trial)
        if trial.plan == self.strategy.space.round_trip:
            self.round_trip = trial
        self.compiles += 1
        self.progress(self.compiles, self.limits.budget)

    def _lever_values(self) -> dict[str, tuple[str, ...]]:
        subject = self.trials.builder.subject
        known = probes.options(subject.toolchain)
        values = {
            name: lever.values for name, lever in LEVERS.items() if name in known and not lever.attribute
        }
        if known and (schedulers := probes.schedulers(subject.toolchain, subject.cpu)):
            values[levers.SCHEDULER] = schedulers
        return values

    def _space(self, bar: Bar, values: dict[str, tuple[str, ...]]) -> Space:
        subject = self.trials.builder.subject
        cpu = processor(subject.cpu)
        waves = {
            f.name: min(f.occupancy, self.limits.min_occupancy or f.occupancy)
            for f in bar.direct.values()
            if f.occupancy
        }
        budgets = {name: vector_budget(cpu, count) for name, count in waves.items()}
        groups: list[levers.Settings] = []
        base: dict[str, str | None] = {}
        if not values:
            self.notes.append("This toolchain takes no LLVM options, so no candidate can be verified.")
        elif any(waves[name] < bar.direct[name].occupancy for name in waves):
            base[levers.WAVES] = f"{self.limits.min_occupancy},{self.limits.min_occupancy}"
            groups.append({levers.WAVES: f"{self.limits.min_occupancy},{self.limits.min_occupancy}"})
        if values.pop(levers.VGPR_FORM, None) and cpu.unified_agprs and max(budgets.values()) > BANK_SIZE:
            groups.append({levers.VGPR_FORM: "false", levers.AGPR_ALLOC: str(BANK_SIZE)})
            if major_version(subject.toolchain) < _FIRST_TO_SELECT_VGPR_FORM:
                base[levers.VGPR_FORM] = "true"
                groups.append({levers.VGPR_FORM: "true"})

        reason = None
        if Action.RESUME not in subject.toolchain.actions:
            reason = f"{subject.toolchain.identity} cannot resume MIR (llc and Triton 3.9 can)"
        elif not cpu.unified_agprs:
            reason = "they are made for gfx90a, gfx942 and gfx950"
        elif self.limits.budget < _LEAST_COMPILES_FOR_MIR:
            reason = f"they need a budget of {_LEAST_COMPILES_FOR_MIR} compiles"
        else:
            self.compiles += 1
            plan = Plan().with_settings(base)
            try:
                kernels, lost_fence_hints = self.trials.survey(dict(plan.settings))
            except (JobFailed, HotloopError) as failure:
                reason = f"the compile to MIR failed: {failure}"
            else:
                if lost_fence_hints:
                    self.notes.append(
                        "This LLVM cannot read its own address-space hints on fences back from MIR. "
                        "Builds through MIR go without them and may wait more: compare the waits."
                    )
                if skipped := sorted(budgets.keys() - kernels.keys()):
                    self.notes.append(f"Not edited, for whole-wave code or bundles: {', '.join(skipped)}.")
                if kernels:
                    return Space(
                        values, groups, plan.with_kernels(dict.fromkeys(kernels, KernelPlan())), kernels
                    )
        if reason:
            self.notes.append(
                f"Only settings were searched. AGPR pins, recomputation and reordering were left out: {reason}."
            )
        return Space(values, groups, None, {})
