"""Waits and wait states on every path, and what keeps the checks from a verdict."""

import pytest

from linted import ARGUMENT, BEFORE, found, linted

LOAD, OTHER = "global_load_dword v3, v1, s[2:3]", "global_load_dword v4, v1, s[2:3]"
USE = "v_mov_b32 v2, v3"
MFMA = "v_mfma_f32_16x16x16_f16 v[8:11], v[4:5], v[4:5], 0"


@pytest.mark.parametrize(
    ("body", "lines", "wait"),
    [
        (f"{LOAD}; {USE}", (1, 2), "vmcnt(0)"),
        (f"{LOAD}; v_mov_b32 v3, 0", (1, 2), "vmcnt(0)"),
        (f"{LOAD}; {OTHER}; s_waitcnt vmcnt(2); {USE}", (1, 4), "vmcnt(1)"),
        (f"{LOAD}; global_store_dword v1, v1, s[2:3]; {USE}", (1, 3), "vmcnt(1)"),
        (f"{LOAD}; s_waitcnt lgkmcnt(0); {USE}", (1, 3), "vmcnt(0)"),
        (f"{LOAD}; ds_read_b32 v3, v1; s_waitcnt lgkmcnt(0)", (1, 2), "vmcnt(0)"),
        (f"{LOAD}; s_cbranch_scc1 .L; {OTHER}; .L:; s_waitcnt vmcnt(1); {USE}", (1, 6), "vmcnt(0)"),
        (f"{LOAD}; s_cbranch_scc1 .L; s_waitcnt vmcnt(0); .L:; {USE}", (1, 5), "vmcnt(0)"),
        (f".L:; {USE}; {LOAD}; s_cbranch_scc1 .L", (3, 2), "vmcnt(0)"),
        (
            f"{LOAD}; s_setvskip s4, 0; {OTHER}; s_setvskip 0, 0; s_waitcnt vmcnt(1); {USE}",
            (1, 6),
            "vmcnt(0)",
        ),
        (
            "s_load_dword s4, s[2:3], 0; ds_read_b32 v3, v1; s_waitcnt lgkmcnt(1); s_mov_b32 s5, s4",
            (1, 4),
            "lgkmcnt(0)",
        ),
        (f"flat_load_dword v3, v[4:5]; {OTHER}; s_waitcnt vmcnt(1) lgkmcnt(0); {USE}", (1, 4), "vmcnt(0)"),
        (f"flat_load_dword v3, v[4:5]; s_waitcnt vmcnt(0); {USE}", (1, 3), "lgkmcnt(0)"),
        (f"{LOAD}; {f'{OTHER}; ' * 62}{USE}", (1, 64), "vmcnt(62)"),
        (
            f"s_call_b64 s[30:31], .Lf; {USE}; s_endpgm; .Lf:; {LOAD}; s_setpc_b64 s[30:31]",
            (5, 2),
            "vmcnt(0)",
        ),
    ],
)
def test_a_missing_wait_is_found(body, lines, wait, tmp_path):
    assert found(linted(tmp_path, body)) == [("waitcnt", *lines, f"s_waitcnt {wait}")]


@pytest.mark.parametrize(
    "body",
    [
        f"{LOAD}; {OTHER}; s_waitcnt vmcnt(1); {USE}",
        f"{LOAD}; {LOAD}; s_waitcnt 0; {USE}",
        f"{LOAD}; v_mov_b32 v1, 0",
        f"{LOAD}; {f'{OTHER}; ' * 63}{USE}",
        f"ds_read_b32 v3, v1; s_load_dword s4, s[2:3], 0; ds_read_b32 v4, v1; s_waitcnt lgkmcnt(1); {USE}",
        f"{LOAD}; s_branch .L; {USE}; .L:",
        f"{MFMA}; s_nop 3; s_call_b64 s[30:31], .Lf; s_endpgm; .Lf:; s_nop 1; v_mov_b32 v2, v8; s_setpc_b64 s[30:31]",
    ],
)
def test_what_only_looks_wrong_is_clean(body, tmp_path):
    assert linted(tmp_path, body).verdict == "clean"


def test_wait_states_are_counted_on_the_shortest_path(tmp_path):
    body = f"{MFMA}; s_cbranch_scc0 .La; s_nop 7; .La:; s_cbranch_scc1 .Lb; v_mov_b32 v2, v8; .Lb:"
    [finding] = (kernel := linted(tmp_path, body)).findings
    assert found(kernel) == [("wait-states", 1, 6, "s_nop 4")]
    assert [(turn.line - BEFORE, turn.taken) for turn in finding.path] == [(2, True), (5, False)]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("s_setpc_b64 s[2:3]", "jumps to an address that cannot be followed"),
        ("s_swappc_b64 s[30:31], s[2:3]", "calls an address that cannot be followed"),
        (".Lf:; s_cbranch_scc0 .Le; s_call_b64 s[30:31], k; .Le:", "recursive"),
        ("v_frobnicate_b32 v2, v1", "not an instruction that hotloop knows"),
        ("s_setreg_b32 hwreg(HW_REG_MODE), s2", "skipping or the indexing"),
        (
            f"{LOAD}; s_set_gpr_idx_on s2, gpr_idx(SRC0); v_mov_b32 v2, v1; s_set_gpr_idx_off",
            "indexes registers",
        ),
        (
            f"{ARGUMENT}; s_load_dword s9, s[2:3], 0; s_mov_b32 m0, s4; s_nop 0; s_movrels_b32 s5, s8",
            "indexes",
        ),
    ],
)
def test_what_cannot_be_followed_is_undecided(body, reason, tmp_path):
    kernel = linted(tmp_path, body)
    assert kernel.verdict == "undecided" and reason in kernel.undecided[0].message


@pytest.mark.parametrize(
    ("body", "needless"),
    [
        (f"{LOAD}; s_waitcnt vmcnt(0); s_waitcnt vmcnt(1); {USE}", [(3, None)]),
        (f"{LOAD}; s_waitcnt vmcnt(0) lgkmcnt(0); {USE}", [(2, "s_waitcnt vmcnt(0)")]),
        (f"{MFMA}; s_nop 7; s_nop 1; v_mov_b32 v2, v8", [(2, "s_nop 4")]),
        ("s_nop 0", [(1, None)]),
        (f"{MFMA}; s_nop 5; s_waitcnt vmcnt(0); v_mov_b32 v2, v8", []),
        ("global_store_dword v1, v1, s[2:3]; s_waitcnt vmcnt(0); s_barrier", []),
        ("global_store_dword v1, v1, s[2:3]; s_waitcnt vmcnt(0); global_atomic_add v1, v1, s[2:3]", []),
        ("v_cmp_ne_u32 vcc, v1, v1; s_nop 1; v_cndmask_b32 v2, v1, v1, vcc", []),
    ],
)
def test_needless_waits_and_nops_are_listed(body, needless, tmp_path):
    assert [(each.line - BEFORE, each.instead) for each in linted(tmp_path, body).needless] == needless
