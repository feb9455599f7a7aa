"""Finding the toolchains on this machine."""

from __future__ import annotations

import importlib.util
import shutil
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Self

from hotloop.base.errors import HotloopError
from hotloop.llvm.toolchain.base import Toolchain, Unavailable
from hotloop.llvm.toolchain.embedded import Embedded
from hotloop.llvm.toolchain.llvm import Llvm, find_llc
from hotloop.llvm.toolchain.triton_host import Triton

KINDS = ("llvm", "embedded", "triton")
HOW_TO_GET = {
    "triton": "Install Triton (the `triton` extra), or name a Python that has it: --toolchain triton:PYTHON.",
    "llvm": "Install LLVM 22 or ROCm, or name its folder: --toolchain llvm:DIR.",
    "embedded": "Reinstall hotloop, which brings the ziglang package.",
}


class Toolchains:
    """The toolchains that a `--toolchain` value allows. Each kind is looked for only when it is needed."""

    def __init__(self, spec: str = "auto") -> None:
        self.kind, _, self.place = spec.partition(":")
        if self.kind not in ("auto", *KINDS) or (self.place and self.kind in ("auto", "embedded")):
            raise HotloopError(
                f"unknown toolchain {spec!r}", fix="Use auto, embedded, triton[:PYTHON] or llvm[:DIR]."
            )
        self.problems: dict[str, str] = {}  # why each kind, or one installation of it, cannot be used
        self._found: dict[str, list[Toolchain]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for toolchains in self._found.values():
            for toolchain in toolchains:
                toolchain.stop()

    @property
    def is_auto(self) -> bool:
        return self.kind == "auto"

    def each(self, *kinds: str) -> Iterator[Toolchain]:
        """The allowed toolchains, kind by kind in the order given, and the newest LLVM first."""
        for kind in kinds or KINDS:
            if self.is_auto or kind == self.kind:
                found = self.of_kind(kind)
                if not found and not self.is_auto:
                    raise HotloopError(self.problems[kind], fix=HOW_TO_GET[kind])
                yield from found

    def keep_only(self, toolchain: Toolchain) -> None:
        self.kind = toolchain.identity.kind
        self._found[self.kind] = [toolchain]

    def of_kind(self, kind: str) -> list[Toolchain]:
        if kind not in self._found:
            self._found[kind] = found = []
            for make in self._makers(kind, self.place if kind == self.kind else ""):
                try:
                    found.append(make())
                except Unavailable as problem:
                    self.problems[kind] = str(problem)
                if found and kind == "triton":
                    break
            found.sort(key=major_version, reverse=True)
            if not found:
                self.problems.setdefault(kind, f"no llc was found in {self.place or 'the usual places'}")
        return self._found[kind]

    def _makers(self, kind: str, place: str) -> list[Callable[[], Toolchain]]:
        if kind == "embedded":
            return [Embedded]
        if kind == "llvm":
            return [partial(Llvm, llc) for llc in find_llc(Path(place).expanduser() if place else None)]
        if place:
            path = Path(place).expanduser()
            python = str(path / "bin/python") if path.is_dir() else shutil.which(path) or place
            # Not resolved: the link is what selects a virtual environment.
            return [partial(Triton, str(Path(python).absolute()))]
        # hotloop may be installed apart from the environment that the user works in.
        pythons = [sys.executable if importlib.util.find_spec("triton") else None, shutil.which("python3")]
        self.problems[kind] = "Triton is not installed"
        return [partial(Triton, python) for python in pythons if python]


def major_version(toolchain: Toolchain) -> int:
    major = toolchain.identity.llvm.partition(".")[0]
    return int(major) if major.isdecimal() else 0
