"""Machine code and its kernels, whether read from assembly, a listing or a code object."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import NamedTuple

from hotloop.amd.code.kernel import Kernel
from hotloop.amd.isa import opcodes, registers
from hotloop.amd.isa.instruction import Instruction, SourceLine
from hotloop.base.errors import HotloopError

LOAD_ADDRESS = 1 << 36  # where the emulator puts address 0 of a program
LARGEST_IMAGE = 1 << 30

_TARGET_ID = re.compile(r"(amd\w[\w.]*-\w*-amdhsa)-\w*-(gfx[\w-]+?)((?::\w+[+-])*)")
_SCRATCH_BASE = re.compile(r"s(\d+), s\1, s\d+")


class Function(NamedTuple):
    name: str
    instructions: tuple[Instruction, ...]
    targets: Mapping[int, int]  # from the address of each instruction that names a label, to the label's
    labels: Mapping[int, str]  # by address
    is_sized: bool  # its symbol says where it ends, and no code of its own lies past that

    @property
    def named(self) -> int:
        """The set of registers that its operands name."""
        words = " ".join([instruction.text for instruction in self.instructions]).split()
        return registers.within(" ".join(set(words)))

    def charged_lines(self) -> list[SourceLine | None]:
        """Spill code and copies often have no line of their own. They serve the instruction after them."""
        lines = [instruction.source for instruction in self.instructions]
        for index in reversed(range(len(lines) - 1)):
            lines[index] = lines[index] or lines[index + 1]
        return lines

    def scratch_descriptor(self) -> str:
        """The buffer resource for scratch, on targets that have no scratch instructions.

        A kernel's prologue adds the wave's offset to its first register. Other functions get it in s[0:3].
        """
        for instruction in self.instructions:
            match = _SCRATCH_BASE.fullmatch(instruction.text) if instruction.mnemonic == "s_add_u32" else None
            if match and int(match[1]) % 4 == 0:
                return f"s[{match[1]}:{int(match[1]) + 3}]"
            if instruction.mnemonic.startswith("buffer_"):
                break
        return "s[0:3]"


def may_end_function(last: Instruction) -> bool:
    """Besides a jump, a compiler ends a function with a trap, or with a call that does not return."""
    return not last.opcode.falls_through or last.opcode.flow is opcodes.Flow.CALL or last.mnemonic == "s_trap"


def without_filler(
    code: Iterable[Instruction], filler: Container[str], landings: Container[int]
) -> tuple[Instruction, ...]:
    """Drops what has one of the mnemonics in `filler`, and stands where no wave comes."""
    kept, is_reached = [], True
    for each in code:
        if is_reached or each.address in landings or each.mnemonic not in filler:
            kept.append(each)
            is_reached = each.opcode.falls_through
    return tuple(kept)


class Image(NamedTuple):
    """What a loader would make of a program."""

    load: Callable[[], bytes]  # gives its bytes, or raises the reason why it cannot be loaded
    value: Callable[[str, int], int]  # of an operand that may name symbols, in the instruction at an address
    pointers: Mapping[int, int | str] = MappingProxyType({})  # that it fills in; a name if undefined
    fixed: frozenset[int] = frozenset()  # the places of those that no code can change


@dataclass(frozen=True, eq=False)
class Program:
    cpu: str
    versioned_triple: bool  # spelled amdgpu9.42, as LLVM 24 does
    kernels: tuple[Kernel, ...]
    functions: Mapping[str, Function]  # empty for a code object that was not disassembled
    image: Image
    source_paths: Mapping[str, str] = field(default_factory=dict)  # by the name in a `SourceLine`
    estimated: tuple[str, ...] = ()  # the kernels' resources that the input does not state
    has_stand_ins: bool = False  # it computes with distances in its code, which assembly does not show
    xnack: bool | None = None  # whether memory instructions may be replayed; None if it runs either way

    def evaluate(self, expression: str) -> int:
        return self.image.value(expression, 0)

    @cached_property
    def code(self) -> dict[int, Instruction]:
        """By address, in order."""
        return dict(sorted({i.address: i for f in self.functions.values() for i in f.instructions}.items()))

    @cached_property
    def targets(self) -> dict[int, int]:
        return {at: to for function in self.functions.values() for at, to in function.targets.items()}

    @cached_property
    def unlisted(self) -> dict[str, Instruction]:
        """The first instruction of each mnemonic that the tables lack."""
        firsts = {
            i.mnemonic: i for f in reversed([*self.functions.values()]) for i in reversed(f.instructions)
        }
        return {name: each for name, each in sorted(firsts.items()) if each.name not in opcodes.OPCODES}

    @property
    def unreadable(self) -> Instruction | None:
        """The first thing among the code that is no instruction, such as a raw word."""
        found = (each for each in self.unlisted.values() if each.opcode is opcodes.UNKNOWN)
        return min(found, key=lambda each: each.address, default=None)


class Target(NamedTuple):
    triple: str
    cpu: str
    features: tuple[str, ...]  # as LLVM spells them: -xnack

    @property
    def is_versioned(self) -> bool:
        return self.triple.startswith("amdgpu")

    @property
    def xnack(self) -> bool | None:
        return next((each == "+xnack" for each in self.features if each[1:] == "xnack"), None)


def target(target_id: str) -> Target:
    """The parts of an id such as `amdgcn-amd-amdhsa--gfx942:xnack-`."""
    match = _TARGET_ID.fullmatch(target_id)
    if not match:
        raise HotloopError(f"is made for {target_id!r}, not for an AMD GPU under HSA")
    return Target(
        match[1], match[2], tuple(feature[-1] + feature[:-1] for feature in match[3].split(":")[1:])
    )
