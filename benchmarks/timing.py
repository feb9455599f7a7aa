"""The cycle model against loops traced on devices, and its cost, on the files in ../shared. Prints Markdown.

python benchmarks/timing.py [accuracy] [cost]
"""

from __future__ import annotations

import csv
import itertools
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

import numpy as np

import hotloop
from checking import KERNELS, ROOT, direct
from hotloop.amd.code import assembly, fragment
from hotloop.amd.isa import instruction
from hotloop.amd.isa.opcodes import Unit
from hotloop.amd.timing.bare import BareLoop
from hotloop.amd.timing.costs import Costs
from hotloop.amd.timing.facts import TIMED
from hotloop.amd.timing.kernel import KernelModel, Launched
from hotloop.amd.timing.model import Workload
from hotloop.base.workers import rare_garbage_collection

TRACES = ROOT.parent / "shared/traces"
GRID = list(itertools.product(range(400, 1300, 100), range(16, 42, 2)))  # latencies and bytes a cycle
MCA_SECONDS = 20
# A trace gives the time at which these end, and that at which any other instruction starts.
STAMPED_LATE = ("s_waitcnt", "s_nop", "s_setprio", "s_barrier")


class Traced(NamedTuple):
    about: dict[str, str]
    text: str
    workload: Workload
    each: np.ndarray  # the measured cycles from each instruction to the next

    @property
    def cycles(self) -> float:
        return float(self.about["cycles_per_trip"])

    def modelled(self, latency: int, rate: int) -> tuple[float, np.ndarray]:
        """The rate of gfx950 is AMD's figure, and no fit."""
        facts = self.workload.facts._replace(latency=latency)
        if self.about["target"] == "gfx942":
            facts = facts._replace(memory_bytes_a_cycle=rate)
        outcome = replace(self.workload, facts=facts).run(latency)
        late = np.array([4 * (step.instruction.name in STAMPED_LATE) for step in self.workload.steps])
        return outcome.cycles, self.workload.ops["issue"] - late + np.roll(
            outcome.stalls.sum(axis=1) + late, -1
        )


def rows(file: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(file.read_text().splitlines(), delimiter="\t"))


def traced(about: dict[str, str]) -> Traced:
    trip = rows(TRACES / f"{about['name']}.tsv")
    text = "\n".join(row["instruction"] for row in trip)
    program = fragment.program([fragment.trip(text, "loop")], about["target"])
    waves = int(about["waves_per_workgroup"]), int(about["waves_per_simd"])
    (loop,) = BareLoop(program, *waves, stagger=about["stagger"] == "1").loops
    return Traced(about, text, loop.workload, np.array([float(row["cycles"]) for row in trip]))


def by_mca(trace: Traced) -> float | None:
    """It counts passes, so a cycle of its own is four."""
    command = [shutil.which("llvm-mca-22") or "llvm-mca", "-mtriple=amdgcn", f"-mcpu={trace.about['target']}"]
    try:
        done = subprocess.run(
            [*command, "-iterations=20"],
            input=trace.text,
            capture_output=True,
            text=True,
            timeout=MCA_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return None
    total = re.search(r"Total Cycles:\s+(\d+)", done.stdout)
    return 4 * int(total[1]) / 20 if total else None


def by_formula(trace: Traced, reload: int) -> float:
    """Each wave of a SIMD takes its MFMAs' cycles, 4 for any other instruction, and more for a reload."""
    code = [step.instruction for step in trace.workload.steps]
    others = sum(each.unit is not Unit.MFMA for each in code)
    reloads = sum(each.name.startswith("scratch_load") for each in code)
    return int(trace.about["waves_per_simd"]) * (
        int(trace.about["mfma_cycles"]) + 4 * others + reload * reloads
    )


def accuracy(_: Path) -> None:
    traces = [traced(about) for about in rows(TRACES / "MEASURED.tsv")]
    errors = {point: [abs(t.modelled(*point)[0] / t.cycles - 1) for t in traces] for point in GRID}

    def fitted(without: str | None) -> tuple[int, int]:
        kept = [
            n for n, t in enumerate(traces) if t.about["family"] != without and t.about["target"] == "gfx942"
        ]
        return min(GRID, key=lambda point: sum(errors[point][n] for n in kept))

    shipped = TIMED["gfx942"].latency, TIMED["gfx942"].memory_bytes_a_cycle
    fits = [fitted(t.about["family"]) for t in traces]
    left_out = [t.modelled(*fit) for t, fit in zip(traces, fits, strict=True)]
    predictors = {
        "hotloop, family left out": [cycles for cycles, _ in left_out],
        "hotloop, as shipped": [t.modelled(*shipped)[0] for t in traces],
        "llvm-mca": [by_mca(t) for t in traces],
        "formula": [by_formula(t, 0) for t in traces],
        "formula with reloads": [by_formula(t, 400) for t in traces],
    }
    correlations = [np.corrcoef(each, t.each)[0, 1] for t, (_, each) in zip(traces, left_out, strict=True)]
    print(f"| Trace | Measured | Fit | {' | '.join(predictors)} | Correlation |")
    print("|---" * (len(predictors) + 4) + "|")
    for n, trace in enumerate(traces):
        cells = (
            f"{own[n] / trace.cycles - 1:+.0%}" if own[n] else "no answer" for own in predictors.values()
        )
        row = trace.about["name"], f"{trace.cycles:,.0f}", str(fits[n]), *cells, f"{correlations[n]:.2f}"
        print(f"| {' | '.join(row)} |")
    for name, summary in (("Mean error", statistics.mean), ("Worst", max)):
        found = (
            [abs(c / t.cycles - 1) for c, t in zip(own, traces, strict=True) if c]
            for own in predictors.values()
        )
        print(f"| {name} | | | {' | '.join(f'{summary(each):.1%}' for each in found)} | |")
    pooled = np.corrcoef(
        np.concatenate([each for _, each in left_out]), np.concatenate([t.each for t in traces])
    )
    rate = min((point for point in GRID if point[0] == shipped[0]), key=lambda point: sum(errors[point]))[1]
    print(f"\nThe fit to all is {fitted(None)}. At the shipped {shipped}, the best rate is {rate}.")
    print(
        f"Correlation of single instructions: {pooled[0, 1]:.3f} over all, "
        f"{np.mean(correlations):.3f} as the mean of the traces, and {min(correlations):.2f} at least."
    )


def cost(folder: Path) -> None:
    """As shares of the compile. Each time is the least of three, with no parsed instruction kept."""
    print("| Kernel | Loop instructions | Loop | With its addresses | With advice, from the file |")
    print("|---" * 5 + "|")
    for kernel in KERNELS:
        compiles, loops, models, wholes = [], [], [], []
        for _ in range(3):
            os.environ["HOTLOOP_CACHE"] = mkdtemp(dir=folder)
            file, seconds = direct(kernel, folder)
            instruction._effects.cache_clear()
            started = time.perf_counter()
            (described,) = hotloop.cycles(file, dynamic_lds=65536).kernels
            wholes.append(time.perf_counter() - started)
            instruction._effects.cache_clear()
            program = assembly.parse(file.read_text())
            started = time.perf_counter()
            (loop,) = KernelModel(program, program.kernels[0], Launched(None, 65536)).loops
            for latency in (latencies := (described.latency / 2, described.latency, described.latency * 2)):
                loop.cycles(latency)
            models.append(time.perf_counter() - started)
            started, known = time.perf_counter(), loop.workload
            again = Workload.of(Costs(program), known.steps, known.members, known.groups)
            for latency in latencies:
                again.run(latency)
            loops.append(time.perf_counter() - started)
            compiles.append(seconds)
        ratios = (f"{min(each) / min(compiles):.3f}" for each in (loops, models, wholes))
        print(f"| {kernel.stem} | {len(loop.rows):,} | {' | '.join(ratios)} |")


if __name__ == "__main__":
    if not TRACES.is_dir():
        sys.exit("The traces are not in ../shared, so there is nothing to measure.")
    for part in (accuracy, cost):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with TemporaryDirectory() as temporary, rare_garbage_collection():
                part(Path(temporary))
