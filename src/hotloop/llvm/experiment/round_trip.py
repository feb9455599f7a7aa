"""Stopping a compile at MIR so that it can be edited and resumed, and what that is known to lose."""

from __future__ import annotations

from hotloop.amd.code.program import Program
from hotloop.llvm.mir import machine_opcodes as opcodes
from hotloop.llvm.mir import mir
from hotloop.llvm.toolchain.base import Action, Toolchain
from hotloop.llvm.toolchain.discovery import major_version

VERIFY = "-verify-machineinstrs"
_FIRST_TO_READ_MMRA = 23


class Rejected(Exception):
    """A build fails one of hotloop's own checks."""


def require_resume(toolchain: Toolchain) -> None:
    if Action.RESUME not in toolchain.actions:
        raise Rejected(f"{toolchain.identity} cannot resume MIR")


def readable(printed: str, toolchain: Toolchain) -> str:
    """MIR that a toolchain printed, as it can read it back."""
    reads_hints = major_version(toolchain) >= _FIRST_TO_READ_MMRA
    return printed if reads_hints else mir.without_memory_model_hints(printed)


def editable(text: str, direct: Program) -> mir.Module:
    """`text` with what MIR does not record put back from the direct compile."""
    for kernel in direct.kernels:
        if kernel.is_told_dynamic_lds_size:
            text = mir.with_dynamic_lds(text, kernel.name)
    module = mir.parse(text)
    refuse_calls(module)
    return module


def refuse_calls(module: mir.Module) -> None:
    """A caller stopped here expects its callee to save registers. Resumed, the callee does not."""
    if any(opcodes.is_call(i.opcode) for f in module.functions for i in f.instructions()):
        raise Rejected("the module has calls, whose saved registers MIR does not carry over")


def can_edit(function: mir.Function) -> bool:
    return not any(i.bundled or opcodes.needs_whole_wave(i.opcode) for i in function.instructions())
