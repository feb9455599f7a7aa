"""Which barriers order global memory, and which loops wait for other waves."""

import pytest

from hotloop.amd.analysis.sharing import fencing_barriers, polling
from hotloop.amd.isa.opcodes import Unit
from rescheduled import STORE, analysed

B, CALL = "s_barrier", "s_swappc_b64 s[30:31], s[20:21]"
WAVE, TEST = "v_readfirstlane_b32 s9, v0", "s_cmp_eq_u32 s9, 0"
SKIP = f"{TEST}; s_cbranch_scc1 .La; {{}}; .La:"
READ, BACK = "ds_read_b32 v2, v1", "v_cmp_eq_u32_e32 vcc, 0, v2; s_cbranch_vccnz .La"


def fencing(code):
    """The barriers that publish and those that guard, by their order in the code."""
    function, blocks, *_ = analysed(code)
    barriers = [index for index, each in enumerate(function.instructions) if each.unit is Unit.BARRIER]
    return tuple(sorted(map(barriers.index, found)) for found in fencing_barriers(function, blocks))


@pytest.mark.parametrize(
    "access",
    [
        STORE,
        "global_atomic_add_f32 v1, v2, s[6:7]",
        "flat_store_dword v[2:3], v1",
        "s_store_dword s9, s[6:7], 0x0",
        "global_future_b32 v1, v2, s[6:7]",
        CALL,
        "global_load_dword v2, v1, s[4:5] sc1",
        "s_load_dword s9, s[4:5], 0x0 glc",
        "buffer_inv sc1",
        "buffer_wbinvl1_vol",
    ],
)
def test_the_nearest_barriers_order_an_access(access):
    assert fencing(f"{B}; {B}; {access}; {B}; {B}") == ([2], [1])


@pytest.mark.parametrize(
    "access",
    [
        "global_load_dword v2, v1, s[4:5] nt",
        "global_load_lds_dword v1, s[4:5]",
        "ds_write_b32 v1, v2",
        "scratch_store_dword off, v2, off sc0 sc1",
    ],
)
def test_other_accesses_need_no_barrier(access):
    assert fencing(f"{B}; {access}; {B}") == ([], [])


def test_each_way_has_its_nearest_barrier():
    assert fencing(f"{STORE}; {SKIP.format(B)}; {B}; {B}") == ([0, 1], [])
    assert fencing(f".La:; {B}; {B}; {B}; {STORE}; s_cbranch_scc1 .La") == ([0], [2])


@pytest.mark.parametrize(
    ("code", "may_part"),
    [
        (SKIP.format(B), False),
        (f"{WAVE}; {SKIP.format(B)}", True),
        (f"{WAVE}; s_mov_b32 s9, s2; {SKIP.format(B)}", False),
        (f"s_mov_b32 s9, ttmp11; {SKIP.format(B)}", True),
        (f"s_getreg_b32 s9, hwreg(HW_REG_HW_ID); {SKIP.format(B)}", True),
        (f"s_atomic_add s9, s[4:5], 0x0 glc; {SKIP.format(B)}", True),
        (f"v_mbcnt_lo_u32_b32 v2, -1, 0; v_cmp_eq_u32_e32 vcc, 0, v2; s_cbranch_vccz .La; {B}; .La:", True),
        (
            f"s_and_saveexec_b64 s[10:11], vcc; v_cmp_eq_u32_e64 vcc, s2, 0; s_cbranch_vccz .La; {B}; .La:",
            True,
        ),
        (f"v_mov_b32_e32 v2, v0; .La:; {B}; s_cbranch_scc1 .La", False),
        (f"{WAVE}; {SKIP.format('s_nop 0')}; s_branch .Lb; .Lb:", False),
        (f"{CALL}; {SKIP.format(B)}", True),
        (f"{WAVE}; {SKIP.format(CALL)}", True),
        (f"{WAVE}; {SKIP.format('s_mov_b32 s10, 1')}", False),
        (
            f"{WAVE}; {SKIP.format('s_mov_b32 s10, 1')}; s_cmp_eq_u32 s10, 1; s_cbranch_scc1 .Lb; {B}; .Lb:",
            True,
        ),
        (f"{WAVE}; {TEST}; s_cbranch_scc1 .La; s_branch .Lb; .La:; {B}; .Lb:", True),
        (f"{WAVE}; {SKIP.format('s_cbranch_vccz .Lb')}; {B}; .Lb:", True),
        (f"{WAVE}; {SKIP.format('s_endpgm')}", True),
        (f"{WAVE}; .La:; {B}; s_add_i32 s9, s9, -1; {TEST}; s_cbranch_scc0 .La", True),
        (f"s_endpgm; {WAVE}; {SKIP.format(B)}", True),
    ],
)
def test_where_waves_may_part_every_barrier_orders_a_store(code, may_part):
    publishing, guarding = fencing(f"{code}; {B}; {B}; {STORE}; {B}; {B}")
    everything = [*range(code.count(B) + 4)]
    assert (publishing == everything, guarding == everything) == (may_part, may_part)


def test_waves_part_where_one_leaves_a_skipped_region_sideways():
    assert fencing(f"{STORE}; {WAVE}; {SKIP.format('s_cbranch_vccz .Lb')}; {B}; {B}; .Lb:") == ([0, 1], [])


def test_without_a_store_parting_does_no_harm():
    assert fencing(f"{WAVE}; {SKIP.format(B)}; {B}") == ([], [])


@pytest.mark.parametrize(
    ("loop", "is_poll"),
    [
        (f"{READ}; {BACK}", True),
        (f"s_sleep 1; v_mov_b32_e32 v2, 0; ds_read_b32 v2, v2; {BACK}", True),
        (f"ds_cmpst_rtn_b32 v2, v1, v3, v4; {BACK}", True),
        (f"global_load_dword v2, v1, s[4:5]; {BACK}", True),
        (f"v_cmp_eq_u32_e32 vcc, 0, v2; s_cbranch_vccz .Lb; {READ}; s_branch .La; .Lb:", True),
        (f"ds_bpermute_b32 v3, v3, v3; {READ}; {BACK}", True),
        (f"global_load_dword v2, v1, s[4:5] sc1; {BACK}", False),
        (f"{READ}; v_add_u32_e32 v1, 4, v1; {BACK}", False),
        (f"v_mov_b32_e32 v3, v2; ds_cmpst_rtn_b32 v2, v1, v3, v4; {BACK}", False),
        (f"{READ}; ds_read_b32 v3, v2; {BACK}", False),
        (f"{READ}; ds_write_b32 v1, v3; {BACK}", False),
        (f"{READ}; {B}; {BACK}", False),
        (f"scratch_load_dword v2, off, off; {BACK}", False),
        (f"{READ}; v_add_f32_e32 v3, v2, v3; s_cbranch_scc1 .La", False),
        (f"{READ}; v_mov_b32_e32 v2, v3; {BACK}", False),
    ],
)
def test_a_loop_that_waits_for_a_flag(loop, is_poll):
    function, blocks, *_ = analysed(f".La:; {loop}")
    assert bool(polling(function, blocks)) == is_poll
