"""An instruction with its behaviour attached."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from hotloop.amd.isa.hazards import Exposure
from hotloop.amd.isa.instruction import Effects, Instruction
from hotloop.amd.isa.opcodes import Counter
from hotloop.base.arrays import Array

if TYPE_CHECKING:
    from hotloop.amd.emulate.waves import Waves


# A step returns the address of the instruction to go on with, one of these, or None for the next.
BARRIER, END = -1, -2
Step = Callable[["Waves"], int | None]
Lanes = Callable[["Waves"], Array | None]


@dataclass(frozen=True, slots=True, eq=False)
class Op:
    instruction: Instruction
    step: Step
    lanes_read: Lanes
    # The rest is what each step's checks need of the instruction, looked up once.
    effects: Effects
    queue: Counter | None  # in which it ends in order
    wait_states: int  # that it counts for
    exposure: Exposure
