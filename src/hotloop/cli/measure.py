"""`stats`, `diff` and `doctor`."""

from __future__ import annotations

from typing import Any

import click

import hotloop
from hotloop.cli.common import Command, Exit, compile_options, print_json, toolchain_option

_dynamic_lds = click.option(
    "--dynamic-lds",
    type=click.IntRange(min=0),
    default=0,
    metavar="BYTES",
    help="LDS that is asked for at launch, as all of Triton's is.",
)
_everything = click.option(
    "--all", "everything", is_flag=True, help="List every opcode and source line, not the first few."
)


@click.command(cls=Command)
@click.argument("file", type=click.Path())
@_everything
@_dynamic_lds
@compile_options
def stats(file: str, everything: bool, as_json: bool, **options: Any) -> None:
    """Count registers, spills and moves, loop by loop.

    FILE is assembly, LLVM IR (text or bitcode) or a code object.

    \b
    Example:
      hotloop stats kernel.amdgcn
    """
    result = hotloop.stats(file, **options)
    if as_json:
        print_json(result)
    else:
        from hotloop.report.stats import show

        show(result, everything=everything)


@click.command(cls=Command)
@click.argument("a", type=click.Path())
@click.argument("b", type=click.Path())
@click.option(
    "--fail-on",
    multiple=True,
    is_flag=False,
    flag_value="default",
    metavar="[METRICS]",
    help="Exit 1 if B is worse in any of these rows, separated by commas, or in `any`. "
    "Alone, it means scratch_bytes, occupancy, loop_scratch_ops and loop_moves.",
)
@_everything
@_dynamic_lds
@compile_options
def diff(a: str, b: str, everything: bool, as_json: bool, **options: Any) -> None:
    """Show two builds side by side.

    Each is a file that `stats` takes, or that `stats --json` wrote.

    \b
    Example:
      hotloop diff baseline.json kernel.llir --fail-on scratch_bytes,loop_moves
    """
    result = hotloop.diff(a, b, **options)
    if as_json:
        print_json(result)
    else:
        from hotloop.report.diff import show

        show(result, everything=everything)
    if result.regressed or result.undecided:
        raise SystemExit(Exit.FINDING if result.regressed else Exit.UNDECIDED)


@click.command(cls=Command)
@toolchain_option
def doctor(toolchain: str, as_json: bool) -> None:
    """List the toolchains here, and what each can do.

    \b
    Example:
      hotloop doctor --toolchain triton:/path/to/venv/bin/python
    """
    result = hotloop.doctor(toolchain)
    if as_json:
        print_json(result)
    else:
        from hotloop.report.doctor import show

        show(result)
