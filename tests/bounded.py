"""Small kernels with a boundary whose effect has a known owner."""

from helpers import TRIPLE

TIE = 'asm "", "=v,0"'


def kernel(body, *, after_o3=False):
    """`%id` is the lane, `%at` its place in global memory and `%n` a count."""
    return f"""{TRIPLE}
declare i32 @llvm.amdgcn.workitem.id.x()
define amdgpu_kernel void @k(ptr addrspace(1) %data, ptr addrspace(3) %lds, i32 %n){" local_unnamed_addr" * after_o3} #0 {{
entry:
  %id = call i32 @llvm.amdgcn.workitem.id.x()
  %at = getelementptr float, ptr addrspace(1) %data, i32 %id
{body}
  ret void
}}
attributes #0 = {{ "target-cpu"="gfx942" }}
"""


def each(template, count=4):
    return "\n".join(template.replace("{i}", str(i)) for i in range(count))


def load(name, kind="float"):
    return f"  {name} = load volatile {kind}, ptr addrspace(1) %at\n"


def store(name, kind="float"):
    return f"  store volatile {kind} {name}, ptr addrspace(1) %at\n"


# Instruction selection cannot fuse a multiply and an add across the boundary.
FUSION = kernel(
    each(
        load("%x{i}")
        + f"  %p{{i}} = fmul contract float %x{{i}}, %x0\n  %b{{i}} = call float {TIE}(float %p{{i}})\n"
        + "  %s{i} = fadd contract float %b{i}, %x0\n"
        + store("%s{i}")
    )
)

# The back end cannot tell that the loads are neighbours.
NEIGHBOURS = kernel(
    each(
        "  %o{i} = getelementptr inbounds <2 x i32>, ptr addrspace(1) %at, i32 {i}\n"
        f"  %b{{i}} = call ptr addrspace(1) {TIE}(ptr addrspace(1) %o{{i}})\n"
        "  %x{i} = load <2 x i32>, ptr addrspace(1) %b{i}, align 8"
    )
    + "\n"
    + each(store("%x{i}", "<2 x i32>")),
    after_o3=True,
)

# Side effects keep an invariant division in the loop.
INVARIANT = kernel(
    load("%x")
    + load("%y")
    + """  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %b = call float asm sideeffect "", "=v,0"(float %x)
  %q = fdiv float %b, %y
"""
    + store("%q")
    + """  %next = add i32 %i, 1
  %more = icmp ne i32 %next, %n
  br i1 %more, label %loop, label %exit
exit:"""
)

# The value has to go to an AGPR and back.
WRONG_BANK = kernel(
    each(
        load("%x{i}")
        + '  %p{i} = fdiv afn float 1.0, %x{i}\n  %b{i} = call float asm "", "=a,0"(float %p{i})\n'
        + "  %s{i} = fdiv afn float 1.0, %b{i}\n"
        + store("%s{i}")
    ),
    after_o3=True,
)

# With its count hidden, the loop cannot be unrolled.
UNROLLING = (
    kernel(
        f"""  %count = call i32 {TIE}(i32 4)
  br label %loop
loop:
  %i = phi i32 [ 0, %entry ], [ %next, %loop ]
  %scaled = mul i32 %i, %count
{store("%scaled", "i32")}
  %next = add i32 %i, 1
  %more = icmp ne i32 %next, %count
  br i1 %more, label %loop, label %exit, !llvm.loop !0
exit:"""
    )
    + '!0 = distinct !{!0, !1}\n!1 = !{!"llvm.loop.unroll.runtime.disable"}\n'
)
