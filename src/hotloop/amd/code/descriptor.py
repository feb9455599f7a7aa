"""A kernel's descriptor: the 64 bytes from which hardware sets up its waves.

From "Kernel Descriptor" in LLVM's AMDGPUUsage.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping

from hotloop.amd.isa.processors import Processor
from hotloop.amd.isa.registers import BANKS

_LAYOUT = struct.Struct("<III4xq20xIIIHH4x")
SIZE = _LAYOUT.size

# The word, first bit and width of the fields that are stored as they are given.
_FIELDS = {
    "float_round_mode_32": ("rsrc1", 12, 2),
    "float_round_mode_16_64": ("rsrc1", 14, 2),
    "float_denorm_mode_32": ("rsrc1", 16, 2),
    "float_denorm_mode_16_64": ("rsrc1", 18, 2),
    "dx10_clamp": ("rsrc1", 21, 1),
    "ieee_mode": ("rsrc1", 23, 1),
    "fp16_overflow": ("rsrc1", 26, 1),
    "workgroup_processor_mode": ("rsrc1", 29, 1),
    "enable_private_segment": ("rsrc2", 0, 1),
    "user_sgpr_count": ("rsrc2", 1, 5),
    "system_sgpr_workgroup_id_x": ("rsrc2", 7, 1),
    "system_sgpr_workgroup_id_y": ("rsrc2", 8, 1),
    "system_sgpr_workgroup_id_z": ("rsrc2", 9, 1),
    "system_vgpr_workitem_id": ("rsrc2", 11, 2),
    "user_sgpr_private_segment_buffer": ("properties", 0, 1),
    "user_sgpr_dispatch_ptr": ("properties", 1, 1),
    "user_sgpr_queue_ptr": ("properties", 2, 1),
    "user_sgpr_kernarg_segment_ptr": ("properties", 3, 1),
    "user_sgpr_dispatch_id": ("properties", 4, 1),
    "user_sgpr_private_segment_size": ("properties", 6, 1),
    "wavefront_size32": ("properties", 10, 1),
    "uses_dynamic_stack": ("properties", 11, 1),
    "user_sgpr_kernarg_preload_length": ("preload", 0, 7),
    "user_sgpr_kernarg_preload_offset": ("preload", 7, 9),
}
_DEFAULTS = {
    "float_denorm_mode_16_64": 3,
    **dict.fromkeys(("dx10_clamp", "ieee_mode", "system_sgpr_workgroup_id_x"), 1),
}
_USER_SGPRS = {
    "private_segment_buffer": 4,
    **dict.fromkeys(
        ("dispatch_ptr", "queue_ptr", "kernarg_segment_ptr", "dispatch_id", "flat_scratch_init"), 2
    ),
    "private_segment_size": 1,
    "kernarg_preload_length": 1,
}


class Descriptor(dict[str, int]):
    """Its fields, as the `.amdhsa_` directives of assembly name them. One that is left out is zero."""

    def __missing__(self, name: str) -> int:
        return 0

    @property
    def user_sgprs(self) -> dict[str, range]:
        """Where a wave finds each thing that it may ask for at its start."""
        found, first = {}, 0
        for name, size in _USER_SGPRS.items():
            found[name] = range(first, first := first + size * self[f"user_sgpr_{name}"])
        return found


def of_directives(fields: Mapping[str, int], cpu: Processor) -> Descriptor:
    on_rdna = dict.fromkeys(("wavefront_size32", "workgroup_processor_mode"), int(cpu.is_rdna))
    return Descriptor({**_DEFAULTS, **on_rdna, **fields})


def of_bytes(data: bytes, cpu: Processor) -> tuple[Descriptor, int]:
    """The descriptor, and how far from it the code starts."""
    lds, scratch, kernarg, distance, *rest = _LAYOUT.unpack_from(data)
    words = dict(zip(("rsrc3", "rsrc1", "rsrc2", "properties", "preload"), rest, strict=True))
    found = Descriptor(
        {name: words[word] >> bit & (1 << width) - 1 for name, (word, bit, width) in _FIELDS.items()}
    )
    vector_unit = 8 if cpu.unified_agprs or found["wavefront_size32"] else 4
    sgprs = ((words["rsrc1"] >> 6 & 0xF) + 1) * 8
    found.update(
        group_segment_fixed_size=lds,
        private_segment_fixed_size=scratch,
        kernarg_size=kernarg,
        accum_offset=((words["rsrc3"] & 0x3F) + 1) * 4 if cpu.unified_agprs else 0,
        next_free_vgpr=((words["rsrc1"] & 0x3F) + 1) * vector_unit,
        next_free_sgpr=BANKS["s"].size if cpu.is_rdna else sgprs - cpu.extra_sgprs,  # RDNA gives all of them
    )
    return found, distance
