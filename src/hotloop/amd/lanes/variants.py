"""Which arrivals at a place are kept apart, and which are merged.

Keeping two trips of a loop apart tells one buffer from the other, and merging is what makes the walk end. Any
choice is sound. Each place takes a few variants at each of three levels of detail, and merges the rest.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import NamedTuple

import numpy as np

from hotloop.amd.lanes.value import Value

Values = Mapping[Hashable, Value]
_BY_LOW_BITS = 24


class Effort(NamedTuple):
    """How closely a walk looks. Less effort can only leave more unknown."""

    exact: int = 3  # variants of a place by every known value, which run a loop of known length trip by trip
    by_address: int = 8  # by the values that addresses are made of, and by flags for branches
    keeps_inactive_lanes: bool = False  # of a register that is written under a mask
    with_data: frozenset[int] = frozenset()  # the addresses of the writes to LDS whose values are wanted


class Variants:
    def __init__(self, effort: Effort) -> None:
        self._effort = effort
        self._exact: set[Hashable] = set()
        self._by_address: dict[Hashable, Values] = {}
        self._by_low_bits: set[Hashable] = set()

    def key(self, for_addresses: Values, for_branches: Values, *, may_count: bool) -> Hashable:
        """`may_count` is false in a loop whose length is not known."""
        addresses = _digests(for_addresses)
        if may_count and _admits(self._exact, key := (addresses, _digests(for_branches)), self._effort.exact):
            return key
        flags = _digests({name: value for name, value in for_branches.items() if _is_flag(value)})
        if (key := (addresses, flags)) in self._by_address or len(self._by_address) < self._effort.by_address:
            self._by_address[key] = for_addresses
            return "by address", key
        low_bits = frozenset(
            (name, (value.ones & self._low_bits(name, value)).tobytes())
            for name, value in for_addresses.items()
        )
        return (
            ("by low bits", low_bits, flags)
            if _admits(self._by_low_bits, (low_bits, flags), _BY_LOW_BITS)
            else None
        )

    def _low_bits(self, name: Hashable, value: Value) -> int:
        """Up to the second bit that varies, so that a counter's remainder by 2 or 4 stays known."""
        first, *others = [each[name].ones for each in self._by_address.values() if name in each] or [
            value.ones
        ]
        varying = int(
            np.bitwise_or.reduce([np.bitwise_or.reduce(first ^ each, axis=None) for each in others] or [0])
        )
        return (4 * (varying & -varying) - 1) % 2**32


def _admits(keys: set[Hashable], key: Hashable, most: int) -> bool:
    if len(keys) < most:
        keys.add(key)
    return key in keys


def _digests(values: Values) -> Hashable:
    return frozenset((name, value.number.tobytes()) for name, value in values.items() if value.is_known)


def _is_flag(value: Value) -> bool:
    return value.is_known and bool((value.number + 1 <= 2).all())
