"""The scalar ALU."""

from __future__ import annotations

import operator
from collections.abc import Iterator

import numpy as np

from hotloop.amd.emulate.decoder import Family
from hotloop.amd.emulate.semantics import bits
from hotloop.amd.emulate.semantics.alu import Function, alu
from hotloop.amd.emulate.semantics.integers import RELATIONS, with_borrow, with_carry
from hotloop.base.arrays import Array

_LOGIC: dict[str, Function] = {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "andn2": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
}


def _testing(result: str, sources: str, function: Function) -> Family:
    """SCC says whether the result is not zero."""
    return alu(f"{result} scc < {sources}", lambda *arguments: (value := function(*arguments), value != 0))


def _with_overflow(total: Array) -> tuple[Array, Array]:
    return total, total != total.astype(np.int32)


def _bit(values: Array, number: Array) -> Array:
    return bits.left(np.ones_like(values), number)


def _of_size(size: int) -> Iterator[tuple[str, Family]]:
    u, i, b = f"u{size}", f"i{size}", f"b{size}"
    for name, function in _LOGIC.items():
        yield f"s_{name}_{b}", _testing(u, f"{u} {u}", function)
    for name, t, function in (
        (f"lshl_{b}", u, bits.left),
        (f"lshr_{b}", u, bits.right),
        (f"ashr_{i}", i, bits.right),
    ):
        yield f"s_{name}", _testing(t, f"{t} u32", function)
    for t in (u, i):
        yield f"s_bfe_{t}", _testing(t, f"{t} u32", lambda x, where: bits.field(x, where, where >> 16 & 0x7F))
    one = np.ones((1, 1), f"u{size // 8}")
    yield from {
        f"s_mov_{b}": alu(f"{u} < {u}", lambda x: x),
        f"s_cmov_{b}": alu(f"{u} < {u} old scc", lambda x, old, scc: np.where(scc, x, old)),
        f"s_cselect_{b}": alu(f"{u} < {u} {u} scc", lambda a, b, scc: np.where(scc, a, b)),
        f"s_not_{b}": _testing(u, u, operator.invert),
        f"s_brev_{b}": alu(f"{u} < {u}", bits.reverse),
        f"s_bfm_{b}": alu(f"{u} < u32 u32", lambda width, first: bits.left(bits.left(one, width) - 1, first)),
        f"s_bcnt1_i32_{b}": _testing("u32", u, bits.count),
        f"s_bcnt0_i32_{b}": _testing("u32", u, lambda x: bits.count(~x)),
        f"s_ff1_i32_{b}": alu(f"i32 < {u}", bits.trailing_zeros),
        f"s_ff0_i32_{b}": alu(f"i32 < {u}", lambda x: bits.trailing_zeros(~x)),
        f"s_flbit_i32_{b}": alu(f"i32 < {u}", bits.leading_zeros),
        "s_flbit_i32" + "_i64" * (size == 64): alu(f"i32 < {i}", bits.leading_signs),
        f"s_bitset1_{b}": alu(f"{u} < u32 old", lambda n, old: old | _bit(old, n)),
        f"s_bitset0_{b}": alu(f"{u} < u32 old", lambda n, old: old & ~_bit(old, n)),
        f"s_bitcmp1_{b}": alu(f"scc < {u} u32", lambda x, n: x & _bit(x, n) != 0),
        f"s_bitcmp0_{b}": alu(f"scc < {u} u32", lambda x, n: x & _bit(x, n) == 0),
    }.items()


def _of_sign(sign: str) -> Iterator[tuple[str, Family]]:
    t = f"{sign}32"
    for name, relation in RELATIONS.items():
        name = name.replace("ne", "lg")
        yield f"s_cmp_{name}_{t}", alu(f"scc < {t} {t}", relation)
        yield f"s_cmpk_{name}_{t}", alu(f"scc < {t} {sign}16", relation)
    yield f"s_min_{t}", alu(f"{t} scc < {t} {t}", lambda a, b: (np.minimum(a, b), a < b))
    yield f"s_max_{t}", alu(f"{t} scc < {t} {t}", lambda a, b: (np.maximum(a, b), a >= b))
    yield f"s_mul_hi_{t}", alu(f"{t} < {t} {t}", bits.product_high)


def _saving_exec(function: Function) -> Family:
    return alu("u64 exec scc < u64 exec", lambda x, old: (old, new := function(x, old), new != 0))


TABLE: dict[str, Family] = {
    **{name: family for size in (32, 64) for name, family in _of_size(size)},
    **{name: family for sign in "ui" for name, family in _of_sign(sign)},
    **{f"s_{name}_saveexec_b64": _saving_exec(function) for name, function in _LOGIC.items()},
    "s_andn1_saveexec_b64": _saving_exec(lambda x, old: ~x & old),
    "s_orn1_saveexec_b64": _saving_exec(lambda x, old: ~x | old),
    "s_andn2_wrexec_b64": alu("u64 exec scc < u64 exec", lambda x, old: (new := x & ~old, new, new != 0)),
    "s_cmp_eq_u64": alu("scc < u64 u64", operator.eq),
    "s_cmp_lg_u64": alu("scc < u64 u64", operator.ne),
    "s_add_u32": alu("u32 scc < u32 u32", with_carry),
    "s_sub_u32": alu("u32 scc < u32 u32", with_borrow),
    "s_addc_u32": alu("u32 scc < u32 u32 scc", with_carry),
    "s_subb_u32": alu("u32 scc < u32 u32 scc", with_borrow),
    "s_add_i32": alu("i32 scc < i32 i32", lambda a, b: _with_overflow(a.astype(np.int64) + b)),
    "s_sub_i32": alu("i32 scc < i32 i32", lambda a, b: _with_overflow(a.astype(np.int64) - b)),
    "s_addk_i32": alu("i32 scc < i16 old", lambda a, b: _with_overflow(a.astype(np.int64) + b)),
    **{
        f"s_lshl{n}_add_u32": alu(
            "u32 scc < u32 u32", lambda a, b, n=n: with_carry(a.astype(np.int64) << n, b)
        )
        for n in range(1, 5)
    },
    "s_mul_i32": alu("i32 < i32 i32", operator.mul),
    "s_mulk_i32": alu("i32 < i16 old", operator.mul),
    "s_movk_i32": alu("i32 < i16", lambda x: x),
    "s_cmovk_i32": alu("i32 < i16 old scc", lambda x, old, scc: np.where(scc, x, old)),
    "s_sext_i32_i16": alu("i32 < i16", lambda x: x),
    "s_sext_i32_i8": alu("i32 < i32", lambda x: x.astype(np.int8)),
    "s_abs_i32": _testing("i32", "i32", np.abs),
    "s_absdiff_i32": _testing("i32", "i32 i32", lambda a, b: np.abs(a - b)),
    "s_pack_ll_b32_b16": alu("u32 < u32 u32", lambda a, b: a & 0xFFFF | b << 16),
    "s_pack_lh_b32_b16": alu("u32 < u32 u32", lambda a, b: a & 0xFFFF | b & 0xFFFF0000),
    "s_pack_hh_b32_b16": alu("u32 < u32 u32", lambda a, b: a >> 16 | b & 0xFFFF0000),
}
