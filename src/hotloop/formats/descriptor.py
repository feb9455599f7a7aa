"""The 64 bytes of a kernel descriptor, from "Kernel Descriptor" in LLVM's AMDGPUUsage."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from hotloop.targets.processors import Processor

_LAYOUT = struct.Struct("<III4xq20xIIIHH4x")
SIZE = _LAYOUT.size


@dataclass(frozen=True, slots=True)
class Descriptor:
    lds_bytes: int
    scratch_bytes: int
    kernarg_bytes: int
    entry: int  # the address of the code
    rsrc3: int
    rsrc1: int
    rsrc2: int
    properties: int
    preload: int

    @property
    def is_wave32(self) -> bool:
        return bool(self.properties >> 10 & 1)

    @property
    def dynamic_stack(self) -> bool:
        return bool(self.properties >> 11 & 1)

    @property
    def has_scratch(self) -> bool:
        return bool(self.rsrc2 & 1)

    @property
    def wgp_mode(self) -> bool:
        return bool(self.rsrc1 >> 29 & 1)

    @property
    def accum_offset(self) -> int:
        """Where AGPRs start, in a unified file."""
        return ((self.rsrc3 & 0x3F) + 1) * 4

    @property
    def sgprs(self) -> int:
        """Before RDNA, which always allocates all of them."""
        return ((self.rsrc1 >> 6 & 0xF) + 1) * 8

    def vector_registers(self, cpu: Processor) -> int:
        return ((self.rsrc1 & 0x3F) + 1) * (8 if cpu.unified_agprs or self.is_wave32 else 4)


def parse(data: bytes, address: int) -> Descriptor:
    lds, scratch, kernarg, offset, *rest = _LAYOUT.unpack_from(data)
    return Descriptor(lds, scratch, kernarg, address + offset, *rest)
