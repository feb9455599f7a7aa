"""Inline assembly, as LLVM IR and as assembly show it: its MFMAs, and results that LLVM does not wait for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from hotloop.amd.code import assembly
from hotloop.amd.isa import mnemonics
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Trait, Unit
from hotloop.llvm.ir.llvm_ir import Module, unescape

_CALL = re.compile(r'\basm((?: [a-z]+)*) "([^"]*)", "([^"]*)"')
_NAME = r'%(?:[-\w.$]+|"[^"]*")'
_RESULT = re.compile(rf"\s*({_NAME}) = (\w+)")
_VALUE = re.compile(_NAME)
_BLOCK = re.compile(r";;#ASMSTART\n(.*?);;#ASMEND", re.DOTALL)
_STATEMENT = re.compile(r"^\s*([a-z]\w*)[ \t]*([^,\s]*)", re.MULTILINE)
_PLACEHOLDER = re.compile(r"\$(?:\d+|\{[^}]*\})")
_FULL_WAIT = re.compile(r"s_waitcnt(?: \w+\(0\))+")
_RAW = re.compile(r"\.(?:long|byte|short|quad|int|word|fill|[248]byte)$")
_OPERAND_NUMBER = re.compile(r"\$\{?(\d+)")


@dataclass(frozen=True, slots=True, kw_only=True)
class AsmMfma:
    shape: str
    bank: str  # of the destination: agpr or vgpr
    constraints: str | None  # this and the next two are None where only assembly was read
    early_clobber: bool | None
    side_effects: bool | None
    wait_states: int  # from `s_nop` in its own statement, and in one that pads its result


def unfinished(module: Module, *, has_outputs: bool | None = None) -> str | None:
    """An instruction whose result may not be there when its statement ends, in statements of one kind or all.

    LLVM takes such a result as ready, and may copy, spill or reuse its registers before the user's own wait.
    """
    for _, template, constraints in _CALL.findall(module.text) if " asm " in module.text else ():
        text = _PLACEHOLDER.sub("v0", unescape(template).lower())
        lines = (assembly.split_line(line)[1:] for line in text.split("\n"))
        code = [Instruction(word, rest) for word, rest in lines if word]
        is_awaited = bool(code) and _FULL_WAIT.fullmatch(str(code[-1]))
        for each in code if has_outputs in (None, constraints.startswith("=")) else ():
            is_load = each.counters and (each.writes or Trait.UNLISTED in each.effects.traits)
            is_raw = not has_outputs and _RAW.match(each.mnemonic)
            if each.unit is Unit.MFMA or is_raw or (is_load and not is_awaited):
                return each.mnemonic
    return None


def in_ir(module: Module, function: str) -> list[AsmMfma]:
    found: list[AsmMfma] = []
    padding: dict[int, int] = {}
    holder: dict[str, int] = {}  # the values that are an MFMA's result, and its place in `found`
    for line in module.body(function).split("\n"):
        result, call = _RESULT.match(line), _CALL.search(line)
        if not call and not (result and result[2] in ("bitcast", "extractvalue")):
            continue
        text = unescape(call[2]) if call else ""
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
        if mnemonic.startswith(("v_mfma_", "v_smfmac_")) and (shape := mnemonics.matrix_shape(mnemonic)):
            yield shape, destination, wait_states
            wait_states = 0


def _wait_states(text: str) -> int:
    """`s_nop N` waits for N + 1."""
    counts = (operand for mnemonic, operand in _STATEMENT.findall(text) if mnemonic == "s_nop")
    return sum(int(count, 0) + 1 if re.fullmatch(r"0x[\da-f]+|[1-9]\d*", count) else 1 for count in counts)


def _padded(mfma: AsmMfma, wait_states: int) -> AsmMfma:
    return replace(mfma, wait_states=mfma.wait_states + wait_states)
