"""Loads, stores and atomics on LDS."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from hotloop.amd.emulate.decoder import Decoder, Family
from hotloop.amd.emulate.op import Step
from hotloop.amd.emulate.semantics import transfers
from hotloop.amd.emulate.semantics.transfers import UPDATES, Place, Size, Update
from hotloop.amd.emulate.waves import Waves
from hotloop.base.arrays import Array


def _places(decoder: Decoder, index: int, stride: int = 0) -> Callable[[Waves], list[Place]]:
    """With a stride there are two, and their offsets count strides."""
    read = decoder.reader(decoder.registers(index, 1))
    offsets = (
        [decoder.number(f"offset{n}") * stride for n in range(2)] if stride else [decoder.number("offset")]
    )
    added = [np.uint32(offset % 2**32) for offset in offsets]
    return lambda waves: [
        Place(waves.memory.lds, (read(waves) + n).astype(np.int64), waves.lanes) for n in added
    ]


def _read(size: Size, stride: int, arrange: Callable[[Array], Array] | None, decoder: Decoder) -> Step:
    target, places = decoder.registers(0, size.registers * (2 if stride else 1)), _places(decoder, 1, stride)

    def step(waves: Waves) -> None:
        parts = [transfers.load(waves, place, size.width) for place in places(waves)]
        data = np.concatenate(parts, axis=-1) if stride else parts[0]
        transfers.to_registers(waves, target, arrange(data) if arrange else data, size)
        waves.issue()

    return step


def _transposed(width: int, data: Array) -> Array:
    """Each 16 lanes read a matrix with rows of 16 elements of `width` bits. Each lane keeps a column."""
    if width == 4:
        columns = _transposed(8, np.stack((data & 15, data >> 4), axis=-1).reshape(len(data), -1, 16))
        return np.asarray(columns[..., ::2] | columns[..., 1::2] << 4)
    elements = data.view(f"u{width // 8}")
    columns = elements.reshape(len(data), -1, elements.shape[-1], 16).swapaxes(2, 3)
    return np.ascontiguousarray(columns).reshape(elements.shape).view(np.uint8)


def _write(size: Size, stride: int, decoder: Decoder) -> Step:
    places = _places(decoder, 0, stride)
    spans = [decoder.registers(1 + n, size.registers) for n in range(2 if stride else 1)]

    def step(waves: Waves) -> None:
        for place, span in zip(places(waves), spans, strict=True):
            transfers.store(waves, place, transfers.from_registers(waves, span, size))
        waves.issue()

    return step


def _atomic(function: Update, kind: str, returns: bool, decoder: Decoder) -> Step:
    size = 2 if kind.endswith("64") else 1
    target, places = decoder.registers(0, size) if returns else None, _places(decoder, int(returns))
    # Unlike in memory, the value to compare with comes before the one to store.
    spans = [decoder.registers(returns + n, size) for n in ((2, 1) if "cmpst" in decoder.name else (1,))]

    def step(waves: Waves) -> None:
        operands = [transfers.from_registers(waves, span) for span in spans]
        old = transfers.update(waves, places(waves)[0], function, kind, operands)
        if target:
            transfers.to_registers(waves, target, old)
        waves.issue()

    return step


def _atomics() -> Iterator[tuple[str, Family]]:
    names = {name: name for name in UPDATES} | {"wrxchg": "swap", "cmpst": "cmpswap", "pk_add": "add"}
    for listed, types in {
        "add": "u32 u64 f32 f64",
        "sub rsub inc dec": "u32 u64",
        "min max": "i32 u32 i64 u64 f32 f64",
        "and or xor wrxchg cmpst": "b32 b64",
        "pk_add": "f16 bf16",
    }.items():
        for name, t in ((name, t) for name in listed.split() for t in types.split()):
            kind = t if t == "bf16" else t.replace("b", "u")
            yield f"ds_{name}_{t}", partial(_atomic, UPDATES[names[name]], kind, False)
            yield f"ds_{name}_rtn_{t}", partial(_atomic, UPDATES[names[name]], kind, True)


_WORDS = {f"b{8 * width}": Size(width) for width in (4, 8, 12, 16)}
_READS = _WORDS | {"u8": Size(1), "i8": Size(1, True), "u16": Size(2), "i16": Size(2, True)}
_READS |= transfers.halves({name: _READS[name] for name in ("u8", "i8", "u16")})
_WRITES = _WORDS | {
    "b8": Size(1),
    "b16": Size(2),
    "b8_d16_hi": Size(1, first=2),
    "b16_d16_hi": Size(2, first=2),
}
_PAIRS = {
    f"2{name}_b{8 * width}": (Size(width), width * scale)
    for name, scale in (("", 1), ("st64", 64))
    for width in (4, 8)
}

TABLE: dict[str, Family] = {
    **{f"ds_read_{name}": partial(_read, size, 0, None) for name, size in _READS.items()},
    **{f"ds_write_{name}": partial(_write, size, 0) for name, size in _WRITES.items()},
    **{f"ds_read{name}": partial(_read, *pair, None) for name, pair in _PAIRS.items()},
    **{f"ds_write{name}": partial(_write, *pair) for name, pair in _PAIRS.items()},
    **{
        f"ds_read_b64_tr_b{width}": partial(_read, Size(8), 0, partial(_transposed, width))
        for width in (4, 8, 16)
    },
    **dict(_atomics()),
}
