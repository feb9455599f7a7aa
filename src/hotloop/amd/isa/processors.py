"""The AMD processors that hotloop knows. The figures are those of LLVM's AMDGPUBaseInfo.cpp and AMDGPU.td."""

from __future__ import annotations

from dataclasses import dataclass, replace

from hotloop.base.errors import HotloopError

BANK_SIZE = 256  # an instruction can name this many VGPRs, and as many AGPRs


@dataclass(frozen=True, slots=True)
class Processor:
    max_waves: int  # on one SIMD
    vector_file: int  # 32-bit registers a lane, shared by the waves of one SIMD, at the native wave size
    vector_granule: int
    wave_size: int = 64
    lds_bytes: int = 64 * 1024  # of one compute unit
    lds_granule: int = 512
    has_agprs: bool = False
    unified_agprs: bool = False  # AGPRs follow the VGPRs in one file, and MFMAs can use either
    scratch_instructions: bool = False  # spills use scratch_* rather than buffer_*

    @property
    def is_rdna(self) -> bool:
        return self.wave_size == 32

    @property
    def extra_sgprs(self) -> int:
        """VCC, and before RDNA the XNACK mask and the flat scratch address, follow the numbered SGPRs."""
        return 2 if self.is_rdna else 6


_GCN5 = Processor(max_waves=10, vector_file=256, vector_granule=4)
_CDNA1 = replace(_GCN5, has_agprs=True)
_CDNA2 = Processor(max_waves=8, vector_file=512, vector_granule=8, has_agprs=True, unified_agprs=True)
_CDNA3 = replace(_CDNA2, scratch_instructions=True)
_CDNA4 = replace(_CDNA3, lds_bytes=160 * 1024, lds_granule=1280)
_RDNA1 = Processor(max_waves=20, vector_file=1024, vector_granule=8, wave_size=32)
_RDNA2 = replace(_RDNA1, max_waves=16, vector_granule=16)
_RDNA3 = replace(_RDNA2, scratch_instructions=True)
_RDNA3_LARGE = replace(_RDNA3, vector_file=1536, vector_granule=24)

PROCESSORS = {
    name: processor
    for names, processor in (
        ("gfx900 gfx902 gfx904 gfx906 gfx909 gfx90c gfx9-generic", _GCN5),
        ("gfx908", _CDNA1),
        ("gfx90a", _CDNA2),
        ("gfx940 gfx941 gfx942 gfx9-4-generic", _CDNA3),
        ("gfx950", _CDNA4),
        ("gfx1010 gfx1011 gfx1012 gfx1013 gfx10-1-generic", _RDNA1),
        ("gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036 gfx10-3-generic", _RDNA2),
        ("gfx1102 gfx1103 gfx1150 gfx1152 gfx1153 gfx11-generic", _RDNA3),
        ("gfx1100 gfx1101 gfx1151 gfx1200 gfx1201 gfx12-generic", _RDNA3_LARGE),
    )
    for name in names.split()
}


def processor(name: str) -> Processor:
    if name not in PROCESSORS:
        raise HotloopError(
            f"unknown CPU {name!r}",
            fix="hotloop knows gfx900 to gfx950 (such as gfx90a, gfx942, gfx950) and gfx1010 to gfx1201.",
        )
    return PROCESSORS[name]


def require_cpu(cpu: str, mcpu: str | None) -> None:
    """Machine code is for one processor, whatever `--mcpu` says."""
    if mcpu and mcpu != cpu:
        raise HotloopError(f"is for {cpu}, not {mcpu}", fix="Drop --mcpu.")


def most_scratch(name: str, wave_size: int) -> int:
    """Bytes for each lane: what the WAVESIZE field of COMPUTE_TMPRING_SIZE can hold."""
    bits, unit = (
        (18, 256) if name.startswith("gfx12") else (15, 256) if name.startswith("gfx11") else (13, 1024)
    )
    return ((1 << bits) - 1) * unit // wave_size
