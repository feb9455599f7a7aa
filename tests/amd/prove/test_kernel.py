"""The code round the loops, their control flow, and the kernel's resources."""

import pytest

from hotloop.amd.code import assembly
from hotloop.amd.code.rewrites import Rewrite
from hotloop.amd.prove.kernel import Unproved, require_same
from rescheduled import (
    COUNT,
    DRAIN,
    PROVED,
    STORE,
    counted,
    judged,
    loop_of,
    plain,
    rotated,
    text_of,
    verdict,
)

ADD, STEP = "v_add_f32_e32 v2, v1, v2", "v_add_u32_e32 v1, 4, v1"
OLD, NEW = counted(ADD), plain(ADD)


def replacing(old, new):
    def edit(text):
        assert old in text
        return text.replace(old, new)

    return edit


def test_a_trip_starts_after_an_exit_in_the_middle():
    lead_in, rest = f".Lhead:; {ADD}; {COUNT}; s_cbranch_scc0 .Lout", f".Lat:; {STEP}; s_branch .Lhead"
    assert verdict(rest, plain(f"{STEP}; {ADD}"), lead_in, f".Lout:; {STORE}") == PROVED
    assert verdict(rest, plain(f"{ADD}; {STEP}"), lead_in, f".Lout:; {STORE}") != PROVED


def test_a_trip_may_start_with_a_jump():
    lead_in = f".Lhead:; {ADD}; {COUNT}; s_cbranch_scc0 .Lout"
    assert verdict(".Lat:; s_branch .Lhead", NEW, lead_in, f".Lout:; {STORE}") == PROVED


def test_old_blocks_may_lie_in_any_order():
    old = f".Lb:; {STEP}; {COUNT}; s_cbranch_scc0 .Lout; .Lat:; {ADD}; s_branch .Lb"
    assert verdict(old, plain(f"{ADD}; {STEP}"), "s_branch .Lat", f".Lout:; {STORE}") == PROVED


def test_one_loop_may_lead_straight_to_another():
    second = OLD.replace(".Lat", ".Lnext")
    text, first = text_of(OLD, second, STORE), loop_of(OLD, NEW)
    assert judged(text, first, loop_of(OLD, NEW, OLD)) == PROVED
    assert judged(text, first, loop_of(OLD, plain(STEP), OLD)) != PROVED


def test_the_new_code_must_go_on_where_the_old_did():
    text = text_of(f".Lat:; {ADD}; {COUNT}; s_cbranch_scc0 .Lout; s_branch .Lat", f"{STEP}; .Lout:; {STORE}")
    loop = loop_of(f"{OLD}; s_branch .Lat", NEW)
    right = loop_of(f"{OLD}; s_branch .Lat", f"{NEW}; s_branch .out")._replace(out=loop.out + 1)
    assert judged(text, right) == PROVED
    assert judged(text, loop) != PROVED
    assert judged(text, loop._replace(out=loop.out + 1)).endswith("leads out of the loop to the wrong place.")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (OLD, f"{DRAIN}; {ADD}; {COUNT}; {DRAIN}", "is not one loop that a conditional branch closes."),
        (OLD, f"{DRAIN}; .1:; {ADD}; s_branch .1", "is not one loop"),
        (OLD, plain(f".3:; {ADD}; s_cbranch_vccz .3"), "is not one loop"),
        (OLD, plain(f"{ADD}; s_cbranch_vccz .out"), "is a second way round or out of the loop."),
        (OLD, plain(ADD, "s_cbranch_vccz .out"), "is a second way round or out"),
        (OLD, plain(ADD, "", ".3:; s_branch .3"), "is not understood inside a loop."),
        (
            OLD,
            rotated(ADD, ADD, "").replace(".1:", f"{STEP}; .1:"),
            "stands between the first trip's exit and the loop.",
        ),
        (f".Lat:; {ADD}", NEW, "No branch both closes and leaves a loop from"),
        (counted(f"{ADD}; s_cbranch_vccz .Lout"), NEW, "is a second way round or out"),
        (counted(f".Lin:; {ADD}; s_cbranch_vccz .Lin"), NEW, "is a second way round or out"),
        (counted("s_swappc_b64 s[30:31], s[20:21]"), NEW, "is not understood"),
        (counted("v_future_b32 v3, v3"), NEW, "is not understood"),
        (
            counted("s_getpc_b64 s[10:11]; v_mov_b32_e32 v2, s10"),
            NEW,
            "`s_getpc_b64 s[10:11]` at line 14 is not understood",
        ),
        (counted("s_add_u32 s10, s10, other@rel32@lo+4"), NEW, "is not understood"),
        (counted("v_mfma_ld_scale_b32 v3, v4"), NEW, "is not understood"),
        (counted("s_cbranch_cdbgsys .Lb; s_nop 0; .Lb:"), NEW, "is not understood"),
    ],
)
def test_other_control_flow_is_refused(old, new, message):
    assert message in verdict(old, new, after=f".Lout:; {STORE}")


@pytest.mark.parametrize(
    ("before", "message"),
    [
        ("s_cbranch_vccz .Lin", "`s_cbranch_vccz .Lin` at line 13 no longer leads where it did."),
        ("s_set_gpr_idx_on s9, gpr_idx(SRC0)", "It is not known which registers are used after the old"),
        (".long 0xbf820002", "It is not known which registers are used after the old"),
        (
            "s_cbranch_vccz .Lat; s_setpc_b64 s[20:21]",
            "It is not known where `s_setpc_b64 s[20:21]` at line 14 leads.",
        ),
        ("s_getpc_b64 s[20:21]; s_add_u32 s20, s20, 16", "The program computes with addresses of code"),
    ],
)
def test_what_may_reach_into_the_loop_is_refused(before, message):
    assert verdict(counted(f"{ADD}; .Lin:"), NEW, before).startswith(message)


def test_other_processors_are_refused():
    text = text_of(OLD, STORE).replace("gfx942", "gfx908")
    assert judged(text, loop_of(OLD, NEW)) == "The instructions of gfx908 are not known well enough."


def test_no_other_function_branches_into_the_kernel():
    text = text_of(OLD, STORE).replace("v_mov_b32_e32 v0, 7", "s_cbranch_vccz .Lat")
    assert judged(text, loop_of(OLD, NEW)) == "other branches into a kernel that is rewritten."


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "v1, 2, v0",
            "v1, 3, v0",
            "`v_lshlrev_b32_e32 v1, 3, v0` at line 11 is outside the loops, and differs from the old",
        ),
        ("v0, 7", "v0, 8", "`v_mov_b32_e32 v0, 8` at line 5 is outside the loops"),
        (STORE, f"{STORE}\ns_nop 0", "k gained or lost instructions outside its rewritten loops."),
        (
            f".Lskip:\n.Lscheduled.0.4.out:\n{STORE}",
            f".Lscheduled.0.4.out:\n{STORE}\n.Lskip:",
            "no longer leads where it did.",
        ),
        ("gfx942", "gfx950", "The new program is for another target."),
        ("other", "another", "The new program has other functions or kernels."),
        (
            "group_segment_fixed_size 512",
            "group_segment_fixed_size 1024",
            "group_segment_fixed_size of k has changed.",
        ),
        (".offset: 8", ".offset: 16", ".args of k has changed."),
        (
            ".amdhsa_accum_offset",
            ".amdhsa_reserve_vcc 0\n.amdhsa_accum_offset",
            "reserve_vcc of k has changed.",
        ),
        ("next_free_sgpr 32", "next_free_sgpr 24", "next_free_sgpr of k has shrunk from 32 to 24."),
        ("accum_offset 32", "accum_offset 36", "The descriptor of k gives it 12 AGPRs, and it needs 16."),
    ],
)
def test_all_else_stays(old, new, message):
    around = {"before": "s_cbranch_vccz .Lskip", "after": f".Lskip:; {STORE}"}
    assert verdict(OLD, NEW, **around) == PROVED
    assert message in verdict(OLD, NEW, **around, edit=replacing(old, new))


@pytest.mark.parametrize(
    ("move", "grown", "field", "message"),
    [
        (
            "v_mov_b32_e32 v32, v0",
            {"vgprs": 33},
            (".vgpr_count: 52", ".vgpr_count: 48"),
            "32 VGPRs, and it needs 33.",
        ),
        (
            "v_accvgpr_write_b32 a16, v0",
            {"agprs": 17},
            (".agpr_count: 17", ".agpr_count: 16"),
            "16 AGPRs, and it needs 17.",
        ),
        (
            "s_mov_b32 s32, s0",
            {"sgprs": 33},
            (".sgpr_count: 39", ".sgpr_count: 38"),
            "38 SGPRs, and it needs 39.",
        ),
        (
            "scratch_store_dword off, v0, off offset:16",
            {"scratch_bytes": 20},
            ("size: 20", "size: 16"),
            "16 bytes of scratch, and it needs 20.",
        ),
    ],
)
def test_the_kernel_is_given_all_that_it_uses(move, grown, field, message):
    new = plain(ADD, move)
    assert verdict(OLD, new, **grown) == PROVED
    assert verdict(OLD, new) == f"The descriptor of k gives it {message}"
    assert verdict(OLD, new, **grown, edit=replacing(*field)) == f"The metadata of k gives it {message}"


def test_scratch_must_be_enabled():
    text = text_of(OLD, STORE).replace("enable_private_segment 1", "enable_private_segment 0")
    loop = loop_of(OLD, plain(ADD, "scratch_store_dword off, v0, off"))
    assert "0 bytes of scratch" in judged(text, loop)


def test_there_are_only_so_many_registers():
    assert verdict(OLD, NEW, vgprs=128, agprs=128) == PROVED
    assert (
        verdict(OLD, NEW, vgprs=128, agprs=129)
        == "k has too many vector registers for its work-groups to be launched."
    )
    assert verdict(OLD, plain(ADD, "s_mov_b32 s102, s0"), sgprs=103) == "k names s102, which does not exist."


def test_a_false_hint_proves_nothing():
    program, loop = assembly.parse(text_of(OLD, STORE)), loop_of(OLD, OLD)
    require_same(program, program, {}, {})
    with pytest.raises(Unproved, match="There is no kernel q"):
        require_same(program, program, {"q": Rewrite((), 0, 0, 0, 0)}, {})
    with pytest.raises(Unproved, match="starts or ends at an instruction that is not there"):
        require_same(program, program, {"k": Rewrite((loop._replace(out=99),), 0, 0, 0, 0)}, {})


def test_a_kernel_that_is_not_rewritten_does_not_grow():
    text = text_of(OLD, STORE)
    with pytest.raises(Unproved, match="next_free_vgpr of k has changed"):
        require_same(
            assembly.parse(text), assembly.parse(text.replace("free_vgpr 48", "free_vgpr 56")), {}, {}
        )
