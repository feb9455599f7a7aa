"""Random loops in random orders. Each is proved, linted, assembled, and run beside the old one."""

import random
from contextlib import suppress

import numpy as np

import hotloop
from helpers import run, write
from hotloop.amd.code import assembly, rewrites
from hotloop.amd.isa import locations
from hotloop.amd.prove.kernel import require_same
from hotloop.amd.schedule.kernel import Options, Scheduler
from hotloop.amd.schedule.plan import Choices, Plan
from hotloop.amd.schedule.trips import Unschedulable
from hotloop.commands.tune import safety
from hotloop.llvm.toolchain.base import Action
from random_loops import FEATURES, RandomLoop, launch

SEEDS = range(30)


class Shuffled(Plan):
    """In any order that its graph allows, however slow."""

    order = None

    def __init__(self, task, choices, pick):
        super().__init__(task, choices)
        nodes = super().order
        makers = {value: node for node in nodes for value in node.results}
        needs = {node: node.after | {makers[v] for v in node.inputs if v in makers} for node in nodes}
        self.order, is_reversed = [], pick.random() < 0.5
        while needs:
            ready = [node for node, own in needs.items() if own.isdisjoint(needs)]
            self.order.append(ready[-1] if is_reversed else pick.choice(ready))
            del needs[self.order[-1]]


def wild_plan(task, pick):
    def planned(choices):
        if pick.random() < 0.7:
            return Shuffled(task, choices, pick)
        (plan := Plan(task, choices)).search(5, 0, 100.0)
        return plan

    def some(things):
        share = pick.choice([0, 0, 0.1, 0.5, 1])
        return tuple(each for each in things if pick.random() < share)

    moves = (origin for each, origin, *_ in task.site.trip.items if locations.copied(each))
    plan = planned(Choices(kept=frozenset(some(moves))))
    if pick.random() < 0.6:
        order = plan.origins
        early = order[: pick.randint(1, len(order) // 2 + 1)] if pick.random() < 0.5 else pick.choices(order)
        with suppress(Unschedulable):
            plan = planned(
                plan.choices._replace(order=order, early=frozenset(early), is_buffered=len(order) % 3 == 0)
            )
    in_scratch = some(each for each in plan.tenants if each.is_constant and task.first_free_slot)
    in_agprs = some(each for each in plan.tenants if each.needs_vgprs and each not in in_scratch)
    return planned(plan.choices._replace(in_scratch=in_scratch, in_agprs=in_agprs))


def rewritten(loop, program, seed):
    """Its rewrite and the choices behind that, or None. One seed in ten gets the real search."""
    scheduler = Scheduler(program, program.kernels[0], Options(distinct=loop.distinct, seed=seed, effort=0.1))
    if not scheduler.tasks:  # it looks like a wait for a flag, or the model never ran it
        assert any(words in scheduler.notes[0] for words in ("wait for each other", "has a way round"))
        return None
    [task], pick = scheduler.tasks.values(), random.Random(seed)
    if seed % 10 == 0 and (rewrite := scheduler.rewrite()):
        return rewrite, Choices()
    for _ in range(6):
        with suppress(Unschedulable):
            if schedule := (plan := wild_plan(task, pick)).schedule():
                return scheduler._with_resources([schedule.loop]), plan.choices
    return None


def tried(seed, folder, toolchain):
    """What the new loop exercises."""
    loop = RandomLoop(seed)
    program = assembly.parse(loop.text)
    if not (found := rewritten(loop, program, seed)):
        return set()
    rewrite, choices = found
    text = rewrites.applied(loop.text, program, {"k": rewrite})
    files = write(folder / "old.s", loop.text), write(folder / "new.s", text)
    old, new = (hotloop.run(file, launch(folder)) for file in files)
    assert not old.faults
    assert not new.faults
    assert all(np.array_equal(old.buffers[n], new.buffers[n]) for n in old.buffers)
    require_same(program, assembly.parse(text), {"k": rewrite}, {"k": loop.distinct})
    linted = safety.of(text)  # it may lose track of an address that is copied under a mask
    assert not linted.hazard
    assert not linted.doubt or loop.features & {"divergent", "masked"} or safety.of(loop.text).doubt
    run(toolchain, Action.LINK, text, loop.cpu)
    return {*loop.features, loop.cpu, *(name for name, chosen in choices._asdict().items() if chosen)}


def test_every_schedule_does_what_the_old_loop_did(tmp_path, llvm):
    reached = set()
    for seed in SEEDS:
        print("seed", seed)
        reached |= tried(seed, tmp_path, llvm)
    assert reached >= {*FEATURES, "gfx942", "gfx950", "kept", "early", "in_scratch", "in_agprs"}
