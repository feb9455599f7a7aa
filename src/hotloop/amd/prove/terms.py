"""Values as numbered terms: two words with the same number are equal, whatever the loop starts from."""

from __future__ import annotations

from collections.abc import Iterable

from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.prove.unproved import cited

Key = tuple[str | int, ...]  # what is computed, and from which terms
Lanes = tuple[int, int]  # the two words of a mask


class Terms:
    """A term that the old loop never computes may carry a doubt: a sentence on where it first went astray."""

    def __init__(self) -> None:
        self._numbers: dict[Key, int] = {}
        self._count = 0
        self._doubts: dict[str | int, str] = {}
        self._blends: dict[int, tuple[Lanes, int]] = {}
        self._choices: dict[int, tuple[tuple[int, ...], tuple[int, ...]]] = {}
        self._narrowed: dict[tuple[Lanes, int], int] = {}
        self._wider: dict[Lanes, Lanes] = {}

    def fresh(self, size: int = 1, doubt: str | None = None) -> int:
        """The first of some consecutive terms that equal no other."""
        first = self._count
        self._count += size
        if doubt:
            self._doubts |= dict.fromkeys(range(first, self._count), doubt)
        return first

    def of(self, key: Key, size: int = 1, suspect: Instruction | None = None) -> int:
        """The first word of a result. `suspect` takes the blame if that is new and its operands are sound."""
        if (number := self._numbers.get(key)) is None:
            doubt = self.doubt(key) if self._doubts else None
            if suspect and not doubt:
                doubt = f"{cited(suspect)} computes a value that the old loop does not."
            number = self._numbers[key] = self.fresh(size, doubt)
        return number

    def doubt(self, terms: Iterable[str | int]) -> str | None:
        return next(filter(None, map(self._doubts.get, terms)), None)

    def blend(self, how: str, lanes: Lanes, new: int, old: int) -> int:
        """A word that is `new` in some lanes. `how` names the way in which it gets the others."""
        number = self.of((how, *lanes, new, old))
        self._blends[number] = lanes, new
        return number

    def choice(self, guards: tuple[int, ...], words: tuple[int, ...]) -> int:
        """The word of the way that a wave took."""
        if words.count(words[0]) == len(words):
            return words[0]
        number = self.of(("choice", *guards, *words))
        self._choices[number] = guards, words
        return number

    def note_narrowed(self, lanes: Lanes, wider: Lanes) -> None:
        self._wider[lanes] = wider

    def within(self, lanes: Lanes, term: int) -> int:
        """A term that equals this one in some lanes, without what only the other lanes hold."""
        if term in self._choices:
            if (lanes, term) not in self._narrowed:
                guards, words = self._choices[term]
                self._narrowed[lanes, term] = self.choice(guards, tuple(self.within(lanes, w) for w in words))
            return self._narrowed[lanes, term]
        if term not in self._blends:
            return term
        written, new = self._blends[term]
        around: Lanes | None = lanes
        while around and around != written:
            around = self._wider.get(around)
        return new if around else term
