"""The operands and modifiers of an assembly instruction."""

from __future__ import annotations

import re

from hotloop.amd.isa import registers

DPP_CONTROLS = frozenset(
    "quad_perm row_shl row_shr row_ror wave_shl wave_shr wave_rol wave_ror row_mirror row_half_mirror "
    "row_bcast row_newbcast".split()
)
_FLAGS = DPP_CONTROLS | {*"offen idxen lds gds glc slc sc0 sc1 nt clamp".split()}
_TOKEN = re.compile(r"(,\s*)?((?:[^\s,()\[\]]|\[[^\]]*\]|\((?:[^()]|\([^()]*\))*\))+)")
_SIMPLE = r"(?:[vsa](?:\d+|\[\d+:\d+\])|\d\w*|vcc|exec)"
_PLAIN = re.compile(rf"{_SIMPLE}(?:, {_SIMPLE})*")  # most of a compiler's instructions, which need no tokens
_OPERATORS = ":+-*/%<>=&|^~!"
_MODIFIER = re.compile(r"(\w+)(?::(.+))?")
_INTEGER = re.compile(r"-?(?:0x[\da-fA-F]+|0b[01]+|0|[1-9]\d*)")
_FLOAT = re.compile(r"-?\d+\.\d*(?:e[+-]?\d+)?")
_CALL = re.compile(r"(\w+)\s*\(((?:[^()]|\([^()]*\))*)\)")


def split(text: str) -> tuple[tuple[str, ...], dict[str, str]]:
    """The operands, and the modifiers by name. The assembler takes both with or without a comma."""
    if _PLAIN.fullmatch(text):
        return tuple(text.split(", ")), {}
    values, modifiers = [], {}
    for index, (comma, token) in enumerate(_tokens(text)):
        if (match := _MODIFIER.fullmatch(token)) and (match[2] or token in _FLAGS):
            modifiers[match[1]] = match[2] or ""
        elif comma or not index or (token not in ("scc", "a16") and registers.within(token)):
            values.append(token)
        else:
            modifiers[token] = ""
    return tuple(values), modifiers


def _tokens(text: str) -> list[tuple[str, str]]:
    """Each with the comma before it. Spaces within one, as in `offset: BASE + 256`, are dropped."""
    tokens: list[tuple[str, str]] = []
    for comma, token in _TOKEN.findall(text):
        if tokens and not comma and _continues(tokens[-1][1], token):
            comma, start = tokens.pop()
            token = start + token
        tokens.append((comma, token))
    return tokens


def _continues(start: str, token: str) -> bool:
    if start.lstrip("-").startswith("|"):  # an absolute value, which its second bar ends
        return start.count("|") < 2
    return start[-1] in _OPERATORS or (token[0] in f"({_OPERATORS}" and not registers.within(start))


def integer(text: str) -> int | None:
    """llvm-objdump wraps a literal that could have been an inline constant in `lit()`."""
    text = text[4:-1] if text.startswith("lit(") else text
    return int(text, 0) if _INTEGER.fullmatch(text) else None


def number(text: str) -> int | float | None:
    return float(text) if _FLOAT.fullmatch(text) else integer(text)


def items(text: str) -> list[str]:
    """Of a list such as `[1,0]`."""
    return [item.strip() for item in text.strip("[]").split(",")]


def signed(value: int, bits: int) -> int:
    """What the low bits of a value mean in two's complement."""
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def calls(text: str) -> dict[str, list[str]]:
    """The arguments of words such as `vmcnt(0)` and `hwreg(HW_REG_MODE, 4, 2)`."""
    return {name: items(arguments) for name, arguments in _CALL.findall(text)}


def bare(text: str) -> tuple[str, frozenset[str]]:
    """A source without its modifiers, and which of `neg`, `abs` and `sext` it has."""
    # Before anything else, a minus sign is part of an expression.
    if text.startswith(("-|", "-abs(", "-src_")) or (text.startswith("-") and registers.span(text[1:])):
        name, inner = "neg", text[1:]
    elif len(text) > 2 and text[0] == text[-1] == "|":
        name, inner = "abs", text[1:-1]
    elif (match := _CALL.fullmatch(text)) and match[1] in ("neg", "abs", "sext"):
        name, inner = match[1], match[2]
    else:
        return text, frozenset()
    inner, others = bare(inner)
    return inner, others | {name}
