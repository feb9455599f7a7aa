"""Which of two builds is better, judged by static counts."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TypeVar

from hotloop.amd.analysis.metrics import SCRATCH_OP, FunctionStats, measure
from hotloop.amd.code.program import Program

T = TypeVar("T")

# What each thing costs, in moves, besides a scratch op.
_SCRATCH_BYTE = 1 / 4
_INSTRUCTION = 1 / 2
_INNER_LOOP = 4  # an instruction counts this many times more for each loop that it is nested in


@dataclass(frozen=True, slots=True, kw_only=True)
class Figures:
    """One function in one build. The resources are zero for a function that is not a kernel."""

    name: str
    cost: float
    scratch_bytes: int = 0
    loop_scratch_ops: int
    loop_moves: int
    loop_instructions: int
    loop_waits: int
    loop_nops: int
    vgpr: int = 0
    agpr: int = 0
    sgpr: int = 0
    occupancy: int = 0

    @property
    def waste(self) -> float:
        """What a perfect allocation would not have.

        Scratch size counts half as much as in the cost, so that it justifies fewer added moves.
        """
        return SCRATCH_OP * self.loop_scratch_ops + self.loop_moves + _SCRATCH_BYTE / 2 * self.scratch_bytes


def figures(function: FunctionStats) -> Figures:
    counts = {name: n or 0 for name, n in function.figures(*(f.name for f in fields(Figures)[2:])).items()}
    cost = _SCRATCH_BYTE * counts["scratch_bytes"]
    for loop in function.loops:
        # A loop's counts include its inner loops, which the loops round them have already charged in part.
        weight = _INNER_LOOP ** (loop.depth - 1) - (_INNER_LOOP ** (loop.depth - 2) if loop.depth > 1 else 0)
        inside = loop.counts
        cost += weight * (SCRATCH_OP * inside.scratch_ops + inside.moves + _INSTRUCTION * inside.instructions)
    return Figures(name=function.name, cost=cost, **counts)


def measured(program: Program, dynamic_lds: int) -> tuple[Figures, ...]:
    """The kernels first."""
    kernels, others = measure(program, dynamic_lds)
    return tuple(map(figures, (*kernels, *others)))


@dataclass(frozen=True, slots=True)
class Bar:
    """What a build must reach to be offered: the direct compile, function by function."""

    direct: Mapping[str, Figures]
    min_occupancy: int | None = None

    def keeps_occupancy(self, function: Figures) -> bool:
        before = self.direct[function.name].occupancy
        return function.occupancy >= min(before, self.min_occupancy or before)

    def admits(self, function: Figures) -> bool:
        before = self.direct[function.name]
        return self.keeps_occupancy(function) and all(
            getattr(function, name) <= getattr(before, name)
            for name in ("scratch_bytes", "loop_scratch_ops", "waste", "cost")
        )


def total(functions: Iterable[Figures], name: str) -> float:
    result: float = sum(getattr(function, name) for function in functions)
    return result


def front(builds: Sequence[tuple[T, Sequence[Figures]]]) -> list[T]:
    """The builds that no other equals or beats on every count. Of several equal ones, the first stays."""
    names = ("scratch_bytes", "loop_scratch_ops", "loop_moves", "loop_instructions", "loop_nops")
    points = [(*(total(build, name) for name in names), -total(build, "occupancy")) for _, build in builds]

    def dominates(a: int, b: int) -> bool:
        return all(x <= y for x, y in zip(points[a], points[b], strict=True)) and (
            points[a] != points[b] or a < b
        )

    return [
        item for b, (item, _) in enumerate(builds) if not any(dominates(a, b) for a in range(len(builds)))
    ]
