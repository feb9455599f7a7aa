"""Recomputing hoisted address arithmetic where it is used, so that it holds no register across a loop."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, replace

from hotloop.base.loops import Loop
from hotloop.llvm.mir import machine_opcodes as opcodes
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.execution_mask import narrowed_blocks
from hotloop.llvm.mir.liveness import Liveness

# The longest chain of instructions to repeat for a value that the loop does not use.
_IDLE_DEPTH = 6
# A use this many instructions after the last one gets a value of its own.
_REUSE_DISTANCE = 48


@dataclass(frozen=True, slots=True)
class Recomputation:
    """Registers to recompute together, because they come from the same few values."""

    registers: frozenset[int]
    saved: int  # registers no longer live across the loop
    added: int  # instructions added to the loop


def choose_recomputations(
    function: mir.Function, loops: Iterable[Loop], liveness: Liveness
) -> list[Recomputation]:
    """Steps that each lower the pressure in one of `loops`, those that pay best first."""
    definitions = _definitions(function, function.classes)
    return [
        step
        for loop in loops
        for step in _steps(
            function, definitions, loop, set(liveness.registers(liveness.live_in[loop.header]))
        )
    ]


def _steps(
    function: mir.Function, definitions: Mapping[int, mir.Instruction], loop: Loop, live: set[int]
) -> list[Recomputation]:
    used = {
        operand.number
        for block in function.blocks
        if block.number in loop.blocks
        for instruction in block.instructions
        for _, operand in instruction.registers
    }

    def expand(register: int, depth: int, stop: Set[int]) -> tuple[frozenset[int], frozenset[int]]:
        """The registers to recompute in order to make `register`, and the vector registers that they read."""
        definition = definitions.get(register)
        if definition is None or register in stop or not (depth or _forwarded(definition)):
            return frozenset(), frozenset([register])
        depth -= not _forwarded(definition)
        inputs = [
            expand(operand.number, depth, stop)
            for position, operand in definition.registers
            if position and function.vector_class(operand.number)
        ]
        return frozenset([register]).union(*(i[0] for i in inputs)), frozenset().union(
            *(i[1] for i in inputs)
        )

    steps = []
    idle = {
        register: expand(register, _IDLE_DEPTH, live & used)
        for register in live - used
        if register in definitions
    }
    # An input that only one value needs would take over that value's register.
    demand = Counter(root for _, roots in idle.values() for root in roots - live)
    idle = {register: way for register, way in idle.items() if all(demand[root] != 1 for root in way[1])}
    recomputed = frozenset().union(*(way[0] for way in idle.values()))
    kept = set().union(*(way[1] for way in idle.values())) - recomputed
    if (saved := len(live & recomputed) - len(kept - live)) > 0:
        steps.append(Recomputation(recomputed, saved, 0))
        live = live - recomputed | kept
    else:
        recomputed, kept = frozenset(), set()

    while True:
        groups: dict[frozenset[int], list[tuple[int, frozenset[int], frozenset[int]]]] = defaultdict(list)
        for register in sorted(live & used - kept):
            registers, roots = expand(register, 1, kept)
            if registers and roots.isdisjoint(recomputed):
                groups[roots - live].append((register, registers, roots))
        options = []
        for new_roots, members in groups.items():
            needed = frozenset().union(*(roots for _, _, roots in members))
            registers = frozenset().union(*(own for _, own, _ in members)) - needed
            added = sum(not _forwarded(definitions[register]) for register in registers)
            options.append((Recomputation(registers, len(registers & live) - len(new_roots), added), needed))
        options = [option for option in options if option[0].saved > 0]
        if not options:
            return steps
        step, needed = max(options, key=lambda option: option[0].saved / (1 + option[0].added))
        steps.append(step)
        recomputed |= step.registers
        kept |= needed
        live = live - step.registers | needed


def recompute(function: mir.Function, registers: Set[int]) -> mir.Function:
    """Repeat the definitions of `registers` before their uses in other blocks, and drop those left unused."""
    if not registers:
        return function
    definitions = _definitions(function, registers)
    narrowed = narrowed_blocks(function)
    classes: dict[int, str] = {}
    first_number = max(function.classes) + 1

    def rewrite(block: mir.Block) -> Iterator[mir.Instruction]:
        local = {operand.number for instruction in block.instructions for operand in instruction.defs}
        recent: dict[int, tuple[int, mir.Register]] = {}

        def value(operand: mir.Register, row: int, before: list[mir.Instruction]) -> mir.Register:
            definition = definitions.get(operand.number)
            if definition is None:
                return mir.Register(operand.number, operand.subregister)
            if source := _forwarded(definition):
                return value(source, row, before)
            last_use, result = recent.get(operand.number, (0, None))
            if result is None or row - last_use > _REUSE_DISTANCE:
                inputs = [
                    value(o, row, before) if isinstance(o, mir.Register) else o
                    for o in definition.operands[1:]
                ]
                result = mir.Register(first_number + len(classes))
                classes[result.number] = str(mir.VectorClass("vgpr", 1))
                before.append(definition.with_operands((result, *inputs)))
            recent[operand.number] = row, result
            return result

        for row, instruction in enumerate(block.instructions):
            # A value made under a partial mask serves only the lanes that are on, until the mask changes.
            all_lanes = block.number not in narrowed or opcodes.stays_in_lane(instruction.opcode)
            if (
                instruction.is_debug
                or instruction.is_opaque_asm
                or instruction.writes_exec
                or not all_lanes
                or instruction.numbers.isdisjoint(registers)
            ):
                yield instruction
                if instruction.writes_exec:
                    recent.clear()
                continue
            before: list[mir.Instruction] = []
            operands = list(instruction.operands)
            for position, operand in instruction.registers:
                if operand.number in definitions and operand.number not in local and not operand.is_undef:
                    operands[position] = value(operand, row, before)
            yield from before
            changed = tuple(operands) != instruction.operands
            yield instruction.with_operands(operands) if changed else instruction

    blocks = tuple(replace(block, instructions=tuple(rewrite(block))) for block in function.blocks)
    return _without_unused(replace(function, blocks=blocks).with_classes(classes), set(definitions))


def _without_unused(function: mir.Function, registers: set[int]) -> mir.Function:
    uses = Counter(operand.number for instruction in function.instructions() for operand in instruction.uses)
    unused = set()
    for instruction in reversed(list(function.instructions())):
        result = instruction.operands[0] if instruction.num_defs else None
        if isinstance(result, mir.Register) and result.number in registers and not uses[result.number]:
            unused.add(instruction)
            uses.subtract(operand.number for operand in instruction.uses)
    return function.rewritten(registers, lambda instruction: () if instruction in unused else (instruction,))


def _definitions(function: mir.Function, candidates: Iterable[int]) -> dict[int, mir.Instruction]:
    """The candidates that hold one 32-bit value for good, made for every lane from others that do."""
    narrowed = narrowed_blocks(function)
    writers: dict[int, list[tuple[int, mir.Instruction]]] = defaultdict(list)
    spellings: dict[int, set[str]] = defaultdict(set)
    for block in function.blocks:
        for instruction in block.instructions:
            for position, operand in instruction.registers:
                spellings[operand.number].add(operand.subregister)
                if instruction.is_def(position):
                    writers[operand.number].append((block.number, instruction))

    def qualifies(register: int) -> bool:
        (block, instruction), *others = writers[register]
        kind = function.vector_class(register)
        if others or block in narrowed or not kind or kind.bank != "vgpr" or len(spellings[register]) > 1:
            return False
        parts = mir.subregister_parts(next(iter(spellings[register])), kind.width)
        inputs = instruction.uses
        source = _forwarded(instruction)
        return (
            len(parts or ()) == 1
            and (opcodes.is_address_arithmetic(instruction.opcode) or source is not None)
            and (source is None or function.classes[source.number].startswith(("vgpr", "vreg")))
            and all(len(writers.get(o.number, ())) == 1 and not o.is_undef for o in inputs)
            and set(instruction.physical_registers.values()) <= {"$exec"}
        )

    return {
        register: writers[register][0][1]
        for register in candidates
        if register in writers and qualifies(register)
    }


def _forwarded(instruction: mir.Instruction) -> mir.Register | None:
    """The register that an instruction only passes on. Adding an LDS base of zero is common in Triton."""
    if instruction.opcode == "COPY":
        source = instruction.operands[1]
    elif opcodes.is_addition(instruction.opcode) and instruction.operands[1] == "0":
        source = instruction.operands[2]
    else:
        return None
    return source if isinstance(source, mir.Register) else None
