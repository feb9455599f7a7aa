"""Kernels as people write them: thin or wrong metadata, raw words, their own labels and subroutines."""

import json
import random
import re
import subprocess
from pathlib import Path

import pytest

import hotloop
from helpers import DATA, hotloop_command, run, write
from hotloop.amd.code import assembly
from hotloop.amd.code.code_object import CodeObject
from hotloop.amd.isa.processors import PROCESSORS
from hotloop.llvm.experiment import machine_code
from hotloop.llvm.toolchain.base import Action, Job

CASES = DATA / "reading"
PLAIN = (CASES / "plain.s").read_text()
SAME_BYTES = """plain no_target_key no_target_key_v4 all_words some_words set_names macro_names label_symbols
    agprs_inside_vgpr_count agprs_left_out sgpr_count_too_low all_at_once""".split()
LOOP = "label_Again:\nv_mov_b32 v2, 0\ns_cbranch_scc1 label_Again\n"


@pytest.fixture
def forms(llvm, tmp_path):
    """Assembly, its code object, and the listing of that."""

    def make(text, cpu="gfx942"):
        data = run(llvm, Action.LINK, text, cpu)
        listing = llvm.run(Job(Action.DISASSEMBLE, data, cpu))
        return (
            write(tmp_path / "k.s", text),
            write(tmp_path / "k.co", data),
            write(tmp_path / "k.lst", listing),
        )

    return make


def case(name):
    return (CASES / f"{name}.s").read_text()


def ending_with(code):
    return PLAIN.replace("\ts_endpgm\n", code)


def kernel_of(path):
    [kernel] = hotloop.stats(path, mcpu="gfx942").kernels
    return kernel


@pytest.mark.parametrize("name", SAME_BYTES)
def test_the_same_bytes_give_the_same_figures(name, forms):
    for path in (paths := forms(case(name))):
        found = kernel_of(path)
        assert (found.vgpr, found.agpr, found.sgpr, found.occupancy) == (8, 8, 16, 8), path
        assert (found.total.instructions, [loop.counts.instructions for loop in found.loops]) == (22, [8])
        assert found.in_loops.mfma == {"16x16x16": {"agpr": 2, "vgpr": 0}}
    verification = hotloop.verify(paths[1])
    assert (verification.problems, verification.undecided) == ((), ())
    assert bool(verification.notes) == name.startswith(("agprs_left", "sgpr"))


@pytest.mark.parametrize(
    "name",
    [
        "subroutine_without_stack",
        "s32_as_counter",
        *(f"scalar_result_of_{n}" for n in ("mad", "div_scale", "add")),
    ],
)
def test_what_only_looks_like_a_stack_is_no_problem(name, forms):
    verification = hotloop.verify(forms(case(name))[1])
    assert (verification.problems, verification.undecided) == ((), ())
    assert verification.kernels[0].reached["scratch_bytes"] <= 4


def test_too_few_agprs_stay_a_problem(forms):
    [problem] = hotloop.verify(forms(case("agprs_really_too_few"))[1]).problems
    assert (
        problem.kind == "agpr" and "declares 8 AGPRs" in problem.message and "at least 12" in problem.message
    )


@pytest.mark.parametrize(
    ("last", "has_agprs", "name", "is_fine"),
    [
        ("v15", False, "agprs_inside_vgpr_count", True),
        ("v16", False, "agprs_inside_vgpr_count", False),
        ("v15", True, "agprs_inside_vgpr_count", False),
        ("v15", False, "plain", False),
    ],
    ids=["no AGPRs", "past all registers", "over AGPRs", "against the metadata"],
)
def test_vgprs_past_the_start_of_the_agprs(last, has_agprs, name, is_fine, forms, llvm):
    lines = [line for line in case(name).split("\n") if has_agprs or not re.search(r"\ba[\d\[]", line)]
    text, data, _ = forms("\n".join(lines).replace("\ts_endpgm\n", f"v_mov_b32 {last}, 0\ns_endpgm\n"))
    result = hotloop.verify(data)
    assert ("vgpr" not in [problem.kind for problem in result.problems]) == is_fine
    if is_fine:
        assert not result.problems and ["accum_offset of 8" in note for note in result.notes] == [True]
        listing = subprocess.check_output(
            [Path(llvm.files[0]).resolve().with_name("llvm-objdump"), "-D", data]
        )
        paths = text, data, write(data.with_suffix(".lst"), listing)
        assert [(found.vgpr, found.agpr) for found in map(kernel_of, paths)] == [(16, 0)] * 3


def test_a_subroutine_is_checked_through_a_pointer_that_varies(forms):
    choice = "".join(
        f"s_getpc_b64 s[10:11]\ns_add_i32 s8, label_{name}, 4\ns_add_u32 s10, s10, s8\ns_cbranch_scc1 label_Call\n"
        for name in ("Narrow", "Wide")
    )
    subroutines = "label_Narrow: s_setpc_b64 s[0:1]\nlabel_Wide: v_mov_b32 v9, 0\ns_setpc_b64 s[0:1]\n"
    path = forms(ending_with(f"{choice}label_Call: s_swappc_b64 s[0:1], s[10:11]\ns_endpgm\n{subroutines}"))[
        1
    ]
    result = hotloop.verify(path)
    assert ([problem.kind for problem in result.problems], result.undecided) == (["vgpr"], ())


@pytest.mark.parametrize(
    "text",
    [
        case("s32_as_counter"),
        case("s32_as_counter").replace(
            ".Lhere:\n\ts_sub_u32 s10, s10, .Lhere-label_Again",
            "s_add_i32 s12, label_Again, 4\ns_abs_i32 s12, s12\ns_sub_u32 s10, s10, s12",
        ),
    ],
    ids=["by subtraction", "by a negated distance"],
)
def test_a_long_jump_closes_a_loop(text, forms):
    for path in forms(text):
        found = kernel_of(path)
        assert found.in_loops.instructions == found.total.instructions - 8 and len(found.loops) == 1


def test_a_loop_in_a_subroutine_is_counted(forms):
    for path in forms(ending_with(f"s_call_b64 s[0:1], label_Again\ns_endpgm\n{LOOP}s_setpc_b64 s[0:1]\n")):
        assert [loop.counts.instructions for loop in kernel_of(path).loops] == [8, 2]
        assert kernel_of(path).in_loops.instructions == 10


@pytest.mark.parametrize(
    "text",
    [
        ending_with("s_setpc_b64 s[4:5]\ns_endpgm\n"),
        ending_with("s_cbranch_scc1 label_Out\ns_endpgm\n").replace(
            ".Lend-plain\n", ".Lend-plain\nlabel_Out: s_branch .Lloop\n"
        ),
        case("all_at_once").replace("\ts_endpgm\n", ""),
    ],
    ids=["through an argument", "out of its symbol", "off its end"],
)
def test_a_way_out_that_cannot_be_followed_leaves_the_loop_counts_open(text, forms):
    for path in forms(text)[:2]:
        result = hotloop.stats(path)
        assert result.kernels[0].in_loops is None and "cannot be followed" in result.notes[0]
        assert hotloop.diff(path, path, fail_on="loop_moves").undecided


def test_code_outside_every_symbol_is_counted(forms):
    for path in forms(PLAIN.replace(".Lend-plain\n", f".Lend-plain\n{LOOP}s_setpc_b64 s[30:31]\n"))[:2]:
        [function] = hotloop.stats(path).functions
        assert (function.total.instructions, function.in_loops.instructions) == (3, 2)


def test_a_word_that_is_no_instruction_is_never_counted(forms):
    assembled, linked, listed = forms(ending_with(".long 0xffffffff\ns_endpgm\n"))
    for path in (assembled, linked, listed):
        with pytest.raises(hotloop.HotloopError, match=r"does not know the instruction|cannot be told"):
            kernel_of(path)
    assert "no known instruction" in hotloop.verify(linked).undecided[0]


def test_a_table_after_the_code_is_not_code(forms):
    for path in forms(ending_with("s_endpgm\n.long 0xffffffff, 0xffffffff\n")):
        assert kernel_of(path).total.instructions == 22


def test_a_line_that_is_no_instruction_is_named(tmp_path):
    with pytest.raises(hotloop.HotloopError, match="cannot be assembled") as caught:
        hotloop.stats(write(tmp_path / "k.s", PLAIN.replace(".Lloop:\n", ".Lloop:\nloading weights\n")))
    assert caught.value.line == 22


def test_an_opcode_that_the_tables_lack_is_counted_and_named(tmp_path):
    result = hotloop.stats(write(tmp_path / "k.s", ending_with("v_future_f32 v0, v1\ns_endpgm\n")))
    assert result.kernels[0].total.instructions == 23 and "v_future_f32" in result.notes[0]


def test_a_descriptor_alone_makes_a_kernel(forms):
    for path in forms(PLAIN.partition("\t.amdgpu_metadata")[0])[:2]:
        found = kernel_of(path)
        assert (found.vgpr, found.agpr, found.sgpr, found.total.instructions) == (8, 8, 16, 22)


def test_the_descriptor_sets_the_occupancy(forms):
    for path in forms(PLAIN.replace("next_free_vgpr 16", "next_free_vgpr 200"))[:2]:
        assert (kernel_of(path).agpr, kernel_of(path).occupancy) == (8, 2)
    for path in forms(PLAIN.replace(".vgpr_count: 16", ".vgpr_count: 512"))[:2]:
        assert (kernel_of(path).vgpr, kernel_of(path).occupancy) == (8, 8)


def test_each_section_of_an_object_file_keeps_its_own_code(llvm, tmp_path):
    code, rest = PLAIN.split("\t.rodata\n")
    other = f'.section .text.f,"ax",@progbits\n.type f,@function\nf:\n{LOOP}s_setpc_b64 s[30:31]\n'
    data = llvm.run(Job(Action.ASSEMBLE, f"{code}{other}.rodata\n{rest}".encode()))
    result = hotloop.stats(write(tmp_path / "k.o", data))
    assert [each.total.instructions for each in (*result.kernels, *result.functions)] == [22, 3]


def test_the_elf_header_names_each_processor(llvm, tmp_path):
    assembler = Path(llvm.files[0]).resolve().with_name("llvm-mc")
    for cpu in PROCESSORS.keys() - {"gfx940", "gfx941"}:  # which LLVM has dropped
        command = [assembler, "-triple=amdgcn-amd-amdhsa", f"-mcpu={cpu}", "-filetype=obj"]
        assert CodeObject(subprocess.check_output(command, input=b"")).cpu == cpu


@pytest.mark.parametrize(("name", "status"), [("plain.co", 0), ("some_words.s", 2)])
def test_without_a_disassembler_the_command_that_installs_one_is_given(name, status, forms):
    path = forms(case(name.partition(".")[0]))[name.endswith(".co")]
    done = hotloop_command("stats", path, "--toolchain", "embedded", "--json")
    assert (
        done.returncode == status
        and machine_code.how_to_get_disassembler("gfx942") in done.stdout + done.stderr
    )
    assert status or json.loads(done.stdout)["kernels"][0]["total"] is None


def before_the_loop(code, text=PLAIN):
    return text.replace(".Lloop:\n", f"{code}\n.Lloop:\n")


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace(".Lloop:", ".Lloop :"),
        PLAIN.replace(".Lloop:", ".set .Lloop, ."),
        PLAIN.replace("f16 a[4:7]", "f16 [a4,a5,a6,a7]"),
        PLAIN.replace("\ts_cmp_lg", '.section .text.cold,"ax"\ns_endpgm\n.text\ns_cmp_lg'),
        PLAIN.replace("\ts_cmp_lg", ".subsection 1\ns_endpgm\n.subsection 0\ns_cmp_lg").replace(
            ".Lend:", ".Lend:\n.p2align 8"
        ),
        PLAIN.replace("\ts_nop 7", ".fill 1, 4, 0xbf800000"),
        PLAIN.replace("next_free_sgpr 10", "next_free_sgpr .amdgcn.next_free_sgpr").partition(
            "\t.amdgpu_metadata"
        )[0],
        ".set n, 8\n.set n, n+8\n"
        + PLAIN.replace("next_free_vgpr 16", "next_free_vgpr n").partition("\t.amdgpu_metadata")[0],
        PLAIN.replace("s_cbranch_scc1 .Ldone", "s_cbranch_scc1 13"),
    ],
    ids=["space", "set label", "list", "section", "subsection", "fill", "counted", "redefined", "distance"],
)
def test_assembly_is_read_as_the_assembler_reads_it(text, forms):
    assert text != PLAIN
    for found in map(kernel_of, forms(text)[:2]):
        assert (found.vgpr, found.agpr, found.sgpr, found.total.instructions) == (8, 8, 16, 22)
        assert (found.in_loops.instructions, found.total.mfma["16x16x16"]["agpr"]) == (8, 2)


def test_a_labelled_table_is_data_unless_a_jump_could_lead_there(tmp_path):
    table = "s_endpgm\ntable: .long 0xffffffff, 0x7e000200\n"
    assert kernel_of(write(tmp_path / "k.s", ending_with(table))).total.instructions == 22
    with pytest.raises(hotloop.HotloopError, match="cannot be told"):
        kernel_of(write(tmp_path / "k.s", ending_with(f"s_setpc_b64 s[0:1]\n{table}")))


def test_a_function_symbol_inside_a_kernel_is_a_label(forms):
    found = kernel_of(forms(before_the_loop(".type inner,@function\ninner:"))[1])
    assert (found.total.instructions, found.in_loops.instructions) == (22, 8)


def test_an_object_file_needs_neither_symbol_types_nor_relocated_jumps(llvm, tmp_path):
    tail = ".type f,@function\nf: s_getpc_b64 s[0:1]\ns_add_u32 s0, s0, g@rel32@lo+4\ns_addc_u32 s1, s1, g@rel32@hi+12\ns_setpc_b64 s[0:1]\n.size f,.-f\n"
    text = PLAIN.replace("\t.type plain,@function\n", "").replace("\t.rodata\n", f"{tail}.rodata\n")
    result = hotloop.stats(write(tmp_path / "k.o", llvm.run(Job(Action.ASSEMBLE, text.encode()))))
    assert [len(each.loops) for each in (*result.kernels, *result.functions)] == [1, 0]


def test_a_listing_has_no_padding_after_a_trap(forms):
    dying = ".type f,@function\nf: s_trap 2\n.size f,.-f\n.p2align 8\n.type g,@function\ng: s_setpc_b64 s[30:31]\n"
    result = hotloop.stats(forms(PLAIN.replace("\t.rodata\n", f"{dying}.rodata\n"))[2])
    assert [each.total.instructions for each in result.functions] == [1, 1]


WIDE, FAR = "v_mov_b32 v200, 0\n", "scratch_store_dword off, v1, {} offset:1024\n"
WITH_SCRATCH = PLAIN.replace(
    "next_free_sgpr 10",
    "next_free_sgpr 40\n.amdhsa_private_segment_fixed_size 16\n.amdhsa_enable_private_segment 1",
).replace("private_segment_fixed_size: 0", "private_segment_fixed_size: 16")


def calling(body, before="", head=""):
    code = f"{before}s_call_b64 s[2:3], helper\ns_endpgm\n.Lend:\n{head}helper:\n{body}s_setpc_b64 s[2:3]\n"
    return WITH_SCRATCH.replace("\ts_endpgm\n.Lend:\n", code)


TYPED = ".type helper,@function\n"
VERDICTS = {
    "past an inner symbol": (before_the_loop(f".type inner,@function\ninner: {WIDE}"), "vgpr"),
    "past a short size": (before_the_loop(f".Lend: {WIDE}", PLAIN.replace(".Lend:\n", "")), "vgpr"),
    "past the end": (ending_with(""), "runs on past the end"),
    "after the prologue for preloading": (
        PLAIN.replace("plain:\n", f"plain:\ns_endpgm\n.p2align 8\n{WIDE}").replace(
            "next_free_sgpr 10", "next_free_sgpr 10\n.amdhsa_user_sgpr_kernarg_preload_length 1"
        ),
        "vgpr",
    ),
    "through a table of jumps": (
        ending_with(
            f"s_getpc_b64 s[2:3]\n.La: s_add_u32 s2, s2, one-.La\ns_add_u32 s2, s2, s9\ns_setpc_b64 s[2:3]\none: s_endpgm\n{WIDE}s_endpgm\n"
        ),
        "computes an address",
    ),
    "past a return address": (calling("s_add_u32 s2, s2, 4\n"), "computes an address"),
    "a subroutine's scratch": (calling(FAR.format("off")), "scratch"),
    "a subroutine's frame": (calling(FAR.format("s32"), "s_mov_b32 s32, 0\n"), "scratch"),
    "a function's fixed scratch": (calling(FAR.format("off"), head=TYPED), "scratch"),
    "a function's scratch that fits": (
        calling("scratch_store_dword off, v1, off offset:4\n", head=TYPED),
        "",
    ),
    "a frame on no stack": (calling("scratch_store_dword off, v1, s32\n", head=TYPED), "scratch"),
    "scratch by lane, with none": (before_the_loop("scratch_store_dword v2, v1, off"), "scratch"),
    "more LDS than a launch can add": (
        before_the_loop("ds_write2st64_b64 v1, v[2:3], v[2:3] offset1:255"),
        "lds",
    ),
    "scratch that is not enabled": (
        WITH_SCRATCH.replace("enable_private_segment 1", "enable_private_segment 0"),
        "descriptor",
    ),
    "no metadata": (PLAIN.partition("\t.amdgpu_metadata")[0], "descriptor"),
    "a huge work-group": (re.sub(r"(max_flat_workgroup_size:) \d+", r"\1 2048", PLAIN), "launch"),
    "a huge stack": (re.sub(r"(private_segment_fixed_size:?) 16", r"\1 200000", WITH_SCRATCH), "launch"),
}


@pytest.mark.parametrize("name", VERDICTS)
def test_verify_follows_every_way_or_says_that_it_cannot(name, forms):
    text, expected = VERDICTS[name]
    result = hotloop.verify(forms(text)[1])
    if " " in expected:
        assert not result.problems and [expected in doubt for doubt in result.undecided] == [True]
    else:
        assert ([problem.kind for problem in result.problems], result.undecided) == (expected.split(), ())


@pytest.mark.parametrize("command", [hotloop.stats, hotloop.verify])
def test_a_code_object_with_no_kernel_is_refused(command, forms):
    with pytest.raises(hotloop.HotloopError, match="holds no AMDGPU kernel"):
        command(forms(PLAIN.partition("\t.rodata")[0])[1])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (before_the_loop('.macro m\n.endm\n.include "names.inc"'), "give hotloop the code object"),
        (PLAIN.replace("next_free_vgpr 16", "next_free_vgpr 16\n.if 0\n.endif"), "cannot be assembled"),
        (before_the_loop("plain:"), "defines plain twice"),
        (PLAIN.replace(".Ldone:\n", ""), "branches to .Ldone, which plain lacks"),
        (PLAIN.replace(".amdhsa_kernel plain", ".amdhsa_kernel other"), "other has a descriptor and no code"),
        (PLAIN.replace(".vgpr_count: 16", ".vgpr_count: [16]"), "metadata of kernel plain is damaged"),
        (re.sub(r"(max_flat_workgroup_size:) \d+", r"\1 0", PLAIN), "impossible work-group size"),
        (PLAIN.replace("amdhsa.kernels:", "deep:\n" + "- " * 300 + "1\namdhsa.kernels:"), "nested more than"),
    ],
    ids=["include", "if", "twice", "no label", "no code", "no number", "no size", "deep"],
)
def test_assembly_that_makes_no_sense_is_refused_with_the_cause(text, words, tmp_path):
    with pytest.raises(hotloop.HotloopError) as caught:
        hotloop.stats(write(tmp_path / "k.s", text))
    assert words in f"{caught.value} {caught.value.fix}"


def respelled(line, rng):
    """In another of the ways that the assembler takes."""
    word, _, rest = line.strip().partition(" ")
    if not word.startswith(("v_", "global_")):
        return line
    for number in rng.sample(range(8), 4):
        rest = rest.replace(
            f" v{number},", rng.choice([f" v[{number}],", f" v[ one*{number} ],", f" v [{number}:{number}],"])
        )
    rest = rng.choice([rest, rest.replace("a[", "acc["), rest.replace(", v", " v")])
    return f"{rng.choice([word, word.upper(), word.removesuffix('_e32')])} {rest}"


@pytest.mark.parametrize("seed", range(10))
def test_any_spelling_reads_and_writes_what_its_encoding_does(seed, llvm):
    rng = random.Random(seed)
    extra = "v_cmp_eq_u32 v1, v2\nv_add_co_u32 v0, v1, v2\nv_cndmask_b32 v0, v1, v2\nbuffer_load_dword v1, s[4:7], 0, offen, lds\n"
    text = "one = 1\n" + "\n".join(
        respelled(line, rng) for line in ending_with(f"{extra}s_endpgm\n").split("\n")
    )
    data = run(llvm, Action.LINK, text)
    programs = (
        assembly.parse(text),
        CodeObject(data).program(machine_code.disassembly(data, "gfx942", "llvm")),
    )
    written, decoded = ([(i.name, i.reads, i.writes, i.counters) for i in p.code.values()] for p in programs)
    assert written == decoded
