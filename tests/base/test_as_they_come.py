import io
import os
import random
import re
import sys

import pytest

import hotloop
from helpers import TRIPLE, hotloop_command, write
from hotloop.llvm.experiment import machine_code

TEXTS = [
    "assembly",
    "IR",
    "listing",
    "MIR",
    "dump",
    "PTO",
    "runnable",
    "launch",
    "recipe",
    "baseline",
    "times",
]
BINARIES = ["code object", "bundle", "compressed", "bitcode", "archive", "array"]
SAVED = {
    "BOM and CRLF": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "terminal": lambda text: ("\x1b[0m" + text.replace("\n", "  \n").rstrip()).encode(),
}


@pytest.mark.parametrize("kind", TEXTS)
def test_text_gives_the_same_however_it_was_saved(kind, samples, tmp_path, monkeypatch):
    data, read = samples[kind]
    clean = read(write(tmp_path / "clean", data))
    for name, save in SAVED.items():
        if (kind, name) != ("PTO", "terminal"):  # its bytes are kept, for printing it back
            assert read(write(tmp_path / f"{name} à part.txt", save(data.decode()))) == clean, name
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert read("-") == clean


@pytest.mark.parametrize("kind", TEXTS + BINARIES)
def test_empty_cut_and_foreign_files_are_refused_by_name(kind, samples, tmp_path):
    data, read = samples[kind]
    half = data[: len(data) // 2 if kind != "times" else -5]
    for bad in (b"", half, b"\x89PNG\r\n\x1a\n\0\0", samples["PTO" if kind != "PTO" else "IR"][0]):
        with pytest.raises(hotloop.HotloopError, match="bad file") as caught:
            read(write(tmp_path / "bad file", bad))
        assert not isinstance(caught.value, hotloop.Undecided)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--offload-device-only",
        "--offload-device-only --offload-compress",
        "--offload-device-only --gpu-bundle-output -S",
        "--offload-device-only --gpu-bundle-output -S -emit-llvm",
        "-c",
        "-c --offload-new-driver",
    ],
)
def test_a_bundle_gives_the_module_for_one_target(flags, samples, tool):
    def counts(kernels):
        return {kernel.name: (kernel.vgpr, kernel.agpr, kernel.in_loops.mfma) for kernel in kernels}

    tool(f"HIP --offload-arch=gfx942 --offload-arch=gfx950 {flags} tiles.hip -o two")
    expected = counts(hotloop.stats(tool.folder / "t.hsaco").kernels)
    assert counts(hotloop.stats(tool.folder / "two", mcpu="gfx942", toolchain="llvm").kernels) == expected
    with pytest.raises(hotloop.HotloopError, match="is for gfx942 and gfx950"):
        hotloop.stats(tool.folder / "two")


def test_a_feature_picks_among_the_modules_for_one_processor(samples, tool):
    targets = "--offload-arch=gfx90a:xnack+ --offload-arch=gfx90a:xnack-"
    tool(f"HIP {targets} --offload-device-only add.hip -o features")
    with pytest.raises(hotloop.HotloopError, match=r"is for gfx90a:xnack\+ and gfx90a:xnack-\nChoose"):
        hotloop.stats(tool.folder / "features", mcpu="gfx90a")
    for mcpu in ("gfx90a:xnack+", "gfx90a:xnack-", "gfx90a:sramecc+:xnack-"):
        assert hotloop.stats(tool.folder / "features", mcpu=mcpu).cpu == "gfx90a"
        assert not hotloop.verify(tool.folder / "features", mcpu=mcpu).problems


@pytest.mark.parametrize(
    "flags", ["-d", "-d -l", "-d --symbolize-operands", "-D", "-d --disassembler-color=on"]
)
def test_a_listing_gives_the_counts_of_its_code_object(flags, samples, tool, tmp_path):
    listed = hotloop.stats(write(tmp_path / "k.txt", tool(f"llvm-objdump {flags} t.hsaco")))
    whole = hotloop.stats(tool.folder / "t.hsaco")
    assert [(k.name, k.agpr, k.total, k.in_loops) for k in listed.kernels] == [
        (k.name, k.agpr, k.total, k.in_loops) for k in whole.kernels
    ]
    assert "occupancy" in listed.estimated


@pytest.mark.parametrize(
    ("kind", "banner"),
    [
        ("assembly", "// -----// AMDGCN Dump //----- //"),
        ("IR", "// -----// LLVM IR Dump //----- //"),
        ("IR", "; *** IR Dump After VerifierPass on [module] ***"),
    ],
)
def test_a_dump_gives_what_follows_its_banner(kind, banner, samples, tmp_path):
    data, read = samples[kind]
    assert read(
        write(tmp_path / "log", f"step 1 of 2\n{banner}\n".encode() + data + b"loading /data/*.bin\n")
    ) == read(write(tmp_path / "k", data))


def test_past_the_limits_files_are_refused(samples, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate((1 << 30) + 1)
    done = hotloop_command("stats", tmp_path / "huge")
    assert done.returncode == 2 and "huge: is larger than the limit of 1,024 MiB" in done.stderr
    for kind in ("IR", "assembly", "PTO", "launch", "recipe"):
        data, read = samples[kind]
        with pytest.raises(hotloop.HotloopError, match="nested more than 200 deep"):
            read(write(tmp_path / "deep", data + b"\n" + b"[" * 100_000))


WORDS = [
    b"",
    b"0",
    b"-1",
    b"99999999999999999999",
    b"9" * 5000,
    b"1e999",
    b"null",
    b"[]",
    b"{}",
    b'"',
    b"%",
    b"(",
    "²é".encode(),
]


def damaged(data, rng, is_text):
    if not is_text:
        data = bytearray(data)
        for _ in range(rng.choice([1, 1, 4])):
            at = rng.choice(
                [
                    rng.randrange(len(data)),
                    rng.randrange(128) % len(data),
                    -rng.randrange(1, 1000) % len(data),
                ]
            )
            data[at] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256)])
        return bytes(data)
    pieces = re.split(rng.choice([rb"(?<=\n)", rb"(\w+)", rb"(\d+)", rb'("[^"\n]*"|[^\w\s])']), data)
    for _ in range(rng.choice([1, 1, 3])):
        pieces[rng.randrange(len(pieces))] = rng.choice([rng.choice(WORDS), rng.choice(pieces)])
    return b"".join(pieces)


@pytest.mark.slow
@pytest.mark.parametrize("kind", TEXTS + BINARIES)
def test_damage_gives_a_result_or_an_error_that_names_a_file(kind, samples, tmp_path, monkeypatch):
    """HOTLOOP_FUZZ=2000 makes this a long search."""
    monkeypatch.setattr(machine_code, "_SECONDS_TO_ASSEMBLE", 2)  # a stray quote can hang LLVM's assembler
    data, read = samples[kind]
    for seed in range(int(os.environ.get("HOTLOOP_FUZZ", 25))):
        path = write(tmp_path / f"seed {seed}", damaged(data, random.Random(seed), kind in TEXTS))
        try:
            read(path)
        except hotloop.HotloopError as error:
            assert error.file, error
        path.unlink()


@pytest.mark.parametrize(
    ("kind", "place", "new", "words"),
    [
        ("assembly", rb"\.loc\s+\d+ ", b"9" * 5000, "thousands of digits"),
        ("runnable", rb"s_and_b32 s\d+, ", b"v0, 1 ;", "with a vector register"),
        ("dump", rb"\tbb\.0.*\n", b"bb.0:\n", "two blocks with one number"),
        ("dump", rb"# Machine code ", b"!", "has no start"),
    ],
)
def test_damage_that_needs_a_check_of_its_own(kind, place, new, words, samples, tmp_path):
    data, read = samples[kind]
    at = re.search(place, data).end()
    with pytest.raises(hotloop.HotloopError, match=words):
        read(write(tmp_path / "k", data[:at] + new + data[at:]))


def test_a_dump_may_end_with_a_function(embedded, tmp_path):
    ir = f"{TRIPLE}define amdgpu_kernel void @k() {{\n  ret void\n}}\n"
    log = write(tmp_path / "log", f"; *** IR Dump After VerifierPass on [module] ***\n{ir}done\n")
    assert [kernel.name for kernel in hotloop.stats(log, mcpu="gfx942").kernels] == ["k"]
