"""How EXEC stands to the first one, after the ways in which compilers split it and join it."""

import pytest

from hotloop.amd.analysis.masks import Mask, crosses_lanes, masks, narrows
from hotloop.amd.isa.instruction import Instruction
from rescheduled import analysed

SAME, FEWER, MORE, ANY = Mask(True, True), Mask(False, True), Mask(True, False), Mask(False, False)
IF, END = "s_and_saveexec_b64 s[10:11], vcc", "s_or_b64 exec, exec, s[10:11]"
SAVE, RESTORE = "s_mov_b64 s[10:11], exec", "s_mov_b64 exec, s[10:11]"
ELSE = f"{IF}; s_xor_b64 s[10:11], exec, s[10:11]; s_or_saveexec_b64 s[10:11], s[10:11]"
LEAVE = "s_and_b64 vcc, exec, vcc; s_or_b64 s[10:11], vcc, s[10:11]; s_andn2_b64 exec, exec, s[10:11]"


@pytest.mark.parametrize(
    ("code", "mask"),
    [
        ("", SAME),
        (IF, FEWER),
        (f"{IF}; {END}", SAME),
        (f"{IF}; s_cbranch_execz .Lb; s_and_b64 exec, exec, s[12:13]; .Lb:; {END}", SAME),
        (ELSE, SAME),
        (f"{ELSE}; s_xor_b64 exec, exec, s[10:11]", FEWER),
        (f"{ELSE}; s_xor_b64 exec, exec, s[10:11]; {END}", SAME),
        (f"{IF}; s_xor_b64 s[10:11], exec, s[10:11]; s_andn2_saveexec_b64 s[10:11], s[10:11]; {END}", SAME),
        (f"s_mov_b64 s[10:11], 0; .Lb:; {LEAVE}; s_cbranch_execnz .Lb; {END}", SAME),
        (f"s_mov_b64 s[10:11], 1; .Lb:; {LEAVE}; s_cbranch_execnz .Lb; {END}", MORE),
        (f"{SAVE}; v_cmpx_eq_u32_e32 vcc, v0, v1; {RESTORE}", SAME),
        ("s_or_saveexec_b64 s[10:11], -1", MORE),
        (f"s_or_saveexec_b64 s[10:11], -1; {RESTORE}", SAME),
        ("s_or_b64 exec, exec, vcc", MORE),
        ("s_xor_b64 exec, exec, vcc", ANY),
        ("s_andn2_b64 exec, vcc, exec", ANY),
        ("s_and_b64 exec, vcc, s[10:11]", ANY),
        ("s_orn2_b64 exec, vcc, exec", ANY),
        ("s_mov_b32 exec_lo, 0", ANY),
        ("s_andn2_wrexec_b64 s[10:11], vcc", ANY),
        ("s_andn2_b64 exec, exec, 1; s_or_b64 exec, exec, 2", ANY),
        ("s_and_saveexec_b64 exec, vcc", ANY),
        ("s_or_b64 exec, 0, vcc", ANY),
        ("s_and_b64", SAME),
        (f"s_andn2_b64 vcc, s[10:11], exec; s_mov_b64 exec, vcc; {END}", ANY),
        (f"s_mov_b64 s[10:11], src_execz; {RESTORE}", ANY),
        (f"{IF}; s_mov_b32 s11, 0; {END}", ANY),
        (f"{IF}; v_cmp_eq_u32_e64 s[10:11], v0, v1; {END}", ANY),
        (f"{IF}; s_load_dwordx4 s[8:11], s[0:1], 0x0; {END}", ANY),
        (f"{IF}; s_mov_b64 s[10:11], vcc; {END}", ANY),
        (f"{SAVE}; s_mov_b64 exec, 0; s_and_saveexec_b64 s[10:11], vcc; {RESTORE}", FEWER),
        (f"s_cbranch_scc0 .Lb; {IF}; .Lb:", FEWER),
        (f"s_cbranch_scc0 .Lb; {SAVE}; .Lb:; {RESTORE}", ANY),
        (f".Lb:; {IF}; s_cbranch_scc0 .Lb; {END}", FEWER),
        ("s_swappc_b64 s[30:31], s[20:21]", ANY),
        (".long 0xbefe0180", ANY),
    ],
)
def test_the_mask_at_the_end(code, mask):
    function, blocks, *_ = analysed(code)
    assert masks(function, blocks)[len(function.instructions) - 1] == mask


def test_a_trip_is_judged_from_its_own_start():
    function, blocks, _, first = analysed(f"{IF}; .Lb:; s_andn2_b64 exec, exec, vcc; s_cbranch_execnz .Lb")
    assert masks(function, blocks, first + 1, ends=[first + 1]) == {first + 1: SAME, first + 2: FEWER}
    assert masks(function, blocks, first + 1)[first + 1] == FEWER


def test_many_saved_masks_stay_few_facts():
    splits = "; ".join(
        f"s_andn2_b64 exec, exec, s[{n}:{n + 1}]; s_mov_b64 s[{n + 50}:{n + 51}], s[{n}:{n + 1}]"
        for n in range(12, 48, 2)
    )
    function, blocks, *_ = analysed(f"{SAVE}; {splits}; {RESTORE}")
    assert masks(function, blocks)[len(function.instructions) - 1] == SAME


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (IF, True),
        ("s_and_b64 exec, vcc, exec", True),
        ("s_andn2_b64 exec, exec, vcc", True),
        ("v_cmpx_eq_u32_e32 vcc, v0, v1", True),
        ("s_and_b64 exec, vcc, s[0:1]", False),
        ("s_andn2_b64 exec, vcc, exec", False),
        ("s_andn2_saveexec_b64 s[0:1], vcc", False),
        (END, False),
    ],
)
def test_what_narrows(text, expected):
    assert narrows(Instruction(*text.split(" ", 1))) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ds_bpermute_b32 v0, v1, v2", True),
        ("ds_read_b64_tr_b16 v[0:1], v2", True),
        ("v_mfma_f32_16x16x16_f16 v[0:3], v[4:5], v[6:7], 0", True),
        ("v_add_f32_dpp v0, v1, v2 row_mirror", True),
        ("v_permlane32_swap_b32_e32 v0, v1", True),
        ("v_readfirstlane_b32 s0, v1", True),
        ("v_writelane_b32 v0, s1, 3", True),
        ("ds_read_b32 v0, v1", False),
        ("ds_write_b32 v0, v1", False),
        ("v_mbcnt_lo_u32_b32 v0, -1, 0", False),
    ],
)
def test_what_crosses_lanes(text, expected):
    assert crosses_lanes(Instruction(*text.split(" ", 1))) == expected
