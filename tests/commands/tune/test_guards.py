"""Each test here fails if one of the guards that stand between a candidate and the user is taken out."""

import json
import re

import pytest

from helpers import TRIPLE, compiled, write
from hotloop import HotloopError, replay, tune
from hotloop.base import content
from hotloop.commands.tune.builder import Builder
from hotloop.llvm.experiment import subject
from hotloop.llvm.experiment.round_trip import Rejected
from hotloop.llvm.mir import mir
from hotloop.llvm.toolchain.base import JobFailed
from hotloop.llvm.toolchain.discovery import Toolchains

CPU = "gfx942"
STORE = "store i32 %x, ptr addrspace(1) %out"
LANE = "%lane = call i32 @llvm.amdgcn.workitem.id.x()"
HELPER = "define void @helper() { ret void }\n"


def kernel(*body, name="k", attributes=""):
    head = f"define amdgpu_kernel void @{name}(ptr addrspace(1) %out, i32 %x) {attributes} {{"
    return "\n".join([head, *body, "ret void", "}\n"])


@pytest.fixture
def builder(llvm, tmp_path):
    with Toolchains(llvm.spec) as toolchains:
        yield lambda text: Builder(
            subject.load(
                content.read(write(tmp_path / "k.ll", TRIPLE + text)),
                toolchains,
                subject.CompileOptions(mcpu=CPU, stage="after-o3"),
            )
        )


@pytest.fixture
def replayed(llvm, tmp_path):
    """The direct compile's recipe, with some fields changed. Its hash is checked after every guard."""

    def run(text, **fields):
        path = write(tmp_path / "k.ll", TRIPLE + text)
        direct = tune(path, budget=1, mcpu=CPU, stage="after-o3", toolchain=llvm.spec).direct
        return replay(path, write(tmp_path / "recipe.json", json.dumps(json.loads(direct.recipe) | fields)))

    return run


def test_the_verifier_stops_a_build_from_ir(replayed):
    """LLVM 22 leaves this store after the end of the program, and only its verifier minds."""
    settings = {"misched-cluster": "false"}
    assert replayed(kernel(STORE), settings=settings).best.changes
    with pytest.raises(HotloopError, match=r"cannot be applied: .*(Bad machine code|machine code error)"):
        replayed(kernel("call void @llvm.amdgcn.endpgm()", STORE), settings=settings)


def test_the_verifier_stops_a_build_from_mir(builder):
    """LLVM verifies any MIR as it reads it, but that does not show a broken live range."""
    built = builder(kernel(LANE, "%y = mul i32 %lane, %x", "store i32 %y, ptr addrspace(1) %out"))
    module = built.lowering({}).module
    broken, count = re.subn(r"%\d+:vgpr_32 = V_AND_B32", r"dead \g<0>", str(module))
    assert count == 1 and "s_endpgm" in built.compile({}, module)
    with pytest.raises(JobFailed, match=r"Bad machine code|machine code error"):
        built.compile({}, mir.parse(broken))


def branch_on(value):
    test = f"%is_zero = icmp eq i32 {value}, 0"
    return kernel(
        LANE, test, "br i1 %is_zero, label %then, label %end", "then:", STORE, "br label %end", "end:"
    )


@pytest.mark.parametrize("edits", [None, {}], ids=["from IR", "from MIR"])
def test_branches_are_left_as_written_only_if_no_lanes_diverge(replayed, edits):
    fields = {"settings": {"structurizecfg-skip-uniform-regions": "true"}, "mir": edits}
    assert "skip-uniform-regions" in replayed(branch_on("%x"), **fields).best.changes[-1]
    with pytest.raises(HotloopError, match="not safe where lanes take different branches"):
        replayed(branch_on("%lane") + kernel(STORE, name="uniform"), **fields)


@pytest.mark.parametrize(("direct", "built"), [(HELPER, ""), ("", HELPER)], ids=["lost", "gained"])
def test_a_build_has_the_functions_of_the_direct_compile(builder, llvm, direct, built):
    with pytest.raises(Rejected, match="does not have the functions"):
        builder(kernel(STORE) + direct).figures(compiled(llvm, TRIPLE + kernel(STORE) + built))


@pytest.mark.parametrize(
    ("direct", "built", "field"),
    [
        ("", '"amdgpu-flat-work-group-size"="1,64"', "max_flat_workgroup_size"),  # It is in the metadata.
        ("", '"amdgpu-ieee"="false"', "ieee_mode"),  # It is in the descriptor.
        ('"uniform-work-group-size"="true"', "", "uniform_work_group_size"),  # The build lacks it.
        ("", '"uniform-work-group-size"="true"', "uniform_work_group_size"),  # Only the build has it.
    ],
)
def test_every_kernel_is_launched_as_in_the_direct_compile(builder, llvm, direct, built, field):
    before, after = (
        kernel(STORE) + kernel(STORE, name="second", attributes=each) for each in (direct, built)
    )
    with pytest.raises(Rejected, match=f"second: .*{field}.* differs from that of the direct compile"):
        builder(before).figures(compiled(llvm, TRIPLE + after))


def test_registers_and_scratch_are_no_part_of_the_interface(builder, llvm):
    greedy = kernel(
        "%slot = alloca i32, addrspace(5)",
        "store volatile i32 %x, ptr addrspace(5) %slot",
        'call void asm sideeffect "", "~{v40},~{a8},~{s60},~{vcc}"()',
    )
    [figures] = builder(kernel(STORE)).figures(compiled(llvm, TRIPLE + greedy))
    assert figures.vgpr > 40 and figures.scratch_bytes


def test_a_hidden_argument_that_mir_loses_is_missed(replayed, monkeypatch):
    text = "@lds = external addrspace(3) global [0 x i32]\n" + kernel("store i32 %x, ptr addrspace(3) @lds")
    assert "hidden_dynamic_lds_size" in replayed(text, mir={}).best.assembly
    monkeypatch.setattr(mir, "with_dynamic_lds", lambda text, kernel: text)
    with pytest.raises(HotloopError, match="k: args differs from that of the direct compile"):
        replayed(text, mir={})
