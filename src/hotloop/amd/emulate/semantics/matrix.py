"""MFMA, with the register layouts of "Matrix Arithmetic Instructions" in the ISA documents.

Products are summed in 64 bits and rounded once. Hardware rounds on the way, in an order that is not stated.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from hotloop.amd.emulate.decoder import TYPES, Decoder, Family, Reader
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.op import Step
from hotloop.amd.emulate.semantics.conversions import power_of_two, small_float
from hotloop.amd.emulate.semantics.dpp import LANE
from hotloop.amd.emulate.waves import Waves
from hotloop.amd.isa.matrix import DENSE, SPARSE, Shape
from hotloop.amd.isa.registers import LANES, Span
from hotloop.base.arrays import Array

_BITS = {"f64": 64, "f32": 32, "xf32": 32, "f16": 16, "bf16": 16, "fp6": 6, "bf6": 6, "fp4": 4}
_CHOSEN_FORMATS = ("fp8", "bf8", "fp6", "bf6", "fp4")  # by cbsz and blgp, where the name says f8f6f4
_SCALE_BLOCK = 32
# The lane that each lane takes B from, by blgp.
_LANE_GROUPS = (LANE, LANE % 32, LANE | 32, (LANE + 16) % LANES, *(LANE % 16 + 16 * row for row in range(4)))


@cache
def _result_order(shape: Shape, run: int) -> Array:
    """For each item and lane, its element of the flattened blocks. A lane holds `run` rows in a row."""
    size = shape.size
    block, row, column = np.indices((shape.blocks, size, size))
    blocks_across = -(-LANES * run // size**2)
    runs_across = LANES // blocks_across // size
    item = row % run + run * (
        row // (run * runs_across) + size // (run * runs_across) * (block // blocks_across)
    )
    lane = column + size * (row // run % runs_across + runs_across * (block % blocks_across))
    return np.argsort((item * LANES + lane).ravel()).reshape(-1, LANES)


@cache
def _values(name: str, is_cdna4: bool) -> Array:
    """Of each code of a format of at most 16 bits."""
    dtype: np.dtype[Any] = (
        np.dtype(np.int8) if name == "i8" else TYPES.get(name) or small_float(name, is_cdna4)
    )
    with np.errstate(all="ignore"):
        return np.arange(1 << _BITS.get(name, 8), dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float64)


def _items(name: str, is_cdna4: bool, span: Span, waves: Waves) -> Array:
    """By wave, lane and item."""
    words, width = np.ascontiguousarray(waves.vectors(span).transpose(1, 2, 0)), _BITS.get(name, 8)
    if width >= 32:
        kept = words & 0xFFFFE000 if name == "xf32" else words
        return kept.view(f"f{width // 8}").astype(np.float64)
    if width >= 8:
        codes = words.view(f"u{width // 8}")
    else:
        flags = np.unpackbits(words.view(np.uint8), axis=-1, bitorder="little").reshape(
            *words.shape[:2], -1, width
        )
        codes = np.packbits(flags, axis=-1, bitorder="little")[..., 0]
    return _values(name, is_cdna4).take(codes)


def _factor(
    decoder: Decoder, index: int, name: str, shape: Shape, lanes: Array, scale: Reader | None
) -> Reader:
    """By wave, block, row and K. B is seen transposed."""
    count = shape.size * shape.depth * shape.blocks // LANES  # of its items in each lane
    span = decoder.registers(index, count * _BITS.get(name, 8) // 32)
    groups, is_cdna4, is_shuffled = (
        LANES // shape.size // shape.blocks,
        decoder.is_cdna4,
        (lanes != LANE).any(),
    )
    # 32 bytes in a lane are two runs of 16, one in each half of K.
    runs = 2 if span.size == 8 else 1

    def read(waves: Waves) -> Array:
        items = _items(name, is_cdna4, span, waves)
        items = (items[:, lanes] if is_shuffled else items).reshape(
            len(waves), groups, shape.blocks, shape.size, runs, -1
        )
        matrix = items.transpose(0, 2, 3, 4, 1, 5).reshape(len(waves), shape.blocks, shape.size, shape.depth)
        if scale:
            scales = np.broadcast_to(scale(waves), waves.active.shape).reshape(
                len(waves), 1, groups, shape.size
            )
            matrix = matrix * scales.swapaxes(2, 3).repeat(_SCALE_BLOCK, axis=3)
        return matrix

    return read


def _scales(decoder: Decoder) -> Iterator[Reader]:
    lows, highs = decoder.numbers("op_sel", [0, 0]), decoder.numbers("op_sel_hi", [0, 0])
    for n in range(2):
        shift = 8 * (lows[n] & 1) + 16 * (highs[n] & 1)
        yield partial(
            lambda read, shift, waves: power_of_two(read(waves) >> shift & 0xFF), decoder.source(4 + n), shift
        )


def _mfma(shape: Shape, decoder: Decoder) -> Step:
    formats, dtype = shape.formats, TYPES[shape.result]
    broadcast, source_block, group = (
        decoder.number("cbsz") % 8,
        decoder.number("abid") % 16,
        decoder.number("blgp") % 8,
    )
    if not formats:
        if max(broadcast, group) >= len(_CHOSEN_FORMATS):
            raise Unsupported("with this format")
        formats, broadcast, group = (_CHOSEN_FORMATS[broadcast], _CHOSEN_FORMATS[group]), 0, 0
    run = shape.size << broadcast
    a_lanes = (LANE - LANE % run + (source_block * shape.size + LANE % shape.size) % run) % LANES
    scales = [*_scales(decoder)] if "_scale_" in decoder.name else [None, None]
    a = _factor(decoder, 1, formats[0], shape, a_lanes, scales[0])
    b = _factor(decoder, 2, formats[-1], shape, _LANE_GROUPS[group], scales[1])
    if decoder.span(decoder.text(3)):
        return _accumulating(decoder, shape, a, b, 3)
    constant = decoder.source(3, shape.result)
    return _accumulating(decoder, shape, a, b, lambda waves: constant(waves).view(dtype))


def _sparse_mfma(shape: Shape, decoder: Decoder) -> Step:
    """A holds two of each four values along K, and two bits for each say which of the four it is."""
    held, groups = shape._replace(depth=shape.depth // 2), LANES // shape.size
    values, b = (
        _factor(decoder, 1, shape.formats[0], held, LANE, None),
        _factor(decoder, 2, shape.formats[-1], shape, LANE, None),
    )
    # A register has room for several sets of indices. Unless cbsz is set, abid chooses one.
    count, chosen = held.depth // groups, decoder.number("abid") * (decoder.number("cbsz") % 4 == 0)
    shifts = 2 * (chosen * count % 16 + np.arange(count))
    indices = decoder.reader(decoder.registers(3, 1))

    def a(waves: Waves) -> Array:
        places = (indices(waves)[..., None] >> shifts & 3).reshape(len(waves), groups, shape.size, count)
        places = places.swapaxes(1, 2).reshape(len(waves), 1, shape.size, held.depth, 1)
        spread = np.where(places == np.arange(4), values(waves)[..., None], 0)
        return np.asarray(spread[..., ::2, :] + spread[..., 1::2, :]).reshape(
            len(waves), 1, shape.size, shape.depth
        )

    return _accumulating(decoder, shape, a, b, 0)


def _accumulating(decoder: Decoder, shape: Shape, a: Reader, b: Reader, c: Reader | int) -> Step:
    """`c` may be the position of an operand."""
    dtype, order = TYPES[shape.result], _result_order(shape, 1 if shape.result == "f64" else 4)
    target = decoder.registers(0, len(order) * dtype.itemsize // 4)
    addend = partial(_joined, decoder.registers(c, target.size), dtype) if isinstance(c, int) else c
    decoder.lanes_read = lambda waves: None  # EXEC is ignored

    def step(waves: Waves) -> None:
        product = (a(waves) @ b(waves).swapaxes(2, 3)).reshape(len(waves), -1)
        total = product.take(order, axis=1).swapaxes(0, 1) + addend(waves)
        rounded = (total.astype(np.int64) if shape.result == "i32" else total).astype(dtype, order="C")
        waves.set_vectors(target, _parted(rounded), None)

    return step


def _joined(span: Span, dtype: np.dtype[Any], waves: Waves) -> Array:
    words = waves.vectors(span)
    return (words[1::2].astype(np.uint64) << 32 | words[::2] if dtype.itemsize == 8 else words).view(dtype)


def _parted(values: Array) -> Array:
    if values.itemsize == 4:
        return values.view(np.uint32)
    return values[..., None].view(np.uint32).transpose(0, 3, 1, 2).reshape(-1, *values.shape[1:])


TABLE: dict[str, Family] = {
    **{name: partial(_mfma, shape) for name, shape in DENSE.items() if name != "v_mfma_f64_4x4x4_4b_f64"},
    **{name: partial(_sparse_mfma, shape) for name, shape in SPARSE.items()},
}
