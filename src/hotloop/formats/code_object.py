"""AMDGPU code objects: their metadata and descriptors, and the listing that llvm-objdump makes of them."""

from __future__ import annotations

import io
import math
import re
import struct
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import msgpack
from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import NoteSection, SymbolTableSection

from hotloop.errors import HotloopError
from hotloop.formats import descriptor, program
from hotloop.formats.descriptor import Descriptor
from hotloop.formats.program import Function, Instruction, Program, SourceLine
from hotloop.targets import mnemonics
from hotloop.targets.processors import processor

# R_AMDGPU_ABS64 and R_AMDGPU_RELATIVE64, which are all that a loader applies.
_POINTERS = (3, 13)
_LARGEST_SECTION = 1 << 30

_SYMBOL = re.compile(r"[0-9a-f]{16} <.*>:")
_INSTRUCTION = re.compile(r"\t(\S+)\s*(.*?)\s*// ([0-9A-F]{12}):")
_SOURCE = re.compile(r"; (.*):(\d+)")


@dataclass(frozen=True, slots=True)
class CodeObject:
    program: Program
    entries: Mapping[str, Mapping[str, Any]]  # each kernel's metadata
    descriptors: Mapping[str, Descriptor]
    functions: Mapping[int, tuple[str, int]]  # the name and size of each, by its address
    pointers: Mapping[int, int | str]  # the addresses that the loader fills in; a name if it is undefined
    fixed: frozenset[int]  # those of them that no code can change
    sections: Mapping[int, bytes]  # what is loaded, by address
    is_linked: bool
    version: int  # of the code object format

    def with_code(self, listing: str) -> Program:
        """The program with its instructions, from the output of `llvm-objdump -d -l`."""
        code = instructions(listing)
        addresses, starts = list(code), sorted(self.functions)
        functions = {}
        for start, following in zip(starts, [*starts[1:], math.inf], strict=True):
            name, size = self.functions[start]
            inside = addresses[
                bisect_left(addresses, start) : bisect_left(addresses, start + size if size else following)
            ]
            for address in (address for address in inside if code[address].mnemonic.startswith((".", "<"))):
                raise HotloopError(f"the disassembler does not know the instruction at {address:#x}")
            name = f"{name} at {start:#x}" if name in functions else name  # modules may each have a local one
            functions[name] = _function(name, {address: code[address] for address in inside})
        return replace(self.program, functions=functions)


def parse(data: bytes) -> CodeObject:
    try:
        return _parse(ELFFile(io.BytesIO(data)))
    except (ELFError, ValueError, OverflowError, struct.error, msgpack.UnpackException) as error:
        raise HotloopError(f"is cut short or damaged: {error}", fix="Build the code object again.") from error


def _parse(elf: ELFFile) -> CodeObject:
    if elf["e_machine"] != "EM_AMDGPU":
        raise HotloopError(
            f"is an ELF file for {elf.get_machine_arch()}, not an AMDGPU code object",
            fix="For a HIP program, compile with --offload-device-only --no-gpu-bundle-output.",
        )
    entries: dict[str, dict[str, Any]] = {}
    target_id = ""
    functions: dict[int, tuple[str, int]] = {}
    pointers: dict[int, int | str] = {}
    descriptors, sections, variable = {}, {}, []
    for section in elf.iter_sections():
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and section["sh_size"] <= _LARGEST_SECTION:
            sections[section["sh_addr"]] = section.data()
        if section["sh_flags"] & SH_FLAGS.SHF_WRITE and not section.name.startswith((".got", ".data.rel.ro")):
            variable.append(range(section["sh_addr"], section["sh_addr"] + section["sh_size"]))
        if isinstance(section, NoteSection):
            for note in (note for note in section.iter_notes() if note["n_name"] == "AMDGPU"):
                metadata = msgpack.unpackb(note["n_descdata"])
                entries |= program.kernel_entries(metadata)
                target_id = str(metadata.get("amdhsa.target", ""))
        elif isinstance(section, RelocationSection) and section.is_RELA():
            pointers |= _pointers(section, elf.get_section(section["sh_link"]))
        elif isinstance(section, SymbolTableSection):
            for symbol in (
                symbol for symbol in section.iter_symbols() if isinstance(symbol["st_shndx"], int)
            ):
                address = symbol["st_value"]
                if (
                    symbol["st_info"]["type"] == "STT_FUNC"
                    and functions.get(address, ("",))[0] not in entries
                ):
                    functions[address] = symbol.name, symbol["st_size"]
                elif symbol.name.endswith(".kd"):
                    home = elf.get_section(symbol["st_shndx"])
                    data = home.data()[address - home["sh_addr"] :][: descriptor.SIZE]
                    descriptors[symbol.name.removesuffix(".kd")] = descriptor.parse(data, address)
    if not target_id:
        raise HotloopError("holds no kernel metadata of code object version 4 or later")

    target = program.target(target_id)
    facts = processor(target.cpu)
    kernels = []
    for name, entry in entries.items():
        own = descriptors.get(name)
        reserved, wgp_mode = (
            (own.vector_registers(facts), facts.is_rdna and own.wgp_mode) if own else (0, False)
        )
        kernels.append(program.kernel(name, entry, reserved, wgp_mode, {}))
    found = Program(target.cpu, target.is_versioned, tuple(kernels), None)
    is_linked, version = elf["e_type"] != "ET_REL", elf["e_ident"]["EI_ABIVERSION"] + 2
    fixed = frozenset(at for at in pointers if not any(at in span for span in variable))
    return CodeObject(found, entries, descriptors, functions, pointers, fixed, sections, is_linked, version)


def _pointers(section: RelocationSection, symbols: object) -> dict[int, int | str]:
    found: dict[int, int | str] = {}
    for each in (each for each in section.iter_relocations() if each["r_info_type"] in _POINTERS):
        found[each["r_offset"]] = each["r_addend"]
        if each["r_info_sym"] and isinstance(symbols, SymbolTableSection):
            symbol = symbols.get_symbol(each["r_info_sym"])
            is_defined = symbol["st_shndx"] != "SHN_UNDEF" or symbol["st_info"]["bind"] == "STB_WEAK"
            found[each["r_offset"]] = symbol["st_value"] + each["r_addend"] if is_defined else symbol.name
    return found


def instructions(listing: str) -> dict[int, Instruction]:
    """By address, from the output of `llvm-objdump -d -l`."""
    found = {}
    source = None
    for line in listing.split("\n"):
        if match := _INSTRUCTION.match(line):
            found[int(match[3], 16)] = Instruction(match[1], match[2], source)
        elif _SYMBOL.fullmatch(line):
            source = None
        elif match := _SOURCE.fullmatch(line):
            source = SourceLine(PurePath(match[1]).name, int(match[2])) if int(match[2]) else None
    return dict(sorted(found.items()))


def _function(name: str, body: dict[int, Instruction]) -> Function:
    targets = _branch_targets(body)
    landings = set(targets.values())
    index: dict[int, int] = {}
    reached = True
    for address, instruction in body.items():
        # Alignment after a jump is filled with nops, which the assembly shows as a directive.
        if reached or address in landings or instruction.mnemonic != "s_nop":
            index[address] = len(index)
            reached = mnemonics.falls_through(instruction.mnemonic)
    jumps = {index[branch]: index[target] for branch, target in targets.items() if target in index}
    labels = {index[target]: f"{target:#x}" for target in landings if target in index}
    return Function(name, tuple(body[address] for address in index), jumps, labels, tuple(index))


def _branch_targets(body: dict[int, Instruction]) -> dict[int, int]:
    targets = {}
    base: int | None = None  # of a long branch: s_getpc, an addition, s_setpc
    far: int | None = None
    for address, (mnemonic, operands, _) in body.items():
        last = operands.rpartition(" ")[2]
        if mnemonics.is_branch(mnemonic) and last.isdecimal():
            targets[address] = address + 4 + 4 * signed(int(last), 16)
        elif mnemonic == "s_getpc_b64":
            base, far = address + 4, None
        elif base is not None and mnemonic in ("s_add_u32", "s_add_co_u32") and last.startswith("0x"):
            far = base + signed(int(last, 16), 32)
            base = None
        elif mnemonic.startswith(("s_setpc", "s_swappc")):
            if far is not None and mnemonic.startswith("s_setpc"):
                targets[address] = far
            base = far = None
    return targets


def signed(value: int, bits: int) -> int:
    return value - (1 << bits) if value >> bits - 1 else value
