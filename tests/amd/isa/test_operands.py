"""Spellings that the assembler takes as the same instruction."""

import random
import re

import pytest

from hotloop.amd.isa import operands
from hotloop.amd.isa.instruction import Instruction

TEXTS = (
    "v4, v1 offset:BASE+256",
    "v[4:5], v1 offset0:N*2-1 offset1:1<<N",
    "v4, v1 row_shr:1 row_mask:0xf bound_ctrl:1",
    "v4, -|v1|, |v2|, -v3 op_sel:[0,0,0,1] clamp",
    "s4, A|B, -C",
)


@pytest.mark.parametrize("text", TEXTS)
def test_spaces_round_operators_change_nothing(text):
    chosen = random.Random(text).choice
    for _ in range(50):
        spaced = re.sub(r"<<|[-+*|]|:(?!5)", lambda m: chosen(("", " ")) + m[0] + chosen(("", " ")), text)
        assert operands.split(spaced) == operands.split(text), spaced


def test_a_sign_after_a_register_starts_an_operand():
    assert operands.split("v0 v1 -v2 |v3| clamp") == (("v0", "v1", "-v2", "|v3|"), {"clamp": ""})


def test_a_counter_may_stand_apart_from_its_bracket():
    assert Instruction("s_waitcnt", "lgkmcnt(0) vmcnt (1)").waits(int) == {"lgkmcnt": 0, "vmcnt": 1}


def test_a_symbol_in_op_sel_may_choose_the_upper_half():
    by_name, by_number = (Instruction("v_add_i16", f"v1, v2, v3 op_sel:[0,0,{bit}]") for bit in ("HIGH", 1))
    assert by_name.effects.traits == by_number.effects.traits
