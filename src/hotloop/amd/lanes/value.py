"""What a register holds in each lane of each wave.

A lane holds a known number plus a symbol, which stands for something that is not known, such as an argument.
A symbol is a 64-bit hash of how it was computed, so lanes with the same symbol differ by just their numbers.
Sums and products of symbols are those of their hashes, which makes `(x + 1) * 4` equal to `4 * x + 4`. For
each symbol it is also known which of its bits can be set.
"""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

import numpy as np

from hotloop.amd.isa.registers import LANES
from hotloop.base.arrays import Array

LANE = np.arange(LANES, dtype=np.uint32)[None, :]
_NO_SYMBOL, _NO_BITS = np.zeros((1, 1), np.uint64), np.zeros((1, 1), np.uint32)
_ALL_BITS = ~_NO_BITS
_MIXER, _HALF, _ODD = (np.array([[each]], np.uint64) for each in (0x9E3779B97F4A7C15, 31, 1))


class Value:
    """Its arrays go by wave and lane. An axis has one element where all are alike."""

    def __init__(self, number: Array, symbol: Array = _NO_SYMBOL, spread: Array = _NO_BITS) -> None:
        self.number, self.symbol, self.spread = number, _NO_SYMBOL, _NO_BITS
        if spread is not _NO_BITS:
            is_symbolic = (spread != 0) & (symbol != 0)
            if is_symbolic.all():
                self.symbol, self.spread = symbol, spread
            elif is_symbolic.any():
                self.symbol, self.spread = symbol * is_symbolic, spread * is_symbolic

    @property
    def is_known(self) -> bool:
        return self.spread is _NO_BITS

    @cached_property
    def identity(self) -> Array:
        """Lanes that have the same hold the same."""
        return np.asarray(self.symbol * _MIXER + self.number)

    @cached_property
    def unknown(self) -> Array:
        """The bits that may be either."""
        return self.spread if self.is_known else (self.spread + self.number) ^ self.number | self.spread

    @cached_property
    def ones(self) -> Array:
        """The bits that are set for certain."""
        return self.number if self.is_known else self.number & ~self.unknown

    @cached_property
    def possible(self) -> Array:
        return np.asarray(self.ones | self.unknown)

    def equals(self, other: Value) -> bool:
        return self is other or bool(
            ((self.identity == other.identity) & (self.spread == other.spread)).all()
        )

    def of_lanes(self, lanes: Array) -> Value:
        """Each wave's value in one of its lanes."""

        def taken(array: Array) -> Array:
            rows = np.broadcast_to(array, (len(lanes), LANES))
            return np.take_along_axis(rows, lanes, axis=1)

        lanes = np.broadcast_to(lanes, np.broadcast_shapes(lanes.shape, (len(self.identity), 1)))
        return Value(taken(self.number), taken(self.symbol), taken(self.spread))

    def __add__(self, other: Value) -> Value:
        if self.is_known or other.is_known:
            base = other if self.is_known else self
            return Value(self.number + other.number, base.symbol, base.spread)
        spread = self.spread + other.spread | self.spread | other.spread
        return Value(self.number + other.number, self.symbol + other.symbol, spread)

    def __sub__(self, other: Value) -> Value:
        return self + Value(-other.number, -other.symbol, upwards(other.spread))

    def __mul__(self, other: Value) -> Value:
        symbol = self.symbol * (other.symbol + other.number) + other.symbol * self.number
        spread = (
            _product_bits(self.spread, other.number)
            | _product_bits(other.spread, self.number)
            | _product_bits(self.spread, other.spread)
        )
        is_sum = (self.spread != 0) & (other.spread != 0)
        return Value(self.number * other.number, symbol, np.where(is_sum, upwards(spread), spread))

    def __lshift__(self, amount: Value) -> Value:
        if not amount.is_known:
            return opaque("<<", self.identity, amount.identity)
        by = amount.number & 31
        return Value(self.number << by, self.symbol << by, self.spread << by)

    def __rshift__(self, amount: Value) -> Value:
        if not amount.is_known:
            return opaque(">>", self.identity, amount.identity)
        by = amount.number & 31
        return Value(self.ones >> by, fingerprint(">>", self.identity, by), self.unknown >> by)

    def __invert__(self) -> Value:
        return Value(~self.possible, fingerprint("~", self.identity), self.unknown)

    def __and__(self, other: Value) -> Value:
        for kept, mask in ((self, other), (other, self)):
            if not (kept.possible & ~mask.ones).any():
                return kept
        ones = self.ones & other.ones
        return Value(ones, self._either_way("&", other), self.possible & other.possible & ~ones)

    def __or__(self, other: Value) -> Value:
        if not (self.possible & other.possible).any():
            return self + other
        ones = self.ones | other.ones
        return Value(ones, self._either_way("|", other), (self.unknown | other.unknown) & ~ones)

    def __xor__(self, other: Value) -> Value:
        if not (self.possible & other.possible).any():
            return self + other
        unknown = self.unknown | other.unknown
        return Value((self.ones ^ other.ones) & ~unknown, self._either_way("^", other), unknown)

    def _either_way(self, operation: str, other: Value) -> Array:
        return fingerprint(operation, *unordered(self.identity, other.identity))


def known(number: int) -> Value:
    return Value(np.array([[number % 2**32]], np.uint32))


def opaque(name: Hashable, *arguments: Array) -> Value:
    """The result of a function of which nothing else is known."""
    return Value(_NO_BITS, fingerprint(name, *arguments), _ALL_BITS)


def chosen(flags: Value, a: Value, b: Value) -> Value:
    """`a` where a flag is 1, and `b` where it is 0."""
    picked = where(flags.ones != 0, a, b)
    if flags.is_known:
        return picked
    unknown = a.unknown | b.unknown | a.ones ^ b.ones
    either = Value(a.ones & ~unknown, fingerprint("?", flags.identity, a.identity, b.identity), unknown)
    return where((flags.unknown != 0) & (a.identity != b.identity), either, picked)


def where(flags: Array, a: Value, b: Value) -> Value:
    number = np.where(flags, a.number, b.number)
    if a.is_known and b.is_known:
        return Value(number)
    return Value(number, np.where(flags, a.symbol, b.symbol), np.where(flags, a.spread, b.spread))


def fingerprint(name: Hashable, *arguments: Array) -> Array:
    mixed = np.array([[hash(name) % 2**64]], np.uint64)
    for argument in arguments:
        mixed = (mixed ^ argument) * _MIXER
        mixed ^= mixed >> _HALF
    return np.asarray(mixed | _ODD)


def folded(identities: Array) -> Array:
    """One for each wave, which stands for all its lanes."""
    return np.asarray(fingerprint("lane", identities, LANE).sum(axis=1, keepdims=True))


def unordered(a: Array, b: Array) -> tuple[Array, Array]:
    return np.minimum(a, b), np.maximum(a, b)


def upwards(bits: Array) -> Array:
    """The lowest bit that is set, and all above it."""
    return np.asarray(bits | -bits)


def _product_bits(a: Array, b: Array) -> Array:
    """Those that can be set in the product of two numbers with no bits outside these."""
    most = a.astype(np.uint64) * b
    below = (2.0 ** np.frexp(most.clip(0, 2**32 - 1))[1] - 1).astype(np.uint32)
    return np.asarray(upwards((a & -a) * (b & -b)) & below)
