"""Recorded timings of two variants, from CSV or JSON.

A table is wide, with a column for each variant and a row for each pair, or long, with a row for each run.
"""

from __future__ import annotations

import csv
import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from hotloop.base.errors import HotloopError

_NUMBER = re.compile(r"[-+]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)?")
_COUNTER = re.compile(
    r"(?:pair|run|rep|repetition|iter|iteration|sample|trial|block|round|index|i|n|id|#|)"
    r"[ _]?(?:no|id|index)?"
)
_SUMMARY = re.compile(
    r"(?:mean|median|av(?:g|erage)|st\w*[ _]?dev|std|sd|min|max|sum|total):?", re.IGNORECASE
)
_REPORTED = re.compile(rf"(?<![\w.,])({_NUMBER.pattern}) ?(?:([nuµμm]?s)(?:ec(?:ond)?s?)?\b)?")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)")  # and not a spreadsheet's error
_UNIT = re.compile(r"[(\[]?(?:([nuµμm]?s)(?:ec(?:ond)?s?)?|-?)[)\]]?")
_LAYOUT = (
    "Give two columns of times and an optional `order` (AB or BA), or a row for each run: variant, time."
)


class Pair(NamedTuple):
    a: float
    b: float
    a_first: bool


@dataclass(frozen=True, slots=True)
class Samples:
    names: tuple[str, str]
    pairs: tuple[Pair, ...]  # in the order that they were taken


class _Row(NamedTuple):
    line: int | None
    cells: list[str]


def parse(text: str) -> Samples:
    header, rows = _json_table(text) if text.lstrip()[:1] in ("{", "[") else _csv_table(text)
    if not rows:
        raise HotloopError("holds no samples", fix=_LAYOUT)
    kept = [i for i, name in enumerate(header) if not _COUNTER.fullmatch(name.lower())]
    order = next(
        (i for i in kept if header[i].lower() == "order" or {r.cells[i] for r in rows} == {"AB", "BA"}), None
    )
    kept = [i for i in kept if i != order]
    numeric = [i for i in kept if 2 * sum(bool(_NUMBER.match(row.cells[i])) for row in rows) > len(rows)]
    # The column that names the variants changes most often.
    labels = [i for i in kept if i not in numeric and len({row.cells[i] for row in rows}) == 2]
    changes = {i: sum(a.cells[i] != b.cells[i] for a, b in pairwise(rows)) for i in labels}
    is_long = bool(labels) and (len(numeric) == 1 or 2 * max(changes.values()) >= len(rows) - 1)
    if len(numeric) > (1 if is_long else 2):
        numeric = [i for i in numeric if not _is_setting([row.cells[i] for row in rows])]
    if len(numeric) != (1 if is_long else 2):
        found = ", ".join(header[i] for i in numeric) or "none"
        raise HotloopError(
            f"does not have the times of two variants (columns that may be times: {found})", fix=_LAYOUT
        )
    times = [_times(rows, column) for column in numeric]
    if is_long:
        return _paired(rows, max(labels, key=changes.__getitem__), times[0])
    firsts = [order is None or _a_first(row, order) for row in rows]
    return Samples((header[numeric[0]], header[numeric[1]]), tuple(map(Pair, times[0], times[1], firsts)))


def last_time(text: str) -> tuple[float, str]:
    """The last number in a program's output, and the unit of time after it, if there is one."""
    number, unit = (_REPORTED.findall(text) or [("", "")])[-1]
    [time] = _times([_Row(None, [number.rstrip(".,")])], 0)
    return time, {"µs": "us", "μs": "us"}.get(unit, unit)


def _is_summary(row: _Row) -> bool:
    return any(map(_SUMMARY.fullmatch, row.cells))


def _is_setting(cells: Sequence[str]) -> bool:
    """Whether a column is constant or counts, as a size or a step does."""
    if len(set(cells)) == 1:
        return len(cells) > 1
    steps = {int(b) - int(a) for a, b in pairwise(cells)} if all(map(str.isdecimal, cells)) else {-1}
    return min(steps) >= 0 and len(steps - {0}) == 1


def _paired(rows: Sequence[_Row], label: int, times: Sequence[float]) -> Samples:
    a, b = dict.fromkeys(row.cells[label] for row in rows)
    pairs = []
    for index in range(0, len(rows), 2):
        names = [row.cells[label] for row in rows[index : index + 2]]
        if sorted(names) != sorted((a, b)):
            raise HotloopError(
                f"this run of {names[0]} has no partner next to it",
                line=rows[index].line,
                fix="Paired timing needs the variants to alternate, as AB AB or AB BA.",
            )
        by_name = dict(zip(names, times[index : index + 2], strict=True))
        pairs.append(Pair(by_name[a], by_name[b], names[0] == a))
    return Samples((a, b), tuple(pairs))


def _a_first(row: _Row, column: int) -> bool:
    if row.cells[column].upper() not in ("AB", "BA"):
        raise HotloopError(f"the order {row.cells[column]!r} is neither AB nor BA", line=row.line)
    return row.cells[column].upper() == "AB"


def _times(rows: Sequence[_Row], column: int) -> list[float]:
    """A column's commas mark decimals if any of them cannot mark thousands."""
    cells = [re.sub(r"[\s']", "", row.cells[column]) for row in rows]
    commas = [cell for cell in cells if cell.rfind(",") > cell.rfind(".")]
    decimal_comma = any(not re.fullmatch(r"[1-9]\d{0,2}(?:,\d{3})+", cell) for cell in commas)
    if commas and not decimal_comma and not any("." in cell for cell in cells):
        line = rows[cells.index(commas[0])].line
        raise HotloopError(
            f"the comma in {commas[0]} may mark decimals or thousands",
            line=line,
            fix="Write decimals with a point.",
        )
    grouping, point = (".", ",") if decimal_comma else (",", ".")
    whole = rf"(?:\d*|[1-9]\d{{0,2}}(?:\{grouping}\d{{3}})+)"
    times = []
    for row, cell in zip(rows, cells, strict=True):
        is_number = _NUMBER.fullmatch(cell) and re.fullmatch(rf"\+?{whole}(?:\{point}\d*)?(?:[eE].*)?", cell)
        times.append(float(cell.replace(grouping, "").replace(point, ".")) if is_number else math.nan)
        if not 0 < times[-1] < math.inf:
            raise HotloopError(
                f"{row.cells[column]!r} is not a time",
                line=row.line,
                fix="Times are numbers above 0, in one unit.",
            )
    return times


def _csv_table(text: str) -> tuple[list[str], list[_Row]]:
    """Titles, comments and empty rows may stand anywhere before the header."""
    lines = text.split("\n")
    filled = [line for line in lines if any(map(str.isalnum, line)) and not _COMMENT.match(line)]
    last = re.sub(r'"[^"]*"', "", "".join(filled[-2:]))
    delimiter = next((mark for mark in "\t;|," if mark in last), " ")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [_Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise HotloopError(f"is not a table: {error}", line=reader.line_num) from error
    rows = [row for row in rows if any(row.cells)]
    start = next((i for i, row in enumerate(rows) if _is_data(row, rows[i - 1] if i else None)), len(rows))
    data = [row for row in rows[start:] if not _COMMENT.match(row.cells[0])]
    if not data:
        return [], []
    width = max(index for index, cell in enumerate(data[0].cells) if cell) + 1
    while len(data) > 1 and _is_summary(data[-1]) and not _is_summary(data[0]):
        data.pop()
    for row in data:
        if len(row.cells) < width or any(row.cells[width:]):
            raise HotloopError(f"this row does not have the {width} cells of the first", line=row.line)
    *others, own = (len(row.cells[width - 1].replace(",", ".").partition(".")[2]) for row in data)
    if data[-1].line == len(lines) and len(others) > 3 and len(set(others)) == 1 and own < others[0]:
        raise HotloopError(
            "may be cut short in its last time", line=data[-1].line, fix="If not, end the line."
        )
    return _header(rows[:start], width), data


def _header(above: Sequence[_Row], width: int) -> list[str]:
    """The last row above the data, or the one before a row of units."""
    if len(above) > 1 and all(units := [_UNIT.fullmatch(cell) for cell in above[-1].cells]):
        if len({unit[1] for unit in units if unit and unit[1]}) > 1:
            raise HotloopError("gives the times in two units", line=above[-1].line, fix="Convert one.")
        above = above[:-1]
    header = above[-1].cells[:width] if above else []
    if len(header) < width or sum(map(bool, header)) < 2:
        return [chr(ord("A") + index % 26) for index in range(width)]
    return header


def _is_data(row: _Row, previous: _Row | None) -> bool:
    """A lone number may be a title, but under a header it is a row with a gap."""
    has_number = any(_NUMBER.fullmatch("".join(cell.split())) for cell in row.cells)
    is_wide = sum(map(bool, row.cells)) > 1 or (
        previous and sum(map(bool, previous.cells)) == len(row.cells) > 1
    )
    return bool(has_number and is_wide and not _COMMENT.match(row.cells[0]))


def _json_table(text: str) -> tuple[list[str], list[_Row]]:
    """A list of records, or a list for each column; either may be under `samples`."""
    try:
        table: Any = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise HotloopError(f"is not valid JSON: {error}", fix="It may be cut short.") from error
    table = table.get("samples", table) if isinstance(table, dict) else table
    if isinstance(table, dict):
        columns = {name: values for name, values in table.items() if isinstance(values, list)}
        if len(set(map(len, columns.values()))) > 1:
            raise HotloopError(
                f"the lists {', '.join(columns)} differ in length", fix="Each pair needs both times."
            )
        table = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    if not isinstance(table, list) or not all(isinstance(record, dict) for record in table):
        raise HotloopError("holds no table of samples", fix=_LAYOUT)
    header = list(table[0]) if table else []
    return header, [_Row(None, [str(record.get(name, "")) for name in header]) for record in table]
