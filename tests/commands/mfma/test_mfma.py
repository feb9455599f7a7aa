import json
import shlex
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import hotloop
from accumulating import constrained, kernel
from helpers import DATA, TRIPLE, compiled, hip_to_ir, hotloop_command, llvm_says, run, write
from hotloop.commands.mfma.history import DUMP_OPTIONS
from hotloop.llvm.ir.llvm_ir import Module
from hotloop.llvm.toolchain.base import Action, Job

SHAPE = "32x32x8"


def audit(tmp_path, text, toolchain, **options):
    path = write(tmp_path / "k.ll", text)
    return hotloop.mfma(path, toolchain=toolchain.spec, **{"experiments": False, **options}).kernels[0]


def verdicts(found):
    return [str(family.verdict) for family in found.families if family.carried]


def test_the_kernel_of_the_upstream_report(corpus, triton):
    done = hotloop_command("mfma", corpus / "kernels/triton39/bwd16_dq_s2.ll", "--no-experiments", "--json")
    (found,) = json.loads(done.stdout)["kernels"]
    fields = ("instructions", "candidates", "rejected_by", "final_agpr", "final_vgpr")
    assert {name: [shape[field] for field in fields] for name, shape in found["shapes"].items()} == {
        "16x16x32": [96, 76, {"V_PK_FMA_F32": 8, "V_PK_ADD_F32": 8, "DS_WRITE2ST64_B32_gfx9": 4}, 0, 96],
        "32x32x16": [32, 16, {"V_CVT_PK_BF16_F32_e64": 8, "V_PK_MUL_F32": 8}, 11, 21],
    }
    assert Counter(found["shapes"]["16x16x32"]["components"]) == {7: 4, 3: 16}
    assert found["shapes"]["32x32x16"]["in_agprs"]["before_late_pass"] == 0
    assert found["stage"]["cost"]["total"] == 4  # what getRewriteCost returns, read with a debugger


def test_attention_by_source_line(attention):
    (found,) = hotloop.mfma(attention, experiments=False).kernels
    carried = [family for family in found.families if family.carried]
    assert Counter(family.source for family in carried) == {
        "triton_kernels.py:46": 4,
        "triton_kernels.py:49": 4,
    }
    assert {(family.width, family.shapes) for family in carried} == {(16, ("32x32x16",))}
    assert not any(consumer.in_loop for family in carried for consumer in family.consumers)
    rescued = [family for family in carried if family.verdict == "rescued after allocation"]
    assert sum(family.mfmas for family in rescued) == found.shapes["32x32x16"].final_agpr > 0
    assert {family.owner for family in rescued} == {"AMDGPURewriteAGPRCopyMFMA"}
    pressure = found.pressure
    assert sum(value.registers for value in pressure.live_at_peak) == pressure.peak > 512
    assert sum(v.registers for v in pressure.live_at_peak if v.what.startswith("carried")) == 8 * 16
    assert len(found.answers) == 3


def test_tracing_leaves_the_code_as_it_is(toolchain):
    text = kernel(18, copied=4)
    assert compiled(toolchain, text, "gfx942", *DUMP_OPTIONS) == compiled(toolchain, text)


def test_a_stage_that_is_off_and_would_pay(triton, tmp_path):
    found = audit(tmp_path, kernel(18, copied=4), triton)
    stage = found.stage
    assert (stage.present, stage.enabled, stage.llvm_rewrites) == (True, False, True)
    assert stage.cost.total == stage.cost.spill_benefit + stage.cost.copy_cost < 0
    assert all(stage.switch in family.explanation for family in found.families[:4])
    assert "excluded by the use check" in verdicts(found)[4:]
    switched_on = compiled(
        triton, kernel(18, copied=4), "gfx942", stage.switch, "-stop-after=machine-scheduler"
    )
    assert switched_on.count("_vgprcd") == 14


def test_coexec_runs_the_stage(triton, tmp_path):
    found = audit(
        tmp_path,
        kernel(18, copied=4, attributes='"amdgpu-sched-strategy"="max-ilp"'),
        triton,
        sched_strategy="coexec",
    )
    assert (found.stage.enabled, found.stage.llvm_rewrites, found.stage.strategy) == (True, True, "coexec")
    assert verdicts(found)[:4] == ["rewritten before allocation"] * 4
    assert found.shapes[SHAPE].in_agprs.scheduled == found.shapes[SHAPE].candidates == 4


def test_a_strategy_without_the_stage(triton, tmp_path):
    stage = audit(tmp_path, kernel(18, copied=4), triton, sched_strategy="max-ilp").stage
    assert (stage.present, stage.enabled, stage.switch, stage.llvm_rewrites) == (True, False, None, None)


def test_copies_in_the_loop_are_rejected_on_cost(triton, tmp_path):
    found = audit(tmp_path, kernel(18, copied=18, copied_in_loop=18), triton, sched_strategy="coexec")
    assert found.shapes[SHAPE].candidates == 18 and found.stage.llvm_rewrites is False
    assert found.stage.cost.copy_for_use == 18 * 33 * 32  # each tile, at its copy cost, on each trip
    assert all("are a loss" in family.explanation for family in found.families)


@pytest.mark.parametrize(
    ("tiles", "size", "unmet"),
    [(4, 64, "a region above 256 VGPRs"), (18, 512, "a minimum of one wave per EU")],
)
def test_preconditions(triton, tmp_path, tiles, size, unmet):
    found = audit(
        tmp_path,
        kernel(tiles, size=size),
        triton,
        sched_strategy="coexec",
    )
    assert [p.name for p in found.stage.preconditions if not p.holds] == [unmet]
    assert found.stage.cost is None and set(verdicts(found)) == {"left in VGPRs"}


def test_llvm_22_has_no_stage_and_no_coexec(embedded, tmp_path):
    found = audit(tmp_path, kernel(18, copied=4), embedded)
    assert (found.stage.present, found.stage.enabled, found.stage.llvm_rewrites) == (False, False, None)
    assert "excluded by the use check" not in verdicts(found)
    for strategy in ("coexec", "no-such"):
        with pytest.raises(hotloop.HotloopError, match="would silently ignore"):
            audit(tmp_path, kernel(2), embedded, sched_strategy=strategy)


def test_agpr_forms_need_no_rewrite(llvm, tmp_path):
    found = audit(tmp_path, kernel(4, attributes=""), llvm, experiments=True)
    assert verdicts(found) == ["selected in AGPRs"] * 4 and found.experiments == ()


@pytest.mark.slow
def test_experiments_pin_each_family_and_have_a_control(llvm, tmp_path):
    found = audit(tmp_path, kernel(18), llvm, experiments=True)
    by_choice = {experiment.pinned: experiment.traffic for experiment in found.experiments}
    assert by_choice.keys() >= {(), *((number,) for number in range(1, 19)), tuple(range(1, 10))}
    assert all(counts.mfma[SHAPE]["agpr"] >= len(pinned) for pinned, counts in by_choice.items())
    assert by_choice[tuple(range(1, 10))].loop_moves == 0


def test_a_tied_boundary_can_be_pinned(llvm, tmp_path):
    tie = 'call <16 x float> asm sideeffect "", "=v,0"(<16 x float>'
    text = (
        kernel(3)
        .replace("%d0 =", "%raw =")
        .replace("%next =", f"%tied = {tie} %raw)\n%d0 = {tie} %tied)\n%next =")
    )
    found = audit(tmp_path, text, llvm, experiments=True)
    assert found.families[0].rejection.opcode == "INLINEASM"
    assert found.experiments and not any(experiment.failure for experiment in found.experiments)


def test_without_resuming_there_are_no_experiments(embedded, tmp_path):
    result = hotloop.mfma(write(tmp_path / "k.ll", kernel(4)), toolchain="embedded")
    assert result.kernels[0].experiments == () and "cannot resume MIR" in result.notes[0]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (kernel(0), "It has no MFMAs."),
        (kernel(0, cpu="gfx1100"), "gfx1100 has no AGPRs"),
        (kernel(2, cpu="gfx908"), "can only accumulate in AGPRs"),
        (kernel(3, update=constrained), "All of its MFMAs are inline assembly"),
    ],
)
def test_plain_statements(embedded, tmp_path, text, words):
    done = hotloop_command("mfma", write(tmp_path / "k.ll", text), "--toolchain", "embedded")
    assert (done.returncode, done.stderr) == (0, "") and words in done.stdout


def test_each_kernel_of_a_module(tiles):
    multiply, scale = hotloop.mfma(tiles, toolchain="embedded", experiments=False).kernels
    assert [(f.carried, f.source) for f in multiply.families] == [(True, "tiles.hip:23")] * 20
    assert (scale.summary, scale.shapes) == ("It has no MFMAs.", {})


def test_sparse_mfmas_have_no_forms(embedded, tmp_path):
    def sparse(i):
        call = "@llvm.amdgcn.smfmac.f32.32x32x16.f16"
        return f"%d{i} = call <16 x float> {call}(<4 x half> %a{i}, <8 x half> zeroinitializer, <16 x float> %c{i}, i32 %i, i32 0, i32 0)"

    found = audit(tmp_path, kernel(18, update=sparse), embedded)
    shape = found.shapes["32x32x16"]
    assert (shape.instructions, shape.candidates, shape.rejected_by) == (18, 0, {})
    assert verdicts(found).count("selected in AGPRs") == shape.final_agpr
    assert {family.owner for family in found.families} == {"the register allocator"}


@pytest.mark.parametrize("kind", ["ir", "assembly"])
def test_against_inline_assembly(embedded, tmp_path, kind):
    other = kernel(5, update=constrained)
    assembly = compiled(embedded, other)
    path = write(tmp_path / "other", other if kind == "ir" else assembly)
    against = audit(tmp_path, kernel(5), embedded, against=path).against
    assert against.traffic.mfma == {SHAPE: {"agpr": 2, "vgpr": 3}}
    assert [against.traffic.scratch_bytes] == llvm_says(assembly, "ScratchSize")
    assert [(g.count, g.bank, g.wait_states) for g in against.inline_asm] == [
        (3, "vgpr", 24),
        (2, "agpr", 24),
    ]
    assert "not a comparison of banks alone" in against.warnings[0]
    if kind == "ir":
        assert [(g.constraints, g.early_clobber) for g in against.inline_asm] == [
            ("=&v,v,v,0", True),
            ("=a,v,v,0", False),
        ]


def test_against_itself_has_no_warning_and_another_kernel_is_refused(embedded, tmp_path):
    found = audit(tmp_path, kernel(5), embedded, against=tmp_path / "k.ll")
    assert (found.against.traffic, found.against.warnings) == (found.traffic, ())
    other = write(tmp_path / "other.ll", kernel(0).replace("@k(", "@other("))
    with pytest.raises(hotloop.HotloopError, match=r"other\.ll: has no kernel of"):
        audit(tmp_path, kernel(5), embedded, against=other)


@pytest.mark.parametrize("kind", ["llvm", "embedded"])
def test_the_commands_in_a_bug_report_give_the_same_audit(request, tmp_path, kind):
    toolchain = request.getfixturevalue(kind)
    path = write(tmp_path / "my kernel.ll", kernel(18, copied=4).replace(" local_unnamed_addr", ""))
    options = {"toolchain": toolchain.spec, "sched_strategy": "max-ilp", "experiments": False}
    result = hotloop.mfma(path, **options)
    assert len(result.commands) == 2  # O3 first
    for command in result.commands:
        tool, *arguments = shlex.split(command.removesuffix(" 2> audit.dump"))
        tool = sys.executable if tool == "python" else Path(toolchain.files[0]).with_name(tool)
        log = subprocess.run([tool, *arguments], cwd=tmp_path, check=True, capture_output=True).stderr
    again = hotloop.mfma(write(tmp_path / "audit.dump", log))
    assert again.kernels[0].shapes == result.kernels[0].shapes
    assert (
        hotloop.stats(tmp_path / "kernel.s").kernels[0].in_loops.moves == result.kernels[0].traffic.loop_moves
    )


def test_markdown_keeps_names_as_text_and_folders_out(embedded, tmp_path):
    path = write(tmp_path / "k.ll", kernel(4).replace("@k(", '@"<b>@someone|`x"('))
    done = hotloop_command("mfma", path, "--markdown", "--no-experiments", "--toolchain", "embedded")
    assert "## `` <b>@someone|`x ``" in done.stdout and str(tmp_path) not in done.stdout
    assert "hotloop mfma k.ll --no-experiments --markdown --toolchain embedded" in done.stdout
    assert str(embedded.identity) in done.stdout
    assert hotloop_command("mfma", path, "--markdown", "--json").returncode == 2


class TestMirInput:
    @pytest.fixture
    def expected(self, llvm, tmp_path):
        return audit(tmp_path, kernel(18, copied=4), llvm)

    @pytest.mark.parametrize("options", [(), ("-simplify-mir",)])
    def test_mir_is_resumed(self, llvm, tmp_path, expected, options):
        text = run(llvm, Action.LOWER, kernel(18, copied=4), "gfx942", *options)
        found = audit(
            tmp_path, f"# a comment\n{text}---\n========== SCHEDULING DAG ==========\nregion 0 0\n", llvm
        )
        assert found.shapes[SHAPE].rejected_by == expected.shapes[SHAPE].rejected_by
        assert found.stage.cost == expected.stage.cost and found.traffic is not None

    @pytest.mark.parametrize("strip_ir", [False, True])
    def test_mir_that_cannot_be_resumed(self, embedded, tmp_path, strip_ir):
        text = run(embedded, Action.LOWER, kernel(18, copied=4), "gfx942", "-simplify-mir")
        found = audit(tmp_path, text[text.index("\n---\n") + 1 :] if strip_ir else text, embedded)
        assert (found.shapes[SHAPE].candidates, found.shapes[SHAPE].final_agpr) == (4, None)
        assert verdicts(found) == ["unknown"] * 4 + ["excluded by the use check"] * 14

    def test_a_dump_of_every_pass(self, llvm, tmp_path, expected):
        command = [llvm.files[0], "-O3", "-print-after-all", tmp_path / "k.ll", "-o", tmp_path / "k.s"]
        log = subprocess.run(command, check=True, capture_output=True).stderr
        (found,) = hotloop.mfma(write(tmp_path / "log.txt", log.replace(b"\n", b"\r\n"))).kernels
        assert found.shapes == expected.shapes and found.pressure == expected.pressure
        with pytest.raises(hotloop.HotloopError, match="cut short"):
            hotloop.mfma(write(tmp_path / "cut.txt", log[: log.rindex(b"# End machine code") - 50]))
        with pytest.raises(hotloop.HotloopError, match="would have no effect"):
            hotloop.mfma(tmp_path / "log.txt", sched_strategy="coexec")

    @pytest.mark.parametrize(
        "point", ["finalize-isel", "twoaddressinstruction", "amdgpu-rewrite-agpr-copy-mfma", "prologepilog"]
    )
    def test_mir_from_another_point_is_refused(self, llvm, tmp_path, point):
        text = compiled(llvm, kernel(4), "gfx942", f"-stop-after={point}")
        with pytest.raises(hotloop.HotloopError, match="-stop-before=machine-scheduler"):
            audit(tmp_path, text, llvm)


def test_a_dump_claims_only_what_it_shows(triton, tmp_path):
    def dump(*options):
        job = Job(Action.COMPILE, kernel(18, copied=4).encode(), "gfx942", options)
        return write(tmp_path / "k.dump", triton.outcome(job).log)

    (found,) = hotloop.mfma(dump(*DUMP_OPTIONS)).kernels
    assert found.stage.present is None and "RewriteMFMAFormStage" not in {f.owner for f in found.families}
    assert any("if this compiler has it" in family.owner for family in found.families)
    with pytest.raises(hotloop.HotloopError, match="several compiles of k"):
        hotloop.mfma(write(tmp_path / "two.dump", (tmp_path / "k.dump").read_bytes() * 2))
    with pytest.raises(hotloop.HotloopError, match="-print-before"):  # the stage has already rewritten four
        hotloop.mfma(dump("-amdgpu-sched-strategy=coexec", "-print-after=machine-scheduler"))


def test_families_that_share_a_value_stay_apart(llvm, embedded, tmp_path):
    path = hip_to_ir(embedded, DATA / "shared_values.hip", tmp_path / "k.ll")
    write(path, Module(path.read_text()).with_attributes({"amdgpu-agpr-alloc": "0"}))
    kernels = {found.name: found for found in hotloop.mfma(path, toolchain=llvm.spec).kernels}
    carried = {name: [f for f in found.families if f.carried] for name, found in kernels.items()}
    assert {name: len(families) for name, families in carried.items()} == {
        "bias": 3,
        "decay": 3,
        "two_loops": 2,
        "either": 2,
    }
    assert all(
        found.experiments and not any(e.failure for e in found.experiments) for found in kernels.values()
    )
    assert [(family.mfmas, family.loop.count("bb.")) for family in carried["two_loops"]] == [(2, 2)] * 2
    assert {c.opcode[:12] for family in carried["either"] for c in family.consumers} == {"GLOBAL_STORE"}


def test_assembly_is_refused(embedded, tmp_path):
    text = compiled(embedded, TRIPLE + "define amdgpu_kernel void @k() { ret void }")
    done = hotloop_command("mfma", write(tmp_path / "k.s", text))
    assert done.returncode == 2 and "needs LLVM IR or MIR" in done.stderr


def test_a_page_is_never_abridged(attention, tmp_path):
    short, full = (
        hotloop_command(
            "mfma", attention, "--no-experiments", "--html", tmp_path / f"{len(flags)}.html", *flags
        )
        for flags in ([], ["--all"])
    )
    assert short.stdout != full.stdout
    assert (tmp_path / "0.html").read_text() == (tmp_path / "1.html").read_text()
