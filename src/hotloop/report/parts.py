"""The parts that several documents have."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import NamedTuple, Protocol

from hotloop.amd.code.program import Program
from hotloop.llvm.experiment.provenance import Provenance
from hotloop.report.document import Bullets, Code, Heading, Paragraph, Part, Picture, Table

STATIC = "These are static counts. Nothing was timed."
MODELLED = "Counts are static and cycles are modelled. Nothing was timed."
_MOST_ROWS = 20


class _Named(Protocol):
    @property
    def header(self) -> str: ...
    @property
    def source(self) -> str | None: ...
    @property
    def depth(self) -> int: ...


class Source(NamedTuple):
    file: str
    sha256: str
    compiled_by: Provenance | None
    commands: Sequence[str]


def compiler(compiled_by: Provenance | None) -> Iterator[Part]:
    if compiled_by:
        stage = "before O3, so O3 was run first" if compiled_by.stage == "before-o3" else "after O3"
        yield Paragraph(
            f"Compiled with {compiled_by.toolchain}: {compiled_by.reason}. The IR is from {stage}."
        )
        if compiled_by.proxy:
            respelled = " The IR was respelled for it." * compiled_by.respelled
            yield Paragraph(
                f"This toolchain is a proxy: your own compiler will give other figures.{respelled}",
                warning=True,
            )


def occupancy(waves: int, limits: Sequence[str]) -> str:
    causes = (f"{limit}={waves}" if limit == "waves_per_eu" else limit for limit in limits)
    return f"Occupancy {waves}, limited by {' and '.join(causes)}."


def loop_name(loop: _Named) -> str:
    if not loop.depth:
        return "no loop"
    return f"{loop.source} ({loop.header})" if loop.source else loop.header


def notes(texts: Iterable[str]) -> Iterator[Part]:
    return (Paragraph(f"Note: {note}", warning=True) for note in texts)


def table(
    headers: Sequence[str], rows: Sequence[Sequence[object]], words: Sequence[int], everything: bool
) -> Iterator[Part]:
    shown = rows if everything or len(rows) <= _MOST_ROWS + 1 else rows[:_MOST_ROWS]
    yield Table(headers, shown, words)
    if len(shown) < len(rows):
        yield Paragraph(f"{len(rows) - len(shown)} more rows are left out; --all lists them.")


def reproduction(sources: Sequence[Source], invocation: str, limits: Sequence[str]) -> Iterator[Part]:
    """How a bug report ends."""
    from importlib import metadata

    yield Heading("Reproduction")
    yield Paragraph(f"This report is from hotloop {metadata.version('hotloop')}:")
    yield Code([invocation])
    for file, sha256, compiled_by, commands in sources:
        facts = [f"Input: {PurePath(file).name}, SHA-256 {sha256} (text counts as UTF-8 with LF line ends)"]
        yield Bullets([*facts, f"Compiler: {compiled_by.toolchain}"] if compiled_by else facts)
        if compiled_by:
            yield Paragraph(
                "Triton has no llc. These commands were not run; they are for an LLVM of its revision:"
                if compiled_by.toolchain.startswith("Triton")
                else "This compiles it in the same way:"
            )
            yield Code(commands)
    yield Heading("Scope")
    yield Bullets(["These are static counts. Nothing was timed or run on a device.", *limits])


def listed(values: Sequence[int]) -> str:
    return ",".join(map(str, values))


def annotated(title: str, name: str, read: Callable[[], Program | None], file: str, is_open: bool) -> Picture:
    """A function's assembly beside its source. Only a page loads the code that draws it."""

    def draw() -> Iterable[object]:
        from hotloop.report.html import panes

        return panes.draw(title, name, read(), file, is_open)

    return Picture(draw)
