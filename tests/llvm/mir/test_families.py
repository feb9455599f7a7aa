from collections import Counter
from pathlib import Path

import tiny_mir
from helpers import run
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.families import Role, find_families
from hotloop.llvm.mir.liveness import Liveness
from hotloop.llvm.toolchain.base import Action
from tiny_mir import FP, MFMA


def families_of(module):
    function = module.functions[0]
    return find_families(function, Liveness(function))


def test_a_family_goes_through_a_rescaling_in_another_block():
    families = families_of(
        tiny_mir.module(
            ([1], "%0:vreg_64_align2 = IMPLICIT_DEF\n%1:vreg_128_align2 = IMPLICIT_DEF"),
            (
                [2],
                f"""
                %3:vreg_64_align2 = V_PK_MUL_F32 8, %1.sub0_sub1, 8, %0, 0, 0, 0, 0, 0, {FP}
                undef %2.sub0_sub1:vreg_128_align2 = COPY %3
                %2.sub2_sub3 = V_PK_MUL_F32 8, %1.sub2_sub3, 8, %0, 0, 0, 0, 0, 0, {FP}
                """,
            ),
            ([1], f"%4:vreg_128_align2 = {MFMA} %0, %0, %2, 0, 0, 0, {FP}\n%1 = COPY %4"),
        )
    )
    (accumulator,) = (family for family in families if family.shapes)
    assert (accumulator.role, accumulator.registers, accumulator.copies) == (Role.ACCUMULATOR, {1, 2, 4}, 6)


def test_one_initial_value_does_not_join_two_accumulators():
    families = families_of(
        tiny_mir.module(
            (
                [1],
                "%0:vreg_64_align2 = IMPLICIT_DEF\n%1:vreg_128_align2 = IMPLICIT_DEF\n%2:vreg_128_align2 = COPY %1",
            ),
            ([1], f"%1 = {MFMA} %0, %0, %1, 0, 0, 0, {FP}\n%2 = {MFMA} %0, %0, %2, 0, 0, 0, {FP}"),
        )
    )
    assert [(family.role, set(family.registers)) for family in families] == [
        (Role.INVARIANT, {0}),
        (Role.ACCUMULATOR, {1}),
        (Role.ACCUMULATOR, {2}),
    ]


def test_attention_has_its_tiles_as_accumulators_and_invariants(triton, attention):
    families = families_of(mir.parse(run(triton, Action.LOWER, Path(attention).read_text(), "gfx950")))
    registers = Counter()
    for family in families:
        registers[family.role] += family.width
    # dK and dV are 128 x 128 floats over 256 lanes.
    assert registers[Role.ACCUMULATOR] == 2 * 128 * 128 // 256
    assert registers[Role.INVARIANT] == 128


def test_accumulators_of_a_nested_loop_belong_to_the_inner_one(embedded, tiles):
    families = families_of(mir.parse(run(embedded, Action.LOWER, tiles.read_text())))
    accumulators = [family for family in families if family.role is Role.ACCUMULATOR]
    assert [(f.width, f.loop.depth, f.shapes) for f in accumulators] == [(16, 2, ("32x32x8",))] * 20
