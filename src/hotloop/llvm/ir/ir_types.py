"""The size and alignment of an LLVM type, under AMDGPU's data layout."""

from __future__ import annotations

import re

from hotloop.base.errors import HotloopError

_TOKEN = re.compile(r'\s*(<\{|\}>|ptr addrspace\(\d+\)|%"[^"]*"|[%\w.$-]+|\S)')
_FLOATS = {"half": 16, "bfloat": 16, "float": 32, "double": 64, "fp128": 128}
_POINTERS = {2: 32, 3: 32, 5: 32, 6: 32, 7: 256, 8: 128, 9: 256}  # the others have 64 bits
_MOST_DEPTH = 200


def layout(text: str, module: str) -> tuple[int, int]:
    """In bytes, of the type that `text` starts with. Named types are looked up in `module`."""
    return _Parser(text, module, 0).type()


class _Parser:
    def __init__(self, text: str, module: str, depth: int) -> None:
        self._text = text
        self._module = module
        self._depth = depth
        self._place = 0

    def type(self) -> tuple[int, int]:
        token = self._next()
        if token in ("{", "<{"):
            return self._structure(is_packed=token == "<{")
        if token in ("[", "<"):
            count, _ = int(self._next()), self._next()
            size, alignment = self.type() if token == "[" else _rounded(count * self._bits(self._next()))
            self._next()
            return (count * size if token == "[" else size), alignment
        named = token[:1] == "%" and re.search(
            rf"^{re.escape(token)} = type (.*)", self._module, re.MULTILINE
        )
        if named and self._depth < _MOST_DEPTH:
            return _Parser(named[1], self._module, self._depth + 1).type()
        size, alignment = _rounded(self._bits(token))
        return (-(-self._bits(token) // 64) * 8, 8) if token[0] == "i" and size > 8 else (size, alignment)

    def _structure(self, *, is_packed: bool) -> tuple[int, int]:
        size, most = 0, 1
        is_empty = self._text[self._place :].lstrip().startswith("}")
        while not is_empty:
            member, alignment = self.type()
            most = 1 if is_packed else max(most, alignment)
            size += member + (0 if is_packed else -size % alignment)
            if self._next() != ",":
                return size + -size % most, most
        self._next()
        return 0, 1

    def _bits(self, token: str) -> int:
        if token.startswith("ptr"):
            return _POINTERS.get(int(token[14:-1] or 0), 64)
        if token in _FLOATS or (token[:1] == "i" and token[1:].isdecimal()):
            return _FLOATS.get(token) or int(token[1:])
        raise HotloopError(f"has an LDS variable of a type whose size is not known: {self._text[:60]}")

    def _next(self) -> str:
        match = _TOKEN.match(self._text, self._place)
        self._place = match.end() if match else self._place
        return match[1] if match else ""


def _rounded(bits: int) -> tuple[int, int]:
    size = 1 << (-(-bits // 8) - 1).bit_length()
    return size, size
