"""The search on made-up outcomes, where the right answer is known."""

import random

import pytest

from hotloop.commands.tune import ranking
from hotloop.commands.tune.levers import LEVERS, TRACKERS
from hotloop.commands.tune.plan import KernelPlan, Plan, Prospects
from hotloop.commands.tune.ranking import Bar, Figures
from hotloop.commands.tune.space import Space
from hotloop.commands.tune.strategy import Strategy
from hotloop.commands.tune.trials import Trial
from hotloop.llvm.mir.families import Role

KERNEL = Prospects(
    512,
    540,
    60,
    False,
    0,
    ((4, 0), (8, 8)),
    {Role.ACCUMULATOR: ((16, 0),) * 16, Role.INVARIANT: ((4, 0),) * 32},
)
SPACE = Space(
    {name: lever.values for name, lever in LEVERS.items() if lever.weight and lever.values},
    (),
    Plan((), (("k", KernelPlan()),)),
    {"k": KERNEL},
)


def figures(moves, scratch=0, occupancy=2, instructions=100):
    cost = moves + scratch / 8 + instructions / 2
    counts = {"loop_scratch_ops": 0, "loop_waits": 0, "loop_nops": 0, "loop_instructions": instructions}
    return (
        Figures(name="k", cost=cost, scratch_bytes=scratch, loop_moves=moves, occupancy=occupancy, **counts),
    )


def search(outcome, budget, seed):
    direct = Trial(Plan(), {}, figures(50, 64), None)
    strategy = Strategy(SPACE, Bar({"k": direct.figures[0]}), direct, budget, seed)
    strategy.widen(SPACE)
    pending = strategy.openings()
    while pending or (pending := list(filter(None, [strategy.propose()]))):
        plan = pending.pop(0)
        strategy.observe(Trial(plan, {}, outcome(plan), None))
    return strategy


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_outcomes_nothing_worse_is_offered_and_the_budget_holds(seed):
    rng = random.Random(seed)
    budget = rng.randint(0, 70)
    strategy = search(
        lambda _: rng.choice([(), figures(rng.randint(0, 90), rng.randint(0, 128), rng.randint(1, 3))]),
        budget,
        seed,
    )
    plans = [trial.plan for trial in strategy.trials]
    assert len(set(plans)) == len(plans) <= budget + 1
    assert all(
        t.figures[0].occupancy >= 2 and t.figures[0].scratch_bytes <= 64 and t.figures[0].waste <= 58
        for t in strategy.ranked()
    )


@pytest.mark.parametrize("seed", range(10))
def test_the_best_plan_is_shrunk_to_what_matters(seed):
    def outcome(plan):
        pinned = any(role is Role.ACCUMULATOR for _, kernel in plan.kernels or () for role, _ in kernel.pins)
        return figures(40 - 20 * pinned - 10 * (TRACKERS in dict(plan.settings)), 64)

    best = search(outcome, 58, seed).ranked()[0].plan
    ((_, kernel),) = best.kernels
    assert (best.settings, kernel.recompute, kernel.limit) == (((TRACKERS, "true"),), 0, None)
    assert {role for role, _ in kernel.pins} == {Role.ACCUMULATOR}


def test_a_shorter_loop_alone_does_not_displace_the_direct_compile():
    assert search(lambda _: figures(50, 64, instructions=90), 20, 0).ranked()[0].plan == Plan()


def test_the_front_drops_what_is_beaten_on_every_count():
    builds = [("a", figures(0, 64)), ("b", figures(9)), ("beaten", figures(9, 64)), ("twin of b", figures(9))]
    assert ranking.front(builds) == ["a", "b"]
