"""Vector instructions on integers and plain bits."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import partial, reduce

import numpy as np

from hotloop.amd.emulate.decoder import Decoder, Family
from hotloop.amd.emulate.op import Step
from hotloop.amd.emulate.semantics import bits
from hotloop.amd.emulate.semantics.alu import Function, alu
from hotloop.amd.emulate.semantics.dpp import LANE
from hotloop.amd.emulate.semantics.encodings import half
from hotloop.amd.emulate.semantics.floats import comparison
from hotloop.base.arrays import Array

RELATIONS: dict[str, Function] = {
    name: getattr(operator, name) for name in ("lt", "eq", "le", "gt", "ne", "ge")
}
_BINARY: dict[str, Function] = {
    "add": operator.add,
    "sub": operator.sub,
    "min": np.minimum,
    "max": np.maximum,
}
_BELOW = np.array([(1 << lane) - 1 for lane in LANE.tolist()], np.uint64)  # the lanes below each


def _low24(values: Array) -> Array:
    return np.asarray(values << 8 >> 8).astype(np.int64)


def with_carry(a: Array, b: Array, carry: Array | int = 0) -> tuple[Array, Array]:
    total = a.astype(np.int64) + b + carry
    return total, total >> 32 != 0


def with_borrow(a: Array, b: Array, borrow: Array | int = 0) -> tuple[Array, Array]:
    total = a.astype(np.int64) - b - borrow
    return total, total < 0


def _wide_mad(a: Array, b: Array, c: Array) -> tuple[Array, Array]:
    """The flag is bit 64 of the exact result."""
    product = a.astype(c.dtype) * b
    total = product + c
    carry = total.view(np.uint64) < product.view(np.uint64)
    return total, carry ^ (product < 0) ^ (c < 0)


def _permute(high: Array, low: Array, selectors: Array) -> Array:
    """Selectors 0 to 7 take a byte, 8 to 11 the sign of an odd byte, 12 zero and the rest 0xff."""
    whole = high.astype(np.uint64) << 32 | low
    choice = np.ascontiguousarray(selectors)[..., None].view(np.uint8)
    taken = (whole[..., None] >> np.where(choice < 8, choice * 8, (choice & 3) * 16 + 15)).astype(np.uint8)
    if choice.max() >= 8:
        taken = np.where(choice < 8, taken, np.where(choice < 12, taken & 1, choice > 12) * np.uint8(0xFF))
    return np.asarray(taken).view(np.uint32)[..., 0]


def _truth_table(kind: str, decoder: Decoder) -> Step:
    """As an exclusive or of products, of which the usual tables have few."""
    table = decoder.number("bitop3")
    products = [n for n in range(8) if sum(table >> m & 1 for m in range(8) if m & ~n == 0) % 2]

    def apply(*sources: Array) -> Array:
        zero = np.zeros((1, 1), sources[0].dtype)
        terms = (
            [s for s, bit in zip(sources, (4, 2, 1), strict=True) if n & bit] or [~zero] for n in products
        )
        return np.asarray(reduce(operator.xor, (reduce(operator.and_, term) for term in terms), zero))

    return alu(f"{kind} < {kind} {kind} {kind}", apply)(decoder)


def _dot(width: int, a: Array, b: Array, c: Array) -> Array:
    starts, widths = np.arange(0, 32, width)[:, None, None], np.array(width)
    first, second = (bits.field(each, starts, widths).astype(np.int64) for each in (a, b))
    return np.asarray((first * second).sum(axis=0) + c)


def _packed_move(decoder: Decoder) -> Step:
    target, selects = decoder.registers(0, 2), decoder.numbers("op_sel", [0, 0])
    decoder.word("op_sel_hi")  # which this instruction ignores
    low, high = (half(decoder, decoder.text(1 + n), selects[n]) for n in range(2))
    return lambda waves: waves.set_vectors(target, bits.pair(low(waves), high(waves)), waves.lanes)


def _swap(decoder: Decoder) -> Step:
    decoder.values = (*decoder.values, *decoder.values)  # both are results, and both are sources
    return alu("u32 u32 < u32 u32", lambda a, b: (b, a))(decoder)


def _of_size(size: int) -> Iterator[tuple[str, Family]]:
    u, i = f"u{size}", f"i{size}"
    for t in (u, i):
        for name, function in RELATIONS.items():
            yield from comparison(f"{name}_{t}", f"{t} {t}", function).items()
    shift = "u16" if size == 16 else "u32"
    for name, t, function in (
        ("lshlrev_b", u, bits.left),
        ("lshrrev_b", u, bits.right),
        ("ashrrev_i", i, bits.right),
    ):
        yield f"v_{name}{size}", alu(f"{t} < {shift} {t}", lambda n, x, f=function: f(x, n))
        if size == 16:
            yield f"v_pk_{name}16", alu(f"2{t} < 2u16 2{t}", lambda n, x, f=function: f(x, n))
    if size == 64:
        return
    ternary: dict[str, Function] = {
        "min3": lambda a, b, c: np.minimum(np.minimum(a, b), c),
        "max3": lambda a, b, c: np.maximum(np.maximum(a, b), c),
        "med3": lambda a, b, c: np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c)),
    }
    for t in (u, i):
        for name, function in _BINARY.items():
            yield f"v_{name}_{t}", alu(f"{t} < {t} {t}", function, clamps=True)
        for name, function in ternary.items():
            yield f"v_{name}_{t}", alu(f"{t} < {t} {t} {t}", function)
    yield f"v_subrev_{u}", alu(f"{u} < {u} {u}", lambda a, b: b - a, clamps=True)
    yield f"v_bitop3_b{size}", partial(_truth_table, u)


def _of_sign(sign: str) -> Iterator[tuple[str, Family]]:
    short, t, wide = f"{sign}16", f"{sign}32", f"{sign}64"
    for name, function in _BINARY.items():
        yield f"v_pk_{name}_{short}", alu(f"2{short} < 2{short} 2{short}", function, clamps=True)
    mad: Function = lambda a, b, c: a.astype(c.dtype) * b + c  # noqa: E731
    yield f"v_pk_mad_{short}", alu(f"2{short} < 2{short} 2{short} 2{short}", mad, clamps=True)
    yield f"v_mad_{short}", alu(f"{short} < {short} {short} {short}", mad, clamps=True)
    yield f"v_mad_legacy_{short}", alu(f"{short} < {short} {short} {short}", mad, clamps=True)
    yield f"v_mad_{t}_{short}", alu(f"{t} < {short} {short} {t}", mad, clamps=True)
    yield f"v_mad_{wide}_{t}", alu(f"{wide} mask < {t} {t} {wide}", _wide_mad)
    yield f"v_mul_{t}_{sign}24", alu(f"{t} < {t} {t}", lambda a, b: _low24(a) * _low24(b))
    yield f"v_mul_hi_{t}_{sign}24", alu(f"{t} < {t} {t}", lambda a, b: _low24(a) * _low24(b) >> 32)
    yield f"v_mad_{t}_{sign}24", alu(f"{t} < {t} {t} {t}", lambda a, b, c: _low24(a) * _low24(b) + c)
    yield f"v_mul_hi_{t}", alu(f"{t} < {t} {t}", bits.product_high)
    yield f"v_bfe_{t}", alu(f"{t} < {t} u32 u32", lambda x, first, width: bits.field(x, first, width & 31))
    for count in (2, 4, 8):
        dot = partial(_dot, 32 // count)
        yield f"v_dot{count}_{t}_{sign}{32 // count}", alu(f"{t} < {t} {t} {t}", dot)
        yield f"v_dot{count}c_{t}_{sign}{32 // count}", alu(f"{t} < {t} {t} old", dot)


_ON_WORDS: dict[str, Function] = {
    "mov_b32": lambda x: x,
    "accvgpr_read_b32": lambda x: x,
    "accvgpr_write_b32": lambda x: x,
    "accvgpr_mov_b32": lambda x: x,
    "not_b32": lambda x: ~x,
    "bfrev_b32": lambda x: bits.reverse(x),
    "ffbh_u32": lambda x: bits.leading_zeros(x),
    "ffbh_i32": lambda x: bits.leading_signs(x.view(np.int32)),
    "ffbl_b32": lambda x: bits.trailing_zeros(x),
    "and_b32": lambda a, b: a & b,
    "or_b32": lambda a, b: a | b,
    "xor_b32": lambda a, b: a ^ b,
    "xnor_b32": lambda a, b: ~(a ^ b),
    "mul_lo_u32": lambda a, b: a * b,
    "bcnt_u32_b32": lambda x, addend: bits.count(x) + addend,
    "bfm_b32": lambda width, first: bits.left(bits.left(np.ones_like(width), width) - 1, first),
    "mbcnt_lo_u32_b32": lambda mask, addend: bits.count(mask & _BELOW) + addend,
    "mbcnt_hi_u32_b32": lambda mask, addend: bits.count(mask & _BELOW >> 32) + addend,
    "add3_u32": lambda a, b, c: a + b + c,
    "or3_b32": lambda a, b, c: a | b | c,
    "and_or_b32": lambda a, b, c: a & b | c,
    "xad_u32": lambda a, b, c: (a ^ b) + c,
    "lshl_add_u32": lambda a, n, c: bits.left(a, n) + c,
    "add_lshl_u32": lambda a, b, n: bits.left(a + b, n),
    "lshl_or_b32": lambda a, n, c: bits.left(a, n) | c,
    "bfi_b32": lambda mask, a, b: mask & a | ~mask & b,
    "sad_u32": lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c,
    "alignbit_b32": lambda high, low, n: (high.astype(np.uint64) << 32 | low) >> (n & 31),
    "alignbyte_b32": lambda high, low, n: (high.astype(np.uint64) << 32 | low) >> 8 * (n & 3),
    "perm_b32": _permute,
}

TABLE: dict[str, Family] = {
    **{f"v_{name}": alu("u32 <" + " u32" * f.__code__.co_argcount, f) for name, f in _ON_WORDS.items()},
    **{name: family for size in (16, 32, 64) for name, family in _of_size(size)},
    **{name: family for sign in "ui" for name, family in _of_sign(sign)},
    "v_mov_b64": alu("u64 < u64", lambda x: x),
    "v_pk_mov_b32": _packed_move,
    "v_swap_b32": _swap,
    "v_cndmask_b32": alu("u32 < u32 u32 mask", lambda a, b, flags: np.where(flags, b, a)),
    "v_mul_lo_u16": alu("u16 < u16 u16", operator.mul),
    "v_pk_mul_lo_u16": alu("2u16 < 2u16 2u16", operator.mul),
    "v_lshl_add_u64": alu("u64 < u64 u32 u64", lambda a, n, c: bits.left(a, n & 7) + c),
    "v_add_co_u32": alu("u32 mask < u32 u32", with_carry),
    "v_sub_co_u32": alu("u32 mask < u32 u32", with_borrow),
    "v_subrev_co_u32": alu("u32 mask < u32 u32", lambda a, b: with_borrow(b, a)),
    "v_addc_co_u32": alu("u32 mask < u32 u32 mask", with_carry),
    "v_subb_co_u32": alu("u32 mask < u32 u32 mask", with_borrow),
    "v_subbrev_co_u32": alu("u32 mask < u32 u32 mask", lambda a, b, borrow: with_borrow(b, a, borrow)),
}
