"""A loop as a compute unit runs it: its simulated time, and the least time that each unit needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hotloop.amd.timing import engine
from hotloop.amd.timing.costs import Costs, Step
from hotloop.amd.timing.engine import EVENT, WAVE, Kind
from hotloop.amd.timing.facts import PATTERN, SIMDS, SLOT, Facts
from hotloop.base.arrays import Array

_EVENTS = 30_000  # about as many as a simulation measures
_LEAST_TRIPS = 4


class Member(NamedTuple):
    """A wave of a work-group."""

    first: int  # this and the next delimit its trip
    stop: int
    owed: int = 0  # the barriers that it passes before the loop, and some other wave does not
    is_measured: bool = True  # false if it runs another loop beside this one


class Outcome(NamedTuple):
    """Each figure is for one trip of one wave. The arrays go by step."""

    cycles: float
    stalls: Array  # also by cause
    awaited: Array  # the stalls that were waits for this step's result
    culprits: Array  # of a wait: the step that it last waited for
    events: Array  # only if they were asked for


@dataclass(frozen=True, slots=True)
class Workload:
    facts: Facts
    steps: Sequence[Step]  # the trips of the members, one after another
    ops: Array  # for each step
    members: Sequence[Member]
    groups: int  # the work-groups that share the compute unit

    @staticmethod
    def of(
        costs: Costs, steps: Sequence[Step], members: Sequence[Member], groups: int, *, drains: bool = False
    ) -> Workload:
        """With `drains`, a trip is a wave's life, which ends when all that it has issued has ended."""
        trips = sorted({member[:2] for member in members})
        ops = [costs.ops(steps[first:stop], len(members) * groups) for first, stop in trips]
        for each in ops if drains else ():
            each[-1]["wait_vm"] = each[-1]["wait_lgkm"] = 0
        return Workload(costs.facts, steps, np.concatenate(ops), members, groups)

    def with_ops(self, ops: Array) -> Workload:
        return replace(self, ops=ops)

    @property
    def shares(self) -> Array:
        """For each step, the share of the measured waves that run it."""
        measured = [member for member in self.members if member.is_measured]
        return self._runners(measured) / len(measured)

    def run(self, latency: float, *, logs: bool = False) -> Outcome:
        facts, waves = self.facts, np.zeros(self.groups * len(self.members), WAVE)
        for name, column in zip(Member._fields, zip(*self.members, strict=True), strict=True):
            waves[name] = column * self.groups
        numbers = np.arange(len(waves))
        waves["at"], waves["simd"], waves["group"] = (
            waves["first"],
            numbers % SIMDS,
            numbers // len(self.members),
        )
        each_trip, misses = int((waves["stop"] - waves["first"]).sum()), self.ops["misses"]
        trips = PATTERN
        while (
            trips > _LEAST_TRIPS
            and trips * each_trip > _EVENTS
            and (misses[:, : trips // 2] == misses[:, trips // 2 : trips]).all()
        ):
            trips //= 2
        limits = engine.Limits(
            facts.lds_queue,
            facts.lds_transit,
            facts.memory_queue,
            facts.l1_lines,
            facts.burst_lines,
            facts.line_bytes // facts.l1_bytes_a_cycle,
        )
        log = np.zeros(trips * each_trip if logs else 0, EVENT)
        cycles, tallies, logged = engine.simulate(self.at(latency), waves, limits, trips // 2, trips, log)
        weights = (self.shares > 0) / (trips * waves["is_measured"].sum())
        stalls, awaited = tallies["stalls"] * weights[:, None], tallies["awaited"] * weights
        return Outcome(cycles / trips, stalls, awaited, tallies["culprit"], log[:logged])

    def bounds(self, latency: float, counted: Array) -> dict[str, float]:
        """For how long each unit is busy with the `counted` steps. No trip is shorter than any of these."""
        ops, facts = self.at(latency), self.facts
        kind, busy, port = ops["kind"], ops["busy"], ops["port"]
        resident, is_run = [*self.members] * self.groups, (ops["issue"] > 0) * counted
        on_simds = np.array([self._runners(resident[simd::SIMDS]) for simd in range(SIMDS)]) * is_run
        on_unit = on_simds.sum(axis=0)
        is_vector, is_memory = (kind == Kind.VECTOR) | (kind == Kind.PACKED), kind == Kind.MEMORY
        misses = ops["misses"].mean(axis=1) * is_memory
        fetches = np.stack([ops["fetch"], ops["miss_latency"] / facts.l1_lines]) @ (on_unit * misses)
        found = {
            "matrix": on_simds @ (busy * (kind == Kind.MATRIX)),
            "vector": on_simds @ (busy * is_vector + port * (kind == Kind.MATRIX)),
            "scalar": on_simds @ (SLOT * ((kind == Kind.SCALAR) | (kind == Kind.SCALAR_LOAD))),
            "lds": (on_unit @ (busy * (kind == Kind.LDS)), on_unit @ (port * (kind == Kind.LDS)) / 2),
            "l1": on_unit @ (busy * is_memory),
            "memory": fetches,
            "issue": self.shares * counted @ ops["issue"],
        }
        return {unit: float(np.max(cycles)) for unit, cycles in found.items()}

    def at(self, latency: float) -> Array:
        """The ops. A latency below the usual one means more hits in L2, and so a higher rate of lines too."""
        ops, facts = self.ops.copy(), self.facts
        ops["miss_latency"][ops["miss_latency"] == 0] = max(round(latency), 1)
        rate = facts.memory_bytes_a_cycle * np.maximum(facts.latency / ops["miss_latency"], 1)
        ops["fetch"] = facts.line_bytes / np.minimum(rate, facts.l1_bytes_a_cycle)
        return ops

    def _runners(self, members: Sequence[Member]) -> Array:
        counts = np.zeros(len(self.ops))
        for member in members:
            counts[member.first : member.stop] += 1
        return counts
