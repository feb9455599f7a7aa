import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

import hotloop
from helpers import TRIPLE, compiled, hotloop_command, hotloop_process, run, write
from hotloop.cli import main
from hotloop.llvm.toolchain.base import Action

KERNEL = "define amdgpu_kernel void @k() { ret void }\n"
ASYNC = "declare void @llvm.amdgcn.asyncmark()\ndefine amdgpu_kernel void @k() { call void @llvm.amdgcn.asyncmark()\nret void }\n"


def assert_refused(done, *words):
    assert (done.returncode, done.stdout) == (2, "")
    assert len(done.stderr.splitlines()) <= 2 and all(word in done.stderr for word in words), done.stderr


@pytest.mark.parametrize("command", ["stats", "tune", "mfma", "ablate"])
@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        (lambda ir: "", [], ["empty"]),
        (lambda ir: "just some words\n", [], ["not LLVM IR"]),
        (lambda ir: ir[:5000], [], ["cut short"]),
        (lambda ir: ir[: ir.index("\nattributes #")], [], ["cut short"]),
        (lambda ir: ir[:-300], [], ["cut short"]),
        (lambda ir: b"BC\xc0\xde" + bytes(20), [], ["bitcode cannot be read"]),
        (lambda ir: 'target triple = "nvptx64-nvidia-cuda"\n' + KERNEL, [], ["nvptx64", "amdgcn-amd-amdhsa"]),
        (lambda ir: ir, ["--toolchain", "embedded"], ["too new", "--toolchain triton"]),
        (
            lambda ir: TRIPLE + ASYNC,
            ["--toolchain", "embedded", "--mcpu", "gfx950"],
            ["too new", "asyncmark"],
        ),
        (lambda ir: ir, ["--mcpu", "gfx942"], ["is for gfx950, not gfx942"]),
        (lambda ir: TRIPLE + KERNEL, [], ["names no CPU", "--mcpu"]),
        (lambda ir: ir.replace("amdgpu9.50", "amdgpu9.99"), [], ["unknown CPU 'gfx999'"]),
        (lambda ir: ir.replace(" = xor ", " = exclusive ", 1), [], ["input.ll:", "cannot read this IR"]),
    ],
)
def test_bad_ir(attention, tmp_path, command, content, options, words):
    path = write(tmp_path / "input.ll", content(Path(attention).read_text()))
    out = ["--out", tmp_path / "out"] * (command == "tune")
    assert_refused(hotloop_command(command, path, *options, *out), "input.ll", *words)
    assert not (tmp_path / "out").exists()


def test_bad_paths_and_kinds(embedded, tiles, tmp_path):
    assembly = write(tmp_path / "k.s", compiled(embedded, tiles.read_text()))
    cut = write(tmp_path / "cut.hsaco", run(embedded, Action.LINK, assembly.read_text())[:3000])
    assert_refused(hotloop_process("stats", tmp_path / "missing"), "missing", "No such file")
    assert_refused(hotloop_command("stats", tmp_path), "is a folder")
    assert_refused(hotloop_command("stats", cut), "cut.hsaco", "cut short")
    assert_refused(hotloop_command("stats", Path(sys.executable).resolve()), "not an AMDGPU code object")
    assert_refused(hotloop_command("stats", tiles, "--mcpu", "gfx9999"), "unknown CPU 'gfx9999'", "gfx942")
    assert_refused(hotloop_command("tune", cut, "--out", tmp_path), "is a code object", "IR or assembly")
    assert_refused(hotloop_command("tune", tiles, "--out", assembly / "below"), "k.s", "--out")


def test_a_traceback_needs_debug(tmp_path):
    assert "Traceback" in hotloop_process("stats", tmp_path / "missing", "--debug").stderr


def test_stats_json_from_standard_input(embedded, tiles):
    done = hotloop_process("stats", "-", "--json", input=compiled(embedded, tiles.read_text()))
    result = json.loads(done.stdout)
    kernel = result["kernels"][0]
    assert result["schema"] == 1
    assert kernel.keys() >= {
        "name",
        "vgpr",
        "agpr",
        "sgpr",
        "scratch_bytes",
        "lds_bytes",
        "occupancy",
        "opcodes",
    }
    assert kernel["in_loops"].keys() >= {"instructions", "scratch_ops", "moves"}
    assert kernel["opcodes"]["v_mfma_f32_32x32x8_f16"] == 20


def test_stats_on_assembly_loads_no_toolchain(embedded, tiles, tmp_path):
    path = write(tmp_path / "k.s", compiled(embedded, tiles.read_text()))
    script = "import hotloop, sys; hotloop.stats(sys.argv[1]); print([m for m in sys.modules if m.endswith(('toolchain.base', 'numpy'))])"
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "[]\n"


def test_names_stay_text(embedded, tmp_path):
    text = compiled(embedded, TRIPLE + KERNEL.replace("@k", '@"[red]:smile:"'))
    assert "[red]:smile:" in hotloop_command("stats", write(tmp_path / "k.s", text)).stdout


def test_the_public_names_all_load():
    assert all(getattr(hotloop, name).__name__ == name for name in hotloop.__all__)


def commands(group, *words):
    yield words
    for name, command in getattr(group, "commands", {}).items():
        yield from commands(command, *words, name)


@pytest.mark.parametrize("words", list(commands(main)), ids=" ".join)
def test_each_help_shows_an_example_of_its_command(words):
    text = CliRunner().invoke(main, [*words, "--help"]).output
    assert " ".join(["hotloop", *words]).removesuffix(" commands") in text.partition("Example")[2]


def test_help_loads_nothing_but_click():
    script = "import sys, click; before = {*sys.modules}; import hotloop.cli; print(*{*sys.modules} - before)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    others = {name for name in loaded if name.partition(".")[0] not in sys.stdlib_module_names}
    assert {name for name in others if not name.startswith("hotloop.cli")} == {
        "hotloop",
        "hotloop.base",
        "hotloop.base.errors",
        "lazy_loader",
    }


@pytest.mark.parametrize(
    ("line", "expected"), [("hotloop tu", "tune"), ("hotloop sync optimize --level b", "balanced")]
)
def test_bash_completes(line, expected):
    script = f"""eval "$(hotloop completion bash)"; COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
        _hotloop_completion hotloop; echo "${{COMPREPLY[@]}}" """
    path = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output(["bash", "-c", script], env=path, text=True).strip() == expected
