"""AMDGPU code objects, with their metadata and descriptors."""

from __future__ import annotations

import io
import math
import struct
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgpack
from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from elftools.elf.relocation import RelocationSection
from elftools.elf.sections import NoteSection, SymbolTableSection

from hotloop.amd.code import descriptor, listing, program
from hotloop.amd.code.descriptor import Descriptor
from hotloop.amd.code.program import Program
from hotloop.amd.isa.processors import processor
from hotloop.base.errors import HotloopError

# R_AMDGPU_ABS64 and R_AMDGPU_RELATIVE64, which are all that a loader applies.
_POINTERS = (3, 13)
_LARGEST_SECTION = 1 << 30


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

    def with_code(self, text: str) -> Program:
        """The program with its instructions, from the output of `llvm-objdump -d -l`."""
        code = listing.instructions(text)
        addresses, starts = list(code), sorted(self.functions)
        functions = {}
        for start, following in zip(starts, [*starts[1:], math.inf], strict=True):
            name, size = self.functions[start]
            inside = addresses[
                bisect_left(addresses, start) : bisect_left(addresses, start + size if size else following)
            ]
            name = f"{name} at {start:#x}" if name in functions else name  # modules may each have a local one
            functions[name] = listing.function(name, {address: code[address] for address in inside})
        return replace(self.program, functions=functions, source_paths=listing.source_paths(text))


def parse(data: bytes) -> CodeObject:
    try:
        return _parse(ELFFile(io.BytesIO(data)))
    except (ELFError, ValueError, OverflowError, struct.error, msgpack.UnpackException) as error:
        raise HotloopError(f"is cut short or damaged: {error}", fix="Build the code object again.") from error


def _parse(elf: ELFFile) -> CodeObject:
    if elf["e_machine"] != "EM_AMDGPU":
        raise HotloopError(f"is an ELF file for {elf.get_machine_arch()}, not an AMDGPU code object")
    entries: dict[str, dict[str, Any]] = {}
    target_id = ""
    functions: dict[int, tuple[str, int]] = {}
    pointers: dict[int, int | str] = {}
    descriptors, sections, variable = {}, {}, []
    for section in elf.iter_sections():
        if section.compressed and not section.name.startswith(".debug"):
            raise ValueError(f"its section {section.name} is marked as compressed")
        if section["sh_type"] != "SHT_NOBITS" and section["sh_offset"] + section["sh_size"] > elf.stream_len:
            raise ValueError(f"its section {section.name} ends after the file")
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
                    is_stored = home["sh_type"] == "SHT_PROGBITS" and not home.compressed
                    data = home.data()[address - home["sh_addr"] :][: descriptor.SIZE] if is_stored else b""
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
