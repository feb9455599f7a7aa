"""`cache`: what the cache holds, and pruning it."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from hotloop.base import cache

_HEX = "[0-9a-f]"
# HOTLOOP_CACHE may name a folder that holds other things, so only these are ever removed.
_PATTERNS = {
    cache.ENTRIES: (f"{_HEX * 2}/{_HEX * 62}", f"{_HEX * 2}/.{_HEX * 62}.{_HEX * 12}"),
    cache.FAILURES: (_HEX * 16,),
    cache.KERNELS: (_HEX * 16,),
}
_DAY = 24 * 60 * 60


@dataclass(frozen=True, slots=True)
class Amount:
    count: int
    bytes: int


@dataclass(frozen=True, slots=True, kw_only=True)
class CacheUse:
    folder: str
    held: Mapping[str, Amount]
    removed: Amount | None = None


class _Item(NamedTuple):
    used: float
    size: int
    part: str
    path: Path


def show() -> CacheUse:
    return _summed(list(_items()), None)


def prune(*, days: float | None, max_bytes: int | None) -> CacheUse:
    """Remove what was not used for `days`, and then the least recently used until `max_bytes` are left.

    A run that misses an entry computes it again, so this is safe while others run.
    """
    items = sorted(_items())
    left, kept, removed = sum(item.size for item in items), [], []
    for item in items:
        is_old = days is not None and time.time() - item.used >= days * _DAY
        if is_old or (max_bytes is not None and left > max_bytes):
            if item.path.is_dir():
                shutil.rmtree(item.path, ignore_errors=True)
            else:
                item.path.unlink(missing_ok=True)
            left -= item.size
            removed.append(item)
        else:
            kept.append(item)
    return _summed(kept, _amount(removed))


def _items() -> Iterator[_Item]:
    for part, patterns in _PATTERNS.items():
        for path in (path for pattern in patterns for path in (cache.folder() / part).glob(pattern)):
            try:
                files = [file.stat() for file in (path.iterdir() if path.is_dir() else [path])]
            except FileNotFoundError:  # another run has removed or renamed it
                continue
            used = max((file.st_mtime for file in files), default=0)
            yield _Item(used, sum(file.st_size for file in files), part, path)


def _amount(items: list[_Item]) -> Amount:
    return Amount(len(items), sum(item.size for item in items))


def _summed(items: list[_Item], removed: Amount | None) -> CacheUse:
    held = {part: _amount([item for item in items if item.part == part]) for part in _PATTERNS}
    return CacheUse(folder=str(cache.folder()), held=held, removed=removed)
