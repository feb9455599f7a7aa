"""`verify`: whether a code object's kernels declare all that they reach. It has no data of `link`'s."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from hotloop.amd.code import code_object
from hotloop.amd.code.code_object import CodeObject
from hotloop.amd.code.descriptor import Descriptor
from hotloop.amd.code.listing import instructions
from hotloop.amd.code.program import Kernel
from hotloop.amd.isa import occupancy
from hotloop.amd.isa.processors import most_scratch, processor, require_cpu
from hotloop.base import content
from hotloop.base.content import Kind
from hotloop.base.errors import HotloopError, about
from hotloop.base.files import StrPath
from hotloop.commands.verify.call_tree import CallTree, Reach
from hotloop.commands.verify.result import Problem, Verification, VerifiedKernel
from hotloop.llvm.experiment import disassembly

_NO_DISASSEMBLER = (
    "No llvm-objdump here knows this target, so the code was not checked. Install LLVM 22 or ROCm."
)


def verify(
    file: StrPath, *, dynamic_lds: int | None = None, toolchain: str = "auto", mcpu: str | None = None
) -> Verification:
    """`dynamic_lds` is what each launch adds, in bytes. `mcpu` picks a code object from a bundle."""
    source = content.read(file, mcpu)
    with about(source.name):
        if source.kind is not Kind.CODE_OBJECT:
            raise HotloopError(
                f"is {source.kind}, and this needs a code object", fix="Assemble and link it first."
            )
        image = code_object.parse(source.data)
        require_cpu(image.program.cpu, mcpu)
        if not image.is_linked:
            raise HotloopError(
                "is an object file that has not been linked", fix="Link it with ld.lld -shared."
            )
        listing = disassembly.listing(source, image.program.cpu, toolchain)
    tree = None if listing is None else CallTree(image, instructions(listing))
    kernels, problems, notes = [], [], []
    undecided = [_NO_DISASSEMBLER] * (not tree)
    for name in sorted(image.descriptors.keys() ^ image.entries.keys()):
        has = "a descriptor and no metadata" if name in image.descriptors else "metadata and no descriptor"
        problems.append(Problem(kernel=name, kind="descriptor", message=f"it has {has}"))
    for kernel in (kernel for kernel in image.program.kernels if kernel.name in image.descriptors):
        check = _Check(image, kernel, tree, dynamic_lds)
        problems += (
            Problem(kernel=kernel.name, kind=kind, message=text, path=path)
            for kind, text, path in check.problems()
        )
        kernels.append(VerifiedKernel(name=kernel.name, declared=check.declared, reached=check.reached))
        undecided += check.undecided
        notes += check.notes
    return Verification(
        file=source.name,
        cpu=image.program.cpu,
        kernels=tuple(kernels),
        problems=tuple(problems),
        undecided=tuple(dict.fromkeys(undecided)),
        notes=tuple(notes),
    )


_Found = Iterator[tuple[str, str, tuple[str, ...]]]  # the kind, the message and the path of each problem


class _Check:
    def __init__(
        self, image: CodeObject, kernel: Kernel, tree: CallTree | None, dynamic_lds: int | None
    ) -> None:
        self.undecided: list[str] = []
        self.notes: list[str] = []
        self._image = image
        self._kernel = kernel
        self._cpu = processor(image.program.cpu)
        self._descriptor: Descriptor = image.descriptors[kernel.name]
        self._entry: Mapping[str, Any] = image.entries[kernel.name]
        self._dynamic_lds = dynamic_lds
        self._reach: Reach | None = tree.reach(self._descriptor.entry) if tree else None

    @cached_property
    def declared(self) -> dict[str, int]:
        """The less of what the descriptor and the metadata say."""
        kernel, own, cpu = self._kernel, self._descriptor, self._cpu
        total = min(own.vector_registers(cpu), kernel.vector_registers)
        vgprs, agprs = total, min(total, kernel.agprs)
        if cpu.unified_agprs:
            vgprs = min(own.accum_offset, kernel.vector_registers - kernel.agprs)
            agprs = max(0, min(own.vector_registers(cpu) - own.accum_offset, kernel.agprs))
        return {
            "vgpr": vgprs,
            "agpr": agprs,
            "sgpr": kernel.sgprs if cpu.is_rdna else min(own.sgprs, kernel.sgprs),
            "scratch_bytes": min(own.scratch_bytes, kernel.scratch_bytes),
            "lds_bytes": min(own.lds_bytes, kernel.lds_bytes),
        }

    @property
    def reached(self) -> dict[str, int] | None:
        return {name: figure for name, (figure, _) in self._reach.most.items()} if self._reach else None

    def problems(self) -> _Found:
        yield from (("descriptor", message, ()) for message in self._disagreements())
        yield from (("launch", f"it cannot launch: {message}", ()) for message in self._limits())
        if reach := self._reach:
            yield from self._registers_and_stack(reach)
            yield from self._lds(reach)
            self.undecided += (f"{self._kernel.name}: {doubt}" for doubt in reach.doubts)

    def _disagreements(self) -> Iterator[str]:
        kernel, own, cpu = self._kernel, self._descriptor, self._cpu
        pairs: list[tuple[str, object, object]] = [
            ("LDS size", own.lds_bytes, kernel.lds_bytes),
            ("scratch size", own.scratch_bytes, kernel.scratch_bytes),
            ("wave size", 32 if own.is_wave32 else 64, kernel.wave_size),
            (
                "size of the arguments",
                own.kernarg_bytes,
                own.kernarg_bytes and self._entry.get(".kernarg_segment_size"),
            ),
        ]
        if ".uses_dynamic_stack" in self._entry:  # before version 5, only the metadata could say so
            pairs += [("dynamic stack", own.dynamic_stack, kernel.dynamic_stack)] * (self._image.version > 4)
        yield from (
            f"its {what} is {a} in the descriptor and {b} in the metadata" for what, a, b in pairs if a != b
        )
        room: list[tuple[str, int, int]] = [
            ("vector registers", own.vector_registers(cpu), kernel.vector_registers)
        ]
        room += [("SGPRs", own.sgprs, kernel.sgprs)] * (not cpu.is_rdna)
        if cpu.unified_agprs:
            room.append(("VGPRs", own.accum_offset, kernel.vector_registers - kernel.agprs))
            room.append(("AGPRs", max(0, own.vector_registers(cpu) - own.accum_offset), kernel.agprs))
        yield from (
            f"its descriptor has room for {a} {what}, and its metadata says {b}"
            for what, a, b in room
            if a < b
        )
        if (own.scratch_bytes or own.dynamic_stack) and not own.has_scratch:
            yield "its descriptor asks for scratch, and does not enable it"
        if self._image.functions.get(own.entry, ("",))[0] != kernel.name:
            yield "its descriptor does not point at its code"

    def _limits(self) -> Iterator[str]:
        own, cpu, size = self._descriptor, self._cpu, self._kernel.workgroup_sizes[1]
        wave_size = self._kernel.wave_size
        budget = occupancy.launch_budget(cpu, size, wave_size, wgp_mode=self._kernel.wgp_mode)
        if size > 1024:
            yield f"a work-group cannot have {size} work-items"
        elif (total := own.vector_registers(cpu)) > budget:
            yield f"it has {total} vector registers, and a work-group of {size} leaves each wave {budget}"
        if (lds := own.lds_bytes + (self._dynamic_lds or 0)) > cpu.lds_bytes:
            yield f"it has {lds} bytes of LDS, of {cpu.lds_bytes} at most"
        if own.scratch_bytes > (most := most_scratch(self._image.program.cpu, wave_size)):
            yield f"it has {own.scratch_bytes} bytes of scratch, of {most} at most"

    def _registers_and_stack(self, reach: Reach) -> _Found:
        for name, unit in (
            ("vgpr", "VGPRs"),
            ("agpr", "AGPRs"),
            ("sgpr", "SGPRs"),
            ("scratch_bytes", "bytes of scratch"),
        ):
            needed, path = reach.most[name]
            is_open = name == "scratch_bytes" and reach.unbounded and self._kernel.dynamic_stack
            if needed > self.declared[name] and not is_open:
                kind = name.removesuffix("_bytes")
                yield (
                    kind,
                    f"it declares {self.declared[name]} {unit}, and {path[-1]} needs at least {needed}",
                    path,
                )
        if reach.unbounded and not self._kernel.dynamic_stack:
            why, path = reach.unbounded
            if self._image.version > 4 or self.declared["scratch_bytes"] <= reach.most["scratch_bytes"][0]:
                yield "scratch", f"it has no dynamic stack, and {path[-1]} {why}", path
            else:
                self.undecided.append(
                    f"{self._kernel.name}: {path[-1]} {why}, and before version 5 a stack has a fixed size."
                )

    def _lds(self, reach: Reach) -> _Found:
        if path := reach.without_lds:
            yield (
                "lds",
                f"{path[-1]} traps before it uses LDS, as one that was compiled without its addresses does",
                path,
            )
        needed, path = reach.most["lds_bytes"]
        static = self.declared["lds_bytes"]
        if needed <= static + (self._dynamic_lds or 0):
            return
        message = f"{path[-1]} reaches LDS up to byte {needed}, and it declares {static}"
        # Dynamic LDS starts where the static ends, and only a launch knows its size.
        looks_dynamic = (
            self._kernel.is_told_dynamic_lds_size or static in reach.lds_offsets or not (static or path[1:])
        )
        if self._dynamic_lds is None and looks_dynamic:
            self.notes.append(
                f"{self._kernel.name} needs dynamic LDS: {message}. --dynamic-lds checks its size."
            )
        elif self._dynamic_lds is None and not path[1:]:
            self.undecided.append(f"{self._kernel.name}: {message}. Give its dynamic LDS with --dynamic-lds.")
        else:
            yield (
                "lds",
                message + f", with {self._dynamic_lds} more at launch" * bool(self._dynamic_lds),
                path,
            )
