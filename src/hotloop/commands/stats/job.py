"""`stats`: what the back end made of the kernels in a file."""

from __future__ import annotations

from dataclasses import dataclass, field

from hotloop.amd.analysis.metrics import FunctionStats, KernelStats, measure
from hotloop.amd.code import assembly, listing
from hotloop.amd.code.program import Program
from hotloop.amd.isa.processors import processor, require_cpu
from hotloop.base import content
from hotloop.base.content import Content, Kind
from hotloop.base.errors import HotloopError, about
from hotloop.base.files import StrPath
from hotloop.llvm.experiment.provenance import Provenance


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


@dataclass(frozen=True, slots=True, kw_only=True)
class Options:
    toolchain: str
    mcpu: str | None
    stage: str | None
    fp_fusion: bool | None
    respell: bool
    dynamic_lds: int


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
    options = Options(
        toolchain=toolchain,
        mcpu=mcpu,
        stage=stage,
        fp_fusion=fp_fusion,
        respell=respell,
        dynamic_lds=dynamic_lds,
    )
    return measure_content(content.read(file, mcpu), options)


def measure_content(source: Content, options: Options) -> Stats:
    if options.mcpu:
        processor(options.mcpu)
    if options.dynamic_lds < 0:
        raise HotloopError(f"dynamic LDS cannot be {options.dynamic_lds} bytes")
    if options.toolchain != "auto":
        _check_toolchain_name(options.toolchain)
    provenance = None
    with about(source.name):
        if source.kind is Kind.ASSEMBLY:
            program = assembly.parse(source.text, options.mcpu)
        elif source.kind is Kind.LISTING:
            program = listing.parse(source.text, options.mcpu)
        elif source.kind is Kind.CODE_OBJECT:
            from hotloop.llvm.experiment.disassembly import disassembled

            program = disassembled(source, options.toolchain)
        elif source.kind in (Kind.IR, Kind.BITCODE):
            program, provenance = _compiled(source, options)
        else:
            raise HotloopError(f"is {source.kind}", fix="Give assembly, LLVM IR or a code object.")
        require_cpu(program.cpu, options.mcpu)
        kernels, functions = measure(program, options.dynamic_lds)
    notes = []
    if program.functions is None:
        notes.append(f"No llvm-objdump that knows {program.cpu} was found, so only the metadata was read.")
    if program.estimated:
        target = f" It names no target, and looks like {program.cpu}." * (not options.mcpu)
        notes.append(
            f"In a listing, these are estimated from the code: {', '.join(program.estimated)}.{target}"
        )
    most = processor(program.cpu).lds_bytes
    notes += [
        f"{k.name} cannot launch: a work-group has at most {most} bytes of LDS."
        for k in kernels
        if k.lds_bytes > most
    ]
    return Stats(
        file=source.name,
        cpu=program.cpu,
        compiled_by=provenance,
        kernels=kernels,
        functions=functions,
        notes=tuple(notes),
        estimated=program.estimated,
        program=program,
    )


# These import late: measuring assembly is quicker than loading what they need.


def _check_toolchain_name(spec: str) -> None:
    from hotloop.llvm.toolchain.discovery import Toolchains

    Toolchains(spec)


def _compiled(source: Content, options: Options) -> tuple[Program, Provenance]:
    from hotloop.llvm.experiment.subject import CompileOptions, load
    from hotloop.llvm.toolchain.discovery import Toolchains

    with Toolchains(options.toolchain) as toolchains:
        how = CompileOptions(
            mcpu=options.mcpu, stage=options.stage, fp_fusion=options.fp_fusion, respell=options.respell
        )
        subject = load(source, toolchains, how)
        return assembly.parse(subject.compile().assembly), subject.provenance
