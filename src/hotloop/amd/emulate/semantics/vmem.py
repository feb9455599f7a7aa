"""Loads, stores and atomics through the vector and the scalar memory units."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress

import numpy as np

from hotloop.amd.emulate.decoder import Decoder, Family
from hotloop.amd.emulate.memory import SHARED_BASE, State
from hotloop.amd.emulate.op import Step
from hotloop.amd.emulate.semantics import addressing, transfers
from hotloop.amd.emulate.semantics.addressing import Addressing, Target
from hotloop.amd.emulate.semantics.dpp import LANE
from hotloop.amd.emulate.semantics.transfers import UPDATES, Place, Size, Update
from hotloop.amd.emulate.waves import Waves
from hotloop.amd.isa.opcodes import Counter
from hotloop.amd.isa.processors import processor
from hotloop.amd.isa.registers import M0, Span
from hotloop.base.arrays import Array

_SPACES = {
    "buffer": addressing.buffer,
    "global": addressing.global_,
    "flat": addressing.flat,
    "scratch": addressing.scratch,
}
_CACHE_POLICY = ("sc0", "sc1", "nt", "glc", "slc")
_LDS_ADDRESS = 0x3FFFF  # the bits of M0 that a load into LDS reads


class _Memory:
    """An instruction's address, and its place in the counters."""

    def __init__(self, decoder: Decoder, vector: int, scalar: int) -> None:
        space = decoder.name.partition("_")[0]
        self._is_flat = space == "flat"
        for name in _CACHE_POLICY:
            decoder.word(name)
        self.offset = (decoder.number("offset") + 2**31) % 2**32 - 2**31
        self.target: Addressing = _SPACES[space](decoder, vector, scalar, self.offset)

    def issue(self, waves: Waves, target: Target, finish: Callable[[], None] | None = None) -> None:
        """A flat access counts only where its lanes really point."""
        if self._is_flat:
            in_lds = target.place.addresses[waves.active] >> 32 == SHARED_BASE >> 32
            waves.issue(compress((Counter.LGKM, Counter.VM), (in_lds.any(), not in_lds.all())))
        else:
            waves.issue(finish=finish)


def _fetch(waves: Waves, target: Target, width: int) -> Array:
    parts = [transfers.load(waves, place, part.stop - part.start) for place, part in target.parts(width)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _load(size: Size, decoder: Decoder) -> Step:
    if decoder.flag("lds"):
        return _load_into_lds(size, decoder)
    span, memory = decoder.registers(0, size.registers), _Memory(decoder, 1, 2)

    def step(waves: Waves) -> None:
        target = memory.target(waves)
        transfers.to_registers(waves, span, _fetch(waves, target, size.width), size)
        memory.issue(waves, target)

    return step


def _load_into_lds(size: Size, decoder: Decoder) -> Step:
    """The lanes' data goes side by side, from the address in M0. The offset is added on both sides."""
    memory, base = _Memory(decoder, 0, 1), decoder.reader(M0)
    stride, most = 4 if size.width <= 4 else 16, processor(decoder.cpu).lds_bytes

    def step(waves: Waves) -> None:
        target = memory.target(waves)
        data = _fetch(waves, target, size.width)
        if size.width < 4:
            data = data.view(f"{'ui'[size.is_signed]}{size.width}").astype(np.uint32).view(np.uint8)
        start = (base(waves) & _LDS_ADDRESS).astype(np.int64) + memory.offset
        # Triton drops a load on purpose by aiming it past the hardware's LDS.
        place = Place(waves.memory.lds, start + stride * LANE, waves.active & (start < most))
        transfers.store(waves, place, data)
        mark = partial(waves.memory.lds.bytes.mark, place.addresses[place.lanes], data.shape[-1])
        mark(State.IN_FLIGHT)
        memory.issue(waves, target, partial(mark, State.WRITTEN))

    return step


def _store(size: Size, decoder: Decoder) -> Step:
    is_buffer = decoder.name.startswith("buffer")
    span, memory = decoder.registers(int(not is_buffer), size.registers), _Memory(decoder, int(is_buffer), 2)

    def step(waves: Waves) -> None:
        target, data = memory.target(waves), transfers.from_registers(waves, span, size)
        for place, part in target.parts(size.width):
            transfers.store(waves, place, data[..., part])
        memory.issue(waves, target)

    return step


def _atomic(function: Update, kind: str, decoder: Decoder) -> Step:
    size, count = 2 if kind.endswith("64") else 1, 2 if "cmpswap" in decoder.name else 1
    returns = decoder.flag("sc0") or decoder.flag("glc")
    if decoder.name.startswith("buffer"):
        span, memory = decoder.registers(0, size * count), _Memory(decoder, 1, 2)
        result = Span(span.first, size)
    else:
        span, memory = (
            decoder.registers(returns + 1, size * count),
            _Memory(decoder, int(returns), returns + 2),
        )
        result = decoder.registers(0, size) if returns else span

    def step(waves: Waves) -> None:
        target = memory.target(waves)
        place = target.place if target.room is None else target.place.within(target.room >= 4 * size)
        operands = [transfers.from_registers(waves, Span(span.first + size * n, size)) for n in range(count)]
        old = transfers.update(waves, place, function, kind, operands)
        if returns:
            transfers.to_registers(waves, result, old)
        memory.issue(waves, target)

    return step


def _scalar_place(decoder: Decoder) -> Callable[[Waves], Place]:
    base, added = decoder.source(1, "u64"), decoder.source(2)
    offset, sign = decoder.number("offset") % 2**32, np.uint32 if decoder.span(decoder.text(2)) else np.int32

    def place(waves: Waves) -> Place:
        addresses = (
            base(waves).view(np.int64) + added(waves).view(sign) + np.uint32(offset).view(np.int32) & ~3
        )
        return Place(waves.memory.global_, np.broadcast_to(addresses, (len(waves), 1)), None)

    return place


def _scalar_bytes(waves: Waves, span: Span) -> Array:
    return np.array(waves.scalars(span)[:, None]).view(np.uint8)


def _scalar_transfer(size: int, decoder: Decoder) -> Step:
    span, place, is_store = (
        decoder.registers(0, size, scalar=True),
        _scalar_place(decoder),
        "store" in decoder.name,
    )
    decoder.word("glc")

    def step(waves: Waves) -> None:
        if is_store:
            transfers.store(waves, place(waves), _scalar_bytes(waves, span))
        else:
            waves.set_scalars(span, transfers.load(waves, place(waves), 4 * size)[:, 0].view(np.uint32))
        waves.issue()

    return step


def _scalar_atomic(function: Update, kind: str, decoder: Decoder) -> Step:
    size, count = 2 if kind.endswith("64") else 1, 2 if "cmpswap" in decoder.name else 1
    first, place = decoder.registers(0, size * count, scalar=True).first, _scalar_place(decoder)
    returns = decoder.flag("glc")

    def step(waves: Waves) -> None:
        operands = [_scalar_bytes(waves, Span(first + size * n, size)) for n in range(count)]
        old = transfers.update(waves, place(waves), function, kind, operands)
        if returns:
            waves.set_scalars(Span(first, size), old[:, 0].view(np.uint32))
        waves.issue()

    return step


_WORDS = {"dword": Size(4), "dwordx2": Size(8), "dwordx3": Size(12), "dwordx4": Size(16)}
_LOADS = _WORDS | {"ubyte": Size(1), "sbyte": Size(1, True), "ushort": Size(2), "sshort": Size(2, True)}
_HALVES = transfers.halves({"ubyte": Size(1), "sbyte": Size(1, True), "short": Size(2)})
_SCALAR_SIZES = ("", 1), ("x2", 2), ("x4", 4), ("x8", 8), ("x16", 16)
_STORES = _WORDS | {
    "byte": Size(1),
    "short": Size(2),
    "byte_d16_hi": Size(1, first=2),
    "short_d16_hi": Size(2, first=2),
}


def _atomics() -> Iterator[tuple[str, Update, str]]:
    for suffix, size in (("", 32), ("_x2", 64)):
        for name in ("swap", "cmpswap", "add", "sub", "and", "or", "xor", "inc", "dec"):
            yield f"{name}{suffix}", UPDATES[name], f"u{size}"
        for name in ("smin", "smax", "umin", "umax"):
            yield f"{name}{suffix}", UPDATES[name[1:]], f"{name[0].replace('s', 'i')}{size}"
    for name in ("add_f32", "add_f64", "min_f64", "max_f64", "pk_add_f16", "pk_add_bf16"):
        *_, operation, kind = name.split("_")
        yield name, UPDATES[operation], kind


TABLE: dict[str, Family] = {
    **{
        f"{space}_load_{name}": partial(_load, size)
        for space in _SPACES
        for name, size in (_LOADS | _HALVES).items()
    },
    **{f"{space}_store_{name}": partial(_store, size) for space in _SPACES for name, size in _STORES.items()},
    **{f"global_load_lds_{name}": partial(_load_into_lds, size) for name, size in _LOADS.items()},
    **{
        f"{space}_atomic_{name}": partial(_atomic, function, kind)
        for space in ("buffer", "global", "flat")
        for name, function, kind in _atomics()
    },
    **{
        f"s_atomic_{name}": partial(_scalar_atomic, f, kind)
        for name, f, kind in _atomics()
        if "f" not in kind
    },
    **{f"s_load_dword{suffix}": partial(_scalar_transfer, size) for suffix, size in _SCALAR_SIZES},
    **{f"s_store_dword{suffix}": partial(_scalar_transfer, size) for suffix, size in _SCALAR_SIZES[:3]},
}
