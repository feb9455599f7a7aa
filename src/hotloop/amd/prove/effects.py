"""Accesses, barriers and opaque instructions: which of them must keep their order."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from enum import IntFlag, auto
from functools import cache
from typing import NamedTuple

from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Counter, Trait, Unit
from hotloop.amd.prove.unproved import Unproved, cited_old


class Space(IntFlag):
    NONE = 0
    GLOBAL = auto()
    LDS = auto()
    SCRATCH = auto()


class Kind(NamedTuple):
    """A barrier stands for what the other waves do on either side of it."""

    reads: Space = Space.NONE  # what something else may write
    publishes: Space = Space.NONE  # what it writes, for those that come after it
    overwrites: Space = Space.NONE  # and for those that come before it
    is_fence: bool = False  # it keeps its order with everything
    queue: Counter | None = None  # those of one queue reach memory in order
    may_release: bool = False  # but other work-groups may see it first, unless a wait comes before it


class Effect(NamedTuple):
    """Of the old trip."""

    instruction: Instruction
    kind: Kind


class Instance(NamedTuple):
    """One run of an effect. They sort as the old loop runs them."""

    trip: int
    position: int  # among the effects of a trip

    def later(self, trips: int) -> Instance:
        return Instance(self.trip + trips, self.position)


Matches = Mapping[int, Instance]  # by the index of an instruction, in the order of the code


class Sharing(NamedTuple):
    """Instructions go by their indices in the old code."""

    publishing: Container[int]  # the barriers that a load may not rise above
    guarding: Container[int]  # those that it may not sink below
    constant: Container[int]  # the loads that no store reaches
    has_bare_releases: bool  # a release is just a wait, with no instruction to write a cache back

    def kind(self, index: int, each: Instruction) -> Kind:
        if each.unit is Unit.BARRIER:
            shared = Space.LDS | Space.GLOBAL
            publishes, overwrites = (
                shared if index in s else Space.LDS for s in (self.publishing, self.guarding)
            )
            return Kind(shared, publishes, overwrites)
        traits = each.effects.traits
        if Trait.OPAQUE in traits or each.is_coherent or each.name.startswith(("flat_", "s_scratch_")):
            return Kind(is_fence=True)
        space = {Unit.LDS: Space.LDS, Unit.SCRATCH: Space.SCRATCH}.get(each.unit, Space.GLOBAL)
        reads = space if Trait.LOADS in traits and index not in self.constant else Space.NONE
        writes = Space.LDS if Trait.TO_LDS in traits else space if Trait.STORES in traits else Space.NONE
        queue = each.counters[0] if each.ends_in_order else None
        may_release = self.has_bare_releases and writes is Space.GLOBAL
        return Kind(reads, writes, writes, queue=queue, may_release=may_release)


@cache
def conflict(earlier: Kind, later: Kind) -> bool:
    """Whether the later one must stay after the earlier."""
    shared = earlier.publishes & (later.reads | later.overwrites) | earlier.reads & later.overwrites
    return bool(shared) or earlier.is_fence or later.is_fence


def require_order(effects: Sequence[Effect], run: Iterable[Instance]) -> None:
    latest: dict[Kind, Instance] = {}
    for instance in run:
        own = effects[instance.position]
        for kind, other in latest.items():
            if other > instance and conflict(own.kind, kind):
                passing = cited_old(effects[other.position].instruction)
                when = "" if other.trip == instance.trip else " of the trip before"
                raise Unproved(f"The new code puts {passing} ahead of {cited_old(own.instruction)}{when}.")
        latest[own.kind] = max(instance, latest.get(own.kind, instance))
