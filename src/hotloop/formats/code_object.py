"""AMDGPU code objects: their metadata and descriptors, and the listing that llvm-objdump makes of them."""

from __future__ import annotations

import io
import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import PurePath
from typing import Any

import msgpack
from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile
from elftools.elf.sections import NoteSection, SymbolTableSection

from hotloop.errors import HotloopError
from hotloop.formats import program
from hotloop.formats.program import Function, Instruction, Program, SourceLine
from hotloop.targets import mnemonics
from hotloop.targets.processors import processor

# The kernel descriptor, from "Kernel Descriptor" in LLVM's AMDGPUUsage.
_RSRC1_OFFSET = 48
_VGPR_BLOCKS_MASK = 0x3F
_WGP_MODE_BIT = 1 << 29

_SYMBOL = re.compile(r"([0-9a-f]{16}) <(.*)>:")
_INSTRUCTION = re.compile(r"\t(\S+)\s*(.*?)\s*// ([0-9A-F]{12}):")
_SOURCE = re.compile(r"; (.*):(\d+)")


@dataclass(frozen=True, slots=True)
class CodeObject:
    program: Program
    sizes: Mapping[str, int]  # of each function, in bytes

    def with_code(self, listing: str) -> Program:
        """The program with its instructions, from the output of `llvm-objdump -d -l`."""
        return replace(self.program, functions=_functions(listing, self.sizes))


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
    sizes, descriptors = {}, {}
    for section in elf.iter_sections():
        if isinstance(section, NoteSection):
            for note in section.iter_notes():
                if note["n_name"] == "AMDGPU":
                    metadata = msgpack.unpackb(note["n_descdata"])
                    entries |= program.kernel_entries(metadata)
                    target_id = str(metadata.get("amdhsa.target", ""))
        elif isinstance(section, SymbolTableSection):
            for symbol in section.iter_symbols():
                if not isinstance(symbol["st_shndx"], int):
                    continue
                if symbol["st_info"]["type"] == "STT_FUNC":
                    sizes[symbol.name] = symbol["st_size"]
                elif symbol.name.endswith(".kd"):
                    home = elf.get_section(symbol["st_shndx"])
                    offset = symbol["st_value"] - home["sh_addr"] + _RSRC1_OFFSET
                    descriptors[symbol.name.removesuffix(".kd")] = struct.unpack_from(
                        "<I", home.data(), offset
                    )[0]
    if not entries or not target_id:
        raise HotloopError("holds no kernel metadata of code object version 4 or later")

    target = program.target(target_id)
    facts = processor(target.cpu)
    kernels = []
    for name, entry in entries.items():
        rsrc1 = descriptors.get(name, 0)
        granule = 8 if facts.unified_agprs or entry.get(".wavefront_size") == 32 else 4
        reserved = ((rsrc1 & _VGPR_BLOCKS_MASK) + 1) * granule
        kernels.append(
            program.kernel(name, entry, reserved, facts.is_rdna and bool(rsrc1 & _WGP_MODE_BIT), {})
        )
    return CodeObject(Program(target.cpu, target.is_versioned, tuple(kernels), None), sizes)


def _functions(listing: str, sizes: Mapping[str, int]) -> dict[str, Function]:
    bodies: dict[str, dict[int, Instruction]] = {}
    body: dict[int, Instruction] = {}
    end: float = 0
    source = None
    for line in listing.split("\n"):
        if match := _INSTRUCTION.match(line):
            if (address := int(match[3], 16)) < end:
                if match[1].startswith((".", "<")):
                    raise HotloopError(f"the disassembler does not know the instruction at {address:#x}")
                body[address] = Instruction(match[1], match[2], source)
        elif (match := _SYMBOL.fullmatch(line)) and match[2] in sizes:
            body, source = bodies.setdefault(match[2], {}), None
            end = int(match[1], 16) + (sizes[match[2]] or float("inf"))
        elif match := _SOURCE.fullmatch(line):
            source = SourceLine(PurePath(match[1]).name, int(match[2])) if int(match[2]) else None
    return {name: _function(name, body) for name, body in bodies.items()}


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
    return Function(name, tuple(body[address] for address in index), jumps, labels)


def _branch_targets(body: dict[int, Instruction]) -> dict[int, int]:
    targets = {}
    base: int | None = None  # of a long branch: s_getpc, an addition, s_setpc
    far: int | None = None
    for address, (mnemonic, operands, _) in body.items():
        last = operands.rpartition(" ")[2]
        if mnemonics.is_branch(mnemonic) and last.isdecimal():
            targets[address] = address + 4 + 4 * _signed(int(last), 16)
        elif mnemonic == "s_getpc_b64":
            base, far = address + 4, None
        elif base is not None and mnemonic in ("s_add_u32", "s_add_co_u32") and last.startswith("0x"):
            far = base + _signed(int(last, 16), 32)
            base = None
        elif mnemonic.startswith(("s_setpc", "s_swappc")):
            if far is not None and mnemonic.startswith("s_setpc"):
                targets[address] = far
            base = far = None
    return targets


def _signed(value: int, bits: int) -> int:
    return value - (1 << bits) if value >> bits - 1 else value
