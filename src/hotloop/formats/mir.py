"""LLVM's machine IR, as `-stop-before` prints it. Whatever is not edited prints back byte for byte."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache

from hotloop.errors import HotloopError
from hotloop.targets import machine_opcodes as opcodes

_VIRTUAL = re.compile(r"((?:[a-z-]+ )*)%(\d+)(?:\.(\w+))?(?::\w+)?(\(tied-def \d+\))?(?:\([^()]+\))?")
_UNREAD_REGISTER = re.compile(r"(?:[a-z-]+ )*%\d")
_PHYSICAL = re.compile(r"(?:[a-z-]+ )*(\$\w+)(?:\(tied-def \d+\))?")
_ORDERED = re.compile(r"\b(volatile|store|unordered|monotonic|acquire|release|acq_rel|seq_cst)\b")
_REGISTER_ENTRY = re.compile(r"  - \{ id: (\d+), class: (\w+)")
_BLOCK = re.compile(r"  bb\.(\d+)\b")
_BLOCK_REFERENCE = re.compile(r"%bb\.(\d+)")
_DEFS = re.compile(r"((?:(?:[a-z-]+ )*[%$][^\s,]+(?:, )?)+) = ")
_OPCODE = re.compile(r"((?:[a-z][a-z-]* )*)([A-Z]\w*) ?")
_OPERAND = re.compile(r'(?:"[^"]*"|/\*.*?\*/|\((?:[^()]|\([^()]*\))*\)|<[^<>]*>|[^,])+')
_MEMORY = re.compile(r'((?:"[^"]*"|[^"])*?)( :: .*)')
_VECTOR_CLASS = re.compile(r"(vgpr|vreg|agpr|areg|av)_(\d+)(?:_align2)?")
_CLASS_BITS = re.compile(r"_(\d+)")
_SUBREGISTER = re.compile(r"sub\d+(?:_sub\d+)*")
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
    return max(1, int(bits[1]) // 32) if bits else 1


@dataclass(frozen=True, slots=True)
class Register:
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


@dataclass(frozen=True, slots=True)
class Instruction:
    opcode: str
    operands: tuple[Operand, ...]  # the explicit definitions first, as LLVM numbers them
    num_defs: int
    flags: str = ""
    memory: str = ""
    bundled: bool = False
    # The line as it was read. `replace` drops it, so an edited instruction is printed from its parts.
    text: str | None = field(default=None, init=False, compare=False)

    def __str__(self) -> str:
        if self.text is not None:
            return self.text
        defs = ", ".join(map(str, self.operands[: self.num_defs]))
        rest = ", ".join(map(str, self.operands[self.num_defs :]))
        return f"    {defs}{' = ' if defs else ''}{self.flags}{self.opcode} {rest}".rstrip() + self.memory

    def registers(self) -> Iterator[tuple[int, Register]]:
        """The virtual register operands, with their positions."""
        return ((i, operand) for i, operand in enumerate(self.operands) if isinstance(operand, Register))

    def is_def(self, position: int) -> bool:
        operand = self.operands[position]
        flags = operand.flags if isinstance(operand, Register) else operand.split()
        return position < self.num_defs or "def" in flags or "implicit-def" in flags

    @property
    def is_debug(self) -> bool:
        return self.opcode.startswith("DBG_")

    def physical_registers(self, *, written: bool = False) -> set[str]:
        """The physical registers that this names, or only those that it writes."""
        return {
            name
            for position, operand in enumerate(self.operands)
            if isinstance(operand, str) and (name := physical_register(operand))
            if not written or self.is_def(position)
        }

    @property
    def writes_exec(self) -> bool:
        return any(name.startswith("$exec") for name in self.physical_registers(written=True))

    @property
    def is_plain_load(self) -> bool:
        """Whether this is a load that is neither volatile nor atomic."""
        return opcodes.is_plain_load(self.opcode) and bool(self.memory) and not _ORDERED.search(self.memory)

    @property
    def debug_location(self) -> str | None:
        """The metadata node that gives the source line: `!12`, or an inline `!DILocation(...)`."""
        last = self.operands[-1] if self.operands else ""
        if isinstance(last, str) and last.startswith("debug-location "):
            return last.removeprefix("debug-location ")
        return None

    def without_location(self) -> tuple[Operand, ...]:
        return self.operands[:-1] if self.debug_location else self.operands

    def copy(self, destination: Register, source: Register) -> Instruction:
        """A COPY that belongs to the same source line as this instruction."""
        location = self.operands[-1:] if self.debug_location else ()
        return Instruction("COPY", (destination, source, *location), 1)


@dataclass(frozen=True, slots=True)
class Block:
    number: int
    successors: tuple[int, ...]
    header: tuple[str, ...]  # the label, successor and live-in lines
    instructions: tuple[Instruction, ...]
    footer: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    classes: Mapping[int, str]
    blocks: tuple[Block, ...]
    preamble: tuple[str, ...]  # the YAML before the body, with the register table as it was read
    closing: tuple[str, ...]

    def instructions(self) -> Iterator[Instruction]:
        return (instruction for block in self.blocks for instruction in block.instructions)

    def vector_class(self, register: int) -> VectorClass | None:
        return vector_class(self.classes[register])

    def width(self, register: int) -> int:
        """In 32-bit parts, for a register of any class."""
        return _class_width(self.classes[register])

    def is_scalar(self, register: int) -> bool:
        return self.classes[register].startswith(("sreg", "sgpr", "ccr_sgpr"))

    def properties(self) -> tuple[str, ...]:
        """Everything that is declared about the function, but for its virtual registers."""
        return tuple(line for line in self.preamble if not _REGISTER_ENTRY.match(line))

    def with_classes(self, classes: Mapping[int, str]) -> Function:
        """This function with registers added or reclassed."""
        return replace(self, classes={**self.classes, **classes})

    def rewritten(self, rewrite: Callable[[Instruction], Iterable[Instruction]]) -> Function:
        """This function with each instruction replaced by what `rewrite` gives for it."""
        blocks = tuple(
            replace(block, instructions=tuple(new for old in block.instructions for new in rewrite(old)))
            for block in self.blocks
        )
        return replace(self, blocks=blocks)

    def lines(self) -> Iterator[str]:
        unlisted = dict(self.classes)
        for row, line in enumerate(self.preamble):
            if not (entry := _REGISTER_ENTRY.match(line)):
                if line.startswith("liveins:") and self.preamble[row - 1].startswith(" "):
                    yield from (f"  - {{ id: {number}, class: {name} }}" for number, name in unlisted.items())
                yield line
            elif (name := unlisted.pop(int(entry[1]))) == entry[2]:
                yield line
            else:
                yield f"  - {{ id: {entry[1]}, class: {name}{line[entry.end() :]}"
        for block in self.blocks:
            yield from block.header
            yield from map(str, block.instructions)
            yield from block.footer
        yield from self.closing


@dataclass(frozen=True, slots=True)
class Module:
    ir: str  # the first YAML document, which holds the LLVM IR
    functions: tuple[Function, ...]

    def __str__(self) -> str:
        return "\n".join((self.ir, *(line for function in self.functions for line in function.lines())))


def parse(text: str) -> Module:
    ir, *documents = text.split("\n---\n")
    if not documents:
        raise HotloopError("holds no machine function")
    return Module(ir, tuple(_function(["---", *document.split("\n")]) for document in documents))


def without_memory_model_hints(text: str) -> str:
    """Drop `mmra` operands, which LLVM 22 prints and cannot read. A fence without one only orders more."""
    return _MMRA.sub("", text)


def _function(lines: list[str]) -> Function:
    starts = [row for row, line in enumerate(lines) if line.startswith("  bb.")]
    if not starts or not lines[1].startswith("name:") or "..." not in lines:
        raise HotloopError("a machine function is cut short")
    end = lines.index("...")
    preamble = lines[: starts[0]]
    name = lines[1].removeprefix("name:").strip()
    if name.startswith("'"):
        name = name[1:-1].replace("''", "'")
    classes = {int(match[1]): match[2] for line in preamble if (match := _REGISTER_ENTRY.match(line))}
    blocks = tuple(_block(lines[start:stop]) for start, stop in zip(starts, [*starts[1:], end], strict=True))
    return Function(name, classes, blocks, tuple(preamble), tuple(lines[end:]))


def _block(lines: list[str]) -> Block:
    label = _BLOCK.match(lines[0])
    if not label:
        raise HotloopError(f"not a block label: {lines[0].strip()}")
    start, stop = 1, len(lines)
    while start < stop and (not lines[start].strip() or lines[start].startswith(("    succ", "    liveins"))):
        start += 1
    while stop > start and not lines[stop - 1].strip():
        stop -= 1
    successors = [int(number) for line in lines[1:start] for number in _BLOCK_REFERENCE.findall(line)]
    instructions = tuple(_instruction(line) for line in lines[start:stop])
    return Block(int(label[1]), tuple(successors), tuple(lines[:start]), instructions, tuple(lines[stop:]))


def _instruction(line: str) -> Instruction:
    body = line.strip()
    bundled = line.startswith("     ") or body.endswith("{") or body == "}"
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
    operands = tuple(_operand(text.strip()) for text in (*defined, *used))
    instruction = Instruction(head[2], operands, len(defined), head[1], memory, bundled)
    object.__setattr__(instruction, "text", line)
    return instruction


def _operand(text: str) -> Operand:
    match = _VIRTUAL.fullmatch(text) if "%" in text else None
    if not match:
        if _UNREAD_REGISTER.match(text):
            raise HotloopError(f"a register operand in an unknown form: {text}")
        return text
    return Register(int(match[2]), match[3] or "", tuple(match[1].split()), match[4] or "")
