"""Addresses for the code and data of an assembly file, as an assembler and a linker would give them.

Instructions are not encoded. One that holds a relocation takes 8 bytes, as it really does, and the rest 4:
that keeps a compiler's PC-relative addresses right. All code goes into one section, which comes first.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from enum import Enum, auto

from hotloop.amd.code import expressions
from hotloop.amd.code.program import LARGEST_IMAGE, LOAD_ADDRESS
from hotloop.amd.isa import operands
from hotloop.amd.isa.processors import Processor
from hotloop.base.errors import HotloopError, Undecided
from hotloop.base.flow import reachable

GIVE_CODE_OBJECT = "Link it, and give the code object."
_PADDING = [(0xBF800000).to_bytes(4, "little"), (0xBF9F0000).to_bytes(4, "little")]  # s_nop and s_code_end
_WIDTHS = {".byte": 1, ".short": 2, ".2byte": 2, ".long": 4, ".int": 4, ".4byte": 4, ".quad": 8, ".8byte": 8}
_OTHER_DATA = (
    ".single",
    ".float",
    ".double",
    ".octa",
    ".value",
    ".dc",
    ".ds",
    ".skip",
    ".org",
    ".base64",
    ".inst",
    ".word",
    ".hword",
    ".pushsection",
    ".popsection",
    ".previous",
)
_NOT_LOADED = (".debug", ".note", ".AMDGPU", ".comment", ".llvm", ".eh_frame")
_PAGE = 4096
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_NAME = re.compile(r"(?<![\w.$])[A-Za-z_.$][\w.$]*")
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_ESCAPES = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}


class Added(Enum):
    WORDS = auto()
    NOPS = auto()
    ALIGNMENT = auto()


@dataclass(slots=True)
class _Section:
    is_loaded: bool = True
    size: int = 0
    base: int = 0
    strings: list[tuple[int, bytes]] = field(default_factory=list)  # by offset
    words: list[tuple[int, int, str]] = field(default_factory=list)  # offset, width and expression

    def append(self, data: bytes) -> None:
        self.strings.append((self.size, data))
        self.size += len(data)

    def append_word(self, width: int, expression: str) -> None:
        self.words.append((self.size, width, expression))
        self.size += width


class Layout:
    def __init__(self, cpu: Processor) -> None:
        self.problem: HotloopError | None = None  # it only matters to someone who wants to run the program
        self._cpu = cpu
        self._text = self._section = _Section(base=LOAD_ADDRESS)
        self._sections = {".text": self._text, ".got": _Section()}
        self._labels: dict[str, tuple[_Section, int]] = {}
        self._definitions: dict[str, str] = {}
        self._redefined: set[str] = set()
        self._values: dict[str, int] = {}
        self._end = LOAD_ADDRESS
        self.section_name = ".text"  # as the assembly has it, with its subsection

    @property
    def is_in_code(self) -> bool:
        return self._section is self._text

    def add_label(self, name: str) -> int:
        self._labels[name] = self._section, self._section.size
        return self._section.size

    def code_label(self, name: str) -> list[int]:
        """Its address, or nothing if the code has no such label."""
        section, offset = self._labels.get(name, (None, 0))
        return [offset] if section is self._text else []

    def is_defined(self, name: str) -> bool:
        return name in self._definitions

    def labels_in(self, text: str) -> set[str]:
        """The labels of code that some operands name, directly or through other symbols."""
        given = [n for n in _NAME.findall(text) if n == "." or n in self._labels or n in self._definitions]
        names = reachable(given, lambda name: _NAME.findall(self._definitions.get(name, "")))
        return {name for name in names if name == "." or self.code_label(name)}

    def add_instruction(self, text: str) -> int:
        """Returns its address."""
        address = self._text.size
        self._text.size += 8 if "@" in text else 4
        if "@gotpcrel32" in text:
            got, symbol = self._sections[".got"], operands.split(text)[0][-1].partition("@")[0]
            self._labels.setdefault(symbol.strip('"') + "@got", (got, got.size))
            got.append_word(8, symbol)
        return address

    def add_directive(self, word: str, rest: str, line: str, number: int) -> Added | None:
        """Returns what it puts among the code."""
        size = self._text.size
        try:
            added = self._directive(word, rest, line)
        except (ValueError, IndexError, OverflowError, HotloopError) as error:
            own = (
                error
                if isinstance(error, HotloopError)
                else HotloopError(f"{word} cannot have these operands")
            )
            self.problem, own.line = self.problem or own, number
            return Added.WORDS if self.is_in_code else None
        return added if self._text.size > size else None

    def define(self, name: str, expression: str) -> None:
        if self._definitions.get(name := name.strip('"'), expression) != expression:
            self._redefined.add(name)
        self._definitions[name] = expression

    def close(self) -> None:
        """Give each section its address."""
        for section in self._sections.values():
            section.base = self._end
            self._end += section.size + -section.size % _PAGE
        self._values.clear()

    def value(self, expression: str, address: int | None = None) -> int:
        """`address` is that of the instruction that has it as an operand."""
        name, at, rest = expression.partition("@")
        here = LOAD_ADDRESS + (address or 0) + 4
        if not at:
            is_relative = address is not None and expression in self._labels
            return expressions.evaluate(expression, self._symbol, self._cpu) - (here if is_relative else 0)
        kind, _, rest = rest.partition("@")
        half, addend = rest[:2], rest[2:]
        name = name.strip('"') + ("@got" if kind == "gotpcrel32" else "")
        value = self._symbol(name) + self.value(addend or "0") - (0 if kind == "abs32" else here)
        return value >> 32 * (half == "hi") & 0xFFFFFFFF

    def data(self) -> bytes:
        """All sections, with zeros in place of code."""
        if self.problem:
            raise self.problem
        if (size := self._end - LOAD_ADDRESS) > LARGEST_IMAGE:
            raise HotloopError(f"has {size:,} bytes of variables, and the limit is {LARGEST_IMAGE:,}")
        data = bytearray(size)
        for section in self._sections.values():
            words = [(at, self._word(expression, width)) for at, width, expression in section.words]
            for offset, piece in (*section.strings, *words):
                start = section.base - LOAD_ADDRESS + offset
                data[start : start + len(piece)] = piece
        return bytes(data)

    def _word(self, expression: str, width: int) -> bytes:
        try:
            return (self.value(expression) % (1 << 8 * width)).to_bytes(width, "little")
        except Undecided:
            raise
        except HotloopError:
            return bytes(width)  # a pointer to what another module defines: null, so that using it faults

    def _symbol(self, name: str) -> int:
        if name in self._labels:
            section, offset = self._labels[name]
            return section.base + offset
        if name in self._redefined:
            raise Undecided(f"gives {name} several values", fix=GIVE_CODE_OBJECT)
        if name not in self._values:
            if name not in self._definitions:
                raise HotloopError(f"uses {name}, which it does not define", fix=GIVE_CODE_OBJECT)
            self._values[name] = self.value(self._definitions[name])
        return self._values[name]

    def _directive(self, word: str, rest: str, line: str) -> Added:
        section = self._section
        first, _, others = (part.strip() for part in rest.partition(","))
        if word in (".section", ".text", ".data", ".bss", ".rodata"):
            name = first.strip('"') if word == ".section" else word
            self.section_name = name if word == ".section" else f"{word} {first}".strip()
            name = ".text" if name.startswith(".text") or '"ax' in others else name
            self._section = self._sections.setdefault(name, _Section(not name.startswith(_NOT_LOADED)))
        elif word == ".subsection":
            self.section_name = f"{self.section_name.partition(' ')[0]} {first}"
        elif not section.is_loaded:
            pass
        elif word in _WIDTHS:
            for expression in operands.items(rest):
                section.append_word(_WIDTHS[word], expression)
        elif word in (".ascii", ".asciz", ".string"):
            section.append(strings(line)[-1] + b"\0" * (word != ".ascii"))
        elif word in (".p2align", ".p2alignl", ".balign", ".align"):
            section.size += -section.size % (
                1 << self._size_of(first, 30) if "p2" in word else self._size_of(first) or 1
            )
            return Added.ALIGNMENT
        elif word in (".zero", ".space", ".fill"):
            count, *more = operands.items(rest)
            width, fill = [*more, "0"][:2] if word == ".fill" and more else ("1", others or "0")
            unit = self._word(fill, self._size_of(width, 8))
            if any(unit):
                section.append(unit * self._size_of(count, LARGEST_IMAGE // 64))
            else:
                section.size += len(unit) * self._size_of(count)
            return Added.NOPS if unit in _PADDING else Added.WORDS
        elif word.startswith(_OTHER_DATA) or word.endswith("leb128"):
            raise Undecided(f"uses {word}, which is not implemented", fix=GIVE_CODE_OBJECT)
        elif word in (".comm", ".lcomm"):
            home = self._sections.setdefault(f"{first}@common", _Section())
            self._labels[first.strip('"')], home.size = (home, 0), self._size_of(operands.items(others)[0])
        return Added.WORDS

    def _size_of(self, expression: str, most: int = LARGEST_IMAGE) -> int:
        if not 0 <= (value := self.value(expression)) <= most:
            raise ValueError(value)
        return value


def strings(line: str) -> list[bytes]:
    """All that a line has in quotes."""

    def character(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if len(match[1]) == 3 else _ESCAPES.get(match[1], match[1])

    return [_ESCAPE.sub(character, text.encode()) for text in _QUOTED.findall(line)]
