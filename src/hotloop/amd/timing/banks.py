"""The cycles for which LDS serves an instruction, with the bank conflicts among its lanes."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from hotloop.amd.isa import mnemonics
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Trait
from hotloop.amd.isa.registers import LANES
from hotloop.amd.timing.facts import Facts, Phases
from hotloop.amd.timing.stand_ins import Touch
from hotloop.base.arrays import Array

_LDS_ADDRESS = 0x3FFFF


class Service(NamedTuple):
    cycles: int
    least: int  # with no conflict


class Banks:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._seen: dict[tuple[object, ...], tuple[float, Touch]] = {}  # which keeps the touch's id its own

    def service(self, each: Instruction, touch: Touch | None) -> Service:
        """Without a `touch`, or where the distances between lanes are guessed, no conflict is assumed."""
        traits, words = each.effects.traits, words_of(each)
        phases = (self._facts.lds_writes if Trait.STORES in traits else self._facts.lds_reads)[words]
        count = len(_lanes(phases))
        accesses = len(mnemonics.lds_spans(each.name, each.modifier))
        least = count * max(accesses, 1)
        if not touch or touch.is_guessed or not accesses or "addtid" in each.name:
            return Service(least, least)
        # An offset turns all lanes by the same number of banks, so it changes no conflict.
        key = phases, words, Trait.ATOMIC in traits, id(touch)
        if key not in self._seen:
            self._seen[key] = _ways(touch, phases, words, broadcasts=Trait.ATOMIC not in traits), touch
        return Service(round(least * self._seen[key][0]), least)


def words_of(each: Instruction) -> int:
    """For each lane and address."""
    return min(-(-mnemonics.access_bytes(each.name) // 4), 4)


def _ways(touch: Touch, phases: Phases, words: int, *, broadcasts: bool) -> float:
    """The turns that a phase takes, as a mean over the phases of the waves that take part.

    A bank serves one word in a turn. Lanes that want the same word share a turn, unless each must update it.
    """
    if not (waves := touch.active.any(axis=1)).any():
        return 1
    lanes = _lanes(phases)
    first = (touch.addresses[waves] & _LDS_ADDRESS) >> 2
    wanted = np.where(touch.active[waves][:, lanes, None], first[:, lanes, None] + np.arange(words), -1)
    wanted = np.sort(wanted.reshape(-1, lanes.shape[1] * words))
    counts = wanted >= 0
    if broadcasts:
        counts[:, 1:] &= wanted[:, 1:] != wanted[:, :-1]
    places = np.arange(len(wanted))[:, None] * phases.banks + wanted % phases.banks
    turns = np.bincount(places[counts], minlength=len(wanted) * phases.banks).reshape(len(wanted), -1)
    return float(turns.max(axis=1).clip(1).mean())


@cache
def _lanes(phases: Phases) -> Array:
    """Those of each phase."""
    first = [0]
    for step in phases.steps:
        first += [lane ^ step for lane in first]
    return np.array(sorted({tuple(sorted(lane ^ other for other in first)) for lane in range(LANES)}))
