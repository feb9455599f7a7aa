"""The operands and modifiers of an assembly instruction."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

_TOKEN = re.compile(r"(,\s*)?((?:[^\s,()\[\]]|\[[^\]]*\]|\((?:[^()]|\([^()]*\))*\))+)")
_REGISTERS = re.compile(r"(?<![\w.@])([vas])(?:(\d+)|\[(\d+)(?::(\d+))?\])(?![\w@])")
_MODIFIER = re.compile(r"(\w+)(?::(.*)|\((.*)\))?")
_INTEGER = re.compile(r"-?(?:0x[\da-fA-F]+|0b[01]+|0|[1-9]\d*)")
_FLOAT = re.compile(r"-?\d+\.\d*(?:e[+-]?\d+)?")
_CALL = re.compile(r"(\w+)\(((?:[^()]|\([^()]*\))*)\)")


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
        else:
            modifiers[token] = ""  # such as the rest of an expression with spaces, which must not be lost
    return Operands(tuple(values), modifiers)


@lru_cache(maxsize=50_000)
def registers(text: str) -> tuple[Registers, ...]:
    """All that some operands name by number."""
    return tuple(
        Registers(bank, int(single or first), int(last) - int(first) + 1 if last else 1)
        for bank, single, first, last in _REGISTERS.findall(text)
    )


def integer(text: str) -> int | None:
    """llvm-objdump wraps a literal that could have been an inline constant in `lit()`."""
    text = text[4:-1] if text.startswith("lit(") else text
    return int(text, 0) if _INTEGER.fullmatch(text) else None


def number(text: str) -> int | float | None:
    return float(text) if _FLOAT.fullmatch(text) else integer(text)


def register(text: str) -> Registers | None:
    """An operand that is nothing else."""
    return registers(text)[0] if _REGISTERS.fullmatch(text) else None


def items(text: str) -> list[str]:
    """Of a list such as `[1,0]`."""
    return [item.strip() for item in text.strip("[]").split(",")]


def calls(text: str) -> dict[str, list[str]]:
    """The arguments of words such as `vmcnt(0)` and `hwreg(HW_REG_MODE, 4, 2)`."""
    return {name: items(arguments) for name, arguments in _CALL.findall(text)}


@lru_cache(maxsize=50_000)
def bare(text: str) -> tuple[str, frozenset[str]]:
    """A source without its modifiers, and which of `neg`, `abs` and `sext` it has."""
    if text.startswith("-") and number(text) is None:
        name, inner = "neg", text[1:]
    elif len(text) > 2 and text[0] == text[-1] == "|":
        name, inner = "abs", text[1:-1]
    elif (match := _CALL.fullmatch(text)) and match[1] in ("neg", "abs", "sext"):
        name, inner = match[1], match[2]
    else:
        return text, frozenset()
    inner, others = bare(inner)
    return inner, others | {name}
