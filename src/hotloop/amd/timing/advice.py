"""The few changes that would gain most in a loop, in the words of a kernel's author."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hotloop.amd.isa.opcodes import Unit
from hotloop.amd.timing.changes import WIDEST, Changes
from hotloop.amd.timing.engine import Kind
from hotloop.amd.timing.lines import width_of
from hotloop.amd.timing.model import Outcome, Workload
from hotloop.amd.timing.residency import NextWave
from hotloop.amd.timing.result import Advice
from hotloop.base.arrays import Array

_LEAST_GAIN = 0.03
_MOST = 4
_FOLLOWS = 0.02  # of a trip: a wait for less than this is not worth a simulation


class _Idea(NamedTuple):
    kind: str
    steps: Array  # that it is about
    weights: Array  # which of them matter most
    change: Callable[[Array], None]
    say: Callable[[int, str], str]  # from the step that matters most, and where they are
    keeps_bounds: bool = False  # it only moves work


class Adviser:
    def __init__(
        self, workload: Workload, changes: Changes, outcome: Outcome, latency: int, *, is_loop: bool
    ) -> None:
        self._is_loop = is_loop
        self._workload, self._changes, self._outcome, self._latency = workload, changes, outcome, latency
        self._times = workload.ops["issue"] * workload.shares + outcome.stalls.sum(axis=1)

    def advice(self, trip: float, next_wave: NextWave | None) -> tuple[Advice, ...]:
        """`trip` is the cycles of one with all trips of its inner loops."""
        workload, latency, now = self._workload, self._latency, self._outcome.cycles
        bound = max(workload.bounds(latency, workload.shares > 0).values())
        found = []
        for kind, steps, weights, change, say, keeps_bounds in self._ideas():
            if not steps.any():
                continue
            saved = now - max(self._changes.after(change).run(latency).cycles, bound if keeps_bounds else 0)
            if (gain := round(saved / trip, 3)) >= _LEAST_GAIN:
                source, step, where = self._place(steps, weights)
                found.append(Advice(kind=kind, gain=gain, source=source, message=say(step, where)))
        if any(
            each.kind in ("strided-access", "spill", "private-array") for each in found
        ):  # that is the traffic to cut first
            found = [each for each in found if each.kind != "traffic"]
        if next_wave and next_wave.is_near:
            more = replace(workload, groups=next_wave.groups).run(latency).cycles
            if (gain := round((now - more * workload.groups / next_wave.groups) / trip, 3)) >= _LEAST_GAIN:
                message = f"More waves would fill one another's stalls. {next_wave.needs}"
                found.append(Advice(kind="occupancy", gain=gain, source=None, message=message))
        return tuple(sorted(found, key=lambda each: -each.gain)[:_MOST])

    def _ideas(self) -> Iterator[_Idea]:
        changes, outcome, ops, times = self._changes, self._outcome, self._workload.ops, self._times
        awaited, free, early = outcome.awaited, changes.free, changes.early
        for kind, steps, say in (
            ("load-latency", changes.loads, self._late_load),
            ("store-latency", changes.writes & self._is_loop, _awaited_store),
            ("lds-latency", changes.lds_reads, _late_lds_read),
        ):
            if awaited @ steps > _FOLLOWS * outcome.cycles:
                yield _Idea(kind, steps, awaited, early(steps), say, keeps_bounds=True)
        yield _Idea("bank-conflict", changes.conflicts, ops["busy"], changes.no_conflicts, self._conflict)
        yield _Idea("strided-access", changes.scattered, ops["busy"], changes.dense, self._scattered)
        yield _Idea("narrow-access", changes.narrow, times, changes.wide, self._narrow)
        for kind, steps, words in (
            ("spill", changes.spills & ~changes.arrays, _SPILLS),
            ("private-array", changes.arrays, _ARRAYS),
            ("sgpr-spill", changes.sgpr_spills, _SGPR_SPILLS),
            ("move", changes.moves, _MOVES),
            ("nop", changes.nops, _NOPS),
        ):
            yield _Idea(kind, steps, times + awaited, free(steps), self._counted(steps, words))
        barriers = changes.of_kind(Kind.BARRIER)
        if self._count(barriers) >= 2 and not self._is_staggered:
            places = np.flatnonzero(barriers)
            half = max(places[::2], places[1::2], key=lambda each: times[each].sum())
            yield _Idea("barrier", barriers, times, free(half), self._counted(barriers, _BARRIERS))
        if changes.of_kind(Kind.MATRIX).any():
            vector, packed = changes.of_kind(Kind.VECTOR), changes.of_kind(Kind.PACKED)
            overlap = self._counted(vector, _INTERLEAVE + (_PACKED if packed.any() else ""))
            yield _Idea("overlap", vector, times, changes.interleaved, overlap, keeps_bounds=True)
        bounds = self._workload.bounds(self._latency, self._workload.shares > 0)
        if bounds["memory"] == max(bounds.values()):
            steps = changes.of_kind(Kind.MEMORY) & ~changes.spills
            yield _Idea("traffic", steps, ops["misses"].sum(axis=1), changes.less_traffic, _traffic)

    @property
    def _is_staggered(self) -> bool:
        """Then the barriers keep the halves of a work-group apart, and waiting at them is the plan."""
        return any(member.owed for member in self._workload.members)

    def _place(self, steps: Array, weights: Array) -> tuple[str | None, int, str]:
        """The source line with most weight, its weightiest step, and words that say where that is."""
        indices = (
            np.flatnonzero(steps & (self._workload.shares > 0)).tolist() or np.flatnonzero(steps).tolist()
        )
        by_source: Counter[str | None] = Counter()
        for index in indices:
            by_source[self._workload.steps[index].source] += weights[index]
        source = max(by_source, key=lambda each: (each is not None, by_source[each]))
        step = max((n for n in indices if self._workload.steps[n].source == source), key=weights.__getitem__)
        return source, step, source or self._workload.steps[step].instruction.place

    def _count(self, steps: Array) -> int:
        return round(float(self._workload.shares @ steps))

    def _counted(self, steps: Array, words: str) -> Callable[[int, str], str]:
        return lambda _, where: words.format(count=self._count(steps), where=where)

    def _late_load(self, step: int, where: str) -> str:
        awaited, changes = self._outcome.awaited, self._changes
        serial = int((awaited * changes.loads > self._latency / 2 * self._workload.shares.max()).sum())
        kind = "scalar load" if self._workload.steps[step].instruction.unit is Unit.SMEM else "load"
        ahead = ", or a trip ahead (in Triton, raise num_stages)" if self._is_loop else ""
        if serial > 2:
            return (
                f"{serial} loads are awaited one at a time, such as the {kind} at {where}. Issue them "
                f"together{ahead}."
            )
        return (
            f"The {kind} at {where} is awaited too soon: a trip waits {awaited @ changes.loads:,.0f} "
            f"cycles for loads. Issue it earlier{ahead}."
        )

    def _conflict(self, step: int, where: str) -> str:
        each, service = self._workload.steps[step].instruction, self._workload.steps[step].service
        ways = service.cycles / service.least if service else 1
        return (
            f"The {each.name} at {where} has a {ways:.2g}-way bank conflict, so LDS takes that many times as "
            "long. Pad the rows of the tile in LDS, or swizzle it."
        )

    def _scattered(self, step: int, where: str) -> str:
        each, traffic = self._workload.steps[step].instruction, self._workload.steps[step].traffic
        assert traffic
        width, size = width_of(each), self._workload.facts.line_bytes
        apart = (
            "apart by an argument or a loaded index" if traffic.is_guessed else f"{traffic.gap:,} bytes apart"
        )
        shape = (
            f"is strided: its lanes move {width} bytes each, {apart},"
            if traffic.gap > width
            else "has short rows,"
        )
        return (
            f"The access at {where} {shape} so it uses {traffic.wanted / traffic.lines:.0f} bytes of each of "
            f"{traffic.lines:.0f} cache lines of {size}. Let neighbouring lanes take neighbouring elements, "
            f"in rows of at least {size} bytes."
        )

    def _narrow(self, step: int, where: str) -> str:
        each, count = (
            self._workload.steps[step].instruction,
            self._count(self._changes.narrow),
        )
        return (
            f"{count} accesses, such as the {each.name} at {where}, move only {width_of(each)} of a possible "
            f"{WIDEST} bytes for each lane. Give each lane neighbouring elements, and tell the compiler "
            "that they are aligned (in Triton, tl.multiple_of and tl.max_contiguous)."
        )


def _awaited_store(_: int, where: str) -> str:
    return (
        f"The store or atomic at {where} is waited for, if only because a later load shares its counter. "
        "Issue a trip's loads before its stores, or move the store out of the loop."
    )


def _late_lds_read(_: int, where: str) -> str:
    return (
        f"LDS reads are awaited too soon, above all at {where}. Read the next operands while the present "
        "ones are in use, which takes a few more registers."
    )


def _traffic(_: int, where: str) -> str:
    return (
        f"Memory cannot deliver any faster, above all for {where}. This gain is for half the bytes: use a "
        "narrower type, or a larger tile that does more work with each."
    )


_SPILLS = (
    "Vector registers are spilled to scratch: {count} in a trip, above all for {where}. Try `hotloop tune`, "
    "a smaller tile, or more warps."
)
_ARRAYS = (
    "A private array lives in scratch, with {count} accesses in a trip, above all at {where}. Index it only "
    "by constants, or move it to LDS."
)
_SGPR_SPILLS = (
    "SGPRs are spilled to the lanes of a VGPR: {count} in a trip, above all for {where}. Keep fewer "
    "pointers, strides and masks live, or make some of them constants."
)
_MOVES = "Moves between registers take time: {count} in a trip, above all for {where}. Try `hotloop tune`."
_NOPS = (
    "Nops pad results that are used at once: {count} in a trip, above all for {where}. Put other work "
    "between an MFMA and the use of its result."
)
_BARRIERS = (
    "Waves wait for one another at barriers: {count} in a trip, above all at {where}. This gain is for half "
    "as many: do more work in each trip, keep two buffers in LDS, or avoid changes of layout."
)
_INTERLEAVE = (
    "Vector work, above all that of {where}, runs while the matrix pipe stands still. Spread it among the "
    "MFMAs, beside which it is free."
)
_PACKED = " Packed f32 instructions never run beside one."
