"""A document as a page. Jinja escapes all text, and the page can run no script and load nothing."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import jinja2

from hotloop.report import text
from hotloop.report.document import Heading, Part, Picture, Verbatim


def render(parts: Iterable[Part]) -> str:
    blocks = [block for part in parts for block in (part.draw() if isinstance(part, Picture) else [part])]
    title = next((block.text for block in blocks if isinstance(block, Heading)), "report")
    return text.printable(_template().render(title=title, blocks=blocks))


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__ or "", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": text.figure, "kind": lambda block: type(block).__name__}
    environment.tests["code"] = lambda cell: isinstance(cell, Verbatim)
    environment.tests["cut"] = lambda cell: isinstance(cell, text.Name) and text.figure(cell) != cell
    return environment.get_template("page.html")
