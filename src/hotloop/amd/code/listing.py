"""What `llvm-objdump -d` prints."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import PurePath

from hotloop.amd.code.program import Function, Instruction, Kernel, Program, SourceLine
from hotloop.amd.isa import mnemonics
from hotloop.amd.isa import operands as operand_text
from hotloop.amd.isa.occupancy import vector_total
from hotloop.amd.isa.processors import Processor, processor
from hotloop.base.errors import HotloopError

_SYMBOL = re.compile(r"(?:[0-9a-f]{16} )?<(.*)>:")
_LABEL = re.compile(r"L\d+|\.?L?BB\d+_\d+|\.L.*")
_INSTRUCTION = re.compile(r"\s+(\S+)([^/]*)// ([0-9A-F]{12}):(?: [0-9A-F]{4}([0-9A-F]{4}))?")
_SOURCE = re.compile(r"; (\S.*):(\d{1,9})")
_SECTION = re.compile(r"^Disassembly of section (.*):$", re.MULTILINE)
_DESCRIPTOR = re.compile(r"^\.amdhsa_kernel (.+)((?:\n\s+\..*)*)", re.MULTILINE)
_FIELD = re.compile(r"\.amdhsa_(\w+) (\d{1,10})\b")
_WORKGROUP_SIZES = (1, 256)


def instructions(listing: str) -> dict[int, Instruction]:
    """By address."""
    return dict(sorted(item for _, body in _symbols(listing) for item in body.items()))


def source_paths(listing: str) -> dict[str, str]:
    paths = {match[1] for match in map(_SOURCE.fullmatch, listing.split("\n")) if match}
    return {PurePath(path).name: path for path in sorted(paths)}


def parse(text: str, cpu: str | None) -> Program:
    """A listing without its code object. It has no metadata, so resources are those that the code names."""
    if "file format" in text and "elf64-amdgpu" not in text:
        raise HotloopError("is not a listing of AMDGPU code")
    functions: dict[str, Function] = {}
    _, *pieces = _SECTION.split(text)
    for section, code in zip(pieces[::2], pieces[1::2], strict=True):
        for name, body in _symbols(code) if section.startswith(".text") else ():
            found = function(f"{name} at {min(body):#x}" if name in functions else name, body)
            names = [instruction.mnemonic for instruction in found.instructions]
            branches = sum(map(mnemonics.is_branch, names))
            if len(found.jumps) < branches or mnemonics.falls_through(names[-1]):
                raise HotloopError(f"is cut short: {name} does not end", fix="Write the whole file again.")
            functions[found.name] = found
    used = {instruction.mnemonic for each in functions.values() for instruction in each.instructions}
    if "s_endpgm" not in used:
        raise HotloopError("holds no AMDGPU kernel", fix="It may be cut short. Give the code object itself.")
    if not (chosen := cpu or mnemonics.likely_cpu(used)):
        raise HotloopError("names no target", fix="Give one with --mcpu, such as --mcpu gfx942.")
    descriptors = {name: dict(_FIELD.findall(fields)) for name, fields in _DESCRIPTOR.findall(text)}
    kernels = tuple(
        _kernel(each, descriptors.get(each.name, {}), processor(chosen))
        for each in functions.values()
        if any(instruction.mnemonic == "s_endpgm" for instruction in each.instructions)
    )
    sizes = ("scratch_bytes", "lds_bytes") * any(kernel.name not in descriptors for kernel in kernels)
    calls = ("vgpr", "agpr") * ("s_swappc_b64" in used)
    return Program(
        chosen, False, kernels, functions, source_paths(text), (*calls, "sgpr", *sizes, "occupancy")
    )


def _symbols(listing: str) -> Iterator[tuple[str, dict[int, Instruction]]]:
    name, source = "", None
    body: dict[int, Instruction] = {}
    for line in listing.split("\n"):
        if match := _INSTRUCTION.match(line):
            # The operand of a branch may have been printed as a label. Its encoding has the distance.
            is_branch = mnemonics.is_branch(match[1]) and match[4]
            operands = str(int(match[4], 16)) if is_branch else match[2].strip()
            body[int(match[3], 16)] = Instruction(match[1], operands, source)
        elif (match := _SYMBOL.fullmatch(line)) and not (name and _LABEL.fullmatch(match[1])):
            if body:
                yield name, body
            name, source, body = match[1], None, {}
        elif match := _SOURCE.fullmatch(line):
            source = SourceLine(PurePath(match[1]).name, int(match[2])) if int(match[2]) else None
    if body:
        yield name, body


def _kernel(code: Function, descriptor: dict[str, str], cpu: Processor) -> Kernel:
    named = dict.fromkeys("vas", 0)
    for instruction in code.instructions:
        for bank, first, size in operand_text.registers(instruction.operands):
            named[bank] = max(named[bank], first + size)
    vector = vector_total(cpu, named["v"], named["a"])
    scratch = descriptor.get("private_segment_fixed_size") or max(_scratch_ends(code.instructions), default=0)
    is_wave64 = not cpu.is_rdna or descriptor.get("wavefront_size32") == "0"
    return Kernel(
        name=code.name,
        vector_registers=vector,
        agprs=named["a"],
        sgprs=named["s"] + cpu.extra_sgprs,
        scratch_bytes=int(scratch),
        dynamic_stack=descriptor.get("uses_dynamic_stack") == "1",
        lds_bytes=int(descriptor.get("group_segment_fixed_size", 0)),
        workgroup_sizes=_WORKGROUP_SIZES,
        wave_size=64 if is_wave64 else 32,
        wgp_mode=cpu.is_rdna,
        reserved_vector_registers=max(vector, int(descriptor.get("next_free_vgpr", 0))),
        interface={},
    )


def _scratch_ends(code: Iterable[Instruction]) -> Iterator[int]:
    for mnemonic, operands, _ in code:
        if mnemonic.startswith("scratch_") or (mnemonic.startswith("buffer_") and "off, s[0:3]" in operands):
            offset = operand_text.integer(operand_text.split(operands).modifiers.get("offset", "0"))
            yield (offset or 0) + mnemonics.access_bytes(mnemonic)


def function(name: str, body: dict[int, Instruction]) -> Function:
    for address in (address for address in body if body[address].mnemonic.startswith((".", "<"))):
        raise HotloopError(f"the disassembler does not know the instruction at {address:#x}")
    targets = _branch_targets(body)
    landings = set(targets.values())
    index: dict[int, int] = {}
    reached = True
    for address, instruction in body.items():
        # Alignment after a jump is filled with nops, which the assembly shows as a directive.
        if reached or address in landings or instruction.mnemonic not in ("s_nop", "s_code_end"):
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
