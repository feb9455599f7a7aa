"""Ranking by time, on figures that are written out."""

import pytest

from hotloop.amd.timing.times import LoopTime, Spread
from hotloop.commands.tune import levers, speeds, timed
from hotloop.commands.tune.plan import Plan
from hotloop.commands.tune.ranking import Bar, Figures
from hotloop.commands.tune.trials import Trial


def loop(own, source="k.py:1", *, depth=1, share=1.0, runs=16, inner=0, waves=4, mfma=1):
    own = own if isinstance(own, tuple) else (own,) * 3
    time = LoopTime(
        header="h",
        source=source,
        depth=depth,
        share=share,
        cycles_per_trip=own[0],
        lost=0,
        waves=waves,
        work={"mfma": mfma},
        advice=None,
    )
    return Spread(time=time, whole=[each + inner for each in own], own=[*own], runs=runs, mfma_busy=0)


def gain(before, after):
    return speeds.gain({"k": before}, {"k": after})


@pytest.mark.parametrize("cycles", [(101, 50, 50), (50, 101, 50), (50, 50, 101)])
def test_a_build_that_is_slower_at_any_latency_is_not_offered(cycles):
    assert gain([loop(100)], [loop(cycles)]) is None and gain([loop(100)], [loop(50)]) == pytest.approx(2)


def test_nor_is_one_that_is_slower_in_a_hot_loop_or_in_all_its_cold_ones():
    def two(first, second, share):
        return [loop(first, share=1 - share), loop(second, "k.py:2", share=share)]

    assert gain(two(900, 100, 0.1), two(400, 110, 0.1)) is None
    assert gain(two(990, 10, 0.01), two(400, 11, 0.01)) > 2
    assert gain(two(990, 10, 0.01), two(990, 11, 0.01)) is None


def test_an_inner_loop_counts_for_its_trips():
    def nest(outer, inner, mfma=1):
        return [loop(outer, inner=16 * inner, mfma=mfma), loop(inner, depth=2, runs=256)]

    assert (
        gain(nest(1600, 100), nest(1600, 50)) == gain(nest(1600, 100), nest(800, 100)) == pytest.approx(4 / 3)
    )
    assert gain(nest(1600, 100), nest(1600, 100, mfma=2)) == pytest.approx(1)


def test_time_is_for_the_same_work():
    assert (
        gain([loop(100)], [loop(160, waves=8)])
        == gain([loop(100)], [loop(160, mfma=2)])
        == pytest.approx(1.25)
    )


def test_loops_are_matched_by_their_lines_or_not_at_all():
    first, second = loop(100, share=0.1), loop(900, "k.py:2", share=0.9)
    assert gain([first, second], [second, first]) == pytest.approx(1)
    assert gain([first, second], [first]) is None


def trial(cycles, *, settings=(), schedule=None, occupancy=2):
    counts = dict.fromkeys(
        ("cost", "loop_scratch_ops", "loop_moves", "loop_instructions", "loop_waits", "loop_nops"), 0
    )
    plan = Plan().with_settings(dict.fromkeys(settings, "true"))
    return Trial(
        plan, {}, (Figures(name="k", occupancy=occupancy, **counts),), None, {"k": [loop(cycles)]}, schedule
    )


def best(*trials):
    direct = trial(100)
    return [direct, *trials].index(timed.ranked([direct, *trials], Bar({"k": direct.figures[0]}))[0])


def test_the_simpler_build_wins_a_tie():
    one, two = [levers.TRACKERS], [levers.TRACKERS, levers.NO_HOISTING]
    assert (best(trial(96, settings=one)), best(trial(94, settings=one))) == (0, 1)
    assert best(trial(50, settings=two), trial(52, settings=one)) == 2
    assert best(trial(50, schedule=True), trial(52, settings=two)) == 2
    assert best(trial(52, schedule=True), trial(51, schedule=True)) == 2


def test_occupancy_does_not_fall():
    assert best(trial(50, settings=[levers.TRACKERS], occupancy=1)) == 0
