"""Running a toolchain's jobs on a Dask cluster. Jobs and results travel as bytes: no files are shared."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hotloop.base import cache
from hotloop.base.errors import HotloopError
from hotloop.llvm.toolchain.base import Attempt, Identity, Job, Toolchain
from hotloop.llvm.toolchain.discovery import Toolchains
from hotloop.llvm.toolchain.processes import Cancelled

_PATIENCE = 15.0  # seconds to wait for a scheduler, or for one to have a worker
_LOGS = ("distributed.client", "distributed.batched", "distributed.utils")
_POLL = 0.25


class _Wanted(NamedTuple):
    """What a worker must have. Two builds of one version seldom have the same size."""

    spec: str
    identity: Identity
    size: int
    code: str


class Cluster:
    """What the cluster cannot do is done here, so a result never depends on it."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError as error:
            raise HotloopError("--scheduler needs Dask", fix="Install hotloop's `dask` extra.") from error
        self._address = address
        self._lost = False
        self._causes: list[str] = []
        try:
            distributed.comm.resolve_address(address)
            self._client: Any = distributed.Client(address, timeout=_PATIENCE, set_as_default=False)
        except (OSError, ValueError) as error:
            raise HotloopError(f"no Dask scheduler answers at {address}: {error}") from error
        try:
            self._client.wait_for_workers(1, timeout=_PATIENCE)
            self.threads: int = sum(self._client.nthreads().values())
        except TimeoutError as error:
            self.close()
            raise HotloopError(f"the scheduler at {address} has no worker") from error

    def close(self) -> None:
        with contextlib.suppress(Exception):  # the scheduler may be gone
            self._client.close(timeout=_PATIENCE)

    def adopt(self, toolchain: Toolchain) -> None:
        """Send its jobs to the workers, which must all have it."""
        wanted = _Wanted(
            toolchain.spec, toolchain.identity, _size(toolchain), cache.code_version("llvm/toolchain")
        )
        # A worker that cannot import hotloop fails to read the function itself.
        for worker, error in self._client.run(_check, wanted, on_error="return").items():
            if error is not None and not isinstance(error, OSError):  # one that has just died does no harm
                raise HotloopError(
                    f"the worker {worker} cannot be used: {error}",
                    fix=f"Install this hotloop and {toolchain.identity} on every worker.",
                )
        toolchain.elsewhere = partial(self._run, toolchain, wanted)

    @property
    def notes(self) -> tuple[str, ...]:
        if not self._causes:
            return ()
        return (f"{len(self._causes)} of the cluster's jobs ran on this machine: {self._causes[0]}",)

    def _run(self, toolchain: Toolchain, wanted: _Wanted, job: Job, seconds: float) -> Attempt | None:
        processes, staffed = toolchain.processes, time.monotonic()
        try:
            future = (
                None
                if self._lost
                else self._client.submit(partial(_attempt, wanted, job, seconds), pure=False)
            )
            while future and not self._lost:
                with contextlib.suppress(TimeoutError):
                    attempt: Attempt = future.result(timeout=_POLL)
                    return attempt
                if processes.killed:
                    raise Cancelled
                if self._client.nthreads():
                    staffed = time.monotonic()
                self._lost |= time.monotonic() - staffed > _PATIENCE
            self._causes.append(f"{self._address} has lost its workers.")
        except Cancelled:
            raise
        except Exception as error:  # Dask has many, for a lost scheduler and for a job that kills its workers
            self._lost |= self._client.status != "running"
            self._causes.append(f"{self._address} failed with {type(error).__name__}.")
        return None


@contextlib.contextmanager
def connected(address: str | None) -> Iterator[Cluster | None]:
    if address is None:
        yield None
    else:
        # Dask logs a traceback for each loss, and the report tells of those.
        logs = [logging.getLogger(name) for name in _LOGS]
        quiet = logging.Filter("nothing")
        try:
            for log in logs:
                log.addFilter(quiet)
            with contextlib.closing(Cluster(address)) as cluster:
                yield cluster
        finally:
            for log in logs:
                log.removeFilter(quiet)


def _size(toolchain: Toolchain) -> int:
    return Path(toolchain.files[0]).stat().st_size


# The rest runs on workers, which keep each toolchain for as long as they live.

_found: dict[_Wanted, Toolchain] = {}
_finding = threading.Lock()


def _check(wanted: _Wanted) -> None:
    _toolchain(wanted)


def _attempt(wanted: _Wanted, job: Job, seconds: float) -> Attempt:
    return _toolchain(wanted).attempt(job, seconds)


def _toolchain(wanted: _Wanted) -> Toolchain:
    if wanted.code != cache.code_version("llvm/toolchain"):
        raise HotloopError("it has another version of hotloop")
    kind, others = wanted.identity.kind, set()
    with _finding:
        if wanted in _found:
            return _found[wanted]
        for spec in dict.fromkeys((kind, wanted.spec)):  # in the usual places, or where the client has it
            with Toolchains(spec) as toolchains:
                for each in toolchains.of_kind(kind):
                    if (each.identity, _size(each)) == (wanted.identity, wanted.size):
                        return _found.setdefault(wanted, each)
                    others.add("another build of " * (each.identity == wanted.identity) + str(each.identity))
    raise HotloopError(f"it has {' and '.join(sorted(others)) or f'no {kind} toolchain'}")
