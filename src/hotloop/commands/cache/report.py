"""`cache` as a document."""

from __future__ import annotations

from collections.abc import Iterator

from hotloop.commands.cache.job import CacheUse
from hotloop.report.document import Heading, Part, Table


def of_cache(use: CacheUse) -> Iterator[Part]:
    yield Heading(use.folder, 1)
    amounts = {**use.held, **({"just removed": use.removed} if use.removed else {})}
    yield Table(
        ("", "count", "MB"), [(name, a.count, f"{a.bytes / 1e6:,.1f}") for name, a in amounts.items()]
    )
