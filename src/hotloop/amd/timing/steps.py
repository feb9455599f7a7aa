"""The instructions along a path through a kernel, each with what the trial run shows of its addresses."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from hotloop.amd.analysis.routes import Routes
from hotloop.amd.isa import operands
from hotloop.amd.isa.addresses import address_registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import VECTOR_MEMORY, Flow, Trait, Unit
from hotloop.amd.isa.registers import VECTOR
from hotloop.amd.timing import lines
from hotloop.amd.timing.banks import Banks
from hotloop.amd.timing.costs import Step
from hotloop.amd.timing.facts import Facts
from hotloop.amd.timing.trial import Trial


class Steps:
    def __init__(self, routes: Routes, trial: Trial, facts: Facts, groups: int) -> None:
        """The `groups` that share a compute unit also share its cache, and each has data of its own."""
        self._routes, self._trial, self._facts, self._room = routes, trial, facts, facts.l1_lines // groups
        self._banks = Banks(facts)

    def along(self, path: Sequence[int], *, is_cycle: bool) -> list[Step]:
        steps: list[Step] = []
        accesses = {}
        for number, following in zip(path, [*path[1:], path[0] if is_cycle else None], strict=True):
            block = self._routes.blocks[number]
            for each in block.code:
                is_taken = each.opcode.flow is not Flow.BRANCH or block.successors[0] == following
                step = Step(each, each.source and str(each.source), is_taken)
                touches = self._trial.touches.get((number, each.address), []) if each.counters else []
                if each.unit is Unit.LDS:
                    touch = touches[-1] if touches else None
                    is_guessed = bool(touch and touch.is_guessed and each.effects.traits & Trait.ATOMIC)
                    step = step._replace(service=self._banks.service(each, touch), is_guessed=is_guessed)
                elif each.counters and each.effects.traits & Trait.ATOMIC:
                    if each.unit is Unit.SCRATCH:
                        step = step._replace(
                            traffic=lines.assumed(each, self._facts),
                            is_spill=True,
                            is_array=self._is_array(each),
                        )
                    else:
                        accesses[len(steps)] = each, touches
                elif Trait.LANE_ACCESS in each.opcode.traits:
                    step = step._replace(is_sgpr_spill=self._is_sgpr_spill(each))
                steps.append(step)
        for is_vector in (False, True):  # each has a cache of its own
            own = {
                n: access for n, access in accesses.items() if (access[0].unit in VECTOR_MEMORY) == is_vector
            }
            for index, traffic in zip(
                own, lines.traffic([*own.values()], self._facts, self._room), strict=True
            ):
                steps[index] = steps[index]._replace(traffic=traffic)
        for index in reversed(range(len(steps) - 1)):  # spills, copies and waits serve what follows them
            if not steps[index].source and steps[index + 1].source:
                steps[index] = steps[index]._replace(source=steps[index + 1].source)
        return steps

    def _is_array(self, each: Instruction) -> bool:
        """A spill has a constant place, and a kernel that calls nothing counts all of its spills."""
        has_none = self._routes.kernel.metadata.get(".vgpr_spill_count") == 0 and not self._calls
        return has_none or bool(address_registers(each) & VECTOR)

    @cached_property
    def _calls(self) -> bool:
        return any(block.code and block.code[-1].opcode.flow is Flow.CALL for block in self._routes.blocks)

    def _is_sgpr_spill(self, each: Instruction) -> bool:
        """LLVM keeps a spilled SGPR in a fixed lane of a VGPR."""
        if len(each.operands) < 3 or operands.integer(each.operands[2]) is None:
            return False
        return each.name == "v_writelane_b32" or bool(each.reads & self._written_by_lane)

    @cached_property
    def _written_by_lane(self) -> int:
        code = (each for block in self._routes.blocks for each in block.code)
        return sum({each.writes for each in code if each.mnemonic == "v_writelane_b32"})
