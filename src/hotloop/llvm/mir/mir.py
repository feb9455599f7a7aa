"""LLVM's machine IR, as `-stop-before` prints it. Whatever is not edited prints back byte for byte."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import pairwise, takewhile
from typing import NamedTuple

from hotloop.base.errors import HotloopError
from hotloop.llvm.mir import machine_opcodes as opcodes

_VIRTUAL = re.compile(r"((?:[a-z-]+ )*)%(\d+)(?:\.(\w+))?(?::\w+)?(\(tied-def \d+\))?(?:\([^()]+\))?")
_UNREAD_REGISTER = re.compile(r"(?:[a-z-]+ )*%\d")
_PHYSICAL = re.compile(r"(?:[a-z-]+ )*(\$\w+)(?:\(tied-def \d+\))?")
_ORDERED = re.compile(r"\b(volatile|store|unordered|monotonic|acquire|release|acq_rel|seq_cst)\b")
_REGISTER_ENTRY = re.compile(r"  - \{ id: (\d+), class: (\w+)[^}]*\}")
_BLOCK = re.compile(r"  bb\.(\d+)\b")
_BLOCK_REFERENCE = re.compile(r"%bb\.(\d+)(?:[\w.]*\((0x[\da-f]+|\d+)\))?")
_INLINE_CLASS = re.compile(r"%(\d+)(?:\.\w+)?:(\w+)")
_DEFS = re.compile(r"((?:(?:[a-z-]+ )*[%$][^\s,]+(?:, )?)+) = ")
_OPCODE = re.compile(r"((?:[a-z][a-z-]* )*)([A-Z]\w*) ?")
_OPERAND = re.compile(r'(?:"[^"]*"|/\*.*?\*/|\((?:[^()]|\([^()]*\))*\)|<[^<>]*>|[^,])+')
_MEMORY = re.compile(r'((?:"[^"]*"|[^"])*?)( :: .*)')
_VECTOR_CLASS = re.compile(r"(vgpr|vreg|agpr|areg|av)_(\d{1,4})(?:_align2)?")
_CLASS_BITS = re.compile(r"_(\d+)")
_SUBREGISTER = re.compile(r"sub\d\d?(?:_sub\d\d?)*")
_MMRA = re.compile(r", mmra !\d+")
_BANKS = {"vgpr": "vgpr", "vreg": "vgpr", "agpr": "agpr", "areg": "agpr", "av": "either"}


@dataclass(frozen=True, slots=True)
class VectorClass:
    """A class of vector registers."""

    bank: str  # vgpr, agpr or either
    width: int  # in 32-bit registers

    def __str__(self) -> str:
        # Every target with a unified register file wants tuples to start at an even register.
        single, wide = {"vgpr": ("vgpr", "vreg"), "agpr": ("agpr", "areg"), "either": ("av", "av")}[self.bank]
        return f"{single}_32" if self.width == 1 else f"{wide}_{32 * self.width}_align2"


@cache
def vector_class(name: str) -> VectorClass | None:
    """What a class name means, or None for scalar, 16-bit and restricted classes."""
    match = _VECTOR_CLASS.fullmatch(name)
    if not match or int(match[2]) % 32:
        return None
    return VectorClass(_BANKS[match[1]], int(match[2]) // 32)


@cache
def subregister_parts(subregister: str, width: int) -> range | None:
    """The 32-bit parts of a register that a subregister index names, or None if it names half of one."""
    if not subregister:
        return range(width)
    if not _SUBREGISTER.fullmatch(subregister):
        return None
    indices = subregister.replace("sub", "").split("_")
    return range(int(indices[0]), int(indices[-1]) + 1)


@cache
def physical_register(operand: str) -> str | None:
    """The name of the physical register that an operand is."""
    match = _PHYSICAL.fullmatch(operand)
    return match[1] if match and match[1] != "$noreg" else None


@cache
def _class_width(name: str) -> int:
    bits = _CLASS_BITS.search(name)
    return min(max(1, int(bits[1]) // 32), 32) if bits else 1


class Register(NamedTuple):
    """A virtual register operand. Every other operand is kept as its text."""

    number: int
    subregister: str = ""
    flags: tuple[str, ...] = ()
    tie: str = ""

    def __str__(self) -> str:
        name = f"%{self.number}.{self.subregister}" if self.subregister else f"%{self.number}"
        return " ".join((*self.flags, name + self.tie))

    @property
    def is_undef(self) -> bool:
        return "undef" in self.flags

    @property
    def is_implicit(self) -> bool:
        return "implicit" in self.flags or "implicit-def" in self.flags


Operand = Register | str


class Instruction:
    """Never changed once made. The explicit definitions are the first operands, as LLVM numbers them."""

    def __init__(
        self,
        opcode: str,
        operands: Sequence[Operand],
        num_defs: int,
        flags: str = "",
        memory: str = "",
        line: str = "",
    ) -> None:
        self.opcode = opcode
        self.operands = tuple(operands)
        self.num_defs = num_defs
        self.flags = flags
        self.memory = memory
        self._line = line
        self.bundled = line.startswith("     ") or line.endswith(("{", "}"))
        self.is_debug = opcode.startswith("DBG_")
        # The virtual registers: with their positions, and split into definitions and uses.
        self.registers = [(i, operand) for i, operand in enumerate(operands) if isinstance(operand, Register)]
        self.defs = [operand for i, operand in self.registers if self.is_def(i)]
        self.uses = [operand for i, operand in self.registers if not self.is_def(i)]
        self.numbers = {operand.number for _, operand in self.registers}

    def __str__(self) -> str:
        if not self._line:
            defs = ", ".join(map(str, self.operands[: self.num_defs]))
            rest = ", ".join(map(str, self.operands[self.num_defs :]))
            self._line = (
                f"    {defs}{' = ' if defs else ''}{self.flags}{self.opcode} {rest}".rstrip() + self.memory
            )
        return self._line

    @property
    def brief(self) -> str:
        """For a reader: without implicit operands, register classes, memory operands and location."""
        if self.opcode.startswith("INLINEASM"):
            return f"{self.opcode} {str(self.operands[0]).partition(' [')[0]}"
        shown = [o for o in self.without_location if not str(o).startswith("implicit")]
        return str(Instruction(self.opcode, shown, self.num_defs)).strip()

    def with_operands(self, operands: Sequence[Operand], opcode: str = "") -> Instruction:
        return Instruction(opcode or self.opcode, operands, self.num_defs, self.flags, self.memory)

    def copy(self, destination: Register, source: Register, *implicit: Register) -> Instruction:
        """A COPY that belongs to the same source line as this instruction."""
        return Instruction(
            "COPY", (destination, source, *implicit, *self.operands[len(self.without_location) :]), 1
        )

    def is_def(self, position: int) -> bool:
        if position < self.num_defs:
            return True
        operand = self.operands[position]
        flags = operand.split() if isinstance(operand, str) else operand.flags
        return "def" in flags or "implicit-def" in flags

    @cached_property
    def physical_registers(self) -> dict[int, str]:
        """By position."""
        names = (
            (i, physical_register(text)) for i, text in enumerate(self.operands) if isinstance(text, str)
        )
        return {position: name for position, name in names if name}

    @cached_property
    def physical_defs(self) -> list[str]:
        return [name for position, name in self.physical_registers.items() if self.is_def(position)]

    @cached_property
    def writes_exec(self) -> bool:
        return "$exec" in str(self) and any(name.startswith("$exec") for name in self.physical_defs)

    @cached_property
    def is_plain_load(self) -> bool:
        """Whether this is a load that is neither volatile nor atomic."""
        return opcodes.is_plain_load(self.opcode) and bool(self.memory) and not _ORDERED.search(self.memory)

    @property
    def is_opaque_asm(self) -> bool:
        """Whether this is inline assembly with instructions in it, whose hazards LLVM cannot see."""
        return self.opcode.startswith("INLINEASM") and self.operands[0] != '&""'

    @property
    def debug_location(self) -> str | None:
        """The metadata node that gives the source line: `!12`, or an inline `!DILocation(...)`."""
        last = self.operands[-1] if self.operands else ""
        if isinstance(last, str) and last.startswith("debug-location "):
            return last.removeprefix("debug-location ")
        return None

    @property
    def without_location(self) -> tuple[Operand, ...]:
        return self.operands[:-1] if self.debug_location else self.operands


@dataclass(frozen=True, slots=True)
class Block:
    number: int
    successors: tuple[int, ...]
    header: tuple[str, ...]  # the label, successor and live-in lines
    instructions: tuple[Instruction, ...]
    footer: tuple[str, ...]

    @property
    def probabilities(self) -> list[float]:
        """Of going to each successor."""
        weights = [int(weight or "1", 0) for _, weight in _BLOCK_REFERENCE.findall("".join(self.header))]
        if len(weights) != len(self.successors) or not any(weights):
            weights = [1] * len(self.successors)
        return [weight / sum(weights) for weight in weights]


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    classes: Mapping[int, str]
    blocks: tuple[Block, ...]
    entries: Mapping[int, str]  # each register's line in the register table
    properties: tuple[str, str, str]  # the other YAML: before that table, between it and the body, and after

    def instructions(self) -> Iterator[Instruction]:
        return (instruction for block in self.blocks for instruction in block.instructions)

    @property
    def is_ready_for_scheduler(self) -> bool:
        """Whether it is out of SSA form and coalesced, and register allocation has not begun."""
        code = list(self.instructions())
        # Coalescing computes live intervals, which clears the kill flags that most uses have until then.
        kills = sum("killed" in use.flags for instruction in code for use in instruction.uses)
        early_or_late = any(i.opcode in ("PHI", "REG_SEQUENCE") or "renamable " in str(i) for i in code)
        return not early_or_late and kills <= len(code) // 4

    def predecessors(self) -> dict[int, list[int]]:
        found: dict[int, list[int]] = defaultdict(list)
        for block in self.blocks:
            for successor in block.successors:
                found[successor].append(block.number)
        return found

    def vector_class(self, register: int) -> VectorClass | None:
        return vector_class(self.classes[register])

    def registers_in(self, bank: str) -> set[int]:
        kinds = ((number, vector_class(name)) for number, name in self.classes.items())
        return {number for number, kind in kinds if kind and kind.bank == bank}

    def width(self, register: int) -> int:
        """In 32-bit parts, for a register of any class."""
        return _class_width(self.classes[register])

    def is_scalar(self, register: int) -> bool:
        return self.classes[register].startswith(("sreg", "sgpr", "ccr_sgpr"))

    def with_classes(self, classes: Mapping[int, str]) -> Function:
        """This function with registers added or reclassed."""
        entries = dict(self.entries)
        for number, name in classes.items():
            if number in entries:
                entries[number] = entries[number].replace(
                    f"class: {self.classes[number]}", f"class: {name}", 1
                )
            else:
                entries[number] = f"  - {{ id: {number}, class: {name} }}"
        return replace(self, classes={**self.classes, **classes}, entries=entries)

    def rewritten(
        self, registers: Set[int], rewrite: Callable[[Instruction], Iterable[Instruction]]
    ) -> Function:
        """This function with `rewrite` applied to each instruction that names one of `registers`."""
        blocks = []
        for block in self.blocks:
            instructions: list[Instruction] = []
            for instruction in block.instructions:
                instructions += (
                    [instruction] if instruction.numbers.isdisjoint(registers) else rewrite(instruction)
                )
            blocks.append(replace(block, instructions=tuple(instructions)))
        return replace(self, blocks=tuple(blocks))

    def __str__(self) -> str:
        before, between, after = self.properties
        lines = ["---", before, *self.entries.values(), between]
        for block in self.blocks:
            lines += (*block.header, *map(str, block.instructions), *block.footer)
        return "\n".join((*lines, after))


@dataclass(frozen=True, slots=True)
class Module:
    ir: str  # the first YAML document, which holds the LLVM IR
    functions: tuple[Function, ...]

    def __str__(self) -> str:
        return "\n".join((self.ir, *map(str, self.functions)))

    def with_functions(self, edited: Mapping[str, Function]) -> Module:
        return replace(self, functions=tuple(edited.get(f.name, f) for f in self.functions))


def parse(text: str) -> Module:
    ir, *documents = text.split("\n---\n")
    if not documents:
        raise HotloopError("holds no machine function")
    return Module(ir, tuple(_function(document.split("\n")) for document in documents))


def as_llvm_prints_it(text: str) -> str:
    """A user's MIR file without leading comments, or the scheduling graph that Triton's dump appends."""
    text = text.partition("\n---\n========== SCHEDULING DAG")[0]
    start = re.search(r"^---( \|)?$", text, re.MULTILINE)
    if not start:
        raise HotloopError("holds no machine function")
    return ("" if start[1] else "--- |\n...\n") + text[start.start() :].rstrip() + "\n"


def embedded_ir(module: Module) -> str:
    """As a file of its own would have it."""
    return module.ir.removeprefix("--- |").removesuffix("\n...").replace("\n  ", "\n")


def function_from_body(name: str, lines: list[str]) -> Function:
    """A function that can be read but not printed, from blocks whose registers carry their classes."""
    classes = {int(number): kind for number, kind in _INLINE_CLASS.findall("\n".join(lines))}
    return _checked(Function(name, classes, _blocks(lines), {}, ("", "", "")))


def without_memory_model_hints(text: str) -> str:
    """Drop `mmra` operands, which LLVM 22 prints and cannot read. A fence without one only orders more."""
    return _MMRA.sub("", text)


def with_dynamic_lds(text: str, kernel: str) -> str:
    """Mark a kernel as using dynamic LDS, which MIR does not record. LLVM looks for this variable."""
    name = json.dumps(f"llvm.amdgcn.{kernel}.dynlds", ensure_ascii=False)
    if name.strip('"') in text:
        return text
    return text.replace("\n...\n", f"\n  @{name} = external addrspace(3) global [0 x i8]\n...\n", 1)


def _function(lines: list[str]) -> Function:
    start = next((row for row, line in enumerate(lines) if line.startswith("  bb.")), None)
    if not start or not lines[0].startswith("name:") or "..." not in lines[start:]:
        raise HotloopError("a machine function is cut short", fix="Write the whole file again.")
    end = lines.index("...", start)
    name = lines[0].removeprefix("name:").strip()
    if name.startswith("'"):
        name = name[1:-1].replace("''", "'")
    table = next((row + 1 for row, line in enumerate(lines) if line.startswith("registers:")), None)
    if not table:  # written by hand
        classes = function_from_body(name, lines[start:end]).classes
        rows = [f"  - {{ id: {number}, class: {kind} }}" for number, kind in classes.items()]
        return _function([lines[0], "registers:", *rows, *lines[1:]])
    rows = list(takewhile(lambda line: line.startswith(" "), lines[table:]))
    entries = list(_REGISTER_ENTRY.finditer("\n".join(rows)))
    before, between, after = map("\n".join, (lines[:table], lines[table + len(rows) : start], lines[end:]))
    return _checked(
        Function(
            name,
            {int(entry[1]): entry[2] for entry in entries},
            _blocks(lines[start:end]),
            {int(entry[1]): entry[0] for entry in entries},
            (before, between, after),
        )
    )


def _checked(function: Function) -> Function:
    named = set().union(*(instruction.numbers for instruction in function.instructions()))
    if unknown := named - function.classes.keys():
        raise HotloopError(f"%{min(unknown)} in {function.name} has no register class")
    reached = {number for block in function.blocks for number in block.successors}
    if missing := reached - {block.number for block in function.blocks}:
        raise HotloopError(f"{function.name} branches to bb.{min(missing)}, which it lacks")
    if len({block.number for block in function.blocks}) < len(function.blocks):
        raise HotloopError(f"{function.name} has two blocks with one number")
    if not function.blocks:
        raise HotloopError(f"{function.name} has no blocks")
    return function


def _blocks(lines: list[str]) -> tuple[Block, ...]:
    starts = [row for row, line in enumerate(lines) if line.startswith("  bb.")]
    blocks = [_block(lines[start:stop]) for start, stop in pairwise([*starts, len(lines)])]
    return tuple(map(_with_implied_successors, blocks, [*blocks[1:], None]))


def _with_implied_successors(block: Block, following: Block | None) -> Block:
    """`-simplify-mir`, and people, leave out the successors that the branches show."""
    if any(line.startswith("    succ") for line in block.header):
        return block
    targets = [int(to) for i in block.instructions for to, _ in _BLOCK_REFERENCE.findall(str(i))]
    if following and not any(opcodes.ends_control_flow(i.opcode) for i in block.instructions[-1:]):
        targets.append(following.number)
    return replace(block, successors=tuple(dict.fromkeys(targets)))


def _block(lines: list[str]) -> Block:
    label = _BLOCK.match(lines[0])
    if not label:
        raise HotloopError(f"not a block label: {lines[0].strip()}")
    start, stop = 1, len(lines)
    while start < stop and (not lines[start].strip() or lines[start].startswith(("    succ", "    liveins"))):
        start += 1
    while stop > start and not lines[stop - 1].strip():
        stop -= 1
    successors = [int(number) for line in lines[1:start] for number, _ in _BLOCK_REFERENCE.findall(line)]
    instructions = tuple(_instruction(line) for line in lines[start:stop])
    return Block(int(label[1]), tuple(successors), tuple(lines[:start]), instructions, tuple(lines[stop:]))


@lru_cache(maxsize=50_000)  # an edited function has most of its lines in common with the original
def _instruction(line: str) -> Instruction:
    body = line.strip()
    body = "BUNDLE" if body == "}" else body.removesuffix(" {")
    memory = ""
    if " :: " in body and (split := _MEMORY.fullmatch(body)):
        body, memory = split.groups()
    defs = _DEFS.match(body)
    head = _OPCODE.match(body, defs.end() if defs else 0)
    if not head:
        raise HotloopError(f"not a machine instruction: {body}")
    defined = defs[1].split(", ") if defs else []
    rest = body[head.end() :]
    used = _OPERAND.findall(rest) if any(mark in rest for mark in '"(<') else rest.split(",") if rest else []
    operands = [_operand(text.strip()) if "%" in text else text.strip() for text in (*defined, *used)]
    return Instruction(head[2], operands, len(defined), head[1], memory, line)


def _operand(text: str) -> Operand:
    match = _VIRTUAL.fullmatch(text)
    if not match:
        if _UNREAD_REGISTER.match(text):
            raise HotloopError(f"a register operand in an unknown form: {text}")
        return text
    return Register(int(match[2]), match[3] or "", tuple(match[1].split()), match[4] or "")
