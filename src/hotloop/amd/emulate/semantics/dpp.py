"""Data-parallel primitives: an instruction's first source, read from another lane."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hotloop.amd.emulate.decoder import Decoder, Reader
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.waves import Waves
from hotloop.amd.isa.registers import LANES
from hotloop.base.arrays import Array

LANE = np.arange(LANES)
_ROW, _COLUMN = LANE // 16, LANE % 16

# From a control's numbers to the lane that each lane reads, which is negative where there is none.
_CONTROLS: dict[str, Callable[..., Array]] = {
    "quad_perm": lambda *order: LANE - LANE % 4 + np.array(order)[LANE % 4] % 4,
    "row_shl": lambda n: np.where(_COLUMN + n < 16, LANE + n, -1),
    "row_shr": lambda n: np.where(n <= _COLUMN, LANE - n, -1),
    "row_ror": lambda n: 16 * _ROW + (_COLUMN - n) % 16,
    "wave_shl": lambda n: np.where(LANE < LANES - 1, LANE + 1, -1),
    "wave_shr": lambda n: LANE - 1,
    "wave_rol": lambda n: (LANE + 1) % LANES,
    "wave_ror": lambda n: (LANE - 1) % LANES,
    "row_mirror": lambda: LANE ^ 15,
    "row_half_mirror": lambda: LANE ^ 7,
    "row_bcast": lambda n: 16 * _ROW - 1 if n == 15 else np.where(LANE > 31, 31, -1),
    "row_newbcast": lambda n: 16 * _ROW + n % 16,
}


@dataclass(frozen=True, slots=True)
class Dpp:
    sources: Array
    enabled: Array  # by the row and bank masks
    zeroes: bool  # a lane with no active source reads zero; otherwise it is not written

    @staticmethod
    def of(decoder: Decoder) -> Dpp | None:
        name = next(filter(decoder.has, _CONTROLS), None)
        if name is None:
            return None
        rows, banks = decoder.number("row_mask", 15), decoder.number("bank_mask", 15)
        try:
            sources = _CONTROLS[name](*decoder.numbers(name, ())).clip(-1, LANES - 1)
        except (TypeError, IndexError, OverflowError) as error:
            raise Unsupported(f"with this {name}") from error
        enabled = (rows % 16 >> _ROW & banks % 16 >> _COLUMN // 4 & 1).astype(bool)
        # The assembler sets the bit for bound_ctrl:0 as well as for bound_ctrl:1.
        return Dpp(sources, enabled, decoder.flag("bound_ctrl"))

    def reader(self, read: Reader) -> Reader:
        return lambda waves: (
            np.broadcast_to(read(waves), waves.active.shape)[:, self.sources] * self._found(waves)
        )

    def lanes(self, waves: Waves) -> Array:
        lanes: Array = waves.active & self.enabled
        return lanes if self.zeroes else lanes & self._found(waves)

    def _found(self, waves: Waves) -> Array:
        found: Array = waves.active[:, self.sources] & (self.sources >= 0)
        return found
