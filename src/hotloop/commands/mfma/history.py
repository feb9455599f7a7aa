"""One function at each point of the back end that decides a bank, and each MFMA's way through them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from hotloop.amd.isa.instruction import SourceLine
from hotloop.base.errors import HotloopError
from hotloop.commands.mfma import rules
from hotloop.commands.mfma.result import InAgprs
from hotloop.llvm.mir import machine_opcodes as opcodes
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.mir_dump import Obstacle, Snapshot
from hotloop.llvm.mir.reaching import Site
from hotloop.llvm.toolchain.base import MIR_STAGE

LATE_PASS_NAME = "amdgpu-rewrite-agpr-copy-mfma"
DUMP_OPTIONS = tuple(f"-print-{when}={MIR_STAGE},{LATE_PASS_NAME}" for when in ("before", "after"))
# Only physical registers show the bank of a sparse MFMA. This is the first pass that sees them.
SPARSE_DUMP_OPTION = "-print-before=amdgpu-mark-last-scratch-load"


@dataclass(frozen=True)
class History:
    name: str
    function: mir.Function  # as it enters the scheduler
    source_line: Callable[[str | None], SourceLine | None]
    scheduled: Snapshot | None = None
    before_late_pass: Snapshot | None = None
    after_late_pass: Snapshot | None = None
    final: Snapshot | None = None  # with physical registers

    def source(self, instruction: mir.Instruction) -> str | None:
        line = self.source_line(instruction.debug_location)
        return str(line) if line else None

    @property
    def later(self) -> tuple[Snapshot | None, ...]:
        return self.scheduled, self.before_late_pass, self.after_late_pass, self.final


def history(snapshots: Sequence[Snapshot]) -> History | None:
    """From one function's snapshots, or None if none of them is from before allocation."""

    def at(when: str, name: str) -> int | None:
        places = [i for i, snapshot in enumerate(snapshots) if snapshot.is_at(when, name)]
        if len(places) > 1:
            raise HotloopError(f"holds several compiles of {snapshots[0].name}", fix="Cut it to one of them.")
        return next(iter(places), None)

    scheduled, late = at("After", MIR_STAGE), at("After", LATE_PASS_NAME)
    before_late = at("Before", LATE_PASS_NAME)
    if before_late is None and late:  # as `-print-after-all` has it
        before_late = late - 1
    entering = at("Before", MIR_STAGE)
    early = [snapshots[entering]] if entering is not None else reversed(snapshots[:scheduled])
    # With no AGPR form in it, the scheduler's result also shows what was selected.
    after = [s for s in snapshots[scheduled:][:1] if scheduled is not None and not _has_agpr_forms(s)]
    ready = (
        snapshot
        for snapshot in (*early, *after)
        if "TiedOpsRewritten" in snapshot.properties and snapshot.function.is_ready_for_scheduler
    )
    if not (first := next(ready, None)):
        return None
    a, b, c = (None if i is None else snapshots[i] for i in (scheduled, before_late, late))
    final = next((snapshot for snapshot in snapshots if "NoVRegs" in snapshot.properties), None)
    return History(first.name, first.function, first.source_line, a, b, c, final)


class Tracker:
    """Finds each MFMA again in the later snapshots.

    The scheduler moves instructions and keeps their registers. The allocator renames registers and keeps
    the order. Where neither holds, as when an MFMA is rematerialised, its bank is unknown.
    """

    def __init__(self, history: History, mfmas: Sequence[Site]) -> None:
        self._history = history
        self._mfmas = mfmas
        self._later = [_mfmas_of(snapshot.matrix_ops) if snapshot else None for snapshot in history.later]

    def count_shape(self, shape: str) -> InAgprs:
        points = (self._mfmas, *self._later)
        return self._count([None if p is None else [m for m in p if shape_of(m) == shape] for p in points])

    def count(self, mfmas: Sequence[Site]) -> InAgprs:
        later = (
            [twins[mfma] for mfma in mfmas] if all(mfma in twins for mfma in mfmas) else None
            for twins in self._twins
        )
        return self._count([mfmas, *later])

    def obstacle(self, mfmas: Sequence[Site]) -> Obstacle | None:
        """What first stopped the late pass from converting one of these."""
        twins = (self._twins[1][mfma] for mfma in mfmas if mfma in self._twins[1])
        registers = (register for twin in twins for register in (twin.register(0), rules.accumulator(twin)))
        return next((self._obstacles[r] for r in registers if r is not None and r in self._obstacles), None)

    def _count(self, points: Sequence[Sequence[Site] | None]) -> InAgprs:
        functions = [self._history.function, *(s.matrix_ops if s else None for s in self._history.later)]
        selected, scheduled, before, after, final = (
            sum(_writes_agprs(function, mfma) for mfma in mfmas) if function and mfmas is not None else None
            for function, mfmas in zip(functions, points, strict=True)
        )
        if any(opcodes.is_sparse(mfma.opcode) for mfma in points[0] or ()):
            before = after = None  # the allocator has chosen a bank, which a dump does not show yet
        return InAgprs(
            selected=selected or 0,
            scheduled=scheduled,
            before_late_pass=before,
            after_late_pass=after,
            final=after if final is None else final,
        )

    @cached_property
    def _obstacles(self) -> dict[int, Obstacle]:
        return self._history.after_late_pass.obstacles if self._history.after_late_pass else {}

    @cached_property
    def _twins(self) -> list[dict[Site, Site]]:
        scheduled, *allocated = (mfmas or [] for mfmas in self._later)
        moved = _match_by_registers(self._mfmas, scheduled)
        renamed = (dict(_match_by_order(scheduled, mfmas)) for mfmas in allocated)
        return [moved, *({a: later[b] for a, b in moved.items() if b in later} for later in renamed)]


def shape_of(mfma: Site) -> str:
    op = opcodes.matrix_op(mfma.opcode)
    return op.shape if op else ""


def _mfmas_of(function: mir.Function) -> list[Site]:
    return [Site(b.number, i) for b in function.blocks for i in b.instructions if opcodes.matrix_op(i.opcode)]


def _has_agpr_forms(snapshot: Snapshot) -> bool:
    return any(_writes_agprs(snapshot.matrix_ops, mfma) for mfma in _mfmas_of(snapshot.matrix_ops))


def _writes_agprs(function: mir.Function, mfma: Site) -> bool:
    if not opcodes.is_sparse(mfma.opcode):
        return not opcodes.is_vgpr_form(mfma.opcode)
    if (register := mfma.register(0)) is None:
        return mfma.instruction.physical_registers[0].startswith("$agpr")
    kind = function.vector_class(register)
    return kind is not None and kind.bank == "agpr"


def _match_by_registers(before: Sequence[Site], after: Sequence[Site]) -> dict[Site, Site]:
    """A rewrite to AGPRs may rename the destination, and rematerialisation a source."""
    matched: dict[Site, Site] = {}
    for positions in ((0, *opcodes.MATRIX_SOURCES), (0,), opcodes.MATRIX_SOURCES):
        taken = set(matched.values())
        waiting = defaultdict(list)
        for mfma in (mfma for mfma in reversed(after) if mfma not in taken):
            waiting[_key(mfma, positions)].append(mfma)
        for mfma in before:
            if mfma not in matched and (alike := waiting[_key(mfma, positions)]):
                matched[mfma] = alike.pop()
    return matched


def _key(mfma: Site, positions: Sequence[int]) -> tuple[object, ...]:
    operands = (mfma.instruction.operands[position] for position in positions)
    return mfma.block, shape_of(mfma), *(o[:2] if isinstance(o, mir.Register) else o for o in operands)


def _match_by_order(before: Sequence[Site], after: Sequence[Site]) -> Iterator[tuple[Site, Site]]:
    for block in {mfma.block for mfma in before}:
        old, new = ([mfma for mfma in mfmas if mfma.block == block] for mfmas in (before, after))
        if list(map(shape_of, old)) == list(map(shape_of, new)):
            yield from zip(old, new, strict=True)
