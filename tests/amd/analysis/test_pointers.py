"""Which loads no store can reach."""

import pytest

from helpers import compiled, hip_to_ir, write
from hotloop.amd.analysis.blocks import Blocks
from hotloop.amd.analysis.pointers import constant_loads
from hotloop.amd.code import assembly
from rescheduled import STORE, analysed

LOAD, BY_V4 = "global_load_dword v3, v1, s[4:5]", "global_load_dword v3, v[4:5], off"
IF, END = "s_and_saveexec_b64 s[10:11], vcc", "s_or_b64 exec, exec, s[10:11]"
FIRST, SECOND = "v_mov_b32_e32 v4, s4", "v_mov_b32_e32 v4, s6"
GAP = "v_mov_b32_e32 v8, s6; v_subrev_u32_e32 v8, s4, v8"  # from the first buffer to the second
KERNELS = """
#define KERNEL extern "C" __attribute__((global)) void
#define IN(name) const float *__restrict__ name
#define T __builtin_amdgcn_workitem_id_x()
struct Empty {};
KERNEL strided(IN(a), IN(b), float *c, int n) {
  for (int i = T; i < n; i += 256) c[i] = a[i] * b[i];
}
KERNEL guarded(Empty, const float *a, const float *b, float *__restrict__ c, int n, long m) {
  if (T < m) for (int i = 0; i < n; i++) c[i * m + T] = a[i * m + T] > 0 ? b[i * m + T] : 0;
}
KERNEL aliased(const float *a, float *c, int n) {
  for (int i = T; i < n; i += 256) c[i] = a[i];
}
"""


def is_constant(code, distinct=(0,), edit=str):
    """Of the last load into v3."""
    function, blocks, kernel, _ = analysed(code, edit)
    *_, load = (n for n, each in enumerate(function.instructions) if "load_dword v3," in str(each))
    return load in constant_loads(function, blocks, kernel, distinct)


@pytest.mark.parametrize(
    "address",
    [
        FIRST,
        "v_mov_b64_e32 v[4:5], s[4:5]",
        "v_pk_mov_b32 v[4:5], s[4:5], s[4:5] op_sel:[0,1]",
        "v_add_co_u32_e32 v4, vcc, s4, v1",
        f"{FIRST}; v_sub_co_u32_e32 v4, vcc, v4, v1",
        "v_lshl_add_u64 v[4:5], v[0:1], 2, s[4:5]",
        "v_lshl_add_u64 v[4:5], s[4:5], 0, v[0:1]",
        "v_mad_u64_u32 v[4:5], s[10:11], v0, v1, s[4:5]",
        "s_mov_b64 s[10:11], s[4:5]; s_add_u32 s10, s10, s2; v_mov_b32_e32 v4, s10",
        "s_mov_b64 s[10:11], s[0:1]; s_load_dword s12, s[10:11], 0x0; v_mov_b32_e32 v4, s12",
        "v_accvgpr_write_b32 a0, s4; v_accvgpr_read_b32 v4, a0",
        f"{FIRST}; scratch_store_dword off, v4, off; {SECOND}; scratch_load_dword v4, off, off",
        "global_load_dword v8, v1, s[4:5]; v_add_u32_e32 v4, s4, v8",
        f"{FIRST}; .La:; v_add_u32_e32 v4, 4, v4; s_cbranch_scc1 .La",
        f"{SECOND}; {FIRST}; {IF}; {END}",
        f"{IF}; s_mov_b32 s12, s4; {END}; v_mov_b32_e32 v4, s12",
        f"scratch_store_dword v1, v9, off; {FIRST}",
        f"{FIRST}; global_store_dword v1, v4, s[6:7]",
        f"{SECOND}; {IF}; {FIRST}; s_andn2_b64 exec, exec, vcc",
        f"{SECOND}; {IF}; v_mov_b32_e32 v4, 0; v_mul_lo_u32 v4, v4, 3; v_add_u32_e32 v4, s4, v4",
    ],
)
def test_an_address_is_followed(address):
    assert is_constant(f"{address}; {BY_V4}; {STORE}")
    assert not is_constant(f"{address}; {BY_V4}; global_store_dword v1, v2, s[4:5]")


@pytest.mark.parametrize(
    "address",
    [
        "",
        SECOND,
        "v_mov_b32_e32 v4, s0",
        "v_mov_b32_e32 v4, s5",
        "v_pk_mov_b32 v[4:5], s[4:5], s[4:5] op_sel:[1,0]",
        f"{SECOND}; v_add_u32_e32 v4, s4, v4",
        f"{FIRST}; v_sub_u32_e32 v4, v1, v4",
        f"{FIRST}; v_sub_co_u32_e32 v4, vcc, v1, v4",
        f"{FIRST}; v_add_u32_sdwa v4, v4, v1 src0_sel:WORD_1",
        "v_lshl_add_u64 v[4:5], s[4:5], 1, v[0:1]",
        "v_lshl_add_u64 v[4:5], s[6:7], 1, s[4:5]",
        "v_pk_add_f32 v[4:5], s[4:5], s[4:5] op_sel:[0,1]",
        "v_mad_u64_u32 v[4:5], s[10:11], s4, v1, v[0:1]",
        f"{FIRST}; s_cbranch_scc1 .La; {SECOND}; .La:",
        f"{FIRST}; s_cbranch_scc1 .La; v_mov_b32_e32 v4, v9; .La:",
        f"{SECOND}; {IF}; {FIRST}; {END}",
        f"{FIRST}; v_writelane_b32 v4, s6, 0",
        "s_load_dword s12, s[4:5], 0x0; v_mov_b32_e32 v4, s12",
        "s_load_dword s12, s[0:1], 0x0 offset:8; v_mov_b32_e32 v4, s12",
        "s_add_u32 s0, s0, 8; s_load_dword s12, s[0:1], 0x0; v_mov_b32_e32 v4, s12",
        f"{FIRST}; scratch_store_dword off, v4, off; scratch_store_dword v1, v9, off; scratch_load_dword v4, off, off",
    ],
)
def test_any_other_address_may_be_stored_to(address):
    assert not is_constant(f"{address}; {BY_V4}; {STORE}", (0, 1))


@pytest.mark.parametrize(
    "gap",
    [
        GAP,
        f"{GAP}; v_add_co_u32_e32 v8, vcc, 4, v8",
        f"{GAP}; ds_swizzle_b32 v8, v8 offset:0x41f",
        f"{GAP}; scratch_store_dword off, v8, s9; scratch_load_dword v8, off, s9",
        f"{GAP}; {IF}; v_mov_b32_e32 v8, 0; v_readlane_b32 s9, v8, 0; v_mov_b32_e32 v8, s9",
        "s_load_dword s12, s[0:1], s9; s_load_dword s13, s[0:1], s8; s_sub_u32 s12, s12, s13; v_mov_b32_e32 v8, s12",
    ],
)
def test_the_gap_between_two_buffers_is_no_offset(gap):
    assert not is_constant(f"{gap}; global_load_dword v3, v8, s[4:5]; {STORE}")


@pytest.mark.parametrize(
    "store",
    [
        "global_store_dword v[8:9], v2, off",
        "global_atomic_add v8, v1, v2, s[4:5]",
        "buffer_store_dword v2, v1, s[4:7], 0 offen",
        "s_store_dword s9, s[4:5], 0x0",
        "global_future_b32 v1, v2, s[6:7]",
        "s_swappc_b64 s[30:31], s[20:21]",
        f"s_endpgm; {STORE}",
    ],
)
def test_a_store_that_may_reach_the_buffer(store):
    assert not is_constant(f"{LOAD}; {store}")


def test_a_store_is_no_constant_load():
    function, blocks, kernel, first = analysed(f"{LOAD}; {STORE}")
    assert constant_loads(function, blocks, kernel, [0, 1]) == {first}


@pytest.mark.parametrize(("distinct", "expected"), [((), False), ((0,), True), ((1,), True), ((2,), False)])
def test_one_of_the_two_must_have_no_alias(distinct, expected):
    def edit(text):
        third = "  - {.offset: 16, .size: 8, .value_kind: global_buffer}"
        return text.replace(".max_flat", f"{third}\n    .max_flat")

    assert is_constant(f"{LOAD}; {STORE}", distinct, edit) == expected


def test_what_a_kernel_watches_may_be_written_from_outside():
    code = f"global_load_dword v8, v1, s[6:7] sc1; {LOAD}; {STORE}"
    assert is_constant(code, [0])
    assert not is_constant(code, [1])


@pytest.mark.parametrize(
    ("field", "is_llvms", "expected"),
    [
        (".actual_access: read_only", True, True),
        (".actual_access: read_only", False, False),
        (".actual_access: read_write", True, False),
        (".access: read_only", True, False),
        (".is_restrict: true", False, True),
        (".is_restrict: false", True, False),
    ],
)
def test_what_the_metadata_promises(field, is_llvms, expected):
    def edit(text):
        text = text.replace(".offset: 0,", f".offset: 0, {field},")
        return text.replace(".symbol:", ".uses_dynamic_stack: false\n    .symbol:") if is_llvms else text

    assert is_constant(f"{LOAD}; {STORE}", (), edit) == expected


def test_an_integer_argument_is_no_pointer():
    assert not is_constant(f"{LOAD}; {STORE}", edit=lambda text: text.replace("global_buffer", "by_value", 1))


@pytest.mark.parametrize(("offset", "expected"), [(0, True), (2, False)])
def test_preloaded_arguments(offset, expected):
    def edit(text):
        fields = f"preload_length 2\n.amdhsa_user_sgpr_kernarg_preload_offset {offset}"
        return text.replace("segment_ptr 1", f"segment_ptr 1\n.amdhsa_user_sgpr_kernarg_{fields}")

    assert is_constant(f"global_load_dword v3, v1, s[2:3]; {STORE}", edit=edit) == expected


@pytest.mark.parametrize("cpu", ["gfx90a", "gfx942"])
def test_restrict_in_hip(embedded, tmp_path, cpu):
    ir = hip_to_ir(embedded, write(tmp_path / "k.hip", KERNELS), tmp_path / "k.ll", cpu=cpu)
    program = assembly.parse(compiled(embedded, ir.read_text(), cpu))
    for kernel in program.kernels:
        function = program.functions[kernel.name]
        loads = {n for n, each in enumerate(function.instructions) if each.name.startswith("global_load")}
        constant = constant_loads(function, Blocks(program, function), kernel)
        assert loads
        assert constant == (set() if kernel.name == "aliased" else loads)
