"""Reading inputs and writing outputs without losing anything."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from hotloop.errors import HotloopError

StrPath = str | os.PathLike[str]


def read_bytes(path: StrPath) -> bytes:
    """The contents of a file, or of standard input for `-`."""
    try:
        return sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    except OSError as error:
        raise HotloopError(f"cannot be read: {error.strerror}", file=path) from error


def write_atomically(path: Path, data: bytes) -> None:
    """Replace `path` in one step, so that a reader sees the old contents or the new, never a part."""
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise HotloopError(f"cannot be written: {error.strerror}", file=path) from error


def same_file(a: StrPath, b: StrPath) -> bool:
    try:
        return Path(a).samefile(b)
    except OSError:
        return False


def protect(inputs: Iterable[StrPath], outputs: Iterable[StrPath | None]) -> None:
    """Refuse an output that is one of the inputs."""
    existing = [output for output in outputs if output is not None and Path(output).exists()]
    for source in inputs:
        for output in (output for output in existing if same_file(source, output)):
            raise HotloopError(
                "is an input, and would be overwritten", file=output, fix="Write somewhere else."
            )


def several(paths: StrPath | Iterable[StrPath]) -> list[StrPath]:
    """One path is not a sequence of letters."""
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)
