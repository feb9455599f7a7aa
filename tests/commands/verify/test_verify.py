import json
import re

import pytest

import hotloop
from helpers import TRIPLE, compiled, hotloop_command, write
from hotloop.amd.isa import operands
from hotloop.base import archive
from hotloop.llvm.toolchain.base import Action, Job
from linking import bitcode
from modules import clobber, function, kernel

FRAME = "%frame = alloca [200 x i8], addrspace(5)\n%at = getelementptr i8, ptr addrspace(5) %frame, i32 199\nstore volatile i8 0, ptr addrspace(5) %at"


@pytest.fixture
def plainly_linked(llvm, tmp_path):
    def run(*modules, cpu="gfx942", edit=str):
        texts = (m if isinstance(m, str) else "\n".join([TRIPLE, *m]) for m in modules)
        objects = [
            llvm.run(Job(Action.ASSEMBLE, edit(compiled(llvm, text, cpu)).encode(), cpu)) for text in texts
        ]
        return write(tmp_path / "plain.hsaco", llvm.run(Job(Action.LINK_ARCHIVE, archive.packed(objects))))

    return run


def kinds(path, **options):
    return [problem.kind for problem in hotloop.verify(path, **options).problems]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (("kern", "heavy"), {"vgpr", "agpr", "scratch"}),
        (("lds_kern", "lds_dev"), {"lds"}),
        (("lds_kern", "lds_dev_with_kernel"), {"lds"}),
    ],
)
def test_a_plain_link_is_flagged(corpus, llvm, plainly_linked, tmp_path, names, expected):
    files = (bitcode(corpus / f"link/hip/{name}.hip", tmp_path, "gfx942") for name in names)
    path = plainly_linked(*(llvm.run(Job(Action.READ_BITCODE, file.read_bytes())).decode() for file in files))
    result = hotloop_command("verify", path, "--json")
    assert (
        result.returncode == 1
        and {each["kind"] for each in json.loads(result.stdout)["problems"]} == expected
    )


@pytest.mark.parametrize("cpu", ["gfx906", "gfx942", "gfx1100", "gfx1201"])
@pytest.mark.parametrize("visibility", ["hidden", ""])
def test_calls_are_followed_directly_and_through_the_got(plainly_linked, cpu, visibility):
    callees = [
        function("f", FRAME, "g", head=visibility),
        function("g", FRAME, clobber("v82"), head=visibility),
    ]
    [vgpr, scratch] = hotloop.verify(
        plainly_linked([f"declare {visibility} void @f()", kernel("k", "f")], callees, cpu=cpu)
    ).problems
    assert vgpr.path == scratch.path == ("k", "f", "g") and "at least 83" in vgpr.message
    assert 400 <= int(scratch.message.split()[-1]) <= 432
    together = hotloop.verify(plainly_linked([kernel("k", "f"), *callees], cpu=cpu))
    assert (together.problems, together.notes) == ((), ())


def test_a_pointer_may_lead_to_any_function_whose_address_is_taken(plainly_linked):
    caller = [kernel("k", "%to = load ptr, ptr %p\ncall void %to()")]
    wide = function("wide", clobber("v82"), head="hidden")
    assert not kinds(plainly_linked(caller, [wide, kernel("other", "wide")]))
    for taker in (
        "@table = addrspace(1) global ptr @wide",
        kernel("other", "store ptr @wide, ptr %p", "wide"),
    ):
        assert kinds(plainly_linked(caller, [wide, taker])) == ["vgpr"]


@pytest.mark.parametrize(
    ("edits", "kind", "words"),
    [
        (
            {r"(amdhsa_private_segment_fixed_size) .*": r"\1 4096"},
            "descriptor",
            "scratch size is 4096 in the descriptor",
        ),
        ({r"(amdhsa_accum_offset) .*": r"\1 8"}, "descriptor", "room for 8 VGPRs"),
        ({r"(max_flat_workgroup_size:) .*": r"\1 1024"}, "launch", "leaves each wave 128"),
        ({r"(group_segment_fixed_size:?) .*": r"\1 70000"}, "launch", "70000 bytes of LDS"),
        (
            {r"(amdhsa_uses_dynamic_stack) .*": r"\1 0", r"(uses_dynamic_stack:) .*": r"\1 false"},
            "scratch",
            "may be recursive",
        ),
        ({r"(amdhsa_next_free_sgpr) .*": r"\1 16"}, "sgpr", "declares 24 SGPRs"),
    ],
)
def test_seeded_faults(plainly_linked, edits, kind, words):
    def edit(text):
        for pattern, replacement in edits.items():
            text = re.sub(pattern, replacement, text)
        return text

    module = [kernel("k", "f"), function("f", clobber("v190"), "f", head="hidden")]
    assert not kinds(plainly_linked(module))
    problems = hotloop.verify(plainly_linked(module, edit=edit)).problems
    assert any(each.kind == kind and words in each.message for each in problems)


def test_dynamic_lds_is_checked_when_its_size_is_given(plainly_linked):
    store = "store volatile i32 1, ptr addrspace(3) getelementptr (i8, ptr addrspace(3) @more, i32 400)"
    path = plainly_linked(["@more = external addrspace(3) global [0 x i8]", kernel("k", store)])
    assert "needs dynamic LDS" in hotloop.verify(path).notes[0]
    assert [kinds(path, dynamic_lds=size) for size in (400, 404, 70000)] == [["lds"], [], ["launch"]]


def test_without_a_disassembler_it_cannot_decide(plainly_linked):
    result = hotloop_command("verify", plainly_linked([kernel("k")]), "--toolchain", "embedded")
    assert result.returncode == 3 and "was not checked" in result.stdout


def test_real_kernels_pass(corpus, llvm, tmp_path):
    for name in ("bwd16_dq_s2", "gemm256_942"):
        text = (corpus / f"kernels/llvm22/{name}.ll").read_text()
        cpu = "gfx942" if "942" in name else "gfx950"
        path = write(
            tmp_path / "k.hsaco", llvm.run(Job(Action.LINK, compiled(llvm, text, cpu).encode(), cpu))
        )
        [found] = (result := hotloop.verify(path, dynamic_lds=65536)).kernels
        assert not result.problems and not result.undecided
        assert (
            found.declared["scratch_bytes"] - 16 <= found.reached["scratch_bytes"]
            and found.reached["vgpr"] > 240
        )


def test_a_call_is_followed_however_near_its_target_is(plainly_linked):
    """llvm-objdump prints a distance that is small enough to be an inline constant as lit(0x34)."""
    callers = ["declare hidden void @f()", kernel("k", "f")]
    assert "vgpr" in kinds(
        plainly_linked(callers, [function("f", clobber("v200"), head="hidden")], cpu="gfx906")
    )
    assert operands.integer("lit(0x34)") == 0x34


def test_a_call_through_a_pointer_from_outside_is_undecided(plainly_linked):
    result = hotloop.verify(plainly_linked([kernel("k", "call void %p()")]))
    assert not result.problems and "no function's address is taken" in result.undecided[0]


@pytest.mark.parametrize("load", ["load", "load volatile"])
def test_a_pointer_in_a_variable_may_lead_to_any_function_whose_address_is_taken(load, plainly_linked):
    first = "@to = protected addrspace(1) global ptr @narrow", function("narrow")
    call = kernel("k", f"%to = {load} ptr, ptr addrspace(1) @to", "call void %to()")
    second = "@other = addrspace(1) global ptr @wide", function("wide", clobber("v200"))
    assert "vgpr" in kinds(plainly_linked([*first, call], second))
