"""Cutting a module down to little more than what shows the effect."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from hotloop.base.flow import solve
from hotloop.commands.ablate import sites
from hotloop.llvm.ir import ir_body, respell
from hotloop.llvm.ir.ir_body import Body, Line
from hotloop.llvm.ir.llvm_ir import Module
from hotloop.llvm.toolchain import llvm_reduce
from hotloop.llvm.toolchain.discovery import Toolchains

_DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16, 24)
# What is loaded from private memory differs from lane to lane, and O3 knows nothing of it.
_OUTSIDE = "ptr addrspace(5) inttoptr (i32 64 to ptr addrspace(5))"


class Reducer:
    def __init__(self, text: str, shows_effect: Callable[[str], bool], seconds: float) -> None:
        self.text = text
        self.tools: list[str] = []
        self._shows_effect = shows_effect
        self._deadline = time.monotonic() + seconds

    def run(self, mark: str | None) -> None:
        self._try(Module(self.text).without_debug_information())
        if mark and any(self._try(_neighbourhood(self.text, mark, depth)) for depth in _DEPTHS):
            self.tools.append("a slice round the boundary")
        if self._drop_effects():
            self.tools.append("dropping stores")
        if self._use_llvm_reduce():
            self.tools.append("llvm-reduce")

    def _try(self, text: str) -> bool:
        text = Module(text).without_unused()
        if text == self.text or time.monotonic() > self._deadline or not self._shows_effect(text):
            return False
        self.text = text
        return True

    def _drop_effects(self) -> bool:
        """Remove halves, then quarters and eighths of the stores, with all that only they need."""
        original = self.text
        for index in range(len(ir_body.bodies(self.text))):
            for parts in (2, 4, 8):
                for part in reversed(range(parts)):
                    body = ir_body.bodies(self.text)[index]
                    sinks = [line for line in body.lines if _is_sink(line)]
                    dropped = set(sinks[len(sinks) * part // parts : len(sinks) * (part + 1) // parts])
                    roots = (
                        x
                        for x in body.lines
                        if x.opcode in ir_body.TERMINATORS or (_is_sink(x) and x not in dropped)
                    )
                    self._try(
                        ir_body.with_bodies(
                            self.text, [replace(body, lines=tuple(ir_body.needed(body.lines, roots)))]
                        )
                    )
        return self.text != original

    def _use_llvm_reduce(self) -> bool:
        original = Module(self.text)
        with Toolchains() as toolchains:
            tool, reads_versioned = llvm_reduce.find(toolchains)
        if not tool or time.monotonic() > self._deadline:
            return False
        text = (
            respell.for_llvm_22(original)
            if original.has_versioned_triple and not reads_versioned
            else self.text
        )

        def is_interesting(candidate: str) -> bool:
            restored = Module(Module(candidate).with_target_of(original)).without_unused()
            return restored == self.text or self._try(restored)

        llvm_reduce.run(tool, text, is_interesting, self._deadline - time.monotonic())
        return self.text != original.text


def _is_sink(line: Line) -> bool:
    return line.opcode in ("store", "fence", "atomicrmw") or (
        line.opcode == "call" and (not line.result or "atomic" in line.rest)
    )


def _neighbourhood(text: str, mark: str, depth: int) -> str:
    """Straight-line code for what lies within `depth` steps of the boundaries. Moves take no step."""
    marked = sites.with_mark(Module(text), mark)
    edited = []
    for body in ir_body.bodies(text):
        if start := [body.lines[each.position] for each in marked if each.function == body.name]:
            edited.append(_sliced(body, start, depth))
    return ir_body.with_bodies(text, edited)


def _sliced(body: Body, start: Sequence[Line], depth: int) -> Body:
    made = {line.result: line for line in body.lines if line.result}
    users: dict[Line, list[Line]] = defaultdict(list)
    sources: dict[Line, list[Line]] = defaultdict(list)
    for line in body.lines:
        for name in (name for name in line.uses if name in made):
            users[made[name]].append(line)
            sources[line].append(made[name])
    downstream = _within(start, users, depth)
    kept = _within(downstream, sources, depth)
    inputs = {source for line in kept for source in sources[line]} - kept
    lines = []
    for line in body.lines:
        if line in inputs:
            lines.append(ir_body.line(f"  {line.result} = load volatile {line.kind}, {_OUTSIDE}"))
        elif line in kept:
            lines.append(line)
    lines += [
        ir_body.line(f"  store volatile {line.kind} {line.result}, {_OUTSIDE}")
        for line in body.lines
        if line in downstream and not kept.issuperset(users[line])
    ]
    returns = [line for line in body.lines if line.opcode == "ret" and not line.uses]
    return replace(body, lines=(*lines, *returns[:1])) if returns else body


def _within(start: Iterable[Line], edges: Mapping[Line, Sequence[Line]], depth: int) -> set[Line]:
    def flow(line: Line, left: int) -> Iterator[tuple[Line, int]]:
        for other in edges.get(line, ()):
            steps = left - (other.opcode not in ir_body.MOVES)
            if other.opcode != "phi" and other.opcode not in ir_body.TERMINATORS and steps >= 0:
                yield other, steps

    return set(solve(dict.fromkeys(start, depth), flow, max))
