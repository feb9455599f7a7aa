"""Which accesses may be unfinished at each op, on any path, and what becomes of each flag.

For every pipe and every raised flag there is a set of the accesses that it does not yet know to be finished.
Sets are integers. They have one plane of bits for this trip, and one for earlier trips of each depth of loop.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import NamedTuple

from hotloop.ascend import hardware
from hotloop.ascend.hardware import Pipe
from hotloop.ascend.model import integers
from hotloop.ascend.model.events import Barrier, Block, Branch, Flag, FlagName, Kernel, Loop, Work, events
from hotloop.ascend.model.integers import Integer, Unknown
from hotloop.ascend.proof.masks import Masks
from hotloop.ascend.pto import Op, Region

_MOST_STATES = 64


class Trouble(StrEnum):
    NO_SET = "wait with no set"
    DOUBLE_SET = "double set"
    LEFT_RAISED = "flag left raised"
    DEADLOCK = "deadlock"
    EARLY_WAIT = "wait before its set"
    EARLY_SET = "early set"
    BAD_ID = "no such event id"
    SCALAR_BARRIER = "barrier on the scalar pipe"
    TOO_MANY_PATHS = "too many paths"


class Fault(NamedTuple):
    trouble: Trouble
    op: Op
    other: Op | None = None
    flag: FlagName | None = None


@dataclass(slots=True)
class _State:
    pipes: list[int]
    raised: dict[FlagName, int] = field(default_factory=dict)
    setters: dict[FlagName, Op] = field(default_factory=dict)
    owed: dict[FlagName, Flag] = field(default_factory=dict)  # waits that came before any set
    facts: dict[Branch, bool] = field(default_factory=dict)  # the arms that made the flags what they are
    blind: bool = False  # an unknown op may have changed the flags

    @property
    def flags(self) -> tuple[object, ...]:
        return frozenset(self.raised), frozenset(self.owed), self.blind

    def copy(self) -> _State:
        return _State(
            list(self.pipes),
            dict(self.raised),
            dict(self.setters),
            dict(self.owed),
            dict(self.facts),
            self.blind,
        )

    def absorb(self, other: _State) -> bool:
        """Of one with the same flags. Whether that added anything."""
        pipes = [a | b for a, b in zip(self.pipes, other.pipes, strict=True)]
        raised = {name: mask | other.raised[name] for name, mask in self.raised.items()}
        facts = {branch: arm for branch, arm in self.facts.items() if other.facts.get(branch) == arm}
        grew = (pipes, raised, facts) != (self.pipes, self.raised, self.facts)
        self.pipes, self.raised, self.facts = pipes, raised, facts
        return grew


class Flow:
    """One analysis of a kernel.

    `order` gives some regions another list of ops. `forced` takes one arm of a branch, or decides whether a
    loop runs. `trusting` lets an unknown op finish everything, so that what remains is certain. `fences` adds
    what the optimiser needs.
    """

    def __init__(
        self,
        kernel: Kernel,
        masks: Masks,
        *,
        order: Mapping[Region, Sequence[Op]] | None = None,
        forced: Mapping[Op, bool] | None = None,
        trusting: bool = False,
        fences: bool = False,
    ) -> None:
        self.pending: dict[Work, int] = {}  # at each op, the unfinished accesses that may conflict with it
        self.faults: dict[Fault, tuple[bool, dict[Op, bool]]] = {}  # whether it is certain, and its path
        self.fenced: dict[Work, int] = {}  # with `fences`: the unfinished ops, where it or they are a fence
        self.finished: dict[Op, int] = defaultdict(int)  # with `fences`: what each vector barrier waits for
        self._fences = fences
        self.doubts_paths = False  # the flags go wrong on a path that may be impossible
        self._kernel = kernel
        self._masks = masks
        self._order = order or {}
        self._forced = forced or {}
        self._trusting = trusting
        self._heads: dict[Loop, list[_State]] = defaultdict(list)
        self._exits: dict[Loop, list[_State]] = defaultdict(list)
        for state in self._block(kernel.body, [_State([0] * len(Pipe))]):
            for name, op in state.setters.items():
                self._fault(state, Fault(Trouble.LEFT_RAISED, op, flag=name))
            for name, wait in state.owed.items():
                self._fault(state, Fault(Trouble.NO_SET, wait.op, flag=name))

    def _block(self, block: Block, states: list[_State]) -> list[_State]:
        order = self._order.get(block.region)
        events = (
            block.events.values()
            if order is None
            else (block.events[op] for op in order if op in block.events)
        )
        for event in events:
            if isinstance(event, Flag):
                for state in states:
                    (self._set if event.sets else self._wait)(event, state)
            elif isinstance(event, Work):
                for state in states:
                    self._work(event, state)
            elif isinstance(event, Barrier):
                for state in states:
                    self._barrier(event, state)
            else:
                states = (
                    self._branch(event, states) if isinstance(event, Branch) else self._loop(event, states)
                )
                if len(states) > _MOST_STATES:
                    self.faults[Fault(Trouble.TOO_MANY_PATHS, event.op)] = False, {}
                    del states[_MOST_STATES:]
        return states

    def _work(self, work: Work, state: _State) -> None:
        if work.doubt:
            state.blind = True
            if self._trusting:
                state.pipes = [0] * len(Pipe)
                return
            state.raised = dict.fromkeys(state.raised, self._masks.everything)
        if hit := state.pipes[work.pipe] & self._masks.conflicts[work]:
            self.pending[work] = self.pending.get(work, 0) | hit
        if self._fences and (work.is_vector_fence or work.pipe is Pipe.V):
            others = self._masks.vector if work.is_vector_fence else self._masks.fences
            self.fenced[work] = self.fenced.get(work, 0) | state.pipes[Pipe.V] & others
        self._issue((1 << work.bits.stop) - (1 << work.bits.start), state)

    def _issue(self, bits: int, state: _State) -> None:
        state.pipes = [mask | bits for mask in state.pipes]
        for name in state.raised:
            state.raised[name] |= bits

    def _barrier(self, barrier: Barrier, state: _State) -> None:
        if barrier.pipe is None:
            for name, wait in state.owed.items():
                if name in self._masks.flags_set:
                    self._fault(state, Fault(Trouble.DEADLOCK, wait.op, barrier.op, name))
            state.pipes = [0] * len(Pipe)
        elif barrier.pipe is Pipe.S:
            self.faults[Fault(Trouble.SCALAR_BARRIER, barrier.op)] = True, {}
        else:
            others = self._masks.others[barrier.pipe]
            if self._fences and barrier.pipe is Pipe.V:
                self.finished[barrier.op] |= state.pipes[Pipe.V] & ~others
            state.pipes[barrier.pipe] &= others

    def _set(self, flag: Flag, state: _State) -> None:
        name = flag.name
        unfinished = state.pipes[name.source]
        if not 0 <= name.id < hardware.EVENT_IDS:
            self.faults[Fault(Trouble.BAD_ID, flag.op, flag=name)] = True, {}
        if wait := state.owed.pop(name, None):
            # The scalar pipe issues every op, and a source that knows of the wait has waited for it.
            is_stuck = name.destination is Pipe.S or not unfinished & self._masks.spread(1 << wait.bit)
            self._fault(
                state, Fault(Trouble.DEADLOCK if is_stuck else Trouble.EARLY_WAIT, wait.op, flag.op, name)
            )
            return
        if name in state.raised:
            self._fault(state, Fault(Trouble.DOUBLE_SET, flag.op, state.setters[name], name))
            return
        if unfinished & self._masks.waits.get(name, 0):
            self._fault(state, Fault(Trouble.EARLY_SET, flag.op, flag=name))
        state.raised[name], state.setters[name] = unfinished & self._masks.others[name.source], flag.op

    def _wait(self, flag: Flag, state: _State) -> None:
        name = flag.name
        if name in state.raised:
            del state.setters[name]
            state.pipes[name.destination] &= state.raised.pop(name)
        elif state.owed.setdefault(name, flag) is not flag:
            self._fault(state, Fault(Trouble.NO_SET, flag.op, flag=name))
        self._issue(1 << flag.bit, state)

    def _branch(self, branch: Branch, states: list[_State]) -> list[_State]:
        results = []
        for state in states:
            known = next(
                (arm for other, arm in state.facts.items() if other.condition == branch.condition), None
            )
            for arm, block in zip((True, False), branch.arms, strict=True):
                if known in (None, arm) and self._forced.get(branch.op, arm) == arm:
                    taken = state.copy()
                    taken.facts[branch] = arm
                    results += self._block(block, [taken])
        return _merge([], results)

    def _loop(self, loop: Loop, states: list[_State]) -> list[_State]:
        """What reaches a loop's head only grows, so each visit goes on from the last."""
        if not states:
            return []
        runs = self._forced.get(loop.op) if loop.may_skip and loop.copies else None
        exits = self._exits[loop] if loop.back_to is not None else []
        _merge(exits, [state.copy() for state in states if loop.may_skip and not runs])
        copy = 0
        while states and loop.copies and runs is not False:
            if copy == loop.back_to:
                states = [state.copy() for state in _merge(self._heads[loop], states)][:_MOST_STATES]
                if len(self._heads[loop]) > _MOST_STATES:
                    self.faults[Fault(Trouble.TOO_MANY_PATHS, loop.op)] = False, {}
                    break
                if not states:
                    break
            states = self._block(loop.copies[copy], states)
            if loop.exits[copy]:
                _merge(exits, [self._shifted(state, loop, back=False) for state in states])
            copy += 1
            if copy == len(loop.copies):
                if loop.back_to is None:
                    break
                copy, states = loop.back_to, [self._shifted(state, loop, back=True) for state in states]
        return [state.copy() for state in exits]

    def _shifted(self, state: _State, loop: Loop, *, back: bool) -> _State:
        """Going back makes this trip an earlier one. Leaving makes all trips part of the trip outside."""
        state = state.copy()
        if loop.back_to is not None:
            inside, shift = (1 << loop.bits.stop) - (1 << loop.bits.start), loop.depth * self._masks.size
            leaving = inside if back else inside << shift

            def moved(mask: int) -> int:
                part = mask & leaving
                return mask ^ part | (part << shift if back else part >> shift)

            state.pipes = list(map(moved, state.pipes))
            state.raised = {name: moved(mask) for name, mask in state.raised.items()}
            # A condition is decided anew, but an outcome that may not recur leaves the flags in doubt.
            changing = [branch for branch in state.facts if integers.depth(branch.condition) >= loop.depth]
            state.blind |= bool(changing) and back
            for branch in changing:
                del state.facts[branch]
        return state

    def _fault(self, state: _State, fault: Fault) -> None:
        is_doubtful = fault.trouble is not Trouble.EARLY_SET and any(map(self._is_related, state.facts))
        self.doubts_paths |= is_doubtful
        is_certain = not (state.blind or is_doubtful or fault.trouble is Trouble.EARLY_WAIT)
        if is_certain or fault not in self.faults:
            self.faults[fault] = is_certain, {branch.op: arm for branch, arm in state.facts.items()}

    def _is_related(self, branch: Branch) -> bool:
        """Whether a loop or another condition may decide it, so that not all of its paths can be taken."""
        return any(
            root.counts_trips or root in self._kernel.limits or len(self._conditions[root]) > 1
            for root in integers.roots(branch.condition)
        )

    @cached_property
    def _conditions(self) -> dict[Unknown, set[Integer]]:
        """Those that each unknown goes into."""
        found = defaultdict(set)
        for branch in (event for event in events(self._kernel.body) if isinstance(event, Branch)):
            for root in integers.roots(branch.condition):
                found[root].add(branch.condition)
        return found


def _merge(known: list[_State], states: Iterable[_State]) -> list[_State]:
    """Add states to those that are known, and give the ones that this changes."""
    changed = {}
    for state in states:
        flags = state.flags
        twin = next((other for other in known if other.flags == flags), None)
        if twin is None:
            known.append(twin := state)
        if twin is state or twin.absorb(state):
            changed[id(twin)] = twin
    return list(changed.values())
