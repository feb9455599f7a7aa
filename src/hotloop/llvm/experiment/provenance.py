"""How an IR file is to be compiled, and the record of how it was, which every result carries."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

STAGES = ("before-o3", "after-o3")


class CompileOptions(NamedTuple):
    mcpu: str | None = None
    stage: str | None = None
    fp_fusion: bool | None = None
    respell: bool = False  # lets a toolchain that was asked for by name take IR that is too new for it


@dataclass(frozen=True, slots=True, kw_only=True)
class Provenance:
    toolchain: str
    reason: str  # for choosing it
    proxy: bool  # it did not make the input, so the user's own compiler will give other figures
    respelled: bool  # the input was rewritten in an older LLVM's syntax
    fp_fusion: bool  # the back end was free to fuse multiplies and adds that the IR does not mark
    stage: str  # of the input
