"""Each rule for wait states, at its edge: one wait state too few is a fault in the emulator, and enough is none."""

import numpy as np
import pytest

import hotloop
from formulas import Case
from helpers import write
from tiny_kernel import assembly

# Every register is written and settled first. The buffer's address is in v[28:29], and its resource in s[8:11].
SETUP = "; ".join(
    [
        *(f"v_mov_b32 v{n}, 0" for n in range(2, 64)),
        "v_mov_b32 v28, s2; v_mov_b32 v29, s3; s_mov_b64 s[4:5], 0; s_mov_b64 s[6:7], -1; s_mov_b64 vcc, 0",
        "s_mov_b64 s[8:9], s[2:3]; s_mov_b64 s[10:11], 64; s_mov_b32 m0, 0; s_nop 7",
    ]
)
XDL2, XDL4, XDL8 = (
    "v_mfma_f32_4x4x4_16b_f16 {}, v[4:5], v[6:7], {}",
    "v_mfma_f32_16x16x16_f16 {}, v[4:5], v[6:7], {}",
    "v_mfma_f32_32x32x8_f16 {}, v[4:5], v[6:7], {}",
)
SGEMM, DGEMM = "v_mfma_f32_16x16x4_f32 {}, v4, v6, {}", "v_mfma_f64_16x16x4_f64 {}, v[4:5], v[6:7], {}"
C4, C8, C16, SHIFTED4, OTHER4 = "v[32:35]", "v[32:39]", "v[32:47]", "v[34:37]", "v[48:51]"
SETS_EXEC, SETS_SGPRS = "v_cmpx_eq_u32 vcc, v4, v4", "v_cmp_ne_u32_e64 s[4:5], v4, v4"
DOT = "v_dot2_f32_f16 v8, v4, v5, v6"

# The two instructions, and the wait states between them on gfx942 and on gfx950, by the ISA guides.
RULES = {
    "MFMA result as a factor": (
        XDL4.format(C4, 0),
        f"v_mfma_f32_16x16x16_f16 {OTHER4}, v[32:33], v[6:7], 0",
        7,
        8,
    ),
    "MFMA result as sparse indices": (
        XDL4.format(C4, 0),
        f"v_smfmac_f32_16x16x32_f16 {OTHER4}, v[4:5], v[8:11], v32",
        7,
        8,
    ),
    "chain of two passes": (XDL2.format(C4, C4), XDL2.format(C4, C4), 2, 2),
    "chain of four passes": (XDL4.format(C4, C4), XDL4.format(C4, C4), 0, 0),
    "XDL result overlaps an XDL accumulator": (XDL4.format(C4, 0), XDL4.format(OTHER4, SHIFTED4), 5, 6),
    "XDL result overlaps an f32 accumulator": (XDL2.format(C4, 0), SGEMM.format(OTHER4, SHIFTED4), 3, 3),
    "f32 result overlaps an f32 accumulator": (SGEMM.format(C4, 0), SGEMM.format(OTHER4, SHIFTED4), 8, 8),
    "f64 result overlaps an f64 accumulator": (
        DGEMM.format(C8, 0),
        DGEMM.format("v[48:55]", "v[34:41]"),
        9,
        17,
    ),
    "XDL result read": (XDL8.format(C16, 0), "v_mov_b32 v8, v47", 11, 12),
    "f32 result read": (SGEMM.format(C4, 0), "v_mov_b32 v8, v32", 10, 10),
    "f64 result read": (DGEMM.format(C8, 0), "v_mov_b32 v8, v32", 11, 19),
    "f64 result stored": (DGEMM.format(C8, 0), "ds_write_b32 v1, v32", 18, 18),
    "XDL result overwritten": (XDL4.format(C4, 0), "v_mov_b32 v32, 0", 7, 8),
    "f64 result overwritten": (DGEMM.format(C8, 0), "v_mov_b32 v32, 0", 11, 11),
    "accumulator overwritten": (XDL8.format("v[48:63]", C16), "v_mov_b32 v32, 0", 7, 7),
    "VALU result into an MFMA": ("v_mov_b32 v4, 0", XDL4.format(C4, 0), 2, 2),
    "EXEC into an MFMA": (SETS_EXEC, XDL4.format(C4, 0), 4, 4),
    "SGPR into memory": ("v_readfirstlane_b32 s4, v4", "buffer_load_dword v8, off, s[8:11], s4", 5, 5),
    "EXEC into memory": (SETS_EXEC, "global_load_dword v8, v[28:29], off", 5, 5),
    "SGPR as a number": (SETS_SGPRS, "v_add_u32 v8, s4, v4", 2, 2),
    "SGPR as a mask": (SETS_SGPRS, "v_cndmask_b32_e64 v8, v4, v5, s[4:5]", 0, 0),
    "SGPR as a lane": (SETS_SGPRS, "v_readlane_b32 s6, v4, s4", 4, 4),
    "VCC into a division": ("v_cmp_ne_u32 vcc, v4, v4", "v_div_fmas_f32 v8, v4, v5, v6", 4, 4),
    "VGPR into DPP": ("v_mov_b32 v4, 0", "v_mov_b32_dpp v8, v4 row_mirror", 2, 2),
    "VGPR into a lane access": ("v_mov_b32 v4, 0", "v_readlane_b32 s4, v4, 0", 1, 1),
    "VGPR under a lane write": ("v_mov_b32 v4, 0", "v_writelane_b32 v4, 0, 0", 0, 0),
    "VGPR into a lane swap": ("v_mov_b32 v4, 0", "v_permlane32_swap_b32 v4, v5", None, 2),
    "EXEC into DPP": (SETS_EXEC, "v_mov_b32_dpp v8, v4 row_mirror", 5, 5),
    "EXEC into a lane access": (SETS_EXEC, "v_readfirstlane_b32 s4, v4", 4, 4),
    "EXEC into a plain VALU": (SETS_EXEC, "v_mov_b32 v8, v4", 0, 0),
    "transcendental result": ("v_exp_f32 v8, v4", "v_mov_b32 v9, v8", 1, 1),
    "transcendental chain": ("v_exp_f32 v8, v4", "v_rcp_f32 v9, v8", 0, 0),
    "byte result": ("v_mov_b32_sdwa v8, v4 dst_sel:BYTE_1", "v_mov_b32 v9, v8", 1, 1),
    "high half by op_sel": ("v_cvt_pk_fp8_f32 v8, v4, v5 op_sel:[0,0,1]", "v_mov_b32 v9, v8", 1, 1),
    "high half of a mix": ("v_fma_mixhi_f16 v8, v4, v5, v6", "v_mov_b32 v9, v8", 0, 0),
    "dot result read": (DOT, "v_mov_b32 v9, v8", 3, 3),
    "dot result overwritten": (DOT, "v_mov_b32 v8, 0", 3, 3),
    "dot result as a factor": (DOT, "v_dot2_f32_f16 v8, v8, v5, v6", 3, 3),
    "dot result as an addend": (DOT, "v_dot2_f32_f16 v9, v4, v5, v8", 0, 0),
    "MODE read back": (
        "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0",
        "s_getreg_b32 s4, hwreg(HW_REG_MODE)",
        2,
        2,
    ),
    "wide store's data": ("global_store_dwordx3 v[28:29], v[8:10], off", "v_mov_b32 v10, 0", 2, 2),
    "wide buffer store's data": ("buffer_store_dwordx4 v[8:11], off, s[8:11], 0", "v_mov_b32 v8, 0", 2, 2),
    "narrow store's data": ("global_store_dwordx2 v[28:29], v[8:9], off", "v_mov_b32 v8, 0", 0, 0),
    "M0 into a load to LDS": ("s_mov_b32 m0, 0", "global_load_lds_dword v[28:29], off", 1, 1),
    "M0 into a relative move": ("s_mov_b32 m0, 0", "s_movrels_b32 s4, s6", 1, 1),
}


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_holds_at_its_edge(rule, tmp_path):
    first, second, *counts = RULES[rule]
    launch = Case([np.zeros(64, np.uint32)], {}, block=64).write(tmp_path)

    def faults(cpu, wait_states):
        body = f"{SETUP}; {first}; {'s_nop 0; ' * wait_states}{second}; s_nop 15; s_nop 15"
        text = assembly(body, cpu, next_free_vgpr=64, accum_offset=64)
        return [fault.message for fault in hotloop.run(write(tmp_path / "k.s", text), launch).faults]

    for cpu, count in zip(("gfx942", "gfx950"), counts, strict=True):
        if count is not None:
            assert faults(cpu, count) == []
        if count:
            [message] = faults(cpu, count - 1)
            assert f"needs {count} wait state" in message
