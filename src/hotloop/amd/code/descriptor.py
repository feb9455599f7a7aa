"""The 64 bytes of a kernel descriptor, from "Kernel Descriptor" in LLVM's AMDGPUUsage."""

from __future__ import annotations

import struct
from dataclasses import dataclass

from hotloop.amd.isa.processors import Processor

_LAYOUT = struct.Struct("<III4xq20xIIIHH4x")
SIZE = _LAYOUT.size

# The word, first bit and width of the fields that set a wave up, by their names in assembly.
_FIELDS = {
    "float_round_mode_32": ("rsrc1", 12, 2),
    "float_round_mode_16_64": ("rsrc1", 14, 2),
    "float_denorm_mode_32": ("rsrc1", 16, 2),
    "float_denorm_mode_16_64": ("rsrc1", 18, 2),
    "dx10_clamp": ("rsrc1", 21, 1),
    "ieee_mode": ("rsrc1", 23, 1),
    "fp16_overflow": ("rsrc1", 26, 1),
    "enable_private_segment": ("rsrc2", 0, 1),
    "user_sgpr_count": ("rsrc2", 1, 5),
    "system_sgpr_workgroup_id_x": ("rsrc2", 7, 1),
    "system_sgpr_workgroup_id_y": ("rsrc2", 8, 1),
    "system_sgpr_workgroup_id_z": ("rsrc2", 9, 1),
    "system_vgpr_workitem_id": ("rsrc2", 11, 2),
    "user_sgpr_dispatch_ptr": ("properties", 1, 1),
    "user_sgpr_queue_ptr": ("properties", 2, 1),
    "user_sgpr_kernarg_segment_ptr": ("properties", 3, 1),
    "user_sgpr_dispatch_id": ("properties", 4, 1),
    "user_sgpr_private_segment_size": ("properties", 6, 1),
    "uses_dynamic_stack": ("properties", 11, 1),
    "user_sgpr_kernarg_preload_length": ("preload", 0, 7),
    "user_sgpr_kernarg_preload_offset": ("preload", 7, 9),
}
# What the assembler takes a field to be that is left out, where that is not zero.
DEFAULTS = {"float_denorm_mode_16_64": 3, "dx10_clamp": 1, "ieee_mode": 1, "system_sgpr_workgroup_id_x": 1}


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

    def fields(self, cpu: Processor) -> dict[str, int]:
        """As the `.amdhsa_` directives of CDNA assembly name them."""
        return {
            **{
                name: getattr(self, word) >> bit & (1 << width) - 1
                for name, (word, bit, width) in _FIELDS.items()
            },
            "group_segment_fixed_size": self.lds_bytes,
            "private_segment_fixed_size": self.scratch_bytes,
            "kernarg_size": self.kernarg_bytes,
            "accum_offset": self.accum_offset,
            "next_free_vgpr": self.vector_registers(cpu),
            "next_free_sgpr": self.sgprs - cpu.extra_sgprs,
        }


def parse(data: bytes, address: int) -> Descriptor:
    lds, scratch, kernarg, offset, *rest = _LAYOUT.unpack_from(data)
    return Descriptor(lds, scratch, kernarg, address + offset, *rest)
