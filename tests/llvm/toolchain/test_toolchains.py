import json
import re
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from helpers import EXAMPLES, TRIPLE, compiled, hotloop_command, run, write
from hotloop import HotloopError, doctor, stats
from hotloop.llvm.ir.llvm_ir import Module
from hotloop.llvm.toolchain import probes
from hotloop.llvm.toolchain.base import Action, Job, JobFailed
from hotloop.llvm.toolchain.discovery import Toolchains
from triton_kernels import EXAMPLES as TRITON_EXAMPLES

EMPTY = TRIPLE + "define amdgpu_kernel void @k() { ret void }\n"


def instructions(assembly):
    return re.findall(r"^\t([a-z].*?)\s*(?:;.*)?$", assembly, re.MULTILINE)


def test_triton_replays_its_own_compile_byte_for_byte(triton):
    kernel = TRITON_EXAMPLES["attention_backward"].compile()
    assert compiled(triton, kernel.asm["llir"], "gfx950") == kernel.asm["amdgcn"]
    assert run(triton, Action.LINK, kernel.asm["amdgcn"], "gfx950") == kernel.asm["hsaco"]


def test_the_shipped_example_is_what_its_source_compiles_to(triton):
    assert TRITON_EXAMPLES["attention_backward"].ir() == (EXAMPLES / "attention_backward.ll").read_text()


def test_ir_from_before_o3_gets_tritons_own_o3(triton, tmp_path, monkeypatch):
    from triton._C.libtriton import llvm

    optimize, before = llvm.optimize_module, []

    def capture(module, *args, **kwargs):
        before.append(str(module))
        optimize(module, *args, **kwargs)

    monkeypatch.setattr(llvm, "optimize_module", capture)
    monkeypatch.setenv("TRITON_ALWAYS_COMPILE", "1")
    kernel = TRITON_EXAMPLES["causal_d256"].compile()
    assert not Module(before[0]).is_optimized and Module(kernel.asm["llir"]).is_optimized
    assembly = compiled(triton, run(triton, Action.OPTIMIZE, before[0], "gfx950"), "gfx950")
    assert instructions(assembly) == instructions(kernel.asm["amdgcn"])
    assert ".globl\tcausal_attention" in assembly


def test_fp_fusion_follows_the_argument_and_then_tritons_knob(triton, attention, monkeypatch):
    fused = stats(attention)
    monkeypatch.setenv("TRITON_DEFAULT_FP_FUSION", "0")
    apart = stats(attention)
    assert (fused.compiled_by.fp_fusion, apart.compiled_by.fp_fusion) == (True, False)
    assert not any("fma_f32" in opcode and "mfma" not in opcode for opcode in apart.kernels[0].opcodes)
    assert stats(attention, fp_fusion=True).kernels == fused.kernels != apart.kernels


def test_triton_is_driven_in_another_environment(triton, attention, tmp_path):
    venv.create(tmp_path / "other env", symlinks=True)
    packages = next((tmp_path / "other env").glob("lib/*/site-packages"))
    (packages / "triton").symlink_to(Path(triton.files[0]).parent.parent)
    assert stats(attention, toolchain=f"triton:{tmp_path / 'other env'}").kernels == stats(attention).kernels


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("gcc", "unknown toolchain"),
        ("llvm:/nowhere", "no llc was found in /nowhere"),
        ("triton:/nowhere", "cannot be run"),
    ],
)
def test_a_toolchain_that_is_not_there(tiles, spec, message):
    with pytest.raises(HotloopError, match=message):
        stats(tiles, toolchain=spec)


def test_a_python_without_triton(tiles, tmp_path):
    venv.create(tmp_path / "bare")
    with pytest.raises(HotloopError, match="Triton is not installed for"):
        stats(tiles, toolchain=f"triton:{tmp_path / 'bare/bin/python'}")


def test_rocm_is_found_by_its_layout(llvm, tmp_path):
    (tmp_path / "llvm").symlink_to(Path(llvm.files[0]).parent.parent)
    with Toolchains(f"llvm:{tmp_path}") as toolchains:
        assert [toolchain.identity for toolchain in toolchains.each()] == [llvm.identity]


def test_auto_picks_the_maker_and_labels_a_stand_in(attention, tiles, llvm):
    assert stats(attention).compiled_by.toolchain.startswith("Triton 3.9.0")
    from_clang = stats(tiles).compiled_by
    assert (
        from_clang.proxy,
        "22.1.8" in from_clang.toolchain,
        "clang version 22.1.8" in from_clang.reason,
    ) == (False, True, True)
    assert stats(tiles, toolchain="triton").compiled_by.proxy
    respelled = stats(attention, toolchain="embedded", respell=True).compiled_by
    assert respelled.proxy and respelled.respelled


def test_debian_clang_is_replayed_by_its_llc(llvm, tmp_path):
    if not (clang := shutil.which("clang-22")):
        pytest.skip("needs clang-22")
    command = [
        clang,
        "-x",
        "hip",
        "--offload-arch=gfx942:xnack-",
        "--offload-device-only",
        "-nogpulib",
        "-nogpuinc",
        "-O3",
        "-S",
    ]
    for flags, name in (([], "k.s"), (["-emit-llvm"], "k.ll")):
        subprocess.run([*command, *flags, EXAMPLES / "tiles.hip", "-o", tmp_path / name], check=True)
    assert stats(tmp_path / "k.ll").kernels == stats(tmp_path / "k.s").kernels
    assert run(llvm, Action.LINK, (tmp_path / "k.s").read_text()).startswith(b"\x7fELF")


def test_a_scheduler_counts_only_if_it_changes_code(triton, embedded):
    assert probes.schedulers(triton, "gfx950") == probes.SCHEDULERS
    assert set(probes.SCHEDULERS) - set(probes.schedulers(embedded, "gfx950")) == {"coexec"}


def test_an_unknown_option_or_cpu_is_a_failure(toolchain):
    with pytest.raises(JobFailed):
        compiled(toolchain, EMPTY, "gfx942", "-no-such-option")
    assert (probes.supports_cpu(toolchain, "gfx950"), probes.supports_cpu(toolchain, "gfx999")) == (
        True,
        False,
    )


def test_a_crash_leaves_a_reproducer_and_a_working_toolchain(toolchain):
    # gfx942 cannot select this instruction, and LLVM aborts.
    crashing = TRIPLE + (
        "define amdgpu_kernel void @k(ptr addrspace(1) %p, <8 x half> %a, <4 x float> %c) {\n"
        "%r = call <4 x float> @llvm.amdgcn.mfma.f32.16x16x32.f16(<8 x half> %a, <8 x half> %a, <4 x float> %c, i32 0, i32 0, i32 0)\n"
        "store <4 x float> %r, ptr addrspace(1) %p\nret void\n}\n"
    )
    with pytest.raises(JobFailed, match="mfma") as failure:
        compiled(toolchain, crashing)
    folder = Path(failure.value.reproducer)
    again = subprocess.run(
        shlex.split((folder / "commands.txt").read_text()), cwd=folder, capture_output=True, text=True
    )
    assert again.returncode and "mfma" in again.stderr
    assert "s_endpgm" in compiled(toolchain, EMPTY + "; after the crash")


def test_a_compile_is_ended_at_its_time_limit(toolchain, tiles):
    with pytest.raises(JobFailed, match="timed out") as failure:
        toolchain.run(Job(Action.COMPILE, tiles.read_bytes() + b"; uncached"), seconds=0.001)
    assert failure.value.timed_out and (Path(failure.value.reproducer) / "input").exists()


def test_a_damaged_cache_entry_is_made_again(embedded, empty_cache):
    first = compiled(embedded, EMPTY)
    (entry,) = (path for path in empty_cache.rglob("*") if path.is_file())
    write(entry, entry.read_bytes()[:-9])
    assert compiled(embedded, EMPTY) == first


def test_doctor_says_what_each_can_do(triton, embedded):
    can = {found.toolchain: found.capabilities for found in doctor().toolchains}
    assert "resume" in can["triton"] and "resume" not in can["embedded"] and "link" in can["embedded"]
    assert "ziglang 0.17.1" in hotloop_command("doctor").stdout
    assert (
        json.loads(hotloop_command("doctor", "--json", "--toolchain", f"triton:{sys.executable}").stdout)[
            "schema"
        ]
        == 1
    )
