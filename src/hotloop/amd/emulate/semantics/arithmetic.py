"""IEEE operations that NumPy lacks, and the steps of the hardware's division."""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any

import numpy as np

from hotloop.base.arrays import Array


def bits_of(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def flushed(values: Array) -> Array:
    return np.where(np.abs(values) < np.finfo(values.dtype).tiny, values * 0, values)


def fma(a: Array, b: Array, c: Array, exponent: Any = None) -> Array:
    """`(a * b + c) * 2**exponent`, rounded once."""
    if c.dtype == np.float64:
        return np.asarray(
            np.frompyfunc(_exact_fma, 4, 1)(a, b, c, 0 if exponent is None else exponent), np.float64
        )
    product, addend = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + addend
    # A double holds the product exactly. Once the sum is rounded to odd, rounding it again adds no error.
    part = total - product
    error = (product - (total - part)) + (addend - part)
    if error.any():
        is_moved = (np.abs(error) > 0) & (bits_of(total) & 1 == 0)
        total = np.where(is_moved, np.nextafter(total, error * np.inf), total)
    return np.asarray(total if exponent is None else np.ldexp(total, exponent)).astype(c.dtype)


def _exact_fma(a: float, b: float, c: float, exponent: int) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    if not (exact := (Fraction(a) * Fraction(b) + Fraction(c)) * Fraction(2) ** int(exponent)):
        return a * b + c  # for the sign of the zero
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def maximum(a: Array, b: Array) -> Array:
    """IEEE 754-2008's maxNum, with +0 above -0."""
    return _extreme(a, b, np.fmax(a, b), bits_of(a) & bits_of(b))


def minimum(a: Array, b: Array) -> Array:
    return _extreme(a, b, np.fmin(a, b), bits_of(a) | bits_of(b))


def _extreme(a: Array, b: Array, plain: Array, of_equals: Array) -> Array:
    result = np.where(a == b, of_equals.view(a.dtype), plain)
    if np.isnan(a + b).any():
        result = np.where(np.isnan(a), b, np.where(np.isnan(b), a, result))
        for each in (b, a):
            result = np.where(np.isnan(each) & ~is_quiet(each), quieted(each), result)
    return result


def is_quiet(values: Array) -> Array:
    return np.asarray(bits_of(values) == bits_of(quieted(values)))


def quieted(values: Array) -> Array:
    return np.asarray(bits_of(values) | 1 << np.finfo(values.dtype).nmant - 1).view(values.dtype)


def exponent_of(values: Array) -> Array:
    """As it is stored."""
    limits = np.finfo(values.dtype)
    return np.asarray(bits_of(values) >> limits.nmant & (1 << limits.nexp) - 1).astype(np.int32)


def div_scale(value: Array, denominator: Array, numerator: Array) -> tuple[Array, Array]:
    """Scales an operand so that no step of a division meets a denormal. Says if the quotient is scaled."""
    limits = np.finfo(value.dtype)
    scale, is_wide = _division_scale(value), value.dtype == np.float64
    has_tiny_reciprocal = np.abs(denominator) > 1 / limits.tiny
    has_tiny_quotient = np.abs(numerator / denominator) < limits.tiny
    is_denominator, is_numerator = value == denominator, value == numerator
    is_void = (numerator == 0) | (denominator == 0)
    cases = [
        (is_void, 0, False),
        (
            exponent_of(numerator) - exponent_of(denominator) >= (768 if is_wide else 96),
            scale * is_denominator,
            True,
        ),
        (exponent_of(denominator) == 0, scale, False),
        (has_tiny_reciprocal & has_tiny_quotient, -scale * is_denominator, True),
        (has_tiny_reciprocal, -scale, False),
        (has_tiny_quotient, scale * is_numerator, True),
        (exponent_of(numerator) <= limits.nmant + is_wide, scale, False),
    ]
    exponent: Any = 0
    flag: Any = False
    for condition, own_exponent, own_flag in reversed(cases):
        if condition.any():
            exponent, flag = np.where(condition, own_exponent, exponent), np.where(condition, own_flag, flag)
    return np.where(is_void, np.nan, np.ldexp(value, exponent)), flag


def div_fmas(a: Array, b: Array, quotient: Array, is_scaled: Array) -> Array:
    if not is_scaled.any():
        return fma(a, b, quotient)
    return fma(a, b, quotient, is_scaled * np.where(np.abs(quotient) >= 1, 1, -1) * _division_scale(quotient))


def div_fixup(quotient: Array, denominator: Array, numerator: Array) -> Array:
    limits, plain = np.finfo(quotient.dtype), numerator / denominator
    is_special = (numerator == 0) | (denominator == 0) | ~np.isfinite(numerator) | ~np.isfinite(denominator)
    underflows = exponent_of(numerator) - exponent_of(denominator) < limits.minexp - limits.nmant - 1
    size = np.where(underflows, 0, np.where(np.isnan(quotient), np.inf, quotient))
    return np.where(is_special, plain, np.copysign(size, plain))


def _division_scale(values: Array) -> int:
    return 128 if values.dtype == np.float64 else 64
