import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from helpers import EXAMPLES, TRIPLE, compiled, hip_to_ir, llvm_says, run, write
from hotloop import HotloopError, stats
from hotloop.llvm.toolchain.base import Action

HAND_WRITTEN = """
.amdgcn_target "amdgcn-amd-amdhsa--gfx942"
k:
    s_branch .test
.body:
1:  v_accvgpr_read_b32 v1, a0
    v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], a[0:3]
    s_cbranch_vccz 1b
    scratch_load_dword v0, off, off  // a comment, with s_branch .body in it
    s_waitcnt vmcnt(0)
.test: s_cbranch_scc1 .body
    v_mov_b64_e32 v[2:3], 0
    s_endpgm
.amdhsa_kernel k
    .amdhsa_next_free_vgpr 8
    .amdhsa_next_free_sgpr 2
    .amdhsa_accum_offset 4
.end_amdhsa_kernel
"""


@pytest.fixture(scope="module")
def assembly(triton, attention):
    return compiled(triton, Path(attention).read_text(), "gfx950")


def without_labels(functions):
    return [replace(f, lines=(), loops=[replace(loop, header="") for loop in f.loops]) for f in functions]


def test_resources_are_those_in_llvms_comments(toolchain, tiles, tmp_path):
    text = compiled(toolchain, tiles.read_text())
    kernels = stats(write(tmp_path / "k.s", text)).kernels
    for field, comment in {
        "vgpr": "NumVgprs",
        "agpr": "NumAgprs",
        "sgpr": "TotalNumSgprs",
        "scratch_bytes": "ScratchSize",
        "lds_bytes": "LDSByteSize",
    }.items():
        assert [getattr(kernel, field) for kernel in kernels] == llvm_says(text, comment), field
    assert [[loop.depth for loop in kernel.loops] for kernel in kernels] == [[1, 2], [1, 1]]
    assert sum(kernels[0].loops[1].counts.mfma["32x32x8"].values()) == 20


def test_counts_in_a_rotated_nest(tmp_path):
    (kernel,) = stats(write(tmp_path / "k.s", HAND_WRITTEN)).kernels
    assert [(loop.header, loop.depth, loop.counts.instructions) for loop in kernel.loops] == [
        (".test", 1, 6),
        (".body", 2, 3),
    ]
    inside, total = kernel.in_loops, kernel.total
    assert (inside.instructions, inside.scratch_loads, inside.moves, inside.agpr_reads, inside.waits) == (
        6,
        1,
        1,
        1,
        1,
    )
    assert (total.instructions, total.moves, total.mfma) == (9, 2, {"16x16x16": {"agpr": 1, "vgpr": 0}})
    assert (kernel.vgpr, kernel.agpr, kernel.opcodes["s_branch"]) == (4, 4, 1)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: re.sub(r";.*", "", text).encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\t", "    ").encode(),
    ],
    ids=["no comments", "CRLF and BOM", "UTF-16", "spaces"],
)
def test_the_way_it_was_saved_does_not_matter(assembly, saved, tmp_path):
    assert (
        stats(write(tmp_path / "a", saved(assembly))).kernels
        == stats(write(tmp_path / "b", assembly)).kernels
    )


def test_spills_are_laid_to_the_lines_of_the_loop(assembly, tmp_path):
    (kernel,) = stats(write(tmp_path / "k.s", assembly)).kernels
    source = (EXAMPLES / kernel.lines[0].file).read_text().split("\n")
    assert source[kernel.lines[0].line - 1].startswith(" " * 8)
    assert sum(line.loop_scratch_ops for line in kernel.lines) == kernel.in_loops.scratch_ops > 0
    assert sum(line.moves for line in kernel.lines) == kernel.total.moves


def test_ir_gives_what_its_assembly_gives(assembly, attention, tmp_path):
    from_ir = stats(attention)
    assert from_ir.kernels == stats(write(tmp_path / "k.s", assembly)).kernels
    assert (from_ir.compiled_by.proxy, from_ir.compiled_by.stage) == (False, "after-o3")


@pytest.mark.parametrize(
    "flags", [["-c"], ["-S", "-Xclang", "-disable-llvm-passes"]], ids=["bitcode", "before O3"]
)
def test_other_forms_of_the_same_source(toolchain, embedded, flags, tmp_path):
    measured = stats(
        hip_to_ir(embedded, EXAMPLES / "tiles.hip", tmp_path / "k", *flags), toolchain=toolchain.spec
    )
    assert measured.compiled_by.stage == ("after-o3" if flags == ["-c"] else "before-o3")
    multiply, scale = measured.kernels
    assert (multiply.name, scale.name, scale.scratch_bytes) == ("multiply", "scale", 0)
    assert sum(multiply.in_loops.mfma["32x32x8"].values()) in (20, 60)  # Triton unrolls the inner loop


def test_a_code_object_gives_what_its_assembly_gives(llvm, triton, assembly, tmp_path):
    path = write(tmp_path / "k.hsaco", run(triton, Action.LINK, assembly, "gfx950"))
    expected = stats(write(tmp_path / "k.s", assembly)).kernels
    measured = stats(path).kernels
    assert without_labels(measured) == without_labels(expected)
    assert measured[0].lines[0].line == expected[0].lines[0].line


def test_without_a_disassembler_a_code_object_gives_its_metadata(triton, assembly, tmp_path):
    measured = stats(
        write(tmp_path / "k.hsaco", run(triton, Action.LINK, assembly, "gfx950")), toolchain="embedded"
    )
    (kernel,) = measured.kernels
    assert ([kernel.scratch_bytes], kernel.occupancy, kernel.total) == (
        llvm_says(assembly, "ScratchSize"),
        1,
        None,
    )
    assert "only the metadata" in measured.notes[0]


def test_long_branches_close_loops(llvm, tiles, tmp_path):
    text = compiled(llvm, tiles.read_text(), "gfx942", "-amdgpu-s-branch-bits=6")
    assert "s_setpc_b64" in text
    from_text = stats(write(tmp_path / "k.s", text)).kernels
    assert [loop.depth for loop in from_text[0].loops] == [1, 2]
    from_object = stats(write(tmp_path / "k.hsaco", run(llvm, Action.LINK, text))).kernels
    assert [loop.counts for loop in from_object[0].loops] == [loop.counts for loop in from_text[0].loops]


def test_spills_through_buffer_instructions_are_told_from_other_buffer_accesses(embedded, tmp_path):
    loads = "".join(
        f"%x{i} = call <4 x float> @llvm.amdgcn.raw.ptr.buffer.load.v4f32(ptr addrspace(8) %r, i32 {i * 16}, i32 0, i32 -2147483648)\n"
        for i in range(20)
    )
    stores = "".join(f"store volatile <4 x float> %x{i}, ptr addrspace(1) %p\n" for i in range(20))
    kernel = f'define amdgpu_kernel void @k(ptr addrspace(8) %r, ptr addrspace(1) %p) "amdgpu-waves-per-eu"="8" {{\n{loads}{stores}ret void\n}}'
    text = compiled(embedded, TRIPLE + kernel, "gfx90a")
    total = stats(write(tmp_path / "k.s", text)).kernels[0].total
    assert (total.scratch_stores, total.scratch_loads) == (
        text.count("Folded Spill"),
        text.count("Folded Reload"),
    )
    assert total.scratch_ops > 0


def test_a_called_function_is_listed_apart(embedded, tmp_path):
    text = TRIPLE + (
        "define void @callee(ptr %p) noinline { store volatile i32 1, ptr %p\nret void }\n"
        "define amdgpu_kernel void @k(ptr %p) { call void @callee(ptr %p)\nret void }\n"
    )
    measured = stats(write(tmp_path / "k.ll", text), mcpu="gfx942", toolchain="embedded")
    assert ([k.name for k in measured.kernels], [f.name for f in measured.functions]) == (["k"], ["callee"])


def test_dynamic_lds_lowers_occupancy(embedded, tiles):
    scale = stats(tiles, toolchain="embedded", dynamic_lds=32768).kernels[1]
    assert (scale.lds_bytes, scale.occupancy, scale.occupancy_limited_by) == (32768, 2, ("lds",))


def test_the_corpus_gives_its_recorded_baseline(corpus, triton):
    header, *rows = (line.split("\t") for line in (corpus / "kernels/baseline.tsv").read_text().splitlines())
    assert header[2] == "default_scratch_bytes"
    for name, *figures in rows:
        (kernel,) = stats(corpus / f"kernels/triton39/{name}.ll").kernels
        inside = kernel.in_loops
        assert [
            kernel.occupancy,
            kernel.scratch_bytes,
            inside.scratch_ops,
            inside.moves,
            inside.instructions,
        ] == [*map(int, figures[:5])], name


def test_assembly_cut_anywhere_is_refused(embedded, tiles, tmp_path):
    text = compiled(embedded, tiles.read_text())
    rng = random.Random(0)
    for _ in range(60):
        path = write(tmp_path / "cut.s", text[: rng.randrange(text.index(".end_amdgpu_metadata"))])
        with pytest.raises(HotloopError, match=r"cut\.s"):
            stats(path)


@pytest.mark.parametrize("form", ["assembly", "code object"])
def test_damaged_files_give_an_answer_or_a_clear_error(embedded, tiles, form, tmp_path):
    text = compiled(embedded, tiles.read_text())
    original = text.encode() if form == "assembly" else run(embedded, Action.LINK, text)
    rng, refused = random.Random(0), 0
    for _ in range(150):
        data = bytearray(original)
        for _ in range(8):  # the ends hold the headers and the metadata
            data[rng.randrange(-2000, 2000)] = (
                rng.choice(b"\0\xff0-:\n") if form != "assembly" else rng.choice(b"0-:\n[x")
            )
        try:
            stats(write(tmp_path / "damaged", bytes(data)), toolchain="embedded")
        except HotloopError as error:
            assert error.file.endswith("damaged")
            refused += 1
    assert refused > 20
