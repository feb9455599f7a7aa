"""Which single settings are tried first."""

import pytest

from hotloop.amd.isa.processors import processor
from hotloop.commands.tune import levers, space
from hotloop.commands.tune.ranking import Bar, Figures

NO_AGPRS, VGPR_FORM, FOUR_WAVES = {levers.AGPR_ALLOC: "0"}, {levers.VGPR_FORM: "true"}, {levers.WAVES: "4,4"}


@pytest.mark.parametrize(
    ("vgpr", "agpr", "occupancy", "moves", "may_lack_form", "is_for_time", "expected"),
    [
        (128, 128, 2, 9, False, True, [NO_AGPRS]),
        (128, 128, 2, 0, True, True, []),
        (256, 256, 1, 9, True, True, [VGPR_FORM]),
        (140, 0, 3, 9, True, True, [FOUR_WAVES]),
        (140, 0, 3, 9, True, False, []),
        (168, 0, 3, 9, True, True, []),
        (100, 0, 3, 9, True, True, []),  # something else holds it to three waves
    ],
)
def test_a_cure_is_tried_where_it_can_help(
    vgpr, agpr, occupancy, moves, may_lack_form, is_for_time, expected
):
    rest = dict.fromkeys(("cost", "loop_scratch_ops", "loop_instructions", "loop_waits", "loop_nops"), 0)
    kernel = Figures(name="k", vgpr=vgpr, agpr=agpr, occupancy=occupancy, loop_moves=moves, **rest)
    assert [*space._cures(Bar({"k": kernel}), processor("gfx942"), may_lack_form, is_for_time)] == expected
