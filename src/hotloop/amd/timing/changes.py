"""Changes that a kernel's author could make, each as the workload that would result.

Simulating one tells what it would gain. None is a real edit: an op that is taken away only stops costing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

import numpy as np

from hotloop.amd.isa import mnemonics
from hotloop.amd.isa.opcodes import Trait, Unit
from hotloop.amd.isa.registers import LANES
from hotloop.amd.timing.costs import Step
from hotloop.amd.timing.engine import Kind
from hotloop.amd.timing.facts import SLOT
from hotloop.amd.timing.lines import width_of
from hotloop.amd.timing.model import Workload
from hotloop.base.arrays import Array

WIDEST = 16  # bytes that a lane can move at once
_WASTEFUL = 1.5  # times the lines that its bytes need, which a misaligned access stays below


class Changes:
    """Each set of steps is an array of flags. Each change takes ops and changes them in place."""

    def __init__(self, workload: Workload, own: Array) -> None:
        self._workload, self._own = workload, own

    def after(self, *changes: Callable[[Array], None]) -> Workload:
        ops = self._workload.ops.copy()
        for change in changes:
            change(ops)
        for member in self._workload.members:  # a trip that took no time would never end
            ops["issue"][member.stop - 1] = max(ops["issue"][member.stop - 1], SLOT)
        return self._workload.with_ops(ops)

    def without_waste(self) -> Workload:
        """All that the units need not do."""
        return self.after(
            self.no_conflicts, self.dense, self.free(self.spills | self.sgpr_spills | self.moves)
        )

    @cached_property
    def loads(self) -> Array:
        """From global memory."""
        return self._where(
            lambda step: (
                step.instruction.unit in (Unit.VMEM, Unit.SMEM)
                and not step.is_spill
                and Trait.STORES not in step.instruction.effects.traits
            )
        )

    @cached_property
    def writes(self) -> Array:
        return self.of_kind(Kind.MEMORY) & ~self.loads & ~self.spills

    @cached_property
    def lds_reads(self) -> Array:
        return self._where(lambda step: step.service and step.instruction.writes)

    @cached_property
    def spills(self) -> Array:
        return self._where(lambda step: step.is_spill)

    @cached_property
    def arrays(self) -> Array:
        return self._where(lambda step: step.is_array)

    @cached_property
    def sgpr_spills(self) -> Array:
        return self._where(lambda step: step.is_sgpr_spill)

    @cached_property
    def moves(self) -> Array:
        return self._where(
            lambda step: "moves" in mnemonics.classes(step.instruction.mnemonic)
        ) & self._where(lambda step: "dpp" not in step.instruction.mnemonic)

    @cached_property
    def nops(self) -> Array:
        return self._where(lambda step: step.instruction.unit is Unit.NOP)

    @cached_property
    def conflicts(self) -> Array:
        return self._where(lambda step: step.service and step.service.cycles > step.service.least)

    @cached_property
    def scattered(self) -> Array:
        """They touch more lines than their bytes fill."""
        size = self._workload.facts.line_bytes
        return self.of_kind(Kind.MEMORY) & self._where(
            lambda step: (
                step.traffic and step.traffic.lines > _WASTEFUL * np.ceil(step.traffic.wanted / size) + 0.5
            )
        )

    @cached_property
    def narrow(self) -> Array:
        is_access = (self.of_kind(Kind.MEMORY) | self.of_kind(Kind.LDS)) & ~self.spills
        return is_access & self._where(
            lambda step: (
                step.instruction.effects.traits & Trait.ATOMIC in (Trait.LOADS, Trait.STORES)
                and width_of(step.instruction) <= 2
            )
        )

    def of_kind(self, *kinds: Kind) -> Array:
        return np.asarray(np.isin(self._workload.ops["kind"], kinds) & self._own)

    @staticmethod
    def free(steps: Array) -> Callable[[Array], None]:
        def change(ops: Array) -> None:
            for name in ("issue", "after"):
                ops[name][steps] = 0
            ops["kind"][steps] = Kind.PLAIN

        return change

    @staticmethod
    def early(steps: Array) -> Callable[[Array], None]:
        """They cost their units as much, and nothing waits for them."""

        def change(ops: Array) -> None:
            ops["is_hidden"][steps] = 1

        return change

    def no_conflicts(self, ops: Array) -> None:
        for index in np.flatnonzero(self.conflicts).tolist():
            service = self._workload.steps[index].service
            ops["busy"][index] = service.least if service else 0

    def dense(self, ops: Array) -> None:
        facts = self._workload.facts
        for index in np.flatnonzero(self.scattered).tolist():
            each, traffic = self._workload.steps[index].instruction, self._workload.steps[index].traffic
            lines = traffic.wanted / facts.line_bytes if traffic else 0
            ops["busy"][index] = LANES * max(width_of(each), 4) // facts.l1_bytes_a_cycle
            ops["misses"][index] = min(ops["misses"][index].mean(), lines)

    def wide(self, ops: Array) -> None:
        """The last of each run of narrow accesses does the work of them all."""
        alike = defaultdict(list)
        for index in np.flatnonzero(self.narrow).tolist():
            each = self._workload.steps[index].instruction
            alike[each.unit, bool(each.writes), width_of(each)].append(index)
        for (*_, width), indices in alike.items():
            for start in range(0, len(indices), WIDEST // width):
                run = indices[start : start + WIDEST // width]
                ops["misses"][run[-1]] = ops["misses"][run].sum(axis=0)
                ops["busy"][run[-1]] = max(ops["busy"][run].max(), ops["busy"][run].sum() * width // 4)
                self.free(np.array(run[:-1], int))(ops)

    def less_traffic(self, ops: Array) -> None:
        """Half the bytes."""
        is_global = self.of_kind(Kind.MEMORY) & ~self.spills
        ops["misses"][is_global] /= 2

    def interleaved(self, ops: Array) -> None:
        """As many vector instructions cost nothing as fit beside the MFMAs."""
        matrix, vector = self.of_kind(Kind.MATRIX), np.flatnonzero(self.of_kind(Kind.VECTOR))
        room = (ops["busy"] - ops["port"])[matrix].sum() / max(ops["issue"][vector].sum(), SLOT)
        counts = np.floor(np.arange(len(vector) + 1) * min(room, 1))
        self.free(vector[np.diff(counts) > 0])(ops)

    def _where(self, holds: Callable[[Step], object]) -> Array:
        return np.asarray(np.array([bool(holds(step)) for step in self._workload.steps]) & self._own)
