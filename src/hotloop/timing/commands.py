"""Timing two commands. They are split into words, and no shell runs them."""

from __future__ import annotations

import math
import shlex
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from hotloop.errors import HotloopError
from hotloop.timing.job import bench
from hotloop.timing.result import Timing
from hotloop.toolchain import processes


def bench_commands(a: str, b: str, *, reported: bool, **options: Any) -> Timing:
    """With `reported`, each command's time is the last number that it prints."""
    first, second = (partial(_run, text, _words(text), reported) for text in (a, b))

    def timer(work: Callable[[], Any]) -> float:
        return float(work())

    return replace(bench(first, second, timer=timer if reported else None, **options), commands=(a, b))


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


def _run(text: str, words: list[str], reported: bool) -> float | None:
    try:
        status, output, errors = processes.run_to_end(words)
    except OSError as error:
        raise HotloopError(f"the command {text!r} cannot be run: {error.strerror}") from error
    if status:
        raise HotloopError(
            f"the command {text!r} ended with status {status}", fix=errors.strip().rpartition("\n")[2]
        )
    for word in reversed(output.replace("=", " ").replace(":", " ").split()) if reported else ():
        try:
            if 0 < (took := float(word.rstrip("mnusµ,."))) < math.inf:
                return took
        except ValueError:
            continue
        break
    if reported:
        raise HotloopError(
            f"the command {text!r} did not end its output with a time", fix="Print one, or drop --reported."
        )
    return None
