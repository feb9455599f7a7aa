"""New loops in a compiler's own assembly, with all that describes them."""

import re

import pytest

import hotloop
from helpers import compiled, hip_to_ir, llvm_says, run, write
from hotloop.amd.code import assembly, rewrites
from hotloop.amd.code.rewrites import Line, Rewrite
from hotloop.amd.prove.kernel import require_same
from hotloop.amd.schedule.kernel import Options, Scheduler
from hotloop.amd.schedule.plan import Choices, Plan
from hotloop.base.errors import HotloopError
from hotloop.commands.tune import safety
from hotloop.llvm.toolchain.base import Action
from rescheduled import STORE, counted, loop_of, plain, text_of
from tiny_kernel import assembly as assembly_of

SOURCE = """
#define KERNEL extern "C" __attribute__((global, amdgpu_flat_work_group_size(1, 256))) void
#define LOOP _Pragma("nounroll") for (int i = 0; i < n; ++i)
#define LANE __builtin_amdgcn_workitem_id_x()
#line 10 "first.h"
__attribute__((device)) static float mixed(float a, float b) { return a * b + 3; }
#line 20 "second.h"
__attribute__((device)) static float fetched(const float *p, int i) { return p[i * 256 + LANE]; }
#line 30 "kernels.hip"
__attribute__((device, noinline)) float far(float x) { return x * x; }
KERNEL sum_twice(const float *in, float *out, int n) {
  float total = 0;
  LOOP total = mixed(total, fetched(in, i));
  LOOP total = mixed(fetched(in, 3 * i), total) * total;
  out[LANE] = total;
}
KERNEL sum(const float *in, float *out, int n) {
  float total = 0;
  LOOP {
    float x = fetched(in, i);
    asm volatile("v_max_f32 %0, %0, %1" : "+v"(total) : "v"(x));
  }
  out[LANE] = total;
}
KERNEL calls(const float *in, float *out, int n) {
  volatile float stacked = in[LANE];
  float total = far(stacked);
  LOOP total = mixed(total, fetched(in, i));
  out[LANE] = far(total);
}
KERNEL untouched(float *out) { out[LANE] = 1; }
"""
ADD = "v_add_u32_e32 v2, v2, v0"


def rescheduled(text, more=0):
    """With loads a trip early where that fits, and `more` registers in each bank than it takes."""
    program, found = assembly.parse(text), {}
    for kernel in program.kernels[:-1]:
        scheduler, loops = Scheduler(program, kernel, Options()), []
        assert not scheduler.notes
        for task in scheduler.tasks.values():
            loads = frozenset(origin for each, origin, *_ in task.site.trip.items if "_load" in each.name)
            loops.append(
                (Plan(task, Choices(early=loads)).schedule() or Plan(task, Choices()).schedule()).loop
            )
        _, vgprs, agprs, sgprs, scratch = scheduler._with_resources(loops)
        found[kernel.name] = Rewrite(
            tuple(loops), vgprs + more, agprs + more, sgprs + more, scratch * (1 + more)
        )
    new = rewrites.applied(text, program, found)
    require_same(program, assembly.parse(new), found, {})
    return new, found


@pytest.fixture(scope="module")
def module(embedded, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rewrites")
    return hip_to_ir(embedded, write(folder / "kernels.hip", SOURCE), folder / "kernels.ll").read_text()


@pytest.fixture(scope="module")
def old(module, llvm):
    return compiled(llvm, module)


def verified(text, llvm, folder):
    assert safety.of(text) == safety.Safety()
    result = hotloop.verify(write(folder / "k.hsaco", run(llvm, Action.LINK, text)))
    assert not result.problems and not result.undecided


def test_several_loops_and_kernels_with_calls_and_inline_assembly(old, llvm, tmp_path):
    new, found = rescheduled(old)
    assert {name: len(each.loops) for name, each in found.items()} == {"sum_twice": 2, "sum": 1, "calls": 1}
    verified(new, llvm, tmp_path)


def test_all_that_states_a_kernels_registers_follows(module, toolchain, llvm, tmp_path):
    new, found = rescheduled(old := compiled(toolchain, module), more=9)
    *kernels, untouched = assembly.parse(new).kernels
    for kernel in kernels:
        _, vgprs, agprs, sgprs, scratch = found[kernel.name]
        offset = -(-vgprs // 4) * 4
        assert kernel.descriptor["accum_offset"] == offset
        assert kernel.descriptor["next_free_vgpr"] == kernel.metadata[".vgpr_count"] == offset + agprs
        assert kernel.descriptor["next_free_sgpr"] >= sgprs and kernel.metadata[".sgpr_count"] >= sgprs + 6
        assert kernel.metadata[".agpr_count"] == agprs
        assert kernel.scratch_bytes == kernel.metadata[".private_segment_fixed_size"] == scratch
        symbols = dict(re.findall(rf"\.set (?:\.L)?{kernel.name}\.(\w+), (\d+)\n", new))
        names = "num_vgpr", "num_agpr", "numbered_sgpr", "private_seg_size"
        assert [int(symbols[name]) for name in names] == [vgprs, agprs, sgprs, scratch]
    assert {*llvm_says(new, "NumVgprs")} > {each.vgprs for each in found.values()}
    assert untouched.metadata == assembly.parse(old).kernels[-1].metadata
    verified(new, toolchain if Action.LINK in toolchain.actions else llvm, tmp_path)


def test_source_lines_survive(old):
    new, found = rescheduled(old)
    files = set()
    for name, rewrite in found.items():
        before, after = (assembly.parse(text).functions[name].instructions for text in (old, new))
        lines = {loop.at: [line for line in loop.lines if not line.is_label] for loop in rewrite.loops}
        dropped = {index for loop in rewrite.loops for index in loop.dropped}
        origins = [
            line.origin
            for index in range(len(before))
            for line in lines.get(index, [] if index in dropped else [Line("", index)])
        ]
        pairs = [
            (before[n].source, each.source) for n, each in zip(origins, after, strict=True) if n is not None
        ]
        assert all(first == second for first, second in pairs)
        files |= {source.file for source, _ in pairs if source}
    assert files == {"first.h", "second.h", "kernels.hip"}


def test_a_file_is_declared_before_its_first_new_place(llvm):
    load = "global_load_dword v3, v1, s[4:5]"
    old = f'.file 1 "a.h"; .loc 1 5 0; {counted(f"{ADD}; @; .loc 2 7 0 prologue_end; {load}")}'
    text = assembly_of(old.replace("@", '.file 2 "b.h"'))
    loop = rewrites.Loop(3, (3, 4, 5, 6, 7), 8, (Line(load, 4), Line(ADD, 3), Line(load, 4)))
    new = rewrites.applied(text, assembly.parse(text), {"k": Rewrite((loop,), 32, 16, 32, 16)})
    run(llvm, Action.LINK, new)
    sources = [str(each.source) for each in assembly.parse(new).functions["k"].instructions[3:7]]
    assert sources == ["b.h:7", "a.h:5", "b.h:7", "b.h:7"] and "prologue_end" not in new


def test_a_file_may_be_scheduled_again(old, llvm, tmp_path):
    verified(rescheduled(rescheduled(old)[0])[0], llvm, tmp_path)


def applied(text, name="k", **changes):
    loop = loop_of(counted(ADD), plain(ADD))._replace(**changes)
    return rewrites.applied(text, assembly.parse(text), {name: Rewrite((loop,), 32, 16, 32, 16)})


def test_new_labels_differ_from_the_old():
    text = text_of(counted(ADD), ".Lscheduled.0.3.1:", STORE)
    assert applied(text).count(".Lscheduled.0.3.1:") == 1


@pytest.mark.parametrize(
    ("body", "changes", "message"),
    [
        (ADD, {"name": "other"}, "no kernel other"),
        (ADD, {"out": 99}, "no instruction 99"),
        (ADD, {"lines": (Line(ADD, 99),)}, "no instruction 99"),
        (f"{ADD}; .set step, 4", {}, r"has \.set inside a loop"),
    ],
)
def test_what_does_not_fit_is_refused(body, changes, message):
    with pytest.raises(HotloopError, match=message):
        applied(text_of(counted(body), STORE), **changes)


def test_an_instruction_without_a_line_is_refused():
    program = assembly.parse(text := text_of(counted(ADD), STORE))
    function = program.functions["k"]
    lineless = type(
        "Lineless", (), {"instructions": [each._replace(line=None) for each in function.instructions]}
    )
    with pytest.raises(HotloopError, match="needs an assembler"):
        rewrites._places(text.split("\n"), lineless)


@pytest.mark.parametrize(
    ("text", "is_line"),
    [
        (ADD, True),
        (".12:", True),
        ("s_cbranch_scc1 .12", True),
        ("s_branch .out", True),
        ("s_branch other", False),
        ("other:", False),
        ('.include "other.s"', False),
        (f"{ADD}\n.text", False),
        ("s_setpc_b64 s[0:1]", False),
    ],
)
def test_a_line_is_one_instruction_or_label(text, is_line):
    assert rewrites.is_line(text) == is_line
