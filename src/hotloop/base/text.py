"""Text however it was saved, and the limits on it."""

from __future__ import annotations

import codecs
import re
from array import array
from collections.abc import Iterable
from itertools import accumulate, groupby

from hotloop.base.errors import HotloopError
from hotloop.base.files import too_large

MOST_TEXT_BYTES = 256 << 20
MOST_NESTING = 200

_MARKS = ((codecs.BOM_UTF8, "utf-8-sig"), (codecs.BOM_UTF16_LE, "utf-16"), (codecs.BOM_UTF16_BE, "utf-16"))
_STEPS = bytes.maketrans(b"([{)]}", b"\x01\x01\x01\xff\xff\xff")
_NO_BRACKET = bytes(set(range(256)) - set(b"([{)]}"))
_COLOUR = re.compile(r"\x1b\[[\d;]*[mK]")
_PROSE = re.compile(r'"[^"\n]*"|;.*|//.*')


def decode(data: bytes) -> str:
    """Text with plain line ends, and without a terminal's colours."""
    if len(data) > MOST_TEXT_BYTES:
        raise too_large(MOST_TEXT_BYTES)
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8")
    # LLVM escapes what is not ASCII, so a stray byte can only be in a comment.
    text = data.decode(encoding, errors="replace").replace("\r\n", "\n").replace("\r", "\n")
    text = _COLOUR.sub("", text) if "\x1b" in text else text
    if not text.strip():
        raise HotloopError("the file is empty", fix="Check the step that should have written it.")
    return text


def verbatim(data: bytes) -> tuple[str, str]:
    """Text that gives the same bytes again, with its mark and its line ends; and its encoding."""
    limit_nesting(decode(data))
    encoding = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}.get(data[:2], "utf-8")
    try:
        return data.decode(encoding, errors="surrogateescape"), encoding
    except UnicodeDecodeError as error:
        raise HotloopError("is cut short, or is not text", fix="Write the whole file again.") from error


def limit_nesting(text: str) -> None:
    """Parsers recurse, LLVM's and libyaml among them, and the stack has an end."""
    if _depth(text) > MOST_NESTING and _depth(_PROSE.sub("", text)) > MOST_NESTING:
        raise HotloopError(f"has brackets nested more than {MOST_NESTING} deep")


def ranges(numbers: Iterable[int], separator: str = ", ") -> str:
    """0, 1, 2 and 7 as `0-2, 7`. Recipes are written with this."""
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]))
    return separator.join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _depth(text: str) -> int:
    return max(accumulate(array("b", text.encode().translate(_STEPS, _NO_BRACKET))), default=0)
