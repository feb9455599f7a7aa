"""Families: the virtual registers that hold one value, and so belong in one bank."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from hotloop.base.loops import Loop, find_loops, innermost
from hotloop.llvm.mir import machine_opcodes as opcodes
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.liveness import Liveness

# How many narrow temporaries a value may pass through between two accumulators of one family.
_RESCALE_STEPS = 3


class Role(StrEnum):
    """What a family does in its deepest loop."""

    ACCUMULATOR = "accumulator"  # MFMA results carried from one trip to the next
    CHAIN = "chain"  # MFMA results that start afresh on each trip
    INVARIANT = "invariant"  # MFMA sources that the loop does not change, such as K and V tiles
    STREAMED = "streamed"  # MFMA sources that each trip makes anew
    STAGED = "staged"  # data that the loop only loads and stores
    IDLE = "idle"  # live across the loop and not used in it
    COLD = "cold"


@dataclass(frozen=True, slots=True)
class Family:
    role: Role
    registers: frozenset[int]
    width: int  # of the widest register, in 32-bit parts
    loop: Loop | None  # None in a function without loops
    shapes: tuple[str, ...]  # of the MFMAs that write it
    copies: int  # the moves that its loops would need if it lived in AGPRs
    location: str | None  # the debug location of its first MFMA, or else of its first use


@dataclass(frozen=True, slots=True)
class _Mention:
    """One operand that names a vector register."""

    block: int
    instruction: mir.Instruction
    position: int
    parts: range

    @property
    def is_def(self) -> bool:
        return self.instruction.is_def(self.position)

    @property
    def matrix_op(self) -> opcodes.MatrixOp | None:
        return opcodes.matrix_op(self.instruction.opcode)

    @property
    def accumulates(self) -> bool:
        return self.matrix_op is not None and self.position in (0, self.matrix_op.accumulator)

    @property
    def multiplies(self) -> bool:
        return self.matrix_op is not None and self.position in opcodes.MATRIX_SOURCES


def loops_of(function: mir.Function) -> list[Loop]:
    return find_loops(
        {block.number: block.successors for block in function.blocks}, function.blocks[0].number
    )


def find_families(function: mir.Function, liveness: Liveness) -> list[Family]:
    """The families that could live in AGPRs, in the order that the function first names them."""
    finder = _Finder(function, liveness)
    return [family for group in finder.groups() if (family := finder.describe(group))]


def register_groups(function: mir.Function, liveness: Liveness) -> list[frozenset[int]]:
    """The registers of every family, whether or not it could live in AGPRs."""
    return _Finder(function, liveness).groups()


class _Finder:
    def __init__(self, function: mir.Function, liveness: Liveness) -> None:
        self.function = function
        self.loops = loops_of(function)
        self.loop_of = innermost(self.loops)
        self.live_round = {loop: liveness.registers(liveness.live_in[loop.header]) for loop in self.loops}
        self.mentions: dict[int, list[_Mention]] = defaultdict(list)
        for block in function.blocks:
            for instruction in block.instructions:
                for position, operand in () if instruction.is_debug else instruction.registers:
                    if parts := self.parts(operand):
                        self.mentions[operand.number].append(
                            _Mention(block.number, instruction, position, parts)
                        )
        self.group = {register: frozenset([register]) for register in self.mentions}

    def groups(self) -> list[frozenset[int]]:
        for register, mentions in self.mentions.items():
            written = (mention.instruction.operands[0] for mention in mentions if mention.accumulates)
            results = {result.number for result in written if isinstance(result, mir.Register)}
            # A bias that several accumulators start from does not make them one.
            if len(others := results - {register}) == 1:
                self.join(register, *others)
        self.join_whole_value_flows()
        return list(dict.fromkeys(self.group.values()))

    def width(self, register: int) -> int:
        kind = self.function.vector_class(register)
        return kind.width if kind else 0

    def parts(self, operand: mir.Operand) -> range | None:
        if not isinstance(operand, mir.Register) or not (width := self.width(operand.number)):
            return None
        return mir.subregister_parts(operand.subregister, width) or range(width)

    def depth(self, block: int) -> int:
        return self.loop_of[block].depth if block in self.loop_of else 0

    def join(self, a: int, b: int) -> None:
        if b in self.group and self.group[a] is not self.group[b]:
            merged = self.group[a] | self.group[b]
            self.group.update(dict.fromkeys(merged, merged))

    def join_whole_value_flows(self) -> None:
        """Join registers where every part of one goes to the same part of the other, copied or rescaled."""
        flows = []
        for register, mentions in self.mentions.items():
            width = self.width(register)
            received: dict[tuple[int, int, bool], set[int]] = defaultdict(set)
            steps = _RESCALE_STEPS if any(mention.accumulates for mention in mentions) else 0
            for mention in mentions if width > 1 else ():
                for part in mention.parts if mention.is_def else ():
                    for source, source_part, rescaled in self.origins(mention, part, width, steps):
                        if source != register and source_part == part:
                            received[source, self.depth(mention.block), rescaled].add(part)
            flows += [(register, *flow) for flow, got in received.items() if len(got) == width]

        # Deepest first. Two families that loops use stay apart when only code outside links them, as when
        # one zero vector initialises them all.
        for register, source, depth, rescaled in sorted(flows, key=lambda flow: (-flow[2], flow[3])):
            is_factor = rescaled and not any(
                m.accumulates for r in self.group[source] for m in self.mentions[r]
            )
            if not is_factor and min(self.deepest(register), self.deepest(source)) <= depth:
                self.join(register, source)

    def deepest(self, register: int) -> int:
        return max(self.depth(m.block) for member in self.group[register] for m in self.mentions[member])

    def origins(
        self, definition: _Mention, part: int, width: int, steps: int
    ) -> Iterator[tuple[int, int, bool]]:
        """The parts of `width`-wide registers that one defined part comes from, and whether by rescaling."""
        instruction = definition.instruction
        rescaled = instruction.opcode != "COPY"
        if rescaled and not (steps and opcodes.rescales(instruction.opcode)):
            return
        for position, operand in instruction.registers:
            parts = self.parts(operand)
            if instruction.is_def(position) or not parts or len(parts) != len(definition.parts):
                continue
            source_part = parts[definition.parts.index(part)]
            if self.width(operand.number) == width:
                yield operand.number, source_part, rescaled
            elif steps:
                for earlier in self.mentions[operand.number]:
                    if earlier.is_def and source_part in earlier.parts:
                        for source, origin, before in self.origins(earlier, source_part, width, steps - 1):
                            yield source, origin, rescaled or before

    def describe(self, registers: frozenset[int]) -> Family | None:
        mentions = [mention for register in sorted(registers) for mention in self.mentions[register]]
        depth = max(self.depth(mention.block) for mention in mentions)
        hot = [mention for mention in mentions if self.depth(mention.block) == depth]
        loop = self.loop_of.get(hot[0].block)
        spanned = [
            other
            for other in self.loops
            if other.depth > depth and not registers.isdisjoint(self.live_round[other])
        ]
        copies = sum(
            len(mention.parts)
            for register in registers
            for mention in self.mentions[register]
            if mention.block in self.loop_of and not self.takes_agpr(register, mention)
        )
        if spanned:
            role, loop = Role.IDLE, max(spanned, key=lambda other: other.depth)
        elif self.loops and not loop:
            if not any(mention.accumulates for mention in hot):
                return None
            role = Role.COLD
        elif any(mention.accumulates for mention in hot):
            carried = loop and not registers.isdisjoint(self.live_round[loop])
            role = Role.ACCUMULATOR if carried else Role.CHAIN
        elif any(mention.multiplies for mention in hot):
            role = Role.STREAMED if any(mention.is_def for mention in hot) else Role.INVARIANT
        elif loop and not copies and any(mention.instruction.opcode != "COPY" for mention in hot):
            role = Role.STAGED
        else:
            return None
        shapes = sorted({m.matrix_op.shape for m in mentions if m.matrix_op and m.position == 0})
        first = next((mention for mention in hot if mention.matrix_op), hot[0])
        width = max(map(self.width, registers))
        return Family(role, registers, width, loop, tuple(shapes), copies, first.instruction.debug_location)

    def takes_agpr(self, register: int, mention: _Mention) -> bool:
        kind = self.function.vector_class(register)
        if mention.instruction.opcode == "COPY":
            return True  # a move in any bank
        return (kind is not None and kind.bank != "vgpr") or mention.position in opcodes.agpr_operands(
            mention.instruction.opcode
        )
