"""Instructions that move values between lanes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from hotloop.amd.emulate.decoder import Decoder, Family, Reader
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.op import Step
from hotloop.amd.emulate.semantics.dpp import LANE
from hotloop.amd.emulate.waves import Waves
from hotloop.amd.isa import operands
from hotloop.amd.isa.registers import LANES
from hotloop.base.arrays import Array


def _chosen_lane(decoder: Decoder) -> Reader:
    """A flag for each lane, of which one in each wave is set."""
    if decoder.name == "v_readfirstlane_b32":
        return lambda waves: waves.active.argmax(axis=1)[:, None] == LANE
    read, span = decoder.source(2), decoder.span(decoder.text(2))
    if span and not span.is_scalar:
        raise Unsupported("with a lane from a VGPR")
    return lambda waves: np.broadcast_to(read(waves) % LANES == LANE, waves.active.shape)


def _read_lane(decoder: Decoder) -> Step:
    target, read, chosen = (
        decoder.registers(0, 1, scalar=True),
        decoder.reader(decoder.registers(1, 1)),
        _chosen_lane(decoder),
    )
    decoder.lanes_read = chosen
    return lambda waves: waves.set_scalars(target, read(waves)[chosen(waves)][:, None])


def _write_lane(decoder: Decoder) -> Step:
    target, read, chosen = decoder.registers(0, 1), decoder.source(1), _chosen_lane(decoder)
    return lambda waves: waves.set_vectors(target, read(waves), chosen(waves))


def _swap_rows(width: int, decoder: Decoder) -> Step:
    """The first operand's odd groups of `width` lanes change places with the second's even groups."""
    spans = [decoder.registers(index, 1) for index in range(2)]
    first, second = map(decoder.reader, spans)
    decoder.word("bound_ctrl"), decoder.word("fi")  # which matter only where a partner is inactive
    partner, is_odd = LANE ^ width, LANE & width != 0

    def step(waves: Waves) -> None:
        if waves.lanes is not None and (waves.active != waves.active[:, partner]).any():
            raise Unsupported("between an active lane and an inactive one")
        a, b = first(waves), second(waves)
        swapped = np.where(is_odd, b[:, partner], a), np.where(is_odd, b, a[:, partner])
        for span, values in zip(spans, swapped, strict=True):
            waves.set_vectors(span, values, waves.lanes)

    return step


def _through_lds(decoder: Decoder, data: int, move: Callable[[Waves, Array], Array]) -> Step:
    """These use the LDS crossbar and its counter, and no memory. An inactive lane gives zero."""
    target, read = decoder.registers(0, 1), decoder.reader(decoder.registers(data, 1))

    def step(waves: Waves) -> None:
        waves.set_vectors(target, move(waves, read(waves) * waves.active), waves.lanes)
        waves.issue()

    return step


def _permute(is_backward: bool, decoder: Decoder) -> Step:
    address, offset = decoder.reader(decoder.registers(1, 1)), decoder.number("offset") % 256

    def move(waves: Waves, values: Array) -> Array:
        others = (address(waves) + offset) // 4 % LANES
        if is_backward:
            return np.take_along_axis(values, others, axis=1)
        moved, (rows, columns) = np.zeros_like(values), np.nonzero(waves.active)
        moved[rows, others[rows, columns]] = values[rows, columns]
        return moved

    return _through_lds(decoder, 2, move)


def _swizzle(decoder: Decoder) -> Step:
    text = decoder.word("offset") or "0"
    try:
        kind, *given = operands.calls(text).get("swizzle", ["", text])
        if kind == "BITMASK_PERM":  # a character for each bit: set to 0 or 1, preserve or invert
            kept, raised, flipped = (
                int("".join(str(int(letter in letters)) for letter in given[0].strip('"')), 2)
                for letters in ("pi", "1", "i")
            )
            sources = LANE & (kept | 32) ^ flipped | raised
        else:
            sources = _SWIZZLES[kind]([*map(decoder.evaluate, given)])
    except (LookupError, TypeError, ValueError, OverflowError) as error:
        raise Unsupported(f"with {text}") from error
    return _through_lds(decoder, 1, lambda waves, values: values[:, sources % LANES])


def _encoded_swizzle(offset: int) -> Array:
    if offset >> 8 == 0x80:
        return _SWIZZLES["QUAD_PERM"]([offset >> 2 * n & 3 for n in range(4)])
    if offset >> 15:
        raise ValueError(offset)
    return (LANE & (offset & 31 | 32) | offset >> 5 & 31) ^ offset >> 10


_SWIZZLES: dict[str, Callable[[list[int]], Array]] = {
    "": lambda given: _encoded_swizzle(*given),
    "QUAD_PERM": lambda order: LANE - LANE % 4 + np.array(order)[LANE % 4],
    "SWAP": lambda given: LANE ^ given[0],
    "REVERSE": lambda given: LANE ^ given[0] - 1,
    "BROADCAST": lambda given: LANE & -given[0] | given[1],
}

TABLE: dict[str, Family] = {
    "v_readlane_b32": _read_lane,
    "v_readfirstlane_b32": _read_lane,
    "v_writelane_b32": _write_lane,
    "v_permlane16_swap_b32": partial(_swap_rows, 16),
    "v_permlane32_swap_b32": partial(_swap_rows, 32),
    "ds_bpermute_b32": partial(_permute, True),
    "ds_permute_b32": partial(_permute, False),
    "ds_swizzle_b32": _swizzle,
}
