"""Where buffer, global, flat and scratch instructions point."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hotloop.amd.emulate.decoder import Decoder, Reader
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.semantics.transfers import Place
from hotloop.amd.emulate.waves import Waves
from hotloop.base.arrays import Array

_SWIZZLES, _ADDS_LANE = 1 << 31, 1 << 23  # in the second and the fourth word of a buffer resource


class Target(NamedTuple):
    place: Place
    room: Array | None = None  # the bytes from each address to the end of its buffer resource

    def parts(self, width: int) -> list[tuple[Place, slice]]:
        """What is in range, each with its bytes. A 32-bit word that is not wholly inside reads as zero."""
        if self.room is None or self.room.min() >= width:
            return [(self.place, slice(0, width))]
        if not ((self.room >= min(4, width)) & (self.room < width)).any():
            return [(self.place.within(self.room >= width), slice(0, width))]
        return [
            (
                self.place._replace(addresses=self.place.addresses + at).within(self.room >= at + 4),
                slice(at, at + 4),
            )
            for at in range(0, width, 4)
        ]


Addressing = Callable[[Waves], Target]


def _optional(decoder: Decoder, index: int, kind: str) -> Reader:
    return decoder.bits_of("0" if decoder.text(index) == "off" else decoder.text(index), kind)


def _for_each_lane(waves: Waves, addresses: Array) -> Array:
    return addresses if addresses.shape == waves.ids.shape else np.broadcast_to(addresses, waves.ids.shape)


def flat(decoder: Decoder, vector: int, scalar: int, offset: int) -> Addressing:
    read = decoder.source(vector, "u64")
    return lambda waves: Target(
        Place(waves.memory, _for_each_lane(waves, read(waves).view(np.int64) + offset), waves.lanes)
    )


def global_(decoder: Decoder, vector: int, scalar: int, offset: int) -> Addressing:
    """A 64-bit address in VGPRs, or one in SGPRs with an unsigned 32-bit offset in a VGPR."""
    base = _optional(decoder, scalar, "u64")
    own = decoder.source(vector, "u64" if decoder.text(scalar) == "off" else "u32")

    def address(waves: Waves) -> Target:
        addresses = (base(waves) + own(waves)).view(np.int64) + offset
        return Target(Place(waves.memory.global_, _for_each_lane(waves, addresses), waves.lanes))

    return address


def scratch(decoder: Decoder, vector: int, scalar: int, offset: int) -> Addressing:
    own, base = _optional(decoder, vector, "u32"), _optional(decoder, scalar, "u32")

    def address(waves: Waves) -> Target:
        addresses = (base(waves) + own(waves)).view(np.int32).astype(np.int64) + offset
        return Target(Place(waves.memory.scratch, _for_each_lane(waves, addresses), waves.lanes))

    return address


def buffer(decoder: Decoder, vector: int, scalar: int, offset: int) -> Addressing:
    """The range check counts every offset, as on the gfx950 of ROCm/rocm-systems pull request 10928."""
    resource, added = decoder.registers(scalar, 4, scalar=True), decoder.source(scalar + 1)
    is_indexed, has_offset = decoder.flag("idxen"), decoder.flag("offen")
    zero = decoder.bits_of("0", "u32")
    index = own = zero
    if is_indexed or has_offset or decoder.text(vector) != "off":
        span = decoder.registers(vector, is_indexed + has_offset)
        index = decoder.reader(span.part(0)) if is_indexed else zero
        own = decoder.reader(span.part(is_indexed)) if has_offset else zero

    def address(waves: Waves) -> Target:
        low, high, records, flags = waves.scalars(resource).T[:, :, None].astype(np.int64)
        if (high & _SWIZZLES | flags & _ADDS_LANE).any():
            raise Unsupported("on a swizzled buffer")
        within = (own(waves) + np.uint32(offset % 2**32)).astype(np.int64) + added(waves)
        addresses, room = (low | (high & 0xFFFF) << 32) + within, records - within
        if is_indexed:
            stride = high >> 16 & 0x3FFF
            addresses = addresses + index(waves) * stride
            room = np.where(stride == 0, room, np.where(index(waves) < records, 2**32, 0))
        return Target(Place(waves.memory.global_, _for_each_lane(waves, addresses), waves.lanes), room)

    return address
