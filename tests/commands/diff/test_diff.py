import json
from dataclasses import replace

import pytest

from helpers import compiled, hotloop_command, run, write
from hotloop import HotloopError, diff, stats
from hotloop.llvm.toolchain.base import Action


@pytest.fixture(scope="module")
def files(embedded, tiles, tmp_path_factory):
    folder = tmp_path_factory.mktemp("diff")
    good = compiled(embedded, tiles.read_text())
    bad = good.replace("\tv_mfma", "\tv_mov_b32_e32 v0, v0\n\tv_mfma", 1)
    write(folder / "good.hsaco", run(embedded, Action.LINK, good))
    write(folder / "baseline.json", hotloop_command("stats", write(folder / "good.s", good), "--json").stdout)
    write(folder / "bad.s", bad)
    return folder


def test_a_baseline_opens_whole(files):
    result = diff(files / "baseline.json", files / "good.s", fail_on=["any"])
    assert replace(result.before, file="") == replace(stats(files / "good.s"), file="")
    assert not result.regressed and not result.kernels[0].opcodes


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["baseline.json", "bad.s"], 0),
        (["baseline.json", "bad.s", "--fail-on"], 1),
        (["baseline.json", "bad.s", "--fail-on", "scratch_bytes,occupancy"], 0),
        (["baseline.json", "bad.s", "--fail-on", "vgpr", "--fail-on", "moves"], 1),
        (["bad.s", "baseline.json", "--fail-on", "any"], 0),
        (["good.s", "good.hsaco", "--fail-on", "loop_moves", "--toolchain", "embedded"], 3),
        (["good.s", "good.hsaco", "--fail-on", "scratch_bytes", "--toolchain", "embedded"], 0),
        (["good.s", "bad.s", "--fail-on", "speed"], 2),
    ],
)
def test_exit_status(files, arguments, status):
    assert hotloop_command("diff", *arguments, cwd=files).returncode == status


def test_a_regression_is_named(files):
    shown = hotloop_command("diff", "good.s", "bad.s", "--fail-on", cwd=files).stdout
    moves = stats(files / "good.s").kernels[0].in_loops.moves
    assert f"Regression in multiply: loop_moves went from {moves} to {moves + 1}" in shown


def edited_baseline(files, tmp_path, edit):
    saved = json.loads((files / "baseline.json").read_text())
    edit(saved)
    return write(tmp_path / "edited.json", json.dumps(saved))


def test_lower_occupancy_is_the_regression(files, tmp_path):
    higher = edited_baseline(files, tmp_path, lambda saved: saved["kernels"][0].update(occupancy=2))
    assert diff(higher, files / "good.s", fail_on="occupancy").regressed
    assert not diff(files / "good.s", higher, fail_on="occupancy").regressed


def test_a_kernel_that_went_missing_is_no_pass(files, tmp_path):
    result = diff(
        files / "good.s",
        edited_baseline(files, tmp_path, lambda saved: saved["kernels"].pop()),
        fail_on="any",
    )
    assert (result.removed, result.undecided, result.regressed) == (("scale",), True, False)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda saved: saved.update(schema=2), "schema 2"),
        (lambda saved: saved.pop("kernels"), "not a baseline"),
        (lambda saved: saved["kernels"][1].update(vgpr="3"), "kernels.1.vgpr must be a whole number"),
    ],
)
def test_a_bad_baseline_is_refused(files, tmp_path, edit, message):
    with pytest.raises(HotloopError, match=rf"edited\.json.*{message}"):
        diff(edited_baseline(files, tmp_path, edit), files / "good.s")
