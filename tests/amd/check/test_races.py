"""Races on LDS in a work-group of four waves. v1 is four times the work-item's number."""

import pytest

import hotloop
from linted import ARGUMENT, SYNC, faults, found, linted, saved

OTHERS = "v_xor_b32 v3, 256, v1"  # the word of a lane in another wave
WRITE, READ = "ds_write_b32 v1, v0", "ds_read_b32 v4, v3"
WAIT = "s_waitcnt lgkmcnt(0)"
WAVE = "v_readfirstlane_b32 s5, v1; s_nop 3"  # 256 times its number
LOAD = f"{WAVE}; s_mov_b32 m0, s5; s_nop 0; global_load_lds_dword v1, s[2:3]"
AGAIN = "s_add_u32 s4, s4, -1; s_cmp_gt_i32 s4, 0; s_cbranch_scc1 .L"
FLIP = "v_xor_b32 v5, 1024, v5; v_xor_b32 v3, 1024, v3"
FIRST_WAVE = "v_cmp_gt_u32 vcc, 64, v0; s_and_saveexec_b64 s[8:9], vcc"
BY_DATA = "global_load_dword v6, v1, s[2:3]; s_waitcnt vmcnt(0); v_cmp_ne_u32 vcc, 0, v6; s_and_saveexec_b64 s[8:9], vcc"
ALL = "s_or_b64 exec, exec, s[8:9]"


def ring(slots, ahead):
    """Each trip writes one slot, reads another wave's part of an earlier one, and passes one barrier."""
    return (
        f"{ARGUMENT}; s_mov_b32 s6, 0; s_mov_b32 s7, {1024 * ahead}; {OTHERS}; .L:; v_add_u32 v5, s7, v1; "
        f"v_add_u32 v6, s6, v3; ds_write_b32 v5, v0; ds_read_b32 v4, v6; {SYNC}; "
        + "".join(
            f"s_add_u32 {s}, {s}, 1024; s_cmp_lt_u32 {s}, {1024 * slots}; s_cselect_b32 {s}, {s}, 0; "
            for s in ("s6", "s7")
        )
        + AGAIN
    )


RACES = {
    "read after write": f"{OTHERS}; {WRITE}; {WAIT}; {READ}",
    "write after read": f"{OTHERS}; {READ}; {WAIT}; {WRITE}",
    "write after write": f"{OTHERS}; {WRITE}; ds_write_b32 v3, v0",
    "one write with itself": "v_and_b32 v3, 255, v1; ds_write_b32 v3, v0",
    "write in flight at the barrier": f"{OTHERS}; {WRITE}; s_barrier; {READ}",
    "read in flight at the barrier": f"{OTHERS}; {READ}; s_barrier; {WRITE}",
    "load in flight at the barrier": f"{OTHERS}; {LOAD}; {SYNC}; {READ}",
    "atomic and read": f"{OTHERS}; ds_add_u32 v1, v0; {READ}",
    "the last lane's wider read": f"{WRITE}; v_mov_b32 v3, v1; ds_read2_b32 v[4:5], v3 offset1:1",
    "next trip": f"{ARGUMENT}; {OTHERS}; .L:; {WRITE}; {SYNC}; {READ}; {WAIT}; {AGAIN}",
    "barrier on one path": f"{ARGUMENT}; {OTHERS}; {WRITE}; {WAIT}; s_cmp_eq_u32 s4, 3; s_cbranch_scc1 .L; s_barrier; .L:; {READ}",
    "from an unknown base": f"{ARGUMENT}; s_lshl_b32 s4, s4, 2; v_add_u32 v3, s4, v1; ds_write_b32 v3, v0; {READ} offset:256",
    "one wave for all": f"{FIRST_WAVE}; {WRITE}; {ALL}; v_and_b32 v3, 255, v1; {READ}",
    "ring that is too short": ring(3, 0),
    "lanes that a write leaves out": f"v_mov_b32 v3, v1; ds_write_b32 v3, v0; v_mov_b32 v3, 0; {FIRST_WAVE}; v_mov_b32 v3, v1; {ALL}; {READ}",
    "spaces in an offset": f".set BASE, 0; {WRITE}; ds_read_b32 v4, v1 offset: BASE + 256",
    "after a spill": f"{OTHERS}; scratch_store_dword off, v3, off; v_mov_b32 v3, v1; {WRITE}; scratch_load_dword v3, off, off; s_waitcnt vmcnt(0); {READ}",
}
CLEAN = {
    "barrier": f"{OTHERS}; {WRITE}; {SYNC}; {READ}",
    "own wave": f"v_xor_b32 v3, 128, v1; {WRITE}; {READ}",
    "reads": f"{OTHERS}; {READ}; ds_read_b32 v5, v1",
    "atomics": "v_mov_b32 v3, 0; ds_add_u32 v3, v0",
    "one value": "v_and_b32 v3, 255, v1; ds_write_b32 v3, v3",
    "one unknown value": f"{ARGUMENT}; v_mov_b32 v3, 0; v_mov_b32 v4, s4; ds_write_b32 v3, v4",
    "load that is awaited": f"{OTHERS}; {LOAD}; s_waitcnt vmcnt(0); s_barrier; {READ}",
    "two buffers": f"{ARGUMENT}; {OTHERS}; v_mov_b32 v5, v1; .L:; ds_write_b32 v5, v0; {SYNC}; {READ}; {WAIT}; {FLIP}; {AGAIN}",
    "ring": ring(3, 2),
    "own part from an unknown base": f"{ARGUMENT}; s_lshl_b32 s4, s4, 2; v_add_u32 v3, s4, v1; ds_write_b32 v3, v0; {READ}",
    "one wave alone": f"{FIRST_WAVE}; {WRITE}; v_xor_b32 v3, 4, v1; {READ}; {ALL}",
    "lanes by data": f"{OTHERS}; {BY_DATA}; s_cbranch_execz .L; {WRITE}; .L:; {ALL}; {SYNC}; {READ}",
    "staggered waves": f"{WAVE}; {OTHERS}; s_cmp_lt_u32 s5, 512; s_cbranch_scc1 .La; s_barrier; .La:; {WRITE}; {SYNC}; {READ}; {SYNC}; s_cbranch_scc0 .Lb; s_barrier; .Lb:",
    "zeros where no load goes": f"{WAVE}; s_mov_b32 m0, s5; {BY_DATA}; global_load_lds_dword v1, s[2:3]; s_xor_b64 exec, exec, s[8:9]; {WRITE}; {ALL}",
    "permutes": "ds_bpermute_b32 v4, v1, v0; ds_swizzle_b32 v5, v0 offset:swizzle(SWAP,1)",
}
UNDECIDED = {
    "address from memory": f"{WRITE}; global_load_dword v3, v1, s[2:3]; s_waitcnt vmcnt(0); {READ}",
    "unknown distance": f"{ARGUMENT}; {WRITE}; v_add_u32 v3, s4, v1; {READ}",
    "barrier by data": f"{WRITE}; {BY_DATA}; s_cbranch_execz .L; s_barrier; .L:; {ALL}; {WRITE}",
    "base that moves": f"{ARGUMENT}; v_add_u32 v3, s4, v1; .L:; ds_write_b32 v3, v0; v_add_u32 v3, s4, v3; {AGAIN}",
    "flat by a hardware register": f"{WRITE}; s_getreg_b32 s9, hwreg(HW_REG_SH_MEM_BASES, 16, 16); {OTHERS}; v_mov_b32 v6, v3; v_lshlrev_b32 v7, 16, s9; flat_load_dword v4, v[6:7]",
    "flat": f"{WRITE}; s_mov_b64 s[8:9], src_shared_base; {OTHERS}; v_mov_b32 v6, v3; v_mov_b32 v7, s9; flat_load_dword v4, v[6:7]",
}


@pytest.mark.parametrize("name", RACES)
def test_a_race_is_found_by_lint_and_by_the_emulator(name, tmp_path):
    assert {kind for kind, *_ in found(linted(tmp_path, RACES[name]))} == {"lds-race"}
    assert faults(tmp_path / "k.s", 3) == {"lds-race"}


@pytest.mark.parametrize("name", CLEAN)
def test_ordered_or_separate_accesses_are_clean(name, tmp_path):
    assert linted(tmp_path, CLEAN[name]).verdict == "clean"
    assert faults(tmp_path / "k.s", 7) == set()


@pytest.mark.parametrize("name", UNDECIDED)
def test_what_may_race_is_not_clean(name, tmp_path):
    assert linted(tmp_path, UNDECIDED[name]).verdict in ("undecided", "hazard" * name.startswith("flat"))


def test_only_a_missing_wait_has_a_fix(tmp_path):
    assert found(linted(tmp_path, RACES["read after write"])) == [("lds-race", 2, 4, None)]
    assert found(linted(tmp_path, RACES["write in flight at the barrier"])) == [("lds-race", 2, 4, WAIT)]


@pytest.mark.parametrize(
    ("body", "lines", "wait"),
    [
        (f"{LOAD}; ds_read_b32 v4, v1", (5, 6), "vmcnt(0)"),
        (f"{LOAD}; {WRITE}", (5, 6), "vmcnt(0)"),
        (f"ds_read_b32 v4, v1; {LOAD}", (1, 6), "lgkmcnt(0)"),
    ],
)
def test_a_load_into_lds_is_not_in_order_with_its_own_wave(body, lines, wait, tmp_path):
    assert found(linted(tmp_path, body)) == [("waitcnt", *lines, f"s_waitcnt {wait}")]


def test_a_store_from_lds_is_not_in_order_with_its_own_wave(tmp_path):
    body = f"{WAVE}; s_mov_b32 m0, s5; s_nop 0; buffer_store_lds_dword s[8:11], 0 lds; {WRITE}"
    assert found(linted(tmp_path, body, "gfx90a")) == [("waitcnt", 5, 6, "s_waitcnt vmcnt(0)")]


def test_one_wave_is_not_guessed_where_more_would_race(tmp_path):
    def verdict(body):
        return linted(tmp_path, body, block=None, group_segment_fixed_size=256).verdict

    assert verdict(CLEAN["own wave"]) == "clean"
    assert verdict(f"{WRITE}; v_mov_b32 v3, 0; {READ}") == "undecided"


def test_an_access_on_one_path_does_not_bound_the_work_group(tmp_path):
    body = f"{ARGUMENT}; s_cmp_eq_u32 s4, 128; s_cbranch_scc0 .L; {WRITE}; s_endpgm; .L:; v_mov_b32 v3, 0; {READ}"
    assert linted(tmp_path, body, block=None, group_segment_fixed_size=512).work_items == 1024


def test_the_work_group_decides(tmp_path):
    body = RACES["read after write"]
    assert [linted(tmp_path, body, block=block).verdict for block in (64, 65, None)] == [
        "clean",
        "hazard",
        "hazard",
    ]
    assert linted(tmp_path, CLEAN["barrier"], block=None).work_items == 1024
    assert linted(tmp_path, CLEAN["barrier"], block=None, group_segment_fixed_size=1024).work_items == 256


def test_rows_of_a_work_group_are_not_guessed(tmp_path):
    file = saved(
        tmp_path,
        "v_bfe_u32 v3, v0, 10, 10; v_lshlrev_b32 v3, 2, v3; ds_write_b32 v3, v0",
        system_vgpr_workitem_id=1,
    )
    verdicts = [hotloop.lint(file, block=block).verdict for block in (None, (64, 4), (128, 2))]
    assert verdicts == ["undecided", "clean", "hazard"]
