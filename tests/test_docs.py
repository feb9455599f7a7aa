"""The manual's `console` blocks run in bash and its `pycon` blocks in doctest, page by page. `…` matches anything."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import EXAMPLES, ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
WITHOUT_A_SESSION = ("architecture.md", "benchmarks.md")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def matches(expected, printed):
    """However it is wrapped."""
    rest = " ".join(printed.split())
    first, *others = (" ".join(piece.split()) for piece in expected.split("…"))
    found, rest = rest.startswith(first), rest.removeprefix(first)
    for piece in others:
        found, rest = found and piece in rest, rest.partition(piece)[2] if piece else ""
    return found and not rest


@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.name not in WITHOUT_A_SESSION], ids=lambda page: page.name
)
def test_the_examples_print_what_the_page_says(page, triton, llvm, tmp_path):
    (tmp_path / "examples").symlink_to(EXAMPLES)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "PYTHONPATH": str(EXAMPLES), "TRITON_DEFAULT_FP_FUSION": "1"}
    options = {"cwd": tmp_path, "env": environment, "stdout": subprocess.PIPE, "text": True}
    steps = re.findall(
        r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.MULTILINE
    )
    script = "".join(f"{command}\nprintf '\\0%s\\0' $?\n" for command, _ in steps)
    *results, _ = subprocess.run(["bash", "-c", script], check=True, **options).stdout.split("\0")
    for (command, expected), printed, status in zip(steps, results[::2], results[1::2], strict=True):
        assert matches(expected, printed) and (expected or status == "0"), f"$ {command}\n{printed}"
    (tmp_path / "session.txt").write_text(session := "\n".join(blocks(page, "pycon")))
    assert (
        subprocess.run([sys.executable, "-m", "doctest", "session.txt"], check=False, **options).stdout == ""
    )
    assert steps or session


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        headings = (
            re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor and target.exists() else []
        )
        if not target.exists() or (
            anchor and anchor not in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
        ):
            broken.append(link)
    assert broken == []
