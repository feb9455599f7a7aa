"""Timing two commands. They are split into words, and no shell runs them."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from hotloop.base.errors import HotloopError
from hotloop.commands.bench import samples
from hotloop.commands.bench.job import bench
from hotloop.commands.bench.result import Timing
from hotloop.llvm.toolchain import processes

_SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "": 1.0}


def bench_commands(a: str, b: str, *, reported: bool, **options: Any) -> Timing:
    """With `reported`, each command's time is the last number that it prints."""
    first, second = (partial(_run, text, _words(text)) for text in (a, b))
    units: list[str] = []

    def timer(work: Callable[[], Any]) -> float:
        text = a if work is first else b
        output = work()
        try:
            time, unit = samples.last_time(output)
        except HotloopError as error:
            raise HotloopError(
                f"the command {text!r} did not end its output with a time: {error.cause}",
                fix="Print one, such as 1250.5 us, or drop --reported.",
            ) from error
        units.append(unit)
        if bool(unit) != bool(units[0]):
            raise HotloopError(
                "only some of the times have a unit", fix="Print all with one, or all without."
            )
        return time * _SECONDS[unit]

    timing = bench(first, second, timer=timer if reported else None, **options)
    return replace(timing, commands=(a, b), unit="s" if any(units) else timing.unit)


def _words(text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise HotloopError(f"the command {text!r} cannot be split into words: {error}") from error
    if not words or not {"|", "&&", "||", ";", ">", "<", ">>", "2>"}.isdisjoint(words):
        raise HotloopError(
            f"{text!r} is not a plain command", fix="No shell runs it. Put pipes and redirects in a script."
        )
    return words


def _run(text: str, words: list[str]) -> str:
    try:
        status, output, errors = processes.run_to_end(words)
    except OSError as error:
        raise HotloopError(f"the command {text!r} cannot be run: {error.strerror}") from error
    if status:
        raise HotloopError(
            f"the command {text!r} ended with status {status}", fix=errors.strip().rpartition("\n")[2]
        )
    return output
