"""Which plans to try for a loop, and how long to search each.

Several plans get a short search: they differ in how many values they put out of the way, and in how much of a
trip they do early. The best few get a long one, and then registers.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from hotloop.amd.isa import locations
from hotloop.amd.isa.opcodes import Trait, Unit
from hotloop.amd.isa.processors import BANK_SIZE
from hotloop.amd.schedule.graph import AGPRS, VGPRS
from hotloop.amd.schedule.homes import Tenant
from hotloop.amd.schedule.plan import Choices, Plan, Schedule, Task
from hotloop.amd.schedule.trips import Unschedulable

# Shares of the vector registers. An order leaves some spare, since groups do not pack perfectly.
_SPARE = (0.02, 0.035, 0.05, 0.07)
_TIGHT, _ROOMY, _AMPLE = 0.025, 0.08, 0.12  # what the leanest order leaves, for a faster one to use
# The likeliest first: a room, the share of a trip that runs early besides its loads from global memory, and
# whether those loads are buffered.
_ROTATIONS = (
    (_TIGHT, 0.3, False),
    (_TIGHT, 0.5, False),
    (_TIGHT, 0.0, True),
    (_ROOMY, 0.3, False),
    (_TIGHT, 0.3, True),
    (_AMPLE, 0.5, False),
    (_TIGHT, 0.0, False),
    (_ROOMY, 0.15, True),
    (_AMPLE, 0.15, False),
    (_ROOMY, 0.5, True),
    (_TIGHT, 0.7, False),
    (_TIGHT, 0.15, False),
    (_ROOMY, 0.7, False),
)
_NODES = 2600  # in all the rotated plans of a loop
_LEAN, _SHORT, _LONG, _REPAIR = 80, 50, 220, 40  # moves for each node
_SIZE = 700  # nodes: a smaller loop gets more moves for each
_HOT, _WARM, _COOL = 25.0, 12.0, 4.0  # in cycles
_LEAST_STAY = 0.1  # of a trip: a value that lives for less is not worth moving
_CLOSE = 1.1  # the quick model may rank two plans wrongly if they are within this factor


def schedules(task: Task) -> list[Schedule]:
    """The compiler's moves and spills stay only if the values do not fit without them."""
    items = [item for item in task.site.trip.items if item.origin and locations.copied(item.instruction)]
    moves = frozenset(item.origin or 0 for item in items)
    spills = frozenset(item.origin or 0 for item in items if item.instruction.unit is Unit.SCRATCH)
    reason = Unschedulable("does not fit in the registers in any order that was tried")
    for kept in dict.fromkeys((frozenset[int](), spills, moves)):
        try:
            if found := [*_finalists([*_plans(task, Choices(kept))])]:
                return found
        except Unschedulable as error:
            reason = error
    raise reason


def _plans(task: Task, choices: Choices) -> Iterator[Plan]:
    yield (plain := _searched(_housed(Plan(task, choices), _TIGHT), _SHORT, _HOT))
    order = plain.origins
    loads = {
        origin
        for each, origin, *_ in task.site.trip.items
        if each.unit is Unit.VMEM and each.effects.traits & Trait.ATOMIC == Trait.LOADS
    }
    seen = {plain.choices._replace(order=())}
    skipped = task.seed % 3 * 2  # so that runs with other seeds try other plans
    tries = [(_ROOMY, choices)]
    for room, share, is_buffered in _ROTATIONS[skipped:][: max(_NODES // plain.size, 2)]:
        early = frozenset([*loads, *order[: round(share * len(order))]])
        tries.append((room, choices._replace(order=order, early=early, is_buffered=is_buffered)))
    for room, wanted in tries:
        with suppress(Unschedulable):
            plan = _housed(Plan(task, wanted), room)
            if plan.choices._replace(order=()) not in seen:
                seen.add(plan.choices._replace(order=()))
                yield _searched(plan, _SHORT, _HOT)


def _finalists(plans: Sequence[Plan]) -> Iterator[Schedule]:
    """A plan that is not rotated fits most easily, so one of those is the last resort."""
    ranked = sorted(plans, key=lambda plan: plan.cycles * (1 + 0.01 * plan.lacking))
    resort = next(plan for plan in ranked if not plan.choices.early)
    wanted, least = 1 + _SIZE // resort.size, None
    for plan in dict.fromkeys([*ranked[: wanted + 1], resort]):
        if least and (not wanted or plan.cycles > _CLOSE * least):
            break
        if schedule := _finished(plan):
            wanted, least = wanted - 1, min(least or plan.cycles, plan.cycles)
            yield schedule


def _finished(plan: Plan) -> Schedule | None:
    _searched(plan, _LONG, _WARM)
    for spare in _SPARE:
        if spare != _SPARE[0]:
            _searched(plan, _REPAIR, _COOL, spare)
        with suppress(Unschedulable):
            if schedule := plan.schedule():
                return schedule
    return None


def _searched(plan: Plan, moves: int, heat: float, spare: float = _SPARE[0]) -> Plan:
    effort = plan.task.effort * max(_SIZE / plan.size, 1) ** 0.5
    plan.search(round(moves * effort), _registers(plan.task, spare), heat)
    return plan


def _registers(task: Task, share: float) -> int:
    """A small budget needs a larger share, since its groups are no narrower."""
    return round(share * math.sqrt(2 * BANK_SIZE * (len(task.banks[VGPRS]) + len(task.banks[AGPRS]))))


def _housed(plan: Plan, room: float) -> Plan:
    """With enough values out of the way that its leanest order leaves that room, if that can be."""
    task, tenants = plan.task, None
    for extra in (0, _registers(task, _SPARE[0])):
        over, tenants = plan.lean(_LEAN, _registers(task, room)), tenants or plan.tenants
        lacking = (count + extra if count > extra // 4 else 0 for count in over[:2])
        if (choices := _with_fewer(task, plan.choices, tenants, *lacking)) == plan.choices:
            break
        plan = Plan(task, choices if choices.early else choices._replace(order=plan.origins))
    return plan


def _with_fewer(task: Task, choices: Choices, tenants: list[Tenant], vgprs: int, vectors: int) -> Choices:
    """Frees that many VGPRs and vector registers of either bank, for the fewest reloads and copies."""
    left = [each for each in tenants if each not in choices.in_scratch]
    constants = [each for each in left if each.is_constant and task.first_free_slot]
    spilled = _enough(sorted(constants, key=lambda each: each.uses / each.size), vectors)
    movable = [
        each
        for each in left
        if each.needs_vgprs and each.stay > _LEAST_STAY * each.size and each not in choices.in_agprs + spilled
    ]
    vgprs -= sum(each.size for each in spilled if each.needs_vgprs)
    parked = _enough(
        sorted(movable, key=lambda each: each.copies / each.stay), vgprs if task.banks[AGPRS] else 0
    )
    return choices._replace(in_scratch=choices.in_scratch + spilled, in_agprs=choices.in_agprs + parked)


def _enough(tenants: Iterable[Tenant], registers: int) -> tuple[Tenant, ...]:
    found = []
    for each in tenants:
        if registers > 0:
            found.append(each)
            registers -= each.size
    return tuple(found)
