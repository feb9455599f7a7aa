import pytest

from hotloop.llvm.ir import inline_asm
from hotloop.llvm.ir.llvm_ir import Module


@pytest.mark.parametrize(
    ("text", "constraints", "found"),
    [
        (r"ds_read_b32 v9, $0", "v,~{v9}", "ds_read_b32"),
        (r"s_nop 0\0A\09S_LOAD_DWORD $0, $1, 0", "=s,s", "s_load_dword"),
        (r"global_atomic_add $0, $1, $2, off sc0", "=v,v,v", "global_atomic_add"),
        (
            r"v_smfmac_f32_16x16x32_f16 a[0:3], $0, $1, $2\0As_waitcnt vmcnt(0)",
            "v,v,v",
            "v_smfmac_f32_16x16x32_f16",
        ),
        (r".long 0xd3cd8004, 0x04120d04", "", ".long"),
        (r"ds_read_b32 v9, $0\0As_waitcnt lgkmcnt(1)", "v,~{v9}", "ds_read_b32"),
        (r"ds_read_b32 v9, $0\0As_waitcnt lgkmcnt(0) ; done\0A", "v,~{v9}", None),
        (r"ds_write_b32 $0, $1", "v,v", None),
        (r"global_atomic_add $0, $1, off", "v,v", None),
        (r"buffer_load_dword $0, $1, 0 offen lds", "v,s", None),
        (r"; v_mfma_f32_4x4x1f32", "", None),
    ],
)
def test_only_a_result_that_may_still_be_on_its_way_is_found(text, constraints, found):
    assert inline_asm.unfinished(Module(f'call void asm sideeffect "{text}", "{constraints}"()')) == found
