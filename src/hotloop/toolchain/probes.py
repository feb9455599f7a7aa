"""What a toolchain really supports. LLVM ignores much that it does not know, so each answer is tested."""

from __future__ import annotations

import re

from hotloop.toolchain.base import Action, Job, JobFailed, Toolchain

SCHEDULERS = (
    "iterative-minreg",
    "iterative-ilp",
    "max-ilp",
    "max-memory-clause",
    "coexec",
)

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
    """The values of `amdgpu-sched-strategy` that give other code than a made-up value does."""
    ignored = _compile(toolchain, _scheduling_test("no-such-strategy"), cpu)
    return tuple(
        name for name in SCHEDULERS if _compile(toolchain, _scheduling_test(name), cpu) not in (ignored, None)
    )


def _compile(toolchain: Toolchain, text: str, cpu: str) -> bytes | None:
    try:
        return toolchain.run(Job(Action.COMPILE, text.encode(), cpu))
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
