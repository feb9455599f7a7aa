"""Moving bytes between lanes and an address space: what loads, stores and atomics of every kind share."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from hotloop.amd.emulate.decoder import TYPES
from hotloop.amd.emulate.faults import FaultKind
from hotloop.amd.emulate.garbage import Suspect
from hotloop.amd.emulate.memory import Access, Bytes, Space, State
from hotloop.amd.emulate.semantics.arithmetic import maximum, minimum
from hotloop.amd.emulate.waves import Waves
from hotloop.amd.isa.registers import Span
from hotloop.base.arrays import Array


class Place(NamedTuple):
    space: Space
    addresses: Array  # by wave and lane
    lanes: Array | None  # that take part; None for all

    def within(self, which: Array) -> Place:
        return self._replace(lanes=which if self.lanes is None else self.lanes & which)

    def access(self, waves: Waves, width: int, is_store: bool) -> Access:
        ids = waves.ids[:, : self.addresses.shape[1]]
        if self.lanes is None:
            return Access(self.addresses.ravel(), ids.ravel(), width, is_store)
        return Access(self.addresses[self.lanes], ids[self.lanes], width, is_store)


class Size(NamedTuple):
    """Of what each lane moves."""

    width: int
    is_signed: bool = False
    first: int = 0  # the byte of the register that it starts at
    is_half: bool = False  # a load that fills one half of its register

    @property
    def registers(self) -> int:
        return -(-self.width // 4)


def halves(sizes: Mapping[str, Size]) -> dict[str, Size]:
    """The d16 forms of some loads."""
    return {
        f"{name}_d16{suffix}": size._replace(first=first, is_half=True)
        for name, size in sizes.items()
        for suffix, first in (("", 0), ("_hi", 2))
    }


def load(waves: Waves, place: Place, width: int) -> Array:
    """By wave, lane and byte. A lane that takes no part gets zeros."""
    access = place.access(waves, width, False)
    data = np.empty((len(access.lanes), width), np.uint8)
    for home, offsets, which in place.space.locate(access) if len(data) else ():
        found, states = home.read(offsets, width)
        data[which] = found if states is None else _with_garbage(waves, home, offsets, found, states)
        waves.touch(home, access.lanes[which], offsets, found, is_store=False)
    if place.lanes is None:
        return data.reshape(*place.addresses.shape, width)
    spread = np.zeros((*place.addresses.shape, width), np.uint8)
    spread[place.lanes] = data
    return spread


def _with_garbage(waves: Waves, home: Bytes, offsets: Array, data: Array, states: Array) -> Array:
    unwritten = (
        f"past the end of {home.name}" if home.state is None else f"{home.name} that was never written"
    )
    for state, kind, what in (
        (State.UNWRITTEN, FaultKind.ADDRESS if home.state is None else FaultKind.UNWRITTEN, unwritten),
        (State.IN_FLIGHT, FaultKind.WAITCNT, "LDS before an s_waitcnt for the load into it"),
    ):
        if (states == state).any():
            garbage = waves.garbage.bytes_for(Suspect(waves.at, kind, what), offsets + offsets // 64)
            data = np.where(states == state, garbage[:, None], data)
    return data


def store(waves: Waves, place: Place, data: Array) -> None:
    access = place.access(waves, data.shape[-1], True)
    data = data.reshape(-1, access.width) if place.lanes is None else data[place.lanes]
    for home, offsets, which in place.space.locate(access) if len(data) else ():
        home.write(offsets, data[which])
        waves.touch(home, access.lanes[which], offsets, data[which], is_store=True)


def to_registers(waves: Waves, span: Span, data: Array, size: Size | None = None) -> None:
    width, is_signed = data.shape[-1], bool(size and size.is_signed)
    words = data.view(np.uint32) if width >= 4 else data.view(f"{'ui'[is_signed]}{width}").astype(np.uint32)
    if size and size.is_half:  # with ECC, which these processors have, the other half becomes zero
        words = words << np.uint32(16) >> np.uint32(16 - 8 * size.first)
    waves.set_vectors(span, words.transpose(2, 0, 1), waves.lanes)


def from_registers(waves: Waves, span: Span, size: Size | None = None) -> Array:
    data = np.array(waves.vectors(span).transpose(1, 2, 0), order="C").view(np.uint8)
    return data if size is None else data[..., size.first : size.first + size.width]


Update = Callable[..., Any]  # from what memory holds, and the instruction's data

UPDATES: dict[str, Update] = {
    "add": operator.add,
    "sub": operator.sub,
    "rsub": lambda old, data: data - old,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "min": lambda old, data: minimum(old, data) if old.dtype.kind == "f" else np.minimum(old, data),
    "max": lambda old, data: maximum(old, data) if old.dtype.kind == "f" else np.maximum(old, data),
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
    "swap": lambda old, data: data,
    "cmpswap": lambda old, data, expected: np.where(old == expected, data, old),
}


def update(waves: Waves, place: Place, function: Update, kind: str, operands: list[Array]) -> Array:
    """An atomic operation, which returns what memory held. Lanes with one address take turns."""
    dtype, width = TYPES[kind], operands[0].shape[-1]
    lanes = np.ones(place.addresses.shape, bool) if place.lanes is None else place.lanes
    order = np.flatnonzero(lanes)
    order = order[np.argsort(place.addresses.ravel()[order], kind="stable")]
    addresses = place.addresses.ravel()[order]
    turns = np.full(lanes.shape, -1)
    turns.ravel()[order] = np.arange(len(order)) - np.searchsorted(addresses, addresses)
    returned = np.zeros((*lanes.shape, width), np.uint8)
    for turn in range(turns.max() + 1):
        now = place._replace(lanes=None if (turns == turn).all() else turns == turn)
        old = load(waves, now, width)
        new = function(old.view(dtype), *(each.view(dtype) for each in operands))
        store(waves, now, new.astype(dtype).view(np.uint8))
        returned |= old
    return returned
