"""Proof that an edited machine function has the data flow of the original.

Both functions are run on symbols, one 32-bit part at a time. A copy passes its value on; every other
instruction makes a node from its opcode, its constants and the values that it reads. Memory is one more
value, which loads read and every other access replaces. The two agree if each block ends in the same chain
of memory accesses and branches, fed by the same graph of values. Register names, banks, copies, order and
repetition therefore do not matter, and all else does.

This knows nothing of how the edit was made. It proves nothing about what LLVM does afterwards.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from hotloop.base.flow import reachable
from hotloop.llvm.mir import machine_opcodes as opcodes
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.execution_mask import narrowed_blocks

Place = tuple[int, int] | str  # one part of a virtual register, or a piece of machine state
_MEMORY = "memory"
_OTHER_PHYSICAL = "physical registers"
_SIGNIFICANT_FLAGS = {"early-clobber", "implicit", "implicit-def"}


@dataclass(eq=False, slots=True)
class _Node:
    label: Hashable
    inputs: list[Value]
    origin: mir.Instruction | None = None


class _Incoming(NamedTuple):
    """Whatever a place holds on entry to a block."""

    block: int
    place: Place


Value = tuple[_Node, int] | _Incoming  # a node with the number of one of its results
_UNDEFINED = (_Node("undefined", []), 0)


class Reference:
    """An unedited module, to check edits against."""

    def __init__(self, module: mir.Module) -> None:
        self._module = module
        self._evaluations: dict[str, _Evaluation] = {}

    def first_difference(self, edited: mir.Module) -> str | None:
        """Why `edited` may not compute the same, or None if it does."""
        if self._module.ir != edited.ir or len(self._module.functions) != len(edited.functions):
            return "the module changed"
        for before, after in zip(self._module.functions, edited.functions, strict=True):
            if str(before) != str(after):
                if before.name not in self._evaluations:
                    self._evaluations[before.name] = _Evaluation(before)
                if difference := _compare(self._evaluations[before.name], _Evaluation(after)):
                    return f"{before.name}: {difference}"
        return None


def _compare(left: _Evaluation, right: _Evaluation) -> str | None:
    original, edited = left.function, right.function
    if original.properties != edited.properties:
        return "its properties changed"
    if [block.header for block in original.blocks] != [block.header for block in edited.blocks]:
        return "its blocks changed"
    if any(instruction.bundled for function in (original, edited) for instruction in function.instructions()):
        return "it has bundles, which this check cannot follow"
    # Loops make the graphs cyclic. A pair of nodes that is being compared is taken as equal, which is
    # induction over the trips.
    assumed: set[tuple[_Node, _Node]] = set()
    pending: list[tuple[Value, Value, mir.Instruction | None]] = [
        (left.on_exit(block.number, _MEMORY), right.on_exit(block.number, _MEMORY), None)
        for block in original.blocks
    ]
    while pending:
        a, b, user = pending.pop()
        (node, result), (other, other_result) = left.resolve(a), right.resolve(b)
        if node is _UNDEFINED[0] or (result == other_result and (node, other) in assumed):
            continue
        if result != other_result or node.label != other.label or len(node.inputs) != len(other.inputs):
            place = user or node.origin
            return (
                f"the data flow differs at `{str(place).strip()[:120]}`"
                if place
                else "the side effects differ"
            )
        assumed.add((node, other))
        user = node.origin or user
        pending += [(x, y, user) for x, y in zip(node.inputs, other.inputs, strict=True)]
    return None


class _Evaluation:
    def __init__(self, function: mir.Function) -> None:
        self.function = function
        self.entry = function.blocks[0].number
        self.predecessors = function.predecessors()
        self.writers: dict[Place, list[int]] = defaultdict(list)
        self.exits: dict[int, dict[Place, Value]] = {}
        self.resolved: dict[_Incoming, tuple[_Node, int]] = {}
        self.reaching: dict[tuple[int, ...], set[int | None]] = {}
        narrowed = narrowed_blocks(function)
        for block in function.blocks:
            self.exits[block.number] = _BlockRun(function, block, block.number in narrowed).values
            for place in self.exits[block.number]:
                self.writers[place].append(block.number)

    def on_exit(self, block: int, place: Place) -> Value:
        return self.exits[block].get(place) or _Incoming(block, place)

    def resolve(self, value: Value) -> tuple[_Node, int]:
        """Follow a value back to the one definition that reaches it, or to the join where several meet."""
        chain = []
        while isinstance(value, _Incoming) and value not in self.resolved:
            chain.append(value)
            block, place = value.block, value.place
            sources, predecessors = self.sources(block, place), self.predecessors[block]
            initial = (_Node(("initial", place), []), 0) if isinstance(place, str) else _UNDEFINED
            if len(sources) > 1:
                inputs = [self.on_exit(predecessor, place) for predecessor in predecessors]
                inputs += [initial] if block == self.entry else []
                value = inputs[0] if len(inputs) == 1 else (_Node(("join", block), inputs), 0)
            else:
                source = next(iter(sources), None)
                value = initial if source is None else self.exits[source][place]
            if value in chain:  # only in a loop that nothing reaches
                value = _UNDEFINED
        result = self.resolved[value] if isinstance(value, _Incoming) else value
        self.resolved.update(dict.fromkeys(chain, result))
        return result

    def sources(self, block: int, place: Place) -> set[int | None]:
        """The blocks whose write to a place reaches the start of `block`; None stands for the entry."""
        writers = self.writers[place]
        key = (block, *writers)
        if key not in self.reaching:
            passed = reachable([block], lambda b: (p for p in self.predecessors[b] if p not in writers))
            self.reaching[key] = {p for b in passed for p in self.predecessors[b] if p in writers}
            if self.entry in passed:
                self.reaching[key].add(None)
        return self.reaching[key]


class _BlockRun:
    """One block, run on symbols.

    Where EXEC may have lanes off, a vector result is known only for the lanes that were on. It is
    wrapped in a node for that stretch of code, which only a reader in the same stretch and lane sees through.
    """

    def __init__(self, function: mir.Function, block: mir.Block, narrowed: bool) -> None:
        self.function = function
        self.block = block.number
        self.values: dict[Place, Value] = {}
        self.mask = ("lanes on in", block.number, 0) if narrowed else None
        for instruction in block.instructions:
            if not instruction.is_debug:
                self.run(instruction)
            if self.mask and instruction.writes_exec:
                self.mask = (*self.mask[:2], self.mask[2] + 1)

    def run(self, instruction: mir.Instruction) -> None:
        results = self.passed_on(instruction) or [
            result for part in _halves(instruction) or [instruction] for result in self.computed(part)
        ]
        definitions = instruction.defs
        for operand in definitions:
            if operand.is_undef and all(
                other.is_undef for other in definitions if other.number == operand.number
            ):
                self.values.update(dict.fromkeys(self.places(mir.Register(operand.number)), _UNDEFINED))
        for place, value in results:
            if (
                self.mask
                and not isinstance(place, str)
                and not self.function.is_scalar(place[0])
                and value is not _UNDEFINED
            ):
                value = _Node(self.mask, [value]), 0
            self.values[place] = value

    def passed_on(self, instruction: mir.Instruction) -> list[tuple[Place, Value]] | None:
        """The results of a copy between virtual registers, or of adding zero."""
        adds_zero = opcodes.is_addition(instruction.opcode) and instruction.operands[1] == "0"
        if instruction.opcode != "COPY" and not adds_zero:
            return None
        operands = [
            o for o in instruction.without_location if not str(o).startswith(("implicit $exec", "implicit %"))
        ]
        if adds_zero:
            del operands[1]
        match operands:
            case [mir.Register() as destination, mir.Register() as source]:
                targets, values = self.places(destination), self.read(source, same_lane=True)
                whole = self.is_whole(destination) and self.is_whole(source)
                leaves_lanes = self.function.is_scalar(destination.number) and not self.function.is_scalar(
                    source.number
                )
                if whole and len(targets) == len(values) and not leaves_lanes:
                    return list(zip(targets, values, strict=True))
        return None

    def computed(self, instruction: mir.Instruction) -> list[tuple[Place, Value]]:
        opcode = instruction.opcode
        same_lane = opcodes.stays_in_lane(opcode)
        label: list[Hashable] = [instruction.flags, opcodes.agpr_form(opcode), instruction.memory]
        inputs: list[Value] = []
        outputs: list[Place] = []
        for position, operand in enumerate(instruction.without_location):
            is_def = instruction.is_def(position)
            if isinstance(operand, mir.Register):
                whole = self.is_whole(operand)
                flags = _SIGNIFICANT_FLAGS.intersection(operand.flags)
                label.append(
                    (
                        is_def,
                        operand.tie,
                        frozenset(flags),
                        len(self.places(operand)) if whole else operand.subregister,
                    )
                )
                if not is_def or not whole:
                    inputs += self.read(operand, same_lane)
                if is_def:
                    outputs += self.places(operand)
            elif name := mir.physical_register(operand):
                label.append((is_def, name))
                place = next(
                    (state for state in ("$exec", "$vcc", "$scc", "$mode") if name.startswith(state)),
                    _OTHER_PHYSICAL,
                )
                ignored = operand == "implicit $exec" and opcodes.is_address_arithmetic(opcode)
                if not ignored and (not is_def or place != name):
                    inputs.append(self.value(place))
                if is_def:
                    outputs.append(place)
            else:
                label.append(operand)
        has_effect = (
            instruction.memory
            or not opcodes.is_computation(opcode)
            or not {"$exec", "$mode", _OTHER_PHYSICAL}.isdisjoint(outputs)
        )
        if has_effect:
            inputs.append(self.value(_MEMORY))
            if not instruction.is_plain_load:
                outputs.append(_MEMORY)
        node = _Node(tuple(label), inputs, instruction)
        return [(place, (node, result)) for result, place in enumerate(outputs)]

    def is_whole(self, operand: mir.Register) -> bool:
        """Whether the operand is made of whole 32-bit parts."""
        return mir.subregister_parts(operand.subregister, 1) is not None

    def places(self, operand: mir.Register) -> tuple[Place, ...]:
        return _places(operand.number, operand.subregister, self.function.width(operand.number))

    def value(self, place: Place) -> Value:
        return self.values.get(place) or _Incoming(self.block, place)

    def read(self, operand: mir.Register, same_lane: bool) -> list[Value]:
        values = [_UNDEFINED if operand.is_undef else self.value(place) for place in self.places(operand)]
        if not (same_lane and self.mask):
            return values
        return [
            v[0].inputs[0] if not isinstance(v, _Incoming) and v[0].label == self.mask else v for v in values
        ]


@lru_cache(maxsize=100_000)
def _places(register: int, subregister: str, width: int) -> tuple[Place, ...]:
    return tuple((register, part) for part in mir.subregister_parts(subregister, width) or range(width))


@lru_cache(maxsize=10_000)
def _halves(packed: mir.Instruction) -> list[mir.Instruction]:
    """Packed f32 arithmetic on registers, as its unpacked form on each half; or nothing."""
    if packed.opcode not in opcodes.UNPACKED:
        return []
    count = opcodes.packed_sources(packed.opcode)
    destination, *rest = packed.operands
    pairs, controls, implicit = rest[: 2 * count], rest[2 * count : 2 * count + 5], rest[2 * count + 5 :]
    if set(controls) != {"0"} or not isinstance(destination, mir.Register):
        return []

    def part(register: mir.Register, index: int) -> mir.Register:
        first = (mir.subregister_parts(register.subregister, 2) or range(2))[0]
        return register._replace(subregister=f"sub{first + index}")

    halves = []
    for half, (negate, select) in enumerate(zip(opcodes.PACKED_NEGATE, opcodes.PACKED_SELECT, strict=True)):
        operands: list[mir.Operand] = [part(destination, half)]
        for modifiers, source in zip(pairs[::2], pairs[1::2], strict=True):
            if not isinstance(source, mir.Register) or not isinstance(modifiers, str):
                return []
            bits = int(modifiers)
            operands += [str(opcodes.NEGATE * bool(bits & negate)), part(source, bool(bits & select))]
        halves.append(
            mir.Instruction(
                opcodes.UNPACKED[packed.opcode], [*operands, "0", "0", *implicit], 1, packed.flags
            )
        )
    return halves
