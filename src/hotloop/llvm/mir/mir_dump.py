"""The machine code that `-print-before` and `-print-after` write between banner lines.

It is MIR in another spelling: no IR and no register table, with slot indexes and source lines on each
instruction. It can be read but not compiled, and every build of LLVM prints it.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from pathlib import PurePath

from hotloop.amd.isa.instruction import SourceLine
from hotloop.base.errors import HotloopError
from hotloop.llvm.mir import mir

_START = re.compile(
    r"^(?:[#;] \*\*\* IR Dump (Before|After) (?:.*\(([\w-]+)\)|(\w+) on .*) \*\*\*:?\n)?"
    r"# Machine code for function (.*):(?: |$)(.*)\n",
    re.MULTILINE,
)
_END = "# End machine code for function "
_LINE = re.compile(r'(?:\d+B)?\t?((?:[^";]++|"[^"]*")*)(?:; ?(.*))?')
_LABEL = re.compile(r"(?:\d+B)?\t?bb\.")
_SOURCE = re.compile(r"(.+?):(\d+)(?::\d+)?(?: @\[.*)?")
_GAVE_UP = re.compile(
    r"^(?:Unable to reassign VGPR %(\d+) to a free AGPR|Could not recompute the regclass of dst reg %(\d+))",
    re.MULTILINE,
)


class Obstacle(Enum):
    """Why `AMDGPURewriteAGPRCopyMFMA` gave up on a register."""

    NO_FREE_AGPRS = auto()
    REGISTER_CLASS = auto()


@dataclass(frozen=True)
class Snapshot:
    """One function at one point of the pipeline. It is parsed when it is first asked for."""

    name: str
    when: str  # Before or After; empty where there is no banner
    pass_name: str
    properties: frozenset[str]
    text: str
    preamble: str  # what LLVM logged since the previous snapshot

    def is_at(self, when: str, pass_name: str) -> bool:
        return self.when == when and _plain(self.pass_name) == _plain(pass_name)

    @property
    def function(self) -> mir.Function:
        return self._parsed[0]

    @cached_property
    def matrix_ops(self) -> mir.Function:
        """The function with its MFMAs alone, which is much quicker to read."""
        lines = (line for line in self.text.split("\n") if "MFMA" in line or _LABEL.match(line))
        return _read(self.name, lines)[0]

    def source_line(self, location: str | None) -> SourceLine | None:
        return self._parsed[1].get(location or "")

    @property
    def obstacles(self) -> dict[int, Obstacle]:
        """By virtual register, from the debug output of a build with assertions."""
        return {
            int(busy or narrow): Obstacle.NO_FREE_AGPRS if busy else Obstacle.REGISTER_CLASS
            for busy, narrow in _GAVE_UP.findall(self.preamble)
        }

    @cached_property
    def _parsed(self) -> tuple[mir.Function, dict[str, SourceLine]]:
        return _read(self.name, self.text.split("\n"))


def snapshots(text: str) -> list[Snapshot]:
    found, position = [], 0
    while start := _START.search(text, position):
        when, identifier, class_name, name, properties = start.groups("")
        end = text.find(_END, start.end())
        if end < 0 or not text.startswith(name, end + len(_END)):
            raise HotloopError(
                f"the dump of {name} is cut short",
                line=text.count("\n", 0, start.start()) + 1,
                fix="Write the whole file again.",
            )
        body, preamble = text[start.end() : end], text[position : start.start()]
        if _END in preamble:
            line = text.count("\n", 0, text.index(_END, position)) + 1
            raise HotloopError(
                "a dump ends here that has no start", line=line, fix="Write the whole file again."
            )
        found.append(
            Snapshot(name, when, identifier or class_name, frozenset(properties.split(", ")), body, preamble)
        )
        position = end + len(_END)
    return found


def _read(name: str, lines: Iterable[str]) -> tuple[mir.Function, dict[str, SourceLine]]:
    body: list[str] = []
    sources: dict[str, SourceLine] = {}
    for line in lines:
        match = _LINE.fullmatch(line)
        code, comment = (match[1].rstrip(), match[2]) if match else (line, None)
        if code.startswith("bb.") or (body and code):
            body.append(f"  {code}")
        if comment and (source := _SOURCE.fullmatch(comment)) and int(source[2]):
            location = code.partition(" :: ")[0].partition("debug-location ")[2].removesuffix(" {")
            sources[location] = SourceLine(PurePath(source[1]).name, int(source[2]))
    sources.pop("", None)
    return mir.function_from_body(name, body), sources


def _plain(pass_name: str) -> str:
    """One spelling for both pass managers: `machine-scheduler` and `MachineSchedulerPass`."""
    return pass_name.lower().replace("-", "").removesuffix("pass")
