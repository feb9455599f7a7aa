"""What an audit costs, and how near its price for the rewrite is to LLVM's. Needs Triton, gdb and x86-64.

python benchmarks/mfma.py [KERNEL.ll ...]
"""

from __future__ import annotations

import compileall
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hotloop
import speed
from hotloop.commands.mfma.rules import STAGE, STAGE_SWITCH
from hotloop.llvm.toolchain import triton_host

WORKER = Path(triton_host.__file__).with_name("triton_worker.py")
# No build logs the cost, but Triton's back end keeps the name of the function that returns it.
DEBUGGER = [
    "set auto-solib-add off",
    "catch load amd_codegen",
    "run",
    "sharedlibrary amd_codegen",
    f"break llvm::{STAGE}::getRewriteCost",
    "continue",
    "finish",
    'printf "cost %ld\\n", $rax',
]


def plain_compile(kernel: Path, cpu: str, options: list[str], *wrapper: str) -> tuple[float, str]:
    """Triton's back end in a process of its own: the seconds that it takes, and what it prints."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "input").write_bytes(kernel.read_bytes())
        job = {"action": "compile", "cpu": cpu, "options": options, "seconds": 600, "fp_fusion": False}
        Path(folder, "job.json").write_text(json.dumps(job))
        started = time.perf_counter()
        done = subprocess.run(
            [*wrapper, sys.executable, WORKER, folder], capture_output=True, text=True, check=False
        )
        return time.perf_counter() - started, done.stdout


def costs(kernel: Path, strategy: str | None) -> str:
    audit = hotloop.mfma(kernel, sched_strategy=strategy, experiments=False, fp_fusion=False)
    cost = audit.kernels[0].stage.cost
    option = f"-amdgpu-sched-strategy={strategy}" if strategy else f"-{STAGE_SWITCH}=false"
    script = [word for line in DEBUGGER for word in ("-ex", line)]
    _, printed = plain_compile(kernel, audit.cpu, [option], "gdb", "-q", "-batch", *script, "--args")
    theirs = re.search(r"^cost (\S+)", printed, re.MULTILINE)
    return " / ".join(
        f"{int(n):,}" if n is not None else "none" for n in (cost and cost.total, theirs and theirs[1])
    )


def time_ratio(kernel: Path) -> float:
    """With an empty cache, so the audit also pays for finding and probing the toolchain."""
    cpu, audits, compiles = hotloop.stats(kernel).cpu, [], []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as cache:
            audits.append(speed.hotloop("mfma", kernel, "--no-experiments", cache=Path(cache)).seconds)
        compiles.append(plain_compile(kernel, cpu, [])[0])
    return min(audits) / min(compiles)


def main() -> None:
    compileall.compile_dir(speed.ROOT / "src", quiet=1)  # as an installation does
    print("| Kernel | Audit / compile | Cost, hotloop / LLVM | The same under `coexec` |\n|---|---|---|---|")
    for kernel in [Path(name) for name in sys.argv[1:]] or [speed.EXAMPLE]:
        cells = kernel.stem, f"{time_ratio(kernel):.1f}", costs(kernel, None), costs(kernel, "coexec")
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
