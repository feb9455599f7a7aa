"""Addresses for the code and data of an assembly file, as an assembler and a linker would give them.

Instructions are not encoded. One that holds a relocation takes 8 bytes, as it really does, and the rest 4:
that keeps every PC-relative address right.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from hotloop.amd.code import assembly, expressions
from hotloop.amd.isa import operands
from hotloop.base.errors import HotloopError, Undecided

LARGEST = 1 << 30
GIVE_CODE_OBJECT = "Link it, and give the code object."
_NOPS = "4, 0xbf800000"  # what LLVM fills the prologue for preloaded arguments with
_WIDTHS = {".byte": 1, ".short": 2, ".2byte": 2, ".long": 4, ".int": 4, ".4byte": 4, ".quad": 8, ".8byte": 8}
_OTHER_DATA = (".single", ".float", ".double", ".octa", ".value", ".dc", ".ds", ".skip", ".org", ".base64")
_NOT_LOADED = (".debug", ".note", ".AMDGPU", ".comment", ".llvm", ".eh_frame")
_PAGE = 4096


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
    def __init__(self, text: str, base: int) -> None:
        self.descriptors: dict[str, dict[str, str]] = {}
        self._base = base
        self._sections = {".text": _Section(), ".got": _Section()}
        self._section = self._sections[".text"]
        self._labels: dict[str, tuple[_Section, int]] = {}
        self._lines: dict[int, tuple[_Section, int]] = {}
        self._definitions: dict[str, str] = {}
        self._redefined: set[str] = set()
        self._values: dict[str, int] = {}
        self._raw: dict[int, tuple[_Section, int]] = {}  # the lines that give bytes
        self._read(text)
        for section in self._sections.values():
            section.base = base
            base += section.size + -section.size % _PAGE
        self._size = base - self._base

    def address(self, line: int) -> int:
        section, offset = self._lines[line]
        return section.base + offset

    def raw_line(self, addresses: range) -> int | None:
        """A line that puts bytes of its own among these addresses."""
        return next((n for n, (section, at) in self._raw.items() if section.base + at in addresses), None)

    def value(self, expression: str, address: int = 0) -> int:
        """`address` is that of the instruction that has it as an operand."""
        name, at, rest = expression.partition("@")
        if not at:
            return expressions.evaluate(expression, self._symbol)
        kind, _, rest = rest.partition("@")
        half, addend = rest[:2], rest[2:]
        name = name.strip('"') + "@got" * (kind == "gotpcrel32")
        value = self._symbol(name) + expressions.evaluate(addend or "0", self._symbol)
        value -= 0 if kind == "abs32" else address + 4
        return value >> 32 * (half == "hi") & 0xFFFFFFFF

    def data(self) -> bytes:
        """All sections, with zeros in place of code."""
        if self._size > LARGEST:
            raise HotloopError(f"has {self._size:,} bytes of variables, and the limit is {LARGEST:,}")
        data = bytearray(self._size)
        for section in self._sections.values():
            words = [(at, self._word(expression, width)) for at, width, expression in section.words]
            for offset, piece in (*section.strings, *words):
                start = section.base - self._base + offset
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

    def _read(self, text: str) -> None:
        fields: dict[str, str] = {}
        for number, line in enumerate(text.split("\n"), 1):
            labels, word, rest = assembly.split_line(line)
            here = self._section, self._section.size
            if labels:
                self._labels |= dict.fromkeys(labels, here)
            if rest.startswith("="):
                self._define(word, rest[1:].strip())
            elif word == ".amdhsa_kernel":
                fields = self.descriptors[rest.strip('"')] = {}
            elif word.startswith(".amdhsa_"):
                fields[word.removeprefix(".amdhsa_")] = rest
            elif word.startswith("."):
                try:
                    self._directive(word, rest, line)
                except (ValueError, IndexError, OverflowError) as error:
                    raise HotloopError(f"{word} cannot have these operands", line=number) from error
                if here[0].size > here[1] and "align" not in word and not rest.endswith(_NOPS):
                    self._raw[number] = here
            elif word:
                self._lines[number] = here
                self._section.size += 8 if "@" in rest else 4
                if "@gotpcrel32" in rest:
                    self._add_to_got(operands.split(rest).values[-1].partition("@")[0])

    def _define(self, name: str, expression: str) -> None:
        if self._definitions.setdefault(name := name.strip('"'), expression) != expression:
            self._redefined.add(name)

    def _add_to_got(self, symbol: str) -> None:
        got = self._sections[".got"]
        self._labels.setdefault(symbol.strip('"') + "@got", (got, got.size))
        got.append_word(8, symbol)

    def _directive(self, word: str, rest: str, line: str) -> None:
        section = self._section
        first, _, others = (part.strip() for part in rest.partition(","))
        if word in (".section", ".text", ".data", ".bss", ".rodata"):
            name = first.strip('"') if word == ".section" else word
            self._section = self._sections.setdefault(name, _Section(not name.startswith(_NOT_LOADED)))
        elif word in (".set", ".equ"):
            self._define(first, others)
        elif not section.is_loaded:
            return
        elif word in _WIDTHS:
            for expression in operands.items(rest):
                section.append_word(_WIDTHS[word], expression)
        elif word in (".ascii", ".asciz", ".string"):
            section.append(assembly.strings(line)[-1] + b"\0" * (word != ".ascii"))
        elif word in (".p2align", ".p2alignl", ".balign", ".align"):
            section.size += -section.size % (
                1 << self._size_of(first, 30) if "p2" in word else self._size_of(first) or 1
            )
        elif word in (".zero", ".space", ".fill"):
            count, *more = operands.items(rest)
            width, fill = [*more, "0"][:2] if word == ".fill" and more else ("1", others or "0")
            unit = self._word(fill, self._size_of(width, 8))
            if any(unit):
                section.append(unit * self._size_of(count, LARGEST // 64))
            else:
                section.size += len(unit) * self._size_of(count)
        elif word.startswith(_OTHER_DATA) or word.endswith("leb128"):
            raise Undecided(f"uses {word}, which is not implemented", fix=GIVE_CODE_OBJECT)
        elif word in (".comm", ".lcomm"):
            home = self._sections.setdefault(f"{first}@common", _Section())
            self._labels[first.strip('"')], home.size = (home, 0), self._size_of(operands.items(others)[0])

    def _size_of(self, expression: str, most: int = LARGEST) -> int:
        if not 0 <= (value := self.value(expression)) <= most:
            raise ValueError(value)
        return value
