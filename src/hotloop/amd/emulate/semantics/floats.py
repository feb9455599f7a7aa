"""Floating-point arithmetic and comparisons, plain and packed."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import partial

import numpy as np

from hotloop.amd.emulate.decoder import Family
from hotloop.amd.emulate.semantics import arithmetic
from hotloop.amd.emulate.semantics.alu import Function, alu
from hotloop.amd.emulate.semantics.arithmetic import exponent_of, flushed, fma, maximum, minimum
from hotloop.base.arrays import Array

_COMPARISONS: dict[str, Function] = {
    "lt": operator.lt,
    "eq": operator.eq,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "lg": lambda a, b: (a < b) | (a > b),
    "o": lambda a, b: (a == a) & (b == b),
}
_NEGATIONS = {"lt": "nlt", "eq": "neq", "le": "nle", "gt": "ngt", "ge": "nge", "lg": "nlg", "o": "u"}
_TRANSCENDENTALS: dict[str, Function] = {
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsq": lambda x: 1 / np.sqrt(x),
    "exp": np.exp2,
    "log": np.log2,
    "sin": lambda turns: np.sin((turns - np.rint(turns)) * (2 * np.pi)),
    "cos": lambda turns: np.cos((turns - np.rint(turns)) * (2 * np.pi)),
}


def comparison(name: str, sources: str, function: Function) -> dict[str, Family]:
    return {
        f"v_cmp_{name}": alu(f"mask < {sources}", function),
        f"v_cmpx_{name}": alu(f"mask exec < {sources}", lambda a, b: (function(a, b),) * 2),
    }


def _transcendental(function: Function, x: Array) -> Array:
    """Rounded correctly, which hardware is not. In 32 bits it never takes or gives a denormal."""
    if x.dtype != np.float32:
        return np.asarray(function(x.astype(np.float64)))
    return flushed(function(flushed(x).astype(np.float64)).astype(np.float32))


def _is_in_class(x: Array, classes: Array) -> Array:
    size = (x != 0).astype(np.int32) + (exponent_of(x) > 0) + np.isinf(x)
    bit = np.where(np.isnan(x), arithmetic.is_quiet(x), np.where(np.signbit(x), 5 - size, 6 + size))
    return np.asarray(classes >> bit & 1, bool)


def _fraction(x: Array) -> Array:
    return np.asarray(np.minimum(x - np.floor(x), np.nextafter(x.dtype.type(1), x.dtype.type(0))))


def _median(a: Array, b: Array, c: Array) -> Array:
    ordinary = maximum(minimum(a, b), minimum(maximum(a, b), c))
    return np.where(np.isnan(a) | np.isnan(b) | np.isnan(c), minimum(minimum(a, b), c), ordinary)


def _propagating(extreme: Function, a: Array, b: Array, c: Array) -> Array:
    """IEEE 754-2019's maximum and minimum."""
    ordinary: Array = extreme(extreme(a, b), c)
    return np.where(np.isnan(a) | np.isnan(b) | np.isnan(c), a + b + c, ordinary)


def _dot(a: Array, b: Array, c: Array) -> Array:
    return np.asarray((a.astype(np.float64) * b.astype(np.float64)).sum(axis=0) + c)


def _of_type(t: str) -> Iterator[tuple[str, Family]]:
    unary: dict[str, Function] = {
        "trunc": np.trunc,
        "ceil": np.ceil,
        "floor": np.floor,
        "rndne": np.rint,
        "fract": _fraction,
        "frexp_mant": lambda x: np.frexp(x)[0],
    }
    binary: dict[str, Function] = {
        "add": operator.add,
        "sub": operator.sub,
        "subrev": lambda a, b: b - a,
        "mul": operator.mul,
        "min": minimum,
        "max": maximum,
    }
    ternary: dict[str, Function] = {
        "fma": fma,
        "div_fixup": arithmetic.div_fixup,
        "min3": lambda a, b, c: minimum(minimum(a, b), c),
        "max3": lambda a, b, c: maximum(maximum(a, b), c),
        "med3": _median,
    }
    for count, functions in enumerate((unary, binary, ternary), 1):
        for name, function in functions.items():
            yield f"v_{name}_{t}", alu(f"{t} <" + f" {t}" * count, function)
    for name, function in _TRANSCENDENTALS.items():
        yield f"v_{name}_{t}", alu(f"{t} < {t}", partial(_transcendental, function))
    integer = "i16" if t == "f16" else "i32"
    yield f"v_ldexp_{t}", alu(f"{t} < {t} {integer}", lambda x, n: np.ldexp(x.astype(np.float64), n))
    yield f"v_frexp_exp_{integer}_{t}", alu(f"{integer} < {t}", lambda x: np.frexp(x)[1] * np.isfinite(x))
    yield from comparison(f"class_{t}", f"{t} u32", _is_in_class).items()
    for name, function in _COMPARISONS.items():
        yield from comparison(f"{name}_{t}", f"{t} {t}", function).items()
        yield from comparison(
            f"{_NEGATIONS[name]}_{t}", f"{t} {t}", lambda a, b, f=function: ~f(a, b)
        ).items()
    if t != "f16":
        yield f"v_fmac_{t}", alu(f"{t} < {t} {t} old", fma)
        yield f"v_div_scale_{t}", alu(f"{t} mask < {t} {t} {t}", arithmetic.div_scale)
        yield f"v_div_fmas_{t}", alu(f"{t} < {t} {t} {t} vcc", arithmetic.div_fmas)


TABLE: dict[str, Family] = {
    **{name: family for t in ("f16", "f32", "f64") for name, family in _of_type(t)},
    "v_rcp_iflag_f32": alu("f32 < f32", partial(_transcendental, np.reciprocal)),
    "v_mul_legacy_f32": alu("f32 < f32 f32", lambda a, b: np.where((a == 0) | (b == 0), 0, a * b)),
    "v_fmamk_f32": alu("f32 < f32 f32 f32", fma),
    "v_fmaak_f32": alu("f32 < f32 f32 f32", fma),
    "v_maximum3_f32": alu("f32 < f32 f32 f32", partial(_propagating, maximum)),
    "v_minimum3_f32": alu("f32 < f32 f32 f32", partial(_propagating, minimum)),
    "v_fma_mix_f32": alu("f32 < mix mix mix", fma),
    "v_fma_mixlo_f16": alu("f16 < mix mix mix", fma),
    "v_fma_mixhi_f16": alu("f16 < mix mix mix", fma),
    **{f"v_pk_add_{t}": alu(f"2{t} < 2{t} 2{t}", operator.add) for t in ("f16", "f32")},
    **{f"v_pk_mul_{t}": alu(f"2{t} < 2{t} 2{t}", operator.mul) for t in ("f16", "f32")},
    **{f"v_pk_fma_{t}": alu(f"2{t} < 2{t} 2{t} 2{t}", fma) for t in ("f16", "f32")},
    "v_pk_fmac_f16": alu("2f16 < 2f16 2f16 old", fma),
    "v_pk_min_f16": alu("2f16 < 2f16 2f16", minimum),
    "v_pk_max_f16": alu("2f16 < 2f16 2f16", maximum),
    "v_pk_maximum3_f16": alu("2f16 < 2f16 2f16 2f16", partial(_propagating, maximum)),
    "v_pk_minimum3_f16": alu("2f16 < 2f16 2f16 2f16", partial(_propagating, minimum)),
    **{f"v_dot2_f32_{t}": alu(f"f32 < 2{t} 2{t} f32", _dot) for t in ("f16", "bf16")},
    **{f"v_dot2c_f32_{t}": alu(f"f32 < 2{t} 2{t} old", _dot) for t in ("f16", "bf16")},
}
