"""Regions, masked and divergent loops, and what is live after a loop."""

import pytest

from rescheduled import DRAIN, PROVED, STORE, VM, counted, plain, rotated, verdict

TEST = "v_cmp_lt_u32_e32 vcc, v1, v5"
MASK, UNMASK = "s_and_saveexec_b64 s[20:21], vcc", "s_or_b64 exec, exec, s[20:21]"
ADD, STEP = "v_add_f32_e32 v2, v3, v2", "v_add_u32_e32 v1, 4, v1"
SPOIL, USE = "v_mov_b32_e32 v9, v0", "global_store_dword v1, v9, s[6:7]"
SHUFFLE = "ds_swizzle_b32 v3, v2 offset:0x41f"


def masked(inside, label=".5", saved="s[10:11]"):
    return f"{TEST}; s_and_saveexec_b64 {saved}, vcc; s_cbranch_execz {label}; {inside}; {label}:; s_or_b64 exec, exec, {saved}"


def fetch(to="v3", label=".5", saved="s[10:11]"):
    return f"v_mov_b32_e32 {to}, 0; " + masked(f"global_load_dword {to}, v1, s[4:5]", label, saved)


OLD = counted(f"{fetch(label='.Lskip')}; {VM}; {ADD}; {STEP}")


def test_a_region_moves_and_is_renamed():
    assert (
        verdict(OLD, plain(f"{fetch('v7', saved='s[12:13]')}; {STEP}; {VM}; v_add_f32_e32 v2, v7, v2"))
        == PROVED
    )
    assert (
        verdict(OLD, rotated(f"{fetch()}; {STEP}", f"{VM}; {ADD}; {fetch(label='.6')}; {STEP}", ADD))
        == PROVED
    )


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("v_mov_b32_e32 v3, 0", "s_nop 0", "v3 does not hold what the next trip needs."),
        (
            f"s_or_b64 exec, exec, s[10:11]; {VM}; {ADD}",
            f"{VM}; {ADD}; s_or_b64 exec, exec, s[10:11]",
            "`v_add_f32_e32 v2, v3, v2` at",
        ),
        ("s_cbranch_execz", "s_cbranch_execnz", "matches nothing"),
        ("s_cbranch_execz .5; ", "", "matches nothing"),
        (
            "s_or_b64 exec, exec, s[10:11]",
            "s_mov_b64 exec, -1",
            "sets EXEC to a mask that the old loop does not use there.",
        ),
        ("s_or_b64 exec, exec, s[10:11]", "s_nop 0", "sets EXEC to a mask"),
        (".5:", "v_add_f32_e32 v3, 1.0, v3; .5:", "`v_add_f32_e32 v3, 1.0, v3` at line 21 computes"),
    ],
)
def test_a_broken_region_is_refused(right, wrong, message):
    body = f"{fetch()}; {VM}; {ADD}; {STEP}"
    assert verdict(OLD, plain(body)) == PROVED
    assert message in verdict(OLD, plain(body.replace(right, wrong)))


def test_what_a_region_writes_and_reads_under_one_mask_needs_no_old_value():
    inside = "v_add_u32_e32 {0}, 8, v1; v_cmp_gt_u32_e32 vcc, v6, {0}; s_and_b64 exec, exec, vcc; ds_write_b32 {0}, v2"
    old = counted(masked(inside.format("v3"), ".Lskip"))
    assert verdict(old, plain(masked(inside.format("v7")))) == PROVED


@pytest.mark.parametrize(
    "reader",
    [
        f"{UNMASK}; ds_write_b32 v1, {{0}}",
        f"v_readlane_b32 s6, {{0}}, 9; {UNMASK}",
        f"s_xor_b64 exec, exec, s[20:21]; ds_write_b32 v1, {{0}}; {UNMASK}",
    ],
)
def test_what_is_read_in_other_lanes_needs_its_old_value(reader):
    body = f"{TEST}; {MASK}; v_add_u32_e32 {{0}}, 8, v1; {reader}"
    assert verdict(counted(body.format("v3")), plain(body.format("v7"), "v_mov_b32_e32 v7, v3")) == PROVED
    assert verdict(counted(body.format("v3")), plain(body.format("v7"))) != PROVED


def test_a_masked_move_does_not_stand_for_a_write_to_all_lanes():
    body = f"{TEST}; {MASK}; v_mfma_f32_16x16x16_f16 v[{{}}], v[4:5], v[6:7], 0; {{}}; {UNMASK}"
    old = counted(body.format("12:15", ""))
    new = plain(body.format("16:19", "v_mov_b32_e32 v12, v16"))
    assert "v12" in verdict(old, new, after="ds_write_b32 v1, v12")


def test_the_sides_of_a_branch_may_change_places():
    one, other = "v_add_f32_e32 v2, 1.0, v2", "v_mul_f32_e32 v2, 2.0, v2"
    choice = "s_bitcmp1_b32 s8, 0; s_cbranch_{0} .{1}5; {2}; s_branch .{1}6; .{1}5:; {3}; .{1}6:"
    old = counted(choice.format("scc1", "L", one, other))
    assert verdict(old, plain(choice.format("scc0", "", other, one))) == PROVED
    assert verdict(old, plain(choice.format("scc1", "", other, one))) != PROVED


def test_an_effect_stays_under_its_inner_branch():
    body = "s_bitcmp1_b32 s8, 0; s_cbranch_scc1 .{0}6; s_bitcmp1_b32 s8, 1; s_cbranch_scc1 .{0}5; {1}; .{0}5:; {2}; .{0}6:"
    old = counted(body.format("L", STORE, STEP))
    assert verdict(old, plain(body.format("", STORE, STEP))) == PROVED
    assert "matches nothing" in verdict(old, plain(body.format("", "s_nop 0", f"{STORE}; {STEP}")))


def test_a_loop_may_not_turn_on_more_lanes():
    body = "s_or_saveexec_b64 s[10:11], -1; v_mov_b32_e32 v3, 0; s_mov_b64 exec, s[10:11]"
    assert verdict(counted(body), plain(body)).endswith("lanes may run that did not start the trip.")


LEAVE = f"{TEST}; s_or_b64 s[20:21], vcc, s[20:21]"
NARROW = "s_andn2_b64 exec, exec, s[20:21]"


def divergent(new, old=f"{ADD}; {STEP}; {LEAVE}; {NARROW}", entry="", leaving=""):
    new = f"{DRAIN}; {entry}; .1:; {new}; s_cbranch_execnz .1; {leaving}; {DRAIN}"
    return verdict(f".Lat:; {old}; s_cbranch_execnz .Lat", new, "s_mov_b64 s[20:21], 0", f"{UNMASK}; {STORE}")


def test_a_divergent_loop_ends_each_trip_with_its_results_in_place():
    renamed = f"v_add_f32_e32 v8, v3, v8; {STEP}; {LEAVE}"
    assert divergent(f"{STEP}; {LEAVE}; {ADD}; {NARROW}") == PROVED
    assert divergent(f"{renamed}; v_mov_b32_e32 v2, v8; {NARROW}", entry="v_mov_b32_e32 v8, v2") == PROVED
    assert "v2 does not hold" in divergent(
        f"{renamed}; {NARROW}", entry="v_mov_b32_e32 v8, v2", leaving="v_mov_b32_e32 v2, v8"
    )
    assert "computes a value" in divergent(f"{STEP}; {LEAVE}; {NARROW}; {ADD}")


def test_lanes_that_leave_early_miss_the_exit_moves():
    old = f"v_add_f32_e32 v2, v3, v1; {STEP}; {LEAVE}; {NARROW}"
    new = f"v_add_f32_e32 v8, v3, v1; {STEP}; {LEAVE}; s_mov_b64 s[22:23], exec; {NARROW}"
    assert "v2" in divergent(new, old, leaving="s_mov_b64 exec, s[22:23]; v_mov_b32_e32 v2, v8")


def test_a_divergent_loop_is_not_rotated():
    trip = f"{ADD}; {STEP}; {LEAVE}; {NARROW}"
    assert divergent(trip, entry=f"{trip}; s_cbranch_execz .2", leaving=".2:").endswith(
        "so the loop may not be rotated."
    )


def test_nothing_crosses_lanes_where_some_may_be_masked():
    message, trip = "crosses lanes in a loop that may have some masked.", f"{SHUFFLE}; {LEAVE}; {NARROW}"
    assert verdict(counted(SHUFFLE), plain(SHUFFLE), f"{MASK}; {UNMASK}") == PROVED
    assert verdict(counted(SHUFFLE), plain(""), MASK).endswith(message)
    assert verdict(counted(ADD), plain(f"{ADD}; {SHUFFLE}"), MASK).endswith(message)
    assert divergent(trip, trip).endswith(message)


@pytest.mark.parametrize(
    ("before", "after", "is_live"),
    [
        ("", USE, True),
        ("", f"v_mov_b32_e32 v9, 0; {USE}", False),
        ("", f"s_cbranch_vccz .Lb; v_mov_b32_e32 v9, 0; .Lb:; {USE}", True),
        ("", f"{MASK}; v_mov_b32_e32 v9, 0; {USE}; {UNMASK}", False),
        ("", f"{MASK}; v_mov_b32_e32 v9, 0; s_andn2_b64 exec, exec, vcc; {USE}; {UNMASK}", False),
        ("", f"{MASK}; v_mov_b32_e32 v9, 0; s_andn2_b64 exec, s[20:21], exec; {USE}", True),
        ("", f"{MASK}; v_mov_b32_e32 v9, 0; s_and_b64 exec, s[20:21], s[22:23]; {USE}", True),
        ("", f"{MASK}; v_mov_b32_e32 v9, 0; {UNMASK}; {USE}", True),
        ("", f"{MASK}; v_mov_b32_e32 v9, 0; v_readlane_b32 s9, v9, 0", True),
        ("", f"v_mov_b32_e32 v9, 0; {MASK}; {UNMASK}; {USE}", False),
        (MASK, f"v_mov_b32_e32 v9, 0; {UNMASK}; {USE}", False),
        (MASK, f"{UNMASK}; v_mov_b32_e32 v9, 0; v_readlane_b32 s9, v9, 0", False),
        ("", f"v_writelane_b32 v9, s9, 0; {USE}", True),
        ("", f"ds_read_u16_d16 v9, v1; {USE}", True),
        (f".Louter:; {USE}", "s_cbranch_vccz .Louter", True),
        ("", "s_swappc_b64 s[30:31], s[20:21]", True),
        ("", f"{MASK}; v_mov_b32_e32 v9, 0; s_swappc_b64 s[30:31], s[22:23]", True),
        ("", "v_future_b32 v3, v3", True),
    ],
)
def test_only_a_dead_register_is_free(before, after, is_live):
    result = verdict(counted(ADD), plain(ADD, SPOIL), before, after)
    assert result.startswith("The value of v9 is wrong") if is_live else result == PROVED


def test_a_callee_reads_only_what_the_kernel_had():
    new = plain(ADD, "v_mov_b32_e32 v33, v0; s_mov_b32 s40, s0")
    assert verdict(counted(ADD), new, after="s_swappc_b64 s[30:31], s[20:21]", vgprs=34, sgprs=41) == PROVED


def test_scalars_and_flags_are_live_too():
    assert "s9 is wrong" in verdict(
        counted(ADD), plain(ADD, "s_mov_b32 s9, s0"), after="v_mov_b32_e32 v2, s9"
    )
    new = plain(ADD, "", "s_add_i32 s9, s9, 1")
    assert verdict(counted(ADD), new) == PROVED
    assert "`s_add_i32 s9, s9, 1`" in verdict(counted(ADD), new, after="s_cselect_b32 s6, 1, 0")
