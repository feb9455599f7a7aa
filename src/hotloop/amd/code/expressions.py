"""The integer expressions of LLVM's assembler, with the functions that its AMDGPU target adds."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from functools import reduce

from hotloop.amd.isa.occupancy import vector_total
from hotloop.amd.isa.operands import integer
from hotloop.amd.isa.processors import Processor
from hotloop.base.errors import HotloopError

_TOKEN = re.compile(r'"[^"]*"[@\w]*|[\w.$@]+|<<|>>|\S')
_WORD = (1 << 64) - 1
_DEEPEST = 200

# As in the GNU assembler, and unlike C, bitwise operators bind more tightly than sums.
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "+": (1, operator.add),
    "-": (1, operator.sub),
    "|": (2, operator.or_),
    "&": (2, operator.and_),
    "^": (2, operator.xor),
    "*": (3, operator.mul),
    "/": (3, lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)),
    "<<": (3, lambda a, b: a << (b & 63)),
    ">>": (3, lambda a, b: (a & _WORD) >> (b & 63)),
}
_UNARY: dict[str, Callable[[int], int]] = {"-": operator.neg, "+": operator.pos, "~": operator.invert}
_FUNCTIONS: dict[str, Callable[[list[int]], int]] = {
    "max": max,
    "min": min,
    "or": lambda values: reduce(operator.or_, values),
    "alignto": lambda values: _aligned(*values),
    "extrasgprs": lambda values: 6,  # LLVM adds it to a count and takes it away again
}


def _aligned(value: int, unit: int) -> int:
    return value + -value % unit


def constant(text: str, address: int = 0) -> int:
    """An operand of disassembled code, which has no symbols."""
    return evaluate(text, dict[str, int]().__getitem__)


def evaluate(text: str, symbol: Callable[[str], int], cpu: Processor | None = None) -> int:
    if (plain := integer(text)) is not None:
        return plain
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def expression(binding: int, depth: int) -> int:
        value = term(depth)
        while tokens[-1] in _BINARY and _BINARY[tokens[-1]][0] > binding:
            strength, function = _BINARY[tokens.pop()]
            value = function(value, expression(strength, depth + 1))
        return value

    def term(depth: int) -> int:
        token = tokens.pop()
        if depth > _DEEPEST or not token:
            raise ValueError
        if token in _UNARY:
            return _UNARY[token](term(depth + 1))
        if token == "(":
            (value,) = arguments(depth + 1)
            return value
        if tokens[-1] == "(":
            tokens.pop()
            values = arguments(depth + 1)
            if token == "totalnumvgprs" and cpu:
                return vector_total(cpu, values[1], values[0])
            return _FUNCTIONS[token](values)
        return symbol(token.replace('"', "")) if (number := integer(token)) is None else number

    def arguments(depth: int) -> list[int]:
        values = [expression(0, depth)]
        while (token := tokens.pop()) == ",":
            values.append(expression(0, depth))
        if token != ")":
            raise ValueError
        return values

    try:
        result = expression(0, 0)
        if tokens != [""]:
            raise ValueError
    except (ValueError, LookupError, TypeError, ZeroDivisionError, RecursionError) as error:
        raise HotloopError(f"the expression {text[:80]} has no value") from error
    return result
