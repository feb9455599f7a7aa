"""One numbering for all registers, so that a set of them is the bits of an integer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from hotloop.amd.isa.processors import BANK_SIZE

LANES = 64
SGPRS = 128  # with the special registers, which have the numbers that encode them
STARTS = {"s": 0, "v": SGPRS, "a": SGPRS + BANK_SIZE}
TOTAL = SGPRS + 2 * BANK_SIZE


class Span(NamedTuple):
    first: int
    size: int = 1

    @property
    def bits(self) -> int:
        return (1 << self.size) - 1 << self.first

    @property
    def is_scalar(self) -> bool:
        return self.first < SGPRS

    def part(self, index: int) -> Span:
        return Span(self.first + index)


VCC, M0, SCC, EXEC = Span(106, 2), Span(124), Span(125), Span(126, 2)
MODE = Span(123)  # no operand encodes it; it has a number for the rules on wait states
SPECIAL = {
    "mode": MODE,
    "vcc_lo": VCC.part(0),
    "vcc_hi": VCC.part(1),
    "m0": M0,
    "scc": SCC,
    "exec_lo": EXEC.part(0),
    "exec_hi": EXEC.part(1),
    "vcc": VCC,
    "exec": EXEC,
}
INDEXED = {"SRC0": 1 << 12, "SRC1": 1 << 13, "SRC2": 1 << 14, "DST": 1 << 15}  # flags in M0
SCALAR, VECTOR = Span(0, SGPRS).bits, Span(SGPRS, 2 * BANK_SIZE).bits


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def name(bits: int) -> str:
    """Of the first register of a set."""
    number = next(members(bits))
    bank = max((bank for bank, start in STARTS.items() if start <= number), key=STARTS.__getitem__)
    return next(
        (word for word, span in SPECIAL.items() if span == Span(number)), f"{bank}{number - STARTS[bank]}"
    )
