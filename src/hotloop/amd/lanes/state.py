"""The registers of some waves that are at the same instruction, and what remains known where paths meet."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hotloop.amd.isa.registers import EXEC, LANES, SCALARS
from hotloop.amd.lanes.masks import Masks, excludes, implies
from hotloop.amd.lanes.value import LANE, Value, chosen, fingerprint, known, opaque, upwards, where
from hotloop.base.arrays import Array

_HALVES = EXEC.first, EXEC.first + 1
_BIT, _ONE = Value(LANE % 32), known(1)


def flags_of(low: Value, high: Value) -> Value:
    """A mask in two SGPRs, as 0 or 1 in each lane."""
    return where(LANE < 32, low, high) >> _BIT & _ONE


class Mask:
    """A value of EXEC."""

    def __init__(self, halves: Sequence[Value], masks: Masks) -> None:
        self.halves = halves
        self.formulas = tuple(map(masks.formula, halves))
        self.is_full = self.formulas == (True, True)

    @cached_property
    def flags(self) -> Value:
        return flags_of(*self.halves)

    def is_within(self, other: Mask) -> bool:
        return all(map(implies, self.formulas, other.formulas))

    def excludes(self, other: Mask) -> bool:
        return all(map(excludes, self.formulas, other.formulas))


class Masked(NamedTuple):
    """A VGPR that was last written in only some lanes."""

    mask: Mask
    value: Value
    otherwise: Masked | Value


class Registers:
    """By their numbers in `isa/registers.py`. One that is left out may hold anything."""

    def __init__(self, masks: Masks, waves: Array, held: dict[int, Masked | Value]) -> None:
        self.masks, self.waves, self.held = masks, waves, held  # `waves` has each one's number

    @cached_property
    def exec(self) -> Mask:
        return Mask([self.whole(half, None) for half in _HALVES], self.masks)

    def only(self, live: int) -> Registers:
        return Registers(self.masks, self.waves, {n: each for n, each in self.held.items() if live >> n & 1})

    def forget(self, numbers: int) -> None:
        self.held = self.only(~numbers).held

    def read(self, number: int, when: Hashable) -> Value:
        """Right for the active lanes. `when` tells this read from others of a register that is left out."""
        held = self.held.get(number) or self.anything(number, when)
        return held.value if isinstance(held, Masked) and self.exec.is_within(held.mask) else _whole(held)

    def whole(self, number: int, when: Hashable) -> Value:
        return _whole(self.held.get(number) or self.anything(number, when))

    def write(self, number: int, value: Value, when: Hashable) -> None:
        """To the active lanes."""
        if number < SCALARS or self.exec.is_full:
            self.held[number] = value
            if number in _HALVES:
                vars(self).pop("exec", None)
            return
        old = self.held.get(number) or self.anything(number, when)
        while isinstance(old, Masked) and old.mask.is_within(self.exec):
            old = old.otherwise
        is_nested = isinstance(old, Masked) and self.exec.is_within(old.mask)
        self.held[number] = Masked(self.exec, value, old if is_nested else _whole(old))

    def anything(self, number: int, when: Hashable) -> Value:
        """No two lanes of it are known to be alike."""
        return opaque((number, when), self.waves if number < SCALARS else self.waves * LANES + LANE)

    def merged(self, other: Registers, theirs: Array) -> Registers:
        """With the values of `other` for the waves that `theirs` flags."""
        both = Registers(self.masks, self.waves, {})
        for number in sorted(self.held.keys() | other.held.keys()):  # EXEC comes before the VGPRs
            mine, its = self.held.get(number), other.held.get(number)
            if mine and its and _is_same(mine, its):
                both.held[number] = mine
                continue
            whole = where(theirs, other.whole(number, "merged"), self.whole(number, "merged"))
            both.held[number] = whole
            if isinstance(mine, Masked) or isinstance(its, Masked):
                active = where(theirs, other.read(number, "merged"), self.read(number, "merged"))
                both.write(number, active, "merged")
        return both


def _whole(held: Masked | Value) -> Value:
    return chosen(held.mask.flags, held.value, _whole(held.otherwise)) if isinstance(held, Masked) else held


def _is_same(a: Masked | Value, b: Masked | Value) -> bool:
    if isinstance(a, Masked) and isinstance(b, Masked):
        return a is b or (
            a.mask.formulas == b.mask.formulas
            and a.value.equals(b.value)
            and _is_same(a.otherwise, b.otherwise)
        )
    return isinstance(a, Value) and isinstance(b, Value) and a.equals(b)


def joined(
    olds: tuple[Registers, ...], news: tuple[Registers, ...], place: Hashable, *, by_wave: bool
) -> tuple[Registers, ...]:
    """What holds on both of two paths to a place, for each group of waves. It is `olds` if that still holds.

    `by_wave` is for where each wave may have come by another path.
    """
    results = [Registers(old.masks, old.waves, {}) for old in olds]
    changes: dict[tuple[int, int, bool], tuple[Value, Value]] = {}  # by group, register, and whether masked
    for group, (old, new, result) in enumerate(zip(olds, news, results, strict=True)):
        for half in _HALVES:
            result.held[half] = _joined_exec(old, new, half, (place, group))
        for number in sorted(old.held.keys() & new.held.keys() - {*_HALVES}):
            a, b = old.held[number], new.held[number]
            # A mask that is named after this place is now the one of the next trip.
            is_stale = isinstance(a, Masked) and a.mask.formulas == result.exec.formulas != new.exec.formulas
            if _is_same(a, b) and not is_stale:
                result.held[number] = a
                continue
            changes[group, number, False] = _whole(a), _whole(b)
            if not result.exec.is_full and (isinstance(a, Masked) or isinstance(b, Masked)):
                changes[group, number, True] = old.read(number, None), new.read(number, None)
    for (group, number, is_masked), value in _generalised(changes, place, olds[0].waves, by_wave).items():
        held = results[group].held
        held[number] = Masked(results[group].exec, value, held[number]) if is_masked else value
    is_unchanged = all(
        old.held.keys() == result.held.keys() and all(_is_same(old.held[n], result.held[n]) for n in old.held)
        for old, result in zip(olds, results, strict=True)
    )
    return olds if is_unchanged else tuple(results)


def _joined_exec(old: Registers, new: Registers, half: int, place: Hashable) -> Value:
    """Some of the lanes of the wider mask, so that what was written under that one stays known."""
    a, b = old.whole(half, None), new.whole(half, None)
    if a.equals(b):
        return a
    some, masks = old.anything(half, place), old.masks
    return masks.both(some, a) if implies(masks.formula(b), masks.formula(a)) else some


def _generalised(
    changes: dict[tuple[int, int, bool], tuple[Value, Value]], place: Hashable, waves: Array, by_wave: bool
) -> dict[tuple[int, int, bool], Value]:
    """Lanes that change alike get one new symbol and keep their numbers, whichever registers they are in.

    The symbol is named by the first of them and by how many they are. That gives the same name on each trip
    round a loop, until they stop changing alike.
    """
    if not changes:
        return {}
    kinds, positions = [], []
    for (group, number, is_masked), (old, new) in changes.items():
        lanes = waves if number < SCALARS else waves * LANES + LANE
        kind = fingerprint("change", old.symbol, new.symbol, new.number - old.number, waves * by_wave)
        kinds.append(np.broadcast_to(kind, lanes.shape).ravel())
        positions.append(np.broadcast_to(fingerprint((group, number, is_masked), lanes), lanes.shape).ravel())
    _, first, kind_of, counts = np.unique(np.concatenate(kinds), True, True, True)
    symbols = fingerprint(place, np.concatenate(positions)[first], counts.astype(np.uint64))[0, kind_of]
    values = {}
    pieces = np.split(symbols, np.cumsum([len(each) for each in kinds])[:-1])
    for (key, (old, new)), symbol in zip(changes.items(), pieces, strict=True):
        moved = (new - Value(old.number)).possible
        # A symbol that grows would otherwise take a trip for each bit.
        spread = np.where(
            (old.spread != 0) & (moved & ~old.spread != 0), upwards(old.spread | moved), old.spread | moved
        )
        general = Value(old.number, symbol.reshape(len(waves), -1), spread)
        values[key] = where((old.identity == new.identity) & (old.spread == new.spread), old, general)
    return values
