"""Slots of scratch, and the instructions that only copy."""

import pytest

from hotloop.amd.isa import registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.locations import SLOTS, copied, has_only_slots, is_agpr, slots


def instruction(text):
    return Instruction(*text.split(" ", 1))


def name(location):
    return registers.name(1 << location) if location < SLOTS.first else f"@{4 * (location - SLOTS.first)}"


@pytest.mark.parametrize(
    ("text", "copies"),
    [
        ("v_mov_b32_e32 v0, v1", "v0=v1"),
        ("v_mov_b64_e32 v[0:1], v[4:5]", "v0=v4 v1=v5"),
        ("v_accvgpr_read_b32 v0, a1", "v0=a1"),
        ("v_accvgpr_write a0, v1", "a0=v1"),
        ("v_accvgpr_mov_b32 a0, a1", "a0=a1"),
        ("v_pk_mov_b32 v[0:1], v[2:3], v[4:5]", "v0=v2 v1=v4"),
        ("v_pk_mov_b32 v[0:1], v[2:3], v[4:5] op_sel:[1,0]", "v0=v3 v1=v4"),
        ("v_pk_mov_b32 v[0:1], v[2:3], v[4:5] op_sel:[0,1]", "v0=v2 v1=v5"),
        ("scratch_load_dwordx2 a[2:3], off, off offset:8", "a2=@8 a3=@12"),
        ("scratch_store_dword off, v1, off", "@0=v1"),
        ("scratch_store_dword off, v1, off offset:4092", "@4092=v1"),
    ],
)
def test_a_copy(text, copies):
    assert " ".join(f"{name(to)}={name(source)}" for to, source in copied(instruction(text))) == copies


@pytest.mark.parametrize(
    "text",
    [
        "v_not_b32_e32 v0, v1",
        "v_mov_b32_e32 v0, s1",
        "v_mov_b32_e32 v0, 1",
        "v_mov_b32_e64 v0, -v1",
        "v_mov_b32_e32 v[0:1], v[2:3]",
        "v_mov_b64_e32 v0, v1",
        "v_mov_b32_dpp v0, v1 row_shr:1",
        "v_mov_b32_sdwa v0, v1 src0_sel:WORD_1",
        "v_pk_mov_b32 v[0:1], v[2:3], 0",
        "v_pk_mov_b32 v[0:1], v[2:3], v[4:5] neg_lo:[1,0]",
        "v_pk_mov_b32 v[0:1], v[2:3], v[4:5] op_sel:[1]",
        "v_pk_mov_b32 v[0:1], v[2:3], v[4:5] op_sel:[X,0]",
        "scratch_load_dwordx2 v0, off, off",
        "scratch_load_dword v0, v1, off",
    ],
)
def test_no_copy(text):
    assert not copied(instruction(text))


@pytest.mark.parametrize(
    "text",
    [
        "scratch_load_dword v0, v1, off",
        "scratch_load_dword v0, off, s32",
        "scratch_load_ushort v0, off, off",
        "scratch_load_lds_dword off, off",
        "scratch_load_dword v0, off, off offset:2",
        "scratch_load_dword v0, off, off offset:-4",
        "scratch_load_dword v0, off, off offset:SOME",
        "scratch_load_dwordx2 v[0:1], off, off offset:4092",
        "scratch_load_dword v0, off, off sc0 sc1",
        "global_load_dword v0, off, off",
    ],
)
def test_no_slot(text):
    assert slots(instruction(text)) is None


@pytest.mark.parametrize(
    "text",
    [
        "scratch_store_byte off, v0, off",
        "flat_load_dword v0, v[2:3]",
        "s_scratch_load_dword s9, s[2:3], 0",
        "s_swappc_b64 s[30:31], s[20:21]",
        "buffer_future_b32 v0, v1",
    ],
)
def test_other_ways_to_scratch(text):
    spill = instruction("scratch_store_dword off, v0, off")
    assert has_only_slots([spill, instruction("global_load_dword v0, v1, s[2:3]")])
    assert not has_only_slots([spill, instruction(text)])


def test_agprs_lie_between_vgprs_and_slots():
    places = [registers.span(each).first for each in ("v255", "a0", "a255")]
    assert [*map(is_agpr, [*places, SLOTS.first])] == [False, True, True, False]
