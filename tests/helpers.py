import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from hotloop.cli import main
from hotloop.llvm.toolchain.base import Action, Job

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
DATA = ROOT / "tests/data"
SHARED = ROOT.parent / "shared"
TRIPLE = 'target triple = "amdgcn-amd-amdhsa"\n'


def missing(what):
    """CI installs every tool, so there a missing one is a failure."""
    (pytest.fail if os.environ.get("HOTLOOP_TEST_EVERY_TOOLCHAIN") else pytest.skip)(what)


def hotloop_command(*arguments, cwd="."):
    """In this process, which has NumPy and Numba loaded. The manual's examples start each command afresh."""
    words = list(map(str, arguments))
    with contextlib.chdir(cwd):
        done = CliRunner().invoke(main, words, catch_exceptions=False, prog_name="hotloop")
    return subprocess.CompletedProcess(words, done.exit_code, done.stdout, done.stderr)


def hotloop_process(*arguments, **options):
    command = [sys.executable, "-m", "hotloop", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def hip_to_ir(embedded, source, output, *flags, cpu="gfx942"):
    command = [
        embedded.zig,
        "clang",
        "-x",
        "hip",
        f"--offload-arch={cpu}",
        "--offload-device-only",
        "-nogpulib",
    ]
    command += ["-nogpuinc", "-O3", "-gline-tables-only", "-emit-llvm", *(flags or ["-S"])]
    subprocess.run([*command, source.name, "-o", output], check=True, cwd=source.parent)
    return output


def run(toolchain, action, text, cpu="gfx942", *options):
    output = toolchain.run(Job(action, text.encode(), cpu, options, toolchain.fp_fusion(None)))
    return output if action is Action.LINK else output.decode()


def compiled(toolchain, text, cpu="gfx942", *options):
    return run(toolchain, Action.COMPILE, text, cpu, *options)


def llvm_says(assembly, name):
    """A figure from LLVM's own comments, for each function."""
    return [int(value) for value in re.findall(rf"^; {name}: (\d+)", assembly, re.MULTILINE)]


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def tiles_with(embedded, folder, declaration, statement):
    """The HIP example with one more statement before its loops."""
    source = (
        (EXAMPLES / "tiles.hip")
        .read_text()
        .replace("constexpr int ROWS", f"{declaration}\nconstexpr int ROWS")
    )
    source = source.replace("  float16 sums", f"  {statement}\n  float16 sums")
    return hip_to_ir(embedded, write(folder / "k.hip", source), folder / "k.ll")
