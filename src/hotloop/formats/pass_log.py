"""What `-print-changed`, `-print-after` and `-opt-bisect` log: each run of a pass, and the code after it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

_EVENT = re.compile(
    r"^(?:BISECT: (?P<skipped>NOT )?running pass \((?P<number>\d+)\) (?P<gated>.*?) on (?P<gated_unit>.*)"
    r"|(?P<vetoed>Skipping pass: )"
    r"|(?:[;#] )?\*\*\* IR (?:Dump After (?P<title>.*?)(?: \((?P<id>[\w-]+)\))?(?: on (?P<unit>.*?))?"
    r"(?P<same> omitted because no change| filtered out| \(invalidated\))?|.*) \*\*\*(?::| \(.*\))?$)",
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


def runs(log: str) -> Iterator[Run]:
    events = list(_EVENT.finditer(log))
    gate = None
    for event, end in zip(events, [*(event.start() for event in events[1:]), len(log)], strict=False):
        if event["number"] or event["vetoed"]:
            gate = event if event["number"] and not event["skipped"] else None
        elif event["title"]:
            # In the back end, a pass that has a number may print nothing, so the names must agree.
            is_its_gate = gate and (not event["id"] or gate["gated"] in (event["id"], event["title"]))
            number = int(gate["number"]) if gate and is_its_gate else None
            yield Run(
                event["id"] or event["title"], number, None if event["same"] else log[event.end() : end]
            )
            gate = None


def gates(log: str) -> dict[int, tuple[str, bool]]:
    """Every run that can be skipped, by its number: the pass, and whether it is on a loop."""
    events = (event for event in _EVENT.finditer(log) if event["number"])
    return {int(e["number"]): (e["gated"], e["gated_unit"].startswith("loop ")) for e in events}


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
