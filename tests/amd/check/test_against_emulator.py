"""Seeded random kernels. The emulator runs them with real addresses, and shares only the table of rules."""

import random

import pytest

import hotloop
from helpers import write
from linted import ARGUMENT, SYNC, faults, saved

ON_REGISTERS = [
    "global_load_dword v{a}, v1, s[2:3]",
    "global_store_dwordx4 v1, v[{q}:{q3}], s[2:3] offset:2048",
    "ds_read_b32 v{a}, v1",
    "ds_write_b32 v1, v{a}",
    "s_load_dword s{a}, s[2:3], 0",
    "v_add_u32 v{a}, s{b}, v{c}",
    "v_exp_f32 v{a}, v{b}",
    "v_readfirstlane_b32 s{a}, v{b}",
    "v_mov_b32_dpp v{a}, v{b} row_mirror",
    "v_mfma_f32_16x16x16_f16 v[{q}:{q3}], v[8:9], v[10:11], v[12:15]",
    "s_waitcnt vmcnt({n})",
    "s_waitcnt lgkmcnt({n})",
    "s_nop {n}",
]
# Addresses stay multiples of four below 4,096, and s5 counts the trips.
ON_LDS = [
    "v_xor_b32 v{a}, {bit}, v{b}",
    "v_xor_b32 v{a}, 256, v{a}; ds_read_b32 v3, v{a} offset:{page}",
    "v_add_u32 v{a}, {bit}, v{b}; v_and_b32 v{a}, 4092, v{a}",
    "v_lshl_add_u32 v{a}, s5, {shift}, v{b}; v_and_b32 v{a}, 4092, v{a}",
    "v_lshl_add_u32 v{a}, s4, {shift}, v{b}; v_and_b32 v{a}, 4092, v{a}",
    "s_bitcmp1_b32 s5, {n}; s_cselect_b64 vcc, -1, 0; v_cndmask_b32 v{a}, v{b}, v{c}, vcc",
    *["ds_write_b32 v{a}, v0 offset:{page}", "ds_read_b32 v3, v{a} offset:{page}"] * 4,
    *[SYNC] * 3,
    "s_barrier",
]
BRANCHES = [
    "s_bitcmp1_b32 s4, {n}; s_cbranch_scc1 {label}; {body}; {label}:",
    "s_mov_b32 s5, s4; {label}:; {body}; s_add_u32 s5, s5, -1; s_cmp_gt_i32 s5, 0; s_cbranch_scc1 {label}",
    "s_mov_b32 s5, 3; {label}:; {body}; s_add_u32 s5, s5, -1; s_cmp_gt_i32 s5, 0; s_cbranch_scc1 {label}",
]
MASKS = [
    f"v_cmp_gt_u32 vcc, {bound}, v0; s_and_saveexec_b64 s[6:7], vcc; {{body}}; s_or_b64 exec, exec, s[6:7]"
    for bound in ("s4", "{bit}")
]
START = "; ".join(
    [ARGUMENT, "s_mov_b32 s5, 0", *(f"v_mov_b32 v{n}, v1; s_mov_b32 s{n}, 0" for n in range(8, 20))]
)


def body(seed, instructions, frames, registers):
    pick = random.Random(seed)

    def filled(pattern, **more):
        a, b, c = pick.choices(registers, k=3)
        quad, shift = pick.choice((8, 12, 16)), pick.randrange(2, 12)
        page = pick.choice((0, 4096))
        return pattern.format(
            a=a,
            b=b,
            c=c,
            q=quad,
            q3=quad + 3,
            n=pick.randrange(3),
            shift=shift,
            bit=1 << shift,
            page=page,
            **more,
        )

    def run():
        return "; ".join(filled(each) for each in pick.choices(instructions, k=pick.randint(1, 5)))

    parts = [filled(pick.choice(["{body}", *frames]), body=run(), label=f".L{n}") for n in range(3)]
    return "; ".join([START, *parts])


@pytest.mark.parametrize("seed", range(40))
def test_without_branches_both_find_the_same_kinds(seed, tmp_path):
    file = saved(tmp_path, body(seed, ON_REGISTERS, [], range(8, 20)))
    [kernel] = hotloop.lint(file, block=64).kernels
    assert {each.kind for each in kernel.findings} == faults(file, block=64)


@pytest.mark.parametrize("seed", range(40))
def test_a_fix_is_enough_and_none_of_it_is_spare(seed, tmp_path):
    file, out = saved(tmp_path, body(seed, ON_REGISTERS, BRANCHES, range(8, 20))), tmp_path / "out.s"
    result = hotloop.lint(file, out, block=64)
    assert result.verdict == "clean" and not any(faults(out, argument, 64) for argument in (0, 2, 7))
    lines = file.read_text().splitlines()
    for left_out in result.added:
        added = {each.line: each.insert for each in result.added if each is not left_out}
        text = "\n".join(new for n, line in enumerate(lines, 1) for new in (*added.get(n, ()), line))
        assert hotloop.lint(write(tmp_path / "less.s", text), block=64).verdict == "hazard", left_out
    instead = {each.line: each.instead or "" for each in result.kernels[0].needless}
    text = "\n".join(instead.get(n, line) for n, line in enumerate(out.read_text().splitlines(), 1))
    assert hotloop.lint(write(out, text), block=64).verdict == "clean"


def test_no_race_of_a_run_is_called_clean(tmp_path, seeds=range(60)):
    outcomes = []
    for seed in seeds:
        file = saved(tmp_path, body(seed, ON_LDS, BRANCHES + MASKS, range(8, 11)))
        races = any("lds-race" in faults(file, argument) for argument in (0, 1, 6, 69))
        outcomes.append((hotloop.lint(file, block=256).verdict, races))
        assert outcomes[-1] != ("clean", True), seed
    assert min(outcomes.count(("clean", False)), outcomes.count(("hazard", True))) > len(seeds) // 8
    assert outcomes.count(("hazard", False)) <= len(seeds) // 50  # a race for other arguments
