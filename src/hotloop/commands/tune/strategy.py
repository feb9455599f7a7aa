"""Which plan to try next: informed openings, then a seeded climb from the best so far, then shrinking it."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

from hotloop.commands.tune import levers, moves, ranking
from hotloop.commands.tune.levers import LEVERS
from hotloop.commands.tune.plan import KernelPlan, Plan
from hotloop.commands.tune.ranking import Bar
from hotloop.commands.tune.space import Space
from hotloop.commands.tune.trials import Trial

# Of the climb, where MIR can be edited: the part that is spent on settings alone.
_SETTINGS_SHARE = 0.1
# Once nothing is wasted, stop after this many trials without a gain.
_PATIENCE = 8
# An early setting gives other MIR, which costs a compile and a new analysis before any edit can be tried.
_COMPILES_PER_LOWERING = 60
_ATTEMPTS = 200
_CLEAR_GAIN = 0.02  # of the cost; a null change to the IR moves it by less


class Strategy:
    """Its proposals depend only on the seed and on the trials that it has been shown, in their order."""

    def __init__(self, space: Space, bar: Bar, direct: Trial, compiles: int, seed: int) -> None:
        self.space = space
        self.bar = bar
        self.remaining = compiles
        self.trials = [direct]
        self._rng = random.Random(seed)
        self._proposed = {direct.plan}
        self._lowered: list[levers.Settings] = []
        self._most_lowerings = 2 + compiles // _COMPILES_PER_LOWERING
        self._last_gain = 0

    def observe(self, trial: Trial) -> None:
        best = self.ranked()[0]
        self.trials.append(trial)
        if trial.figures and self._rank(trial) < self._rank(best):
            self._last_gain = len(self.trials)

    def ranked(self) -> list[Trial]:
        """The builds that may be offered, the best first. The direct compile is always one."""
        return sorted(
            (t for t in self.trials if t.figures and all(map(self.bar.admits, t.figures))), key=self._rank
        )

    def _rank(self, trial: Trial) -> tuple[object, ...]:
        # The direct compile keeps its place against a build that is only a few instructions shorter.
        wasted = ranking.total(trial.figures, "waste") >= ranking.total(self.trials[0].figures, "waste")
        wasted &= not self._pays(trial)
        return wasted and trial.plan != Plan(), ranking.total(trial.figures, "cost"), trial.plan.size

    def _pays(self, trial: Trial) -> bool:
        """Whether it has a boundary, and is clearly cheaper than the direct compile."""
        cost, direct = (ranking.total(each.figures, "cost") for each in (trial, self.trials[0]))
        return levers.BOUNDARY in dict(trial.plan.settings) and cost <= direct * (1 - _CLEAR_GAIN)

    def boundaries(self, places: Sequence[str]) -> list[Plan]:
        """A plan for each of the first places, within a fifth of the budget."""
        plans = (Plan().with_settings({levers.BOUNDARY: place}) for place in places[: self.remaining // 5])
        return [plan for plan in plans if self._claim(plan)]

    def paying_boundaries(self) -> dict[str, Trial]:
        """By source line: those that pay with no other change, the best first."""
        alone = (trial for trial in self.ranked() if trial.plan.size == (False, 1) and self._pays(trial))
        return {trial.plan.settings[0][1]: trial for trial in alone}

    def head_start(self) -> list[Plan]:
        """Plans to keep the workers busy while the MIR is analysed, if the budget can spare them."""
        return [plan for plan in islice(self._settings_openings(), self.remaining // 25) if self._claim(plan)]

    def widen(self, space: Space) -> None:
        """Take on what the analysis found, and what it cost."""
        self.space = space
        self.remaining -= space.compiles
        self._lowered = [levers.early(dict(space.round_trip.settings))] if space.round_trip else []

    def openings(self) -> list[Plan]:
        """Plans that need no results, within half of the budget."""
        floor = self.remaining // 2
        pairs = zip_longest(self._edit_openings(), self._settings_openings())
        plans = filter(None, (self.space.round_trip, *(plan for pair in pairs for plan in pair)))
        return [plan for plan in plans if self.remaining > floor and self._claim(plan)]

    def propose(self) -> Plan | None:
        """The next plan, or None if there is none until more trials are observed."""
        best = self.ranked()[0]
        simpler = [plan for plan in best.plan.simplifications() if plan not in self._proposed]
        finished = (
            not ranking.total(best.figures, "waste") and len(self.trials) - self._last_gain >= _PATIENCE
        )
        if finished or self.remaining <= len(simpler) + 1:
            return next((plan for plan in simpler if self._claim(plan)), None) or (
                None if finished else self._climb()
            )
        return self._climb() or next((plan for plan in simpler if self._claim(plan)), None)

    def _claim(self, plan: Plan) -> bool:
        """Charge a new plan to the budget, with the compile to MIR that it may need."""
        early = levers.early(dict(plan.settings))
        needs_lowering = plan.uses_mir and early not in self._lowered
        if plan in self._proposed or self.remaining < 1 + needs_lowering:
            return False
        if needs_lowering and len(self._lowered) >= self._most_lowerings:
            return False
        self._proposed.add(plan)
        self._lowered += [early] * needs_lowering
        self.remaining -= 1 + needs_lowering
        return True

    def _settings_openings(self) -> Iterator[Plan]:
        singles = [
            levers.SCHEDULER,
            levers.TRACKERS,
            levers.UNIFORM_BRANCHES,
            levers.CLASS_PRIORITY,
            levers.NO_HOISTING,
        ]
        for group in self.space.groups:
            yield Plan().with_settings(group)
        for name in dict.fromkeys([*singles, *(() if self.space.round_trip else self.space.values)]):
            for value in self.space.values.get(name, ()):
                yield Plan().with_settings({name: value})

    def _edit_openings(self) -> Iterator[Plan]:
        if not (base := self.space.round_trip):
            return
        options = {
            name: moves.openings(kernel)
            for name, kernel in self.space.kernels.items()
            if self.bar.direct[name].waste
        }
        plans = [
            base.with_kernels({name: choices[index % len(choices)] for name, choices in options.items()})
            for index in range(max(map(len, options.values()), default=0))
        ]
        yield from plans[:2]
        partners = {levers.TRACKERS: "true", levers.SCHEDULER: "iterative-minreg"}
        if places := self.space.values.get(levers.BOUNDARY):
            partners[levers.BOUNDARY] = places[0]
        if any(kernel.branchy for kernel in self.space.kernels.values()):
            partners[levers.UNIFORM_BRANCHES] = "true"
        for name, value in partners.items():
            if plans and value in self.space.values.get(name, ()):
                yield plans[0].with_settings({name: value})
        yield from plans[2:]

    def _climb(self) -> Plan | None:
        edit = bool(self.space.round_trip) and self._rng.random() > _SETTINGS_SHARE
        # A build that misses the bar can still be one step from one that clears it.
        usable = [t for t in self.trials if t.figures and all(map(self.bar.keeps_occupancy, t.figures))]
        parents = [trial for trial in usable if trial.plan.uses_mir == edit] or usable
        parents.sort(key=lambda trial: (ranking.total(trial.figures, "cost"), trial.plan.size))
        if parents[0].plan.uses_mir and self._claim(combined := self._best_of_each_kernel(parents)):
            return combined
        for _ in range(_ATTEMPTS if self.remaining else 0):
            parent = parents[min(int(self._rng.expovariate(1.2)), len(parents) - 1)]
            edits = parent.plan.uses_mir and self._rng.random() < 0.6
            if self._claim(plan := self._other_edits(parent) if edits else self._other_settings(parent.plan)):
                return plan
        return None

    def _best_of_each_kernel(self, parents: Sequence[Trial]) -> Plan:
        """Kernels compile independently, so under the same settings each can take its own best edits."""
        best = parents[0].plan
        chosen: dict[str, tuple[float, KernelPlan]] = {}
        for trial in (trial for trial in parents if trial.plan.settings == best.settings):
            costs = {function.name: function.cost for function in trial.figures}
            for name, kernel in trial.plan.kernels or ():
                if name not in chosen or costs[name] < chosen[name][0]:
                    chosen[name] = costs[name], kernel
        return best.with_kernels({name: kernel for name, (_, kernel) in chosen.items()})

    def _other_edits(self, parent: Trial) -> Plan:
        figures = {function.name: function for function in parent.figures}
        kernels = dict(parent.plan.kernels or ())
        wasteful = [name for name in kernels if figures[name].waste] or list(kernels)
        return parent.plan.with_kernels(
            {
                name: moves.step(kernels[name], self.space.kernels[name], figures[name], self._rng)
                for name in wasteful
            }
        )

    def _other_settings(self, plan: Plan) -> Plan:
        options: list[levers.Settings] = [*self.space.groups]
        weights = [0.5] * len(options)
        for name, values in self.space.values.items():
            options += [{name: value} for value in values]
            weights += [LEVERS[name].weight / len(values)] * len(values)
        if not options:
            return plan
        chosen = self._rng.choices(options, weights)[0]
        is_set = chosen.items() <= dict(plan.settings).items()
        return plan.with_settings(dict.fromkeys(chosen) if is_set else chosen)
