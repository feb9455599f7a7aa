"""Loads, stores and atomics through the vector and the scalar memory units."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from hotloop.amd.emulate.counters import Counter
from hotloop.amd.emulate.decoder import Decoder, Family
from hotloop.amd.emulate.memory import SHARED_BASE, State
from hotloop.amd.emulate.op import Step, Unit
from hotloop.amd.emulate.registers import M0, Span
from hotloop.amd.emulate.semantics import addressing, transfers
from hotloop.amd.emulate.semantics.addressing import Addressing, Target
from hotloop.amd.emulate.semantics.dpp import LANE
from hotloop.amd.emulate.semantics.transfers import UPDATES, Place, Size, Update
from hotloop.amd.emulate.waves import Waves
from hotloop.amd.isa.processors import processor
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
        space = decoder.op.name.partition("_")[0]
        self._is_flat = space == "flat"
        decoder.op.unit = Unit.SCRATCH if space == "scratch" else Unit.VMEM
        decoder.op.queue = None if self._is_flat else Counter.VM
        for name in _CACHE_POLICY:
            decoder.word(name)
        self.offset = (decoder.number("offset") + 2**31) % 2**32 - 2**31
        self.target: Addressing = _SPACES[space](decoder, vector, scalar, self.offset)

    def issue(
        self, waves: Waves, target: Target, writes: int, finish: Callable[[], None] | None = None
    ) -> None:
        if not self._is_flat:
            waves.counters.issue(Counter.VM, True, writes, waves.at, finish)
            return
        in_lds = target.place.addresses[waves.active] >> 32 == SHARED_BASE >> 32
        for counter in [Counter.LGKM] * bool(in_lds.any()) + [Counter.VM] * (not in_lds.all()):
            waves.counters.issue(counter, False, writes, waves.at)


def _fetch(waves: Waves, target: Target, width: int) -> Array:
    parts = [transfers.load(waves, place, part.stop - part.start) for place, part in target.parts(width)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-1)


def _load(size: Size, decoder: Decoder) -> Step:
    if decoder.flag("lds"):
        return _load_into_lds(size, decoder)
    span, memory = decoder.output(0, size.registers), _Memory(decoder, 1, 2)

    def step(waves: Waves) -> None:
        target = memory.target(waves)
        transfers.to_registers(waves, span, _fetch(waves, target, size.width), size.is_signed)
        memory.issue(waves, target, span.bits)

    return step


def _load_into_lds(size: Size, decoder: Decoder) -> Step:
    """The lanes' data goes side by side, from the address in M0. The offset is added on both sides."""
    memory, base = _Memory(decoder, 0, 1), decoder.reader(M0)
    stride, most = 4 if size.width <= 4 else 16, processor(decoder.image.cpu).lds_bytes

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
        memory.issue(waves, target, 0, partial(mark, State.WRITTEN))

    return step


def _data(decoder: Decoder, index: int, registers: int) -> Span:
    span, is_buffer = decoder.input(index, registers), decoder.op.name.startswith("buffer")
    if registers > 2 and not (is_buffer and decoder.span(decoder.text(3))):
        decoder.op.wide_data = span.bits
    return span


def _store(size: Size, decoder: Decoder) -> Step:
    is_buffer = decoder.op.name.startswith("buffer")
    span, memory = _data(decoder, int(not is_buffer), size.registers), _Memory(decoder, int(is_buffer), 2)

    def step(waves: Waves) -> None:
        target, data = memory.target(waves), transfers.from_registers(waves, span, size)
        for place, part in target.parts(size.width):
            transfers.store(waves, place, data[..., part])
        memory.issue(waves, target, 0)

    return step


def _atomic(function: Update, kind: str, decoder: Decoder) -> Step:
    size, count = 2 if kind.endswith("64") else 1, 2 if "cmpswap" in decoder.op.name else 1
    returns = decoder.flag("sc0") or decoder.flag("glc")
    if decoder.op.name.startswith("buffer"):
        span, memory = _data(decoder, 0, size * count), _Memory(decoder, 1, 2)
        result = Span(span.first, size)
        decoder.op.writes |= result.bits * returns
    else:
        span, memory = _data(decoder, returns + 1, size * count), _Memory(decoder, int(returns), returns + 2)
        result = decoder.output(0, size) if returns else span

    def step(waves: Waves) -> None:
        target = memory.target(waves)
        place = target.place if target.room is None else target.place.within(target.room > 0)
        operands = [transfers.from_registers(waves, Span(span.first + size * n, size)) for n in range(count)]
        old = transfers.update(waves, place, function, kind, operands)
        if returns:
            transfers.to_registers(waves, result, old)
        memory.issue(waves, target, result.bits * returns)

    return step


def _scalar_load(size: int, decoder: Decoder) -> Step:
    decoder.op.unit = Unit.SMEM
    target, base, added = decoder.output(0, size, scalar=True), decoder.source(1, "u64"), decoder.source(2)
    offset, sign = decoder.number("offset") % 2**32, np.uint32 if decoder.span(decoder.text(2)) else np.int32
    decoder.word("glc")

    def step(waves: Waves) -> None:
        addresses = (
            base(waves).view(np.int64) + added(waves).view(sign) + np.uint32(offset).view(np.int32) & ~3
        )
        place = Place(waves.memory.global_, np.broadcast_to(addresses, (len(waves), 1)), None)
        waves.set_scalars(target, transfers.load(waves, place, 4 * size)[:, 0].view(np.uint32))
        waves.counters.issue(Counter.LGKM, False, target.bits, waves.at)

    return step


_WORDS = {"dword": Size(4), "dwordx2": Size(8), "dwordx3": Size(12), "dwordx4": Size(16)}
_LOADS = _WORDS | {"ubyte": Size(1), "sbyte": Size(1, True), "ushort": Size(2), "sshort": Size(2, True)}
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
    **{f"{space}_load_{name}": partial(_load, size) for space in _SPACES for name, size in _LOADS.items()},
    **{f"{space}_store_{name}": partial(_store, size) for space in _SPACES for name, size in _STORES.items()},
    **{f"global_load_lds_{name}": partial(_load_into_lds, size) for name, size in _LOADS.items()},
    **{
        f"{space}_atomic_{name}": partial(_atomic, function, kind)
        for space in ("buffer", "global", "flat")
        for name, function, kind in _atomics()
    },
    **{"s_load_dword" + f"x{size}" * (size > 1): partial(_scalar_load, size) for size in (1, 2, 4, 8, 16)},
}
