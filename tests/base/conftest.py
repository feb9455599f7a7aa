import dataclasses
import io
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import hotloop
from helpers import DATA, EXAMPLES, hip_to_ir, write
from hotloop.base import archive
from hotloop.commands.tune import recipe
from hotloop.report.as_json import dumps as as_json

HOST = 'struct dim3 { unsigned x, y, z; };\nextern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);\n'
ADD = "__attribute__((global)) void add(float *x, int n) { for (int i = 0; i < n; ++i) x[i * 64 + __builtin_amdgcn_workitem_id_x()] += i; }"


@pytest.fixture(scope="session")
def tool(llvm, tmp_path_factory):
    """Runs one of LLVM's programs in a folder that holds `tiles.hip`, and returns what it prints."""
    folder, programs = tmp_path_factory.mktemp("samples"), Path(llvm.files[0]).resolve().parent
    write(folder / "tiles.hip", HOST + (EXAMPLES / "tiles.hip").read_text())
    write(folder / "add.hip", ADD)

    def call(words, output=None):
        name, *rest = words.replace("HIP", "clang -x hip -nogpulib -nogpuinc -O3 -gline-tables-only").split()
        done = subprocess.run([programs / name, *rest], cwd=folder, capture_output=True, check=True)
        return (folder / output).read_bytes() if output else done.stdout + done.stderr

    call.folder = folder
    return call


@pytest.fixture(scope="session")
def samples(tool, embedded):
    """A clean file of each kind, with a function from such a file to what hotloop makes of it."""
    device, folder = "HIP --offload-arch=gfx942 --offload-device-only", tool.folder
    ir = tool(f"{device} -emit-llvm -S tiles.hip -o t.ll", "t.ll")
    code_object = tool(f"{device} --no-gpu-bundle-output tiles.hip -o t.hsaco", "t.hsaco")
    add = tool(f"{device} -S add.hip -o add.s", "add.s")
    launch = {"grid": [1], "block": [64], "args": [{"random": "f32", "shape": [256]}, {"i32": 4}]}
    launch = write(folder / "launch.json", json.dumps(launch, indent=1))
    bitcode = hip_to_ir(embedded, EXAMPLES / "link/library.hip", folder / "library.bc", "-c", "-fgpu-rdc")
    hotloop.summary_write(bitcode, folder / "summed.bc")
    np.save(array := io.BytesIO(), np.arange(12, dtype=np.float16))
    passes = "machine-scheduler,amdgpu-rewrite-agpr-copy-mfma"

    def kernels(path):
        return hotloop.stats(path).kernels

    def families(path):
        return [
            kernel.families
            for kernel in hotloop.mfma(path, mcpu="gfx942", toolchain="llvm", experiments=False).kernels
        ]

    def outputs(kernel, launch):
        return hotloop.run(kernel, launch, max_steps=2000).buffers.get(0, np.zeros(0)).tobytes()

    return {
        "assembly": (tool("llc -mcpu=gfx942 t.ll -o -"), kernels),
        "IR": (ir, kernels),
        "listing": (tool("llvm-objdump -d t.hsaco"), kernels),
        "MIR": (tool("llc -mcpu=gfx942 -stop-before=machine-scheduler t.ll -o -"), families),
        "dump": (tool(f"llc -mcpu=gfx942 -print-before={passes} -print-after={passes} t.ll -o t.s"), families),
        "PTO": ((EXAMPLES / "pto/attention_step_causal.pto").read_bytes(), lambda path: hotloop.sync_check(path).functions),
        "runnable": (add, lambda path: outputs(path, launch)),
        "launch": (launch.read_bytes(), lambda path: outputs(folder / "add.s", path)),
        "recipe": ((DATA / "attention_backward.v1.recipe.json").read_bytes(), recipe.read),
        "baseline": (
            as_json(hotloop.stats(folder / "add.s")).encode(),
            lambda path: hotloop.diff(path, folder / "add.s").kernels,
        ),
        "times": (b"order,a,b\n" + b"AB,1.5,1.25\nBA,1.75,1.0\n" * 8, lambda path: hotloop.bench_samples(path).ratio),
        "code object": (code_object, lambda path: (kernels(path), hotloop.verify(path).kernels)),
        "bundle": (tool(f"{device} tiles.hip -o t.hipfb", "t.hipfb"), kernels),
        "compressed": (tool(f"{device} --offload-compress tiles.hip -o t.z", "t.z"), kernels),
        "bitcode": ((folder / "summed.bc").read_bytes(), lambda path: dataclasses.replace(hotloop.summary_show(path), file="")),
        "archive": (archive.packed([code_object]), lambda path: len(hotloop.scan(path).kernels)),
        "array": (array.getvalue(), lambda path: hotloop.bench_outputs(path, path)),
    }  # fmt: skip
