"""Bank conflicts and cache lines, from the addresses that a kernel computes."""

import pytest

from timed import ADVANCE, LOAD, WAIT, advice, looped, modelled, times

WAVES = 4


def lds_cycles(folder, setup, access, cpu="gfx942"):
    """Of one instruction of one wave."""
    body = looped(f"{times(16, access)}; s_waitcnt lgkmcnt(0)")
    [loop] = modelled(folder, f"v_and_b32 v3, 63, v0; {setup}; {body}", cpu).loops
    return round(loop.bounds["lds"] / 16 / WAVES)


@pytest.mark.parametrize(
    ("cpu", "access", "stride", "cycles"),
    [
        ("gfx942", "ds_read_b32 v2, v3", 4, 2),
        ("gfx942", "ds_read_b32 v2, v3", 0, 2),  # one word goes to all lanes at once
        ("gfx942", "ds_read_u16 v2, v3", 2, 2),
        ("gfx942", "ds_read_b32 v2, v3", 16, 8),
        ("gfx942", "ds_read_b32 v2, v3", 128, 64),
        ("gfx942", "ds_read_b32 v2, v3", 132, 2),
        ("gfx942", "ds_read2_b32 v[4:5], v3 offset1:1", 8, 8),
        ("gfx942", "ds_read_b64 v[4:5], v3", 8, 4),
        ("gfx942", "ds_read_b128 v[4:7], v3", 16, 8),
        ("gfx942", "ds_read_b128 v[4:7], v3", 128, 64),
        ("gfx950", "ds_read_b128 v[4:7], v3", 16, 4),
        ("gfx950", "ds_read_b128 v[4:7], v3", 128, 32),
        ("gfx950", "ds_write_b64 v3, v[4:5]", 32, 16),
        ("gfx942", "ds_add_u32 v3, v4", 0, 64),  # each lane must update the word
    ],
)
def test_lds_takes_a_turn_for_each_word_of_a_bank(tmp_path, cpu, access, stride, cycles):
    assert lds_cycles(tmp_path, f"v_mul_u32_u24 v3, {stride}, v3", access, cpu) == cycles


def test_the_phases_of_a_wide_read_are_not_runs_of_lanes(tmp_path):
    def with_rows_of(lanes):  # each row of lanes starts at bank 0
        setup = f"v_and_b32 v4, {lanes - 1}, v3; v_and_b32 v3, {64 - lanes}, v3; v_lshlrev_b32 v3, 7, v3"
        return lds_cycles(tmp_path, f"{setup}; v_lshl_add_u32 v3, v4, 4, v3", "ds_read_b128 v[4:7], v3")

    swapped = "v_lshrrev_b32 v4, 2, v3; v_and_b32 v4, 4, v4; v_xor_b32 v3, v3, v4; v_lshlrev_b32 v3, 4, v3"
    assert (with_rows_of(8), with_rows_of(4)) == (8, 16)
    assert lds_cycles(tmp_path, swapped, "ds_read_b128 v[4:7], v3") == 16


def test_only_active_lanes_conflict(tmp_path):
    setup = "v_cmp_gt_u32 vcc, 4, v3; s_mov_b64 exec, vcc; v_lshlrev_b32 v3, 7, v3"
    assert lds_cycles(tmp_path, setup, "ds_read_b32 v2, v3") == 4 + 1


def test_a_base_that_is_an_argument_hides_no_conflict(tmp_path):
    assert lds_cycles(tmp_path, "v_mad_u32_u24 v3, v3, 16, s4", "ds_read_b32 v2, v3") == 8


@pytest.mark.parametrize(
    "setup",
    ["v_mul_lo_u32 v3, v3, s4", "v_lshlrev_b32 v3, s4, v3", f"{LOAD}; {WAIT}; v_lshlrev_b32 v3, 7, v2"],
)
def test_no_conflict_is_claimed_from_a_stand_in(tmp_path, setup):
    kernel = modelled(tmp_path, f"v_mov_b32 v3, v0; {setup}; {looped(times(16, 'ds_read_b32 v2, v3'))}")
    assert kernel.loops[0].bounds["lds"] == 16 * WAVES * 2
    assert any("have no conflicts" in each for each in kernel.assumptions)


def test_an_address_survives_its_spill(tmp_path):
    setup = "v_lshlrev_b32 v3, 4, v3; scratch_store_dword off, v3, off offset:8; v_mov_b32 v3, 0"
    reload = f"scratch_load_dword v5, off, off offset:8; {WAIT}"
    assert lds_cycles(tmp_path, f"{setup}; {reload}", "ds_read_b32 v2, v5") == 8


def lines_fetched(folder, setup, body):
    """By each wave in a trip."""
    [loop] = modelled(folder, f"{setup}; {looped(f'{body}; {WAIT}')}").loops
    return round(loop.bounds["memory"] * 24 / 128 / WAVES, 1)


BUFFER = "s_mov_b32 s8, s2; s_mov_b32 s9, 0x40000"  # its stride is 4
OFFSET, INDEX = (f"buffer_load_dword v2, v1, s[8:11], s2 {kind}" for kind in ("offen", "idxen"))


@pytest.mark.parametrize(
    ("setup", "body", "lines"),
    [
        ("s_nop 0", f"{ADVANCE}; {LOAD}", 2),
        ("s_nop 0", LOAD, 0),  # the same lines again
        ("s_nop 0", f"{LOAD} sc1", 2),
        ("s_nop 0", "global_store_dword v1, v2, s[2:3]", 2),
        ("s_nop 0", f"{ADVANCE}; {LOAD}; {LOAD}", 2),
        ("v_and_b32 v1, 255, v1", f"{ADVANCE}; {LOAD}", 0.5),  # all waves want the same two
        ("v_lshlrev_b32 v1, 2, v1", f"{ADVANCE}; {LOAD}", 8),
        ("v_mul_lo_u32 v1, v1, s4", f"{ADVANCE}; {LOAD}", 64),
        (f"{LOAD}; {WAIT}; v_lshlrev_b32 v1, 8, v2", f"{ADVANCE}; {LOAD}", 64),
        # Each lane goes along a row of its own, and 32 trips share a line if all lines fit in the cache.
        ("v_lshlrev_b32 v1, 10, v1", f"s_add_u32 s2, s2, 4; {LOAD}", 2),
        ("v_lshlrev_b32 v1, 10, v1", f"s_add_u32 s2, s2, 4; {LOAD}; {LOAD} offset:2048", 128),
        (BUFFER, f"{ADVANCE}; {OFFSET}", 2),
        (f"{BUFFER}; v_mov_b32 v1, v0", f"{ADVANCE}; {INDEX}", 2),
        (f"{BUFFER}; v_bfrev_b32 v3, 1; v_cmp_lt_u32 vcc, s4, v0; v_lshlrev_b32 v1, 1, v1; v_cndmask_b32 v1, v3, v1, vcc", f"{ADVANCE}; {OFFSET}", 4),
        (f"{BUFFER}; v_bfrev_b32 v3, 1; v_and_b32 v4, 32, v0; v_cmp_eq_u32 vcc, 0, v4; v_cndmask_b32 v1, v3, v1, vcc", f"{ADVANCE}; {OFFSET}", 1),
    ],
)  # fmt: skip
def test_the_lines_that_are_fetched(tmp_path, setup, body, lines):
    assert lines_fetched(tmp_path, setup, body) == pytest.approx(lines, rel=0.03, abs=0.05)


def test_a_vector_that_is_loaded_into_exec_is_no_crash(tmp_path):
    assert lines_fetched(tmp_path, "global_load_dwordx2 exec, v1, s[2:3]", f"{ADVANCE}; {LOAD}") == 2


def test_a_small_table_stays_in_the_cache(tmp_path):
    lookup = f"{WAIT}; v_and_b32 v3, 60, v2; global_load_dword v4, v3, s[0:1]"
    assert lines_fetched(tmp_path, "s_nop 0", f"{ADVANCE}; {LOAD}; {lookup}") == 2


def test_a_scalar_load_misses_only_if_it_moves_on(tmp_path):
    load = "s_load_dword s6, s[2:3], 0; s_waitcnt lgkmcnt(0)"
    [same], [moving] = (modelled(tmp_path, looped(f"{step}; {load}")).loops for step in ("s_nop 0", ADVANCE))
    assert same.cycles_per_trip < 100 and moving.cycles_per_trip > 700
    assert "scalar load" in advice(moving)["load-latency"].message
