"""Each rule for wait states, at its edge: one too few is a fault in the emulator and in lint, and enough is none."""

import numpy as np
import pytest

import hotloop
from formulas import Case
from helpers import write
from hotloop.amd.isa import hazards
from hotloop.amd.isa.instruction import Instruction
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
    "wide store with an SGPR offset": (
        "buffer_store_dwordx4 v[8:11], off, s[8:11], s4",
        "v_mov_b32 v8, 0",
        1,
        1,
    ),
    "load over an MFMA's result": (XDL4.format(C4, 0), "global_load_dword v32, v[28:29], off", 7, 8),
    "load over an accumulator": (XDL8.format("v[48:63]", C16), "global_load_dword v32, v[28:29], off", 7, 7),
    "chain of other passes": (XDL2.format(C4, C4), XDL4.format(C4, C4), 3, 4),
    "f64 after an f64 MFMA": (DGEMM.format(C8, 0), "v_fma_f64 v[8:9], v[4:5], v[4:5], v[4:5]", 2, 2),
    "M0 into a load to LDS": ("s_mov_b32 m0, 0", "global_load_lds_dword v[28:29], off", 1, 1),
    "M0 into a relative move": ("s_mov_b32 m0, 0", "s_movrels_b32 s4, s6", 1, 1),
}

OLD_XDL, OLD_F64 = (
    "v_mfma_f32_16x16x16f16 {}, v[4:5], v[6:7], {}",
    "v_mfma_f64_4x4x4f64 {}, v[4:5], v[6:7], {}",
)
# The emulator does not run these, or does not go by them. Each has its processor and its wait states.
ONLY_IN_LINT = {
    "M0 into the trace": ("s_mov_b32 m0, 1", "s_ttracedata ", "gfx942", 1),
    "VCCZ as a number": ("v_cmp_ne_u32 vcc, v4, v4", "v_mov_b32 v8, src_vccz", "gfx942", 5),
    "old XDL result read": (OLD_XDL.format(C4, 0), "v_mov_b32 v8, v32", "gfx90a", 11),
    "old XDL result overlaps": (OLD_XDL.format(C4, 0), OLD_XDL.format(OTHER4, SHIFTED4), "gfx90a", 8),
    "old XDL result in f64": (OLD_XDL.format(C4, 0), OLD_F64.format("v[48:49]", "v[32:33]"), "gfx90a", 9),
    "small f64 chain": (*[OLD_F64.format("v[32:33]", "v[32:33]")] * 2, "gfx90a", 4),
    "small f64 stored": (OLD_F64.format("v[32:33]", 0), "ds_write_b32 v1, v32", "gfx90a", 9),
    "old wide store": ("global_store_dwordx3 v[28:29], v[8:10], off", "v_mov_b32 v10, 0", "gfx90a", 1),
    "old SGPR as a number": (SETS_SGPRS, "v_add_u32 v8, s4, v4", "gfx90a", 0),
    "store behind an f64 MFMA": (
        f"v_mov_b32 v8, 0; {OLD_F64.format('v[32:33]', 0)}",
        "ds_write_b32 v1, v8",
        "gfx90a",
        1,
    ),
}
DISPUTED = {
    "M0 into a buffer load": ("s_mov_b32 m0, 0", "buffer_load_dword off, s[8:11], 0 lds", "gfx942", 1),
    "SGPR as a mask": (SETS_SGPRS, "v_cndmask_b32_e64 v8, v4, v5, s[4:5]", "gfx942", 2),
    "lanes that DPP keeps": ("v_mov_b32 v8, 0", "v_mov_b32_dpp v8, v4 row_mirror", "gfx942", 2),
    "byte result overwritten": ("v_mov_b32_sdwa v8, v4 dst_sel:BYTE_1", "v_mov_b32 v8, 0", "gfx942", 1),
    "fp4 in the lowest byte": ("v_cvt_scalef32_pk_fp4_f32 v8, v4, v5, v6", "v_mov_b32 v9, v8", "gfx950", 1),
    "dot result into an MFMA": (DOT, "v_mfma_f32_16x16x4_f32 v[32:35], v8, v6, 0", "gfx942", 3),
    "f32 result overlaps an XDL": (SGEMM.format(C4, 0), XDL4.format(OTHER4, SHIFTED4), "gfx942", 8),
    "clause that overwrites its address": (
        "global_load_dword v8, v[28:29], off",
        "global_load_dword v28, v[28:29], off",
        "gfx942",
        1,
    ),
}


def kernel(folder, first, second, cpu, wait_states):
    body = f"{SETUP}; {first}; {'s_nop 0; ' * wait_states}{second}; s_nop 15; s_nop 15"
    return write(folder / "k.s", assembly(body, cpu, next_free_vgpr=64, accum_offset=64))


def missing(file, *, strict=False):
    [linted] = hotloop.lint(file, block=64, strict=strict).kernels
    return [(each.kind, *each.fix.insert) for each in linted.findings]


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_holds_at_its_edge(rule, tmp_path):
    first, second, *counts = RULES[rule]
    launch = Case([np.zeros(64, np.uint32)], {}, block=64).write(tmp_path)
    for cpu, count in zip(("gfx942", "gfx950"), counts, strict=True):
        if count is not None:
            file = kernel(tmp_path, first, second, cpu, count)
            assert (hotloop.run(file, launch).faults, missing(file)) == ((), [])
        if count:
            file = kernel(tmp_path, first, second, cpu, count - 1)
            [fault] = hotloop.run(file, launch).faults
            assert f"needs {count} wait state" in fault.message
            assert missing(file) == [("wait-states", "s_nop 0")]


@pytest.mark.parametrize("case", [*ONLY_IN_LINT.values(), *DISPUTED.values()], ids=[*ONLY_IN_LINT, *DISPUTED])
def test_a_rule_of_lint_holds_at_its_edge(case, tmp_path):
    *pair, count = case
    is_disputed = case in DISPUTED.values()
    assert missing(kernel(tmp_path, *pair, count), strict=is_disputed) == []
    if count:
        short = kernel(tmp_path, *pair, count - 1)
        assert missing(short, strict=is_disputed) == [("wait-states", "s_nop 0")]
        assert (missing(short) == []) == is_disputed


def test_a_label_does_not_end_a_clause(tmp_path):
    first, second, *_ = DISPUTED["clause that overwrites its address"]
    file = kernel(tmp_path, f"s_cbranch_scc1 .L; {first}; .L:", second, "gfx942:xnack+", 0)
    assert missing(file) == [("wait-states", "s_nop 0")]


def test_each_rule_alone_decides_one_of_these_cases():
    cases = [(a, b, cpu) for a, b, *_ in RULES.values() for cpu in ("gfx942", "gfx950")]
    deciding = set()
    for first, second, cpu, *_ in (*cases, *ONLY_IN_LINT.values(), *DISPUTED.values()):
        a, *between, b = (Instruction(*text.split(" ", 1)) for text in f"{first}; {second}".split("; "))
        needs = sorted(hazards.needed(a, b, cpu, between), key=lambda need: -need.states)
        if needs and all(other.states < needs[0].states for other in needs[1:]):
            deciding.add(needs[0].rule)
    assert [rule.text for rule in hazards.RULES if rule not in deciding] == []
