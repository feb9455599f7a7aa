"""llvm-reduce, with a Python function as its test.

The test program only passes each candidate's name over a socket, so that the toolchain stays warm here.
"""

from __future__ import annotations

import contextlib
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hotloop.llvm.toolchain.discovery import Toolchains
from hotloop.llvm.toolchain.processes import Processes

_CLIENT = """
import _socket, sys
link = _socket.socket(_socket.AF_UNIX)
link.connect("socket")
link.sendall(sys.argv[1].encode())
sys.exit(link.recv(1) != b"y")
"""
_LONGEST_PATH = 4096


def find(toolchains: Toolchains) -> tuple[str | None, bool]:
    """The newest llvm-reduce, and whether it reads triples such as amdgpu9.42."""
    for toolchain in toolchains.of_kind("llvm"):
        llc = Path(toolchain.files[0])
        if tool := shutil.which(llc.with_name(llc.name.replace("llc", "llvm-reduce"))):
            return tool, toolchain.versioned_triples
    return None, False


def run(tool: str, text: str, is_interesting: Callable[[str], bool], seconds: float) -> None:
    """Until llvm-reduce ends or the time is up. `is_interesting` has to keep what it accepts."""
    processes = Processes()
    with tempfile.TemporaryDirectory(prefix="hotloop-") as name, socket.socket(socket.AF_UNIX) as server:
        folder = Path(name)
        (folder / "input.ll").write_text(text)
        server.bind(str(folder / "socket"))
        server.listen()
        server.settimeout(0.1)
        test = [f"--test={sys.executable}", *(f"--test-arg={word}" for word in ("-IS", "-c", _CLIENT))]
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(
                processes.run, [tool, *test, "input.ll", "-o", "output.ll"], folder, seconds
            )
            try:
                while not running.done():
                    with contextlib.suppress(OSError), server.accept()[0] as link:
                        candidate = folder / link.recv(_LONGEST_PATH).decode()
                        link.sendall(b"y" if is_interesting(candidate.read_text()) else b"n")
            finally:
                processes.kill_all()
