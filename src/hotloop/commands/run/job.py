"""`run` and `equiv`: from files to runs of the emulator."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from hotloop.amd.code.program import Program
from hotloop.amd.emulate import comparison
from hotloop.amd.emulate import launch as launches
from hotloop.amd.emulate.execution import MAX_STEPS, execute, require_emulated
from hotloop.amd.emulate.result import Equivalence, Run
from hotloop.amd.isa.processors import require_cpu
from hotloop.base import arrays, content
from hotloop.base.content import Kind
from hotloop.base.errors import HotloopError, Undecided, about
from hotloop.base.files import StrPath, protect, write_atomically
from hotloop.llvm.experiment import machine_code
from hotloop.llvm.experiment.provenance import CompileOptions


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
    program, given = _read(file, toolchain, mcpu), launches.read(launch, seed)
    paths = {} if out is None else {index: Path(out, f"arg{index}.npy") for index in given.buffers}
    protect([file, *given.files], paths.values())
    result = execute(*program, given, max_steps)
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
    programs, given = [_read(file, toolchain, mcpu) for file in (a, b)], launches.read(launch, seed)
    first, second = (execute(*program, given, max_steps) for program in programs)
    return comparison.compare(given, first, second, snr)


def _read(file: StrPath, toolchain: str, mcpu: str | None) -> tuple[Program, str]:
    """With the name to call it by."""
    source = content.read(file, mcpu)
    name = source.name
    with about(name):
        if source.kind in (Kind.ASSEMBLY, Kind.CODE_OBJECT):
            program = machine_code.read(source, toolchain, mcpu)
        elif source.kind in (Kind.IR, Kind.BITCODE):
            program, compiled_by = machine_code.compiled(source, toolchain, CompileOptions(mcpu=mcpu))
            name += f", compiled with {compiled_by.toolchain}"  # a fault's line is one of that assembly
        else:
            raise HotloopError(f"is {source.kind}", fix="Give assembly, LLVM IR or a code object.")
        require_cpu(program.cpu, mcpu)
        if not program.functions:
            require_emulated(program.cpu)
            raise Undecided("cannot be disassembled", fix=machine_code.how_to_get_disassembler(program.cpu))
    return program, name
