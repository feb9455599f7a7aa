"""The operands and modifiers of an assembly instruction."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(r"(,\s*)?((?:[^\s,()\[\]]|\[[^\]]*\]|\((?:[^()]|\([^()]*\))*\))+)")
_REGISTERS = re.compile(r"(?<![\w.@])([vas])(?:(\d+)|\[(\d+)(?::(\d+))?\])(?![\w@])")
_MODIFIER = re.compile(r"(\w+)(?::(.*)|\((.*)\))?")
_INTEGER = re.compile(r"-?(?:0x[\da-fA-F]+|0b[01]+|0|[1-9]\d*)")


class Registers(NamedTuple):
    bank: str  # v, a or s
    first: int
    size: int


class Operands(NamedTuple):
    values: tuple[str, ...]
    modifiers: dict[str, str]  # such as offset:16, glc or vmcnt(0)


@lru_cache(maxsize=50_000)
def split(text: str) -> Operands:
    values, modifiers = [], {}
    for index, (comma, token) in enumerate(_TOKEN.findall(text)):
        if comma or not index:
            values.append(token)
        elif match := _MODIFIER.fullmatch(token):
            modifiers[match[1]] = match[2] or match[3] or ""
    return Operands(tuple(values), modifiers)


@lru_cache(maxsize=50_000)
def registers(text: str) -> tuple[Registers, ...]:
    """All that some operands name by number."""
    return tuple(
        Registers(bank, int(single or first), int(last) - int(first) + 1 if last else 1)
        for bank, single, first, last in _REGISTERS.findall(text)
    )


def integer(text: str) -> int | None:
    return int(text, 0) if _INTEGER.fullmatch(text) else None
