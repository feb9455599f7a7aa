"""Choosing the toolchain that made a module, since results do not carry between compilers."""

from __future__ import annotations

from dataclasses import dataclass

from hotloop.base.errors import HotloopError
from hotloop.llvm.ir.llvm_ir import Module
from hotloop.llvm.toolchain import probes
from hotloop.llvm.toolchain.base import Toolchain
from hotloop.llvm.toolchain.discovery import HOW_TO_GET, KINDS, Toolchains, major_version

_EMBEDDED_LLVM = 22


@dataclass(frozen=True, slots=True)
class Choice:
    toolchain: Toolchain
    reason: str
    proxy: bool  # another compiler made the input


def choose(toolchains: Toolchains, module: Module, cpu: str, triton_version: str | None = None) -> Choice:
    """Triton's IR does not name its version, but the metadata in its cache does."""
    kinds = ("triton", "llvm", "embedded") if module.is_from_triton else KINDS
    maker = f"Triton {triton_version}" if triton_version else _maker(module)
    usable = []
    for toolchain in toolchains.each(*kinds):
        # With nothing to go by, an old LLVM that happens to be on PATH is a poor guess.
        is_guess = toolchains.is_auto and not maker and major_version(toolchain) < _EMBEDDED_LLVM
        is_maker = _may_have_made(toolchain, module) and triton_version in (None, toolchain.identity.version)
        if is_maker and not is_guess and probes.supports_cpu(toolchain, cpu):
            reason = f"the input was made by {maker}" if maker else "the input does not name its compiler"
            return Choice(toolchain, reason if toolchains.is_auto else "chosen with --toolchain", proxy=False)
        usable.append(toolchain)
    # A stand-in should at least read the input as it is spelled.
    usable.sort(
        key=lambda other: (
            module.has_versioned_triple and not other.versioned_triples,
            major_version(other) < _EMBEDDED_LLVM,
        )
    )
    for toolchain in usable:
        if probes.supports_cpu(toolchain, cpu):
            return Choice(toolchain, f"the input was made by {maker or 'a newer LLVM'}", proxy=True)
    tried = ", ".join(str(toolchain.identity) for toolchain in usable) or "no toolchain was found"
    raise HotloopError(f"no toolchain here can compile for {cpu} ({tried})", fix=HOW_TO_GET["llvm"])


def _maker(module: Module) -> str | None:
    if module.is_from_triton:
        return "Triton 3.9 or later" if module.has_versioned_triple else "a Triton before 3.9"
    return module.clang[0].partition(" (")[0] if module.clang else None


def _may_have_made(toolchain: Toolchain, module: Module) -> bool:
    if module.is_from_triton:
        return (
            toolchain.identity.kind == "triton" and toolchain.versioned_triples == module.has_versioned_triple
        )
    if module.clang:
        ident, version = module.clang
        # ROCm's fork carries the version number of the upstream release that it follows.
        same_fork = ident.startswith("AMD") == toolchain.identity.version.startswith(("AMD", "AOMP"))
        return toolchain.identity.kind != "triton" and toolchain.identity.llvm == version and same_fork
    return toolchain.versioned_triples or not module.has_versioned_triple
