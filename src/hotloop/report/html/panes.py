"""A function's source beside the assembly of its loops, with spills and moves marked in both."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hotloop.amd.analysis.metrics import classified
from hotloop.amd.code.program import Program
from hotloop.amd.isa.instruction import SourceLine
from hotloop.base.errors import HotloopError
from hotloop.base.files import read_bytes
from hotloop.base.text import decode
from hotloop.report.html.svg import Figure
from hotloop.report.text import short

_HUES = {"scratch_ops": "red", "moves": "amber"}
_MOST_INSTRUCTIONS = 5000
_CONTEXT = 2
# The input names these files, and a page gets passed on. So nothing but source code is ever quoted.
_SOURCE_FILES = (".py", ".hip", ".cu", ".cuh", ".cl", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inl")


class Row(NamedTuple):
    style: str
    place: int | str
    text: str
    tally: str = ""
    anchor: str = ""


@dataclass(frozen=True, slots=True)
class Panes:
    title: str
    caption: str
    is_open: bool
    source: list[Row]
    assembly: list[Row]
    keys: range  # of the source lines, which tie the rows of the two panes together
    legend: Mapping[str, str]
    figure: Figure | None = None  # whose parts are tied to them too


def draw(title: str, name: str, program: Program | None, file: str, is_open: bool) -> Iterator[Panes]:
    """`file` is the input."""
    if not program or not (function := program.functions.get(name)):
        return
    classes, looped = classified(program, function.name)
    wanted = looped or range(len(classes))
    shown = wanted[:_MOST_INSTRUCTIONS]
    lines = function.charged_lines()
    keys = {at: key for key, at in enumerate(sorted(set(filter(None, map(lines.__getitem__, shown)))))}
    tallies: dict[SourceLine, Counter[str]] = defaultdict(Counter)
    rows = []
    for index in shown:
        at, hue = lines[index], _HUES.get(next(iter(classes[index]), ""), "")
        if label := function.labels.get((instruction := function.instructions[index]).address):
            rows.append(Row("title", "", f"{label}:"))
        if at:
            tallies[at][hue] += 1
        rows.append(Row(f"{hue} at{keys[at]}" if at else hue, at.line if at else "", str(instruction)))
    caption = "The code in loops." if looped else "It has no loop, so this is all its code."
    caption += f" These are the first {len(shown):,} instructions." * (len(shown) < len(wanted))
    caption += " Each source line has its scratch ops / moves; point at one to find its instructions." * bool(
        keys
    )
    marks = {at: _mark(tally) for at, tally in tallies.items()}
    source = [*source_rows(keys, marks, file, program.source_paths)]
    legend = {"red": "scratch", "amber": "move"}
    yield Panes(
        f"Source and assembly of {short(title)}", caption, is_open, source, rows, range(len(keys)), legend
    )


def _mark(tally: Counter[str]) -> tuple[str, str]:
    scratch, moves = (tally[hue] for hue in _HUES.values())
    return "red" if scratch else "amber" if moves else "", f"{scratch} / {moves}" if scratch or moves else ""


def source_rows(
    keys: Mapping[SourceLine, int],
    marks: Mapping[SourceLine, tuple[str, str]],
    beside: str,
    paths: Mapping[str, str],
) -> Iterator[Row]:
    """`marks` has a hue and a tally for each line. A relative path may start from the input, `beside`."""
    for file, _ in Counter(at.file for at in keys).most_common():
        used = [at.line for at in keys if at.file == file]
        text = _lines(Path(beside).parent / paths.get(file, file)) or _lines(Path(file))
        text = text if len(text) >= max(used) else []
        yield Row("title", "", file if text else f"{file} (its text was not found)")
        near = {n for line in used for n in range(line - _CONTEXT, line + _CONTEXT + 1) if 0 < n <= len(text)}
        for number in sorted(near or used):
            at, words = SourceLine(file, number), text[number - 1].expandtabs(4) if text else ""
            hue, tally = marks.get(at, ("", ""))
            yield Row(f"{hue} at{keys[at]}" if at in keys else hue, number, words, tally or " ")


def _lines(path: Path) -> list[str]:
    try:
        file = path.resolve()
        return decode(read_bytes(file)).split("\n") if file.suffix in _SOURCE_FILES and file.is_file() else []
    except (HotloopError, OSError, ValueError):
        return []
