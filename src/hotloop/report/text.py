"""What the terminal reports share."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from hotloop.experiment.provenance import Provenance

# A file or a pipe has no width, and a figure that is cut short is worse than a long line.
_UNLIMITED = 10_000


class Page:
    """Standard output. Names from the user's files are always plain text: no markup, no control codes."""

    def __init__(self) -> None:
        self._console = Console(markup=False, highlight=False, emoji=False, width=_UNLIMITED)

    def line(self, text: str = "", style: str = "") -> None:
        self._console.print(plain(text, style), soft_wrap=True)

    def table(
        self, headers: Sequence[str], rows: Iterable[Sequence[object]], *, text_columns: int = 1
    ) -> None:
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0, 0, 1))
        for column, header in enumerate(headers):
            table.add_column(plain(header), justify="left" if column < text_columns else "right")
        for row in rows:
            table.add_row(*(cell if isinstance(cell, Text) else plain(figure(cell)) for cell in row))
        self.line()
        self._console.print(table)

    def provenance(self, compiled_by: Provenance | None) -> None:
        if compiled_by:
            stage = "before O3, so O3 was run first" if compiled_by.stage == "before-o3" else "after O3"
            self.line(f"Compiled with {compiled_by.toolchain}: {compiled_by.reason}. The IR is from {stage}.")
            if compiled_by.proxy:
                respelled = " The IR was respelled for it." * compiled_by.respelled
                self.line(
                    f"This toolchain is a proxy: your own compiler will give other figures.{respelled}",
                    "yellow",
                )

    def notes(self, notes: Sequence[str]) -> None:
        for note in notes:
            self.line(f"Note: {note}", "yellow")


def plain(text: str, style: str = "") -> Text:
    return Text(
        "".join(c if c.isprintable() or c == "\n" else "\N{REPLACEMENT CHARACTER}" for c in text), style=style
    )


def figure(value: object) -> str:
    return "?" if value is None else f"{value:,}" if isinstance(value, int) else str(value)
