"""What `summary` returns."""

from __future__ import annotations

from dataclasses import dataclass

from hotloop.llvm.bitcode.amdgpu_summary import Entry


@dataclass(frozen=True, slots=True, kw_only=True)
class Summary:
    file: str
    triple: str
    producer: str
    form: str | None  # block or records, or None if it has no AMDGPU summary
    entries: tuple[Entry, ...]
    output: str | None = None  # the file that was written
