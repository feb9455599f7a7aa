"""The values that a run finds in whatever it reads without having written it.

Compilers read such values all the time, to no effect: they spill half-filled tuples, and save registers for
a caller that never set them. So a read is only a suspect. It is a fault if other garbage changes the result.
"""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import NamedTuple

import numpy as np

from hotloop.amd.emulate.faults import FaultKind
from hotloop.base.arrays import Array

Variation = Callable[[Array], Array]  # from the number of each place, to the byte that fills it

# The usual byte makes a NaN of every floating-point type, and the integer -1.
_USUAL = 0xFF
VARIATIONS: tuple[Variation, ...] = (
    # Zero, and large values of either sign, which a maximum or a minimum cannot hide.
    lambda places: np.array([0x00, 0x7B, 0xFB])[places % 3],
    # Positive, and not the same in two registers.
    lambda places: 0x0B + places // 3 % 113,
)


class Suspect(NamedTuple):
    address: int  # of the instruction
    kind: FaultKind
    what: str


class Garbage:
    def __init__(self, varied: Container[Suspect] = (), variation: Variation = VARIATIONS[0]) -> None:
        self.suspects: dict[Suspect, None] = {}  # in the order of their first reads
        self._varied, self._variation = varied, variation

    def bytes_for(self, suspect: Suspect, places: Array) -> Array:
        """One for each place. A place gives the same whoever reads it."""
        self.suspects[suspect] = None
        chosen = self._variation(places) if suspect in self._varied else np.full(len(places), _USUAL)
        return chosen.astype(np.uint8)
