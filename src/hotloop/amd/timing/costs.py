"""What each instruction of a trip asks of the hardware, as the ops that the engine runs."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hotloop.amd.code.program import Program
from hotloop.amd.isa import mnemonics
from hotloop.amd.isa.addresses import address_registers
from hotloop.amd.isa.instruction import MOST_IN_FLIGHT, Instruction
from hotloop.amd.isa.opcodes import VECTOR_MEMORY, Counter, Trait, Unit
from hotloop.amd.isa.registers import LANES, SCALAR
from hotloop.amd.timing.banks import Service, words_of
from hotloop.amd.timing.engine import OP, Kind
from hotloop.amd.timing.facts import SLOT, facts_of
from hotloop.amd.timing.lines import Traffic, width_of
from hotloop.base.arrays import Array

_LOOK_BACK = 4  # instructions, after which every result is ready
_SLEEP = 64  # cycles for each count of s_sleep
_COUNTS = {Counter.VM: "counts_vm", Counter.LGKM: "counts_lgkm"}
_WAITS = {Counter.VM: "wait_vm", Counter.LGKM: "wait_lgkm"}
_NEVER_DEPENDENT = frozenset((Unit.MFMA, Unit.VALU, Unit.WAIT, Unit.NOP, Unit.BARRIER))
_FIELDS = [name for name in OP.names or () if name != "misses"]
_DEFAULTS = dict.fromkeys(_FIELDS, 0) | {"issue": SLOT, "wait_vm": -1, "wait_lgkm": -1}


class Step(NamedTuple):
    """An instruction in a trip, with what the trial run found out about it."""

    instruction: Instruction
    source: str | None = None  # the line that it is charged to
    is_taken: bool = False  # of a branch
    service: Service | None = None  # in LDS
    traffic: Traffic | None = None  # in global memory or in scratch
    is_spill: bool = False  # it is for scratch
    is_array: bool = False  # and not for a register, but for a variable that was never in one
    is_sgpr_spill: bool = False
    is_guessed: bool = False  # its LDS addresses are not known


class Costs:
    def __init__(self, program: Program) -> None:
        self._cpu, self._evaluate, self.facts = program.cpu, program.evaluate, facts_of(program.cpu)

    def ops(self, trip: Sequence[Step], waves: int) -> Array:
        """`waves` is how many the compute unit holds. The latency of memory is left open, as 0."""
        spill_latency = self._spill_latency(trip, waves)
        rows, units = [], [step.instruction.unit for step in trip]
        for index, (step, unit) in enumerate(zip(trip, units, strict=True)):
            fields = _DEFAULTS | self._own(step, unit, spill_latency)
            if unit not in _NEVER_DEPENDENT:
                fields |= self._dependence(trip, units, index)
            rows.append(tuple(fields.values()))
        ops = np.zeros(len(trip), OP)
        for name, column in zip(_FIELDS, np.array(rows).T, strict=True):
            ops[name] = column
        for index, step in enumerate(trip):
            if step.traffic:
                ops["misses"][index] = step.traffic.misses
        return ops

    def _addressing(self, each: Instruction, traffic: Traffic) -> int:
        """The cycles for which it holds the L1 cache, which takes a quad of lanes or a line in each."""
        width = width_of(each)
        is_quick = width <= 4 and traffic.is_coalesced and Trait.ATOMIC not in each.effects.traits
        least = 4 * LANES // self.facts.l1_bytes_a_cycle if is_quick else LANES // 4
        return max(least, math.ceil(traffic.lines))

    def _own(self, step: Step, unit: Unit, spill_latency: int) -> dict[str, int]:
        each, facts = step.instruction, self.facts
        if unit is Unit.MFMA:
            passes = each.passes(self._cpu) if Trait.UNLISTED not in each.opcode.traits else 4
            return {"kind": Kind.MATRIX, "port": facts.beside_mfma, "busy": SLOT * passes}
        if unit is Unit.VALU:
            cycles = facts.transcendental if Trait.TRANSCENDENTAL in each.opcode.traits else SLOT
            is_packed = each.name.startswith("v_pk_") and each.name.endswith("32")
            return {"kind": Kind.PACKED if is_packed else Kind.VECTOR, "issue": cycles, "busy": cycles}
        counts = {_COUNTS[counter]: 1 for counter in each.counters}
        if step.service:
            # The addresses take a slot on the way to LDS, and so does each word of data.
            data = words_of(each) * len(each.operands[1 + bool(each.writes) :])
            held = SLOT * (1 + data)
            return {"kind": Kind.LDS, "issue": held, "port": held, "busy": step.service.cycles, **counts}
        if unit in VECTOR_MEMORY and step.traffic:
            return {
                "kind": Kind.MEMORY,
                "port": SLOT,
                "busy": self._addressing(each, step.traffic),
                "hit_latency": facts.l1_latency,
                "miss_latency": spill_latency if step.is_spill else 0,
                "wait_vm": MOST_IN_FLIGHT[Counter.VM] - 1,
                **counts,
            }
        if unit is Unit.SMEM:
            return {"kind": Kind.SCALAR_LOAD, "hit_latency": facts.scalar_cache_latency, **counts}
        if unit is Unit.WAIT:
            return {_WAITS[counter]: n for counter, n in each.waits(self._evaluate).items()}
        if unit is Unit.BARRIER:
            return {"kind": Kind.BARRIER}
        if unit is Unit.BRANCH:
            return {"issue": facts.taken_branch if step.is_taken else SLOT}
        if each.name == "s_setprio":
            return {"kind": Kind.PRIORITY, "priority": self._evaluate(each.text) & 3}
        if each.name == "s_nop":
            return {"issue": SLOT * (1 + self._evaluate(each.text) % 16)}
        if each.name == "s_sleep":
            return {"issue": SLOT + _SLEEP * (self._evaluate(each.text) % 128)}
        return {"kind": Kind.SCALAR, "busy": SLOT, **counts} if unit is Unit.SALU else counts

    def _dependence(self, trip: Sequence[Step], units: Sequence[Unit], index: int) -> dict[str, int]:
        """Hardware stalls for only a few results. The compiler pads the others with nops."""
        each, unit, facts = trip[index].instruction, units[index], self.facts
        for after in range(1, _LOOK_BACK + 1):
            earlier, delay = trip[at := (index - after) % len(trip)].instruction, 0
            if units[at] is Unit.VALU and unit is Unit.LDS:
                delay = facts.lds_address if earlier.writes & address_registers(each) else 0
            elif units[at] is Unit.VALU and unit not in VECTOR_MEMORY:
                delay = facts.vector_to_scalar if earlier.writes & SCALAR else 0
            elif units[at] is Unit.SALU and unit is not Unit.SALU and earlier.writes & each.reads:
                delay = facts.scalar_result
            if delay > SLOT * after:
                return {"after": after, "delay": delay}
        return {}

    def _spill_latency(self, trip: Sequence[Step], waves: int) -> int:
        """It grows as the spills of all waves go from filling half of L2 to filling all of it."""
        spills = (step.instruction for step in trip if step.is_spill)
        words = {
            each.modifier("offset") + at
            for each in spills
            for at in range(0, mnemonics.access_bytes(each.name), 4)
        }
        facts = self.facts
        filled = len(words) * 4 * LANES * waves / facts.l2_share
        return round(np.interp(filled, (0.5, 1), (facts.l2_latency, facts.spill_latency)))
