"""`link` beside full LTO and ThinLTO: the code that each gives, and how long it takes.

Usage: python benchmarks/linking.py [cases] [hundred] [thousand]
"""

from __future__ import annotations

import os
import resource
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import hotloop
from hotloop.amd.code import code_object
from hotloop.amd.isa.processors import processor
from hotloop.base.workers import Workers
from hotloop.commands.link import bounds, inputs
from hotloop.commands.link.program import Program
from hotloop.llvm.toolchain.base import Action, Job
from hotloop.llvm.toolchain.discovery import Toolchains
from hotloop.llvm.toolchain.embedded import Embedded

SHARED = Path(__file__).parents[2] / "shared/link"
HIP = "-x hip --offload-device-only --no-gpu-bundle-output -nogpulib -nogpuinc -fgpu-rdc -O3 -c".split()
CASES = (
    ("gfx906", "-DN=96"),
    ("gfx942", "-DN=160"),
    ("gfx1100", "-DN=200"),
    ("gfx942", "-DN=64", "-DBOUNDS=WG(1,256) WAVES(8,8)"),
)


def bitcode(source: Path, folder: Path, cpu: str, *flags: str, thin: bool = True) -> Path:
    output = folder / f"{source.stem}.{'thin' if thin else 'full'}.bc"
    mode = ["-foffload-lto=thin"] * thin
    subprocess.run(
        [Embedded().zig, "clang", *HIP, f"--offload-arch={cpu}", *mode, *flags, source, "-o", output],
        check=True,
    )
    return output


def lto(files: Sequence[Path], output: Path, cpu: str, *flags: str) -> Path:
    """With the options that clang's HIP driver gives lld."""
    options = (
        f"-plugin-opt=mcpu={cpu}",
        "-plugin-opt=O3",
        "--lto-CGO3",
        "-plugin-opt=-amdgpu-internalize-symbols",
    )
    command = [Embedded().zig, "ld.lld", "-m", "elf64_amdgpu", "--no-undefined", "-shared", *options, *flags]
    subprocess.run([*command, *files, "-o", output], check=True)
    return output


def cases(folder: Path) -> None:
    print("| Case | `link` | Full LTO |")
    for cpu, *flags in CASES:
        thin, full = (
            [
                bitcode(SHARED / f"hip/{name}.hip", folder, cpu, *flags, thin=mode)
                for name in ("kern", "heavy")
            ]
            for mode in (True, False)
        )
        hotloop.link(thin, folder / "ours.hsaco")
        kernels = (
            hotloop.stats(path).kernels[0]
            for path in (folder / "ours.hsaco", lto(full, folder / "lto.hsaco", cpu))
        )
        cells = (f"{k.vgpr + k.agpr} / {k.scratch_bytes} / {k.occupancy}" for k in kernels)
        print(f"| {cpu}, {' '.join(flags)} | {' | '.join(cells)} |")


def timed(work: Callable[[], object]) -> tuple[float, float]:
    """Seconds of wall time, and of the processors' time in child processes."""
    started, before = time.perf_counter(), sum(os.times()[2:4])
    work()
    return time.perf_counter() - started, sum(os.times()[2:4]) - before


def hundred(folder: Path) -> None:
    subprocess.run([sys.executable, SHARED / "make_100_modules.py", folder], check=True)
    shutil.copy(SHARED / "hip/mini.h", folder)
    sources = [folder / f"m{number}.hip" for number in range(100)]
    with ThreadPoolExecutor() as pool:
        thin = list(pool.map(lambda source: bitcode(source, folder, "gfx942"), sources))
        full = list(pool.map(lambda source: bitcode(source, folder, "gfx942", thin=False), sources))
    importing = (
        "-plugin-opt=-force-import-all",
        "-plugin-opt=-avail-extern-to-local",
        f"--thinlto-cache-dir={folder}/thin",
    )
    builds: dict[str, Callable[[Path], object]] = {
        "Full LTO": lambda out: lto(full, out, "gfx942"),
        "Full LTO in 8 partitions": lambda out: lto(full, out, "gfx942", "--lto-partitions=8"),
        "ThinLTO": lambda out: lto(thin, out, "gfx942", *importing),
        "`link`": lambda out: subprocess.run(
            [sys.executable, "-m", "hotloop", "link", *thin, "-o", out], check=True, stdout=subprocess.DEVNULL
        ),
    }
    output = folder / "out.hsaco"
    rows = {}
    for name, build in builds.items():
        cold = timed(partial(build, output))
        wrong = {problem.kernel for problem in hotloop.verify(output).problems}
        size = sum(size for _, size in code_object.CodeObject(output.read_bytes()).symbols.values())
        rows[name] = [*cold, *cold, size, len(wrong)]
    sources[-1].write_text(sources[-1].read_text().replace("+99.3f", "+99.7f"))
    bitcode(sources[-1], folder, "gfx942")
    for name in ("ThinLTO", "`link`"):
        rows[name][2:4] = timed(partial(builds[name], output))
    print("| Build | Cold, wall | Cold, CPU | After a leaf edit, wall | CPU | Code size | Wrong kernels |")
    for name, row in rows.items():
        ratios = (f"{figure / base:.3f}" for figure, base in zip(row[:5], rows["Full LTO"], strict=False))
        print(f"| {name} | {' | '.join(ratios)} | {row[5]} |")


def module(number: int, count: int) -> bytes:
    """A fifth have kernels. Each function calls two in the next fifth."""
    layer = count // 5
    lines = ['target triple = "amdgcn-amd-amdhsa"']
    callees = [f"@f{(number // layer + 1) * layer + (number + step) % layer}_{{}}" for step in (0, 1)] * (
        number < 4 * layer
    )
    for index in range(4):
        calls = [callee.format(index) for callee in callees]
        bound = f'"amdgpu-flat-work-group-size"="1,{64 << number % 4}"'
        kind, attributes = ("amdgpu_kernel", bound) if number < layer else ("", "")
        lines += [f"declare void {callee}()" for callee in calls]
        lines += [
            f"define {kind} void @f{number}_{index}() {attributes} {{",
            *(f"call void {c}()" for c in calls),
            "ret void }",
        ]
    return "\n".join(lines).encode()


def thousand(folder: Path) -> None:
    toolchain, seconds = Embedded(), {}
    for count in (100, 1000):
        modules = Workers().map(
            toolchain.run, [Job(Action.SUMMARIZE, module(n, count)) for n in range(count)]
        )
        paths = [folder / f"{count}-{number}.bc" for number in range(count)]
        for path, data in zip(paths, modules, strict=True):
            path.write_bytes(data)
        marks = [time.process_time()]
        for path in paths:
            hotloop.summary_write(path, path, overwrite=True)
        marks.append(time.process_time())
        with Toolchains("embedded") as toolchains:
            units, _ = inputs.read(paths, None, toolchains, Workers())
        marks.append(time.process_time())
        for _ in range(10):
            bounds.propagate(Program(units, ()).functions, processor("gfx942"))
        marks.append(time.process_time())
        seconds[count] = [marks[step + 1] - marks[step] for step in range(3)]
    for step, small, large in zip(("writing", "reading", "propagating"), *seconds.values(), strict=True):
        print(f"{step}, 1,000 modules / 100: {large / small:.1f}")
    print(f"peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")


if __name__ == "__main__":
    for part in (cases, hundred, thousand):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with TemporaryDirectory() as temporary:
                os.environ["HOTLOOP_CACHE"] = f"{temporary}/cache"
                part(Path(temporary))
