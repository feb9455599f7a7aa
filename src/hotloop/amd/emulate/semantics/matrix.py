"""MFMA, with the register layouts of "Matrix Arithmetic Instructions" in the ISA documents.

Products are summed in 64 bits and rounded once. Hardware rounds on the way, in an order that is not stated.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from hotloop.amd.emulate.decoder import TYPES, Decoder, Family, Reader
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.op import Step, Trait, Unit
from hotloop.amd.emulate.registers import LANES, Span
from hotloop.amd.emulate.semantics.conversions import power_of_two, small_float
from hotloop.amd.emulate.semantics.dpp import LANE
from hotloop.amd.emulate.waves import Waves
from hotloop.base.arrays import Array

_BITS = {"f64": 64, "f32": 32, "xf32": 32, "f16": 16, "bf16": 16, "fp6": 6, "bf6": 6, "fp4": 4}
_CHOSEN_FORMATS = ("fp8", "bf8", "fp6", "bf6", "fp4")  # by cbsz and blgp, where the name says f8f6f4
_SCALE_BLOCK = 32
# The lane that each lane takes B from, by blgp.
_LANE_GROUPS = (LANE, LANE % 32, LANE | 32, (LANE + 16) % LANES, *(LANE % 16 + 16 * row for row in range(4)))


@dataclass(frozen=True, slots=True)
class Shape:
    size: int  # M and N
    depth: int  # K
    blocks: int
    passes: int

    @property
    def items(self) -> int:
        """Of A or B, in each lane."""
        return self.size * self.depth * self.blocks // LANES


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
    span = decoder.input(index, shape.items * _BITS.get(name, 8) // 32)
    decoder.op.factors |= span.bits
    groups, is_cdna4, is_shuffled = (
        LANES // shape.size // shape.blocks,
        decoder.is_cdna4,
        (lanes != LANE).any(),
    )
    # 32 bytes in a lane are two runs of 16, one in each half of K.
    runs = 2 if shape.items == 32 and name not in _BITS else 1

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


def _mfma(result: str, formats: tuple[str, ...], shape: Shape, decoder: Decoder) -> Step:
    op, dtype = decoder.op, TYPES[result]
    op.unit, op.passes, op.lanes_read = Unit.MFMA, shape.passes, lambda waves: None  # EXEC is ignored
    op.traits = Trait.DGEMM if result == "f64" else Trait.NONE if formats[:1] == ("f32",) else Trait.XDL
    broadcast, source_block, group = (
        decoder.number("cbsz") % 8,
        decoder.number("abid") % 16,
        decoder.number("blgp") % 8,
    )
    if not formats:
        if max(broadcast, group) >= len(_CHOSEN_FORMATS):
            raise Unsupported("with this format")
        formats, op.passes = (
            (_CHOSEN_FORMATS[broadcast], _CHOSEN_FORMATS[group]),
            shape.passes << (min(broadcast, group) < 2),
        )
        broadcast = group = 0
    if result == "f64":
        op.passes <<= decoder.is_cdna4
    run = shape.size << broadcast
    a_lanes = (LANE - LANE % run + (source_block * shape.size + LANE % shape.size) % run) % LANES
    scales = [*_scales(decoder)] if "_scale_" in op.name else [None, None]
    a = _factor(decoder, 1, formats[0], shape, a_lanes, scales[0])
    b = _factor(decoder, 2, formats[-1], shape, _LANE_GROUPS[group], scales[1])
    order = _result_order(shape, 1 if result == "f64" else 4)
    target = decoder.output(0, len(order) * dtype.itemsize // 4)
    if decoder.span(decoder.text(3)):
        accumulator = decoder.input(3, target.size)
        op.accumulator = accumulator.bits
        c: Reader = lambda waves: _joined(waves.vectors(accumulator), dtype)  # noqa: E731
    else:
        constant = decoder.source(3, result)
        c = lambda waves: constant(waves).view(dtype)  # noqa: E731

    def step(waves: Waves) -> None:
        product = (a(waves) @ b(waves).swapaxes(2, 3)).reshape(len(waves), -1)
        total = product.take(order, axis=1).swapaxes(0, 1) + c(waves)
        rounded = (total.astype(np.int64) if result == "i32" else total).astype(dtype, order="C")
        waves.set_vectors(target, _parted(rounded), None)

    return step


def _joined(words: Array, dtype: np.dtype[Any]) -> Array:
    return (words[1::2].astype(np.uint64) << 32 | words[::2] if dtype.itemsize == 8 else words).view(dtype)


def _parted(values: Array) -> Array:
    if values.itemsize == 4:
        return values.view(np.uint32)
    return values[..., None].view(np.uint32).transpose(0, 3, 1, 2).reshape(-1, *values.shape[1:])


# For each format of A and B: the size, K, blocks and passes of each shape. The passes are from SISchedule.td.
_HALVES = "32 4 2 16, 16 4 4 8, 4 4 16 2, 32 8 1 8, 16 16 1 4, 32 16 1 8, 16 32 1 4"
_SHAPES = {
    "f32": "32 1 2 16, 16 1 4 8, 4 1 16 2, 32 2 1 16, 16 4 1 8",
    "xf32": "32 4 1 8, 16 8 1 4",
    "f16": _HALVES,
    "bf16": _HALVES,
    "i8": "32 4 2 16, 16 4 4 8, 4 4 16 2, 32 16 1 8, 16 32 1 4, 32 32 1 8, 16 64 1 4",
    "f64": "16 4 1 8",
    **{f"{a}_{b}": "32 16 1 8, 16 32 1 4" for a in ("fp8", "bf8") for b in ("fp8", "bf8")},
    "f8f6f4": "32 64 1 8, 16 128 1 4",
}


def _families() -> Iterator[tuple[str, Family]]:
    for name, shapes in _SHAPES.items():
        result, formats = (
            {"i8": "i32", "f64": "f64"}.get(name, "f32"),
            tuple(name.split("_")) * (name != "f8f6f4"),
        )
        for shape in (Shape(*map(int, text.split())) for text in shapes.split(",")):
            blocks = f"_{shape.blocks}b" * (shape.blocks > 1)
            for prefix in ("v_mfma",) if formats else ("v_mfma", "v_mfma_scale"):
                mnemonic = f"{prefix}_{result}_{shape.size}x{shape.size}x{shape.depth}{blocks}_{name}"
                yield mnemonic, partial(_mfma, result, formats, shape)


TABLE = dict(_families())
