"""The dependences within a straight run of machine instructions, and the values that flow along them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from hotloop.llvm.mir import machine_opcodes as opcodes
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.liveness import Liveness

_CONDITION_CODES = ("$scc", "$vcc")


def is_boundary(instruction: mir.Instruction) -> bool:
    """Whether nothing may move across an instruction, because it does more than its operands show."""
    known = opcodes.is_computation(instruction.opcode) or opcodes.is_ordered_memory_op(instruction.opcode)
    return not known or any(name not in _CONDITION_CODES for name in instruction.physical_defs)


@dataclass(slots=True)
class Node:
    is_load: bool
    accesses_memory: bool
    defines_scalar: bool
    predecessors: set[int] = field(default_factory=set)
    successors: list[int] = field(default_factory=list)
    reads: list[int] = field(default_factory=list)  # values
    writes: list[int] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Value:
    """Parts of vector registers with the same definition and the same readers."""

    parts: int  # a set, as in `Liveness`
    readers: tuple[int, ...]
    outlives: bool  # the run


class Graph:
    """`instructions` must hold no boundary."""

    def __init__(
        self,
        function: mir.Function,
        instructions: Sequence[mir.Instruction],
        liveness: Liveness,
        live_out: int,
    ) -> None:
        self.nodes = [
            Node(
                is_load=i.is_plain_load,
                accesses_memory=bool(i.memory) or not opcodes.is_computation(i.opcode),
                defines_scalar=any(function.is_scalar(operand.number) for operand in i.defs),
            )
            for i in instructions
        ]
        self.values: list[Value] = []
        self.incoming: list[int] = []
        self._add_dependences(function, instructions)
        self._add_values(instructions, liveness, live_out)

    def pressures(self, order: Sequence[int], widths: Sequence[int]) -> list[int]:
        """The total width of the values that are live after each instruction of an order."""
        waiting = [len(value.readers) + value.outlives for value in self.values]
        pressure, result = sum(widths[value] for value in self.incoming), []
        for index in order:
            node = self.nodes[index]
            for value in node.writes:
                pressure += widths[value]
            for value in node.reads:
                waiting[value] -= 1
                if not waiting[value]:
                    pressure -= widths[value]
            result.append(pressure)
        return result

    def _add_dependences(self, function: mir.Function, instructions: Sequence[mir.Instruction]) -> None:
        last_write: dict[object, int] = {}
        reads_since: dict[object, list[int]] = defaultdict(list)
        for index, (node, instruction) in enumerate(zip(self.nodes, instructions, strict=True)):
            reads, writes = _registers(function, instruction)
            if node.accesses_memory:  # with no alias analysis, only plain loads pass one another
                (reads if node.is_load else writes).add("memory")
            node.predecessors.update(last_write[place] for place in reads | writes if place in last_write)
            for place in reads:
                reads_since[place].append(index)
            for place in writes:
                node.predecessors.update(reads_since.pop(place, ()))
                last_write[place] = index
            node.predecessors.discard(index)
            for predecessor in node.predecessors:
                self.nodes[predecessor].successors.append(index)

    def _add_values(self, instructions: Sequence[mir.Instruction], liveness: Liveness, live_out: int) -> None:
        # Walking backwards: for each register, its live parts, grouped by who reads them.
        pending: dict[int, list[Value]] = defaultdict(list)
        for register in liveness.registers(live_out):
            pending[register].append(Value(live_out & liveness.set_of([register]), (), outlives=True))
        for index in reversed(range(len(instructions))):
            reads, writes = liveness.effect(instructions[index])
            for register in instructions[index].numbers:
                unread = reads & liveness.set_of([register])
                remaining = []
                for value in pending[register]:
                    if value.parts & writes:
                        self.nodes[index].writes.append(
                            self._add(Value(value.parts & writes, value.readers, value.outlives))
                        )
                    parts = value.parts & ~writes
                    remaining += [
                        Value(parts & reads, (index, *value.readers), value.outlives),
                        Value(parts & ~reads, value.readers, value.outlives),
                    ]
                    unread &= ~parts
                pending[register] = [
                    value for value in (*remaining, Value(unread, (index,), False)) if value.parts
                ]
        self.incoming = [self._add(value) for values in pending.values() for value in values]

    def _add(self, value: Value) -> int:
        for reader in value.readers:
            self.nodes[reader].reads.append(len(self.values))
        self.values.append(value)
        return len(self.values) - 1


def _registers(function: mir.Function, instruction: mir.Instruction) -> tuple[set[object], set[object]]:
    """The register parts and condition codes that an instruction reads, and those that it writes."""
    reads: set[object] = set()
    writes: set[object] = set()
    for position, operand in instruction.registers:
        is_def = instruction.is_def(position)
        kind = function.vector_class(operand.number)
        width = kind.width if kind else 1
        # An `undef` definition must stay the first of those that build a register up.
        whole = not kind or (is_def and operand.is_undef)
        parts = mir.subregister_parts("" if whole else operand.subregister, width) or range(width)
        # A reader marked `killed` must stay the last. The condition codes' last readers always are.
        (writes if is_def or "killed" in operand.flags else reads).update(
            (operand.number, part) for part in parts
        )
    writes.update(
        name[:4] for name in instruction.physical_registers.values() if name.startswith(_CONDITION_CODES)
    )
    return reads, writes
