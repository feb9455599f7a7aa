"""The proof for a whole program, loop by loop.

It leaves three things to `lint`: waits before a loaded register is used, wait states, and races in LDS.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from hotloop.amd.analysis import decided, masks, pointers, sharing
from hotloop.amd.code.kernel import Kernel
from hotloop.amd.code.program import Program
from hotloop.amd.code.rewrites import Rewrite
from hotloop.amd.isa import hazards, locations
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.processors import processor
from hotloop.amd.isa.registers import EXEC, VECTOR
from hotloop.amd.prove import completion, effects, encodings, forms, liveness, outside, resources, shapes
from hotloop.amd.prove.execution import Rules
from hotloop.amd.prove.outside import Code, Splice
from hotloop.amd.prove.unproved import Unproved, cited, cited_old
from hotloop.amd.prove.values import Induction

__all__ = ["Unproved", "require_same"]

# They make other instructions use registers that they do not name, or do nothing. Raw words may be any.
_INDIRECT = ("s_set_gpr_idx", "s_movrel", "s_setvskip", ".")


def require_same(
    old: Program, new: Program, rewrites: Mapping[str, Rewrite], distinct: Mapping[str, frozenset[int]]
) -> None:
    """Raises `Unproved` unless `new` does what `old` does. `rewrites` is only a hint of where to look."""
    if unknown := rewrites.keys() - {kernel.name for kernel in old.kernels}:
        raise Unproved(f"There is no kernel {min(unknown)}.")
    if rewrites and old.cpu not in hazards.CPUS:
        raise Unproved(f"The instructions of {old.cpu} are not known well enough.")
    outside.require_same_functions(old, new, rewrites.keys())
    for before, after in zip(old.kernels, new.kernels, strict=True):
        name = before.name
        resources.require_same_launch(before, after, may_grow=name in rewrites)
        if name in rewrites:
            proof = _Proof(old, new, before, distinct.get(name, frozenset()))
            for splice in outside.splices(proof.old, proof.new, rewrites[name].loops):
                proof.require_same_loop(splice)
            resources.require_room(before, after, new.functions[name], processor(old.cpu))


class _Proof:
    """Of one kernel."""

    def __init__(self, old: Program, new: Program, kernel: Kernel, distinct: frozenset[int]) -> None:
        function, cpu = old.functions[kernel.name], processor(old.cpu)
        self.old = Code(old, function, decided.pruned(old, function))
        self.new = Code(new, new.functions[kernel.name])
        code, blocks = function.instructions, self.old.blocks
        if lost := blocks.unfollowed or self.new.blocks.unfollowed:
            raise Unproved(f"It is not known where {cited(lost)} leads.")
        if indirect := next((each for each in code if each.name.startswith(_INDIRECT)), None):
            raise Unproved(f"It is not known which registers are used after {cited_old(indirect)}.")
        if poll := sharing.polling(function, blocks):
            raise Unproved(
                f"Waves may wait for each other at {cited_old(poll)}, so any access may be a signal."
            )
        self._evaluate = new.evaluate
        self._has_slots = (
            cpu.scratch_instructions and not kernel.dynamic_stack and locations.has_only_slots(code)
        )
        self._pinned = _pinned(code)
        self._owned = liveness.owned(kernel, cpu) | function.named
        self._unmasked = {index for index, mask in masks.masks(function, blocks).items() if mask.has_all}
        constant = pointers.constant_loads(function, blocks, kernel, distinct)
        has_bare_releases = old.cpu == "gfx90a" or bool(kernel.descriptor["tg_split"])
        self._sharing = effects.Sharing(
            *sharing.fencing_barriers(function, blocks), constant, has_bare_releases
        )

    def require_same_loop(self, splice: Splice) -> None:
        trip, stages = shapes.old_trip(self.old, splice), shapes.new_stages(self.new, splice)
        old = dict(shapes.steps(trip.stretch))
        new = [each for _, each in shapes.steps(stages.entry, stages.body, stages.tail)]
        function, blocks = self.old.function, self.old.blocks
        last = max(block for block in blocks.ranges if block <= trip.exit.at)
        inside = masks.masks(function, blocks, splice.at, ends=[last])
        if widening := next((i for i in old if not inside[i + 1].has_no_more), None):
            raise Unproved(f"After {cited_old(old[widening])}, lanes may run that did not start the trip.")
        is_divergent = not inside[trip.exit.at].has_all
        if is_divergent and stages.shortcut:
            raise Unproved(f"Lanes leave at {cited(stages.exit.branch)}, so the loop may not be rotated.")
        crossing = next(filter(masks.crosses_lanes, (*new, *old.values())), None)
        if crossing and (is_divergent or splice.at not in self._unmasked):
            raise Unproved(f"{cited(crossing)} crosses lanes in a loop that may have some masked.")
        encodings.require_encodable(old.values(), new)
        forms.require_legal(old.values(), new)

        # The new code changes only the lanes that enter the loop, so a write to all of those ends a value.
        covering = {index for index, mask in masks.masks(function, blocks, splice.at).items() if mask.has_all}
        live = liveness.live_before(
            self.old, splice.out, covering | self._unmasked, self._owned, self._has_slots
        )
        rules = Rules(self._has_slots, self._pinned, frozenset(i for i in old if inside[i + 1].has_all))
        matching = Induction(trip, stages, rules, self._sharing).prove(live, is_divergent)

        # No effect moves by more than a trip, so two trips show every pair that has changed places.
        run = [*matching.entry.values(), *matching.body.values()]
        effects.require_order(matching.effects, [*run, *(each.later(1) for each in matching.tail.values())])
        completion.require_drained(stages, matching, self._evaluate)
        completion.require_ended(trip, stages, matching, self._evaluate)


def _pinned(code: Sequence[Instruction]) -> int:
    """The registers that scalars are spilled to. LLVM moves these with every lane turned on."""
    spilled = moved = 0
    is_whole = False
    for each in code:
        is_whole = "-1" in each.operands if each.writes & EXEC.bits else is_whole
        spilled |= each.writes if each.name == "v_writelane_b32" else 0
        moved |= each.writes & VECTOR if is_whole else 0
    return spilled and spilled | moved
