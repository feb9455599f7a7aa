"""Each piece of advice, on a loop that has that fault, against the loop that is mended by hand."""

import pytest

from timed import ADVANCE, LOAD, MFMA, VALU, WAIT, advice, looped, modelled, times

LGKM = "s_waitcnt lgkmcnt(0)"
WORK = times(16, MFMA)
WIDE_LOAD = "global_load_dwordx4 v[12:15], v3, s[2:3]"
LANE = "v_writelane_b32 v20, s7, 3"


def by(stride):
    return f"v_mul_u32_u24 v3, {stride}, v0"


SHORTS = "; ".join(f"ds_read_u16 v2, v3 offset:{512 * n}" for n in range(64))
# Each has its setup and its body before, the same after, and some words.
FAULTS = {
    "load-latency": (by(4), f"{ADVANCE}; {LOAD}; {WAIT}; {times(4, WORK)}", by(4), f"{ADVANCE}; {LOAD}; s_waitcnt vmcnt(1); {times(4, WORK)}", "awaited too soon"),
    "lds-latency": (by(4), f"ds_read_b32 v2, v3; {LGKM}; {MFMA}", by(4), f"ds_read_b32 v2, v3; s_waitcnt lgkmcnt(3); {MFMA}", "LDS reads"),
    "store-latency": (by(4), f"global_store_dword v1, v2, s[2:3]; {WAIT}; {WORK}", by(4), f"global_store_dword v1, v2, s[2:3]; {WORK}", "store"),
    "bank-conflict": (by(16), times(32, "ds_read_b32 v2, v3"), by(4), times(32, "ds_read_b32 v2, v3"), "4-way bank conflict"),
    "strided-access": (by(4096), f"{ADVANCE}; {WIDE_LOAD}", by(16), f"{ADVANCE}; {WIDE_LOAD}", "16 bytes each, 4,096 bytes apart"),
    "narrow-access": (by(2), f"{SHORTS}; {WORK}", by(16), f"{times(8, 'ds_read_b128 v[12:15], v3')}; {WORK}", "only 2 of a possible 16"),
    "spill": (by(4), f"scratch_load_dword v2, off, off; {WAIT}; {WORK}", by(4), WORK, "spilled to scratch: 1 in a trip"),
    "private-array": (by(0), f"scratch_load_dword v2, v3, off; {WAIT}; {WORK}", by(4), WORK, "private array"),
    "sgpr-spill": (LANE, f"{times(20, 'v_readlane_b32 s7, v20, 3')}; {WORK}", LANE, WORK, "SGPRs are spilled to the lanes of a VGPR: 20"),
    "move": (by(4), f"{times(40, 'v_accvgpr_read_b32 v2, a9')}; {WORK}", by(4), WORK, "40 in a trip"),
    "nop": (by(4), f"s_nop 15; s_nop 15; {WORK}", by(4), WORK, "2 in a trip"),
    "barrier": (by(4), times(8, VALU, "s_barrier"), by(4), times(4, VALU, VALU, "s_barrier"), "8 in a trip"),
    "overlap": (by(4), f"{times(48, VALU)}; {WORK}", by(4), times(16, MFMA, VALU, VALU, VALU), "matrix pipe stands still"),
    "traffic": (by(16), f"{ADVANCE}; {WIDE_LOAD}", by(8), f"{ADVANCE}; global_load_dwordx2 v[12:13], v3, s[2:3]", "half the bytes"),
}  # fmt: skip


@pytest.mark.parametrize("kind", FAULTS)
def test_the_gain_is_that_of_the_mended_loop(tmp_path, kind):
    setup, body, new_setup, new_body, words = FAULTS[kind]
    [before] = modelled(tmp_path, f"{setup}; {looped(body)}").loops
    [after] = modelled(tmp_path, f"{new_setup}; {looped(new_body)}").loops
    gain = 1 - after.cycles_per_trip / before.cycles_per_trip
    assert advice(before)[kind].gain == pytest.approx(gain, abs=0.08) and gain > 0.1
    assert words in advice(before)[kind].message


def test_a_loop_with_no_fault_gets_no_advice_and_loses_nothing(tmp_path):
    [loop] = modelled(tmp_path, looped(times(64, MFMA, "v_mov_b32 v2, v3"))).loops
    assert not loop.advice and loop.lost < 0.03 and loop.limited_by == "matrix"


def test_loads_one_at_a_time_are_counted(tmp_path):
    [loop] = modelled(tmp_path, looped(times(5, ADVANCE, LOAD, WAIT))).loops
    assert "5 loads are awaited one at a time" in loop.advice[0].message


def test_a_reduction_across_lanes_is_no_spill(tmp_path):
    [loop] = modelled(tmp_path, looped(times(20, "v_readlane_b32 s7, v20, 63"))).loops
    assert "sgpr-spill" not in advice(loop)


@pytest.mark.parametrize(("registers", "is_near"), [(280, True), (480, False)])
def test_another_wave_is_advised_only_if_it_is_near(tmp_path, registers, is_near):
    body = looped(f"{ADVANCE}; {LOAD}; {WAIT}")
    [loop] = modelled(tmp_path, body, next_free_vgpr=registers).loops
    assert ("occupancy" in advice(loop)) == is_near
    assert not is_near or advice(loop)["occupancy"].gain == pytest.approx(0.5, abs=0.02)
