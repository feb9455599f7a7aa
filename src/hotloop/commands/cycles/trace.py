"""The `code.json` of a rocprofv3 thread trace, and what it says of the modelled loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from pathlib import PurePath
from typing import NamedTuple

from hotloop.amd.code.program import Function
from hotloop.amd.isa import opcodes, operands
from hotloop.amd.isa.instruction import Instruction, SourceLine
from hotloop.amd.timing.loop import LoopModel
from hotloop.amd.timing.result import LoopCycles
from hotloop.base import content
from hotloop.base.errors import HotloopError, about
from hotloop.base.fields import Fields
from hotloop.base.files import StrPath

_EXPECTED = "the code.json of a thread trace"
_COLUMNS = "ISA, _, LineNumber, Source, Codeobj, Vaddr, Hit, Latency, Stall, Idle"
_COUNTS = ("Hit", "Latency", "Idle")
_ALIKE = 0.9  # of a loop's instructions must be found in the trace
_LATENCIES = (100, 8000)  # between which one is fitted
_INSENSITIVE = 0.02


class Sample(NamedTuple):
    """Sums over all the traced waves."""

    hits: int
    cycles: int  # from the end of the instruction before, to its own


class Trace:
    def __init__(self, file: StrPath) -> None:
        source = content.read(file, expected=_EXPECTED)
        self.name = source.name
        self.samples: dict[Instruction, Sample] = {}
        self.source_paths: dict[str, str] = {}
        pieces: list[tuple[str, list[Instruction]]] = []
        with about(self.name):
            saved = Fields.parse(source, _EXPECTED)
            if "code" not in saved or saved.is_null("code"):
                raise HotloopError(
                    f"is not {_EXPECTED}, or is an empty one", fix="`rocprofv3 --att` writes one."
                )
            header = [name.strip() for name in saved.get("header", str, _COLUMNS).split(",")]
            if missing := [name for name in ("ISA", "Source", "Vaddr", *_COUNTS) if name not in header]:
                raise HotloopError(f"has no column {missing[0]}")
            column = {name: str(place) for place, name in enumerate(header)}
            rows = saved.items("code")
            for row in map(rows.items, rows):
                mnemonic, text, *_ = *row.get(column["ISA"], str).split(None, 1), "", ""
                if mnemonic == ";" or not pieces:
                    pieces.append((text if mnemonic == ";" else "kernel", []))
                if mnemonic != ";":
                    at, line = row.get(column["Vaddr"], int), self._line(row.get(column["Source"], str))
                    hits, busy, idle = (row.get(column[name], int) for name in _COUNTS)
                    if not all(0 <= count < 2**63 for count in (at, hits, busy, idle)):
                        raise HotloopError(f"has a number out of range for `{mnemonic} {text}`")
                    pieces[-1][1].append(each := Instruction(mnemonic, text, at, None, line))
                    self.samples[each] = Sample(hits, busy + idle)
            self.functions = [
                _function(name, code)
                for name, code in pieces
                if any(self.samples[each].hits for each in code)
            ]
            if not self.functions:
                raise HotloopError(
                    "has no instruction that a wave ran", fix="Trace a compute unit that the kernel uses."
                )

    def matched(self, code: Sequence[Instruction]) -> dict[int, Sample]:
        """By address. Runs of the same instructions are paired, the longest first, wherever they stand."""
        traced = [each for function in self.functions for each in function.instructions]
        matcher = SequenceMatcher(None, [*map(_key, code)], [*map(_key, traced)], autojunk=False)
        found: dict[int, Sample] = {}
        left = [(0, len(code))]
        while left:
            start, stop = left.pop()
            own, theirs, size = matcher.find_longest_match(start, stop, 0, len(traced))
            if size >= min(stop - start, 3) > 0:
                found |= {code[own + n].address: self.samples[traced[theirs + n]] for n in range(size)}
                left += [(start, own), (own + size, stop)]
        return found

    def _line(self, text: str) -> SourceLine | None:
        """Of several places that are joined by arrows, the first is the innermost."""
        path, _, line = text.partition(" -> ")[0].strip().rpartition(":")
        if not (path and line.isdecimal() and len(line) < 10 and int(line)):
            return None
        self.source_paths[name := PurePath(path).name] = path
        return SourceLine(name, int(line))


def _function(name: str, code: Sequence[Instruction]) -> Function:
    """A branch's operand is its distance in words."""
    targets = {}
    for each in (each for each in code if opcodes.names_label(each.mnemonic)):
        if (words := operands.integer(each.text.rpartition(",")[2].strip())) is None:
            raise HotloopError(f"has a branch with no distance: `{each}` at {each.place}")
        targets[each.address] = each.address + 4 + 4 * operands.signed(words, 16)
    return Function(name, tuple(code), targets, {at: f"{at:#x}" for at in targets.values()}, is_sized=True)


def _key(each: Instruction) -> tuple[str, int, int]:
    """A disassembler spells constants and labels in its own way."""
    return each.name, each.reads, each.writes


def _trips(model: LoopModel, samples: Mapping[int, Sample]) -> int:
    """How many the trace saw. It is 0 if the trace does not have this loop."""
    seen = [samples[address] for address in model.rows if address in samples]
    return seen[0].hits if len(seen) >= _ALIKE * len(model.rows) and seen else 0


def measured(model: LoopModel, samples: Mapping[int, Sample]) -> tuple[int, int]:
    """The cycles that the traced waves spent in a loop and its inner ones, and their trips."""
    trips = _trips(model, samples)
    return sum(samples[address].cycles for address in model.addresses & samples.keys()) if trips else 0, trips


def beside(loop: LoopCycles, model: LoopModel, samples: Mapping[int, Sample]) -> LoopCycles:
    cycles, trips = measured(model, samples)
    if not cycles:
        return loop
    rows = (
        replace(row, measured=round(samples[address].cycles / trips, 1) if address in samples else None)
        for row, address in zip(loop.instructions, model.rows, strict=True)
    )
    return replace(loop, measured_cycles_per_trip=round(cycles / trips), instructions=tuple(rows))


def fitted(model: LoopModel, cycles: float) -> int | None:
    """The memory latency at which a trip takes closest to some cycles, if that makes any difference."""
    low, high = _LATENCIES
    if model.cycles(high) - model.cycles(low) < _INSENSITIVE * cycles:
        return None
    while high - low > 10:
        middle = (low + high) // 20 * 10
        low, high = (middle, high) if model.cycles(middle) <= cycles else (low, middle)
    return min((high, low), key=lambda latency: abs(model.cycles(latency) - cycles))
