"""Reading a code object with whichever disassembler knows its processor."""

from __future__ import annotations

from hotloop.amd.code import code_object
from hotloop.amd.code.program import Program
from hotloop.base.content import Content
from hotloop.base.errors import HotloopError
from hotloop.llvm.toolchain import probes
from hotloop.llvm.toolchain.base import Action, Job, JobFailed
from hotloop.llvm.toolchain.discovery import Toolchains


def disassembled(source: Content, toolchain: str) -> Program:
    """Where there is no such disassembler, the program has its kernels' metadata and no code."""
    parsed = code_object.parse(source.data)
    if not parsed.entries:
        raise HotloopError("holds no AMDGPU kernel")
    text = listing(source, parsed.program.cpu, toolchain)
    return parsed.program if text is None else parsed.with_code(text)


def listing(source: Content, cpu: str, toolchain: str) -> str | None:
    with Toolchains(toolchain) as toolchains:
        for candidate in toolchains.each("llvm"):
            if Action.DISASSEMBLE in candidate.actions and probes.supports_cpu(candidate, cpu):
                try:
                    return candidate.run(Job(Action.DISASSEMBLE, source.data, cpu)).decode(errors="replace")
                except JobFailed as failure:
                    raise HotloopError(f"{candidate.identity} cannot disassemble it: {failure}") from failure
    return None
