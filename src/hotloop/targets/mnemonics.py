"""The classes of assembly instruction that hotloop counts."""

from __future__ import annotations

import re
from functools import cache

_MATRIX = re.compile(r"v_(?:mfma|smfmac|wmma|swmmac)_\w*?(\d+x\d+x\d+)")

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


def without_encoding(mnemonic: str) -> str:
    return mnemonic.removesuffix("_e32").removesuffix("_e64")


def is_mfma(mnemonic: str) -> bool:
    return mnemonic.startswith(("v_mfma_", "v_smfmac_")) and matrix_shape(mnemonic) is not None


@cache
def is_branch(mnemonic: str) -> bool:
    return mnemonic.startswith(("s_branch", "s_cbranch_")) and not mnemonic.endswith(("_fork", "_join"))


@cache
def falls_through(mnemonic: str) -> bool:
    return not mnemonic.startswith(("s_branch", "s_endpgm", "s_setpc", "s_set_pc"))
