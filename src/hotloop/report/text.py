"""What the terminal reports share.

Tables are laid out here, since importing a library for them takes longer than `stats` does.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest

import click

from hotloop.experiment.provenance import Provenance


def line(text: str = "", style: str = "") -> None:
    """`style` is `bold` or a colour. Control codes in names from the user's files are not passed on."""
    text = "".join(c if c.isprintable() or c == "\n" else "?" for c in text)
    click.secho(text, bold=style == "bold" or None, fg=style if style not in ("", "bold") else None)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The first column is a label, and the rest are figures. A header may have several lines."""
    header_lines = list(zip_longest(*(reversed(header.split("\n")) for header in headers), fillvalue=""))[
        ::-1
    ]
    body = [[_figure(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip_longest(*header_lines, *body, fillvalue="")]
    line()
    for row, cells in enumerate((*header_lines, ["-" * width for width in widths], *body)):
        figures = (cell.rjust(width) for cell, width in zip(cells[1:], widths[1:], strict=False))
        line("  ".join((cells[0].ljust(widths[0]), *figures)).rstrip(), "bold" * (row < len(header_lines)))


def provenance(compiled_by: Provenance | None) -> None:
    if compiled_by:
        stage = "before O3, so O3 was run first" if compiled_by.stage == "before-o3" else "after O3"
        line(f"Compiled with {compiled_by.toolchain}: {compiled_by.reason}.\nThe IR is from {stage}.")
        if compiled_by.proxy:
            respelled = " The IR was respelled for it." * compiled_by.respelled
            line(
                f"This toolchain is a proxy: your own compiler will give other figures.{respelled}", "yellow"
            )


def notes(texts: Sequence[str]) -> None:
    for text in texts:
        line(f"Note: {text}", "yellow")


def _figure(value: object) -> str:
    return "?" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
