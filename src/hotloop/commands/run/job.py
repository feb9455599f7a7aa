"""`run` and `equiv`: from files to runs of the emulator."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from hotloop.amd.code.program import Program
from hotloop.amd.emulate import comparison
from hotloop.amd.emulate import launch as launches
from hotloop.amd.emulate.execution import MAX_STEPS, execute
from hotloop.amd.emulate.result import Equivalence, Run
from hotloop.base import arrays, content
from hotloop.base.content import Kind
from hotloop.base.errors import HotloopError
from hotloop.base.files import StrPath, protect, write_atomically
from hotloop.llvm.experiment import loading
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
    if source.kind is Kind.LISTING:
        raise HotloopError(
            f"is {source.kind}", file=source.name, fix="Give assembly, LLVM IR or a code object."
        )
    name, program, compiled_by, _ = loading.of_content(source, toolchain, CompileOptions(mcpu=mcpu))
    # A fault's line is one of the assembly that IR compiles to.
    return program, f"{name}, compiled with {compiled_by.toolchain}" if compiled_by else name
