"""What `-print-changed`, `-print-after` and `-opt-bisect` log: each run of a pass, and the code after it."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace

_EVENT = re.compile(
    r"^(?:BISECT: (?P<skipped>NOT )?running pass \((?P<number>\d+)\) (?P<gated>.*?) on (?P<gated_unit>.*)"
    r"|(?P<vetoed>Skipping pass: )"
    r"|(?:[;#] )?\*\*\* IR (?:Dump After (?P<title>.*?)(?: \((?P<id>[\w-]+)\))??(?: on (?P<unit>.*?))?"
    r"(?:(?P<same> omitted because no change| filtered out)|(?P<gone> \(invalidated\)))?"
    r"|Pass (?P<deleter>\w+) invalidated|.*) \*\*\*(?::| \(.*\))?$)",
    re.MULTILINE,
)
_MACHINE_FUNCTION = re.compile(r"\s*# Machine code for function (.*): ")
_MACHINE_BLOCK = re.compile(r"^(?:\d+B)?\t?bb\.(\d+)", re.MULTILINE)
_SUCCESSOR = re.compile(r"%bb\.(\d+)\(0x")
_MACHINE_LINE = re.compile(r"^(?:\d+B)?\t? +(?:[^=\n]* = )?(?:[a-z-]+ )*([A-Z]\w+)", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Run:
    name: str  # `InstCombinePass`, or in the back end `machine-scheduler`
    number: int | None  # for -opt-bisect; None for a pass that cannot be skipped
    code: str | None  # None where it changed nothing


def runs(log: str) -> list[Run]:
    events = list(_EVENT.finditer(log))
    found: list[Run] = []
    gate = deleter = None
    for event, end in zip(events, [*(event.start() for event in events[1:]), len(log)], strict=False):
        if event["number"] or event["vetoed"]:
            gate = event if event["number"] and not event["skipped"] else None
        elif name := event["id"] or event["title"] or event["deleter"]:
            # In the back end, a pass that has a number may print nothing, so the names must agree.
            is_its_gate = gate and (not event["id"] or gate["gated"] in (event["id"], event["title"]))
            deletes = event["deleter"] or event["gone"]
            code = None if event["same"] or deletes else log[event.end() : end]
            # A pass that deletes its loop prints nothing. The next dump is the first to show its work.
            if deletes and deleter is None:
                deleter = len(found)
            elif code and deleter is not None:
                found[deleter], deleter = replace(found[deleter], code=code), None
            found.append(Run(name, int(gate["number"]) if gate and is_its_gate else None, code))
            gate = None
    return found


def gates(log: str) -> dict[int, tuple[str, bool]]:
    """Every run that can be skipped, by its number: the pass, and whether it is on a loop."""
    events = (event for event in _EVENT.finditer(log) if event["number"])
    return {int(e["number"]): (e["gated"], e["gated_unit"].startswith("loop ")) for e in events}


def is_whole_module(code: str) -> bool:
    return code.lstrip().startswith("; ModuleID")


def machine_function(code: str) -> str | None:
    """The name of the function, if the code is MIR."""
    match = _MACHINE_FUNCTION.match(code)
    return match[1] if match else None


def machine_blocks(code: str) -> list[tuple[str, list[int]]]:
    """The text of each block, and the places of its successors in this list."""
    _, *rest = _MACHINE_BLOCK.split(code)
    place = {number: index for index, number in enumerate(rest[::2])}
    return [(text, [place[to] for to in _SUCCESSOR.findall(text) if to in place]) for text in rest[1::2]]


def machine_opcodes(code: str) -> Counter[str]:
    return Counter(_MACHINE_LINE.findall(code))
