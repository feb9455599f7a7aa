"""The AMD processors that hotloop knows. The figures are those of LLVM's AMDGPUBaseInfo.cpp and AMDGPU.td."""

from __future__ import annotations

from typing import NamedTuple

from hotloop.base.errors import HotloopError

BANK_SIZE = 256  # an instruction can name this many VGPRs, and as many AGPRs


class Processor(NamedTuple):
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
_CDNA1 = _GCN5._replace(has_agprs=True)
_CDNA2 = Processor(max_waves=8, vector_file=512, vector_granule=8, has_agprs=True, unified_agprs=True)
_CDNA3 = _CDNA2._replace(scratch_instructions=True)
_CDNA4 = _CDNA3._replace(lds_bytes=160 * 1024, lds_granule=1280)
_RDNA1 = Processor(max_waves=20, vector_file=1024, vector_granule=8, wave_size=32)
_RDNA2 = _RDNA1._replace(max_waves=16, vector_granule=16)
_RDNA3 = _RDNA2._replace(scratch_instructions=True)
_RDNA3_LARGE = _RDNA3._replace(vector_file=1536, vector_granule=24)

# Each name has the number that stands for it in an ELF header's flags, in hexadecimal.
_FAMILIES = (
    ("gfx900=2c gfx902=2d gfx904=2e gfx906=2f gfx909=31 gfx90c=32 gfx9-generic=51", _GCN5),
    ("gfx908=30", _CDNA1),
    ("gfx90a=3f", _CDNA2),
    ("gfx940=40 gfx941=4b gfx942=4c gfx9-4-generic=5f", _CDNA3),
    ("gfx950=4f", _CDNA4),
    ("gfx1010=33 gfx1011=34 gfx1012=35 gfx1013=42 gfx10-1-generic=52", _RDNA1),
    (
        "gfx1030=36 gfx1031=37 gfx1032=38 gfx1033=39 gfx1034=3e gfx1035=3d gfx1036=45 gfx10-3-generic=53",
        _RDNA2,
    ),
    ("gfx1102=47 gfx1103=44 gfx1150=43 gfx1152=55 gfx1153=58 gfx11-generic=54", _RDNA3),
    ("gfx1100=41 gfx1101=46 gfx1151=4a gfx1200=48 gfx1201=4e gfx12-generic=59", _RDNA3_LARGE),
)
PROCESSORS = {word[:-3]: family for words, family in _FAMILIES for word in words.split()}
BY_ELF_NUMBER = {int(word[-2:], 16): word[:-3] for words, _ in _FAMILIES for word in words.split()}


def processor(name: str) -> Processor:
    if name not in PROCESSORS:
        raise HotloopError(
            f"unknown CPU {name!r}",
            fix="hotloop knows gfx900 to gfx950 (such as gfx90a, gfx942, gfx950) and gfx1010 to gfx1201.",
        )
    return PROCESSORS[name]


def without_features(mcpu: str) -> str:
    """A target such as gfx90a:xnack- picks a module from a bundle. After that, only its processor matters."""
    return mcpu.partition(":")[0]


def require_cpu(cpu: str, mcpu: str | None) -> None:
    """Machine code is for one processor, whatever `--mcpu` says."""
    if mcpu and without_features(mcpu) != cpu:
        raise HotloopError(f"is for {cpu}, not {mcpu}", fix="Drop --mcpu.")


def most_scratch(name: str, wave_size: int) -> int:
    """Bytes for each lane: what the WAVESIZE field of COMPUTE_TMPRING_SIZE can hold."""
    bits, unit = (
        (18, 256) if name.startswith("gfx12") else (15, 256) if name.startswith("gfx11") else (13, 1024)
    )
    return ((1 << bits) - 1) * unit // wave_size
