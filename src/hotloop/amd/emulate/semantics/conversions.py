"""Conversions between number formats."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hotloop.amd.emulate.decoder import TYPES, Decoder, Family
from hotloop.amd.emulate.op import Step
from hotloop.amd.emulate.semantics import bits
from hotloop.amd.emulate.semantics.alu import Function, alu
from hotloop.amd.emulate.semantics.arithmetic import bits_of, exponent_of
from hotloop.base.arrays import Array, Dtypes

_MOST_FP4 = 6.0
_NARROWEST = {"fp6": "float6_e2m3fn", "bf6": "float6_e3m2fn", "fp4": "float4_e2m1fn"}
_CDNA3 = Dtypes({"fp8": "float8_e4m3fnuz", "bf8": "float8_e5m2fnuz", **_NARROWEST})
_CDNA4 = Dtypes({"fp8": "float8_e4m3fn", "bf8": "float8_e5m2", **_NARROWEST})


def small_float(name: str, is_cdna4: bool) -> np.dtype[Any]:
    """CDNA3 has AMD's own 8-bit formats, and CDNA4 those of the Open Compute Project."""
    return (_CDNA4 if is_cdna4 else _CDNA3)[name]


def _limits(dtype: np.dtype[Any]) -> Any:
    import ml_dtypes  # slow to load

    finfo: Function = ml_dtypes.finfo
    return finfo(dtype)


def power_of_two(exponent: Array) -> Array:
    """A scale in the E8M0 format."""
    return np.where(exponent == 255, np.nan, np.ldexp(1.0, exponent.astype(np.int32) - 127))


def _to_integer(kind: str, x: Array) -> Array:
    limits = np.iinfo(TYPES[kind])
    return np.asarray(np.nan_to_num(x.astype(np.float64)).clip(limits.min, limits.max)).astype(np.int64)


def _toward_zero(x: Array) -> Array:
    nearest = x.astype(np.float16)
    return np.where(np.abs(nearest) > np.abs(x), np.nextafter(nearest, np.float16(0)), nearest)


def _widened(dtype: np.dtype[Any], count: int, packed: Array, scale: Array | None = None) -> Array:
    width = _limits(dtype).bits
    codes = np.array([packed >> width * n & (1 << width) - 1 for n in range(count)], np.uint8)
    values = codes.view(dtype).astype(np.float64) * (1 if scale is None else power_of_two(exponent_of(scale)))
    return np.asarray(values if count == 2 else values[0])


def _narrowed(dtype: np.dtype[Any], pair: Array, saturates: Array, scale: Array | None = None) -> Array:
    values = pair.astype(np.float64) / (1 if scale is None else power_of_two(exponent_of(scale)))
    if saturates:
        most = float(_limits(dtype).max)
        values = np.where(np.isinf(values), values, values.clip(-most, most))
    low, high = values.astype(np.float32).astype(dtype).view(np.uint8).astype(np.uint16)
    return np.asarray(high << 8 | low)


def _halves(kind: str, word: Array) -> Array:
    return np.array((word, word >> 16)).astype(np.uint16).view(TYPES[kind])


def _with_byte(word: Array, number: Array | int, byte: Array) -> Array:
    shift = np.asarray(8 * (number & 3), np.uint32)
    return np.asarray(word & ~(np.uint32(0xFF) << shift) | byte.astype(np.uint32) << shift)


def _to_fp4(kind: str, decoder: Decoder) -> Step:
    """Two values go into the byte that op_sel numbers. The format has no infinity and no NaN."""
    *_, low, high = decoder.numbers("op_sel", [0] * 4)

    def convert(pair: Array, scale: Array, old: Array) -> Array:
        values = pair.astype(np.float64) / power_of_two(exponent_of(scale))
        values = np.where(np.isnan(values), np.copysign(_MOST_FP4, values), values)
        first, second = values.clip(-_MOST_FP4, _MOST_FP4).astype(small_float("fp4", True)).view(np.uint8)
        return _with_byte(old, (low & 1) + 2 * (high & 1), second << 4 | first)

    if kind == "f32":
        return alu("u32 < f32 f32 f32 old", lambda a, b, *rest: convert(bits.pair(a, b), *rest))(decoder)
    return alu("u32 < u32 f32 old", lambda word, *rest: convert(_halves(kind, word), *rest))(decoder)


def _with_format(name: str, signature: str, function: Function, selects_byte: bool, decoder: Decoder) -> Step:
    """`function` takes the format first. With `selects_byte`, op_sel numbers a byte of the source."""
    own = partial(function, small_float(name, decoder.is_cdna4))
    if not selects_byte:
        return alu(signature, own)(decoder)
    low, high, *_ = decoder.numbers("op_sel", [0, 0])
    return alu(signature, lambda word, scale: own(word >> 8 * (low & 1) + 16 * (high & 1), scale))(decoder)


def _of_small_float(name: str) -> Iterator[tuple[str, Family]]:
    def family(signature: str, function: Function, selects_byte: bool = False) -> Family:
        return partial(_with_format, name, signature, function, selects_byte)

    def one(dtype: np.dtype[Any], *sources: Array) -> Array:
        return _widened(dtype, 1, *sources)

    def two(dtype: np.dtype[Any], *sources: Array) -> Array:
        return _widened(dtype, 2, *sources)

    is_nibble = name == "fp4"
    for t in ("f32", "f16", "bf16"):
        source = "u32" if is_nibble else "u16"
        yield f"v_cvt_scalef32_pk_{t}_{name}", family(f"2{t} < {source} f32", two, is_nibble)
    if is_nibble:
        return
    yield f"v_cvt_f32_{name}", family("f32 < u32", one)
    yield f"v_cvt_pk_f32_{name}", family("2f32 < u32", two)
    yield f"v_cvt_scalef32_f32_{name}", family("f32 < u32 f32", one, True)
    yield (
        f"v_cvt_pk_{name}_f32",
        family("u16 < f32 f32 saturates", lambda dtype, a, b, mode: _narrowed(dtype, bits.pair(a, b), mode)),
    )
    yield (
        f"v_cvt_scalef32_pk_{name}_f32",
        family(
            "u16 < f32 f32 f32 saturates",
            lambda d, a, b, scale, mode: _narrowed(d, bits.pair(a, b), mode, scale),
        ),
    )
    for t in ("f16", "bf16"):
        yield (
            f"v_cvt_scalef32_pk_{name}_{t}",
            family(
                "u16 < u32 f32 saturates",
                lambda d, x, scale, mode, t=t: _narrowed(d, _halves(t, x), mode, scale),
            ),
        )


def _saturating_pair(low: int, high: int, a: Array, b: Array) -> Array:
    return bits.pair(a, b).clip(low, high)


def _shifted_bytes(low: int, high: int, a: Array, b: Array, shift: Array) -> Array:
    first, second = _saturating_pair(low, high, bits.right(a, shift), bits.right(b, shift)) & 0xFF
    return np.asarray(second << 8 | first)


_PLAIN = "f32_i32 f32_u32 f32_f16 f32_bf16 f32_f64 f16_f32 f16_i16 f16_u16 f64_f32 f64_i32 f64_u32"
_TO_INTEGER = "i32_f32 u32_f32 i32_f64 u32_f64 i16_f16 u16_f16"

TABLE: dict[str, Family] = {
    **{f"v_cvt_{types}": alu(types.replace("_", " < "), lambda x: x) for types in _PLAIN.split()},
    **{
        f"v_cvt_{ts}": alu(ts.replace("_", " < "), partial(_to_integer, ts[:3])) for ts in _TO_INTEGER.split()
    },
    **{f"v_cvt_f32_ubyte{n}": alu("f32 < u32", lambda x, n=n: x >> 8 * n & 0xFF) for n in range(4)},
    **{name: family for small in ("fp8", "bf8", "fp4") for name, family in _of_small_float(small)},
    **{f"v_cvt_scalef32_pk_fp4_{kind}": partial(_to_fp4, kind) for kind in ("f32", "f16", "bf16")},
    "v_cvt_off_f32_i4": alu("f32 < i32", lambda x: (x << 28 >> 28) / 16),
    "v_cvt_pk_u8_f32": alu(
        "u32 < f32 u32 u32", lambda x, n, old: _with_byte(old, n, np.nan_to_num(np.rint(x)).clip(0, 255))
    ),
    "v_cvt_flr_i32_f32": alu("i32 < f32", lambda x: _to_integer("i32", np.floor(x))),
    "v_cvt_rpi_i32_f32": alu("i32 < f32", lambda x: _to_integer("i32", np.floor(x.astype(np.float64) + 0.5))),
    "v_cvt_pk_f16_f32": alu("2f16 < f32 f32", bits.pair),
    "v_cvt_pk_bf16_f32": alu("2bf16 < f32 f32", bits.pair),
    "v_cvt_pkrtz_f16_f32": alu("2u16 < f32 f32", lambda a, b: bits_of(_toward_zero(bits.pair(a, b)))),
    "v_cvt_pk_u16_u32": alu("2u16 < u32 u32", partial(_saturating_pair, 0, 2**16 - 1)),
    "v_cvt_pk_i16_i32": alu("2i16 < i32 i32", partial(_saturating_pair, -(2**15), 2**15 - 1)),
    "v_ashr_pk_u8_i32": alu("u16 < i32 i32 u32", partial(_shifted_bytes, 0, 255)),
    "v_ashr_pk_i8_i32": alu("u16 < i32 i32 u32", partial(_shifted_bytes, -128, 127)),
    "v_pack_b32_f16": alu("2f16 < f16 f16", bits.pair),
}
