"""Operations on bits, which scalar and vector instructions share."""

from __future__ import annotations

import numpy as np

from hotloop.base.arrays import Array


def _flags(values: Array) -> Array:
    """Each bit, from the lowest, along a last axis."""
    return np.unpackbits(np.ascontiguousarray(values)[..., None].view(np.uint8), axis=-1, bitorder="little")


def count(values: Array) -> Array:
    return np.asarray(_flags(values).sum(axis=-1), np.uint32)


def trailing_zeros(values: Array) -> Array:
    return np.where(values == 0, -1, _flags(values).argmax(axis=-1))


def leading_zeros(values: Array) -> Array:
    return np.where(values == 0, -1, _flags(values)[..., ::-1].argmax(axis=-1))


def leading_signs(values: Array) -> Array:
    return leading_zeros(np.where(values < 0, ~values, values))


def reverse(values: Array) -> Array:
    return np.packbits(_flags(values)[..., ::-1], axis=-1, bitorder="little").view(values.dtype)[..., 0]


def amount(shift: Array, values: Array) -> Array:
    """As much of a shift as hardware reads, in the type of what it shifts."""
    return np.asarray(shift & 8 * values.itemsize - 1).astype(values.dtype, copy=False)


def left(values: Array, shift: Array) -> Array:
    return np.asarray(values << amount(shift, values))


def right(values: Array, shift: Array) -> Array:
    return np.asarray(values >> amount(shift, values))


def field(values: Array, first: Array, width: Array) -> Array:
    """Extended with its sign, if the values have one."""
    unused = (8 * values.itemsize - width.astype(np.int64)).clip(0).astype(values.dtype)
    return np.where(width == 0, 0, right(values, first) << unused >> unused)


def product_high(a: Array, b: Array) -> Array:
    return np.asarray(a.astype(f"{a.dtype.kind}8") * b >> 32)


def pair(low: Array, high: Array) -> Array:
    return np.array(np.broadcast_arrays(low, high))
