"""What a mnemonic's spelling says, on any processor: the class that it is counted in, and its sizes."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import cache

_MATRIX = re.compile(r"v_(?:mfma|smfmac|wmma|swmmac)_\w*?(\d+x\d+x\d+)")
_WIDTH = re.compile(r"dword(?:x(\d+))?|short|byte|(?<=_)[biuf](8|16|32|64|96|128)(?!\d)")
_TWO_ADDRESSES = re.compile(r"(?:read|write|wrxchg)2|2addr")

_RDNA = ("s_code_end", "s_clause", "s_delay_alu", "s_and_saveexec_b32", "s_load_b", "v_add_nc_")
_INTRODUCED = (
    (
        "gfx950",
        (
            r"v_mfma_(?:scale|f32_(?:32x32x16|16x16x32)_b?f16|\w+f8f6f4|i32_(?:32x32x32|16x16x64))|ds_read_\w+_tr_"
            r"|v_(?:cvt_pk_b?f16_f32|cvt_scalef32|permlane\d+_swap|bitop3|m..imum3)"
        ),
    ),
    ("gfx942", r"v_mfma_\w+x\d+_|v_mov_b64|v_lshl_add_u64|scratch_|v_cvt_\w*[fb][pf]8"),
)

# The first prefix that matches decides. The most general class comes first.
_CLASSES = (
    ("v_accvgpr_read", ("moves", "agpr_reads")),
    ("v_accvgpr_write", ("moves", "agpr_writes")),
    (("v_accvgpr_", "v_mov_b"), ("moves",)),
    ("scratch_load", ("scratch_ops", "scratch_loads")),
    ("scratch_store", ("scratch_ops", "scratch_stores")),
    (("s_waitcnt", "s_wait_"), ("waits",)),
    (("s_nop", "v_nop"), ("nops",)),
)


@cache
def classes(mnemonic: str) -> tuple[str, ...]:
    return next((names for prefix, names in _CLASSES if mnemonic.startswith(prefix)), ())


@cache
def matrix_shape(mnemonic: str) -> str | None:
    match = _MATRIX.match(mnemonic)
    return match[1] if match else None


@cache
def access_bytes(mnemonic: str) -> int:
    """For each lane, of a load or a store. At least 1 for any other access."""
    if not (match := _WIDTH.search(mnemonic)):
        return 1
    if match[0].startswith("dword"):
        return 4 * int(match[1] or 1)
    return int(match[2]) // 8 if match[2] else 2 if match[0] == "short" else 1


def lds_spans(mnemonic: str, modifier: Callable[[str], int]) -> list[tuple[int, int]]:
    """The constant part of each address that a DS instruction touches, and its end."""
    if any(word in mnemonic for word in ("permute", "swizzle", "nop", "gws")):
        return []
    size = access_bytes(mnemonic)
    if not _TWO_ADDRESSES.search(mnemonic):
        return [(modifier("offset"), modifier("offset") + size)]
    starts = (
        modifier(name) * size * (64 if "st64" in mnemonic or "stride64" in mnemonic else 1)
        for name in ("offset0", "offset1")
    )
    return [(start, start + size) for start in starts]


def likely_cpu(used: Collection[str]) -> str | None:
    """For code that names no processor. Without an instruction of its own, gfx950 passes for gfx942."""
    if any(mnemonic.startswith(_RDNA) for mnemonic in used):
        return None
    return next((cpu for cpu, own in _INTRODUCED if any(re.match(own, each) for each in used)), None)
