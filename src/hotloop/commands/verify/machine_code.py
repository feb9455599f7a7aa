"""What one function's instructions use and call, found by following the values of its SGPRs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from hotloop.amd.code.code_object import CodeObject
from hotloop.amd.code.listing import signed
from hotloop.amd.code.program import Instruction
from hotloop.amd.isa import mnemonics, operands

_STACK_POINTER, _RETURN_ADDRESS, _IS_KERNEL = ("s", 32), ("s", 30), ("kernel",)
_ADDS = ("s_add_u32", "s_add_i32", "s_add_co_u32", "s_add_co_i32")
_NO_RESULT = ("s_cmp", "s_bitcmp", "s_cbranch", "s_setpc", "s_store", "s_wait", "s_setreg")


class _Value(NamedTuple):
    base: str  # number, stack (its pointer on entry), code, slot (what the loader puts there) or return
    offset: int


_State = dict[tuple[object, ...], _Value]  # by ("s", n), or ("v", n, lane) for a spilt SGPR


class Call(NamedTuple):
    target: int | str | None  # an address, an undefined symbol, or None through a pointer
    depth: int | None  # of the stack, in bytes for each lane; None if it varies


@dataclass(slots=True)
class Usage:
    """The least that it needs. Accesses at computed addresses count only with their constant part."""

    registers: dict[str, int] = field(default_factory=lambda: dict.fromkeys("vas", 0))
    uses_vcc: bool = False
    stack_bytes: int = 0
    lds: set[tuple[int, int]] = field(default_factory=set)  # the offset and end of each access
    traps_first: bool = False  # it traps before its first LDS access, and before any branch
    stack_varies: bool = False
    calls: dict[int, Call] = field(default_factory=dict)  # by the address of the instruction
    addresses: set[int] = field(default_factory=set)  # that it forms
    escaping: set[int] = field(default_factory=set)  # of those, the ones that it copies to a VGPR
    unreadable: int | None = None  # an address that it reaches, where there is no known instruction


class Code:
    def __init__(self, image: CodeObject, instructions: Mapping[int, Instruction], stack_unit: int) -> None:
        """The stack pointer counts `stack_unit` for each byte of a lane."""
        self._image = image
        self._instructions = instructions
        self._following = dict(pairwise(instructions))
        self._ends = {start + size for start, (_, size) in image.functions.items() if size}
        self._unit = stack_unit

    def usage(self, entry: int, *, is_kernel: bool) -> Usage:
        start: _State = {_IS_KERNEL: _Value("number", 1)}
        if not is_kernel:
            start = {_STACK_POINTER: _Value("stack", 0), _RETURN_ADDRESS: _Value("return", 0)}
        states = {entry: start}
        pending = [entry]
        while pending:
            state = dict(states[address := pending.pop()])
            for target in self._block(address, state, Usage()):
                known = states.get(target, state)
                merged = {place: value for place, value in known.items() if state.get(place) == value}
                if target not in states or len(merged) < len(known):
                    states[target] = merged
                    pending.append(target)
        usage = Usage()
        for address, state in states.items():
            self._block(address, state, usage, is_first=address == entry and not is_kernel)
        return usage

    def _block(self, address: int, state: _State, usage: Usage, *, is_first: bool = False) -> list[int]:
        """Run to the next branch, and give the places that it may go on at."""
        while (instruction := self._instructions.get(address)) and not instruction.mnemonic.startswith(
            (".", "<")
        ):
            mnemonic, text, _ = instruction
            following = self._following.get(address, address + 4)
            values, modifiers = operands.split(text)
            for bank, first, size in operands.registers(text):
                usage.registers[bank] = max(usage.registers[bank], first + size)
            usage.uses_vcc |= "vcc" in text or "vcc" in mnemonic
            if mnemonics.is_branch(mnemonic):
                target = address + 4 + 4 * signed(operands.integer(values[-1]) or 0, 16)
                return [target, *[following] * mnemonics.falls_through(mnemonic)]
            if mnemonic.startswith(("s_endpgm", "s_code_end")):
                return []
            if mnemonic.startswith(("s_swappc", "s_setpc")):
                if (jump := self._call(address, mnemonic, values[-1], state, usage)) is not None:
                    return jump
            elif mnemonic == "s_trap":
                usage.traps_first |= is_first and not usage.lds
            elif mnemonic.startswith("ds_"):
                usage.lds.update(
                    mnemonics.lds_spans(mnemonic, {k: operands.integer(v) or 0 for k, v in modifiers.items()})
                )
            elif mnemonic.startswith(("scratch_", "buffer_load", "buffer_store")):
                self._scratch(
                    mnemonic, values, operands.integer(modifiers.get("offset", "0")) or 0, state, usage
                )
            self._step(address, mnemonic, values, state, usage)
            if (address := following) in self._ends:  # after a trap, or a call that does not return
                return []
        usage.unreadable = address
        return []

    def _call(
        self, address: int, mnemonic: str, operand: str, state: _State, usage: Usage
    ) -> list[int] | None:
        """None if it comes back."""
        target, stack = _read(operand, state), state.get(_STACK_POINTER)
        place: int | str | None = target.offset if target and target.base == "code" else None
        if target and target.base == "slot":
            place = self._image.pointers[target.offset]
        is_call = mnemonic.startswith("s_swappc")
        if (
            not is_call
            and isinstance(place, int)
            and place not in self._image.functions
            and self._image.functions
        ):
            return [place]  # a long branch
        if (
            is_call
            or (place is not None)
            or (operand != "s[30:31]" and not (target and target.base == "return"))
        ):
            depth = stack.offset // self._unit if stack else None if is_call else 0
            usage.calls[address] = Call(place, depth)
        return None if is_call else []

    def _scratch(
        self, mnemonic: str, values: tuple[str, ...], offset: int, state: _State, usage: Usage
    ) -> None:
        is_buffer = mnemonic.startswith("buffer_")
        if is_buffer and (self._unit == 1 or values[-2:-1] != ("s[0:3]",)):
            return
        base = _Value("number", 0) if values[-1] == "off" else _read(values[-1], state)
        # A lane's own address may be negative. In a function, a plain number is a pointer to another frame.
        is_own = base and (base.base == "stack" or (base.base == "number" and state.get(_IS_KERNEL)))
        if base and is_own and "off" in values[:-1]:
            end = base.offset // self._unit + offset + mnemonics.access_bytes(mnemonic)
            usage.stack_bytes = max(usage.stack_bytes, end)

    def _step(
        self, address: int, mnemonic: str, values: tuple[str, ...], state: _State, usage: Usage
    ) -> None:
        if not values or mnemonic.startswith(_NO_RESULT):
            return
        if mnemonic[0] != "s" and "lane" not in mnemonic:
            read = (
                state.get(("s", each.first))
                for text in values[1:]
                for each in operands.registers(text)
                if each.bank == "s"
            )
            usage.escaping.update(
                self._address(value) for value in read if value and value.base in ("code", "slot")
            )
        sources = [_read(text, state) for text in values[1:]]
        written = operands.registers(values[0])[:1]
        results: list[_Value | None] = []
        match mnemonic.removesuffix("_e32").removesuffix("_e64"), sources:
            case "s_getpc_b64", _:
                results = [_Value("code", address + 4)]
            case "s_mov_b32" | "s_mov_b64", [value]:
                results = [value]
            case "s_movk_i32", [_Value(offset=number)]:
                results = [_Value("number", signed(number & 0xFFFF, 16))]
            case "s_addk_i32" | "s_addk_co_i32", [_Value(offset=number)] if old := _read(values[0], state):
                results = [_Value(old.base, old.offset + signed(number & 0xFFFF, 16))] * (old.base != "slot")
            case name, [_Value() as a, _Value("number", number)] if name in _ADDS and a.base != "slot":
                results = [_Value(a.base, a.offset + number)]
            case "s_load_dwordx2" | "s_load_b64", [_Value("code", base), _Value("number", added)]:
                results = [_Value("slot", base + added)] * (base + added in self._image.fixed)
            case "v_writelane_b32", [value, _Value("number", lane)] if written:
                _write(state, ("v", written[0].first, lane), value)
                return
            case "v_readlane_b32", [_, _Value("number", lane)]:
                results = [state.get(("v", operands.registers(values[1])[0].first, lane))]
        if results and results[0] and results[0].base in ("code", "slot") and mnemonic != "s_getpc_b64":
            usage.addresses.add(self._address(results[0]))
        if (
            values[0] == "s32" and not any(results) and mnemonic[0] == "s"
        ):  # an epilogue restores it from the frame or base pointer
            usage.stack_varies |= values[1:] not in (("s33",), ("s34",)) and _STACK_POINTER in state
        carries = operands.registers(values[1])[:1] if "_co_" in mnemonic and mnemonic[0] == "v" else ()
        for bank, first, size in (*written, *carries):
            for index in range(size) if bank == "s" else ():
                _write(state, ("s", first + index), results[index] if index < len(results) else None)

    def _address(self, value: _Value) -> int:
        found = self._image.pointers[value.offset] if value.base == "slot" else value.offset
        return found if isinstance(found, int) else 0


def _read(operand: str, state: _State) -> _Value | None:
    """An address is known by its lower half."""
    if (number := 0 if operand == "null" else operands.integer(operand)) is not None:
        return _Value("number", signed(number & 0xFFFFFFFF, 32))
    named = operands.registers(operand)
    return state.get(("s", named[0].first)) if named and named[0].bank == "s" else None


def _write(state: _State, place: tuple[object, ...], value: _Value | None) -> None:
    if value:
        state[place] = value
    else:
        state.pop(place, None)
