"""`tune`."""

from __future__ import annotations

from typing import Any

import click
from click.core import ParameterSource

import hotloop
from hotloop.cli.common import Command, Exit, compile_options, jobs_option, print_json

_COUNT = click.IntRange(min=1)
# A recipe decides these, so giving one beside it would be silently ignored.
_SEARCH_ONLY = ("budget", "seed", "min_occupancy", "stage", "fp_fusion")


@click.command(cls=Command)
@click.argument("file", type=click.Path())
@click.option(
    "-o",
    "--out",
    required=True,
    type=click.Path(),
    metavar="DIR",
    help="Where best.s, best.hsaco and recipe.json go.",
)
@click.option(
    "--recipe", type=click.Path(), metavar="FILE", help="Build what this recipe says, with no search."
)
@click.option(
    "--check",
    multiple=True,
    type=click.Path(),
    metavar="LAUNCH",
    help="Run each result on the CPU with this launch file, and drop any that changes a bit.",
)
@click.option(
    "--budget", type=_COUNT, default=60, metavar="COMPILES", help="The most compiles to spend (default 60)."
)
@click.option(
    "--seed", type=int, default=0, metavar="N", help="Another seed gives another search (default 0)."
)
@jobs_option
@click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    help="For each candidate (default: 10 times the direct compile, and at least 20).",
)
@click.option(
    "--min-occupancy", type=click.IntRange(1, 20), metavar="WAVES", help="Let occupancy fall to this."
)
@compile_options
@click.pass_context
def tune(
    context: click.Context, /, file: str, out: str, recipe: str | None, as_json: bool, **options: Any
) -> None:
    """Turn a kernel's LLVM IR into better code.

    Searches compiler settings together with register banks, recomputation and instruction order.
    After Ctrl-C the best so far is written, and the same command resumes.

    \b
    Example:
      hotloop tune kernel.llir --out tuned
    """
    from hotloop.report.progress import progress_bar
    from hotloop.report.tuning import show

    if recipe is not None:
        for option in context.command.params:
            if (
                option.name in _SEARCH_ONLY
                and context.get_parameter_source(option.name) is not ParameterSource.DEFAULT
            ):
                raise click.UsageError(f"{option.opts[0]} cannot be used with --recipe, which decides it.")
        result = hotloop.replay(
            file, recipe, out, **{name: options[name] for name in ("check", "toolchain", "mcpu")}
        )
    else:
        try:
            with progress_bar() as progress:
                result = hotloop.tune(file, out, progress=progress, **options)
        except hotloop.Interrupted as interruption:
            result = interruption.tuning
    (print_json if as_json else show)(result)
    if result.interrupted:
        context.exit(Exit.INTERRUPTED)
