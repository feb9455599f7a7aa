"""Branches on constants, as LLVM's structurizer leaves them, and look-alikes that may go either way."""

import pytest

from hotloop.amd.analysis.decided import outcomes
from rescheduled import PROVED, analysed, counted, plain, verdict

ZERO, ONES = "s_mov_b64 s[2:3], 0", "s_mov_b64 s[2:3], -1"
IF_CLEAR = "s_and_b64 s[2:3], s[2:3], exec; s_cselect_b32 s2, 1, 0; s_cmp_lg_u32 s2, 1; s_cbranch_scc1"
IF_SET = "s_andn2_b64 vcc, exec, s[2:3]; s_cbranch_vccz"
MASK = "s_and_saveexec_b64 s[10:11], vcc"


@pytest.mark.parametrize(
    ("code", "is_taken"),
    [
        (f"{ZERO}; {IF_CLEAR}", True),
        (f"{ONES}; {IF_CLEAR}", False),
        (f"{ZERO}; {IF_SET}", False),
        (f"{ONES}; v_mov_b32_e32 v2, 0; {IF_SET}", True),
        (f"{ONES}; s_and_b64 vcc, exec, s[2:3]; s_cbranch_vccnz", True),
        (f"{ZERO}; s_and_b64 vcc, exec, s[2:3]; s_cbranch_vccnz", False),
        (f"{ZERO}; s_and_b64 vcc, exec, s[2:3]; s_cbranch_scc0", True),
        ("s_mov_b32 s2, 1; s_cmp_eq_u32 s2, 1; s_cbranch_scc1", True),
        (f"{MASK}; {ZERO}; {IF_CLEAR}", True),
        (f"{MASK}; {ONES}; {IF_SET}", True),
        (f"{MASK}; {ONES}; {IF_CLEAR}", None),
        (f"{MASK}; {ZERO}; {IF_SET}", None),
        (IF_CLEAR, None),
        (f"{ZERO}; s_mov_b32 s3, s8; {IF_CLEAR}", None),
        (f"{ZERO}; v_readfirstlane_b32 s2, v0; {IF_CLEAR}", None),
        (f"{ZERO}; s_movreld_b32 s0, s8; {IF_CLEAR}", None),
        (f"{ZERO}; s_swappc_b64 s[30:31], s[4:5]; {IF_CLEAR}", None),
        (f"s_mov_b32 s2, 0; {IF_CLEAR}", None),
        (f"s_mov_b64 s[2:3], 1; {IF_CLEAR}", None),
        (f"s_cbranch_scc1 .La; {ZERO}; .La:; {IF_CLEAR}", None),
        (f"{ZERO}; s_and_b64 vcc, exec, s[2:3]; v_cmp_eq_u32_e32 vcc, 0, v0; s_cbranch_vccz", None),
        (f"{ZERO}; s_and_b64 vcc, exec, s[2:3]; s_add_u32 s8, s8, s9; s_cbranch_scc0", None),
        ("s_mov_b32 s2, -1; s_cmp_eq_u32 s2, 0xffffffff; s_cbranch_scc1", None),
        ("s_mov_b64 vcc, 0; s_cbranch_vccz", None),
    ],
)
def test_outcomes(code, is_taken):
    function, blocks, *_ = analysed(f"{code} .Lb; s_nop 0; .Lb:")
    assert [*outcomes(function, blocks).values()] == ([] if is_taken is None else [is_taken])


def test_the_proof_leaves_out_only_an_exit_that_no_wave_takes():
    def judged(flag):
        work = f"v_add_u32_e32 v2, v2, v0; {flag}; s_andn2_b64 vcc, exec, s[2:3]"
        return verdict(f"{counted(f'{work}; s_cbranch_vccz .Lout')}; .Lout:", plain(work))

    assert judged(ZERO) == PROVED
    assert PROVED not in (judged(ONES), judged("s_mov_b64 s[2:3], s[12:13]"))
