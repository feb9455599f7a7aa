"""What each kind of input can show of the back end's work."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from hotloop.amd.code import assembly
from hotloop.amd.code.program import Program
from hotloop.base.content import Content, Kind
from hotloop.base.errors import HotloopError
from hotloop.commands.mfma import pipeline as pipelines
from hotloop.commands.mfma.history import DUMP_OPTIONS, LATE_PASS_NAME, SPARSE_DUMP_OPTION, History, history
from hotloop.commands.mfma.pipeline import Pipeline
from hotloop.llvm.experiment.provenance import CompileOptions
from hotloop.llvm.experiment.round_trip import Rejected
from hotloop.llvm.ir import llvm_ir
from hotloop.llvm.mir import mir, mir_dump
from hotloop.llvm.toolchain.base import MIR_STAGE
from hotloop.llvm.toolchain.discovery import Toolchains

_WRONG_POINT = "has no MIR from between register coalescing and allocation"


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    histories: dict[str, History | None]  # None for a function that has no MFMA to follow
    cpu: str | None
    ir: llvm_ir.Module | None = None
    pipeline: Pipeline | None = None  # this and the rest are there if the input could be compiled
    program: Program | None = None
    llvm_explains: bool = False
    commands: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)


def gather(
    source: Content, toolchains: Toolchains, options: CompileOptions, strategy: str | None
) -> Evidence:
    if source.kind in (Kind.IR, Kind.BITCODE):
        return _traced(pipelines.from_ir(source, toolchains, options, strategy))
    if source.kind is Kind.MIR:
        return _from_mir(source, toolchains, options, strategy)
    if source.kind is not Kind.MIR_DUMP:
        raise HotloopError(
            f"is {source.kind}, and this needs LLVM IR or MIR",
            fix="Give the IR that it was compiled from. `hotloop stats` counts the banks in final code.",
        )
    _refuse_strategy(strategy, "a dump cannot be compiled again")
    note = "A dump cannot be compiled again, so there are no experiments or final counts. IR gives them."
    return Evidence(histories=_histories(source.text), cpu=options.mcpu, notes=[note])


def _from_mir(
    source: Content, toolchains: Toolchains, options: CompileOptions, strategy: str | None
) -> Evidence:
    module = mir.parse(mir.as_llvm_prints_it(source.text))
    if not all(function.is_ready_for_scheduler for function in module.functions):
        raise HotloopError(_WRONG_POINT, fix=f"Write it with -stop-before={MIR_STAGE}.")
    try:
        evidence = _traced(pipelines.from_mir(source, module, toolchains, options, strategy))
        evidence.notes.append("The MIR was resumed, which can give other code than compiling its IR does.")
        if "debug-location" not in source.text:
            evidence.notes.append(
                "The MIR has no source lines. Triton's dump leaves them out; its .llir has them."
            )
        return evidence
    except Rejected as reason:
        _refuse_strategy(strategy, str(reason))
        ir = llvm_ir.Module(module.ir)
        return Evidence(
            histories={f.name: History(f.name, f, ir.source_line) for f in module.functions},
            cpu=options.mcpu or min(ir.cpus, default=None),
            ir=ir,
            notes=[f"The MIR was not compiled further: {reason}."],
        )


def _traced(pipeline: Pipeline) -> Evidence:
    """One compile, by the real back end, gives the MIR at every point and the final code."""
    if "print-before" not in pipeline.known_options:
        identity = pipeline.subject.toolchain.identity
        raise HotloopError(
            f"{identity} takes no options, so it cannot print MIR", fix="Try --toolchain llvm."
        )
    explains = "debug-only" in pipeline.known_options
    dumps = (*DUMP_OPTIONS, *[SPARSE_DUMP_OPTION] * ("smfmac" in pipeline.subject.module.text))
    text, log = pipeline.run((*dumps, *[f"-debug-only={LATE_PASS_NAME}"] * explains))
    return Evidence(
        histories=_histories(log),
        cpu=pipeline.subject.cpu,
        ir=pipeline.subject.module,
        pipeline=pipeline,
        program=assembly.parse_without_lines(text),
        llvm_explains=explains,
        commands=pipeline.commands(dumps),
    )


def _histories(log: str) -> dict[str, History | None]:
    histories: dict[str, History | None] = {}
    by_function = defaultdict(list)
    for snapshot in mir_dump.snapshots(log):
        by_function[snapshot.name].append(snapshot)
    for name, snapshots in by_function.items():
        has_mfmas = any("MFMA" in snapshot.text or "mfma" in snapshot.text for snapshot in snapshots)
        histories[name] = history(snapshots) if has_mfmas else None
        if has_mfmas and not histories[name]:
            raise HotloopError(f"{_WRONG_POINT} for {name}", fix=f"Write it with {' '.join(DUMP_OPTIONS)}.")
    return histories


def _refuse_strategy(strategy: str | None, reason: str) -> None:
    if strategy:
        raise HotloopError(f"--sched-strategy would have no effect: {reason}", fix="Drop it, or give the IR.")
