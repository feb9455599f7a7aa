"""The one form of an instruction, whether it came from assembly, a listing or a code object."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from hotloop.amd.isa import matrix, opcodes, operands, registers
from hotloop.amd.isa.opcodes import VECTOR_UNITS, Counter, Opcode, Trait, Unit
from hotloop.amd.isa.registers import EXEC, M0, MODE

MOST_IN_FLIGHT = {Counter.VM: 63, Counter.LGKM: 15}  # so a wait for this count waits for nothing


class SourceLine(NamedTuple):
    file: str  # without its folder
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Effects(NamedTuple):
    """What follows from an instruction's text. Each set of registers is the bits of an integer."""

    operands: tuple[str, ...]
    modifiers: Mapping[str, str]  # such as offset:16 or glc
    named: tuple[int, ...]  # by each operand
    reads: int  # all that it depends on, with EXEC, MODE and the old value of a result that it partly keeps
    inputs: int  # those of them that it computes with
    masks: int  # the inputs that it takes as a flag for each lane
    writes: int
    traits: Trait
    roles: str  # of the first operands, as an `Opcode` has them


class Instruction(NamedTuple):
    """It holds only text and places, so it is cheap to make. The tables give the rest on first use."""

    mnemonic: str
    text: str = ""  # of its operands and modifiers
    address: int = 0  # in assembly, a stand-in that keeps the distances to labels right
    line: int | None = None  # in assembly
    source: SourceLine | None = None

    def __str__(self) -> str:
        return f"{self.mnemonic} {self.text}".strip()

    @property
    def place(self) -> str:
        return f"line {self.line}" if self.line else f"{self.address:#x}"

    @property
    def name(self) -> str:
        return opcodes.name_of(self.mnemonic)

    @property
    def opcode(self) -> Opcode:
        return opcodes.opcode(self.mnemonic)

    @property
    def effects(self) -> Effects:
        return _effects(self.mnemonic, self.text)

    @property
    def operands(self) -> tuple[str, ...]:
        return self.effects.operands

    @property
    def reads(self) -> int:
        return self.effects.reads

    @property
    def writes(self) -> int:
        return self.effects.writes

    @property
    def unit(self) -> Unit:
        return self.opcode.unit

    @property
    def counters(self) -> tuple[Counter, ...]:
        """Those that count it until it ends."""
        return self.opcode.counters

    @property
    def ends_in_order(self) -> bool:
        """Among its counter's operations. Scalar, flat and cache operations may end in any order."""
        opcode = self.opcode
        return opcode.unit in VECTOR_UNITS and len(opcode.counters) == 1 and Trait.OPAQUE not in opcode.traits

    @property
    def is_coherent(self) -> bool:
        """Whether a load passes a cache by, to see what other waves have stored."""
        return not self.effects.modifiers.keys().isdisjoint(("sc0", "sc1", "glc"))

    @property
    def hardware_register(self) -> str | None:
        """The one that it gets or sets. None if that is given by a number."""
        if self.name == "s_setvskip":
            return "HW_REG_MODE"
        name, *_ = operands.calls(self.text).get("hwreg", [""])
        return name if name.startswith("HW_REG_") else None

    def modifier(self, name: str) -> int:
        """One that is a plain number, or else 0."""
        return operands.integer(self.effects.modifiers.get(name, "")) or 0

    def passes(self, cpu: str) -> int:
        """Of a matrix instruction. Those of f64 take twice as many on gfx950, and so do 8-bit factors."""
        shape = matrix.SHAPES[self.name]
        has_bytes = not shape.formats and min(self.modifier("cbsz"), self.modifier("blgp")) < 2
        is_slow = shape.result == "f64" and shape.size == 16 and cpu == "gfx950"
        return 2 * shape.passes if has_bytes or is_slow else shape.passes

    def waits(self, evaluate: Callable[[str], int]) -> dict[Counter, int]:
        """The counts that an `s_waitcnt` waits for. `evaluate` gives the value of an expression."""
        if self.unit is not Unit.WAIT:
            return {}
        if named := {name.removesuffix("_sat"): given for name, given in operands.calls(self.text).items()}:
            counts = {counter: evaluate(named[counter][0]) for counter in Counter if counter in named}
        else:
            packed = evaluate(self.text)
            counts = {Counter.VM: packed & 15 | packed >> 10 & 0x30, Counter.LGKM: packed >> 8 & 15}
        return {counter: count for counter, count in counts.items() if count < MOST_IN_FLIGHT[counter]}


@lru_cache(maxsize=50_000)
def _effects(mnemonic: str, text: str) -> Effects:
    opcode, (listed, modifiers) = opcodes.opcode(mnemonic), operands.split(text)
    values = [*listed]
    if len(values) == len(opcode.roles) - 1 and (place := opcode.roles.lower().find("m")) >= 0:
        values.insert(place, "vcc")
    roles, traits = _as_modified(opcode, mnemonic, len(values), modifiers)
    named = tuple(map(_named, values))
    by_role = dict.fromkeys("rwxkMm", 0)
    for role, bits in zip(roles.ljust(len(named), "r"), named, strict=False):
        by_role[role] |= bits
    inputs = opcode.reads | by_role["r"] | by_role["x"] | by_role["m"]
    writes = opcode.writes | by_role["w"] | by_role["x"] | by_role["k"] | by_role["M"]
    if Trait.TO_LDS in traits:
        inputs |= M0.bits
    if "cmpswap" in mnemonic and roles == "x":  # the value to compare with stays in the upper half
        writes &= writes >> writes.bit_count() // 2
    reads = inputs | by_role["k"] | (EXEC.bits | MODE.bits if opcode.unit in VECTOR_UNITS else 0)
    return Effects(tuple(values), modifiers, named, reads, inputs, by_role["m"], writes, traits, roles)


_named = lru_cache(maxsize=10_000)(registers.within)


def _as_modified(
    opcode: Opcode, mnemonic: str, count: int, modifiers: Mapping[str, str]
) -> tuple[str, Trait]:
    """The roles and traits of an instruction with `count` operands."""
    roles, traits = opcode.roles, opcode.traits
    if opcode.unit is not Unit.VALU:
        if "lds" in modifiers and Trait.LOADS in traits:
            return "", traits | Trait.TO_LDS
        has_choice = Trait.ATOMIC in traits and opcode.unit is not Unit.LDS and mnemonic[0] != "i"
        return "" if has_choice and modifiers.keys().isdisjoint(("glc", "sc0")) else roles, traits
    if not modifiers:
        return roles, traits
    result, selects = roles[:1], operands.items(modifiers.get("op_sel", ""))
    if not modifiers.keys().isdisjoint(operands.DPP_CONTROLS):
        traits |= Trait.DPP
        masks = (operands.integer(modifiers.get(name, "15")) for name in ("row_mask", "bank_mask"))
        if result == "w" and not ("bound_ctrl" in modifiers and all(mask == 15 for mask in masks)):
            result = "k"
    elif modifiers.get("dst_sel", "DWORD") != "DWORD":
        keeps = modifiers.get("dst_unused", "UNUSED_PRESERVE") == "UNUSED_PRESERVE"
        result, traits = "x" if keeps else result, traits | Trait.PARTIAL_WRITE
    elif {*selects[2 if "pk_fp4" in mnemonic or "_sr_" in mnemonic else count - 1 :]} - {"0", ""}:
        # After a bit for each source, op_sel chooses the part of the result.
        result, traits = "x", traits | Trait.PARTIAL_WRITE
    return result + roles[1:], traits
