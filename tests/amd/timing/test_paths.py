"""Which instructions make a trip, for which waves, and how many waves there are."""

import pytest

import hotloop
from linted import saved
from timed import MFMA, VALU, looped, modelled, times

LATER_HALF = "v_readfirstlane_b32 s6, v0; s_cmp_lt_u32 s6, 256"
TWO_WAVES = {"next_free_vgpr": 256, "block": 512}


def mfmas(loop):
    return loop.bounds["matrix"] / 16


@pytest.mark.parametrize(
    ("body", "count", "is_guess"),
    [
        (f"s_cmp_eq_u32 s4, 0; s_cbranch_scc1 a; {times(3, MFMA)}; a:", 3, True),
        (f"s_cmp_lg_u32 s4, 0; s_cbranch_scc1 a; {times(3, MFMA)}; a:", 3, True),
        (f"s_cmp_eq_u32 s5, 0; s_cbranch_scc0 a; {times(3, MFMA)}; a:", 3, True),
        (f"s_cmp_eq_u32 s4, 0; s_cbranch_scc1 a; {MFMA}; s_branch b; a:; {times(5, MFMA)}; b:", 5, True),
        (f"s_cmp_eq_u32 0, 0; s_cbranch_scc1 a; {times(3, MFMA)}; a:; {MFMA}", 1, False),
        # Lanes that diverge on an argument run both sides.
        (
            f"v_cmp_gt_u32 vcc, s4, v0; s_and_saveexec_b64 s[6:7], vcc; s_xor_b64 s[6:7], exec, s[6:7]; s_cbranch_execz a; {MFMA}; a:; s_andn2_saveexec_b64 s[6:7], s[6:7]; s_cbranch_execz b; {times(2, MFMA)}; b:; s_or_b64 exec, exec, s[6:7]",
            3,
            False,
        ),
        # Only the first of the four waves runs these.
        (f"v_cmp_eq_u32 vcc, 0, v0; s_and_saveexec_b64 s[6:7], vcc; s_cbranch_execz a; {times(8, MFMA)}; a:; s_or_b64 exec, exec, s[6:7]; s_barrier", 8, False),
    ],
)  # fmt: skip
def test_a_branch(tmp_path, body, count, is_guess):
    kernel = modelled(tmp_path, looped(body))
    assert mfmas(kernel.loops[0]) == count
    assert any("A branch that" in each for each in kernel.assumptions) == is_guess


@pytest.mark.parametrize(("bound", "trips"), [("5", 5), ("0x100", 256), ("s4", None)])
def test_an_outer_loop_has_all_the_trips_of_its_inner_one(tmp_path, bound, trips):
    inner = looped(times(8, MFMA), "inner", "s6", bound)
    kernel = modelled(tmp_path, looped(f"{inner}; {times(4, MFMA)}"))
    outer, inner = kernel.loops
    assert [(each.header, each.depth, each.trips) for each in kernel.loops] == [
        ("again", 1, None),
        ("inner", 2, trips),
    ]
    assert mfmas(outer) == 4 + 8 * (trips or 16) and len(outer.instructions) == 8
    assert 0 < outer.cycles_per_trip - (trips or 16) * inner.cycles_per_trip < 150
    assert inner.share > 0.85 and inner.share + outer.share == pytest.approx(1, abs=0.002)


@pytest.mark.parametrize(
    ("start", "step", "test", "trips"),
    [
        (0, "s_add_i32 s6, s6, 3", "s_cmp_lt_i32 s6, 100; s_cbranch_scc1", 34),
        (0, "s_add_i32 s6, s6, 1", "s_cmp_le_u32 s6, 10; s_cbranch_scc1", 11),
        (0, "s_addk_i32 s6, 0x80", "s_cmpk_eq_i32 s6, 0x4000; s_cbranch_scc0", 128),
        (20, "s_add_i32 s6, s6, -4", "s_cmp_gt_i32 s6, 0; s_cbranch_scc1", 5),
        (0, "s_add_i32 s6, s6, 8", "s_cmp_lt_i32 s6, 4; s_cbranch_scc1", 1),
        (0, "s_add_i32 s6, s6, 3", "s_cmp_lg_u32 s6, 100; s_cbranch_scc1", None),
        (128, "s_lshr_b32 s6, s6, 1", "s_cmp_lg_u32 s6, 0; s_cbranch_scc1", None),
        (1, "s_add_i32 s6, s6, s6", "s_cmp_lt_u32 s6, 256; s_cbranch_scc1", None),
    ],
)
def test_trips_are_given_only_where_a_counter_moves_evenly(tmp_path, start, step, test, trips):
    assert modelled(tmp_path, f"s_mov_b32 s6, {start}; a:; {step}; {test} a").loops[0].trips == trips


def test_what_an_unrolled_loop_leaves_over_makes_few_trips(tmp_path):
    kernel = modelled(tmp_path, f"{looped(MFMA)}; s_and_b32 s7, s4, 7; {looped(MFMA, 'rest', bound='s7')}")
    assert [(each.trips, each.share) for each in kernel.loops] == [(None, 0.8), (None, 0.2)]


def test_trips_that_an_outer_loop_decides_are_not_known(tmp_path):
    outer, inner = modelled(tmp_path, "s_mov_b32 s7, 3; " + looped(f"s_add_i32 s7, s7, 1; {looped(MFMA, 'inner', 's6', 's7')}", bound="9")).loops  # fmt: skip
    assert (outer.trips, inner.trips) == (9, None)


@pytest.mark.parametrize("test", ["s4, 0", "0, 0", "0, 1"])
def test_a_loop_on_either_side_of_a_branch_is_modelled(tmp_path, test):
    first, second = looped(MFMA, "first"), looped(times(2, MFMA), "second")
    kernel = modelled(
        tmp_path, f"s_cmp_eq_u32 {test}; s_cbranch_scc1 a; {first}; s_branch b; a:; {second}; b:"
    )
    assert {each.header: mfmas(each) for each in kernel.loops} == {"first": 1, "second": 2}


def test_a_loop_with_two_entries_or_no_exit(tmp_path):
    two = (
        f"s_cmp_eq_u32 s4, 0; s_cbranch_scc1 b; a:; {MFMA}; b:; {MFMA}; s_cmp_eq_u32 s4, 1; s_cbranch_scc1 a"
    )
    assert [mfmas(each) for each in modelled(tmp_path, f"{two}; c:; {MFMA}; s_branch c").loops] == [2, 1]


PING_PONG = (
    f"{times(16, 'ds_read_b64 v[8:9], v1')}; s_waitcnt lgkmcnt(0); s_barrier; {times(32, MFMA)}; s_barrier"
)


def test_a_stagger_is_found_before_the_loop(tmp_path):
    even = modelled(tmp_path, f"s_barrier; {looped(PING_PONG)}", **TWO_WAVES)
    odd = modelled(
        tmp_path, f"{LATER_HALF}; s_cbranch_scc1 a; s_barrier; a:; {looped(PING_PONG)}", **TWO_WAVES
    )
    assert (even.stagger, odd.stagger) == (False, True)
    assert even.loops[0].mfma_busy < 0.8 < 0.95 < odd.loops[0].mfma_busy
    assert "barrier" not in [each.kind for each in odd.loops[0].advice]


def test_waves_in_another_loop_still_meet_at_the_barriers(tmp_path):
    slow, quick = looped(f"{times(100, VALU)}; s_barrier", "slow"), looped("s_barrier", "quick")
    kernel = modelled(
        tmp_path, f"{LATER_HALF}; s_cbranch_scc1 a; {slow}; s_branch b; a:; {quick}; b:", **TWO_WAVES
    )
    first, second = (each.cycles_per_trip for each in kernel.loops)
    assert first == pytest.approx(second, rel=0.02) and first > 400


def test_a_kernel_with_no_loop_is_a_waves_whole_life(tmp_path):
    kernel = modelled(tmp_path, "global_load_dword v2, v1, s[2:3]; s_waitcnt vmcnt(0)")
    assert not kernel.loops and kernel.body.depth == 0
    assert kernel.body.cycles_per_trip > 2 * 700  # the load, and then the store
    assert [each.kind for each in kernel.body.advice] == ["load-latency"] and "ahead" not in str(
        kernel.body.advice
    )


@pytest.mark.parametrize(
    ("fields", "block", "waves", "next_wave"),
    [
        ({"next_free_vgpr": 168}, 256, (3, 3), "4 waves on a SIMD would take 40 fewer vector registers (168 to 128)."),
        ({"next_free_vgpr": 168}, 512, (3, 2), "4 waves on a SIMD would take 40 fewer vector registers (168 to 128)."),
        ({"next_free_vgpr": 64, "group_segment_fixed_size": 0}, 256, (8, 8), None),
    ],
)  # fmt: skip
def test_only_whole_work_groups_are_resident(tmp_path, fields, block, waves, next_wave):
    kernel = modelled(tmp_path, looped(MFMA), block=block, **fields, accum_offset=32)
    assert ((kernel.occupancy, kernel.waves_per_simd), kernel.next_wave) == (waves, next_wave)
    assert kernel.loops[0].bounds["matrix"] == 16 * waves[1]


def test_lds_that_is_asked_for_at_launch_shows_in_the_addresses(tmp_path):
    file = saved(tmp_path, f"{looped(MFMA)}; ds_write_b32 v1, v2 offset:39000", group_segment_fixed_size=0)
    [found], [told] = (hotloop.cycles(file, block=256, dynamic_lds=lds).kernels for lds in (0, 60000))
    assert (found.lds_bytes, found.waves_per_simd, told.lds_bytes) == (39000 + 1024, 1, 60000)
    assert "--dynamic-lds" in found.assumptions[0] and "--dynamic-lds" in hotloop.stats(file).notes[0]
    with pytest.raises(hotloop.HotloopError, match="cannot launch on gfx942 with 70,000"):
        hotloop.cycles(file, dynamic_lds=70000)
    unknown = modelled(
        tmp_path, looped("v_add_u32 v3, s4, v1; ds_write_b32 v3, v2"), group_segment_fixed_size=0
    )
    assert unknown.lds_bytes == 0
    assert "7,256 fewer bytes of LDS" in found.next_wave
