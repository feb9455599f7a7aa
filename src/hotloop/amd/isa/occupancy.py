"""Waves per SIMD, computed as LLVM's `GCNSubtarget::computeOccupancy` does."""

from __future__ import annotations

from typing import NamedTuple

from hotloop.amd.isa.processors import BANK_SIZE, Processor

# Before RDNA, the most SGPRs that still allow each number of waves.
_SGPR_STEPS = ((80, 10), (88, 9), (100, 8))
_SGPR_FILE, _SGPR_GRANULE, _TRAP_SGPRS = 800, 16, 16
_BARRIERS_PER_CU = 16


class Footprint(NamedTuple):
    """What one kernel asks of the hardware."""

    vector_registers: int  # allocated for one wave, AGPRs included
    sgprs: int
    lds_bytes: int
    workgroup_sizes: tuple[int, int]  # the least and the most work-items
    wave_size: int
    wgp_mode: bool  # RDNA: a work-group spreads over a pair of compute units


def occupancy(cpu: Processor, kernel: Footprint, *, granular: bool) -> tuple[int, tuple[str, ...]]:
    """The most waves that one SIMD can hold, and the resources that stop one more.

    LLVM 24 is `granular`: it allows for the blocks that LDS and SGPRs are allocated in, and for the trap
    handler's SGPRs. Earlier versions do not, and can report a wave or two more.
    """
    scale = kernel.wave_size // cpu.wave_size or 1
    registers = _round_up(max(kernel.vector_registers, 1), cpu.vector_granule // scale)
    limits = {
        "vector registers": cpu.vector_file // scale // registers,
        "workgroup size": _by_workgroups(cpu, kernel, 0),
    }
    if not cpu.is_rdna and granular:
        limits["scalar registers"] = _SGPR_FILE // _round_up(kernel.sgprs + _TRAP_SGPRS, _SGPR_GRANULE)
    elif not cpu.is_rdna:
        limits["scalar registers"] = next((waves for most, waves in _SGPR_STEPS if kernel.sgprs <= most), 7)
    lds_bytes = _round_up(kernel.lds_bytes, cpu.lds_granule if granular else 1)
    if (by_lds := _by_workgroups(cpu, kernel, lds_bytes)) < limits["workgroup size"]:
        limits["lds"] = by_lds
    waves = max(1, min(cpu.max_waves, *limits.values()))
    if waves == cpu.max_waves:
        return waves, ("hardware maximum",)
    return waves, tuple(name for name, limit in limits.items() if limit <= waves)


def resident_groups(cpu: Processor, waves_per_simd: int, group_waves: int, lds_bytes: int) -> int:
    """The whole work-groups that a compute unit of four SIMDs holds at an occupancy."""
    by_lds = cpu.lds_bytes // _round_up(lds_bytes, cpu.lds_granule) if lds_bytes else 4 * cpu.max_waves
    by_barriers = _BARRIERS_PER_CU if group_waves > 1 else by_lds
    return max(1, min(4 * waves_per_simd // group_waves, by_lds, by_barriers))


def vector_budget(cpu: Processor, waves: int) -> int:
    """The most vector registers that a wave can have at an occupancy."""
    return cpu.vector_file // waves // cpu.vector_granule * cpu.vector_granule


def _by_workgroups(cpu: Processor, kernel: Footprint, lds_bytes: int) -> int:
    units = 2 if kernel.wgp_mode else 1
    simds = 2 * units if cpu.is_rdna else 4
    slots = cpu.max_waves * simds
    fit_in_lds = cpu.lds_bytes * units // lds_bytes if lds_bytes else slots
    best = 0
    for size in kernel.workgroup_sizes:
        waves = _round_up(size, kernel.wave_size) // kernel.wave_size
        # A work-group of one wave needs no barrier.
        groups = min(slots // waves, _BARRIERS_PER_CU * units if waves > 1 else slots, fit_in_lds)
        best = max(best, groups * waves)
    return min(cpu.max_waves, _round_up(best, simds) // simds)


def _round_up(value: int, granule: int) -> int:
    return -(-value // granule) * granule


def vector_total(cpu: Processor, vgprs: int, agprs: int) -> int:
    """In a unified file, AGPRs start at a multiple of four after the VGPRs."""
    return _round_up(vgprs, 4) + agprs if cpu.unified_agprs and agprs else max(vgprs, agprs)


def launch_budget(cpu: Processor, workgroup_size: int, wave_size: int, *, wgp_mode: bool) -> int:
    """The most vector registers with which all the waves of one work-group fit at once."""
    scale = wave_size // cpu.wave_size or 1
    simds = 2 if cpu.is_rdna and not wgp_mode else 4
    waves = -(-workgroup_size // wave_size // simds) if workgroup_size else 1
    granule = cpu.vector_granule // scale
    return min(cpu.vector_file // scale // waves // granule * granule, BANK_SIZE * (1 + cpu.unified_agprs))
