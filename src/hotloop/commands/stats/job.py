"""`stats`: what the back end made of the kernels in a file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from hotloop.amd.analysis.metrics import FunctionStats, KernelStats, measure
from hotloop.amd.code.program import Program
from hotloop.amd.isa.processors import processor, without_features
from hotloop.base import content
from hotloop.base.content import Content
from hotloop.base.errors import HotloopError, about
from hotloop.base.files import StrPath
from hotloop.llvm.experiment import machine_code
from hotloop.llvm.experiment.provenance import CompileOptions, Provenance


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    file: str
    cpu: str
    compiled_by: Provenance | None  # None unless the file is LLVM IR
    kernels: tuple[KernelStats, ...]
    functions: tuple[FunctionStats, ...]  # those that are not kernels
    notes: tuple[str, ...]
    estimated: tuple[str, ...] = ()  # the kernels' resources that a listing does not state
    program: Program | None = field(default=None, repr=False, compare=False)  # not public


def stats(
    file: StrPath,
    *,
    toolchain: str = "auto",
    mcpu: str | None = None,
    stage: str | None = None,
    fp_fusion: bool | None = None,
    respell: bool = False,
    dynamic_lds: int = 0,
) -> Stats:
    """Measure assembly, a code object, or LLVM IR as its own compiler builds it."""
    options = CompileOptions(mcpu=mcpu, stage=stage, fp_fusion=fp_fusion, respell=respell)
    return measure_content(content.read(file, mcpu), toolchain, options, dynamic_lds)


def measure_content(source: Content, toolchain: str, options: CompileOptions, dynamic_lds: int) -> Stats:
    if options.mcpu:
        processor(without_features(options.mcpu))
    if dynamic_lds < 0:
        raise HotloopError(f"dynamic LDS cannot be {dynamic_lds} bytes")
    if toolchain != "auto":
        _check_toolchain_name(toolchain)
    program, provenance = machine_code.of_any(source, toolchain, options)
    with about(source.name):
        kernels, functions = measure(program, dynamic_lds)
    return Stats(
        file=source.name,
        cpu=program.cpu,
        compiled_by=provenance,
        kernels=tuple(replace(each, in_loops=None) if each._unfollowed else each for each in kernels),
        functions=tuple(replace(each, in_loops=None) if each._unfollowed else each for each in functions),
        notes=tuple(_notes(program, kernels, functions, options)),
        estimated=program.estimated,
        program=program,
    )


def _notes(
    program: Program, kernels: Sequence[KernelStats], others: Sequence[FunctionStats], options: CompileOptions
) -> Iterator[str]:
    cpu = processor(program.cpu)
    if not program.functions:
        advice = machine_code.how_to_get_disassembler(program.cpu)
        yield f"Nothing was counted, as only the metadata was read. {advice}"
    if program.estimated:
        target = "" if options.mcpu else f" It names no target, and looks like {program.cpu}."
        yield f"In a listing, these are estimated from the code: {', '.join(program.estimated)}.{target}"
    for each in (*kernels, *others):
        if way_out := each._unfollowed:
            yield f"{each.name} may have more loops: `{way_out}` at {way_out.place} cannot be followed."
    if cpu.unified_agprs and program.unlisted:
        yield f"These unknown opcodes were classed by their names: {', '.join(program.unlisted)}."
    for each in (each for each in kernels if each.lds_bytes > cpu.lds_bytes):
        yield f"{each.name} cannot launch: a work-group has at most {cpu.lds_bytes} bytes of LDS."


def _check_toolchain_name(spec: str) -> None:
    from hotloop.llvm.toolchain.discovery import Toolchains  # slower to load than assembly is to measure

    Toolchains(spec)
