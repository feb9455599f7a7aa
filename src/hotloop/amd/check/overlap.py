"""Whether two accesses to LDS touch the same bytes, wave by wave."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache, reduce
from itertools import product
from operator import or_
from typing import NamedTuple

import numpy as np

from hotloop.amd.isa import registers
from hotloop.amd.isa.registers import LANES
from hotloop.amd.lanes.accesses import Access
from hotloop.amd.lanes.value import Value
from hotloop.base.arrays import Array

_LDS_BITS = 18  # an access past them touches nothing


class Overlap(NamedTuple):
    waves: tuple[int, int]  # of the two accesses
    byte: int | None  # None if it depends on something that is not known
    doubt: str | None  # why it may not be real


class _Bytes(NamedTuple):
    """For each wave a set of bytes, as the bits of an integer."""

    first: int  # the byte of the lowest bit
    end: int
    by_wave: tuple[int, ...]
    by_any: int

    def common(self, other: _Bytes) -> dict[tuple[int, int], int]:
        """For each two waves that share bytes, the first."""
        if self.end <= other.first or other.end <= self.first:
            return {}
        first = max(self.first, other.first)
        if not self.by_any >> first - self.first & other.by_any >> first - other.first:
            return {}
        mine, theirs = ([bits >> first - each.first for bits in each.by_wave] for each in (self, other))
        return {
            (a, b): first + (both & -both).bit_length() - 1
            for a, b in product(range(len(mine)), repeat=2)
            if (both := mine[a] & theirs[b])
        }


class Overlaps:
    def __init__(self, waves: int) -> None:
        self._shape = waves, LANES
        self._touched: dict[Access, _Bytes] = {}
        self._meet: dict[tuple[Access, Access], bool] = {}
        self._written = cache(self._written_by)
        self._found: dict[tuple[Access, Access, bool], list[Overlap]] = {}

    def meet(self, a: Access, b: Access) -> bool:
        """Whether two waves may touch a byte, one in each."""
        if (a, b) not in self._meet:
            self._meet[a, b] = any(mine != theirs for mine, theirs in self._common(a, b))
        return self._meet[a, b]

    def between(self, a: Access, b: Access, *, share_symbols: bool) -> list[Overlap]:
        """The surest first. A symbol may stand for something else in another trip of a loop."""
        if (key := (a, b, share_symbols)) not in self._found:
            common = self._common(a, b)
            self._found[key] = (
                sorted(self._judged(a, b, common, share_symbols), key=_is_doubted) if common else []
            )
        return self._found[key]

    def touched(self, access: Access) -> _Bytes:
        """All that it may touch."""
        if access not in self._touched:
            self._touched[access] = self._bytes(access.address, access.lanes.possible != 0, access.width)
        return self._touched[access]

    def _common(self, a: Access, b: Access) -> dict[tuple[int, int], int]:
        return self.touched(a).common(self.touched(b))

    def write_alike(self, a: Access, b: Access, waves: tuple[int, int]) -> bool:
        """Whether two waves write the same values to the bytes that both write."""
        mine, theirs = (self._written(access, wave) for access, wave in zip((a, b), waves, strict=True))
        return all(mine[byte] == theirs[byte] for byte in mine.keys() & theirs.keys())

    def _judged(
        self, a: Access, b: Access, common: dict[tuple[int, int], int], share_symbols: bool
    ) -> Iterator[Overlap]:
        if all(value.is_known for each in (a, b) for value in (each.address, each.lanes)):
            yield from (Overlap(waves, byte, None) for waves, byte in common.items())
            return
        symbols = {
            each for access in (a, b) for each in self._of_active(access, access.address.symbol).tolist()
        }
        is_relative = share_symbols and len(symbols) == 1 and symbols != {0}
        numbers = np.concatenate([self._of_active(each, each.address.number) for each in (a, b)]).view(
            np.int32
        )
        is_relative &= int(numbers.max()) - int(numbers.min()) < 1 << _LDS_BITS

        def exact(access: Access, lanes: Array) -> _Bytes:
            if is_relative:
                return self._bytes(
                    Value(access.address.number - numbers.min().view(np.uint32)), lanes != 0, access.width
                )
            return self._bytes(access.address, (lanes != 0) & (access.address.unknown == 0), access.width)

        a_may, b_may = (exact(each, each.lanes.possible) for each in (a, b))
        possible = a_may.common(b_may)
        certain = exact(a, a.lanes.ones).common(b_may) | a_may.common(exact(b, b.lanes.ones))
        for waves in common:
            if waves in certain:
                yield Overlap(waves, None if is_relative else certain[waves], None)
            elif waves in possible:
                yield Overlap(waves, None, "it is not known which lanes take part")
            elif not is_relative:
                yield Overlap(waves, None, "an address is not known")

    def _of_active(self, access: Access, array: Array) -> Array:
        active = np.broadcast_to(access.lanes.possible != 0, self._shape)
        return np.asarray(np.broadcast_to(array, self._shape)[active])

    def _bytes(self, address: Value, lanes: Array, width: int) -> _Bytes:
        lanes = np.broadcast_to(lanes & (address.ones >> _LDS_BITS == 0), self._shape)
        if not lanes.any():
            return _Bytes(0, 0, (), 0)
        starts = np.broadcast_to(address.ones, self._shape)
        first = int(starts[lanes].min())
        spreads = np.broadcast_to(address.unknown % (1 << _LDS_BITS), self._shape)
        pattern = np.where(lanes, (starts - first).astype(np.int64) | spreads.astype(np.int64) << 32, -1)
        by_wave = _sets(pattern.tobytes(), width)
        by_any = reduce(or_, by_wave)
        return _Bytes(first, first + by_any.bit_length(), by_wave, by_any)

    def _written_by(self, access: Access, wave: int) -> dict[int, set[tuple[int, int]]]:
        """For each byte, what the wave's lanes write there."""
        addresses, lanes, *words = (
            np.broadcast_to(each, self._shape)[wave].tolist()
            for each in (
                access.address.identity,
                access.lanes.possible,
                *(word.identity for word in access.data),
            )
        )
        written = defaultdict(set)
        for lane, byte in product(range(LANES), range(access.width)):
            if lanes[lane]:
                written[addresses[lane] + byte].add((words[byte // 4][lane], byte % 4))
        return written


def _is_doubted(overlap: Overlap) -> bool:
    return overlap.doubt is not None


@lru_cache(maxsize=1024)  # a run of accesses often differs only in its offsets
def _sets(pattern: bytes, width: int) -> tuple[int, ...]:
    """A lane has its first byte, with the unknown bits of that in its upper half. An inactive lane has -1."""
    sets = []
    for lanes in np.frombuffer(pattern, np.int64).reshape(-1, LANES).tolist():
        by_spread: dict[int, int] = defaultdict(int)
        for lane in set(lanes) - {-1}:
            by_spread[lane >> 32] |= (1 << width) - 1 << lane % 2**32
        touched = 0
        for spread, bits in by_spread.items():
            for bit in registers.members(spread):
                bits |= bits << (1 << bit)
            touched |= bits
        sets.append(touched)
    return tuple(sets)
