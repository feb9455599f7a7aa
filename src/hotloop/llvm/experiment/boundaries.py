"""Finding identity boundaries in LLVM IR, and the places where one could stand."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, chain, count, groupby

from hotloop.amd.isa.instruction import SourceLine
from hotloop.llvm.ir import ir_body
from hotloop.llvm.ir.ir_body import Asm, Body, Call, Line, Operand
from hotloop.llvm.ir.llvm_ir import Module

_PREFIX = "%boundary."
_REGISTER_BITS = 32
_TUPLES = (*range(1, 13), 16, 32)  # the numbers of registers that have a class


@dataclass(frozen=True, slots=True)
class Boundary:
    """A call of inline assembly that has no instructions."""

    function: str
    position: int  # among the lines of that function
    call: Call
    asm: Asm  # of that call
    frames: tuple[SourceLine, ...]
    mark: str | None  # its !srcloc, which survives O3
    may_write_memory: bool

    @property
    def constraints(self) -> list[str]:
        return [c for c in self.asm.constraints if not c.startswith("~")]

    @property
    def outputs(self) -> list[str]:
        return [constraint for constraint in self.constraints if constraint.startswith("=")]

    @property
    def inputs(self) -> list[str]:
        return self.constraints[len(self.outputs) :]

    @property
    def is_identity(self) -> bool:
        """An output that is tied to no input holds whatever its register held."""
        kinds = ir_body.split(self.call.kind[1:-1]) if len(self.outputs) > 1 else [self.call.kind]
        tied = {
            number: argument.kind for number, argument in zip(self.inputs, self.call.arguments, strict=False)
        }
        return not any("*" in constraint for constraint in self.constraints) and all(
            tied.get(str(number)) == kinds[number] for number in range(len(self.outputs))
        )

    def bank(self, argument: int) -> str:
        """`v`, `a` or `s`."""
        constraint = self.inputs[argument]
        letter = (self.outputs[int(constraint)] if constraint.isdecimal() else constraint).lstrip("=&{")[:1]
        return letter if letter in ("a", "s") else "v"


@dataclass(frozen=True, slots=True)
class Group:
    """Values of one type that cross a boundary together."""

    kind: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # the names that later code knows them by
    bank: str


@dataclass(frozen=True, slots=True)
class Spot:
    """The place of one boundary."""

    groups: tuple[Group, ...]
    location: str | None


@dataclass(frozen=True, slots=True)
class Template:
    """A module with spots in it, each of which is still to be filled."""

    text: str
    functions: tuple[tuple[Body, tuple[Line | Spot, ...]], ...]

    @property
    def spots(self) -> list[Spot]:
        return [item for _, items in self.functions for item in items if isinstance(item, Spot)]

    def inputs(self) -> Iterator[tuple[Body, Line]]:
        """The instructions whose results cross a boundary."""
        for body, items in self.functions:
            names = {
                name for s in items if isinstance(s, Spot) for group in s.groups for name in group.inputs
            }
            yield from ((body, item) for item in items if isinstance(item, Line) and item.result in names)


def find(module: Module) -> list[Boundary]:
    return [
        Boundary(
            body.name,
            position,
            line.call,
            line.call.asm,
            module.frames(line.attachment("dbg")),
            line.attachment("srcloc"),
            module.may_write_memory(line.call.attributes, line.group),
        )
        for body in ir_body.bodies(module.text)
        for position, line in enumerate(body.lines)
        if line.call and line.call.asm and line.call.asm.is_empty and line.call.arguments
    ]


def fresh_names(text: str) -> Iterator[str]:
    prefix = next(p for p in (_PREFIX + "_" * n for n in count()) if p not in text)
    return (f"{prefix}{number}" for number in count())


def lifted(module: Module, boundaries: Sequence[Boundary]) -> Template:
    """Take out some boundaries, with the packing and unpacking round them."""
    names = fresh_names(module.text)
    functions = []
    for body in ir_body.bodies(module.text):
        if own := [boundary for boundary in boundaries if boundary.function == body.name]:
            body, own = _with_outputs_apart(body, own, names)
            functions.append((body, _Lifter(body, names).lift(own)))
    return Template(module.text, tuple(functions))


def opened(module: Module, chosen: Callable[[Line], bool], registers: int, bank: str = "v") -> Template:
    """Make spots for the results that the `chosen` instructions hand to others, in groups of `registers`."""
    names = fresh_names(module.text)
    found = ((body, _open(body, chosen, registers, bank, names)) for body in ir_body.bodies(module.text))
    return Template(
        module.text, tuple((body, items) for body, items in found if len(items) > len(body.lines))
    )


def at_line(module: Module, line: SourceLine) -> Callable[[Line], bool]:
    return lambda instruction: line in module.frames(instruction.attachment("dbg"))


def _with_outputs_apart(
    body: Body, boundaries: Sequence[Boundary], names: Iterator[str]
) -> tuple[Body, list[Boundary]]:
    """Where several outputs are used as a whole, as by a phi, that use gets a copy made member by member."""
    whole = {
        name
        for line in body.lines
        if line.opcode != "extractvalue" and not line.is_debug
        for name in line.uses
    }
    copies: dict[int, list[Line]] = {}
    renames = {}
    for boundary in boundaries:
        result, kind = body.lines[boundary.position].result, boundary.call.kind
        if result in whole and len(boundary.outputs) > 1:
            copy, lines = "poison", copies.setdefault(boundary.position, [])
            for index, member in enumerate(ir_body.split(kind[1:-1])):
                taken, filled = next(names), next(names)
                lines.append(ir_body.line(f"  {taken} = extractvalue {kind} {result}, {index}"))
                lines.append(
                    ir_body.line(f"  {filled} = insertvalue {kind} {copy}, {member} {taken}, {index}")
                )
                copy = filled
            renames[result] = copy
    rows = [
        [line if line.opcode == "extractvalue" else line.renamed(renames), *copies.get(position, ())]
        for position, line in enumerate(body.lines)
    ]
    starts = list(accumulate(map(len, rows), initial=0))
    return replace(body, lines=tuple(chain.from_iterable(rows))), [
        replace(boundary, position=starts[boundary.position]) for boundary in boundaries
    ]


class _Lifter:
    def __init__(self, body: Body, names: Iterator[str]) -> None:
        self._body = body
        self._names = names
        self._made = {line.result: line for line in body.lines if line.result}
        self._users: dict[str, list[Line]] = defaultdict(list)
        for line in (line for line in body.lines if not line.is_debug):
            for name in line.uses:
                self._users[name].append(line)
        self._renames: dict[str, str] = {}

    def lift(self, boundaries: Sequence[Boundary]) -> tuple[Line | Spot, ...]:
        spots = {boundary.position: self._spot(boundary) for boundary in boundaries}
        # Until dead code is dropped, each spot is a line that uses its inputs.
        holders, lines = {}, []
        for position, line in enumerate(self._body.lines):
            if spot := spots.get(position):
                groups = (
                    replace(group, inputs=tuple(self._renames.get(name, name) for name in group.inputs))
                    for group in spot.groups
                )
                spot = replace(spot, groups=tuple(groups))
                holder = Line(f"spot {' '.join(name for group in spot.groups for name in group.inputs)}")
                holders[holder] = spot
                lines += [holder, *[line] * bool(line.result)]
            else:
                lines.append(line.renamed(self._renames))
        calls = [self._body.lines[position] for position in spots]
        packing = (name for call in calls for name in call.uses if name in self._made)
        loose = [*(name for name in packing if self._made[name].opcode in ir_body.MOVES), *self._renames]
        lines = ir_body.without_dead(lines, loose)
        lines = ir_body.without_dead(lines, [call.result for call in calls if call.result])
        return tuple(holders.get(line, line) for line in lines)

    def _spot(self, boundary: Boundary) -> Spot:
        line = self._body.lines[boundary.position]
        groups = []
        for index, argument in enumerate(boundary.call.arguments):
            constraint = boundary.inputs[index]
            results = (
                self._results(line, int(constraint), len(boundary.outputs)) if constraint.isdecimal() else []
            )
            groups.append(self._group(argument, results, boundary.bank(index)))
        are_alike = len({(group.kind, group.bank, len(group.inputs)) for group in groups}) == 1
        if are_alike and len(groups[0].inputs) == 1 and not ir_body.is_vector(groups[0].kind):
            inputs, outputs = zip(*((group.inputs[0], group.outputs[0]) for group in groups), strict=True)
            groups = [replace(groups[0], inputs=inputs, outputs=outputs)]
        return Spot(tuple(groups), line.attachment("dbg"))

    def _results(self, call: Line, output: int, outputs: int) -> list[str]:
        """The names that one output goes by."""
        if outputs == 1 or not call.result:
            return [call.result] if call.result else []
        users = self._users[call.result]
        return [user.result for user in users if user.result and user.operands[-1].value == str(output)]

    def _group(self, argument: Operand, results: list[str], bank: str) -> Group:
        cast = self._made.get(argument.value)
        back = self._only_users(results, "bitcast")
        if (
            cast
            and cast.opcode == "bitcast"
            and back is not None
            and {u.kind for u in back} <= {cast.operands[0].kind}
        ):
            argument, results = cast.operands[0], [user.result for user in back if user.result]
        elements = self._packed(argument)
        extracts = self._only_users(results, "extractelement")
        picks = [user.operands[1].value for user in extracts or ()]
        if elements and extracts is not None and all(p.isdecimal() and int(p) < len(elements) for p in picks):
            outputs = tuple(next(self._names) for _ in elements)
            self._renames |= {
                str(user.result): outputs[int(p)] for user, p in zip(extracts, picks, strict=True)
            }
            return Group(ir_body.lanes(argument.kind)[1], elements, outputs, bank)
        output = next(self._names)
        self._renames |= dict.fromkeys(results, output)
        return Group(argument.kind, (argument.value,), (output,), bank)

    def _only_users(self, names: Sequence[str], opcode: str) -> list[Line] | None:
        users = [user for name in names for user in self._users[name]]
        return (
            users
            if all(user.opcode == opcode and user.operands[0].value in names for user in users)
            else None
        )

    def _packed(self, vector: Operand) -> tuple[str, ...]:
        """The scalars that a chain of `insertelement` fills every lane with, or none."""
        elements: dict[str, str] = {}
        value = vector.value
        while (line := self._made.get(value)) and line.opcode == "insertelement":
            base, element, index = line.operands
            if not index.value.isdecimal() or index.value in elements:
                break
            elements[index.value], value = element.value, base.value
        wanted = [str(index) for index in range(ir_body.lanes(vector.kind)[0])]
        return tuple(elements[index] for index in wanted) if elements.keys() >= set(wanted) else ()


def _open(
    body: Body, chosen: Callable[[Line], bool], registers: int, bank: str, names: Iterator[str]
) -> tuple[Line | Spot, ...]:
    lines = body.lines
    stores = ir_body.variable_stores(lines)
    stored = {line.uses[0] for line in stores}
    inside = [bool(line.opcode) and chosen(line) and line not in stores for line in lines]
    wanted = {
        name
        for line, is_in in zip(lines, inside, strict=True)
        if not is_in and not line.is_debug
        for name in line.uses
    }
    block_of = list(accumulate(bool(line.label) for line in lines))
    handed = [
        position
        for position, line in enumerate(lines)
        if inside[position]
        and line.result in wanted
        and (ir_body.bits(line.kind) or 0) % 16 == 0 < (ir_body.bits(line.kind) or 0)
    ]
    if not handed:
        return lines
    kinds = Counter(lines[position].kind for position in handed)
    kind = max(kinds, key=lambda kind: (ir_body.is_float(kind), kinds[kind]))
    # A variable is stored at once, before the next value is there to join it.
    is_single = ir_body.is_vector(kind) or any(lines[position].result in stored for position in handed)

    spots: dict[int, list[Spot]] = defaultdict(list)  # by the position that they follow
    since: dict[str, tuple[int, str]] = {}
    for block, run in groupby((p for p in handed if lines[p].kind == kind), block_of.__getitem__):
        positions = list(run)
        phis = (p for p, line in enumerate(lines) if block_of[p] == block and line.opcode == "phi")
        last_phi = max(phis, default=0)
        for members in _batches(positions, ir_body.bits(kind) or 1, 0 if is_single else registers):
            inputs = tuple(str(lines[position].result) for position in members)
            outputs = tuple(next(names) for _ in members)
            place = max(members[-1], last_phi)
            spots[place].append(
                Spot((Group(kind, inputs, outputs, bank),), lines[members[-1]].attachment("dbg"))
            )
            since |= {name: (place, output) for name, output in zip(inputs, outputs, strict=True)}

    items: list[Line | Spot] = []
    for position, line in enumerate(lines):
        # A use between a value and its group's boundary has to keep the value itself.
        renames = {
            name: since[name][1]
            for name in line.uses
            if name in since
            and (
                line.opcode == "phi"
                or position > since[name][0]
                or block_of[position] != block_of[since[name][0]]
            )
        }
        items += [
            line if inside[position] or line.is_debug else line.renamed(renames),
            *spots.get(position, ()),
        ]
    return tuple(items)


def _batches(positions: list[int], bits: int, registers: int) -> Iterator[list[int]]:
    """Runs of values that fill a register tuple exactly, and single values where none can be filled."""
    sizes = [n * _REGISTER_BITS // bits for n in _TUPLES if n <= registers and n * _REGISTER_BITS % bits == 0]
    start = 0
    while start < len(positions):
        size = max((size for size in sizes if size <= len(positions) - start), default=1)
        yield positions[start : start + size]
        start += size
