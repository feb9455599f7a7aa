"""Running independent compiles side by side."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from hotloop.base.errors import HotloopError

Item = TypeVar("Item")
Result = TypeVar("Result")
Progress = Callable[[int, int], None]  # called with the work done, and all the work


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
