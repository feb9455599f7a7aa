"""The matrix instructions: each one's shape, number formats and passes.

The shapes are from the CDNA2 to CDNA4 ISA guides, and the passes from LLVM's SISchedule.td. A pass is the
time for which the matrix pipe works on one part of an instruction.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple


class Shape(NamedTuple):
    result: str
    formats: tuple[str, ...]  # of A and B, or one for both; none where cbsz and blgp choose them
    size: int  # M and N
    depth: int  # K
    blocks: int
    passes: int  # on gfx942, or on the one processor that has it; `Instruction.passes` has the exceptions


# For each format of A and B: the size, K, blocks and passes of each shape.
_F32 = "32 1 2 16, 16 1 4 8, 4 1 16 2, 32 2 1 16, 16 4 1 8"
_BLOCKED = "32 4 2 16, 16 4 4 8, 4 4 16 2"
_EIGHT_BITS = ("fp8_fp8", "fp8_bf8", "bf8_fp8", "bf8_bf8")
_DENSE = {
    "f32": _F32,
    "xf32": "32 4 1 8, 16 8 1 4",
    **dict.fromkeys(("f16", "bf16"), f"{_BLOCKED}, 32 8 1 8, 16 16 1 4, 32 16 1 8, 16 32 1 4"),
    "i8": f"{_BLOCKED}, 32 16 1 8, 16 32 1 4, 32 32 1 8, 16 64 1 4",
    "f64": "16 4 1 8, 4 4 4 4",
    **dict.fromkeys(_EIGHT_BITS, "32 16 1 8, 16 32 1 4"),
    "f8f6f4": "32 64 1 8, 16 128 1 4",
}
_SPARSE = {
    **dict.fromkeys(("f16", "bf16"), "32 16 1 8, 16 32 1 4, 32 32 1 8, 16 64 1 4"),
    **dict.fromkeys(("i8", *_EIGHT_BITS), "32 32 1 8, 16 64 1 4, 32 64 1 8, 16 128 1 4"),
}
_GFX90A = {
    "f32": _F32,
    **dict.fromkeys(("f16", "bf16_1k", "i8"), f"{_BLOCKED}, 32 8 1 16, 16 16 1 8"),
    "bf16": "32 2 2 16, 16 2 4 8, 4 2 16 2, 32 4 1 16, 16 8 1 8",
    "f64": _DENSE["f64"],
}


def _shapes(prefix: str, table: dict[str, str]) -> Iterator[tuple[str, Shape]]:
    for name, rows in table.items():
        result = {"i8": "i32", "f64": "f64"}.get(name, "f32")
        formats = () if name == "f8f6f4" else tuple(name.removesuffix("_1k").split("_"))
        for size, depth, blocks, passes in (map(int, row.split()) for row in rows.split(",")):
            joint = "" if table is _GFX90A else f"_{blocks}b_" if blocks > 1 else "_"
            mnemonic = f"{prefix}_{result}_{size}x{size}x{depth}{joint}{name}"
            yield mnemonic, Shape(result, formats, size, depth, blocks, passes)


DENSE = dict([*_shapes("v_mfma", _DENSE), *_shapes("v_mfma_scale", {"f8f6f4": _DENSE["f8f6f4"]})])
SPARSE = dict(_shapes("v_smfmac", _SPARSE))
SHAPES = {**DENSE, **SPARSE, **dict(_shapes("v_mfma", _GFX90A))}
