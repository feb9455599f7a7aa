"""What `lint` returns."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from hotloop.llvm.experiment.provenance import Provenance


class Verdict(StrEnum):
    CLEAN = "clean"
    UNDECIDED = "undecided"
    HAZARD = "hazard"


@dataclass(frozen=True, slots=True, kw_only=True)
class Place:
    line: int | None  # in assembly
    address: int | None  # in a code object
    instruction: str
    source: str | None

    @property
    def where(self) -> str:
        place = f"line {self.line}" if self.line else f"{self.address or 0:#x}"
        return f"{place} ({self.source})" if self.source else place


@dataclass(frozen=True, slots=True, kw_only=True)
class Turn(Place):
    """A branch, a call or a return."""

    taken: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class Insertion(Place):
    """What goes before an instruction."""

    insert: tuple[str, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding(Place):
    """Its own place is that of the later of its two instructions."""

    kind: str  # waitcnt, wait-states or lds-race
    message: str
    first: Place
    path: tuple[Turn, ...]  # from the first instruction to the second
    fix: Insertion | None  # None where waits and nops cannot mend it
    rule_source: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Doubt(Place):
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Needless(Place):
    instead: str | None  # if a part of it is needed


@dataclass(frozen=True, slots=True, kw_only=True)
class LintedKernel:
    name: str
    file: str
    cpu: str
    compiled_by: Provenance | None  # None unless the file is LLVM IR
    verdict: Verdict
    findings: tuple[Finding, ...]
    undecided: tuple[Doubt, ...]
    warnings: tuple[Finding, ...]  # by the rules on which AMD's guides and LLVM disagree
    needless: tuple[Needless, ...]
    work_items: int | None  # of the work-group that LDS was checked for


@dataclass(frozen=True, slots=True)
class Unchecked:
    file: str
    reason: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Lint:
    """After a fix, the verdict and the kernels are those of the mended file."""

    file: str
    verdict: Verdict
    kernels: tuple[LintedKernel, ...]
    unchecked: tuple[Unchecked, ...] = ()  # in a folder
    added: tuple[Insertion, ...] = ()  # by the lines of the input
    out: str | None = None
