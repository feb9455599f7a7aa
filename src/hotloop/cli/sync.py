"""`sync`."""

from __future__ import annotations

from typing import Any

import click

import hotloop
from hotloop.cli.common import Command, Exit, html_option, present

_arch = click.option(
    "--arch",
    type=click.Choice(["a2", "a3", "a2a3", "a5"]),
    help="The architecture, in place of the file's own.",
)


@click.group()
def sync() -> None:
    """Prove an Ascend PTO kernel's synchronisation, and remove needless vector barriers.

    \b
    Example:
      hotloop sync check kernel.pto
    """


@sync.command(cls=Command)
@click.argument("file", type=click.Path(allow_dash=True))
@click.option(
    "--rules",
    type=click.Choice(["documented", "ptoas"]),
    default="ptoas",
    help="Only what the vendor states, or with PTOAS's exemptions too (the default).",
)
@_arch
@html_option
@click.option("--all", "everything", is_flag=True, help="Show every finding and warning.")
def check(everything: bool, html: str | None, as_json: bool, **options: Any) -> None:
    """Say whether each function is safe (exit 0), unsafe (1) or unknown (3).

    \b
    Example:
      hotloop sync check kernel.pto --rules documented
    """
    from hotloop.commands.sync.report import of_check

    result = hotloop.sync_check(**options)
    present(result, of_check, as_json, html, everything=everything)
    raise SystemExit({"safe": 0, "unsafe": Exit.FINDING, "unknown": Exit.UNDECIDED}[result.verdict])


@sync.command(cls=Command)
@click.argument("file", type=click.Path(allow_dash=True))
@click.option(
    "-o", "--out", type=click.Path(), help="The file to write. Without it, only the counts are shown."
)
@click.option(
    "--level",
    type=click.Choice(["safe", "balanced", "aggressive"]),
    default="safe",
    help="safe (the default) keeps ops in order; balanced reorders them; aggressive also assumes the repeat"
    " rule, and moves tiles.",
)
@_arch
@html_option
@click.option("--explain", is_flag=True, help="Give the reason that each barrier was kept or dropped.")
@click.option("--overwrite", is_flag=True, help="Let the output replace the input.")
def optimize(explain: bool, html: str | None, as_json: bool, **options: Any) -> None:
    """Remove the PIPE_V barriers that are not needed. Unsafe input is refused (exit 1).

    \b
    Example:
      hotloop sync optimize kernel.pto -o fewer.pto --level balanced --explain
    """
    from hotloop.commands.sync.report import of_optimization

    result = hotloop.sync_optimize(**options)
    present(result, of_optimization, as_json, html, explain=explain)
    if not result.counters:
        raise SystemExit(Exit.FINDING)


@sync.command(cls=Command)
@click.argument("paths", nargs=-1, required=True, type=click.Path(allow_dash=True))
@_arch
@html_option
def stats(html: str | None, as_json: bool, **options: Any) -> None:
    """Count barriers in the IR, and those that reach generated code, in files and folders.

    \b
    Example:
      hotloop sync stats kernels/
    """
    from hotloop.commands.sync.report import of_stats

    result = hotloop.sync_stats(**options)
    present(result, of_stats, as_json, html)
