import random
from dataclasses import replace

import pytest

import tiny_mir
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.equivalence import Reference

ENTRY = "%0:vgpr_32 = COPY $vgpr0\n%1:vgpr_32 = V_XOR_B32_e32 8, %0, implicit $exec\n"
STORE = "DS_WRITE_B32_gfx9 %0, {}, 0, 0, implicit $exec :: (store (s32))\n"
LOAD = "%2:vgpr_32 = DS_READ_B32_gfx9 %0, 0, 0, implicit $exec :: (load (s32))\n"
NARROW = "$exec = S_AND_B64 $exec, $vcc, implicit-def $scc\n"
WIDEN = "$exec = S_MOV_B64 -1\n"
COPY = "%3:vgpr_32 = COPY %1\n"
READ_LANE = "%4:sreg_32 = V_READLANE_B32 {}, 5\nS_ENDPGM 0, implicit %4\n"


def difference(original, edited):
    return Reference(tiny_mir.module(([1], ENTRY), ([], original))).first_difference(
        tiny_mir.module(([1], ENTRY), ([], edited))
    )


@pytest.mark.parametrize(
    ("original", "edited"),
    [
        (STORE.format("%1"), COPY + STORE.format("%3")),
        (STORE.format("%1"), "%3:vgpr_32 = V_XOR_B32_e32 8, %0, implicit $exec\n" + STORE.format("%3")),
        (NARROW + STORE.format("%1"), NARROW + COPY + STORE.format("%3")),
        (READ_LANE.format("%1"), COPY + READ_LANE.format("%3")),
    ],
    ids=["copy", "recomputed", "copy under one mask", "copy of every lane"],
)
def test_harmless_edits_pass(original, edited):
    assert difference(original, edited) is None


@pytest.mark.parametrize(
    ("original", "edited"),
    [
        (STORE.format("%1"), STORE.format("%0")),
        (STORE.format("%1"), "%3:vgpr_32 = V_XOR_B32_e32 9, %0, implicit $exec\n" + STORE.format("%3")),
        (STORE.format("%1") * 2, STORE.format("%1")),
        (STORE.format("%1"), STORE.format("undef %1")),
        (LOAD + STORE.format("%1") + STORE.format("%2"), STORE.format("%1") + LOAD + STORE.format("%2")),
        ("S_BARRIER\n" + LOAD + STORE.format("%2"), LOAD + "S_BARRIER\n" + STORE.format("%2")),
        (LOAD.replace("(load", "(volatile load") + "S_ENDPGM 0", "S_ENDPGM 0"),
        (NARROW + WIDEN + STORE.format("%1"), NARROW + COPY + WIDEN + STORE.format("%3")),
        (NARROW + READ_LANE.format("%1"), NARROW + COPY + READ_LANE.format("%3")),
        (NARROW + STORE.format("%1"), STORE.format("%1") + NARROW),
    ],
    ids=[
        "other operand",
        "other constant",
        "dropped store",
        "undefined operand",
        "load past a store",
        "load before a barrier",
        "dropped volatile load",
        "copy of some lanes, used by all",
        "copy of some lanes, read across lanes",
        "store outside its mask",
    ],
)
def test_harmful_edits_are_caught(original, edited):
    assert difference(original, edited)


def _with_a_fault(function, rng):
    block = rng.choice(function.blocks[1:])
    code = list(block.instructions)
    # The loop's counter and branches stay, so that the interpreter ends.
    index = rng.choice([i for i, instruction in enumerate(code) if not instruction.opcode.startswith("S_")])
    kind = rng.choice(["drop", "repeat", "swap", "operand"])
    if kind == "drop":
        del code[index]
    elif kind == "repeat":
        code.insert(index, code[index])
    elif kind == "swap":
        code.insert(rng.randrange(index + 1), code.pop(index))
    else:
        position, operand = rng.choice(code[index].registers)
        alike = [
            number for number, name in function.classes.items() if name == function.classes[operand.number]
        ]
        operands = list(code[index].operands)
        operands[position] = operand._replace(number=rng.choice(alike))
        code[index] = code[index].with_operands(operands)
    faulty = replace(block, instructions=tuple(code))
    return replace(function, blocks=tuple(faulty if other is block else other for other in function.blocks))


def test_no_random_fault_that_changes_a_result_passes():
    changed = 0
    for seed in range(150):
        rng = random.Random(seed)
        module = tiny_mir.random_module(rng)
        reference, expected = Reference(module), tiny_mir.interpret(module.functions[0])
        for _ in range(8):
            faulty = _with_a_fault(module.functions[0], rng)
            if tiny_mir.interpret(faulty) != expected:
                changed += 1
                assert reference.first_difference(mir.Module(module.ir, (faulty,))), seed
    assert changed > 300
