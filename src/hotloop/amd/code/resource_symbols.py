"""What LLVM's assembly says that each function uses, and rewriting what it says of a kernel."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from hotloop.amd.code.descriptor import Descriptor
from hotloop.amd.code.kernel import Kernel, described
from hotloop.amd.isa.processors import Processor
from hotloop.base.errors import HotloopError

_SET = re.compile(
    r'^\t\.set "?(?:\.L)?(.*?)\.(num_vgpr|num_agpr|numbered_sgpr|private_seg_size)"?, (.*)', re.MULTILINE
)
_OWN = re.compile(r"\d+")
_METADATA = re.compile(
    r"^\t\.amdgpu_metadata\n---\n(.*?)^\.\.\.\n\s*\.end_amdgpu_metadata\n", re.MULTILINE | re.DOTALL
)
_SECTION = re.compile(r"^(amdhsa\.\w+):(.*\n(?: .*\n)*)", re.MULTILINE)
_ENTRY = re.compile(r"^  - .*\n(?:    .*\n)*", re.MULTILINE)
_FIELD = re.compile(r"^  [ -] \.(\w+): +(.*)", re.MULTILINE)
_DESCRIPTOR = re.compile(r'^\t\.amdhsa_kernel "?(.*?)"?\n(?:\t\t.*\n)*', re.MULTILINE)
_HEADER = re.compile(r"^\t\.(?:amdgcn_target|amdhsa_code_object_version) .*\n", re.MULTILINE)
_KERNELS = "amdhsa.kernels"


@dataclass(frozen=True, slots=True)
class Resources:
    vgprs: int = 0
    agprs: int = 0
    sgprs: int = 0  # without VCC and the others that follow them
    stack_bytes: int = 0
    dynamic_stack: bool = False


@dataclass(slots=True)
class Compiled:
    """What the linker needs of a module's assembly."""

    header: str  # its target and code object version
    functions: dict[str, list[int]]  # the VGPRs, AGPRs, SGPRs and frame of each, without its callees'
    kernels: dict[str, str]  # the metadata of each, as text
    sections: dict[str, str]  # the rest of the metadata
    cu_mode: bool  # RDNA: a work-group stays on one compute unit

    @property
    def version(self) -> int:
        return int(self.header.split()[-1])


def read(text: str) -> Compiled:
    own: dict[str, dict[str, int]] = {}
    for name, what, expression in _SET.findall(text):
        # A register count is `max(own, callees...)`, and a stack size is `own+max(callees...)`.
        if not (
            number := _OWN.match(
                expression if what == "private_seg_size" else expression.removeprefix("max(")
            )
        ):
            raise HotloopError(f"its assembly gives {name}.{what} as {expression}, which hotloop cannot read")
        own.setdefault(name, {})[what] = int(number[0])
    fields = "num_vgpr", "num_agpr", "numbered_sgpr", "private_seg_size"
    metadata = _METADATA.search(text)
    sections = dict(_SECTION.findall(metadata[1] if metadata else ""))
    entries = _ENTRY.findall(sections.pop(_KERNELS, ""))
    return Compiled(
        header="".join(_HEADER.findall(text)),
        functions={name: [values.get(each, 0) for each in fields] for name, values in own.items()},
        kernels={_unquoted(field(entry, "symbol")).removesuffix(".kd"): entry for entry in entries},
        sections=sections,
        cu_mode=".amdhsa_workgroup_processor_mode 0" in text,
    )


def field(entry: str, name: str) -> str:
    return next((match[2] for match in _FIELD.finditer(entry) if match[1] == name), "")


def kernel_of(entry: str, module: Compiled, cpu: Processor) -> Kernel:
    """From its metadata alone, which is all that is known before the module is assembled."""
    metadata = {f".{name}": int(value) for name, value in _FIELD.findall(entry) if value.isdecimal()}
    metadata[".uses_dynamic_stack"] = field(entry, "uses_dynamic_stack") == "true"
    modes = Descriptor(
        wavefront_size32=metadata[".wavefront_size"] == 32, workgroup_processor_mode=not module.cu_mode
    )
    return described(field(entry, "name"), 0, modes, metadata, cpu, 0)


def with_fields(entry: str, values: Mapping[str, object]) -> str:
    """Of a kernel's metadata. Those that it does not have are left out."""
    return _FIELD.sub(
        lambda m: m[0].removesuffix(m[2]) + str(values[m[1]]).lower() if m[1] in values else m[0], entry
    )


def with_resources(text: str, kernels: Mapping[str, Resources], totals: Mapping[str, int]) -> str:
    """With these kernels' descriptors rewritten, and no metadata. `totals` are of VGPRs and AGPRs."""

    def symbol(match: re.Match[str]) -> str:
        if not (needs := kernels.get(match[1])):
            return match[0]
        values = {"num_vgpr": needs.vgprs, "num_agpr": needs.agprs, "numbered_sgpr": needs.sgprs}
        return match[0].removesuffix(match[3]) + str(values.get(match[2], needs.stack_bytes))

    def descriptor(match: re.Match[str]) -> str:
        if not (needs := kernels.get(match[1])):
            return match[0]
        accum_offset = max(4, needs.vgprs + -needs.vgprs % 4)
        # The register counts have floors that stand for the most waves, so they only ever rise.
        values = {
            "next_free_vgpr": f"max(\\2, {totals[match[1]]})",
            "next_free_sgpr": f"max(\\2, {needs.sgprs})",
            "accum_offset": accum_offset,
            "private_segment_fixed_size": needs.stack_bytes,
            "uses_dynamic_stack": int(needs.dynamic_stack),
            "reserve_vcc": 1,
        }
        lines = match[0]
        for name, value in values.items():
            lines = re.sub(rf"(\.amdhsa_{name} )(.*)", rf"\g<1>{value}", lines)
        return lines

    text = _METADATA.sub("", text)
    return _DESCRIPTOR.sub(descriptor, _SET.sub(symbol, text)) if kernels else text


def metadata_module(modules: Iterable[Compiled], entries: Iterable[str]) -> str:
    """Assembly with one note for all kernels. The target that says most about its features stands for all."""
    chosen, *others = sorted(modules, key=lambda module: -len(module.header))
    formats = dict.fromkeys(
        line for m in (chosen, *others) for line in m.sections.get("amdhsa.printf", "").split("\n")
    )
    sections = {_KERNELS: "\n" + "".join(entries), **chosen.sections}
    if printed := "".join(f"{line}\n" for line in formats if line.strip()):
        sections["amdhsa.printf"] = f"\n{printed}"
    body = "".join(f"{name}:{text if text.strip() else ' []' + text}" for name, text in sections.items())
    return f"{chosen.header}\t.amdgpu_metadata\n---\n{body}...\n\t.end_amdgpu_metadata\n"


def _unquoted(scalar: str) -> str:
    return scalar[1:-1].replace("''", "'") if scalar[:1] in "'\"" else scalar
