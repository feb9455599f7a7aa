import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hotloop
from helpers import EXAMPLES, compiled, hotloop_command, run, write
from hotloop.llvm.toolchain.base import Action

COMPILE = """
from triton_kernels import *
EXAMPLES["attention_backward"].compile()
Example(gated_matmul, "gfx942", {"M": 32, "N": 32, "K": 32}, {"num_warps": 8}).compile()
"""


@pytest.fixture(scope="module")
def triton_cache(triton, tmp_path_factory):
    folder = tmp_path_factory.mktemp("triton")
    environment = {**os.environ, "TRITON_CACHE_DIR": str(folder)}
    subprocess.run([sys.executable, "-c", COMPILE], cwd=EXAMPLES, env=environment, check=True)
    return folder


def test_the_users_cache_is_ranked_with_source_lines(triton_cache, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(triton_cache))
    worst, clean = json.loads(hotloop_command("scan", "--json").stdout)["kernels"]
    [own] = hotloop.stats(worst["file"]).kernels
    assert (worst["name"], clean["name"], clean["lost"]) == ("attention_backward", "gated_matmul", 0)
    assert worst["lost"] == 8 * own.in_loops.scratch_ops + own.in_loops.moves > 0
    assert worst["lds_bytes"] == own.lds_bytes > 0 and worst["options"] == "num_warps=4 num_stages=1"
    assert worst["lines"][0]["file"] == "triton_kernels.py"


def test_a_folder_is_tuned_as_each_entry_is(triton_cache, tmp_path):
    done = hotloop_command(
        "tune", triton_cache, "--out", tmp_path / "all", "--budget", 4, "--objective=counts", "--json"
    )
    result = json.loads(done.stdout)
    assert (done.returncode, len(result["tunings"]), result["clean"], result["failed"]) == (0, 1, 1, [])
    [entry] = (file.parent for file in triton_cache.glob("*/attention_backward.llir"))
    [written] = (tmp_path / "all").glob("attention_backward-*/best.s")
    assert hotloop.tune(entry, budget=4, objective="counts").best.assembly == written.read_text()


def test_a_build_folder_gives_each_kernel_once_and_names_what_is_damaged(embedded, llvm, tiles, tmp_path):
    assembly = compiled(embedded, tiles.read_text())
    shutil.copy(tiles, tmp_path / "a.ll"), write(tmp_path / "a.s", assembly)
    (tmp_path / "deep é").mkdir()
    write(tmp_path / "deep é/no extension", run(embedded, Action.LINK, assembly))
    write(tmp_path / "cut.s", assembly[: len(assembly) // 2])
    write(tmp_path / "notes.txt", "define the goal\n"), shutil.copy(sys.executable, tmp_path / "host.so")
    (tmp_path / "round").symlink_to(tmp_path), os.mkfifo(tmp_path / "pipe")
    found = hotloop.scan(tmp_path)
    assert (
        sorted((Path(k.file).name, bool(k.ir)) for k in found.kernels)
        == [("a.s", True)] * 2 + [("no extension", False)] * 2
    )
    assert [each.file for each in found.skipped] == [str(tmp_path / "cut.s")]


def test_a_changed_file_is_read_again(embedded, tiles, tmp_path):
    path = write(tmp_path / "a.s", compiled(embedded, tiles.read_text()))
    before = sum(kernel.loop_instructions for kernel in hotloop.scan(tmp_path).kernels)
    write(path, path.read_text().replace("\tv_mfma", "\ts_nop 0\n\tv_mfma"))
    assert sum(kernel.loop_instructions for kernel in hotloop.scan(tmp_path).kernels) > before


@pytest.mark.parametrize(("name", "words"), [("missing", "does not exist"), (".", "holds no kernel")])
def test_a_folder_with_nothing_is_refused(name, words, tmp_path):
    done = hotloop_command("scan", tmp_path / name)
    assert done.returncode == 2 and words in done.stderr and tmp_path.name in done.stderr


def test_builds_that_differ_only_in_their_metadata_are_tuned_apart(triton_cache, tmp_path):
    [ir] = triton_cache.glob("*/attention_backward.llir")
    for name in ("fused", "unfused", "moved"):
        shutil.copytree(ir.parent, tmp_path / "in" / name)
    metadata = tmp_path / "in/unfused/attention_backward.json"
    write(metadata, json.dumps(json.loads(metadata.read_text()) | {"enable_fp_fusion": False}))
    write(tmp_path / "in/moved" / ir.name, ir.read_text().replace("line: ", "line: 1"))
    tunings = hotloop.tune_folder(tmp_path / "in", tmp_path / "out", budget=2, objective="counts").tunings
    # The assembly that was copied beside the unfused build is not what that build gives.
    assert {(each.compiled_by.fp_fusion, "stored beside" in "".join(each.notes)) for each in tunings} == {
        (True, False),
        (False, True),
    }
    assert len(tunings) == len(list((tmp_path / "out").iterdir())) == 2
