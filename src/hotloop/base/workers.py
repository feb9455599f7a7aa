"""Running independent compiles side by side."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from hotloop.base.errors import HotloopError

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]  # called with the work done, and all the work


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def rare_garbage_collection() -> Iterator[None]:
    """Code is many small objects and few cycles. At the usual rate, collecting takes a fifth of our time."""
    usual = gc.get_threshold()
    gc.set_threshold(max(usual[0], 200_000) if usual[0] else 0, *usual[1:])
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@dataclass(frozen=True, slots=True)
class Workers:
    jobs: int | None = None  # one for each core
    progress: Progress | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise HotloopError(f"jobs cannot be {self.jobs}", fix="Give 1 or more.")

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results = []
        executor = ThreadPoolExecutor(self.jobs or cores())
        try:
            for result in executor.map(work, items):
                results.append(result)
                if self.progress:
                    self.progress(len(results), len(items))
        finally:  # after Ctrl-C, running compiles end when their toolchain is stopped
            executor.shutdown(wait=False, cancel_futures=True)
        return results
