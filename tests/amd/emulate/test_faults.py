"""Small kernels in assembly, each with one thing wrong or one thing that only looks wrong."""

import numpy as np
import pytest

import hotloop
from formulas import Case
from helpers import compiled, hotloop_command, run, write
from hotloop.amd.emulate.garbage import Garbage
from hotloop.llvm.toolchain.base import Action
from tiny_kernel import assembly

VALUES = np.arange(100, 228, dtype=np.int32)
MFMA = "v_mov_b64_e32 v[4:5], 0; s_nop 1; v_mfma_f32_16x16x16_f16 a[0:3], v[4:5], v[4:5], 1.0"
RESOURCE = "s_mov_b32 s4, s2; s_and_b32 s5, s3, 0xffff; s_mov_b32 s6, 40; s_mov_b32 s7, 0x27000"
LOAD = "global_load_dword v2, v1, s[2:3]"


@pytest.fixture
def files(embedded, tmp_path):
    """The assembler accepts each."""

    def make(body, cpu="gfx942", block=128):
        text = assembly(body, cpu)
        run(embedded, Action.LINK, text, cpu)
        return write(tmp_path / "k.s", text), Case([VALUES], {}, block=block).write(tmp_path)

    return make


@pytest.mark.parametrize(
    ("body", "kind", "line", "words"),
    [
        ("v_add_u32_e32 v2, v0, v3", "unwritten", 10, "reads v3"),
        ("v_mov_b32_e32 v4, v5; v_add_u32_e32 v2, s9, v0", "unwritten", 11, "reads s9"),
        ("v_sub_u32_e32 v2, v3, v4", "unwritten", 10, "reads v3"),
        ("s_cmp_gt_i32 s9, 0; s_cselect_b32 s4, 1, 2; v_mov_b32_e32 v2, s4", "unwritten", 10, "reads s9"),
        (
            "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 4, 2), 0; s_getreg_b32 s4, hwreg(HW_REG_MODE, 4, 2); v_mov_b32_e32 v2, s4",
            "wait-states",
            11,
            "needs 2 wait states",
        ),
        ("v_max_f32_e32 v2, 1.0, v3", "unwritten", 10, "reads v3"),
        ("s_mov_b64 exec, 15; v_mov_b32_e32 v2, 1; s_mov_b64 exec, -1", "unwritten", 13, "reads v2"),
        ("ds_read_b32 v2, v1; s_waitcnt lgkmcnt(0)", "unwritten", 10, "LDS that was never written"),
        ("scratch_load_dword v2, off, off; s_waitcnt vmcnt(0)", "unwritten", 10, "scratch that was never"),
        (LOAD, "waitcnt", 11, "vmcnt(0) for the load at line 10"),
        (f"{LOAD.replace('v2', 'v3')}; {LOAD}; s_waitcnt vmcnt(1)", "waitcnt", 13, "reads v2"),
        (f"{LOAD}; v_mov_b32_e32 v2, 1", "waitcnt", 11, "overwrites v2"),
        (
            "s_load_dword s4, s[2:3], 0; s_load_dword s5, s[2:3], 4; s_waitcnt lgkmcnt(1); v_mov_b32_e32 v2, s4",
            "waitcnt",
            13,
            "lgkmcnt(0)",
        ),
        (
            "v_readfirstlane_b32 s5, v1; s_mov_b32 m0, s5; s_nop 0; global_load_lds_dword v1, s[2:3]; ds_read_b32 v2, v1; s_waitcnt lgkmcnt(0)",
            "waitcnt",
            14,
            "LDS before",
        ),
        (f"{MFMA}; s_nop 5; v_accvgpr_read_b32 v2, a0", "wait-states", 14, "needs 7 wait states"),
        ("v_mov_b32_e32 v2, v0; v_mov_b32_dpp v2, v2 row_mirror", "wait-states", 11, "needs 2 wait states"),
        (
            "v_mov_b32_e32 v12, 1; v_mov_b32_e32 v2, 1",
            "registers",
            10,
            "uses v12, and the descriptor declares 12 VGPRs",
        ),
        ("v_accvgpr_write_b32 a4, 1; v_mov_b32_e32 v2, 1", "registers", 10, "declares 4 AGPRs"),
        ("s_mov_b32 s12, 1; v_mov_b32_e32 v2, 1", "registers", 10, "declares 12 SGPRs"),
        ("scratch_store_dword off, v0, off offset:16", "scratch", 10, "at 16; the descriptor declares 16"),
        ("ds_write_b32 v1, v0 offset:4", "lds", 10, "at 512; the descriptor declares 512"),
        ("global_store_dword v1, v0, s[2:3] offset:4", "address", 10, "offset 512 of argument 0"),
        ("s_trap 2", "trap", 10, "traps"),
        ("s_setpc_b64 s[2:3]", "address", 10, "where there is no instruction"),
        ("s_branch .Llast; s_endpgm; .Llast:; s_nop 0; .size k, .-k", "address", 13, "end of its function"),
        ("s_branch .Lout; .size k, .-k; .Lout:", "address", 10, "out of its function"),
        (".Lagain:; s_branch .Lagain", "step-limit", 11, "after 500 steps"),
    ],
)
def test_a_fault_has_its_kind_and_its_line(body, kind, line, words, files):
    [fault] = hotloop.run(*files(body), max_steps=500).faults
    assert (fault.kind, fault.line) == (kind, line) and words in fault.message


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("v_and_b32_e32 v2, 0, v3", 0),
        ("v_mov_b32_e32 v4, v3; v_sub_u32_e32 v2, v4, v3", 0),
        ("v_mov_b32_e32 v2, /* five */ 5; /* v_mov_b32_e32 v2, 6 */", 5),
        (
            "s_mov_b32 m0, 0; s_set_gpr_idx_on 3, gpr_idx(DST); s_set_gpr_idx_off; v_mov_b32_e32 v2, m0",
            0x8003,
        ),
        (
            "v_cvt_f16_u16_e32 v3, v0; v_mov_b32_e32 v4, 0x3c00; v_mov_b32_e32 v2, 0; s_nop 1; v_dot2c_f32_f16_dpp v2, v3, v4 row_mirror; s_nop 2",
            np.float32(np.arange(128) ^ 15).view(np.int32),
        ),
        ("v_mov_b32_e32 v4, v5; v_mov_b32_e32 v2, 7", 7),
        (f"{LOAD}; global_store_dword v1, v0, s[2:3]; s_waitcnt vmcnt(1)", VALUES),
        (f"{MFMA}; s_nop 6; v_accvgpr_read_b32 v2, a0", 0x3F800000),
        (
            f"{RESOURCE}; buffer_load_dword v2, v1, s[4:7], 0 offen; s_waitcnt vmcnt(0)",
            VALUES * (VALUES < 110),
        ),
        (
            f"{RESOURCE}; buffer_load_dword v2, v1, s[4:7], 8 offen; s_waitcnt vmcnt(0)",
            (VALUES + 2) * (VALUES < 108),
        ),
        (
            f"{RESOURCE}; s_mov_b32 s6, 39; buffer_load_dword v2, v1, s[4:7], 0 offen; s_waitcnt vmcnt(0)",
            VALUES * (VALUES < 109),
        ),
        (
            f"{RESOURCE}; buffer_load_dwordx2 v[2:3], v1, s[4:7], 0 offen; s_waitcnt vmcnt(0)",
            VALUES * (VALUES < 110),
        ),
        (f"{LOAD}; {'global_load_dword v3, v1, s[2:3]; ' * 63}v_mov_b32_e32 v2, v2", VALUES),
        # The second wave takes another path to the barrier, and then reads what the first wrote.
        (
            "v_cmp_gt_u32_e32 vcc, 64, v0; s_cbranch_vccz .Lmeet; ds_write_b32 v1, v0; s_waitcnt lgkmcnt(0); .Lmeet:; s_barrier; "
            "v_and_b32_e32 v3, 255, v1; ds_read_b32 v2, v3; s_waitcnt lgkmcnt(0)",
            np.arange(128) % 64,
        ),
    ],
)
def test_what_is_right_has_no_fault(body, expected, files):
    result = hotloop.run(*files(body))
    assert result.faults == () and (result.buffers[0] == expected).all()


def test_gfx950_needs_one_more_wait_state(files):
    [fault] = hotloop.run(*files(f"{MFMA}; s_nop 6; v_accvgpr_read_b32 v2, a0", "gfx950")).faults
    assert "needs 8 wait states" in fault.message


def test_instructions_count_once_for_each_wave(files):
    body = "v_mov_b32_e32 v2, 3; scratch_store_dwordx2 off, v[0:1], off; scratch_load_dword v3, off, off"
    executed = hotloop.run(*files(body)).executed
    assert (executed.instructions, executed.moves, executed.classes["scratch"]) == (16, 2, 4)
    assert (executed.scratch_bytes_stored, executed.scratch_bytes_loaded) == (16, 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("v_cubeid_f32 v2, v0, v0, v0", "v_cubeid_f32 is not"),
        ("v_add_f32_e64 v2, v0, v0 mul:2", "v_add_f32_e64 with mul"),
        (
            "s_set_gpr_idx_on 1, gpr_idx(DST); v_fmac_f32_e32 v2, v0, v0",
            "v_fmac_f32_e32 after s_set_gpr_idx_on",
        ),
        ("v_mov_b32_e32 v2, ttmp3", "v_mov_b32_e32 with ttmp3"),
        ("s_sendmsg sendmsg(MSG_HALT_WAVES)", "s_sendmsg with sendmsg(MSG_HALT_WAVES)"),
        (".set n, 1; v_mov_b32_e32 v2, n; .set n, 2", "v_mov_b32_e32: gives n several values"),
    ],
)
def test_what_is_not_implemented_is_never_skipped(body, words, files, tmp_path):
    kernel, launch = files(body)
    done = hotloop_command("run", kernel, "--launch", launch, "--out", tmp_path / "out")
    assert (
        done.returncode == 3
        and f"k.s:{10 + body.startswith(('.set', 's_set'))}: {words}" in done.stderr
        and not (tmp_path / "out").exists()
    )


@pytest.mark.slow
def test_the_command_writes_each_buffer_and_exits_with_1_on_a_fault(files, tmp_path):
    kernel, launch = files("v_mov_b32_e32 v2, 5")
    assert hotloop_command("run", kernel, "--launch", launch, "--out", tmp_path / "out").returncode == 0
    assert np.load(tmp_path / "out/arg0.npy").tolist() == [5] * 128
    done = hotloop_command("run", files(LOAD)[0], "--launch", launch)
    assert done.returncode == 1 and "line 11" in done.stdout


@pytest.mark.parametrize(
    "body",
    [
        ".long 0x7e040285",
        ".fill 1, 4, 0x7e040285",
        ".if 0; s_trap 2; .endif; v_mov_b32 v2, 5",
        "/*; s_trap 2; */; v_mov_b32 v2, 5",
    ],
)
def test_text_that_only_an_assembler_can_read_is_assembled_or_refused(body, files, llvm):
    assert hotloop.run(*files(body)).buffers[0].tolist() == [5] * 128
    with pytest.raises(hotloop.HotloopError, match="cannot be told from the text") as caught:
        hotloop.run(*files(body), toolchain="embedded")
    assert caught.value.line == 10 and "install" in caught.value.fix


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (".set n, 16; v_mov_b32 v2, 0; v_add_u32 v2, -n, v2", -16),
        ("s_mov_b32 s4, -7/2; v_mov_b32 v2, s4", -3),
        ("s_mov_b64 s[4:5], 0xffffffffffffffff; v_mov_b32 v2, s5", -1),
        ("s_mov_b64 s[4:5], 0x3ff0000000000000; v_mov_b32 v2, s5", 0x3FF00000),
        ("s_mov_b64 s[4:5], 0xffffffff; v_mov_b32 v2, s5", 0),
        ("v_fract_f64 v[2:3], 0.1", 0),
        ("v_trunc_f64 v[4:5], -0x3ff00000; v_mov_b32 v2, v5", -0x3FF00000),
        ("v_mov_b32 v2, 7; .fill 2, 4, 0xbf800000; v_mov_b32_dpp v2, v2 row_mirror", 7),
        (".La:; v_mov_b32 v2, 0x1234; .Lb:; v_mov_b32 v2, .Lb-.La", 8),
        (".La:; v_mov_b32 v2, 0x1234; .Lb:; .set size, .Lb-.La; v_mov_b32 v2, size-0", 8),
        (
            "v_mov_b32 v2, 1; s_getpc_b64 s[4:5]; s_add_u32 s4, s4, 20; s_addc_u32 s5, s5, 0; s_setpc_b64 s[4:5]; v_mov_b32 v2, 0x1234; v_add_u32 v2, 2, v2; s_nop 0",
            3,
        ),
    ],
)
def test_assembly_computes_what_its_code_object_does(body, expected, files, llvm):
    text, launch = files(body)
    for path in (text, write(text.with_suffix(".co"), run(llvm, Action.LINK, text.read_text(), "gfx942"))):
        result = hotloop.run(path, launch)
        assert (result.faults, result.buffers[0].tolist()) == ((), [expected % 2**32] * 128)


def test_addresses_that_only_an_assembler_knows_are_never_guessed(files):
    with pytest.raises(hotloop.Undecided, match="computes with addresses of code"):
        hotloop.run(*files(".La:; v_mov_b32 v2, 0x1234; .Lb:; v_mov_b32 v2, .Lb-.La"), toolchain="embedded")


def test_scratch_is_off_unless_the_descriptor_enables_it(files):
    path, launch = files("scratch_store_dword off, v0, off; v_mov_b32 v2, 0")
    write(path, path.read_text().replace(".amdhsa_enable_private_segment 1", ""))
    assert [fault.kind for fault in hotloop.run(path, launch).faults] == ["scratch"]


def test_only_what_is_stored_counts_as_output(files, tmp_path):
    def compared(*bodies):
        a, launch = files(bodies[0], block=4)
        return hotloop.equiv(a.rename(tmp_path / "a.s"), files(bodies[1], block=4)[0], launch)

    assert compared("v_mov_b32_e32 v2, 0", "v_mov_b32_e32 v2, 0").verdict == "inconclusive"
    [output] = compared("v_mov_b32_e32 v2, 10", "v_mov_b32_e32 v2, 11").outputs
    assert (output.agreement.shape, output.agreement.snr_db) == ((4,), pytest.approx(20))
    [warning] = compared("v_mov_b32_e32 v2, 1; s_barrier", "v_mov_b32_e32 v2, 1").warnings
    assert "pass 1 and 0 barriers" in warning


def test_nans_are_seen_in_the_bits_of_bf16(files, tmp_path):
    kernel, _ = files("v_mov_b32_e32 v2, 0x7fc07fc0")
    launch = Case([np.ones(256, np.uint16)], {}, block=128).write(tmp_path)
    assert hotloop.equiv(kernel, kernel, launch).verdict == "inconclusive"


def test_a_store_to_a_variable_is_named(embedded, tmp_path):
    source = """target triple = "amdgcn-amd-amdhsa"
        @last = protected addrspace(1) global i32 0
        define amdgpu_kernel void @k(i32 %n) { store i32 %n, ptr addrspace(1) @last ret void }"""
    kernel = write(tmp_path / "k.s", compiled(embedded, source, "gfx942"))
    assert "own variables" in hotloop.run(kernel, Case([3], {}, block=64).write(tmp_path)).warnings[-1]


def test_an_implicit_operand_that_hardware_sets_is_not_garbage(files, monkeypatch):
    """Garbage would not change the result, but would cost two more runs."""
    monkeypatch.delattr(Garbage, "bytes_for")
    body = "scratch_store_dword off, v0, off; scratch_load_dword v2, off, off; s_waitcnt vmcnt(0)"
    assert (hotloop.run(*files(body)).buffers[0] == np.arange(128)).all()
