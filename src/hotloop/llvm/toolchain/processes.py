"""Child processes that have a time limit, and that can all be ended at once."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

TIMED_OUT = -signal.SIGALRM


class Cancelled(Exception):
    """hotloop ended the job, so its failure says nothing about the compiler."""


class Processes:
    """Each child is detached, so that Ctrl-C reaches hotloop alone and cannot pass for a crash."""

    def __init__(self) -> None:
        self._running: set[subprocess.Popen[bytes]] = set()
        self._lock = threading.Lock()
        self.killed = False

    def start(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        with self._lock:
            if self.killed:
                raise Cancelled
            process = subprocess.Popen(command, start_new_session=True, **options)
            self._running.add(process)
        return process

    def end(self, process: subprocess.Popen[bytes]) -> None:
        with self._lock:
            self._running.discard(process)
        if process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def run(self, command: Sequence[str], folder: Path, seconds: float) -> int:
        """Run a command in `folder`, with what it prints in the files `stdout` and `log` there."""
        with (folder / "log").open("ab") as log, (folder / "stdout").open("wb") as stdout:
            process = self.start(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=stdout, stderr=log)
        # Popen.wait polls when it has a time limit, which would add up to 50 ms to every compile.
        timer = threading.Timer(seconds, process.send_signal, [signal.SIGALRM])
        timer.start()
        try:
            status = process.wait()
        finally:
            timer.cancel()
            self.end(process)
        if self.killed:
            raise Cancelled
        return status

    def kill_all(self) -> None:
        with self._lock:
            self.killed = True
            running = list(self._running)
        for process in running:
            self.end(process)


def output_of(command: Sequence[str]) -> str:
    """What a quick command prints, or nothing if it cannot run."""
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")


def run_to_end(command: Sequence[str]) -> tuple[int, str, str]:
    """A user's own command, with no time limit: its status, and what it printed on each stream."""
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return done.returncode, done.stdout.decode(errors="replace"), done.stderr.decode(errors="replace")
