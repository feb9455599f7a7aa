"""Instructions that come without a kernel around them: a bare loop, or the code in a trace."""

from __future__ import annotations

from collections.abc import Iterable

from hotloop.amd.code import expressions, listing
from hotloop.amd.code.assembly import split_line
from hotloop.amd.code.program import Function, Image, Program
from hotloop.amd.isa import mnemonics, opcodes
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.processors import processor
from hotloop.base.errors import HotloopError

_ASIDE = (".loc", ".p2align", ".file")  # what a loop that is cut from a compiler's output has in it


def trip(text: str, name: str) -> Function:
    """One instruction to a line. Labels mean nothing, as the instructions are in the order of execution."""
    code: list[Instruction] = []
    for number, line in enumerate(text.split("\n"), 1):
        _, word, operands = split_line(line)
        if (word := word.lower()) and word not in _ASIDE and word[0] != "#":
            if opcodes.name_of(word) not in opcodes.OPCODES:
                fix = "Give only instructions, one to a line. A whole kernel needs no --loop."
                raise HotloopError(f"has {word[:40]}, which is no instruction", line=number, fix=fix)
            code.append(Instruction(word, operands, 4 * len(code), number))
    if not code:
        raise HotloopError("has no instruction")
    return Function(name, tuple(code), {}, {}, is_sized=True)


def program(functions: Iterable[Function], cpu: str | None) -> Program:
    """Each function is taken for a kernel, with the resources that its code names."""
    by_name = {function.name: function for function in functions}
    used = {each.mnemonic for function in by_name.values() for each in function.instructions}
    if not (chosen := cpu or mnemonics.likely_cpu(used)):
        raise HotloopError("names no target", fix="Give one with --mcpu, such as --mcpu gfx942.")
    if chosen == "gfx942" and mnemonics.likely_cpu(used) == "gfx950":
        raise HotloopError("has instructions that only gfx950 has", fix="Give --mcpu gfx950.")
    kernels = tuple(listing.estimated_kernel(each, {}, processor(chosen)) for each in by_name.values())
    return Program(
        chosen, False, kernels, by_name, Image(bytes, expressions.constant), estimated=("occupancy",)
    )
