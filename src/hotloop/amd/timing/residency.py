"""How many work-groups of a kernel share a compute unit, and what it would take to fit more."""

from __future__ import annotations

from typing import NamedTuple

from hotloop.amd.analysis.metrics import occupancy_of
from hotloop.amd.code.kernel import Kernel
from hotloop.amd.code.program import Program
from hotloop.amd.isa import occupancy
from hotloop.amd.isa.processors import processor
from hotloop.amd.timing.facts import SIMDS

_NEAR = 1 / 3  # of a resource: to shed more takes a smaller tile, and so another loop


class NextWave(NamedTuple):
    groups: int
    needs: str
    is_near: bool


class Residency(NamedTuple):
    occupancy: int
    limited_by: tuple[str, ...]
    groups: int
    next_wave: NextWave | None


def residency(program: Program, kernel: Kernel, group_waves: int, dynamic_lds: int) -> Residency:
    cpu, lds_bytes = processor(program.cpu), kernel.footprint.lds_bytes + dynamic_lds
    waves, limits = occupancy_of(program, kernel, dynamic_lds)
    groups = occupancy.resident_groups(cpu, waves, group_waves, lds_bytes)
    more_groups = -(-(groups * group_waves // SIMDS + 1) * SIMDS // group_waves)
    more_waves = -(-more_groups * group_waves // SIMDS)
    if more_waves > cpu.max_waves:
        return Residency(waves, limits, groups, None)
    used = occupancy.vector_total(cpu, kernel.registers["v"], kernel.registers["a"])
    room = {
        "vector registers": (used, occupancy.vector_budget(cpu, more_waves)),
        "bytes of LDS": (lds_bytes, cpu.lds_bytes // more_groups // cpu.lds_granule * cpu.lds_granule),
    }
    over = {name: (has, most) for name, (has, most) in room.items() if has > most}
    needs = [f"{has - most:,} fewer {name} ({has:,} to {most:,})" for name, (has, most) in over.items()]
    if "waves_per_eu" in limits:
        needs.append(f"a waves_per_eu of at least {more_waves}")
    elif "scalar registers" in limits:
        needs.append("fewer SGPRs")
    if not needs:
        return Residency(waves, limits, groups, None)
    is_near = all(has - most <= _NEAR * has for has, most in over.values())
    words = f"{more_waves} waves on a SIMD would take {' and '.join(needs)}."
    return Residency(waves, limits, groups, NextWave(more_groups, words, is_near))
