from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import tiny_mir
from helpers import run
from hotloop.base.errors import HotloopError
from hotloop.llvm.mir import mir
from hotloop.llvm.toolchain.base import Action


def instruction(line):
    return tiny_mir.module(([], line)).functions[0].blocks[0].instructions[0]


def test_real_mir_prints_back_byte_for_byte(toolchain, tiles):
    text = run(toolchain, Action.LOWER, tiles.read_text())
    module = mir.parse(text)
    assert str(module) == text
    assert [function.name for function in module.functions] == ["multiply", "scale"]


def test_llvm_reads_instructions_printed_from_their_parts(triton, attention):
    text = run(triton, Action.LOWER, Path(attention).read_text(), "gfx950")
    module = mir.parse(text)
    (function,) = module.functions
    reprinted = function.rewritten(function.classes.keys(), lambda old: [old.with_operands(old.operands)])
    assert str(reprinted) != str(function)
    edited = str(mir.Module(module.ir, (reprinted,)))
    assert run(triton, Action.RESUME, edited, "gfx950") == run(triton, Action.RESUME, text, "gfx950")


def test_commas_in_strings_and_brackets_do_not_split_operands():
    parsed = instruction(
        'INLINEASM &"v_add %1, :: x", 1 /* sideeffect, attdialect */, def %3:vgpr_32, %4(s32), %3(tied-def 2), '
        "debug-location !DILocation(line: 3, scope: !4)"
    )
    assert parsed.defs == [mir.Register(3, flags=("def",))]
    assert parsed.uses == [mir.Register(4), mir.Register(3, tie="(tied-def 2)")]
    assert (len(parsed.operands), parsed.debug_location) == (6, "!DILocation(line: 3, scope: !4)")


registers = st.builds(
    mir.Register,
    st.integers(0, 99999),
    st.sampled_from(["", "sub0", "sub14_sub15", "lo16"]),
    st.sampled_from([(), ("undef",), ("dead", "early-clobber")]),
    st.just(""),
)
operands = registers | st.sampled_from(
    ["-1", "$exec", "implicit-def dead $scc", "%bb.0", "%stack.0.a", "@f", '&"a, b"']
)


@given(
    st.lists(registers, max_size=2),
    st.lists(operands, max_size=5),
    st.sampled_from(["", "nuw nsw "]),
    st.sampled_from(["", " :: (load (s32) from %ir.4, addrspace 3)"]),
)
def test_an_instruction_is_read_as_it_was_printed(defs, uses, flags, memory):
    parsed = instruction(str(mir.Instruction("V_OP_e64", defs + uses, len(defs), flags, memory)))
    assert (parsed.operands, parsed.num_defs, parsed.flags, parsed.memory) == (
        (*defs, *uses),
        len(defs),
        flags,
        memory,
    )


def test_a_register_in_an_unknown_form_is_never_taken_for_a_constant():
    with pytest.raises(HotloopError, match="unknown form"):
        instruction("V_OP %3[1]")
