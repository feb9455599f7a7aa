"""Instructions to add to assembly, spelled out so that adding them takes no decisions."""

from __future__ import annotations

import io
from collections.abc import Iterator, Mapping

from hotloop.amd.code import assembly
from hotloop.amd.code.program import Program
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Unit
from hotloop.base.errors import HotloopError

# By a function, and the index of the instruction that they go before. Unlike lines, these hold whatever
# debug information there is.
Additions = Mapping[tuple[str, int], tuple[str, ...]]


def is_addable(text: str) -> bool:
    mnemonic, _, operands = text.partition(" ")
    return mnemonic in ("s_waitcnt", "s_nop") and all(each.isalnum() or each in "() " for each in operands)


def places(program: Program, additions: Additions) -> dict[Instruction, tuple[str, ...]]:
    """By the instruction that they go before, in the order of the code."""
    found = {}
    for (name, index), added in additions.items():
        if name not in program.functions or index >= len(program.functions[name].instructions):
            raise HotloopError(f"{name} has no instruction {index} to add a wait to")
        found[program.functions[name].instructions[index]] = added
    return dict(sorted(found.items(), key=lambda item: item[0].address))


def applied(text: str, program: Program, additions: Additions) -> str:
    """`program` was read from `text`. No line changes, except to part a label from its instruction."""
    lines = io.StringIO(text, newline="").readlines()
    measured = {*_measured(program)}
    for instruction, added in places(program, additions).items():
        if not instruction.line:
            raise HotloopError(
                "has text that needs an assembler, such as a macro, so its instructions have no lines",
                fix="Add by hand what `hotloop lint` lists, or expand the file first with llvm-mc.",
            )
        if instruction.address in measured:
            raise HotloopError(
                "needs a wait or a nop where it would shift an address that counts from s_getpc_b64",
                line=instruction.line,
                fix="Add what `hotloop lint` lists before the s_getpc_b64.",
            )
        line = lines[instruction.line - 1]
        labels, word, _ = assembly.split_line(line)
        ending = line[len(line.rstrip("\r\n")) :] or "\n"
        start = line.find(word, line.find(labels[-1]) + len(labels[-1])) if labels else 0
        head, rest = (line[:start].rstrip() + ending, "\t" + line[start:]) if labels else ("", line)
        indent = rest[: len(rest) - len(rest.lstrip(" \t"))]
        lines[instruction.line - 1] = "".join([head, *(indent + each + ending for each in added), rest])
    return "".join(lines)


def _measured(program: Program) -> Iterator[int]:
    """The addresses after each `s_getpc_b64`, up to the last relocation that states its distance from it."""
    for function in program.functions.values():
        since: list[int] | None = None
        for each in function.instructions:
            if each.mnemonic == "s_getpc_b64":
                since = []
            elif since is not None:
                since.append(each.address)
                if "rel32" in each.text:
                    yield from since


def require_only_waits_added(before: Program, after: Program) -> None:
    """Whatever made `after`, it must do what `before` does."""

    def work(program: Program) -> object:
        code = [each for each in program.code.values() if each.unit not in (Unit.WAIT, Unit.NOP)]
        return [each[:2] for each in code], [kernel.descriptor for kernel in program.kernels]

    if work(before) != work(after):
        raise HotloopError("cannot be mended, as its text does not take new lines where they are needed")
