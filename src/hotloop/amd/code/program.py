"""Machine code and its kernels' resources, whether read from assembly or from a code object."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from hotloop.base.errors import HotloopError

_TARGET_ID = re.compile(r"(amd\w[\w.]*-\w*-amdhsa)-\w*-(gfx[\w-]+?)((?::\w+[+-])*)")
_SCRATCH_BASE = re.compile(r"s(\d+), s\1, s\d+")

# What the register allocator decides. The rest of a kernel's metadata is its interface.
_ALLOCATION_KEYS = {
    ".agpr_count",
    ".private_segment_fixed_size",
    ".sgpr_count",
    ".sgpr_spill_count",
    ".vgpr_count",
    ".vgpr_spill_count",
}


class SourceLine(NamedTuple):
    file: str  # without its folder
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


class Instruction(NamedTuple):
    mnemonic: str
    operands: str
    source: SourceLine | None


@dataclass(frozen=True, slots=True)
class Function:
    name: str
    instructions: tuple[Instruction, ...]
    jumps: Mapping[int, int]  # from the index of each branch to the index of its target
    labels: Mapping[int, str]
    places: tuple[int, ...]  # each instruction's line in assembly, or its address in a code object

    def vgprs_named(self, among: range) -> int | None:
        """The greatest count in `among` whose last VGPR an operand ends with."""
        operands = " ".join([instruction.operands for instruction in self.instructions])
        return next(
            (n for n in reversed(among) if re.search(rf"v(?<![\w.]v)(?:\[\d+:)?{n - 1}\b", operands)), None
        )

    def charged_lines(self) -> list[SourceLine | None]:
        """Spill code and copies often have no line of their own. They serve the instruction after them."""
        lines = [instruction.source for instruction in self.instructions]
        for index in reversed(range(len(lines) - 1)):
            lines[index] = lines[index] or lines[index + 1]
        return lines

    def writes_exec(self) -> bool:
        return any(
            "saveexec" in mnemonic or "_cmpx_" in mnemonic or operands.startswith("exec")
            for mnemonic, operands, _ in self.instructions
        )

    def scratch_descriptor(self) -> str:
        """The buffer resource for scratch, on targets that have no scratch instructions.

        A kernel's prologue adds the wave's offset to its first register. Other functions get it in s[0:3].
        """
        for instruction in self.instructions:
            match = (
                _SCRATCH_BASE.fullmatch(instruction.operands) if instruction.mnemonic == "s_add_u32" else None
            )
            if match and int(match[1]) % 4 == 0:
                return f"s[{match[1]}:{int(match[1]) + 3}]"
            if instruction.mnemonic.startswith("buffer_"):
                break
        return "s[0:3]"


@dataclass(frozen=True, slots=True)
class Kernel:
    name: str
    vector_registers: int  # VGPRs and AGPRs, as the target adds them up
    agprs: int
    sgprs: int
    scratch_bytes: int
    dynamic_stack: bool
    lds_bytes: int
    workgroup_sizes: tuple[int, int]
    wave_size: int
    wgp_mode: bool
    # What the descriptor reserves: more than is used, where the source caps the waves on a SIMD.
    reserved_vector_registers: int
    interface: Mapping[str, object]  # what a launch relies on

    @property
    def is_told_dynamic_lds_size(self) -> bool:
        return "hidden_dynamic_lds_size" in repr(self.interface.get(".args"))


@dataclass(frozen=True, slots=True)
class Program:
    cpu: str
    versioned_triple: bool  # spelled amdgpu9.42, as LLVM 24 does
    kernels: tuple[Kernel, ...]
    functions: Mapping[str, Function] | None  # None for a code object that was not disassembled
    source_paths: Mapping[str, str] = field(default_factory=dict)  # by the name in a `SourceLine`
    estimated: tuple[str, ...] = ()  # the kernels' resources that the input does not state


class Target(NamedTuple):
    triple: str
    cpu: str
    features: tuple[str, ...]  # as LLVM spells them: -xnack

    @property
    def is_versioned(self) -> bool:
        return self.triple.startswith("amdgpu")


def target(target_id: str) -> Target:
    """The parts of an id such as `amdgcn-amd-amdhsa--gfx942:xnack-`."""
    match = _TARGET_ID.fullmatch(target_id)
    if not match:
        raise HotloopError(f"is made for {target_id!r}, not for an AMD GPU under HSA")
    return Target(
        match[1], match[2], tuple(feature[-1] + feature[:-1] for feature in match[3].split(":")[1:])
    )


def kernel_entries(metadata: Any) -> dict[str, dict[str, Any]]:
    """The entries of `amdhsa.kernels`, by the name of each kernel's symbol."""
    try:
        return {str(entry[".symbol"]).removesuffix(".kd"): entry for entry in metadata["amdhsa.kernels"]}
    except (KeyError, TypeError) as error:
        raise HotloopError("its AMDGPU metadata is damaged, or older than code object version 3") from error


def kernel(
    name: str, entry: Mapping[str, Any], reserved: int, wgp_mode: bool, descriptor: Mapping[str, str]
) -> Kernel:
    """A kernel from its metadata entry and the facts that only its descriptor has."""
    try:
        x, y, z = entry.get(".reqd_workgroup_size", (0, 0, 0))
        required = int(x) * int(y) * int(z)
        found = Kernel(
            name=name,
            vector_registers=int(entry[".vgpr_count"]),
            agprs=int(entry.get(".agpr_count", 0)),
            sgprs=int(entry[".sgpr_count"]),
            scratch_bytes=int(entry[".private_segment_fixed_size"]),
            dynamic_stack=bool(entry.get(".uses_dynamic_stack")),
            lds_bytes=int(entry[".group_segment_fixed_size"]),
            workgroup_sizes=(required or 1, required or int(entry[".max_flat_workgroup_size"])),
            wave_size=int(entry[".wavefront_size"]),
            wgp_mode=wgp_mode,
            reserved_vector_registers=max(reserved, int(entry[".vgpr_count"])),
            interface={**{key: entry[key] for key in entry if key not in _ALLOCATION_KEYS}, **descriptor},
        )
    except (KeyError, TypeError, ValueError) as error:
        raise HotloopError(f"the metadata of kernel {name} is incomplete or damaged: {error}") from error
    if found.wave_size not in (32, 64) or min(found.workgroup_sizes) < 1:
        raise HotloopError(f"the metadata of kernel {name} gives an impossible wave or work-group size")
    return found
