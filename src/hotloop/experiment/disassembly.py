"""Reading a code object with whichever disassembler knows its processor."""

from __future__ import annotations

from hotloop.errors import HotloopError
from hotloop.formats import code_object
from hotloop.formats.content import Content
from hotloop.formats.program import Program
from hotloop.toolchain import probes
from hotloop.toolchain.base import Action, Job, JobFailed
from hotloop.toolchain.discovery import Toolchains


def disassembled(source: Content, toolchain: str) -> Program:
    """Where there is no such disassembler, the program has its kernels' metadata and no code."""
    parsed = code_object.parse(source.data)
    cpu = parsed.program.cpu
    with Toolchains(toolchain) as toolchains:
        for candidate in toolchains.each("llvm"):
            if Action.DISASSEMBLE in candidate.actions and probes.supports_cpu(candidate, cpu):
                try:
                    return parsed.with_code(
                        candidate.run(Job(Action.DISASSEMBLE, source.data, cpu)).decode(errors="replace")
                    )
                except JobFailed as failure:
                    raise HotloopError(f"{candidate.identity} cannot disassemble it: {failure}") from failure
    return parsed.program
