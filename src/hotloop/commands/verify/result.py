"""What `verify` returns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Problem:
    kernel: str
    kind: str  # vgpr, agpr, sgpr, scratch, lds, descriptor or launch
    message: str
    path: tuple[str, ...] = ()  # of calls, to the function that shows it


@dataclass(frozen=True, slots=True, kw_only=True)
class VerifiedKernel:
    """Each has `vgpr`, `agpr`, `sgpr`, `scratch_bytes` and `lds_bytes`."""

    name: str
    declared: Mapping[str, int]
    reached: Mapping[str, int] | None  # the least that its code needs; None without a disassembler


@dataclass(frozen=True, slots=True, kw_only=True)
class Verification:
    file: str
    cpu: str
    kernels: tuple[VerifiedKernel, ...]
    problems: tuple[Problem, ...]
    undecided: tuple[str, ...]
    notes: tuple[str, ...]
