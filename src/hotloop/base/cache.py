"""A folder of results, each named by a hash of all that it depends on."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import zlib
from functools import cache
from pathlib import Path
from typing import Any

from hotloop.base.errors import HotloopError
from hotloop.base.files import write_atomically

ENTRIES, FAILURES, KERNELS = "entries", "failures", "kernels"


def folder() -> Path:
    if chosen := os.environ.get("HOTLOOP_CACHE"):
        return Path(chosen).absolute()
    import platformdirs

    return platformdirs.user_cache_path("hotloop")


def key(*parts: bytes | str | float | None) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else repr(part).encode()
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return digest.hexdigest()


@cache
def code_version(package: str = "") -> str:
    """A hash of hotloop's source, or of one package of it, for entries that depend on what that code does."""
    return key(*(path.read_bytes() for path in sorted((Path(__file__).parents[1] / package).rglob("*.py"))))


def load(name: str) -> bytes | None:
    """An entry, or None if it is missing, fails zlib's checksum or was stored under another name."""
    try:
        stored = zlib.decompress(_path(name).read_bytes())
    except (OSError, zlib.error):
        return None
    with contextlib.suppress(OSError):
        os.utime(_path(name))  # pruning goes by the last use
    return stored[len(name) :] if stored.startswith(name.encode()) else None


def store(name: str, data: bytes) -> None:
    with contextlib.suppress(HotloopError):  # a full or read-only cache costs only time
        write_atomically(_path(name), zlib.compress(name.encode() + data, 1))


def load_json(name: str) -> Any:
    data = load(name)
    return None if data is None else json.loads(data)


def store_json(name: str, value: object) -> None:
    store(name, json.dumps(value).encode())


def _path(name: str) -> Path:
    return folder() / ENTRIES / name[:2] / name[2:]


def place(part: str, name: str) -> Path:
    """A folder for files that users open: a reproducer, or a kernel's IR."""
    return folder() / part / name[:16]
