"""The parts of the running Triton that the plug-in needs."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hotloop.base.errors import HotloopError

_watching = threading.local()
_patching = threading.Lock()


def module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise HotloopError(
            f"this needs Triton 3.7 or later with its AMD back end: {error}",
            fix="Install Triton, or hotloop's `triton` extra.",
        ) from error


class _Spy:
    """Stands in for `llvm.optimize_module`, and notes each module for the thread that asked."""

    def __init__(self, original: Any) -> None:
        self.original, self.users = original, 0

    def __call__(self, ir: Any, *args: Any, **kwargs: Any) -> Any:
        for seen in getattr(_watching, "lists", ()):
            seen.append(str(ir))
        return self.original(ir, *args, **kwargs)


@contextmanager
def before_o3() -> Iterator[list[str]]:
    """The IR that this thread hands to O3 meanwhile. Triton has no stage that ends there."""
    llvm = module("triton._C.libtriton").llvm
    seen: list[str] = []
    outer = getattr(_watching, "lists", ())
    with _patching:
        found = llvm.optimize_module
        spy = llvm.optimize_module = found if isinstance(found, _Spy) else _Spy(found)
        spy.users += 1
    _watching.lists = (*outer, seen)
    try:
        yield seen
    finally:
        _watching.lists = outer
        with _patching:
            spy.users -= 1
            if not spy.users and llvm.optimize_module is spy:
                llvm.optimize_module = spy.original
