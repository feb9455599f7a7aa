"""The check of LDS for one kernel: which work-group to take, and how closely to look."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hotloop.amd.analysis.routes import Gap, Routes
from hotloop.amd.check.findings import Hazard
from hotloop.amd.check.races import Races
from hotloop.amd.code.kernel import Shape
from hotloop.amd.emulate.dispatch import work_items
from hotloop.amd.isa.registers import LANES
from hotloop.amd.lanes.accesses import Accesses
from hotloop.amd.lanes.variants import Effort
from hotloop.amd.lanes.walk import Walk
from hotloop.base.errors import Undecided

_THOROUGH = Effort(exact=300, by_address=32, keeps_inactive_lanes=True)


class LdsCheck(NamedTuple):
    found: list[Hazard | Gap]
    work_items: int | None  # None if the kernel has no use for LDS


def check(routes: Routes, shape: Shape | None, dynamic_lds: int) -> LdsCheck:
    """Without a `shape`, the work-group is the largest row of work-items that the kernel allows."""
    touches_lds = Accesses(routes).touches_lds
    if not (
        first := next((each for block in routes.blocks for each in block.code if touches_lds(each)), None)
    ):
        return LdsCheck([], None)
    kernel = routes.kernel
    stated = shape or kernel.required_shape
    shape = stated or (min(kernel.footprint.workgroup_sizes[1], 1024), 1, 1)
    try:
        with np.errstate(all="ignore"):
            walk = _walk(routes, shape, Effort())
            waves = 0 if stated else _waves_that_fit(walk, kernel.footprint.lds_bytes + dynamic_lds)
            if waves == 1 and _races(routes, shape, walk):  # one wave has no races, so that is no safe guess
                raise Undecided("its LDS seems to be for one wave, more would race, and --block does not say")
            if waves:
                walk = _walk(routes, shape := (waves * LANES, 1, 1), Effort())
            may_have_rows = not stated and (
                not kernel.descriptor or kernel.descriptor["system_vgpr_workitem_id"]
            )
            if may_have_rows and _outline(walk) != _outline(_walk(routes, shape, Effort(), has_rows=True)):
                raise Undecided("it goes by the work-group's rows, and --block X,Y,Z does not give them")
            return LdsCheck(_races(routes, shape, walk), math.prod(shape))
    except Undecided as error:
        return LdsCheck([Gap(first, f"and the other accesses to LDS cannot be checked: {error.cause}")], None)


def _walk(routes: Routes, shape: Shape, effort: Effort, *, has_rows: bool = False) -> Walk:
    """`has_rows` gives each work-item some other y and z, to show whether they matter."""
    items, ids = work_items(routes.kernel, shape)
    rows = (items % 37 << 10 | items % 5 << 20) * has_rows
    return Walk(routes, ids | rows, items < math.prod(shape), effort)


def _races(routes: Routes, shape: Shape, walk: Walk) -> list[Hazard | Gap]:
    """A quick look clears most kernels. What it does not clear gets a closer one."""
    effort = Effort()
    while True:
        races = Races(routes, walk)
        doubts = [*dict.fromkeys(step.doubt for step in walk.steps.values() if step.doubt)]
        if races.need_data - effort.with_data:
            effort = effort._replace(with_data=effort.with_data | races.need_data)
        elif effort.keeps_inactive_lanes or not (
            doubts
            or any(isinstance(each, Gap) for each in races.found)
            or (races.found and (walk.has_lost_count or effort.with_data))
        ):
            # If the waves may not go as the walk has them go, a race on its ways may be none.
            return [*doubts] or races.found
        else:
            effort = _THOROUGH._replace(with_data=effort.with_data)
        walk = _walk(routes, shape, effort)


def _waves_that_fit(walk: Walk, lds_bytes: int) -> int:
    """No real launch has a wave that must go past the end of LDS. 0 if that says nothing."""
    beyond = np.zeros(walk.waves, bool)
    steps = (step for step in walk.steps.values() if walk.is_on_every_way(step.group.block))
    for access in (each for step in steps for made in step.accesses.values() for each in made):
        if access.address.is_known:
            beyond |= ((access.address.number >= lds_bytes) & (access.lanes.ones != 0)).any(axis=1)
    return int(beyond.argmax())


def _outline(walk: Walk) -> object:
    """All of a walk that the check goes by."""
    return [
        (step.place, step.edges, [access.key for made in step.accesses.values() for access in made])
        for step in walk.steps.values()
    ]
