"""Taking any text through one toolchain's two halves."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from hotloop.amd.analysis import metrics
from hotloop.amd.code import assembly
from hotloop.llvm.experiment.subject import Subject
from hotloop.llvm.ir import pass_log, respell
from hotloop.llvm.ir.llvm_ir import Module
from hotloop.llvm.toolchain import probes
from hotloop.llvm.toolchain.base import Action

METRICS = (
    "instructions",
    "loop_instructions",
    "loop_work",  # without waits and nops
    "loop_moves",
    "loop_scratch_ops",
    "scratch_bytes",
    "vgpr",
    "agpr",
    "sgpr",
    "occupancy",
)
_LAST_RUN = 2**30
_NUMBERING = ("-opt-bisect-limit=-1",)
# Before LLVM 23, -print-changed leaves out the back end's passes over IR.
_IR_PASSES_IN_BACK_END = (
    "amdgpu-atomic-optimizer,amdgpu-promote-alloca,separate-const-offset-from-gep,slsr,gvn,nary-reassociate,"
    "early-cse,amdgpu-codegenprepare,licm,loop-reduce,consthoist,codegenprepare,load-store-vectorizer,"
    "amdgpu-late-codegenprepare,sink,structurizecfg"
)


@dataclass(frozen=True, slots=True)
class Measurement:
    """Of a whole module: the sums of counts, the most registers and the least occupancy."""

    metrics: Mapping[str, int]
    opcodes: Mapping[str, int]
    functions: Mapping[str, Counter[str]]  # the opcodes of each
    assembly: str

    def most_unlike(self, other: Measurement) -> list[str]:
        def distance(name: str) -> int:
            ours, theirs = self.functions.get(name, Counter()), other.functions.get(name, Counter())
            return ((ours - theirs) + (theirs - ours)).total()

        return sorted({**self.functions, **other.functions}, key=distance, reverse=True)


@dataclass(frozen=True)
class Rig:
    """Its methods raise `JobFailed`."""

    subject: Subject

    @property
    def runs_o3(self) -> bool:
        return self.subject.provenance.stage == "before-o3"

    @property
    def can_skip(self) -> bool:
        return "opt-bisect" in self._options

    @property
    def can_trace(self) -> bool:
        return "print-changed" in self._options

    @cached_property
    def _options(self) -> frozenset[str]:
        return probes.options(self.subject.toolchain)

    def optimize(self, text: str, options: tuple[str, ...] = ()) -> str:
        return self.optimize_with_log(text, options)[0]

    def optimize_with_log(self, text: str, options: tuple[str, ...]) -> tuple[str, str]:
        if not self.runs_o3:
            return text, ""
        output, log, _ = self.subject.toolchain.outcome(self.subject.job(Action.OPTIMIZE, text, options))
        return output.decode(), log.decode(errors="replace")

    def trace_o3(self, text: str, skips: tuple[str, ...]) -> list[pass_log.Run]:
        scope = ["-print-loop-func-scope"] * ("print-loop-func-scope" in self._options)
        _, log = self.optimize_with_log(text, (*(skips or _NUMBERING), "-print-changed", *scope))
        return pass_log.runs(log)

    def trace_back_end(
        self, text: str, functions: Sequence[str], skips: tuple[str, ...]
    ) -> list[pass_log.Run]:
        options = (
            *(skips or _NUMBERING),
            "-print-changed",
            f"-print-after={_IR_PASSES_IN_BACK_END}",
            "-print-module-scope",
            f"-filter-print-funcs={','.join(functions)}",
        )
        job = self.subject.job(Action.COMPILE, self.spelled(text), options)
        return pass_log.runs(self.subject.toolchain.outcome(job).log.decode(errors="replace"))

    def measure(self, text: str, options: tuple[str, ...] = ()) -> Measurement:
        """`text` is from after O3."""
        output = self.subject.toolchain.run(self.subject.job(Action.COMPILE, self.spelled(text), options))
        kernels, others = metrics.measure(
            assembly.parse_without_lines(output.decode()), self.subject.dynamic_lds
        )
        functions = {function.name: Counter(function.opcodes) for function in (*kernels, *others)}
        opcodes = sum(functions.values(), Counter[str]())
        loops = [function.in_loops for function in (*kernels, *others) if function.in_loops]
        figures = {
            "instructions": opcodes.total(),
            **{
                f"loop_{n}": sum(getattr(c, n) for c in loops)
                for n in ("instructions", "moves", "scratch_ops")
            },
            "loop_work": sum(c.instructions - c.waits - c.nops for c in loops),
            **{n: max(getattr(k, n) for k in kernels) for n in ("scratch_bytes", "vgpr", "agpr", "sgpr")},
            "occupancy": min(kernel.occupancy for kernel in kernels),
        }
        return Measurement(figures, dict(opcodes.most_common()), functions, output.decode())

    def spelled(self, text: str) -> str:
        """IR may come from the other toolchain of a comparison."""
        module = Module(text)
        is_too_new = module.has_versioned_triple and not self.subject.toolchain.versioned_triples
        return respell.for_llvm_22(module) if is_too_new else text


def stopping_after(run: int) -> tuple[str, ...]:
    return (f"-opt-bisect-limit={run}",)


def skipping(runs: Iterable[int]) -> tuple[str, ...]:
    gaps = sorted({0, *runs, _LAST_RUN})
    kept = ((first + 1, last - 1) for first, last in pairwise(gaps) if last > first + 1)
    return ("-opt-bisect=" + ",".join(f"{a}-{b}" if a < b else str(a) for a, b in kept),)
