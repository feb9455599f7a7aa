"""The commands agree about the kernels in Triton's cache."""

import os
import subprocess
import sys

import pytest

import hotloop
from helpers import hotloop_command, write

KERNELS = """
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def product(X, Y, Z, depth, SIZE: tl.constexpr, STEP: tl.constexpr):
    edge, inner = tl.arange(0, SIZE), tl.arange(0, STEP)
    total = tl.zeros((SIZE, SIZE), tl.float32)
    for start in range(0, depth, STEP):
        x = tl.load(X + edge[:, None] * depth + start + inner[None, :])
        y = tl.load(Y + edge[None, :] * depth + start + inner[:, None])
        total = tl.dot(x, y, total)
    tl.store(Z + edge[:, None] * SIZE + edge[None, :], total)

for name, step, options in (
    ("capped", 32, {"waves_per_eu": 1, "num_stages": 1}),
    ("roomy" + "_CONSTANT_128" * 17, 128, {"num_stages": 3}),
):
    types = {"X": "*fp16", "Y": "*fp16", "Z": "*fp32", "depth": "i32", "SIZE": "constexpr", "STEP": "constexpr"}
    aligned = {(n,): [["tt.divisibility", 16]] for n in range(4)}
    source = triton.compiler.ASTSource(triton.jit(product.fn, repr=lambda _: name), types, {"SIZE": 64, "STEP": step}, aligned)
    triton.compile(source, GPUTarget("hip", "gfx942", 64), options)
"""


@pytest.fixture(scope="module")
def entries(triton, tmp_path_factory):
    folder = tmp_path_factory.mktemp("entries")
    environment = {**os.environ, "TRITON_CACHE_DIR": str(folder / "cache")}
    subprocess.run([sys.executable, write(folder / "kernels.py", KERNELS)], env=environment, check=True)
    return {
        "roomy" if "roomy" in file.read_text() else "capped": file.parent
        for file in folder.glob("cache/*/*.amdgcn")
    }


def test_waves_per_eu_is_named_as_the_limit(entries, llvm):
    for file in (entries["capped"], *entries["capped"].glob("*.hsaco")):
        [kernel] = hotloop.stats(file).kernels
        assert (kernel.occupancy, kernel.occupancy_limited_by) == (1, ("waves_per_eu",))
    assert "a waves_per_eu of at least 2" in hotloop.cycles(entries["capped"]).kernels[0].next_wave


def test_every_command_counts_the_lds_of_the_launch_and_names_the_for(entries):
    entry = entries["roomy"]
    [counted], [timed] = hotloop.stats(entry).kernels, hotloop.cycles(entry).kernels
    assert (counted.occupancy, counted.occupancy_limited_by, counted.lds_bytes) == (1, ("lds",), 65536)
    tuned = hotloop.tune(entry, budget=1, latency=2000)
    [audited] = hotloop.mfma(next(entry.glob("*.llir")), experiments=False).kernels
    others = timed, hotloop.scan(entry).kernels[0], tuned.direct.functions[0], audited.traffic
    assert [each.occupancy for each in others] == [1] * 4
    assert counted.loops[0].source == timed.loops[0].source == "kernels.py:9"
    assert tuned.loops[0].direct == hotloop.cycles(entry, latency=2000).kernels[0].loops[0].cycles_per_trip


def test_a_long_name_is_cut_short(entries):
    entry = entries["roomy"]
    for command in (("scan", entry), ("diff", entry, entry)):
        lines = [line for line in hotloop_command(*command).stdout.split("\n") if str(entry) not in line]
        assert max(map(len, lines)) <= 110 and any("roomy_CONSTANT_128_CONS..." in line for line in lines)
