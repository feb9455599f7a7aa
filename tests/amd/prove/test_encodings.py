"""Operands that hold the right values, and that the hardware cannot name."""

import subprocess

import pytest

from helpers import missing
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.prove.encodings import require_encodable
from hotloop.amd.prove.unproved import Unproved
from rescheduled import PROVED, counted, plain, verdict

MFMA, SPARSE = "v_mfma_f32_16x16x16_f16", "v_smfmac_f32_16x16x32_f16"
SCALED = "v_mfma_scale_f32_16x16x128_f8f6f4 a[0:3], a[8:15], v[8:15], a[0:3]"
RIGHT = [
    f"{MFMA} a[2:5], a[6:7], v[6:7], a[2:5]",
    f"{MFMA} v[0:3], v[6:7], a[6:7], v[0:3]",
    f"{MFMA} a[0:3], v[4:5], v[6:7], 0",
    f"{SPARSE} a[0:3], a[4:5], v[4:7], v1",
    f"{SCALED}, v0, v1 op_sel_hi:[0,0,0]",
    "ds_write2_b32 v0, a1, a2 offset1:1",
    "ds_bpermute_b32 a0, v1, a2",
    "global_load_dwordx3 a[2:4], v[2:3], off",
    "global_atomic_add a0, v1, a2, s[2:3] sc0",
    "buffer_store_dword a0, v1, s[4:7], s9 offen",
    "scratch_store_dword off, a1, off",
    "s_load_dwordx8 s[4:11], s[2:3], s1",
    "s_add_u32 s0, s1, s2",
    "v_accvgpr_read_b32 v0, a1",
    "v_accvgpr_write_b32 a0, s1",
    "v_accvgpr_mov_b32 a0, a1",
    "v_fma_f32 v0, s1, -s1, v2",
    "v_addc_co_u32_e64 v0, s[0:1], 0, v1, s[2:3]",
    "v_mad_u64_u32 v[0:1], s[0:1], v2, v3, s[2:3]",
]
WRONG = [
    f"{MFMA} a[0:3], v[4:5], v[6:7], v[0:3]",
    f"{MFMA} v[0:3], v[4:5], v[6:7], a[0:3]",
    f"{MFMA} a[1:4], v[4:5], v[6:7], 0",
    f"{SPARSE} a[0:3], v[4:5], v[8:11], a5",
    f"{SCALED}, a4, v1 op_sel_hi:[0,0,0]",
    "ds_read_b32 v0, a1",
    "ds_write2_b32 v0, a1, v2 offset1:1",
    "ds_bpermute_b32 a0, v1, v2",
    "global_load_dword a0, a[2:3], off",
    "global_load_dwordx3 v[3:5], v[0:1], off",
    "global_atomic_add v0, v1, a2, s[2:3] sc0",
    "buffer_load_dword v0, v1, s[2:5], 0 offen",
    "s_mov_b64 s[1:2], s[4:5]",
    "v_mov_b32_e32 v0, a1",
    "v_add_f32_e32 a0, v1, v2",
    "v_add_f64 v[0:1], -v[3:4], v[6:7]",
    "v_accvgpr_read_b32 v0, v1",
    "v_accvgpr_mov_b32 a0, v1",
    "v_fma_f32 v0, s1, s2, v2",
    "v_cndmask_b32_e64 v0, s4, v1, s[2:3]",
]


@pytest.mark.parametrize("text", RIGHT)
def test_these_exist(text):
    require_encodable([], [Instruction(*text.split(" ", 1))])


@pytest.mark.parametrize("text", WRONG)
def test_these_do_not(text):
    with pytest.raises(Unproved):
        require_encodable([], [Instruction(*text.split(" ", 1))])


def test_the_assembler_agrees():
    command = ["llvm-mc-22", "-triple=amdgcn-amd-amdhsa", "-mcpu=gfx950"]
    try:
        done = subprocess.run(command, input="\n".join(RIGHT + WRONG), capture_output=True, text=True)
    except FileNotFoundError:
        missing("needs llvm-mc-22")
    assert [text for text in RIGHT + WRONG if f"\n{text}\n" in done.stderr] == WRONG


def test_a_right_value_in_a_wrong_bank():
    old, new = counted("v_add_f32_e32 v2, v3, v2"), "v_add_f32_e32 v2, a3, v2"
    assert verdict(old, plain(new, "v_accvgpr_write_b32 a3, v3")).endswith("the instruction cannot use.")


def test_what_the_old_loop_had_may_stay():
    read = "ds_read_b96_tr_b6 v[3:5], v1"
    assert verdict(counted(read), plain(read)) == PROVED
