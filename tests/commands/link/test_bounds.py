import csv
import random
import subprocess

import pytest

import hotloop
from helpers import hotloop_command
from hotloop.llvm.ir import ir_symbols
from hotloop.llvm.toolchain.base import Action, Job
from modules import clobber, declared, function, kernel, written

COLUMNS = {
    "amdgpu-flat-work-group-size": "-",
    "amdgpu-waves-per-eu": "-",
    "amdgpu-max-num-workgroups": "-",
    "uniform-work-group-size": "false",
    "amdgpu-agpr-alloc": "-",
}


def attributes(embedded, paths):
    """Of each function in some bitcode files."""
    texts = (embedded.run(Job(Action.READ_BITCODE, path.read_bytes())).decode() for path in paths)
    found = (each for text in texts for each in ir_symbols.definitions(text))
    return [(name, each.attributes) for name, each in found if each.kind in ("kernel", "function")]


def row(name, own):
    return name, *(own.get(key, default) for key, default in COLUMNS.items())


def test_the_merge_cases(corpus, embedded, tmp_path):
    folder = corpus / "link/merge-cases"
    _, *rows = csv.reader((folder / "expected-gfx90a.tsv").read_text().splitlines(), delimiter="\t")
    cases = dict.fromkeys(case for case, *_ in rows)
    assert len(cases) == 20
    for case in cases:
        exports = [name for each, name, *_ in rows if (each, name) == (case, "api")]
        hotloop.link(
            sorted((folder / case).iterdir()), mcpu="gfx90a", export=exports, emit_bitcode=tmp_path / case
        )
        ours = {row(*each) for each in attributes(embedded, (tmp_path / case).iterdir()) if each[0] != "dead"}
        assert ours == {(name.removesuffix(".1"), *rest) for each, name, *rest in rows if each == case}, case


def random_program(rng):
    def bounds(chance):
        options = {
            "amdgpu-flat-work-group-size": ["1,64", "64,256", "32,128", "256,512", "1,1024"],
            "amdgpu-waves-per-eu": ["2", "1,2", "2,8", "4,6", "1,8", "8,8"],
            "amdgpu-max-num-workgroups": ["16,16,1", "8,8,8", "4,32,4"],
            "uniform-work-group-size": ["true", "true", "false"],
        }
        return " ".join(
            f'"{key}"="{rng.choice(values)}"' for key, values in options.items() if rng.random() < chance
        )

    names = [f"f{number}" for number in range(8)]
    homes = {name: rng.randrange(3) for name in names}
    modules = [[declared(*(name for name in names if homes[name] != number))] for number in range(3)]
    extras = [
        *(
            f"%id = call i32 @llvm.amdgcn.{what}()\nstore volatile i32 %id, ptr addrspace(1) null"
            for what in ("workitem.id.y", "workgroup.id.z")
        ),
        "%at = call ptr addrspace(4) @llvm.amdgcn.dispatch.ptr()\nstore volatile ptr addrspace(4) %at, ptr addrspace(1) null",
        clobber("a3"),
        clobber("a11"),
        "store volatile ptr @f7, ptr addrspace(1) null",
    ]
    for place, name in enumerate(names):
        callees = [
            other for number, other in enumerate(names) if rng.random() < (0.25 if number > place else 0.04)
        ]
        body = *callees, *rng.sample(extras, rng.random() < 0.4)
        modules[homes[name]].append(
            function(name, *body, head=rng.choice(["hidden", "weak hidden"]), attributes=bounds(0.12))
        )
    for number in range(3):
        modules[number].append(
            kernel(f"k{number}", *rng.sample(names[:5], 2), size=None, attributes=bounds(0.85))
        )
    return modules


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_random_programs_agree_with_full_lto(seed, embedded, tmp_path):
    texts = written(tmp_path, *random_program(random.Random(seed)))
    compile_ = [
        embedded.zig,
        "clang",
        "-cc1",
        "-triple",
        "amdgcn-amd-amdhsa",
        "-disable-llvm-passes",
        "-emit-llvm-bc",
    ]
    for text in texts:
        subprocess.run([*compile_, text, "-o", text.with_suffix(".bc")], check=True)
    inputs = [text.with_suffix(".bc") for text in texts]
    lld = [embedded.zig, "ld.lld", "-shared", "--lto-O3", "-plugin-opt=mcpu=gfx90a", "--lto-emit-llvm"]
    subprocess.run([*lld, *inputs, "-o", tmp_path / "whole.bc"], check=True)
    hotloop.link(inputs, mcpu="gfx90a", emit_bitcode=tmp_path / "out")
    ours = dict(attributes(embedded, (tmp_path / "out").iterdir()))
    for name, theirs in attributes(embedded, [tmp_path / "whole.bc"]):
        assert row(name, ours[name]) == row(name, theirs)
        assert {key for key in ours[name] if "-no-" in key} == {key for key in theirs if "-no-" in key}, name


def test_explain_and_dot(tmp_path):
    waves = '"amdgpu-waves-per-eu"="4,6"'
    first = (
        declared("outer", "inner"),
        kernel("wide", "outer", size=512),
        kernel("narrow", "inner", size=64, attributes=waves),
    )
    paths = written(tmp_path, first, [function("outer", "inner"), function("inner")])
    reasons = {each.bound: each for each in hotloop.link(paths, mcpu="gfx942", explain="inner").reasons}
    assert (reasons["greatest work-group size"].value, reasons["greatest work-group size"].path) == (
        "512",
        ("wide", "outer", "inner"),
    )
    assert reasons["least waves per EU"].explanation == "kernel wide sets no limit"
    result = hotloop_command(
        "link",
        *paths,
        "--mcpu",
        "gfx942",
        "--export",
        "outer",
        "--explain",
        "inner",
        "--dot",
        tmp_path / "g.dot",
    )
    assert "outer is exported" in result.stdout and (tmp_path / "g.dot").read_text().count("->") == 3
    with pytest.raises(hotloop.HotloopError, match="no module defines nothing"):
        hotloop.link(paths, mcpu="gfx942", explain="nothing")
