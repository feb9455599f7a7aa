"""One numbering for all registers, so that a set of them is the bits of an integer."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from hotloop.amd.isa.processors import BANK_SIZE

LANES = 64
SCALARS = 136  # the numbered SGPRs, and after them the special registers
TOTAL = SCALARS + 2 * BANK_SIZE


class Span(NamedTuple):
    """Consecutive registers, as one operand names them."""

    first: int
    size: int = 1

    @property
    def bits(self) -> int:
        return (1 << self.size) - 1 << self.first

    @property
    def is_scalar(self) -> bool:
        return self.first < SCALARS

    def part(self, index: int) -> Span:
        return Span(self.first + index)


BANKS = {
    "s": Span(0, 106),
    "ttmp": Span(108, 16),
    "v": Span(SCALARS, BANK_SIZE),
    "a": Span(SCALARS + BANK_SIZE, BANK_SIZE),
}
VCC, M0, SCC, EXEC = Span(106, 2), Span(124), Span(125), Span(126, 2)
FLAT_SCRATCH, XNACK_MASK, MODE = Span(128, 2), Span(130, 2), Span(132)
SCALAR, VECTOR = Span(0, SCALARS).bits, Span(SCALARS, 2 * BANK_SIZE).bits

_PAIRS = {"vcc": VCC, "exec": EXEC, "flat_scratch": FLAT_SCRATCH, "xnack_mask": XNACK_MASK}
SPECIAL = {
    **{
        f"{name}_{half}": pair.part(n) for name, pair in _PAIRS.items() for n, half in enumerate(("lo", "hi"))
    },
    **_PAIRS,
    "m0": M0,
    "scc": SCC,
}
# Sources that stand for a test of a register.
_TESTS = {"src_scc": SCC, "src_vccz": VCC, "vccz": VCC, "src_execz": EXEC, "execz": EXEC}
_NUMBERED = r"(v|a|s|acc|ttmp)(?:(\d{1,9})|\[(\d{1,9})(?::(\d{1,9}))?\])"
_ONE = re.compile(_NUMBERED)
_ANY = re.compile(rf"(?<![\w.@$])(?:{_NUMBERED}|{'|'.join([*SPECIAL, *_TESTS])})(?![\w@])")


@lru_cache(maxsize=10_000)
def span(operand: str) -> Span | None:
    """None unless the operand is registers that exist, and nothing else."""
    if not (match := _ONE.fullmatch(operand)):
        return SPECIAL.get(operand)
    bank, first = BANKS[match[1].replace("acc", "a")], int(match[2] or match[3])
    last = int(match[4] or first)
    return Span(bank.first + first, last - first + 1) if first <= last < bank.size else None


def within(text: str) -> int:
    """All that some text names. A register that does not exist could be any."""
    bits = 0
    for word in {match[0] for match in _ANY.finditer(text)}:
        bits |= (span(word) or _TESTS.get(word) or Span(0, TOTAL)).bits
    return bits


def extent(bits: int, bank: str) -> int:
    """How many registers a bank needs to hold its part of a set."""
    return ((bits & BANKS[bank].bits) >> BANKS[bank].first).bit_length()


def members(bits: int) -> Iterator[int]:
    while bits:
        lowest = bits & -bits
        yield lowest.bit_length() - 1
        bits ^= lowest


def name(bits: int) -> str:
    """Of the first register of a set."""
    lowest = bits & -bits
    for bank, whole in BANKS.items():
        if lowest & whole.bits:
            return f"{bank}{extent(lowest, bank) - 1}"
    return next((word for word, own in SPECIAL.items() if own.bits == lowest), "mode")
