"""What a whole study costs, as the input grows. Needs Triton.

python benchmarks/ablation.py [KERNEL.ll]
"""

from __future__ import annotations

import compileall
import os
import sys
import tempfile
from pathlib import Path

import speed
from hotloop.base import content
from hotloop.llvm.experiment.provenance import CompileOptions
from hotloop.llvm.experiment.subject import load
from hotloop.llvm.toolchain.base import Action
from hotloop.llvm.toolchain.discovery import Toolchains

KERNEL = speed.ROOT.parent / "shared/boundaries/resident.ll"


def plain_seconds(path: Path) -> float:
    """O3 and the back end, without starting the compiler."""
    with Toolchains() as toolchains:
        subject = load(content.read(path), toolchains, CompileOptions())
        return (
            subject.toolchain.outcome(subject.job(Action.OPTIMIZE, subject.source.text)).seconds
            + subject.compile().seconds
        )


def main() -> None:
    compileall.compile_dir(speed.ROOT / "src", quiet=1)  # as an installation does
    text = Path(sys.argv[1] if sys.argv[1:] else KERNEL).read_text()
    print("| Lines | Study / compile, `-j 2` | Peak memory |\n|---|---|---|")
    for copies in (1, 5):
        with tempfile.TemporaryDirectory() as temporary:
            path, cache = Path(temporary, "kernel.ll"), Path(temporary, "cache")
            path.write_text(speed.repeated_kernel(text, copies) if copies > 1 else text)
            study = speed.hotloop("ablate", path, "-j", 2, cache=cache)
            os.environ["HOTLOOP_CACHE"] = str(cache)
            lines = path.read_text().count("\n")
            print(
                f"| {lines:,} | {study.seconds / plain_seconds(path):.0f} | {study.megabytes:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    main()
