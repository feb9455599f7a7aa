"""Telling what a file is by its content, and decoding it however it was saved."""

from __future__ import annotations

import codecs
import hashlib
import re
from dataclasses import dataclass
from enum import StrEnum

from hotloop.errors import HotloopError, about
from hotloop.files import StrPath, read_bytes


class Kind(StrEnum):
    ASSEMBLY = "assembly"
    IR = "LLVM IR"
    BITCODE = "LLVM bitcode"
    CODE_OBJECT = "a code object"
    MIR = "MIR"
    MIR_DUMP = "a dump of machine code"
    JSON = "JSON"


_MAGIC = ((b"\x7fELF", Kind.CODE_OBJECT), (b"BC\xc0\xde", Kind.BITCODE), (b"\xde\xc0\x17\x0b", Kind.BITCODE))
_MARKS = ((codecs.BOM_UTF8, "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
_TEXT = re.compile(
    r"(?P<JSON>\A\s*\{)|^(?P<MIR>--- \|$|---\nname: )"
    r"|^[ \t]*(?:(?P<IR>target (?:triple|datalayout)\b|source_filename\b|define |declare |; ModuleID)"
    r"|(?P<ASSEMBLY>\.(?:amdgcn_target|amdhsa_|amdgpu_metadata|text\b|section\b|globl\b)|s_\w+))",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Content:
    name: str
    kind: Kind
    data: bytes  # text is UTF-8 with plain line ends

    @property
    def text(self) -> str:
        return self.data.decode()

    @property
    def sha256(self) -> str:
        """What a recipe knows its input by."""
        return hashlib.sha256(self.data).hexdigest()


def read(path: StrPath, expected: str | None = None) -> Content:
    """`expected` names what the file should be, if that is not something that a compiler wrote."""
    return identify(read_bytes(path), "<stdin>" if path == "-" else str(path), expected)


def identify(data: bytes, name: str, expected: str | None = None) -> Content:
    for magic, kind in _MAGIC:
        if data.startswith(magic):
            return Content(name, kind, data)
    with about(name):
        text = decode(data)
    if "# Machine code for function " in text:  # dumps of IR may come first
        return Content(name, Kind.MIR_DUMP, text.encode())
    match = None if "\0" in text else _TEXT.search(text)
    if not match or not match.lastgroup:
        if expected:
            raise HotloopError(f"is not {expected}", file=name)
        raise HotloopError(
            "not LLVM IR, AMDGPU assembly or a code object",
            file=name,
            fix="Give Triton's .llir, .amdgcn or .hsaco file, or what clang writes for the device.",
        )
    return Content(name, Kind[match.lastgroup], text.encode())


def decode(data: bytes) -> str:
    """Text with plain line ends."""
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8")
    # LLVM escapes what is not ASCII, so a stray byte can only be in a comment.
    text = data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    if not text.strip():
        raise HotloopError("the file is empty", fix="Check the step that should have written it.")
    return text


def verbatim(data: bytes) -> tuple[str, str]:
    """Text that gives the same bytes again, with its mark and its line ends; and its encoding."""
    decode(data)
    encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(data[:2], "utf-8")
    try:
        return data.decode(encoding, errors="surrogateescape"), encoding
    except UnicodeDecodeError as error:
        raise HotloopError("is cut short, or is not text", fix="Write the whole file again.") from error
