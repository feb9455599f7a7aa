"""`verify` as a document."""

from __future__ import annotations

from collections.abc import Iterator

from hotloop.commands.verify.result import Verification
from hotloop.report import parts
from hotloop.report.document import Bullets, Heading, Paragraph, Part

_FIGURES = "vgpr", "agpr", "sgpr", "scratch_bytes", "lds_bytes"


def of_verification(result: Verification, *, everything: bool) -> Iterator[Part]:
    count = len(result.problems)
    verdict = f"{count} problem{'s' * (count > 1)}" if count else "undecided" if result.undecided else "fine"
    yield Heading(f"{result.file}: {verdict}, on {result.cpu}", 1)
    rows = [
        (k.name, *(f"{k.reached[name] if k.reached else '?'} of {k.declared[name]}" for name in _FIGURES))
        for k in result.kernels
    ]
    yield from parts.table(
        ("reached, of declared", "VGPR", "AGPR", "SGPR", "scratch", "LDS"), rows, (0,), everything
    )
    shown = result.problems if everything else result.problems[:20]
    if shown:
        yield Bullets(
            [f"{p.kernel}: {p.message}" + f" ({' > '.join(p.path)})" * (len(p.path) > 1) + "." for p in shown]
        )
    if len(shown) < count:
        yield Paragraph(f"--all shows {count - len(shown)} more.")
    yield from (Paragraph(text, warning=True) for text in result.undecided)
    yield from parts.notes(result.notes)
