"""What `llvm-objdump -d` prints."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import PurePath

from hotloop.amd.code import descriptor, expressions, kernel
from hotloop.amd.code.kernel import Kernel
from hotloop.amd.code.program import Function, Image, Program, may_end_function, without_filler
from hotloop.amd.isa import mnemonics, opcodes, operands, registers
from hotloop.amd.isa.instruction import Instruction, SourceLine
from hotloop.amd.isa.occupancy import vector_total
from hotloop.amd.isa.opcodes import Unit
from hotloop.amd.isa.processors import Processor, processor
from hotloop.base.errors import HotloopError

_SYMBOL = re.compile(r"(?:[0-9a-f]{16} )?<(.*)>:")
_NUMBERED_LABEL = re.compile(r"L\d+|\.?L?BB\d+_\d+|\.L.*")
_INSTRUCTION = re.compile(r"\s+(\S+)(.*?)// ([0-9A-F]{12}):(?: [0-9A-F]{4}([0-9A-F]{4}))?")
_SOURCE = re.compile(r"; (\S.*):(\d{1,9})")
_SECTION = re.compile(r"^Disassembly of section (.*):$", re.MULTILINE)
_DESCRIPTOR = re.compile(r"^\.amdhsa_kernel (.+)((?:\n\s+\..*)*)", re.MULTILINE)
_FIELD = re.compile(r"\.amdhsa_(\w+) (\d{1,10})\b")
_PADDING = ("s_nop", "s_code_end", ".long", ".byte", "...")
_KERNEL_ALIGNMENT = 256
_SECTION_DISTANCE = 1 << 28
_WORKGROUP_SIZE = 256


class Listing:
    def __init__(self, text: str, is_code: Callable[[str], bool]) -> None:
        """`is_code` picks sections by their names."""
        self.code: list[Instruction] = []  # in the order of their addresses
        self.symbols: dict[int, str] = {}
        self.source_paths: dict[str, str] = {}
        self.bases: dict[str, int] = {}  # what was added to the addresses of each section
        self._targets: dict[int, int] = {}
        _, *pieces = _SECTION.split(text)
        for section, body in zip(pieces[::2], pieces[1::2], strict=True):
            if is_code(section) and (first := _INSTRUCTION.search(body)):
                # Until it is linked, every section starts at 0.
                self.bases[section] = 0 if int(first[3], 16) else len(self.bases) * _SECTION_DISTANCE
                self._read(body, self.bases[section])
        self.code.sort(key=lambda instruction: instruction.address)
        self._addresses = [instruction.address for instruction in self.code]
        self._landings = {*self._targets.values(), *self.symbols}

    def _read(self, text: str, base: int) -> None:
        symbol, source = None, None
        for line in text.split("\n"):
            if match := _INSTRUCTION.match(line):
                mnemonic, address = match[1], base + int(match[3], 16)
                self.code.append(Instruction(mnemonic, match[2].strip(), address, None, source))
                if symbol:
                    self.symbols[address], symbol = symbol, None
                if match[4] and opcodes.names_label(mnemonic):  # its encoding has the distance, in words
                    self._targets[address] = address + 4 + 4 * operands.signed(int(match[4], 16), 16)
            elif (match := _SYMBOL.fullmatch(line)) and not (
                self.code and _NUMBERED_LABEL.fullmatch(match[1])
            ):
                symbol, source = match[1], None
            elif match := _SOURCE.fullmatch(line):
                self.source_paths[file := PurePath(match[1]).name] = match[1]
                source = SourceLine(file, int(match[2])) if int(match[2]) else None
            elif line.strip() == "..." and self.code:  # zeros, which it does not decode
                self.code.append(Instruction("...", "", self.code[-1].address + 4))

    def between(self, start: int, end: int) -> list[Instruction]:
        return self.code[bisect_left(self._addresses, start) : bisect_left(self._addresses, end)]

    def function(self, name: str, code: Sequence[Instruction], *, is_sized: bool) -> Function:
        """Without what fills the space after a jump, which the assembly shows as a directive."""
        kept = without_filler(code, _PADDING, self._landings)
        targets = {
            each.address: self._targets[each.address] for each in kept if each.address in self._targets
        }
        labels = {at: self.symbols.get(at, f"{at:#x}") for at in targets.values()}
        return Function(name, kept, targets, labels, is_sized)

    def functions_by_symbols(self) -> Iterator[Function]:
        """A listing does not say which symbols are functions. Code runs on or branches past a mere label."""
        starts = sorted(self.symbols)
        pieces = [self.between(*span) for span in pairwise([*starts, 1 << 64])]
        changes = [0] * (len(starts) + 1)
        for ends in self._targets.items():
            for end, change in zip(sorted(ends), (1, -1), strict=True):
                changes[bisect_left(starts, end + 1)] += change
        groups: list[list[Instruction]] = []
        for start, piece, crossings in zip(starts, pieces, accumulate(changes), strict=False):
            is_exit = start % _KERNEL_ALIGNMENT and _ends_program(piece)
            if groups and (crossings or is_exit or _runs_on(groups[-1])):
                groups[-1] += piece
            else:
                groups.append(piece)
        for code in groups:
            own = without_padding(code[::-1])[::-1] or code
            yield self.function(self.symbols[code[0].address], own, is_sized=True)


def without_padding(code: Sequence[Instruction]) -> Sequence[Instruction]:
    return code[
        next((index for index, each in enumerate(code) if each.mnemonic not in _PADDING), len(code)) :
    ]


def _runs_on(code: Sequence[Instruction]) -> bool:
    return not may_end_function(next((i for i in reversed(code) if i.mnemonic not in _PADDING), code[-1]))


def _ends_program(code: Sequence[Instruction]) -> bool:
    return any(instruction.mnemonic == "s_endpgm" for instruction in code)


def parse(text: str, cpu: str | None) -> Program:
    """A listing without its code object. It has no metadata, so resources are those that the code names."""
    if "file format" in text and "elf64-amdgpu" not in text:
        raise HotloopError("is not a listing of AMDGPU code")
    listing = Listing(text, lambda section: section.startswith(".text"))
    functions: dict[str, Function] = {}
    for found in listing.functions_by_symbols():
        first, last = found.instructions[0], found.instructions[-1]
        if _runs_on(found.instructions) or max(found.targets.values(), default=0) > last.address + 8:
            raise HotloopError(f"is cut short: {found.name} does not end", fix="Write the whole file again.")
        name = f"{found.name} at {first.address:#x}" if found.name in functions else found.name
        functions[name] = found._replace(name=name)
    used = {instruction.mnemonic for instruction in listing.code}
    if "s_endpgm" not in used:
        raise HotloopError("holds no AMDGPU kernel", fix="It may be cut short. Give the code object itself.")
    if not (chosen := cpu or mnemonics.likely_cpu(used)):
        raise HotloopError("names no target", fix="Give one with --mcpu, such as --mcpu gfx942.")
    listed = {
        name: {k: int(v) for k, v in _FIELD.findall(fields)} for name, fields in _DESCRIPTOR.findall(text)
    }
    kernels = tuple(
        estimated_kernel(each, listed.get(each.name, {}), processor(chosen))
        for each in functions.values()
        if _ends_program(each.instructions)
    )
    sizes = ("scratch_bytes", "lds_bytes") if any(each.name not in listed for each in kernels) else ()
    estimated = (*(("vgpr", "agpr") if "s_swappc_b64" in used else ()), "sgpr", *sizes, "occupancy")
    image = Image(bytes, expressions.constant)
    return Program(chosen, False, kernels, functions, image, listing.source_paths, estimated)


def estimated_kernel(code: Function, listed: dict[str, int], cpu: Processor) -> Kernel:
    vgprs, agprs, sgprs = (registers.extent(code.named, bank) for bank in "vas")
    total = vector_total(cpu, vgprs, agprs)
    fields = {"private_segment_fixed_size": max(_scratch_ends(code), default=0), **listed}
    fields.pop("next_free_sgpr", None)  # the disassembler counts the special registers into it
    metadata = {".vgpr_count": total, ".sgpr_count": sgprs + cpu.extra_sgprs}
    metadata |= {".agpr_count": agprs} if agprs else {}
    metadata[".max_flat_workgroup_size"] = _WORKGROUP_SIZE
    address = code.instructions[0].address
    return kernel.described(
        code.name, address, descriptor.of_directives(fields, cpu), metadata, cpu, code.named
    )


def _scratch_ends(code: Function) -> Iterator[int]:
    for each in code.instructions:
        if each.unit is Unit.SCRATCH or (each.mnemonic.startswith("buffer_") and "off, s[0:3]" in each.text):
            yield each.modifier("offset") + mnemonics.access_bytes(each.mnemonic)
