"""Trips whose cycles follow from the timing table by hand."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from timed import LOAD, MFMA, VALU, WAIT, stalls, times, trip

WIDE = "v_mfma_f32_32x32x16_bf16 a[0:15], v[4:7], v[8:11], a[0:15]"
PACKED = "v_pk_add_f32 v[8:9], v[10:11], v[12:13]"
READ, LGKM = "ds_read_b64 v[8:9], v1", "s_waitcnt lgkmcnt(0)"
RELOAD = "scratch_load_dword v8, off, off offset:{}; s_waitcnt vmcnt(0)"
ONE = {"waves_per_group": 1, "waves_per_simd": 1}


@pytest.mark.parametrize(
    ("cpu", "text", "cycles"),
    [
        ("gfx942", times(10, VALU), 40),
        ("gfx942", "s_nop 7", 32),
        ("gfx942", "v_accvgpr_read_b32 v1, a1", 4),
        ("gfx942", "s_sleep 2", 132),
        ("gfx942", "v_exp_f32_e32 v1, v2", 16),
        ("gfx950", "v_exp_f32_e32 v1, v2", 8),
        ("gfx942", "s_cbranch_scc1 a; s_cbranch_scc1 b", 24),
        ("gfx942", "s_cmp_eq_u32 s0, 0; s_cbranch_scc1 a", 28),
        ("gfx942", "v_cmp_eq_u32_e32 vcc, 0, v1; s_mov_b32 s0, 0", 24),
        ("gfx942", MFMA, 16),
        ("gfx942", f"{MFMA}; {times(3, VALU)}", 16),
        ("gfx942", f"{MFMA}; {times(4, VALU)}", 20),
        ("gfx950", f"{MFMA}; {times(2, VALU)}", 16),
        ("gfx950", f"{MFMA}; {times(3, VALU)}", 20),
        ("gfx950", f"{MFMA}; {times(3, 's_mov_b32 s0, 0')}", 16),
        ("gfx950", f"{WIDE}; {times(6, VALU)}", 32),
        ("gfx950", f"{WIDE}; {PACKED}", 36),
        ("gfx942", times(16, READ), 16 * 16),
        ("gfx950", times(16, "ds_read_b128 v[8:11], v1"), 16 * 16),
        ("gfx942", times(16, "ds_read_b128 v[8:11], v1"), 16 * 32),
        ("gfx942", times(16, "ds_write_b64 v1, v[8:9]"), 16 * 24),
        ("gfx942", "s_barrier", 8),
    ],
)
def test_one_wave_on_each_simd(tmp_path, cpu, text, cycles):
    assert trip(tmp_path, text, cpu).cycles_per_trip == pytest.approx(cycles, rel=0.02)


@pytest.mark.parametrize(
    ("text", "cycles"), [(MFMA, 48), (VALU, 12), ("s_mov_b32 s0, 0", 12), ("s_nop 3", 16)]
)
def test_three_waves_share_a_simds_units_but_not_their_nops(tmp_path, text, cycles):
    assert trip(tmp_path, times(8, text), waves_per_simd=3).cycles_per_trip == pytest.approx(
        8 * cycles, rel=0.03
    )


def test_an_lds_address_from_just_before_costs_two_slots(tmp_path):
    near, far = (trip(tmp_path, f"v_mov_b32_e32 v{n}, 0; {READ}; s_nop 15") for n in (1, 2))
    assert near.cycles_per_trip - far.cycles_per_trip == stalls(near, "dependence") == 8


@pytest.mark.parametrize("latency", [300, 700, 2000])
def test_loads_that_are_awaited_one_at_a_time_each_take_the_latency(tmp_path, latency):
    serial = trip(tmp_path, times(4, LOAD, WAIT), latency=latency)
    together = trip(tmp_path, f"{times(4, LOAD)}; {WAIT}", latency=latency)
    assert serial.cycles_per_trip == pytest.approx(4 * latency, rel=0.06)
    assert latency < together.cycles_per_trip < latency + 200
    assert serial.range == pytest.approx((2 * latency, 8 * latency), rel=0.1)


def test_a_load_from_a_trip_ago_is_free(tmp_path):
    loop = trip(tmp_path, f"{LOAD}; s_waitcnt vmcnt(1); {times(64, MFMA)}")
    assert (loop.cycles_per_trip, loop.mfma_busy, stalls(loop, "global load")) == (1024, 1, 0)


def test_a_reload_also_waits_for_an_earlier_load_which_is_blamed(tmp_path):
    alone, behind = (trip(tmp_path, first + RELOAD.format(0)) for first in ("", f"{LOAD}; "))
    assert 190 < alone.cycles_per_trip < 230 and alone.stalls[0].cause == "spill"
    assert behind.cycles_per_trip > 700


def test_reloads_are_slower_once_they_outgrow_l2(tmp_path):
    few, many = (
        trip(
            tmp_path, "; ".join(RELOAD.format(4 * n) for n in range(count)), waves_per_simd=2
        ).cycles_per_trip
        / count
        for count in (24, 72)
    )
    assert (few, many) == pytest.approx((200, 460), rel=0.05)


@pytest.mark.parametrize(("cpu", "rate"), [("gfx942", 24), ("gfx950", 45)])
def test_memory_delivers_at_its_rate_and_half_a_line_counts_as_a_whole(tmp_path, cpu, rate):
    loads = times(16, "buffer_load_dwordx4 v[4:7], v1, s[0:3], 0 offen")
    whole, half = (trip(tmp_path, f"s_add_u32 s0, s0, {step}; {loads}", cpu) for step in (128, 64))
    assert (
        whole.cycles_per_trip == pytest.approx(4 * 16 * 1024 / rate, rel=0.05)
        and whole.limited_by == "memory"
    )
    assert half.cycles_per_trip == pytest.approx(2 * whole.cycles_per_trip, rel=0.05)


def test_no_more_than_the_l1_cache_holds_is_in_flight(tmp_path):
    loop = trip(tmp_path, times(16, "global_load_dwordx4 v[4:7], v1, s[2:3]"), latency=5000)
    assert loop.cycles_per_trip == pytest.approx(2 * 5000, rel=0.03)


def test_staggered_halves_keep_the_matrix_pipe_busy(tmp_path):
    text = f"{times(16, READ)}; {LGKM}; s_barrier; {times(32, MFMA)}; s_barrier"
    together, apart = (trip(tmp_path, text, waves_per_group=8, stagger=flag) for flag in (False, True))
    assert together.mfma_busy < 0.8 and apart.mfma_busy > 0.97


def test_a_priority_keeps_another_wave_from_breaking_into_a_run_of_mfmas(tmp_path):
    def within_the_run(priority):
        text = f"s_setprio 0; s_nop 15; {MFMA}; s_setprio {priority}; {times(15, MFMA)}"
        return sum(each.cycles for each in trip(tmp_path, text, waves_per_simd=2).instructions[4:])

    assert within_the_run(3) < 15 * 16 < within_the_run(0)


ANY = st.sampled_from(
    [
        *(MFMA, VALU, PACKED, LOAD, WAIT, READ, LGKM, "s_barrier", "s_nop 3", "s_setprio 2", "s_setprio 0"),
        *("s_waitcnt vmcnt(2)", "ds_write_b128 v1, v[8:11]", "s_load_dword s4, s[0:1], 0", "s_mov_b32 s0, 0"),
        *(
            "global_store_dwordx4 v1, v[4:7], s[2:3]",
            "scratch_store_dword off, v1, off",
            "v_exp_f32_e32 v1, v2",
        ),
    ]
)


@settings(max_examples=80)
@given(st.lists(ANY, min_size=1, max_size=40), st.sampled_from([(1, 1), (4, 1), (8, 2), (2, 3), (16, 8)]))
def test_any_trip_is_accounted_for_and_beats_no_bound(tmp_path_factory, code, waves):
    options = dict(zip(("waves_per_group", "waves_per_simd"), waves, strict=True))
    loop = trip(tmp_path_factory.mktemp("trip"), "; ".join(code), **options)
    assert loop.range[0] <= loop.cycles_per_trip <= loop.range[1] and loop.bound <= loop.cycles_per_trip
    assert sum(each.cycles for each in loop.instructions) == pytest.approx(
        loop.cycles_per_trip, rel=0.05, abs=2
    )
    assert loop.issuing >= 0 and 0 <= loop.mfma_busy <= 1
    assert all(0 < each.gain <= 1 for each in loop.advice)
