"""Thinning one function's barriers. Each freedom gets its turn, and the credit for what it drops."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import StrEnum
from functools import partial

from hotloop.ascend.pto import Op, Region
from hotloop.ascend.result import Fate
from hotloop.ascend.thinning import placement, relocation, schedule
from hotloop.ascend.thinning.constraints import constraints
from hotloop.ascend.thinning.judge import Judge, Pair
from hotloop.ascend.thinning.runs import Run, split


class Level(StrEnum):
    SAFE = "safe"
    BALANCED = "balanced"
    AGGRESSIVE = "aggressive"


class Optimiser:
    def __init__(self, judge: Judge, level: Level) -> None:
        self.judge = judge
        self.dropped: dict[Op, Fate] = {}
        self.addresses: dict[Op, int] = {}
        self.repeats = False  # whether the repeat rule is in force
        self.pinned: dict[Op, Pair] = {}
        self._frozen: set[Op] = set()  # ops whose runs keep their order
        for pair, barriers in self.judge.unsettled():
            if not (level is Level.AGGRESSIVE and pair.follows_repeats):
                self.pinned |= dict.fromkeys(barriers, pair)
                self._frozen |= {pair.a.op, pair.b.op} if pair.hazard else set()
        self._pieces = dict(split(self.judge, self.pinned))
        self._thin(None)
        if level is not Level.SAFE:
            self._thin(Fate.REORDERED)
        if level is Level.AGGRESSIVE:
            self.repeats = True
            self._thin(Fate.REPEAT)
            self._relocate()

    @property
    def runs(self) -> list[Run]:
        """Those that have barriers."""
        return [p for pieces in self._pieces.values() for p in pieces if isinstance(p, Run) and p.barriers]

    def order(self, old: Run | None = None, new: Run | None = None) -> dict[Region, list[Op]]:
        """Of every region as it stands, or with one run replaced."""
        order: dict[Region, list[Op]] = {region: [] for region in self._pieces}
        for region, pieces in self._pieces.items():
            for piece in pieces:
                order[region] += (
                    (new if new and piece is old else piece).listed if isinstance(piece, Run) else [piece]
                )
        return order

    def new_pairs(self, old: Run, new: Run) -> list[Pair]:
        return self.judge.new_pairs(self.order(old, new), repeats=self.repeats)

    def bare(self, run: Run, ops: Sequence[Op]) -> list[Pair]:
        """The new pairs, with a run's ops in this order and no barrier among them."""
        return self.new_pairs(run, Run(run.region, tuple(ops), ()))

    def _thin(self, fate: Fate | None, touching: Collection[str] | None = None) -> None:
        """With no `fate`, the ops keep their order. `touching` picks the runs that use these values."""

        def chosen() -> list[Run]:
            return [
                r
                for r in self.runs
                if touching is None or any(n in touching for op in r.ops for n in op.operands)
            ]

        for run in chosen():
            run = self._pruned(run, fate or Fate.REDUNDANT)
            if better := self._rearranged(run, len(run.barriers) - 1, reorder=bool(fate)):
                self._replace(run, better, fate or Fate.MERGED)
        count = None
        while count != len(self.dropped):
            count = len(self.dropped)
            for barrier in [op for run in chosen() for op in self._for_other_runs(run)]:
                if barrier not in self.dropped:
                    self._hand_over(barrier, fate)

    def _pruned(self, run: Run, fate: Fate) -> Run:
        """Delete each barrier that nothing needs."""
        for barrier in self._for_other_runs(run):
            if not self.new_pairs(run, without := run.without(barrier)):
                run = self._replace(run, without, fate)
        return run

    def _for_other_runs(self, run: Run) -> list[Op]:
        """The barriers that no pair within the run depends on."""
        needs = set(map(run.need, filter(run.holds, self.bare(run, run.ops))))
        others = ((op, run.without(op).gaps) for _, op in run.barriers)
        return [op for op, gaps in others if all(need.is_met(gaps) for need in needs)]

    def _hand_over(self, barrier: Op, fate: Fate | None) -> None:
        """Delete a barrier if another run can do its work with those that it has."""
        run = next(run for run in self.runs if barrier in run.listed)
        pairs = self.new_pairs(run, without := run.without(barrier))
        self._replace(run, without, fate or Fate.MERGED)
        if not pairs:
            return
        for other in self.runs:
            is_involved = other is not without and any(w.op in other.ops for w in pairs[0][:2])
            if is_involved and (helping := self._rearranged(other, len(other.barriers), reorder=bool(fate))):
                self._replace(other, helping, fate or Fate.MERGED)
                return
        self._replace(without, run, Fate.MERGED)
        del self.dropped[barrier]

    def _rearranged(self, run: Run, most: int, *, reorder: bool) -> Run | None:
        """The run with no more barriers than `most`, if that can be done."""
        if most < 0:
            return None
        options = [run]
        if reorder and run.ops and self._frozen.isdisjoint(run.ops):
            given = constraints(run.ops, self.judge, partial(self.bare, run), repeats=self.repeats)
            options += map(run.reordered, schedule.orders(given, self.bare(run, run.ops)))
        placed = []
        for option in {option.ops: option for option in options}.values():
            needs = {option.need(pair) for pair in self.bare(run, option.ops)}
            if len(gaps := placement.fewest(needs, len(option.ops), option.gaps)) <= most:
                placed.append(option.with_gaps(gaps))
        placed.sort(key=lambda option: len(option.barriers))
        return next((option for option in placed if not self.new_pairs(run, option)), None)

    def _replace(self, old: Run, new: Run, fate: Fate) -> Run:
        self._pieces[old.region] = [new if piece is old else piece for piece in self._pieces[old.region]]
        kept = {op for _, op in new.barriers}
        self.dropped |= {op: fate for _, op in old.barriers if op not in kept}
        return new

    def _relocate(self) -> None:
        """A move stays if it lets a barrier go."""
        first = self.judge
        for webs in list(
            relocation.proposals(
                first, [Run(r.region, tuple(sorted(r.ops, key=lambda op: op.line)), ()) for r in self.runs]
            )
        ):
            fresh = [web for web in webs if self.addresses.keys().isdisjoint(web.addresses)]
            if not fresh or not (addresses := relocation.placed((first, self.judge), fresh)):
                continue
            judge, count = self.judge, len(self.dropped)
            self.judge = Judge(first.function, self.addresses | addresses)
            self._thin(Fate.RELOCATED, {op.results[0] for op in addresses})
            if len(self.dropped) > count:
                self.addresses |= addresses
            else:
                self.judge = judge
