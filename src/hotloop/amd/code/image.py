"""A program as it would be loaded: code and data at their addresses, and what starts each kernel."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from hotloop.amd.code import assembly, descriptor
from hotloop.amd.code.code_object import CodeObject
from hotloop.amd.code.layout import GIVE_CODE_OBJECT, LARGEST, Layout
from hotloop.amd.code.program import Function, Kernel, Program, SourceLine
from hotloop.amd.isa.processors import processor
from hotloop.base.errors import HotloopError, Undecided

BASE = 1 << 36


class Statement(NamedTuple):
    mnemonic: str
    operands: str
    source: SourceLine | None
    function: str
    line: int | None  # in assembly
    address: int
    target: int | None  # of a branch, as an index into the code

    @property
    def place(self) -> str:
        return f"line {self.line}" if self.line else f"{self.address - BASE:#x}"


class Parameter(NamedTuple):
    kind: str  # global_buffer, by_value, hidden_block_count_x and so on
    offset: int
    size: int
    align: int  # of what a pointer into dynamic LDS points at


@dataclass(frozen=True, slots=True)
class Entry:
    kernel: Kernel
    address: int
    fields: Mapping[str, int]  # of its descriptor, as assembly names them; zero for one that is left out
    parameters: tuple[Parameter, ...] | None  # None without metadata


@dataclass(frozen=True)
class Image:
    name: str
    cpu: str
    code: Sequence[Statement]
    functions: Mapping[int, Function]  # by the index of each one's first instruction
    entries: Mapping[str, Entry]
    data: bytes  # from BASE on
    value: Callable[[str, int], int]  # of an operand that names symbols, at an address

    @cached_property
    def indices(self) -> dict[int, int]:
        """Into the code, by address."""
        return {statement.address: index for index, statement in enumerate(self.code)}


def of_assembly(name: str, text: str, cpu: str | None = None) -> Image:
    program, layout = assembly.parse(text, cpu), Layout(text, BASE)
    entries = {}
    for kernel in program.kernels:
        fields = {field: layout.value(value) for field, value in layout.descriptors[kernel.name].items()}
        fields = {"enable_private_segment": 1, **descriptor.DEFAULTS, **fields}
        entries[kernel.name] = _entry(kernel, layout.value(f'"{kernel.name}"'), fields)
    for function in (each for each in (program.functions or {}).values() if each.places):
        span = range(layout.value(f'"{function.name}"'), layout.address(function.places[-1]))
        if line := layout.raw_line(span):
            raise Undecided("gives an instruction as raw bytes", line=line, fix=GIVE_CODE_OBJECT)
    code, functions = _code(program, lambda line: (line, layout.address(line)))
    return Image(name, program.cpu, code, functions, entries, layout.data(), layout.value)


def of_code_object(name: str, parsed: CodeObject, listing: str) -> Image:
    if not parsed.is_linked:
        raise HotloopError("is not linked", fix="Link it with ld.lld -shared, or give its assembly.")
    program = parsed.with_code(listing)
    entries = {}
    for kernel in program.kernels:
        if not (own := parsed.descriptors.get(kernel.name)):
            raise HotloopError(f"kernel {kernel.name} has no descriptor")
        entries[kernel.name] = _entry(kernel, BASE + own.entry, own.fields(processor(program.cpu)))
    pieces = [*parsed.sections.items()]
    for at, to in parsed.pointers.items():
        pieces.append((at, (0 if isinstance(to, str) else (BASE + to) % 2**64).to_bytes(8, "little")))
    if (size := max((at + len(piece) for at, piece in pieces), default=0)) > LARGEST:
        raise HotloopError(f"takes {size:,} bytes when it is loaded, and the limit is {LARGEST:,}")
    data = bytearray(size)
    for at, piece in pieces:
        data[at : at + len(piece)] = piece
    code, functions = _code(program, lambda address: (None, BASE + address))
    return Image(name, program.cpu, code, functions, entries, bytes(data), Layout("", BASE).value)


def _entry(kernel: Kernel, address: int, fields: Mapping[str, int]) -> Entry:
    listed, parameters = kernel.interface.get(".args"), None
    if isinstance(listed, list):
        try:
            parameters = tuple(
                Parameter(
                    str(a[".value_kind"]), int(a[".offset"]), int(a[".size"]), int(a.get(".pointee_align", 1))
                )
                for a in listed
            )
        except (KeyError, TypeError, ValueError, AttributeError) as error:
            raise HotloopError(f"the metadata of kernel {kernel.name} has a damaged argument") from error
    return Entry(kernel, address, defaultdict(int, fields), parameters)


def _code(
    program: Program, locate: Callable[[int], tuple[int | None, int]]
) -> tuple[list[Statement], dict[int, Function]]:
    code: list[Statement] = []
    functions = {}
    for function in (program.functions or {}).values():
        start = len(code)
        functions[start] = function
        for index, (instruction, place) in enumerate(
            zip(function.instructions, function.places, strict=True)
        ):
            target = start + function.jumps[index] if index in function.jumps else None
            code.append(Statement(*instruction, function.name, *locate(place), target))
    return code, functions
