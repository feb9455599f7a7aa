"""The memory operations that `s_waitcnt` has not yet waited for.

Vector memory operations end in order, and so do those on LDS. Scalar loads and flat operations end in any
order, so only a count of zero covers them. LLVM's SIInsertWaitcnts goes by the same rules. A full counter
holds a wave until an operation has ended, as AMD describes in ROCm/rocm-systems issue 11202.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from hotloop.amd.emulate.op import Op
from hotloop.amd.emulate.races import Touch
from hotloop.amd.isa.instruction import MOST_IN_FLIGHT
from hotloop.amd.isa.opcodes import Counter


class Load(NamedTuple):
    counter: Counter
    serial: int | None  # among the counter's ordered operations; None if it has no order
    writes: int
    op: Op
    finish: Callable[[], None] | None
    touches: tuple[Touch, ...]  # of LDS


class Counters:
    def __init__(self) -> None:
        self.pending = 0  # the registers that loads have yet to write
        self._loads: list[Load] = []
        self._issued = dict.fromkeys(Counter, 0)

    def copy(self) -> Counters:
        other = Counters()
        other.pending, other._loads, other._issued = self.pending, [*self._loads], {**self._issued}
        return other

    def issue(
        self, op: Op, counter: Counter, finish: Callable[[], None] | None, touches: tuple[Touch, ...]
    ) -> None:
        in_order, writes, most = counter is op.queue, op.effects.writes, MOST_IN_FLIGHT[counter]
        self._issued[counter] += in_order
        if writes or finish or touches:
            self._loads.append(
                Load(counter, self._issued[counter] if in_order else None, writes, op, finish, touches)
            )
            self.pending |= writes
        oldest = next((load for load in self._loads if load.counter is counter and load.serial), None)
        if oldest and self.count_for(oldest) >= most:
            self.wait(counter, most)

    def touches(self) -> Iterator[Touch]:
        return (touch for load in self._loads for touch in load.touches)

    def wait(self, counter: Counter, count: int) -> None:
        loads, self._loads, self.pending = self._loads, [], 0
        for load in loads:
            if load.counter is not counter or count > self.count_for(load):
                self._loads.append(load)
                self.pending |= load.writes
            elif load.finish:
                load.finish()

    def count_for(self, load: Load) -> int:
        """The greatest count that waits for it."""
        return 0 if load.serial is None else self._issued[load.counter] - load.serial

    def conflict(self, reads: int, writes: int, queue: Counter | None) -> Load | None:
        """The last load that an instruction would overtake. One of the same ordered `queue` may overwrite."""
        for load in reversed(self._loads):
            follows = load.counter is queue and load.serial is not None
            if load.writes & (reads if follows else reads | writes):
                return load
        return None
