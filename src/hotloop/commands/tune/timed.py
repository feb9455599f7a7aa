"""The time objective: rescheduling a few builds, and ranking all by their modelled time."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace

from hotloop.amd.timing.times import TIE
from hotloop.commands.tune import ranking, safety, schedules, speeds
from hotloop.commands.tune.origin import Origin
from hotloop.commands.tune.plan import Plan
from hotloop.commands.tune.ranking import Bar
from hotloop.commands.tune.result import Failure
from hotloop.commands.tune.schedules import Schedules
from hotloop.commands.tune.search import Found, Limits
from hotloop.commands.tune.speeds import Timer
from hotloop.commands.tune.trials import Trial, explain
from hotloop.llvm.toolchain.processes import Cancelled

_COMPILES_FOR_A_SCHEDULE = 20  # of the budget
_SECONDS_BETWEEN_REPORTS = 0.2
_Outcome = tuple[Trial | None, list[str]]  # with notes on the loops that were left alone


def compiles(budget: int) -> int:
    """Where loops are rescheduled, compiles only supply starting points, and the first few do that."""
    return min(budget, 10 + budget // 10)


def runs(budget: int) -> int:
    """Of the scheduler."""
    return 1 + budget // _COMPILES_FOR_A_SCHEDULE


def effort(budget: int) -> float:
    """How long each of those anneals, beside the time at the default budget."""
    return min(max(budget / 60, 0.3), 10.0)


def ranked(trials: Sequence[Trial], bar: Bar) -> list[Trial]:
    """Those that may be offered, the best first: the simplest of those that tie with the fastest.

    The first of `trials` is the direct compile.
    """
    offered = (t for t in trials if t.figures and all(map(bar.keeps_occupancy, t.figures)))
    gains = [(speeds.gain(trials[0].speeds, trial.speeds), trial) for trial in offered]
    left, found = [(gain, trial) for gain, trial in gains if gain], []
    while left:
        top = max(gain for gain, _ in left)
        ties = (index for index, (gain, _) in enumerate(left) if gain * TIE > top)
        found.append(left.pop(min(ties, key=lambda index: (_intricacy(left[index][1]), -left[index][0])))[1])
    return found


def _intricacy(trial: Trial) -> tuple[object, ...]:
    """Of rescheduled builds, only that of the direct compile is proved to give its very bits."""
    return bool(trial.schedule), not trial.plan.is_stock, trial.plan.size


class Rescheduling:
    def __init__(self, found: Found, origin: Origin, scheduler: Schedules, timer: Timer) -> None:
        self._found, self._origin, self._scheduler, self._timer = found, origin, scheduler, timer
        self._stop = threading.Event()

    def run(self, limits: Limits, progress: Callable[[int], None]) -> None:
        """Half the runs try different builds, and the others try the best of those again with other seeds.

        It adds to what was found. After Ctrl-C, it keeps the runs that have ended.
        """
        found, total, futures = self._found, runs(limits.budget), list[Future[_Outcome]]()

        def finish(starts: Iterable[tuple[Trial, int]]) -> list[Trial]:
            futures.extend(pool.submit(self._attempt, *start) for start in starts)
            while waiting := wait(futures, _SECONDS_BETWEEN_REPORTS).not_done:
                progress(len(futures) - len(waiting))
            return [trial for trial, _ in map(Future.result, futures) if trial]

        with ThreadPoolExecutor(limits.jobs) as pool:
            try:
                starts = self._starts()[: -(-total // 2)]
                made = finish((start, limits.seed) for start in starts)
                best = next(
                    (t.plan for t in ranked([found.trials[0], *made], found.bar) if t.schedule), Plan()
                )
                again = next(trial for trial in found.trials if trial.plan == best)
                finish((again, limits.seed + 1 + n) for n in range(total - len(starts)))
            except KeyboardInterrupt:
                found.interrupted = True
            finally:
                self._stop.set()
        outcomes = [each.result() for each in futures if not isinstance(each.exception(), Cancelled)]
        found.trials += (trial for trial, _ in outcomes if trial)
        found.notes += min(outcomes, key=lambda outcome: len(outcome[1]))[1] if outcomes else []

    def _starts(self) -> list[Trial]:
        """The direct compile, and the builds of least cost, which leave the scheduler the most registers."""
        direct, *others = self._found.trials
        usable = [t for t in others if t.figures and all(map(self._found.bar.keeps_occupancy, t.figures))]
        usable = [
            t for t in usable if ranking.total(t.figures, "cost") < ranking.total(direct.figures, "cost")
        ]
        usable.sort(key=lambda trial: (ranking.total(trial.figures, "cost"), trial.plan.size))
        distinct: dict[object, Trial] = {}
        for trial in (*usable[:1], direct, *usable[1:]):
            distinct.setdefault(trial.figures, trial)
        return [*distinct.values()]

    def _attempt(self, start: Trial, seed: int) -> _Outcome:
        try:
            self._tick()
            text = self._found.build(start)[0]
            text = safety.mended(text, safety.of(text).additions)
            schedule, notes = self._scheduler.search(text, seed, self._tick)
            if not schedule:
                return None, notes
            text, _ = schedules.applied(text, schedule, self._origin)
            figures, times = self._origin.figures(text), self._timer.speeds(text)
            return replace(start, schedule=schedule, figures=figures, speeds=times), notes
        except (Cancelled, OSError):
            raise
        except Exception as error:  # even a fault of our own costs only this candidate
            failure = Failure(candidate=f"{start.plan}, rescheduled", message=explain(error), reproducer=None)
            return replace(start, figures=(), failure=failure), []

    def _tick(self) -> None:
        if self._stop.is_set():
            raise Cancelled
