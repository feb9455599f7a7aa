"""Splitting packed f32 arithmetic whose operands have to be copied into pairs first.

Each half of `v_pk_mul_f32` is a `v_mul_f32`, bit for bit, and can read its operands where they already are.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Set
from dataclasses import dataclass, replace

from hotloop.llvm.mir import machine_opcodes as opcodes
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.liveness import Liveness

Place = tuple[int, int]  # one part of a register

# A split adds an instruction. A copy that more readers than this share is cheaper than splitting them all.
_MOST_SPLITS = 2


def unpack(function: mir.Function, blocks: Set[int]) -> mir.Function:
    """In `blocks`, drop the 32-bit copies whose readers can read the source once packed ones are split."""
    if not blocks:
        return function
    liveness = Liveness(function)
    return replace(
        function,
        blocks=tuple(_block(function, b, liveness) if b.number in blocks else b for b in function.blocks),
    )


def _block(function: mir.Function, block: mir.Block, liveness: Liveness) -> mir.Block:
    if any(instruction.writes_exec for instruction in block.instructions):
        return block
    live_out = liveness.live_out(block)
    copies = {i for i in block.instructions if i.opcode == "COPY" and _is_single_move(function, i)}
    while copies:
        attempt = _Attempt(function, copies)
        for instruction in block.instructions:
            attempt.add(instruction)
        attempt.needed.update(copy for copy, splits in attempt.splits.items() if splits > _MOST_SPLITS)
        attempt.needed.update(
            held.copy for place, held in attempt.held.items() if liveness.has(live_out, *place)
        )
        if not attempt.needed:
            return replace(block, instructions=tuple(attempt.output))
        copies -= attempt.needed
    return block


def _is_single_move(function: mir.Function, copy: mir.Instruction) -> bool:
    return (
        len(copy.registers) == len(copy.without_location) == 2
        and all(
            len(_places(function, operand)) == 1 and not operand.is_implicit for _, operand in copy.registers
        )
        and not copy.uses[0].is_undef
    )


def _places(function: mir.Function, operand: mir.Register) -> list[Place]:
    """The parts that an operand names, if it names whole VGPRs."""
    kind = function.vector_class(operand.number)
    parts = mir.subregister_parts(operand.subregister, kind.width) if kind and kind.bank == "vgpr" else None
    return [(operand.number, part) for part in parts or ()]


@dataclass(slots=True)
class _Held:
    """What a dropped copy would have put in its destination."""

    copy: mir.Instruction
    home: Place | None  # where that value really is, until it is overwritten


class _Attempt:
    """Rewrites a block without `copies`, and notes those of them that turn out to be needed."""

    def __init__(self, function: mir.Function, copies: Set[mir.Instruction]) -> None:
        self.function = function
        self.copies = copies
        self.output: list[mir.Instruction] = []
        self.needed: set[mir.Instruction] = set()
        self.splits: Counter[mir.Instruction] = Counter()
        self.held: dict[Place, _Held] = {}
        self.lost_undef: set[int] = set()  # registers whose first definition was dropped

    def add(self, instruction: mir.Instruction) -> None:
        if instruction.is_debug:
            self.output.append(instruction)
        elif instruction in self.copies:
            (destination,), (source,) = instruction.defs, instruction.uses
            home = self.home(*_places(self.function, source))
            if destination.is_undef:
                self.overwrite(destination)
                self.lost_undef.add(destination.number)
            self.held[_places(self.function, destination)[0]] = _Held(instruction, home)
        elif halves := self.halves(instruction):
            self.splits.update(self.copies_read(instruction))
            for half in halves:
                self.emit(half)
        else:
            self.emit(instruction)

    def copies_read(self, instruction: mir.Instruction) -> set[mir.Instruction]:
        places = (place for operand in instruction.uses for place in self.touched(operand))
        return {self.held[place].copy for place in places if place in self.held}

    def touched(self, operand: mir.Register) -> list[Place]:
        return _places(self.function, operand) or _places(self.function, mir.Register(operand.number))

    def home(self, place: Place) -> Place:
        held = self.held.get(place)
        if held and not held.home:
            self.needed.add(held.copy)
        return held.home if held and held.home else place

    def emit(self, instruction: mir.Instruction) -> None:
        opcode, operands = instruction.opcode, list(instruction.operands)
        written = {place for operand in instruction.defs for place in self.touched(operand)}
        may_be_tied = opcode not in opcodes.UNPACKED.values() and opcode != "COPY"
        for position, operand in instruction.registers:
            places = self.touched(operand)
            if instruction.is_def(position):
                if operand.number in self.lost_undef and operand.subregister and not operand.is_undef:
                    operands[position] = operand._replace(flags=("undef", *operand.flags))
            elif not operand.is_undef and any(place in self.held for place in places):
                is_plain = (
                    len(_places(self.function, operand)) == 1 and not operand.is_implicit and not operand.tie
                )
                if opcodes.stays_in_lane(opcode) and is_plain and not (may_be_tied and places[0] in written):
                    operands[position] = self.operand(self.home(places[0]))
                else:
                    self.needed.update(self.held[place].copy for place in places if place in self.held)
        for operand in instruction.defs:
            self.overwrite(operand)
            self.lost_undef.discard(operand.number)
        self.output.append(
            instruction if tuple(operands) == instruction.operands else instruction.with_operands(operands)
        )

    def overwrite(self, definition: mir.Register) -> None:
        places = self.touched(mir.Register(definition.number) if definition.is_undef else definition)
        for place in places:
            if (held := self.held.pop(place, None)) and not _places(self.function, definition):
                self.needed.add(held.copy)  # half of it stays
        for held in self.held.values():
            if held.home in places:
                held.home = None

    def operand(self, place: Place, flags: tuple[str, ...] = ()) -> mir.Register:
        return mir.Register(place[0], f"sub{place[1]}" if self.function.width(place[0]) > 1 else "", flags)

    def halves(self, instruction: mir.Instruction) -> list[mir.Instruction]:
        """A packed instruction that reads a dropped copy, as two; or nothing."""
        if instruction.opcode not in opcodes.UNPACKED or not self.copies_read(instruction):
            return []
        sources = instruction.registers[1:]
        last = 2 * len(sources)
        scalars = sum(self.function.is_scalar(source.number) for _, source in sources)
        if (
            len(sources) != opcodes.packed_sources(instruction.opcode)
            or scalars > 1
            or instruction.operands[last + 1 : last + 6] != ("0",) * 5
        ):
            return []
        (destination,) = instruction.defs
        targets = _places(self.function, destination)
        starts_register = destination.is_undef or (not destination.subregister)
        starts_register &= all(source.number != destination.number for _, source in sources)
        halves = []
        for half, target in enumerate(targets):
            operands: list[mir.Operand] = [self.operand(target, ("undef",) * (starts_register and not half))]
            operands += self.half_sources(instruction, half)
            operands += ("0", "0", *instruction.operands[last + 6 :])  # no clamp, no output modifier
            halves.append(
                mir.Instruction(opcodes.UNPACKED[instruction.opcode], operands, 1, instruction.flags)
            )
        # The first half must not overwrite what the second reads.
        first_target = targets[:1]
        return (
            []
            if any(
                _places(self.function, source) == first_target for half in halves[1:] for source in half.uses
            )
            else halves
        )

    def half_sources(self, instruction: mir.Instruction, half: int) -> Iterator[mir.Operand]:
        for position, source in instruction.registers[1:]:
            modifiers = int(str(instruction.operands[position - 1]))
            first = (mir.subregister_parts(source.subregister, 2) or range(2)).start
            yield str(opcodes.NEGATE if modifiers & opcodes.PACKED_NEGATE[half] else 0)
            yield self.operand(
                (source.number, first + bool(modifiers & opcodes.PACKED_SELECT[half])),
                ("undef",) * source.is_undef,
            )
