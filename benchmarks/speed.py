"""hotloop's own time and memory, as ratios within one run. Needs two idle cores, Triton and LLVM 22.

python benchmarks/speed.py [KERNEL.ll ...]
"""

from __future__ import annotations

import compileall
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import dataclass
from pathlib import Path

from hotloop.llvm.ir import respell
from hotloop.llvm.ir.llvm_ir import Module
from hotloop.llvm.toolchain.discovery import Toolchains

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = ROOT / "examples/attention_backward.ll"

# Runs the command, then reports what this process used apart from the compilers that it started.
METERED = """
import atexit, json, resource, runpy, sys
def report():
    own = resource.getrusage(resource.RUSAGE_SELF)
    peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM"))
    print(json.dumps([own.ru_utime + own.ru_stime, int(peak.split()[1]) / 1024]), file=sys.stderr)
atexit.register(report)
runpy.run_module("hotloop", run_name="__main__")
"""


@dataclass(frozen=True)
class Usage:
    seconds: float
    own_seconds: float  # of processor time in hotloop's own process
    megabytes: float


def hotloop(*arguments: object, cache: Path) -> Usage:
    command = [sys.executable, "-c", METERED, *map(str, arguments)]
    started = time.perf_counter()
    done = subprocess.run(
        command, env={**os.environ, "HOTLOOP_CACHE": str(cache)}, capture_output=True, check=True
    )
    return Usage(time.perf_counter() - started, *json.loads(done.stderr))


def quickest(*arguments: object, cache: Path) -> Usage:
    return min((hotloop(*arguments, cache=cache) for _ in range(5)), key=lambda usage: usage.seconds)


def search(kernel: Path) -> tuple[Usage, Usage, Usage]:
    """Each first run has an empty cache, so it also pays for finding and probing the toolchain."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        tune = ("tune", kernel, "--objective", "counts", "--out", folder / "out")
        serial = hotloop(*tune, "-j", 1, cache=folder / "serial")
        parallel = hotloop(*tune, "-j", 2, cache=folder / "parallel")
        return serial, parallel, quickest(*tune, "-j", 2, cache=folder / "parallel")


def print_searches(name: str, searches: list[tuple[Usage, Usage, Usage]]) -> None:
    serial, parallel, repeated = (sum(run.seconds for run in runs) for runs in zip(*searches, strict=True))
    own = sum(runs[0].own_seconds for runs in searches)
    megabytes = max(run.megabytes for runs in searches for run in runs)
    ratios = f"{own / serial:.1%} | {serial / parallel:.2f} | {repeated / parallel:.1%}"
    print(f"| {name} | {ratios} | {megabytes:.0f} MB |", flush=True)


def repeated_kernel(text: str, copies: int) -> str:
    """A module with many copies of one kernel. Line information names a single function, so it goes."""
    text = re.sub(r",? !dbg !\d+|^!llvm\.dbg\.cu.*", "", text, flags=re.MULTILINE)
    match = re.search(r"^define amdgpu_kernel void @(\w+).*?^}\n", text, re.MULTILINE | re.DOTALL)
    assert match
    return text.replace(match[0], "".join(match[0].replace(match[1], f"k{i}", 1) for i in range(copies)))


def stats(folder: Path) -> None:
    with Toolchains("llvm") as toolchains:
        llc = next(toolchains.each()).files[0]
    usages = {}
    for copies in (1, 10, 100):
        ir, output = folder / f"{copies}.ll", folder / f"{copies}.s"
        ir.write_text(repeated_kernel(respell.for_llvm_22(Module(EXAMPLE.read_text())), copies))
        times = []
        for _ in range(5 if copies == 1 else 1):
            started = time.perf_counter()
            subprocess.run([llc, "-O3", "-mcpu=gfx950", ir, "-o", output], check=True)
            times.append(time.perf_counter() - started)
        usage = usages[copies] = quickest("stats", output, cache=folder)
        smaller = usages.get(copies // 10)
        growth = (
            f"{usage.seconds / smaller.seconds:.1f} | {usage.megabytes / smaller.megabytes:.1f}"
            if smaller
            else "| "
        )
        print(f"| {copies} | {usage.seconds / min(times):.2f} | {growth} |", flush=True)


def start_up() -> None:
    def least(*words: str) -> float:
        return min(
            timeit.repeat(lambda: subprocess.check_output([sys.executable, *words]), number=1, repeat=20)
        )

    ratio = least("-m", "hotloop", "--help") / least("-c", "import click")
    print(f"\n`hotloop --help` / `import click`: {ratio:.2f}")


def main() -> None:
    compileall.compile_dir(ROOT / "src", quiet=1)  # as an installation does
    print("| Search of | Outside the compiler | `-j 1` / `-j 2` | Repeated / first | Peak memory |")
    print("|---|---|---|---|---|")
    searches = []
    for kernel in [Path(name) for name in sys.argv[1:]] or [EXAMPLE]:
        searches.append(search(kernel))
        print_searches(kernel.stem, searches[-1:])
    print_searches("**All**", searches)
    print("\n| Kernels in the file | `stats` / `llc` | Time / a tenth's | Memory / a tenth's |")
    print("|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        stats(Path(folder))
    start_up()


if __name__ == "__main__":
    main()
