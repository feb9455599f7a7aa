"""The simulation of one compute unit, whose waves each go round a list of ops.

A wave issues in order. In each slot the waves try in the order of their priorities, and then of their age.
Work that a unit serves in order is booked when it issues, so nothing but the waves needs a clock.

Numba compiles this file on first use and keeps the result, so it holds only arrays and numbers.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numba import njit

from hotloop.amd.timing.facts import PATTERN, SIMDS, SLOT
from hotloop.base.arrays import Array

Record = Any  # an element of one of the structured arrays below
_Function = TypeVar("_Function", bound=Callable[..., Any])
_NEVER = 1 << 60
_RING = 512  # more than any queue holds


class Kind(IntEnum):
    PLAIN = 0  # it needs no unit
    SCALAR = 1
    VECTOR = 2
    PACKED = 3  # a vector instruction that cannot run beside an MFMA
    MATRIX = 4
    LDS = 5
    MEMORY = 6
    SCALAR_LOAD = 7
    BARRIER = 8
    PRIORITY = 9


class Stall(IntEnum):
    DEPENDENCE = 0
    SCALAR_UNIT = 1
    VECTOR_UNIT = 2
    MATRIX_PIPE = 3
    LDS_QUEUE = 4
    MEMORY_QUEUE = 5
    RESULT = 6  # of an op that a counter counts
    BARRIER = 7


def integers(names: str, *others: tuple[Any, ...]) -> np.dtype[Any]:
    return np.dtype([*((name, np.int64) for name in names.split()), *others], align=True)


OP = integers(
    "kind "
    "issue "  # for how long it holds its wave
    "port "  # and the way to its unit, which other waves share
    "busy "  # and the unit itself
    "after delay "  # it issues at least `delay` cycles after the op that is `after` places before it
    "wait_vm wait_lgkm "  # the counts that it waits for, or -1
    "counts_vm counts_lgkm "
    "hit_latency miss_latency "
    "is_hidden "  # no wait sees it, to show what it would gain to issue it early
    "priority",
    ("fetch", np.float64),  # the cycles for each line that misses, at the rate that memory sustains
    ("misses", np.float32, PATTERN),  # the cache lines that it fetches in each trip
)
WAVE = integers(
    "first stop simd group "  # its ops, and where it runs
    "owed "  # the barriers that it must pass before its first trip
    "is_measured "
    "at trip ready priority issued vm lgkm "
    "stall "  # the last cause
    "is_waiting arrived",
    ("issue_times", np.int64, 8),
    ("vm_ends", np.int64, (64, 2)),  # when each op in flight ends, and which op decides that
    ("lgkm_ends", np.int64, (64, 2)),
)
EVENT = integers("wave op issue start end stall")  # start and end are those of its unit's work
TALLY = integers(
    "awaited "  # the stalls that were waits for its result
    "culprit",  # the op that it last waited for
    ("stalls", np.int64, len(Stall)),
)
_SIMD = integers("scalar vector matrix reading")  # until when each unit works, and an MFMA reads registers
_PAIR = integers("port count", ("served", np.int64, _RING))  # two SIMDs share their way to LDS
_SHARED = integers(
    "lds port addresser returned count oldest",
    ("in_flight", np.float64),  # lines
    ("fetched", np.float64),  # when memory has caught up
    ("started", np.int64, _RING),
    ("ended", np.int64, _RING),
    ("lines", np.float64, _RING),
)


class Limits(NamedTuple):
    lds_queue: int
    lds_transit: int
    memory_queue: int
    l1_lines: int
    burst_lines: int
    cycles_to_fill: int  # a line of L1


def compiled(function: _Function) -> _Function:
    return cast(_Function, njit(cache=True, nogil=True)(function))


def simulate(
    ops: Array, waves: Array, limits: Limits, warm: int, trips: int, log: Array
) -> tuple[int, Array, int]:
    """Runs `warm` trips, and then measures as many ops as the measured waves have in `trips` more.

    It gives the cycles of those, a `TALLY` for each op, and the number of events that it put in the `log`.
    """
    # A record does not keep its array alive in compiled code, so all arrays are made out here.
    units = np.zeros(SIMDS, _SIMD), np.zeros(SIMDS // 2, _PAIR), np.zeros(1, _SHARED)
    tallies, order = np.zeros(len(ops), TALLY), np.arange(len(waves))
    cycles, logged = _run(ops, waves, order, *units, limits, warm, trips, tallies, log)
    return cycles, tallies, logged


@compiled
def _run(
    ops: Array,
    waves: Array,
    order: Array,
    simds: Array,
    pairs: Array,
    compute_unit: Array,
    limits: Limits,
    warm: int,
    trips: int,
    tallies: Array,
    log: Array,
) -> tuple[int, int]:
    shared, each_trip = compute_unit[0], 0
    for wave in waves:
        each_trip += wave.is_measured * (wave.stop - wave.first)
    now = began = issued = logged = 0
    while issued < (warm + trips) * each_trip:
        is_warm, soonest, reorders = issued >= warm * each_trip, _NEVER, False
        began = began if is_warm else now
        for number in order:
            wave = waves[number]
            if wave.ready <= now and wave.owed:
                wave.owed -= 1
                _arrive(waves, wave, now)
            while wave.ready <= now:
                op, tally, simd, pair = (
                    ops[wave.at],
                    tallies[wave.at],
                    simds[wave.simd],
                    pairs[wave.simd // 2],
                )
                until, cause, culprit = _obstacle(op, wave, simd, shared, limits, now)
                if until > now:
                    wave.ready, wave.stall = _slot(until), cause
                    if is_warm:
                        tally.stalls[cause] += wave.ready - now
                        if cause == Stall.RESULT:
                            tallies[culprit]["awaited"] += wave.ready - now
                            tally.culprit = culprit
                    break
                if op.kind == Kind.BARRIER and not wave.is_waiting:
                    wave.is_waiting, wave.arrived, wave.stall = 1, now, Stall.BARRIER.value
                    _arrive(waves, wave, now)
                    break
                at, start, end = _issue(op, wave, simd, pair, shared, limits, now)
                if is_warm:
                    tally.stalls[Stall.LDS_QUEUE.value] += at - now
                    if wave.is_waiting:
                        tally.stalls[Stall.BARRIER.value] += now - wave.arrived
                    if logged < len(log):
                        event, logged = log[logged], logged + 1
                        event.wave, event.op = number, wave.at
                        event.stall = Stall.LDS_QUEUE.value if at > now else wave.stall
                        event.issue, event.start, event.end = at, start, end
                reorders |= op.kind == Kind.PRIORITY
                issued += wave.is_measured
                _advance(wave, op, at)
        if reorders:
            _sort(order, waves)
        for wave in waves:
            soonest = min(soonest, wave.ready)
        if issued < (warm + trips) * each_trip:
            now = soonest
    return now - began, logged


@compiled
def _slot(time: int) -> int:
    return (time + SLOT - 1) // SLOT * SLOT


@compiled
def _obstacle(
    op: Record, wave: Record, simd: Record, shared: Record, limits: Limits, now: int
) -> tuple[int, int, int]:
    """The first thing that keeps an op from issuing: until when, its cause, and the op that it awaits."""
    until = wave.issue_times[(wave.issued - op.after) % 8] + op.delay
    if op.after and until > now:
        return until, Stall.DEPENDENCE.value, 0
    lgkm, vm = (wave.lgkm - op.wait_lgkm - 1) % 64, (wave.vm - op.wait_vm - 1) % 64
    if 0 <= op.wait_lgkm < wave.lgkm and wave.lgkm_ends[lgkm, 0] > now:
        return wave.lgkm_ends[lgkm, 0], Stall.RESULT.value, wave.lgkm_ends[lgkm, 1]
    if 0 <= op.wait_vm < wave.vm and wave.vm_ends[vm, 0] > now:
        return wave.vm_ends[vm, 0], Stall.RESULT.value, wave.vm_ends[vm, 1]
    if not op.issue:
        return now, 0, 0
    if op.kind == Kind.SCALAR or op.kind == Kind.SCALAR_LOAD:
        return simd.scalar, Stall.SCALAR_UNIT.value, 0
    if (op.kind == Kind.MATRIX or op.kind == Kind.PACKED) and simd.matrix > now:
        return simd.matrix, Stall.MATRIX_PIPE.value, 0
    if op.kind == Kind.MATRIX or op.kind == Kind.PACKED or op.kind == Kind.VECTOR:
        return simd.vector, Stall.VECTOR_UNIT.value, 0
    if (op.kind == Kind.LDS or op.kind == Kind.MEMORY) and simd.reading > now:
        return simd.reading, Stall.MATRIX_PIPE.value, 0
    if op.kind == Kind.MEMORY:
        room = shared.started[(shared.count - limits.memory_queue) % _RING]
        return max(room, shared.port), Stall.MEMORY_QUEUE.value, 0
    return now, 0, 0


@compiled
def _issue(
    op: Record, wave: Record, simd: Record, pair: Record, shared: Record, limits: Limits, now: int
) -> tuple[int, int, int]:
    """When it issues, which only LDS can put off, and when its unit starts and ends it."""
    at, start, end = now, now, now + op.busy
    misses = op.misses[wave.trip % PATTERN]
    latency = op.miss_latency if misses else op.hit_latency
    if not op.issue:
        end = now
    elif op.kind == Kind.SCALAR:
        simd.scalar = end
    elif op.kind == Kind.VECTOR or op.kind == Kind.PACKED:
        simd.vector = end
    elif op.kind == Kind.MATRIX:
        simd.vector, simd.reading, simd.matrix = now + op.port, now + op.port, end
    elif op.kind == Kind.PRIORITY:
        wave.priority = op.priority
    elif op.kind == Kind.SCALAR_LOAD:
        simd.scalar, end = now + SLOT, now + latency
    elif op.kind == Kind.LDS:
        at = _slot(max(now, pair.port, pair.served[(pair.count - limits.lds_queue) % _RING]))
        pair.port = at + op.port
        start = max(at + op.port - SLOT + limits.lds_transit, shared.lds)
        shared.lds = pair.served[pair.count % _RING] = end = start + op.busy
        pair.count += 1
    elif op.kind == Kind.MEMORY:
        start, end = _through_l1(op, shared, limits, misses, latency, now)
    seen = now if op.is_hidden else end + limits.lds_transit if op.kind == Kind.LDS and op.issue else end
    if op.counts_vm:
        _count(wave.vm_ends, wave.vm, seen, wave.at)
        wave.vm += 1
    if op.counts_lgkm:
        _count(wave.lgkm_ends, wave.lgkm, seen, wave.at)
        wave.lgkm += 1
    return at, start, end


@compiled
def _through_l1(
    op: Record, shared: Record, limits: Limits, misses: float, latency: int, now: int
) -> tuple[int, int]:
    """It starts when the cache has room for its lines, and memory is no more than a burst behind.

    Results come back in order, even those of hits.
    """
    start = max(now, shared.addresser)
    while shared.oldest < shared.count and (
        shared.in_flight + misses > limits.l1_lines or shared.count - shared.oldest >= _RING
    ):
        start = max(start, shared.ended[shared.oldest % _RING])
        shared.in_flight -= shared.lines[shared.oldest % _RING]
        shared.oldest += 1
    shared.fetched = max(shared.fetched, float(start))
    start = max(start, int(shared.fetched - limits.burst_lines * op.fetch))
    shared.fetched += misses * op.fetch
    busy = max(op.busy, int(misses * limits.cycles_to_fill))
    shared.port, shared.addresser = now + op.port, start + busy
    shared.returned = max(start + latency, shared.returned) + busy
    if misses:
        shared.returned = max(shared.returned, int(shared.fetched) + latency)
    place = shared.count % _RING
    shared.started[place], shared.ended[place], shared.lines[place] = start, shared.returned, misses
    shared.in_flight += misses
    shared.count += 1
    return start, shared.returned


@compiled
def _count(ends: Array, count: int, end: int, op: int) -> None:
    """A counter falls in order, so an op seems to end no sooner than the one before it."""
    place, before = count % 64, (count - 1) % 64
    if ends[before, 0] > end:
        end, op = ends[before, 0], ends[before, 1]
    ends[place, 0], ends[place, 1] = end, op


@compiled
def _advance(wave: Record, op: Record, at: int) -> None:
    wave.issue_times[wave.issued % 8] = at
    wave.issued += 1
    wave.ready, wave.is_waiting = at + op.issue, 0
    wave.at += 1
    if wave.at == wave.stop:
        wave.at = wave.first
        wave.trip += 1


@compiled
def _arrive(waves: Array, wave: Record, now: int) -> None:
    """At a barrier. It opens a slot after the last wave of the work-group has come."""
    wave.ready = _NEVER
    for other in waves:
        if other.group == wave.group and other.ready != _NEVER:
            return
    for other in waves:
        if other.group == wave.group:
            other.ready = now + SLOT


@compiled
def _sort(order: Array, waves: Array) -> None:
    place = 0
    for priority in range(3, -1, -1):
        for number in range(len(waves)):
            if waves[number].priority == priority:
                order[place] = number
                place += 1
