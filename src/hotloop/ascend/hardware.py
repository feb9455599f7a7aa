"""Ascend cores and PTO's ops, as tables.

Pipes follow `opPipeList` in pto-isa's include/pto/common/event.hpp, and PTOAS's PTOSyncUtils.cpp. Scratch
follows the ops' A2/A3 sources, under include/pto/npu/a2a3.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, StrEnum


class Pipe(IntEnum):
    S = 0
    V = 1
    M = 2
    MTE1 = 3
    MTE2 = 4
    MTE3 = 5
    FIX = 6

    def __str__(self) -> str:
        return f"PIPE_{self.name}"


class Risk(StrEnum):
    ELEMENTWISE = "elementwise"
    LAYOUT = "layout"
    REDUCTION = "reduction"
    TRANSFER = "transfer"  # loads, stores and matrix products, which are never moved
    GATHER = "gather or scatter"
    STATEFUL = "stateful"

    @property
    def is_fence(self) -> bool:
        return self in (Risk.GATHER, Risk.STATEFUL)


ARCHITECTURES = {"a2": "a3", "a3": "a3", "a2a3": "a3", "a5": "a5"}
EVENT_IDS = 8
# Row-expanding arithmetic broadcasts a column through the last 8 KiB of the 192 KiB unified buffer.
HIDDEN_SCRATCH = range(184 * 1024, 192 * 1024)
REPEAT_BYTES = 256
LEAST_REPEATS = 16  # for PTOAS's repeat rule

PIPES = {str(pipe): pipe for pipe in Pipe} | {
    "TLOAD": Pipe.MTE2,
    "TSTORE_VEC": Pipe.MTE3,
    "TSTORE_ACC": Pipe.FIX,
    "TMOV_M2L": Pipe.MTE1,
    "TMOV_M2B": Pipe.MTE1,
    "TMOV_M2S": Pipe.FIX,
    "TMOV_M2V": Pipe.V,
    "TMOV_V2M": Pipe.FIX,
    "TMATMUL": Pipe.M,
    "TVEC": Pipe.V,
    "TVECWAIT_EVENT": Pipe.V,
}

# The space of an op's first source and that of its destination. An empty one stands for none.
Routes = Mapping[tuple[str, str], Pipe]
_VECTOR: Routes = {("vec", "vec"): Pipe.V}
_MOVES: Routes = {
    **_VECTOR,
    **{("mat", space): Pipe.MTE1 for space in ("left", "right", "bias")},
    **{("acc", space): Pipe.FIX for space in ("vec", "mat")},
    ("mat", "scaling"): Pipe.FIX,
}
_PRODUCT: Routes = {("left", "acc"): Pipe.M, ("acc", "acc"): Pipe.M}


@dataclass(frozen=True, slots=True)
class Effects:
    """It reads its first `sources` tiles, uses any more in `ins` as scratch, and writes its `outs`."""

    routes: Routes
    risk: Risk
    sources: int
    fills: bool = True  # it writes all of the destination's valid region, and does not read it
    a5_scratch: bool = False  # it uses its scratch operand on A5 too
    hidden_scratch: bool = False  # on A2/A3, with a column-major source and no scratch operand


def _ops(names: str, effects: Effects) -> dict[str, Effects]:
    return {f"pto.{name}": effects for name in names.split()}


_BROADCASTS = "add sub mul div max min expdif"
OPS = {
    **_ops(
        "tadd tsub tmul tdiv tmax tmin tand tor txor tshl tshr trem tfmod tprelu",
        Effects(_VECTOR, Risk.ELEMENTWISE, 2),
    ),
    **_ops(
        "tadds tsubs tmuls tdivs tmaxs tmins tands tors txors tshls tshrs trems tfmods tlrelu"
        " tabs tneg tnot trelu texp tlog tsqrt trsqrt trecip tcvt",
        Effects(_VECTOR, Risk.ELEMENTWISE, 1),
    ),
    **_ops("texpands", Effects({("", "vec"): Pipe.V, ("", "mat"): Pipe.MTE2}, Risk.ELEMENTWISE, 0)),
    **_ops("taxpy", Effects(_VECTOR, Risk.ELEMENTWISE, 1, fills=False)),
    **_ops("tpartadd tpartmul tpartmax tpartmin", Effects(_VECTOR, Risk.ELEMENTWISE, 2, fills=False)),
    **_ops(" ".join(f"tcolexpand{name}" for name in _BROADCASTS.split()), Effects(_VECTOR, Risk.LAYOUT, 2)),
    **_ops(
        " ".join(f"trowexpand{name}" for name in _BROADCASTS.split()),
        Effects(_VECTOR, Risk.LAYOUT, 2, hidden_scratch=True),
    ),
    **_ops("trowexpand tcolexpand ttrans", Effects(_VECTOR, Risk.LAYOUT, 1)),
    **_ops("tconcat", Effects(_VECTOR, Risk.LAYOUT, 2)),
    **_ops("tfillpad", Effects({**_VECTOR, ("mat", "mat"): Pipe.MTE2}, Risk.LAYOUT, 1)),
    **_ops("tmov textract", Effects(_MOVES, Risk.LAYOUT, 1)),
    **_ops(
        "tinsert",
        Effects(
            {**_VECTOR, ("vec", "mat"): Pipe.MTE3, ("acc", "mat"): Pipe.FIX}, Risk.LAYOUT, 1, fills=False
        ),
    ),
    **_ops(
        "trowsum trowmax trowmin trowprod trowargmax trowargmin tcolmax tcolmin tcolprod",
        Effects(_VECTOR, Risk.REDUCTION, 1),
    ),
    **_ops("tcolsum", Effects(_VECTOR, Risk.REDUCTION, 1, a5_scratch=True)),
    **_ops("tfillpad_expand tfillpad_inplace", Effects(_VECTOR, Risk.LAYOUT, 1, fills=False)),
    **_ops("tload", Effects({("gm", "vec"): Pipe.MTE2, ("gm", "mat"): Pipe.MTE2}, Risk.TRANSFER, 1)),
    **_ops(
        "tstore",
        Effects(
            {("vec", "gm"): Pipe.MTE3, ("mat", "gm"): Pipe.MTE3, ("acc", "gm"): Pipe.FIX}, Risk.TRANSFER, 1
        ),
    ),
    **_ops(
        "tmatmul tmatmul.acc tmatmul.bias tgemv tgemv.acc tgemv.bias", Effects(_PRODUCT, Risk.TRANSFER, 3)
    ),
    **_ops("tgetval", Effects({("vec", ""): Pipe.S}, Risk.TRANSFER, 1)),
    **_ops("tsetval", Effects({("", "vec"): Pipe.S}, Risk.TRANSFER, 0, fills=False)),
    # On A2/A3 it is a vector op if it has a scratch operand.
    **_ops("tci", Effects({("", "vec"): Pipe.S}, Risk.STATEFUL, 0)),
    # These keep a comparison mask in a register of the vector unit.
    **_ops("tcmp", Effects(_VECTOR, Risk.STATEFUL, 2, fills=False)),
    **_ops("tcmps", Effects(_VECTOR, Risk.STATEFUL, 1, fills=False)),
    **_ops("tsel", Effects(_VECTOR, Risk.STATEFUL, 3)),
    **_ops("tsels", Effects(_VECTOR, Risk.STATEFUL, 2)),
    **_ops("tgather tgatherb tsort32", Effects(_VECTOR, Risk.GATHER, 2, fills=False, a5_scratch=True)),
    # Which of its `ins` is scratch depends on the number of lists, so all but the first are taken to be.
    **_ops("tmrgsort", Effects(_VECTOR, Risk.GATHER, 1, fills=False, a5_scratch=True)),
}

# These run on several pipes, and order those with flags of their own.
SEVERAL_PIPES = frozenset(f"pto.{name}" for name in "tscatter mgather mscatter comm.tput comm.tget".split())
# These touch no tile, and order nothing that hotloop counts on.
OTHER_CORES = frozenset(
    f"pto.{name}"
    for names in (
        "syncall sync.set sync.wait",
        "comm.twait comm.tnotify",
        "cmo.cacheinvalid fence.barrier_all",
    )
    for name in names.split()
)
QUERIES = frozenset(
    f"pto.get_{name}" for name in "block_idx block_num subblock_idx subblock_num tensor_view_dim".split()
)
