"""MFMAs that are written in inline assembly, as LLVM IR and as assembly show them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hotloop.amd.isa import mnemonics
from hotloop.llvm.ir.llvm_ir import Module

_CALL = re.compile(r'\basm((?: [a-z]+)*) "([^"]*)", "([^"]*)"')
_NAME = r'%(?:[-\w.$]+|"[^"]*")'
_RESULT = re.compile(rf"\s*({_NAME}) = (\w+)")
_VALUE = re.compile(_NAME)
_BLOCK = re.compile(r";;#ASMSTART\n(.*?);;#ASMEND", re.DOTALL)
_STATEMENT = re.compile(r"^\s*([a-z]\w*)[ \t]*([^,\s]*)", re.MULTILINE)
_OPERAND_NUMBER = re.compile(r"\$\{?(\d+)")


@dataclass(frozen=True, slots=True, kw_only=True)
class AsmMfma:
    shape: str
    bank: str  # of the destination: agpr or vgpr
    constraints: str | None  # this and the next two are None where only assembly was read
    early_clobber: bool | None
    side_effects: bool | None
    wait_states: int  # from `s_nop` in its own statement, and in one that pads its result


def in_ir(module: Module, function: str) -> list[AsmMfma]:
    found: list[AsmMfma] = []
    padding: dict[int, int] = {}
    holder: dict[str, int] = {}  # the values that are an MFMA's result, and its place in `found`
    for line in module.body(function).split("\n"):
        result, call = _RESULT.match(line), _CALL.search(line)
        if not call and not (result and result[2] in ("bitcast", "extractvalue")):
            continue
        text = call[2].replace("\\0A", "\n").replace("\\09", " ") if call else ""
        operands = line[call.end() :] if call else line.partition(" = ")[2]
        index = next((holder[name] for name in _VALUE.findall(operands) if name in holder), None)
        mfmas = list(_mfmas(text))
        if call and mfmas:
            constraints = call[3].split(",")
            for shape, destination, wait_states in mfmas:
                number = _OPERAND_NUMBER.match(destination)
                constraint = "".join(constraints[int(number[1]) :][:1]) if number else destination
                found.append(
                    AsmMfma(
                        shape=shape,
                        bank="agpr" if constraint.lstrip("=&{").startswith("a") else "vgpr",
                        constraints=call[3],
                        early_clobber="&" in constraint,
                        side_effects="sideeffect" in call[1],
                        wait_states=wait_states,
                    )
                )
            index = len(found) - 1
        elif index is not None:
            padding[index] = padding.get(index, 0) + _wait_states(text)
        if result and index is not None:
            holder[result[1]] = index
    return [_padded(mfma, padding.get(index, 0)) for index, mfma in enumerate(found)]


def in_assembly(text: str, function: str) -> list[AsmMfma]:
    """Statements that hold nothing but `s_nop` count as padding for the MFMA before them."""
    body = re.search(rf'^"?{re.escape(function)}"?:.*?^\s*\.size\b', text, re.MULTILINE | re.DOTALL)
    found: list[AsmMfma] = []
    for block in _BLOCK.findall(body[0] if body else ""):
        if found and all(mnemonic == "s_nop" for mnemonic, _ in _STATEMENT.findall(block)):
            found[-1] = _padded(found[-1], _wait_states(block))
        found += (
            AsmMfma(
                shape=shape,
                bank="agpr" if destination.startswith("a") else "vgpr",
                constraints=None,
                early_clobber=None,
                side_effects=None,
                wait_states=wait_states,
            )
            for shape, destination, wait_states in _mfmas(block)
        )
    return found


def _mfmas(text: str) -> Iterator[tuple[str, str, int]]:
    """Each one's shape and destination. The first is charged with the statement's wait states."""
    wait_states = _wait_states(text)
    for mnemonic, destination in _STATEMENT.findall(text):
        if mnemonics.is_mfma(mnemonic):
            yield str(mnemonics.matrix_shape(mnemonic)), destination, wait_states
            wait_states = 0


def _wait_states(text: str) -> int:
    """`s_nop N` waits for N + 1."""
    counts = (operand for mnemonic, operand in _STATEMENT.findall(text) if mnemonic == "s_nop")
    return sum(int(count, 0) + 1 if re.fullmatch(r"0x[\da-f]+|[1-9]\d*", count) else 1 for count in counts)


def _padded(mfma: AsmMfma, wait_states: int) -> AsmMfma:
    return replace(mfma, wait_states=mfma.wait_states + wait_states)
