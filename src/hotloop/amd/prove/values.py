"""The new code computes what the old loop does, for any number of trips.

The proof is an induction. Write S for any state at the start of an old trip, T(S) for the state after it, and
E(S) for what the new entry code makes of S. The claim is that before each run of the new body, some set of
locations holds what E would make of the old state. That is so at first. It stays so if, in those locations,
body(E(S)) = E(T(S)) when nothing is known of the others. The set starts as all locations, and sheds those
that fail. Then the tail must make T(S) of what is left, wherever that is live.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.registers import SCALAR, members
from hotloop.amd.prove.effects import Effect, Instance, Matches, Sharing, conflict
from hotloop.amd.prove.execution import Machine, Rules, State, lanes_of, tested
from hotloop.amd.prove.shapes import Exit, Stages, Stretch, Trip
from hotloop.amd.prove.terms import Key
from hotloop.amd.prove.unproved import Unproved, cited, cited_old, location_name


class Matching(NamedTuple):
    """The old effect that each instruction performs. Trips count from the earliest that a stretch serves."""

    effects: Sequence[Effect]
    old: Matches
    entry: Matches
    body: Matches
    tail: Matches


class Induction:
    def __init__(self, trip: Trip, stages: Stages, rules: Rules, sharing: Sharing) -> None:
        self._trip, self._stages, self._sharing = trip, stages, sharing
        self._machine = Machine(rules)
        self._effects: list[Effect] = []
        self._old: dict[int, Instance] = {}
        self._keys: dict[Instance, Key] = {}
        self._twins: list[int] = []  # for each effect, the first of its trip that is sure to give the same
        self._last: dict[Key, int] = {}

    def prove(self, live: int, is_divergent: bool) -> Matching:
        """Each trip of a divergent loop is the last for some lanes."""
        stages, start = self._stages, self._machine.start
        after = self._run_old(0, start)
        first = [*self._keys]
        if stages.shortcut:
            deciding = self._run_old(1, after)
            entered, entry = self._run_new(stages.entry, start, first)
            self._require_exit(stages.shortcut, entered, after)
            early = {*entry.values()}
            late = [instance for instance in first if instance not in early]
            due = [*late, *(instance.later(1) for instance in sorted(early))]
        else:
            entered, entry = self._run_new(stages.entry, start, ())
            deciding, due, late = after, first, []
        expected = self._machine.run(
            stages.entry, after, lanes_of(after), lambda n, *_: self._result(entry[n].later(1)), is_old=False
        )
        invariant, looped, body = self._invariant(entered, expected, due)
        self._require_all(due, body, "body")
        self._require_exit(stages.exit, looped, deciding)
        if is_divergent:
            self._require_values(live & ~SCALAR, looped, after, "for the lanes that leave at")
        left, tail = self._run_new(stages.tail, invariant if stages.shortcut else looped, late)
        self._require_all(late, tail, "last trip")
        self._require_values(live, left, after, "after the loop that ends with")
        return Matching(self._effects, self._old, entry, body, tail)

    def _invariant(
        self, entered: State, expected: State, due: Sequence[Instance]
    ) -> tuple[State, State, Matches]:
        """What holds before every run of the body, what the body makes of that, and its effects."""
        terms, state, kept = self._machine.terms, [*entered], {*range(len(entered))}
        branch = cited(self._stages.exit.branch)
        while True:
            looped, matches = self._run_new(self._stages.body, state, due)
            if not (lost := {location for location in kept if looped[location] != expected[location]}):
                return state, looped, matches
            kept -= lost
            for location in lost:
                doubt = f"At {branch}, {location_name(location)} does not hold what the next trip needs."
                state[location] = terms.fresh(doubt=terms.doubt([looped[location]]) or doubt)

    def _run_old(self, trip: int, state: State) -> State:
        def perform(index: int, each: Instruction, key: Key) -> Key:
            if not trip:
                self._add_effect(index, each, key)
            instance = self._old[index].later(trip)
            self._keys[instance] = key
            return self._result(instance)

        return self._machine.run(self._trip.stretch, state, lanes_of(state), perform, is_old=True)

    def _add_effect(self, index: int, each: Instruction, key: Key) -> None:
        """A load that may rise to a like one may pass it too, and nothing would tell which is which."""
        position, kind = len(self._effects), self._sharing.kind(index, each)
        like = self._last.get(key, position)
        is_twin = like < position and not any(conflict(other.kind, kind) for other in self._effects[like:])
        self._twins.append(self._twins[like] if is_twin else position)
        self._effects.append(Effect(each, kind))
        self._old[index], self._last[key] = Instance(0, position), position

    def _result(self, instance: Instance) -> Key:
        return (f"effect {self._twins[instance.position]} of trip {instance.trip}",)

    def _run_new(self, stretch: Stretch, state: State, due: Iterable[Instance]) -> tuple[State, Matches]:
        """Each effect is taken for the first that is due and has the same operands and guard."""
        waiting, matches = defaultdict[Key, deque[Instance]](deque), {}
        for instance in due:
            waiting[self._keys[instance]].append(instance)

        def perform(index: int, each: Instruction, key: Key) -> Key:
            if not waiting[key]:
                doubt = self._machine.terms.doubt(key)
                raise Unproved(doubt or f"{cited(each)} matches nothing that the old loop has still to do.")
            matches[index] = waiting[key].popleft()
            return self._result(matches[index])

        whole = lanes_of(self._machine.start)
        return self._machine.run(stretch, state, whole, perform, is_old=False), matches

    def _require_all(self, due: Iterable[Instance], matches: Matches, part: str) -> None:
        if missing := {*due} - {*matches.values()}:
            raise Unproved(
                f"The new {part} lacks {cited_old(self._effects[min(missing).position].instruction)}."
            )

    def _require_exit(self, new: Exit, state: State, old_state: State) -> None:
        old, test = self._trip.exit, tested(new.branch, state)
        if (test, new.leaves_on_zero) != (tested(old.branch, old_state), old.leaves_on_zero):
            doubt = self._machine.terms.doubt(test)
            raise Unproved(doubt or f"{cited(new.branch)} does not leave when {cited_old(old.branch)} does.")

    def _require_values(self, live: int, state: State, old_state: State, when: str) -> None:
        for location in members(live):
            if state[location] != old_state[location]:
                doubt, branch = self._machine.terms.doubt([state[location]]), cited(self._stages.exit.branch)
                raise Unproved(doubt or f"The value of {location_name(location)} is wrong {when} {branch}.")
