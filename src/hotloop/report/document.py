"""A report as a list of parts, which a terminal, Markdown and HTML each show in their own way."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from hotloop.report import text

_WIDEST = 110
_MARKUP = frozenset("\\`*_[]<>|#@&~$")


class Verbatim(str):
    """A table cell that is code."""


class Heading(NamedTuple):
    text: str
    level: int = 2


class Paragraph(NamedTuple):
    text: str
    warning: bool = False


class Bullets(NamedTuple):
    items: Sequence[str]


class Table(NamedTuple):
    headers: Sequence[str]  # a line break in one is kept on a terminal
    rows: Sequence[Sequence[object]]
    words: Sequence[int] = (0,)  # the columns that hold words; the rest hold figures


class Code(NamedTuple):
    lines: Sequence[str]


class Picture(NamedTuple):
    """Only a page calls `draw`, which gives no figure where there is nothing to see."""

    draw: Callable[[], Iterable[object]]
    instead: Code | None = None  # in plain text


Part = Heading | Paragraph | Bullets | Table | Code | Picture


def _plain(parts: Iterable[Part]) -> Iterator[Part]:
    return filter(None, (part.instead if isinstance(part, Picture) else part for part in parts))


def show(parts: Iterable[Part]) -> None:
    width = min(max(shutil.get_terminal_size((_WIDEST, 0)).columns, 40), _WIDEST)

    def wrapped(words: str, first: str = "") -> str:
        indent = " " * len(first)
        return textwrap.fill(
            words,
            width,
            initial_indent=first,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )

    previous = None
    for part in _plain(parts):
        follows_heading = isinstance(previous, Heading) and isinstance(part, Paragraph | Bullets)
        if previous and not follows_heading and not isinstance(part, Table):
            text.line()
        match part:
            case Heading():
                text.line(part.text, "bold")
            case Paragraph():
                text.line(wrapped(part.text), "yellow" * part.warning)
            case Bullets():
                text.line("\n".join(wrapped(item, "- ") for item in part.items))
            case Table():
                text.table(part.headers, part.rows, part.words)
            case Code():
                text.line("\n".join(f"  {line}" for line in part.lines))
        previous = part


def markdown(parts: Iterable[Part]) -> str:
    return "\n\n".join("\n".join(map(text.printable, _markdown(part))) for part in _plain(parts))


def _markdown(part: Part) -> Iterator[str]:
    match part:
        case Heading():
            yield f"{'#' * part.level} {_inline(part.text)}"
        case Paragraph():
            yield "> " * part.warning + _inline(part.text)
        case Bullets():
            yield from (f"- {_inline(item)}" for item in part.items)
        case Table():
            rules = ["---" if column in part.words else "---:" for column in range(len(part.headers))]
            for row in (part.headers, rules, *part.rows):
                cells = (
                    _span(cell) if isinstance(cell, Verbatim) else _inline(text.figure(cell)) for cell in row
                )
                yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
        case Code():
            fence = _backticks("".join(part.lines), at_least=3)
            yield from (f"{fence}text", *part.lines, fence)


def _inline(words: str) -> str:
    """A word that Markdown or GitHub could take for markup, a link or a mention becomes a code span."""

    def quoted(word: str) -> str:
        core = word.lstrip("(").rstrip(".,:;)")
        if _MARKUP.isdisjoint(core) and "://" not in core:
            return word
        return word.replace(core, _span(core), 1)

    return " ".join(map(quoted, words.split()))


def _span(code: str) -> str:
    ticks, space = _backticks(code, at_least=1), " " * ("`" in code)
    return f"{ticks}{space}{code}{space}{ticks}"


def _backticks(content: str, at_least: int) -> str:
    longest = max((len(list(run)) for character, run in groupby(content) if character == "`"), default=0)
    return "`" * max(at_least, longest + 1)
