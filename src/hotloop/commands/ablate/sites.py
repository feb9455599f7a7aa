"""Listing a module's boundaries by source line, and choosing those to study."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import PurePath

from hotloop.amd.isa.instruction import SourceLine
from hotloop.base.errors import HotloopError
from hotloop.commands.ablate.result import Site
from hotloop.llvm.experiment import boundaries, forms
from hotloop.llvm.experiment.boundaries import Boundary, Template
from hotloop.llvm.ir import ir_body
from hotloop.llvm.ir.llvm_ir import Module

_BANKS = {"v": "vgpr", "a": "agpr", "s": "sgpr"}


def select(module: Module, wanted: Sequence[str], only_list: bool) -> tuple[tuple[Site, ...], list[Boundary]]:
    """Every site, and the boundaries of those that are `wanted`. A lone site needs no asking for."""
    grouped = defaultdict(list)
    for boundary in boundaries.find(module):
        argument = boundary.call.arguments[0].kind
        grouped[boundary.frames, _kind(boundary), boundary.asm, argument].append(boundary)
    groups = sorted(grouped.values(), key=lambda group: group[0].frames[::-1])
    usable = [number for number, group in enumerate(groups, 1) if group[0].is_identity]
    chosen = {number for name in wanted for number in _matching(name, groups)}
    if not wanted and not only_list and len({groups[n - 1][0].frames or n for n in usable}) == 1:
        chosen = set(usable)
    if untied := chosen - set(usable):
        constraints = ",".join(groups[min(untied) - 1][0].constraints)
        raise HotloopError(
            f'site #{min(untied)} is not an identity: "{constraints}" has an output that is tied to no input',
            fix='Tie each output to its input, as "=v,0" does, or choose another site.',
        )
    sites = tuple(_site(number, group, number in chosen) for number, group in enumerate(groups, 1))
    return sites, [] if only_list else [
        boundary for number in sorted(chosen) for boundary in groups[number - 1]
    ]


def insertion(module: Module, place: str, registers: int) -> Template:
    file, _, line = place.rpartition(":")
    if not line.isdecimal():
        raise HotloopError(f"{place!r} is not a source line", fix="Give --insert FILE:LINE.")
    lines = {
        frame
        for body in ir_body.bodies(module.text)
        for instruction in body.lines
        for frame in module.frames(instruction.attachment("dbg"))
    }
    found = [frame for frame in lines if _is_at(frame, file, line)]
    if len(found) != 1:
        files = ", ".join(sorted({frame.file for frame in found or lines}))
        raise HotloopError(
            f"{'several files have' if found else 'no instruction comes from'} {place}",
            fix=f"The IR has lines of {files}."
            if lines
            else "Compile with line tables (-gline-tables-only).",
        )
    template = boundaries.opened(module, boundaries.at_line(module, found[0]), registers)
    if not template.spots:
        raise HotloopError(
            f"{place} hands no number or vector to another line", fix="Choose a line that does."
        )
    return template


def unused_mark(module: Module) -> str:
    """A !srcloc by which the boundaries under study are known again after any pass."""
    return next(mark for n in count(7_000_001) if (mark := f"!{{i64 {n}}}") not in module.text)


def marked(module: Module, chosen: Sequence[Boundary], mark: str) -> str:
    edited = []
    for body in ir_body.bodies(module.text):
        positions = {boundary.position for boundary in chosen if boundary.function == body.name}
        lines = (
            line.with_attachment("srcloc", mark) if p in positions else line
            for p, line in enumerate(body.lines)
        )
        edited.append(replace(body, lines=tuple(lines)))
    return ir_body.with_bodies(module.text, edited)


def with_mark(module: Module, mark: str) -> list[Boundary]:
    nodes = module.nodes_equal_to(mark)
    return [
        boundary for boundary in boundaries.find(module) if boundary.mark in nodes and boundary.is_identity
    ]


def erased(text: str, mark: str) -> str:
    module = Module(text)
    return forms.filled(boundaries.lifted(module, with_mark(module, mark)), forms.absent)


def _matching(name: str, groups: Sequence[Sequence[Boundary]]) -> list[int]:
    """`#2`, `28` or `kernel.py:28`. A line may be that of a call which the boundary was inlined at."""
    file, _, line = name.rpartition(":")
    found = [
        number
        for number, group in enumerate(groups, 1)
        if name == f"#{number}" or any(_is_at(frame, file, line) for frame in group[0].frames)
    ]
    if not found:
        raise HotloopError(f"has no boundary at {name}", fix="`hotloop ablate FILE --list` shows the sites.")
    return found


def _is_at(frame: SourceLine, file: str, line: str) -> bool:
    return str(frame.line) == line and PurePath(file).name in ("", frame.file)


def _kind(boundary: Boundary) -> str:
    if not boundary.is_identity:
        return "untied"
    return {0: "use", 1: "tied"}.get(len(boundary.outputs), "multi-output")


def _site(number: int, group: Sequence[Boundary], selected: bool) -> Site:
    first = group[0]
    banks = (first.bank(index) for index in range(len(first.inputs))) if first.is_identity else ()
    return Site(
        number=number,
        source=str(first.frames[0]) if first.frames else None,
        inlined_at=tuple(map(str, first.frames[1:])),
        count=len(group),
        kind=_kind(first),
        constraints=",".join(first.asm.constraints),
        type=first.call.arguments[0].kind,
        banks=tuple(dict.fromkeys(_BANKS[bank] for bank in banks)),
        side_effects=first.asm.side_effects,
        selected=selected,
    )
