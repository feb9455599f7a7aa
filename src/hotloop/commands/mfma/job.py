"""`mfma`: from IR or MIR to an audit of each kernel."""

from __future__ import annotations

from dataclasses import replace

from hotloop.amd.isa.processors import processor
from hotloop.base import content
from hotloop.base.errors import HotloopError, about
from hotloop.base.files import StrPath
from hotloop.base.workers import Progress, Workers
from hotloop.commands.mfma import pressure, rules, traffic, verdicts
from hotloop.commands.mfma import stage as stages
from hotloop.commands.mfma.comparison import Other
from hotloop.commands.mfma.evidence import Evidence, gather
from hotloop.commands.mfma.experiments import Laboratory
from hotloop.commands.mfma.kernel import Auditor
from hotloop.commands.mfma.pipeline import STRATEGY
from hotloop.commands.mfma.result import Audit, Experiment, Family, KernelAudit
from hotloop.llvm.experiment.provenance import CompileOptions
from hotloop.llvm.experiment.round_trip import Rejected
from hotloop.llvm.ir import inline_asm
from hotloop.llvm.toolchain import probes
from hotloop.llvm.toolchain.base import JobFailed
from hotloop.llvm.toolchain.discovery import Toolchains

_FIRST_WITH_TWO_FORMS = "gfx90a"


def mfma(
    file: StrPath,
    *,
    against: StrPath | None = None,
    sched_strategy: str | None = None,
    experiments: bool = True,
    jobs: int | None = None,
    toolchain: str = "auto",
    mcpu: str | None = None,
    stage: str | None = None,
    fp_fusion: bool | None = None,
    respell: bool = False,
    progress: Progress | None = None,
) -> Audit:
    """Explain where each MFMA accumulator in LLVM IR or MIR ends up, and which pass owns that."""
    options = CompileOptions(mcpu=mcpu, stage=stage, fp_fusion=fp_fusion, respell=respell)
    workers = Workers(jobs, progress)
    source = content.read(file, mcpu)
    second = None if against is None else content.read(against, mcpu)
    with Toolchains(toolchain) as toolchains, about(source.name):
        evidence = gather(source, toolchains, options, sched_strategy)
        other = second and Other(second, toolchains, options, sched_strategy)
        job = _Job(evidence, workers if experiments else None)
        kernels = [job.audit(name) for name in evidence.histories]
    compiled_by = evidence.pipeline.subject.provenance if evidence.pipeline else None
    if other and second:
        alone = sum(bool(kernel.shapes) for kernel in kernels) == 1
        kernels = [
            replace(k, against=other.counterpart(k, alone and bool(k.shapes), evidence.cpu, compiled_by))
            for k in kernels
        ]
        if not any(kernel.against for kernel in kernels):
            raise HotloopError(
                f"has no kernel of {source.name}",
                file=second.name,
                fix="Give another lowering of the same kernel.",
            )
    return Audit(
        input=source.name,
        sha256=source.sha256,
        cpu=evidence.cpu,
        compiled_by=compiled_by,
        rules=rules.REVISION,
        kernels=tuple(kernels),
        commands=evidence.commands,
        notes=tuple(dict.fromkeys(job.notes)),
    )


class _Job:
    def __init__(self, evidence: Evidence, workers: Workers | None) -> None:
        self.evidence = evidence
        self.notes = list(evidence.notes)
        self.cpu = processor(evidence.cpu or _FIRST_WITH_TWO_FORMS)
        lds = evidence.pipeline.subject.dynamic_lds if evidence.pipeline else 0
        self.traffic = traffic.by_function(evidence.program, lds) if evidence.program else {}
        self.attributes = {d.symbol: ir.attributes(d) for d in ir.definitions} if (ir := evidence.ir) else {}
        self.inquiry = evidence.pipeline and stages.Inquiry(evidence.pipeline, self.cpu)
        self.laboratory = None
        if workers and evidence.pipeline and evidence.program:
            self.laboratory = Laboratory(evidence.pipeline, evidence.program, workers)

    def audit(self, name: str) -> KernelAudit:
        history, final, ir = self.evidence.histories[name], self.traffic.get(name), self.evidence.ir
        hidden = traffic.inline_asm(inline_asm.in_ir(ir, name) if ir else ())
        kernel = KernelAudit(name=name, summary="", shapes={}, traffic=final, inline_asm=hidden)
        if not self.cpu.has_agprs:
            return replace(
                kernel, summary=f"{self.evidence.cpu} has no AGPRs, so there is no bank to choose."
            )
        if not history:
            return replace(kernel, summary="It has no MFMAs.")
        auditor = Auditor(history)
        kernel = replace(kernel, shapes=auditor.shapes(final))
        if not auditor.survey.accumulators:
            has_asm = any(i.is_opaque_asm and "mfma" in str(i) for i in history.function.instructions())
            asm = "All of its MFMAs are inline assembly, whose constraints fix their banks."
            return replace(kernel, summary=asm if has_asm or kernel.shapes else "It has no MFMAs.")
        if not self.cpu.unified_agprs:
            return replace(kernel, summary=f"On {self.evidence.cpu} an MFMA can only accumulate in AGPRs.")

        if self.inquiry:
            self._note_own_strategy(name)
            stage = self.inquiry.stage(
                history, self.attributes.get(name), bool(auditor.survey.candidates.eligible)
            )
        else:
            stage = stages.from_file(history, self.cpu, self.attributes.get(name))
        if stage.cost and stage.llvm_rewrites not in (None, stage.cost.total <= 0):
            self.notes.append(
                f"hotloop's cost for {name} disagrees with LLVM's decision, which verdicts follow."
            )
        families = auditor.families(stage, self.evidence.llvm_explains)
        carried = [family for family in families if family.carried]
        experiments = self._experiments(auditor, carried)
        return replace(
            kernel,
            summary=verdicts.summary(carried),
            families=families,
            stage=stage,
            pressure=pressure.along_hot_loop(history, auditor.survey),
            experiments=experiments,
            answers=tuple(verdicts.answers(carried, stage, experiments)) if carried else (),
        )

    def _experiments(self, auditor: Auditor, carried: list[Family]) -> tuple[Experiment, ...]:
        numbers = [family.number for family in carried if family.in_agprs.selected < family.mfmas]
        if not self.laboratory or not numbers:
            return ()
        try:
            return self.laboratory.run(auditor.survey, numbers)
        except (Rejected, JobFailed) as reason:
            self.notes.append(f"There are no experiments for {auditor.history.name}: {reason}.")
            return ()

    def _note_own_strategy(self, name: str) -> None:
        assert self.evidence.pipeline
        subject, strategy = self.evidence.pipeline.subject, self.attributes.get(name, {}).get(STRATEGY)
        if strategy in probes.SCHEDULERS and not probes.has_scheduler(
            subject.toolchain, subject.cpu, strategy
        ):
            self.notes.append(f"{subject.toolchain.identity} ignores the IR's {STRATEGY}={strategy}.")
