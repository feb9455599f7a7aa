"""The values that a run finds in whatever it reads without having written it.

Compilers read such values all the time, to no effect: they spill half-filled tuples, and save registers for
a caller that never set them. So a read is only a suspect. It is a fault if other garbage changes the result.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from hotloop.emulate.faults import FaultKind
from hotloop.formats.arrays import Array

# The usual byte makes a NaN of every floating-point type. The others make zero, and large values of either
# sign, which a maximum or a minimum cannot hide.
_USUAL = np.array([0xFF], np.uint8)
_VARIED = np.array([0x00, 0x7B, 0xFB], np.uint8)


class Suspect(NamedTuple):
    index_: int  # of the instruction
    kind: FaultKind
    what: str


class Garbage:
    def __init__(self, varied: Container[Suspect] = ()) -> None:
        self.suspects: dict[Suspect, None] = {}  # in the order of their first reads
        self._varied = varied

    def bytes_for(self, suspect: Suspect, lanes: int) -> Array:
        """One for each lane."""
        self.suspects[suspect] = None
        return np.resize(_VARIED if suspect in self._varied else _USUAL, lanes)
