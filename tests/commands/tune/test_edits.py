import random
from dataclasses import replace
from pathlib import Path

import pytest

import tiny_mir
from helpers import run
from hotloop.base.errors import HotloopError
from hotloop.commands.tune import edits
from hotloop.commands.tune.edits import Edits
from hotloop.commands.tune.plan import KernelPlan
from hotloop.commands.tune.planner import Planner
from hotloop.commands.tune.recompute import recompute
from hotloop.commands.tune.reorder import Scheduler
from hotloop.commands.tune.unpack import unpack
from hotloop.llvm.experiment.pins import unpinnable
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.equivalence import Reference
from hotloop.llvm.mir.families import Role
from hotloop.llvm.mir.liveness import Liveness
from hotloop.llvm.toolchain.base import Action
from tiny_mir import FP, MFMA


def lines(function, block):
    return [str(instruction).strip() for instruction in function.blocks[block].instructions]


def random_edits(function, rng):
    some = lambda items: frozenset(item for item in items if rng.random() < 0.6)  # noqa: E731
    blocks, registers = some(range(5)), some(function.classes)
    prepared = recompute(unpack(function, blocks), registers)
    order = Scheduler(prepared, frozenset(), {1, 2, 3}, 512).orders(rng.randrange(1, 30))
    return Edits(blocks, registers, order, some(function.classes))


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_random_edits_keep_the_values_and_pass_the_check(first_seed):
    reordered = split = 0
    for seed in range(first_seed, first_seed + 100):
        rng = random.Random(seed)
        module = tiny_mir.random_module(rng)
        (function,) = module.functions
        chosen = random_edits(function, rng)
        edited = mir.parse(str(replace(module, functions=(edits.apply(function, chosen),))))
        assert tiny_mir.interpret(edited.functions[0]) == tiny_mir.interpret(function), seed
        assert Reference(module).first_difference(edited) is None, seed
        reordered += bool(chosen.order)
        split += "_F32_e64" in str(edited)
    assert reordered > 50 and split > 30


def test_a_pinned_accumulator_is_copied_round_its_rescaling():
    (function,) = tiny_mir.module(
        (
            [],
            f"""
            %0:vreg_64_align2 = IMPLICIT_DEF
            %1:vreg_128_align2 = {MFMA} %0, %0, 0, 0, 0, 0, {FP}
            %1.sub2 = V_FMAC_F32_e32 %0.sub0, %0.sub1, %1.sub2, {FP}
            GLOBAL_STORE_DWORDX4 %0, %1, 0, 0, implicit $exec
            """,
        )
    ).functions
    pinned = edits.apply(function, Edits(pin=frozenset([1])))
    (temporary,) = pinned.classes.keys() - function.classes.keys()
    assert (pinned.classes[1], pinned.classes[temporary]) == ("areg_128_align2", "vgpr_32")
    assert lines(pinned, 0)[1:] == [
        f"%1 = V_MFMA_F32_16X16X16F16_e64 %0, %0, 0, 0, 0, 0, {FP}",
        f"%{temporary} = COPY %1.sub2",
        f"%{temporary} = V_FMAC_F32_e32 %0.sub0, %0.sub1, %{temporary}, {FP}",
        f"%1.sub2 = COPY %{temporary}",
        "GLOBAL_STORE_DWORDX4 %0, %1, 0, 0, implicit $exec",
    ]


def test_an_address_is_recomputed_at_its_use_without_the_addition_of_zero():
    (function,) = tiny_mir.module(
        (
            [1],
            """
            %0:vgpr_32 = COPY $vgpr0
            %1:vgpr_32 = V_XOR_B32_e32 32, %0, implicit $exec
            %2:vgpr_32 = V_ADD_U32_e32 0, %1, implicit $exec
            """,
        ),
        ([1], "DS_WRITE_B32_gfx9 %2, %0, 0, 0, implicit $exec"),
    ).functions
    edited = recompute(function, {1, 2})
    assert lines(edited, 0) == ["%0:vgpr_32 = COPY $vgpr0"]
    assert lines(edited, 1) == [
        "%3 = V_XOR_B32_e32 32, %0, implicit $exec",
        "DS_WRITE_B32_gfx9 %3, %0, 0, 0, implicit $exec",
    ]


def test_a_value_whose_input_changes_is_not_recomputed():
    (function,) = tiny_mir.module(
        ([1], "%0:vgpr_32 = COPY $vgpr0\n%1:vgpr_32 = V_XOR_B32_e32 32, %0, implicit $exec"),
        ([1], "%0 = V_ADD_U32_e32 4, %0, implicit $exec\nDS_WRITE_B32_gfx9 %1, %0, 0, 0, implicit $exec"),
    ).functions
    assert str(recompute(function, {1})) == str(function)


def test_unpacking_reads_the_parts_that_the_modifiers_select():
    (function,) = tiny_mir.module(
        (
            [],
            f"""
            %0:vreg_128_align2 = IMPLICIT_DEF
            undef %1.sub0:vreg_64_align2 = COPY %0.sub3
            %1.sub1 = COPY %0.sub0
            %2:vreg_64_align2 = V_PK_MUL_F32 10, %1, 5, %0.sub2_sub3, 0, 0, 0, 0, 0, {FP}
            """,
        )
    ).functions
    assert lines(unpack(function, {0}), 0)[1:] == [
        f"undef %2.sub0 = V_MUL_F32_e64 0, %0.sub3, 1, %0.sub3, 0, 0, {FP}",
        f"%2.sub1 = V_MUL_F32_e64 1, %0.sub0, 0, %0.sub2, 0, 0, {FP}",
    ]


def test_llvm_gives_the_packed_modifier_bits_the_meaning_that_we_do(llvm):
    text = """---
name: f
tracksRegLiveness: true
body: |
  bb.0:
    liveins: $vgpr0_vgpr1, $vgpr2_vgpr3
    $vgpr0_vgpr1 = V_PK_MUL_F32 10, $vgpr0_vgpr1, 5, $vgpr2_vgpr3, 0, 0, 0, 0, 0, implicit $mode, implicit $exec
    S_ENDPGM 0, implicit $vgpr0_vgpr1
...
"""
    assert "op_sel:[0,1] op_sel_hi:[1,0] neg_lo:[0,1] neg_hi:[1,0]" in run(
        llvm, Action.RESUME, text, "gfx942", "-mtriple=amdgcn-amd-amdhsa"
    )


@pytest.mark.parametrize(
    "bad", [Edits(pin=frozenset([99])), Edits(order={0: (0, 0)}), Edits(order={7: (0,)})]
)
def test_edits_for_another_function_are_refused(bad):
    (function,) = tiny_mir.module(([], "%0:vgpr_32 = COPY $vgpr0\nS_ENDPGM 0")).functions
    with pytest.raises(HotloopError, match="not fit"):
        edits.apply(function, bad)


def test_real_mir_with_every_edit_has_less_pressure_and_passes_both_checks(triton, attention):
    module = mir.parse(run(triton, Action.LOWER, Path(attention).read_text(), "gfx950"))
    planner = Planner(module.functions[0], 512)
    pins = tuple(
        (role, i) for role in (Role.ACCUMULATOR, Role.CHAIN) for i in range(len(planner.families[role]))
    )
    _, function = planner.realise(KernelPlan(unpack=True, recompute=99, limit=480, pins=pins))
    liveness = Liveness(function)
    peak = max(live.bit_count() for block in function.blocks for live in liveness.after_each(block))
    assert planner.prospects().peak > 512 and peak <= 480

    edited = replace(module, functions=(function,))
    assert Reference(module).first_difference(edited) is None
    assembly = run(triton, Action.RESUME, str(edited), "gfx950", "-verify-machineinstrs")
    assert assembly.count("v_mfma_f32_32x32x16_bf16 a[") == 80


def test_recomputing_under_a_changing_mask_passes_the_check():
    store = "DS_WRITE_B32_gfx9 %1, %0, 0, 0, implicit $exec :: (store (s32))\n"
    module = tiny_mir.module(
        ([1], "%0:vgpr_32 = COPY $vgpr0\n%1:vgpr_32 = V_XOR_B32_e32 32, %0, implicit $exec"),
        (
            [],
            f"$exec = S_MOV_B64 1\n{store}%2:sreg_32 = V_READLANE_B32 %1, 5\n$exec = S_MOV_B64 -1\n{store}S_ENDPGM 0, implicit %2",
        ),
    )
    edited = recompute(module.functions[0], {1})
    assert str(edited).count("V_XOR") == 3
    assert Reference(module).first_difference(replace(module, functions=(edited,))) is None


def test_operands_of_inline_assembly_are_pinned_only_if_it_is_empty():
    (function,) = tiny_mir.module(
        ([], 'INLINEASM &"v_not_b32 $0, 1", 1, 10, def %0:vgpr_32\nINLINEASM &"", 1, 10, def %1:vgpr_32')
    ).functions
    assert unpinnable(function) == {0}
