"""`run` and `equiv`: from files to runs of the emulator."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from hotloop.amd.code import image
from hotloop.amd.code.image import Image
from hotloop.amd.emulate import comparison
from hotloop.amd.emulate import launch as launches
from hotloop.amd.emulate.execution import MAX_STEPS, execute, require_emulated
from hotloop.amd.emulate.result import Equivalence, Run
from hotloop.amd.isa.processors import require_cpu
from hotloop.base import arrays, content
from hotloop.base.content import Content, Kind
from hotloop.base.errors import HotloopError, Undecided, about
from hotloop.base.files import StrPath, protect, write_atomically


def run(
    file: StrPath,
    launch: StrPath,
    out: StrPath | None = None,
    *,
    seed: int | None = None,
    max_steps: int = MAX_STEPS,
    toolchain: str = "auto",
    mcpu: str | None = None,
) -> Run:
    """Run a kernel on the CPU. If it reaches its end, its buffers go to the folder `out`, if given."""
    program, given = _image(file, toolchain, mcpu), launches.read(launch, seed)
    paths = {} if out is None else {index: Path(out, f"arg{index}.npy") for index in given.buffers}
    protect([file, *given.files], paths.values())
    result = execute(program, given, max_steps)
    if not result.finished:
        return result
    for index, path in paths.items():
        write_atomically(path, arrays.encode(result.buffers[index]))
    return replace(result, files=tuple(map(str, paths.values())))


def equiv(
    a: StrPath,
    b: StrPath,
    launch: StrPath,
    *,
    snr: float | None = None,
    seed: int | None = None,
    max_steps: int = MAX_STEPS,
    toolchain: str = "auto",
    mcpu: str | None = None,
) -> Equivalence:
    """Run two builds of a kernel on the same inputs. Their outputs must be identical, or reach `snr` dB."""
    programs, given = [_image(file, toolchain, mcpu) for file in (a, b)], launches.read(launch, seed)
    first, second = (execute(program, given, max_steps) for program in programs)
    return comparison.compare(given, first, second, snr)


def _image(file: StrPath, toolchain: str, mcpu: str | None) -> Image:
    source = content.read(file, mcpu)
    with about(source.name):
        if source.kind is Kind.ASSEMBLY:
            found = image.of_assembly(source.name, source.text, mcpu)
        elif source.kind is Kind.CODE_OBJECT:
            found = _disassembled(source, toolchain)
        elif source.kind in (Kind.IR, Kind.BITCODE):
            found = _compiled(source, toolchain, mcpu)
        else:
            raise HotloopError(f"is {source.kind}", fix="Give assembly, LLVM IR or a code object.")
        require_cpu(found.cpu, mcpu)
    return found


# These import late: most runs are of assembly, and need no toolchain.


def _disassembled(source: Content, toolchain: str) -> Image:
    from hotloop.amd.code import code_object
    from hotloop.llvm.experiment.disassembly import listing

    parsed = code_object.parse(source.data)
    require_emulated(parsed.program.cpu)
    if (text := listing(source, parsed.program.cpu, toolchain)) is None:
        raise Undecided(
            f"no llvm-objdump that knows {parsed.program.cpu} was found", fix="Give its assembly."
        )
    return image.of_code_object(source.name, parsed, text)


def _compiled(source: Content, toolchain: str, mcpu: str | None) -> Image:
    from hotloop.llvm.experiment.subject import CompileOptions, load
    from hotloop.llvm.toolchain.discovery import Toolchains

    with Toolchains(toolchain) as toolchains:
        subject = load(source, toolchains, CompileOptions(mcpu=mcpu))
        # A fault's line is one of this assembly, and not of the IR.
        name = f"{source.name}, compiled with {subject.provenance.toolchain}"
        return image.of_assembly(name, subject.compile().assembly)
