"""The values that new loops compute, with every kind of renaming, copy and rotation."""

import pytest

from rescheduled import COUNT, DRAIN, PROVED, STORE, VM, counted, plain, rotated, verdict

STEP = "v_add_u32_e32 v1, 4, v1"
SQUARE = "v_mul_f32_e32 v3, v4, v4"


def load(to, address="v1"):
    return f"global_load_dword {to}, {address}, s[4:5]"


def add(source, total="v2"):
    return f"v_add_f32_e32 {total}, {source}, {total}"


def move(to, source):
    return f"v_mov_b32_e32 {to}, {source}"


SUM = counted(f"{load('v3')}; {VM}; {add('v3')}; {STEP}")
EARLY = f"{load('v3')}; {STEP}"
STEADY = f"{VM}; {move('v4', 'v3')}; {EARLY}; {add('v4')}"
SPILLED = counted(
    f"scratch_load_dword v3, off, off offset:4; {VM}; {add('v4', 'v3')}; scratch_store_dword off, v3, off offset:4"
)
RELOAD = f"scratch_load_dword v2, off, off offset:4; {VM}; {STORE}"
MFMA = "v_mfma_f32_16x16x16_f16"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (SUM, plain(f"{load('v9')}; {STEP}; {VM}; {add('v9')}")),
        (SUM, plain(f"{load('a3')}; {STEP}; {VM}; v_accvgpr_read_b32 v7, a3; {add('v7')}")),
        (SUM, plain(f"{EARLY}; {VM}; {add('v3', 'v8')}", move("v8", "v2"), move("v2", "v8"))),
        (SUM, rotated(EARLY, STEADY, add("v3"))),
        (SUM, rotated("", f"{EARLY}; {VM}; {add('v3')}", f"{load('v3')}; {VM}; {add('v3')}; {STEP}")),
        (
            SUM,
            f"{DRAIN}; .1:; {COUNT}; {EARLY}; {VM}; {add('v3')}; s_cbranch_scc0 .2; s_branch .1; .2:; {DRAIN}; s_branch .out",
        ),
        (counted(f"{move('v3', 'v4')}; {add('v3')}; v_mul_f32_e32 v9, v2, v2"), plain(add("v4"))),
        (counted(f"s_mov_b64 s[10:11], s[12:13]; {add('s11')}"), plain(add("s20"), "s_mov_b32 s20, s13")),
        (counted(f"v_pk_mov_b32 v[4:5], v[6:7], v[8:9] op_sel:[1,0]; {add('v4')}"), plain(add("v7"))),
        (
            counted("v_fma_f32 v2, -|v3|, v4, v2 clamp mul:2"),
            plain("v_fma_f32 v2, -|v5|, v4, v2 mul:2 clamp", move("v5", "v3")),
        ),
    ],
)
def test_a_right_loop_is_proved(old, new):
    assert verdict(old, new) == PROVED


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (
            plain(f"{EARLY}; {VM}; {add('v4')}"),
            "`v_add_f32_e32 v2, v4, v2` at line 19 computes a value that the old loop does not.",
        ),
        (plain(f"{EARLY}; {VM}; v_sub_f32_e32 v2, v3, v2"), "`v_sub_f32_e32 v2, v3, v2` at line 19 computes"),
        (plain(f"{EARLY}; {VM}; v_add_f32_e32 v2, v2, v3"), "`v_add_f32_e32 v2, v2, v3` at line 19 computes"),
        (
            plain(f"{load('v3')}; v_add_u32_e32 v1, 8, v1; {VM}; {add('v3')}"),
            "`v_add_u32_e32 v1, 8, v1` at line 17 computes",
        ),
        (plain(f"{load('v3')} offset:4; {STEP}; {VM}; {add('v3')}"), "offset:4` at line 16 matches nothing"),
        (
            plain(f"{STEP}; {load('v3')}; {VM}; {add('v3')}"),
            "at line 17 matches nothing that the old loop has still to do.",
        ),
        (plain(f"{load('v9')}; {EARLY}; {VM}; {add('v3')}"), "at line 17 matches nothing"),
        (
            plain(f"{load('v3')}; {VM}; {add('v3')}"),
            "At `s_cbranch_scc1 .Lscheduled.0.3.1` at line 21, v1 does not hold what the next trip needs.",
        ),
        (
            plain(f"{EARLY}; {VM}; {add('v3', 'v8')}", "", move("v2", "v8")),
            "`v_add_f32_e32 v8, v3, v8` at line 19 computes",
        ),
        (plain(f"{EARLY}; {VM}; {add('v3', 'v8')}", move("v8", "v2")), "v2 does not hold"),
        (
            plain(f"{EARLY}; {VM}; {add('v3')}", "", move("v2", "v3")),
            "The value of v2 is wrong after the loop that ends with",
        ),
        (plain(f"{EARLY}; {VM}; {add('v3')}; s_mov_b32 s6, s4"), "The value of s6 is wrong"),
        (plain(f"{EARLY}; {VM}; {add('v3')}", load("v9")), "at line 15 matches nothing"),
        (plain(f"{EARLY}; {VM}; {add('v3')}", "", load("v9")), "at line 23 matches nothing"),
        (
            plain(f"{EARLY}; {VM}; {add('v3')}").replace("scc1", "scc0"),
            "does not leave when the old `s_cbranch_scc1 .Lat` at line 20 does.",
        ),
        (
            plain(f"{EARLY}; {VM}; {add('v3')}").replace("s_cbranch", "s_add_i32 s9, s8, 1; s_cbranch"),
            "`s_add_i32 s9, s8, 1` at line 22 computes",
        ),
        (rotated(EARLY, STEADY, ""), "The value of v2 is wrong"),
        (rotated(EARLY, f"{EARLY}; {VM}; {add('v3')}", add("v3")), "computes a value"),
        (
            rotated(EARLY, STEADY, add("v3")).replace("scc0", "scc1"),
            "`s_cbranch_scc1 .Lscheduled.0.3.2` at line 19 does not leave when",
        ),
        (
            rotated(EARLY, f"{VM}; {add('v3')}; {load('v9')}; {STEP}", add("v3")),
            "v3 does not hold what the next trip needs.",
        ),
        (rotated(f"{EARLY}; {load('v9')}", STEADY, add("v3")), "at line 17 matches nothing"),
    ],
)
def test_a_wrong_loop_is_refused(new, message):
    assert message in verdict(SUM, new)


def test_no_access_is_dropped_though_its_result_is_dead():
    old = counted(load("v3"))
    assert verdict(old, plain("")) == f"The new body lacks the old `{load('v3')}` at line 14."
    assert verdict(old, rotated("", load("v3"), "")).startswith("The new last trip lacks the old")


def test_a_value_that_is_right_for_many_trips_is_not_right_for_all():
    chain = "; ".join(move(f"v{n}", f"v{n + 1}") for n in range(2, 20))
    assert verdict(counted(f"{chain}; {add('v0', 'v20')}"), plain(f"{chain}; {add('v0', 'v20')}")) == PROVED
    assert "v20 does not hold" in verdict(counted(f"{chain}; {add('v0', 'v20')}"), plain(chain))


def test_a_load_from_one_address_is_new_on_each_trip():
    old = counted(f"{load('v3')}; {VM}; {add('v3')}")
    assert "v3 does not hold" in verdict(old, rotated(load("v3"), f"{add('v3')}; {load('v9')}", add("v3")))


@pytest.mark.parametrize(("between", "is_proved"), [("", True), (STORE, False)])
def test_like_loads_are_interchangeable_unless_a_conflict_parts_them(between, is_proved):
    use = f"{VM}; {add('v3')}; v_mul_f32_e32 v2, v4, v2"
    old, new = (
        f"{load('v3')}; {between}; {load('v4')}; {use}",
        f"{load('v4')}; {between}; {load('v3')}; {use}",
    )
    assert (verdict(counted(old), plain(new)) == PROVED) == is_proved


def test_a_spill_may_go_if_its_slot_ends_up_right():
    entry, leaving = (
        f"scratch_load_dword v9, off, off offset:4; {VM}",
        "scratch_store_dword off, v9, off offset:4",
    )
    assert verdict(SPILLED, plain(add("v4", "v9"), entry, leaving), after=RELOAD) == PROVED
    assert verdict(SPILLED, plain(add("v4", "v9"), entry)) == PROVED
    assert "the scratch word at offset 4 does not hold" in verdict(
        SPILLED, plain(add("v4", "v9"), entry), after=RELOAD
    )


@pytest.mark.parametrize(
    "other",
    [
        "scratch_load_dword v5, v1, off",
        "flat_load_dword v5, v[6:7]",
        "s_swappc_b64 s[30:31], s[20:21]",
        "s_scratch_load_dword s9, s[2:3], 0",
    ],
)
def test_scratch_is_memory_if_anything_else_may_reach_it(other):
    new = plain(add("v4", "v9"), f"scratch_load_dword v9, off, off offset:4; {VM}")
    assert "matches nothing" in verdict(SPILLED, new, before=other)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("v_fmac_f32_e32 v3, v4, v4", "v_fmac_f32_e32 v5, v4, v4"),
        ("ds_read_u16_d16_hi v3, v1", "ds_read_u16_d16_hi v5, v1"),
        ("v_mov_b32_sdwa v3, v4 dst_sel:WORD_1", "v_mov_b32_sdwa v5, v4 dst_sel:WORD_1"),
        ("v_pack_b32_f16 v3, v4, v4 op_sel:[0,0,1]", "v_pack_b32_f16 v5, v4, v4 op_sel:[0,0,1]"),
        ("v_cvt_pk_fp8_f32 v3, v4, v4", "v_cvt_pk_fp8_f32 v5, v4, v4"),
        (
            "v_mov_b32_dpp v3, v4 row_shr:1 row_mask:0xf bank_mask:0xf",
            "v_mov_b32_dpp v5, v4 row_shr:1 row_mask:0xf bank_mask:0xf",
        ),
    ],
)
def test_a_result_that_is_partly_kept_needs_its_old_value(old, new):
    old, new = counted(f"{old}; {add('v3')}"), f"{new}; {add('v5')}"
    assert verdict(old, plain(new, move("v5", "v3"))) == PROVED
    assert verdict(old, plain(new)) != PROVED


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("v_cmp_lt_f32_e32 vcc, v3, v4", "v_div_fmas_f32 v2, v2, v3, v4"),
        ("v_cmp_lt_f32_e32 vcc, v3, v4", "v_add_u32_e32 v2, src_vccz, v2"),
        ("s_add_u32 s10, s10, 4", "s_addc_u32 s7, s7, 0"),
        ("s_mov_b32 m0, s10", "global_load_lds_dword v1, s[4:5]"),
        ("s_setreg_b32 hwreg(HW_REG_MODE, 0, 4), s10", add("v3")),
    ],
)
def test_registers_that_are_not_named_count(first, second):
    old = counted(f"{first}; {second}")
    assert verdict(old, plain(f"{first}; {second}")) == PROVED
    assert verdict(old, plain(f"{second}; {first}")) != PROVED


def test_a_move_that_updates_vccz_is_no_copy():
    body = "s_add_u32 vcc_lo, vcc_lo, 1; {}; s_cbranch_vccnz "
    old = f".Lat:; {body.format('s_mov_b64 vcc, vcc')}.Lat"
    assert verdict(old, f"{DRAIN}; .1:; {body.format('s_mov_b64 vcc, vcc')}.1; {DRAIN}") == PROVED
    assert verdict(old, f"{DRAIN}; .1:; {body.format('')}.1; {DRAIN}") != PROVED


def test_a_register_of_spilled_scalars_keeps_its_name():
    spill, old = "v_writelane_b32 v9, s10, 63", counted(f"v_readlane_b32 s11, v9, 63; {add('s11')}")
    assert verdict(old, plain(f"v_readlane_b32 s12, v9, 63; {add('s12')}"), spill) == PROVED
    assert "`v_readlane_b32 s11, v8, 63` at" in verdict(
        old, plain(f"v_readlane_b32 s11, v8, 63; {add('s11')}", move("v8", "v9")), spill
    )


def test_so_does_one_that_they_are_moved_to():
    spill = "v_writelane_b32 v10, s10, 63"
    moved = f"s_or_saveexec_b64 s[20:21], -1; {move('v9', 'v10')}; s_mov_b64 exec, s[20:21]"
    old = counted(f"v_readlane_b32 s11, v9, 63; {add('s11')}")
    new = plain(f"v_readlane_b32 s11, v8, 63; {add('s11')}", move("v8", "v9"))
    assert verdict(old, new, moved) == verdict(old, new, f"{spill}; {move('v9', 'v10')}") == PROVED
    assert "`v_readlane_b32 s11, v8, 63` at" in verdict(old, new, f"{spill}; {moved}")


def test_a_modifier_is_part_of_what_is_computed():
    product, use = f"{MFMA} v[8:11], v[4:5], v[6:7], 0", add("v8")
    assert "computes" in verdict(counted(f"{product} blgp:1; {use}"), plain(f"{product}; {use}"))


@pytest.mark.parametrize(
    ("old", "new", "overlap"),
    [
        (f"{MFMA} v[8:11], v[4:5], v[6:7], 0", f"{MFMA} v[4:7], v[4:5], v[6:7], 0", "v[4:7] overlap v[4:5]"),
        (
            f"{MFMA} v[8:11], v[4:5], v[6:7], v[8:11]",
            f"{MFMA} v[10:13], v[4:5], v[6:7], v[8:11]",
            "v[10:13] overlap v[8:11]",
        ),
        (load("v3", "v4"), load("v4", "v4"), "v4 overlap v4"),
        ("s_load_dword s10, s[12:13], 0x0", "s_load_dword s13, s[12:13], 0x0", "s13 overlap s[12:13]"),
        ("v_swap_b32 v4, v5", "v_swap_b32 v4, v4", "v4 overlap v4"),
        (
            "v_qsad_pk_u16_u8 v[8:9], v[4:5], v6, 0",
            "v_qsad_pk_u16_u8 v[4:5], v[4:5], v6, 0",
            "v[4:5] overlap v[4:5]",
        ),
        (
            "v_cvt_scalef32_pk32_f16_fp6 v[16:31], v[4:9], v10",
            "v_cvt_scalef32_pk32_f16_fp6 v[8:23], v[4:9], v10",
            "v[8:23] overlap v[4:9]",
        ),
    ],
)
def test_a_result_overlaps_no_source_that_it_did_not(old, new, overlap):
    assert verdict(counted(old), plain(new)).endswith(f"may not have its result {overlap}.")
    assert verdict(counted(new), plain(new)) == PROVED


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (f"{MFMA} v[12:15], v[4:5], v[6:7], v[8:11]", f"{MFMA} v[8:11], v[4:5], v[6:7], v[8:11]"),
        ("ds_read_b128 v[12:15], v8", "ds_read_b128 v[8:11], v8"),
        ("v_pk_add_f32 v[12:13], v[8:9], v[8:9]", "v_pk_add_f32 v[8:9], v[8:9], v[8:9]"),
    ],
)
def test_a_safe_overlap_is_allowed(old, new):
    source = "v_mov_b64_e32 v[8:9], v[20:21]; v_mov_b64_e32 v[10:11], v[22:23]"
    assert verdict(counted(f"{source}; {old}"), plain(f"{source}; {new}")) == PROVED


def test_no_other_special_register_is_written():
    assert verdict(counted(SQUARE), plain("s_mov_b32 flat_scratch_lo, s9")).endswith(
        "writes flat_scratch_lo, which the old loop left alone."
    )
