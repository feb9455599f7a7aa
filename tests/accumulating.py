"""Small kernels whose accumulators meet each of LLVM's rules."""

from helpers import TRIPLE

VGPR_FORM = '"amdgpu-agpr-alloc"="0"'  # as Triton's IR has it. Without it, LLVM 22 selects AGPR forms
TILE = "<16 x float>"
MFMA = "@llvm.amdgcn.mfma.f32.32x32x8f16"


def intrinsic(i):
    return (
        f"%d{i} = call {TILE} {MFMA}(<4 x half> %a{i}, <4 x half> %a{i}, {TILE} %c{i}, i32 0, i32 0, i32 0)"
    )


def constrained(i):
    """The first two in AGPRs and the rest in VGPRs with an early clobber, each padded by a tied statement."""
    bank, clobber = ("a", "") if i < 2 else ("v", "&")
    return f"""
    %raw{i} = call {TILE} asm sideeffect "s_nop 3\\0Av_mfma_f32_32x32x8_f16 $0, $1, $2, $0", "={clobber}{bank},v,v,0"(<4 x half> %a{i}, <4 x half> %a{i}, {TILE} %c{i})
    %bits{i} = bitcast {TILE} %raw{i} to <16 x i32>
    %padded{i} = call <16 x i32> asm sideeffect "s_nop 15\\0As_nop 3", "={bank},0"(<16 x i32> %bits{i})
    %d{i} = bitcast <16 x i32> %padded{i} to {TILE}"""


def kernel(
    tiles, *, copied=0, copied_in_loop=0, size=64, update=intrinsic, cpu="gfx942", attributes=VGPR_FORM
):
    """A loop over `tiles` accumulators. Only a copy reads the first few; a store reads each of the rest."""
    each = range(tiles)
    copy = [f'call void asm sideeffect "", "a"({TILE} %d{i})' for i in each]
    store = [f"store volatile {TILE} %d{i}, ptr addrspace(3) %lds" for i in each]
    lines = [
        f"declare {TILE} {MFMA}(<4 x half>, <4 x half>, {TILE}, i32, i32, i32)",
        "define amdgpu_kernel void @k(ptr addrspace(3) %lds, i32 %trips) local_unnamed_addr #0 {",
        "entry:\n  br label %loop\nloop:\n  %i = phi i32 [0, %entry], [%next, %loop]",
        *(f"%c{i} = phi {TILE} [zeroinitializer, %entry], [%d{i}, %loop]" for i in each),
        *(f"%a{i} = load volatile <4 x half>, ptr addrspace(3) %lds\n{update(i)}" for i in each),
        *copy[:copied_in_loop],
        "%next = add i32 %i, 1\n%more = icmp ult i32 %next, %trips\nbr i1 %more, label %loop, label %exit\nexit:",
        *copy[copied_in_loop:copied],
        *store[copied:],
        "ret void\n}",
        f'attributes #0 = {{ "target-cpu"="{cpu}" "amdgpu-flat-work-group-size"="1,{size}" {attributes} }}\n',
    ]
    return TRIPLE + "\n".join(lines)
