"""What an allocation costs in final code, and the MFMAs that inline assembly hides from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict

from hotloop.amd.analysis import metrics
from hotloop.amd.code.program import Program
from hotloop.commands.mfma.result import InlineAsm, Traffic
from hotloop.llvm.ir.inline_asm import AsmMfma


def by_function(program: Program, dynamic_lds: int) -> dict[str, Traffic]:
    kernels, others = metrics.measure(program, dynamic_lds)
    return {
        function.name: Traffic(
            mfma=function.total.mfma,
            agpr_reads=function.total.agpr_reads,
            agpr_writes=function.total.agpr_writes,
            scratch_loads=function.total.scratch_loads,
            scratch_stores=function.total.scratch_stores,
            **function.figures("scratch_bytes", "loop_scratch_ops", "loop_moves", "occupancy"),
        )
        for function in (*kernels, *others)
        if function.total and function.in_loops
    }


def inline_asm(mfmas: Iterable[AsmMfma]) -> tuple[InlineAsm, ...]:
    return tuple(InlineAsm(count=count, **asdict(mfma)) for mfma, count in Counter(mfmas).most_common())
