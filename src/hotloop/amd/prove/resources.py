"""A launch finds the kernel as it was, and gives its waves all that the new code uses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from hotloop.amd.code.kernel import Kernel
from hotloop.amd.code.program import Function
from hotloop.amd.isa import locations, registers
from hotloop.amd.isa.locations import SLOTS
from hotloop.amd.isa.processors import BANK_SIZE, Processor
from hotloop.amd.prove.unproved import Unproved

_MAY_GROW = """accum_offset enable_private_segment next_free_sgpr next_free_vgpr private_segment_fixed_size
    .agpr_count .private_segment_fixed_size .sgpr_count .vgpr_count""".split()
_NUMBERED_SGPRS = 102  # the encodings after s101 stand for FLAT_SCRATCH and XNACK_MASK
_SIMDS = 4  # of a compute unit, which must hold a whole work-group


def require_same_launch(old: Kernel, new: Kernel, may_grow: bool) -> None:
    before, after = _fields(old), _fields(new)
    for key in sorted(before.keys() | after.keys()):
        if before.get(key) == after.get(key):
            continue
        if not (may_grow and key in _MAY_GROW and key in before and key in after):
            raise Unproved(f"{key} of {old.name} has changed.")
        if int(after[key]) < int(before[key]):
            raise Unproved(f"{key} of {old.name} has shrunk from {before[key]} to {after[key]}.")


def require_room(old: Kernel, new: Kernel, function: Function, cpu: Processor) -> None:
    """`function` is the new code. The old counts stand for what its callees use."""
    named = function.named
    needed = {bank: registers.extent(named, bank) for bank in "vas"}
    if needed["s"] > _NUMBERED_SGPRS:
        raise Unproved(f"{new.name} names s{needed['s'] - 1}, which does not exist.")
    needed["s"] += cpu.extra_sgprs
    needed |= {bank: max(needed[bank], old.registers[bank]) for bank in "va"}
    for source, what, given, need in _provisions(new, needed, _slot_bytes(function)):
        if given < need:
            raise Unproved(f"The {source} of {new.name} gives it {given} {what}, and it needs {need}.")
    if new.descriptor["accum_offset"] > BANK_SIZE or _waves(new, cpu) < _waves(old, cpu):
        raise Unproved(f"{new.name} has too many vector registers for its work-groups to be launched.")


def _fields(kernel: Kernel) -> dict[str, Any]:
    return {**kernel.metadata, **kernel.descriptor}


def _slot_bytes(function: Function) -> int:
    spans = filter(None, map(locations.slots, function.instructions))
    return 4 * max((span.first + span.size - SLOTS.first for span in spans), default=0)


def _provisions(kernel: Kernel, needed: dict[str, int], scratch: int) -> Iterator[tuple[str, str, int, int]]:
    """Where each is stated, what it is of, how much is given, and how much is needed."""
    size = (
        kernel.descriptor["private_segment_fixed_size"] if kernel.descriptor["enable_private_segment"] else 0
    )
    sources = [("descriptor", kernel.room, size)]
    if kernel.metadata:
        sources.append(
            ("metadata", kernel.stated, int(kernel.metadata.get(".private_segment_fixed_size", 0)))
        )
    for source, counts, size in sources:
        yield from ((source, f"{bank.upper()}GPRs", counts[bank], needed[bank]) for bank in needed)
        yield source, "bytes of scratch", size, scratch


def _waves(kernel: Kernel, cpu: Processor) -> int:
    """Of those that one SIMD takes of the largest work-group, how many fit."""
    _, threads = kernel.footprint.workgroup_sizes
    granules = -(-max(kernel.footprint.vector_registers, 1) // cpu.vector_granule)
    return min(cpu.vector_file // cpu.vector_granule // granules, -(-threads // (cpu.wave_size * _SIMDS)))
