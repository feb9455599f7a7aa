"""Lane masks as Boolean formulas.

After `if (c) ... else ...`, EXEC is `c | ~c`. No rule about single bits shows that this is every lane again,
so each mask that is not known keeps its formula, as a binary decision diagram over other masks.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import lru_cache, reduce

from hotloop.amd.lanes.value import Value, known

# A constant, or a mask with what the formula is where that mask's bit is 0 and where it is 1.
Formula = bool | tuple[int, "Formula", "Formula"]
_MOST_MASKS = 8


class Masks:
    """Of 32 lanes each."""

    def __init__(self, waves: int) -> None:
        self._waves = waves
        self._formulas: dict[bytes, Formula] = {}
        self._values: dict[Formula, Value] = {}
        for constant in (False, True):
            self._name(known(-constant), constant)

    def formula(self, mask: Value) -> Formula:
        if (key := self._key(mask)) not in self._formulas:
            self._name(mask, (len(self._formulas), False, True))
        return self._formulas[key]

    def both(self, a: Value, b: Value) -> Value:
        return self._combined(operator.and_, a, b, lambda x, y: _choice(x, y, False))

    def either(self, a: Value, b: Value) -> Value:
        return self._combined(operator.or_, a, b, lambda x, y: _choice(x, True, y))

    def one_of(self, a: Value, b: Value) -> Value:
        return self._combined(operator.xor, a, b, lambda x, y: _choice(x, _choice(y, False, True), y))

    def others(self, a: Value) -> Value:
        return self.one_of(a, self._values[True])

    def _combined(
        self,
        on_bits: Callable[[Value, Value], Value],
        a: Value,
        b: Value,
        on_formulas: Callable[[Formula, Formula], Formula],
    ) -> Value:
        if a.is_known and b.is_known:
            return Value(on_bits(a, b).number)
        if (formula := on_formulas(self.formula(a), self.formula(b))) in self._values:
            return self._values[formula]
        result = on_bits(a, b)
        if not result.is_known and len(_masks_in(formula)) <= _MOST_MASKS:
            self._name(result, formula)
        return result

    def _name(self, mask: Value, formula: Formula) -> None:
        self._formulas.setdefault(self._key(mask), formula)
        self._values[formula] = mask

    def _key(self, mask: Value) -> bytes:
        parts = (each.tobytes() * (self._waves // len(each)) for each in (mask.identity, mask.spread))
        return b"".join(parts)


def implies(a: Formula, b: Formula) -> bool:
    return _choice(a, b, True) is True


def excludes(a: Formula, b: Formula) -> bool:
    return _choice(a, b, False) is False


@lru_cache(maxsize=20_000)
def _choice(condition: Formula, then: Formula, otherwise: Formula) -> Formula:
    if isinstance(condition, bool):
        return then if condition else otherwise
    parts = condition, then, otherwise
    top = max(each[0] for each in parts if isinstance(each, tuple))
    low, high = (
        _choice(*(each[side] if isinstance(each, tuple) and each[0] == top else each for each in parts))
        for side in (1, 2)
    )
    return low if low == high else (top, low, high)


def _masks_in(formula: Formula) -> set[int]:
    return (
        set()
        if isinstance(formula, bool)
        else reduce(operator.or_, map(_masks_in, formula[1:]), {formula[0]})
    )
