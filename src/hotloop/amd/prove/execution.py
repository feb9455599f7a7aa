"""Symbolic execution of a stretch.

A term stands for a word in the lanes that are active when the trip starts. Under a narrower EXEC, a vector
result is blended with what its place held. Where ways join, a word that differs between them becomes a choice
by their guards, which are terms for the conditions under which each way is taken.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from hotloop.amd.analysis import masks
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.locations import SLOTS
from hotloop.amd.isa.opcodes import Trait
from hotloop.amd.isa.registers import EXEC, SCALARS, members
from hotloop.amd.prove import forms
from hotloop.amd.prove.shapes import IDLE, Stretch
from hotloop.amd.prove.terms import Key, Lanes, Terms
from hotloop.amd.prove.unproved import Unproved, cited

State = list[int]  # the term in each location
Perform = Callable[[int, Instruction, Key], Key]  # takes an effect with its index, and names its result
_LOCATIONS = SLOTS.first + SLOTS.size
_EXEC = EXEC.bits


class Rules(NamedTuple):
    """What is known of the old program."""

    has_slots: bool
    pinned: int  # the registers with spilled scalars, which may lie in lanes that no move copies
    restoring: frozenset[int]  # after these instructions, EXEC is what it was when the trip started


def lanes_of(state: State) -> Lanes:
    return state[EXEC.first], state[EXEC.first + 1]


def tested(branch: Instruction, state: State) -> Key:
    return tuple(state[location] for location in members(branch.reads))


class Machine:
    """It must run the old code before the new, which may set EXEC only to what the old did."""

    def __init__(self, rules: Rules) -> None:
        self.terms = Terms()
        first = self.terms.fresh(_LOCATIONS)
        self.start: State = [*range(first, first + _LOCATIONS)]
        self._rules = rules
        self._always = self.terms.fresh()
        self._masks: dict[tuple[int, Lanes], Lanes] = {}  # by guard and by how it was computed

    def run(self, stretch: Stretch, state: State, whole: Lanes, perform: Perform, *, is_old: bool) -> State:
        """`whole` is EXEC at the start of the trip."""
        arriving: list[list[tuple[int, State]]] = [[] for _ in stretch]
        arriving[0].append((self._always, state))
        for piece, ways in zip(stretch, arriving, strict=True):
            # Where waits stand between two joins makes no difference to values.
            if not (piece.is_certain or piece.branch or any(e.unit not in IDLE for _, e in piece.steps)):
                arriving[piece.ways[0]] += ways
                continue
            guard, state = self._joined(sorted(ways))
            guard = self._always if piece.is_certain else guard
            ways.clear()
            for index, each in piece.steps:
                if each.unit not in IDLE:
                    lanes = lanes_of(state)
                    self._step(index, each, state, guard, lanes != whole, perform, is_old)
                    if each.writes & _EXEC:
                        self._set_lanes(index, each, state, guard, lanes, whole if is_old else None)
            if piece.branch:
                for to, outcome in zip(piece.ways, ("zero", "not zero"), strict=True):
                    arriving[to].append(
                        (self.terms.of((outcome, guard, *tested(piece.branch, state))), state)
                    )
            elif piece.ways:
                arriving[piece.ways[0]].append((guard, state))
        return state

    def _joined(self, ways: Sequence[tuple[int, State]]) -> tuple[int, State]:
        guards, states = zip(*ways, strict=True)
        if len(ways) == 1:
            return guards[0], [*states[0]]
        state = [self.terms.choice(guards, words) for words in zip(*states, strict=True)]
        return self.terms.of(("any", *guards)), state

    def _step(
        self,
        index: int,
        each: Instruction,
        state: State,
        guard: int,
        is_masked: bool,
        perform: Perform,
        is_old: bool,
    ) -> None:
        terms, form, lanes = self.terms, forms.form(each, self._rules.has_slots), lanes_of(state)
        words: Sequence[int] = [state[location] for location in form.reads]
        if is_masked and not form.crosses_lanes:
            words = [terms.within(lanes, word) for word in words]
        if not form.is_copy:
            key: Key = (form.pattern, *words)
            if form.crosses_lanes and Trait.LANE_ACCESS in each.opcode.traits:
                key = (*key, hex(each.reads & self._rules.pinned))
            if form.has_effect:
                first = terms.of(perform(index, each, (*key, guard)), len(form.writes))
            else:
                first = terms.of(key, len(form.writes), None if is_old else each)
            words = range(first, first + len(form.writes))
        how = f"blend by {form.pattern}" if form.crosses_lanes else "blend"
        for location, word in zip(form.writes, words, strict=True):
            is_blended = is_masked and location >= SCALARS
            state[location] = terms.blend(how, lanes, word, state[location]) if is_blended else word

    def _set_lanes(
        self, index: int, each: Instruction, state: State, guard: int, before: Lanes, whole: Lanes | None
    ) -> None:
        """After a write of EXEC. `whole` is given for the old code."""
        lanes = lanes_of(state)
        if whole and index in self._rules.restoring:
            self._masks[guard, lanes] = whole
        elif whole:
            self._masks.setdefault((guard, lanes), lanes)
            if masks.narrows(each):
                self.terms.note_narrowed(lanes, before)
        elif (guard, lanes) not in self._masks:
            raise Unproved(f"{cited(each)} sets EXEC to a mask that the old loop does not use there.")
        state[EXEC.first : EXEC.first + EXEC.size] = self._masks[guard, lanes]
