"""What can go wrong in a run."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from hotloop.amd.isa.instruction import Instruction


class FaultKind(StrEnum):
    UNWRITTEN = "unwritten"
    WAITCNT = "waitcnt"
    WAIT_STATES = "wait-states"
    REGISTERS = "registers"
    SCRATCH = "scratch"
    LDS = "lds"
    ADDRESS = "address"
    TRAP = "trap"
    STEP_LIMIT = "step-limit"


@dataclass(frozen=True, slots=True, kw_only=True)
class Fault:
    kind: FaultKind
    message: str
    function: str
    line: int | None  # in assembly
    address: int | None  # in a code object
    instruction: str
    source: str | None

    @staticmethod
    def at(instruction: Instruction, function: str, kind: FaultKind, message: str) -> Fault:
        return Fault(
            kind=kind,
            message=message,
            function=function,
            line=instruction.line,
            address=None if instruction.line else instruction.address,
            instruction=str(instruction),
            source=instruction.source and str(instruction.source),
        )

    def __str__(self) -> str:
        place = f"line {self.line}" if self.line else f"{self.address or 0:#x} in {self.function}"
        return f"{place}{f' ({self.source})' * bool(self.source)}: `{self.instruction}` {self.message}"


class Stop(Exception):
    """A fault after which the kernel cannot go on."""

    def __init__(self, kind: FaultKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Unsupported(Exception):
    """An instruction, or a use of one, that is not implemented. Its text says which use."""
