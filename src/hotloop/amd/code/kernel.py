"""A kernel's resources, from its descriptor and its metadata.

Hardware goes by the descriptor, which counts registers in blocks. A compiler's metadata has the exact counts,
and a hand-written kernel's often has wrong ones or none. So a count from the metadata stands only if the
descriptor has room for it and the code needs no more.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from hotloop.amd.code.descriptor import Descriptor
from hotloop.amd.isa import registers
from hotloop.amd.isa.occupancy import Footprint
from hotloop.amd.isa.processors import BANK_SIZE, Processor
from hotloop.base.errors import HotloopError

Shape = tuple[int, int, int]  # of a work-group
LARGEST_GROUP = 1024
_SGPR_BLOCK = 8
_PRELOAD_PROLOGUE = 256
# What the register allocator decides. The rest of a kernel's descriptor and metadata is its interface.
_ALLOCATION = frozenset(
    """accum_offset enable_private_segment inst_pref_size next_free_sgpr next_free_vgpr reserve_flat_scratch
    private_segment_fixed_size reserve_vcc system_sgpr_private_segment_wavefront_offset .agpr_count
    .vgpr_count .private_segment_fixed_size .sgpr_count .sgpr_spill_count .vgpr_spill_count""".split()
)


class Kernel(NamedTuple):
    name: str
    address: int  # of its first instruction
    descriptor: Descriptor  # this and the next are empty where the input lacks them
    metadata: Mapping[str, Any]
    # Each of these has the count for the banks `v`, `a` and `s`. SGPRs include VCC and its like.
    stated: Mapping[str, int]  # by the metadata
    room: Mapping[str, int]  # in the descriptor
    registers: Mapping[str, int]  # the best that is known
    scratch_bytes: int
    dynamic_stack: bool
    footprint: Footprint

    @property
    def start(self) -> int:
        """Where its waves start. Hardware that preloads the arguments skips the code that would load them."""
        return self.address + (
            _PRELOAD_PROLOGUE if self.descriptor["user_sgpr_kernarg_preload_length"] else 0
        )

    @property
    def interface(self) -> dict[str, object]:
        """What a launch relies on."""
        return {
            key: value
            for key, value in {**self.metadata, **self.descriptor}.items()
            if key not in _ALLOCATION
        }

    @property
    def required_shape(self) -> Shape | None:
        """Of its work-groups, if the metadata gives one."""
        x, y, z = map(int, self.metadata.get(".reqd_workgroup_size", (0, 0, 0)))
        return (x, y, z) if min(x, y, z) > 0 and x * y * z <= 1024 else None

    @property
    def is_told_dynamic_lds_size(self) -> bool:
        return "hidden_dynamic_lds_size" in repr(self.metadata.get(".args"))


def require_dynamic_lds(size: int) -> None:
    if size < 0:
        raise HotloopError(f"dynamic LDS cannot be {size} bytes")


def shape_of(block: int | Sequence[int] | None) -> Shape | None:
    if block is None:
        return None
    sizes = [block] if isinstance(block, int) else [*block]
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1 or math.prod(sizes) > LARGEST_GROUP:
        raise HotloopError(
            f"a work-group cannot have the shape {','.join(map(str, sizes))}",
            fix=f"Give one to three sizes, with at most {LARGEST_GROUP:,} work-items in all.",
        )
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z


def entries(metadata: Any) -> dict[str, dict[str, Any]]:
    """The entries of `amdhsa.kernels`, by the name of each kernel's symbol."""
    try:
        return {str(entry[".symbol"]).removesuffix(".kd"): entry for entry in metadata["amdhsa.kernels"]}
    except (KeyError, TypeError) as error:
        raise HotloopError("its AMDGPU metadata is damaged, or older than code object version 3") from error


def described(
    name: str, address: int, descriptor: Descriptor, metadata: Mapping[str, Any], cpu: Processor, named: int
) -> Kernel:
    """`named` is the set of registers that its code names, as far as that is known."""

    def size(field: str) -> int:
        return descriptor.get(field, int(metadata.get(f".{field}", 0)))

    needed = {bank: registers.extent(named, bank) for bank in "vas"}
    try:
        x, y, z = metadata.get(".reqd_workgroup_size", (0, 0, 0))
        required = int(x) * int(y) * int(z)
        sizes = required or 1, required or int(metadata.get(".max_flat_workgroup_size", 1024))
        wave_size = 32 if descriptor["wavefront_size32"] else 64
        scratch_bytes, lds_bytes = size("private_segment_fixed_size"), size("group_segment_fixed_size")
        agprs_start = _agprs_start(descriptor, metadata, needed)
        stated = _stated(metadata, agprs_start, cpu)
        total = descriptor.get("next_free_vgpr", int(metadata.get(".vgpr_count", 0)))
    except (TypeError, ValueError, OverflowError) as error:
        raise HotloopError(f"the metadata of kernel {name} is damaged: {error}") from error
    if min(sizes) < 1:
        raise HotloopError(f"the metadata of kernel {name} gives an impossible work-group size")
    room = {"v": total, "a": total if cpu.has_agprs else 0, "s": stated["s"]}
    if cpu.unified_agprs:
        room["v"] = min(total, agprs_start or total - stated["a"])
        room["a"] = total - room["v"]
    if "next_free_sgpr" in descriptor:
        room["s"] = descriptor["next_free_sgpr"] + cpu.extra_sgprs
    counts = believed(stated, room, needed) if metadata else room
    # The metadata adds up the banks, or on gfx908 takes the greater. The code shows what that hides.
    least = counts["v"] - 3 if cpu.unified_agprs else 1 if counts["v"] == counts["a"] else counts["v"]
    if metadata.get(".agpr_count") and max(least, 1) <= needed["v"] < counts["v"]:
        counts["v"] = needed["v"]
    sgprs = counts["s"] if counts["s"] > room["s"] - _SGPR_BLOCK else room["s"]
    wgp_mode = cpu.is_rdna and bool(descriptor["workgroup_processor_mode"])
    return Kernel(
        name=name,
        address=address,
        descriptor=descriptor,
        metadata=metadata,
        stated=stated,
        room=room,
        registers=counts,
        scratch_bytes=scratch_bytes,
        dynamic_stack=bool(descriptor["uses_dynamic_stack"] or metadata.get(".uses_dynamic_stack")),
        footprint=Footprint(total, sgprs, lds_bytes, sizes, wave_size, wgp_mode),
    )


def believed(stated: Mapping[str, int], room: Mapping[str, int], needed: Mapping[str, int]) -> dict[str, int]:
    return {bank: stated[bank] if needed[bank] <= stated[bank] <= room[bank] else room[bank] for bank in room}


def _agprs_start(descriptor: Descriptor, metadata: Mapping[str, Any], needed: Mapping[str, int]) -> int:
    """Their place among the wave's vector registers, or 0 if the descriptor does not say.

    AMD's own attention kernels name VGPRs past `accum_offset`, and no AGPR. The ISA guides do not
    promise that this works, so it is allowed only where the metadata too counts them, and counts no AGPRs.
    """
    offset, total = descriptor["accum_offset"], int(metadata.get(".vgpr_count", 0))
    has_only_vgprs = not needed["a"] and ".agpr_count" not in metadata
    return BANK_SIZE if has_only_vgprs and 0 < offset < needed["v"] <= total else offset


def _stated(metadata: Mapping[str, Any], agprs_start: int, cpu: Processor) -> dict[str, int]:
    """`.vgpr_count` covers both banks. Without `.agpr_count`, the AGPRs are what lies past their start."""
    total = int(metadata.get(".vgpr_count", 0))
    past = max(total - (agprs_start or total), 0) if cpu.unified_agprs else 0
    agprs = int(metadata.get(".agpr_count", past))
    return {
        "v": max(total - agprs, 0) if cpu.unified_agprs else total,
        "a": agprs,
        "s": int(metadata.get(".sgpr_count", 0)),
    }
