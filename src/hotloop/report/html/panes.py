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


@dataclass(frozen=True, slots=True)
class Panes:
    title: str
    caption: str
    is_open: bool
    source: list[Row]
    assembly: list[Row]
    keys: range  # of the source lines, which tie the rows of the two panes together


def draw(title: str, name: str, program: Program | None, file: str, is_open: bool) -> Iterator[Panes]:
    """`file` is the input. A source with a relative path may be beside it."""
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
    paths = {base: Path(file).parent / path for base, path in program.source_paths.items()}
    source = list(_source(keys, tallies, paths))
    yield Panes(title, caption, is_open, source, rows, range(len(keys)))


def _source(
    keys: Mapping[SourceLine, int], tallies: Mapping[SourceLine, Counter[str]], paths: Mapping[str, Path]
) -> Iterator[Row]:
    weights: Counter[str] = Counter()
    for at, tally in tallies.items():
        weights[at.file] += tally.total()
    for file, _ in weights.most_common():
        used, text = (
            [at.line for at in keys if at.file == file],
            _lines(paths.get(file, Path(file))) or _lines(Path(file)),
        )
        text = text if len(text) >= max(used) else []
        yield Row("title", "", file if text else f"{file} (its text was not found)")
        near = {n for line in used for n in range(line - _CONTEXT, line + _CONTEXT + 1) if 0 < n <= len(text)}
        for number in sorted(near or used):
            at, words = SourceLine(file, number), text[number - 1].expandtabs(4) if text else ""
            scratch, moves = (tallies.get(at, Counter())[hue] for hue in _HUES.values())
            style = ("red" if scratch else "amber" if moves else "") + (
                f" at{keys[at]}" if at in keys else ""
            )
            yield Row(style, number, words, f"{scratch} / {moves}" if scratch or moves else " ")


def _lines(path: Path) -> list[str]:
    try:
        file = path.resolve()
        return decode(read_bytes(file)).split("\n") if file.suffix in _SOURCE_FILES and file.is_file() else []
    except (HotloopError, OSError, ValueError):
        return []
