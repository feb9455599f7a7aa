"""What a toolchain really supports. LLVM ignores much that it does not know, so each answer is tested."""

from __future__ import annotations

import re

from hotloop.llvm.toolchain.base import MIR_STAGE, Action, Job, JobFailed, Toolchain

SCHEDULERS = (
    "iterative-minreg",
    "iterative-ilp",
    "max-ilp",
    "max-memory-clause",
    "coexec",
)

_TILES = 18  # of 16 registers each: more than the VGPRs hold
_OPTION = re.compile(rb"^  --?([\w-]+)", re.MULTILINE)
_HEADER = 'target triple = "amdgcn-amd-amdhsa"\n'


def supports_cpu(toolchain: Toolchain, cpu: str) -> bool:
    return _compile(toolchain, _HEADER + "define amdgpu_kernel void @k() { ret void }", cpu) is not None


def options(toolchain: Toolchain) -> frozenset[str]:
    """The names of the LLVM options that it takes."""
    if Action.LIST_OPTIONS not in toolchain.actions:
        return frozenset()
    return frozenset(name.decode() for name in _OPTION.findall(toolchain.run(Job(Action.LIST_OPTIONS))))


def schedulers(toolchain: Toolchain, cpu: str) -> tuple[str, ...]:
    return tuple(name for name in SCHEDULERS if has_scheduler(toolchain, cpu, name))


def has_scheduler(toolchain: Toolchain, cpu: str, strategy: str) -> bool:
    """Whether this value of `amdgpu-sched-strategy` gives other code than a made-up value does."""
    ignored = _compile(toolchain, _scheduling_test("no-such-strategy"), cpu)
    return _compile(toolchain, _scheduling_test(strategy), cpu) not in (ignored, None)


def rewrites_mfma_form(toolchain: Toolchain, cpu: str, strategy: str, options: tuple[str, ...] = ()) -> bool:
    """Whether the scheduler moves MFMAs to AGPRs in a kernel where that plainly pays."""
    stopped = _compile(toolchain, _bank_test(strategy), cpu, (*options, f"-stop-after={MIR_STAGE}")) or b""
    return 0 < stopped.count(b"_vgprcd") < _TILES


def _compile(toolchain: Toolchain, text: str, cpu: str, options: tuple[str, ...] = ()) -> bytes | None:
    try:
        return toolchain.run(Job(Action.COMPILE, text.encode(), cpu, options))
    except JobFailed:
        return None


def _scheduling_test(strategy: str) -> str:
    """A kernel with enough loads and arithmetic for every strategy to find an order of its own."""
    lines = [
        "declare i32 @llvm.amdgcn.workitem.id.x()",
        "define amdgpu_kernel void @k(ptr addrspace(1) %in, ptr addrspace(3) %lds) #0 {",
        "%id = call i32 @llvm.amdgcn.workitem.id.x()",
        "%sum0 = fadd <4 x float> zeroinitializer, zeroinitializer",
    ]
    for i in range(16):
        space, base = (3, "%lds") if i % 3 == 0 else (1, "%in")
        lines += [
            f"%index{i} = xor i32 %id, {65 * i}",
            f"%from{i} = getelementptr <4 x float>, ptr addrspace({space}) {base}, i32 %index{i}",
            f"%x{i} = load <4 x float>, ptr addrspace({space}) %from{i}",
            f"%y{i} = fmul <4 x float> %x{i}, %x{i // 2}",
            f"%sum{i + 1} = fadd <4 x float> %sum{i}, %y{i}",
        ]
    lines += ["store <4 x float> %sum16, ptr addrspace(1) %from1", "ret void", "}"]
    return _HEADER + "\n".join(lines) + f'\nattributes #0 = {{ "amdgpu-sched-strategy"="{strategy}" }}\n'


def _bank_test(strategy: str) -> str:
    """A loop over more accumulators than the VGPRs hold. Only a copy reads each of the first four."""
    tile, mfma = "<16 x float>", "@llvm.amdgcn.mfma.f32.32x32x8f16"
    lines = [
        f"declare {tile} {mfma}(<4 x half>, <4 x half>, {tile}, i32, i32, i32)",
        "define amdgpu_kernel void @k(ptr addrspace(3) %lds, i1 %more) #0 {",
        "entry: br label %loop",
        "loop:",
        *(f"%c{i} = phi {tile} [poison, %entry], [%d{i}, %loop]" for i in range(_TILES)),
    ]
    for i in range(_TILES):
        lines += [
            f"%a{i} = load volatile <4 x half>, ptr addrspace(3) %lds",
            f"%d{i} = call {tile} {mfma}(<4 x half> %a{i}, <4 x half> %a{i}, {tile} %c{i}"
            ", i32 0, i32 0, i32 0)",
        ]
    lines += [
        "br i1 %more, label %loop, label %exit",
        "exit:",
        *(f'call void asm sideeffect "", "a"({tile} %d{i})' for i in range(4)),
        *(f'call void asm sideeffect "", "v"({tile} %d{i})' for i in range(4, _TILES)),
        "ret void }",
    ]
    chosen = f'"amdgpu-sched-strategy"="{strategy}"' if strategy else ""
    return (
        _HEADER
        + "\n".join(lines)
        + f'\nattributes #0 = {{ "amdgpu-flat-work-group-size"="1,64" {chosen} }}\n'
    )
