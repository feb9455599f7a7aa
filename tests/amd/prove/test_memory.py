"""The order of accesses and barriers, and the waits between them."""

import pytest

from rescheduled import (
    DRAIN,
    LGKM,
    PROVED,
    STORE,
    VM,
    counted,
    judged,
    loop_of,
    plain,
    rotated,
    text_of,
    verdict,
)

LOAD, OTHER = "global_load_dword v3, v1, s[4:5]", "global_load_dword v4, v1, s[4:5] offset:4"
SCALAR, COHERENT = "s_load_dword s10, s[4:5], 0x0", f"{OTHER} sc1"
ATOMIC = "global_atomic_add_f32 v1, v2, s[6:7]"
READ, WRITE = "ds_read_b32 v5, v1", "ds_write_b32 v1, v2"
TO_LDS, FLAT = "global_load_lds_dword v1, s[4:5]", "flat_load_dword v6, v[8:9]"
PUT, GET = "scratch_store_dword v1, v2, off", "scratch_load_dword v7, v1, off"
BARRIER, PRIORITY = "s_barrier", "s_setprio 1"
SKIP = "s_bitcmp1_b32 s9, 0; s_cbranch_scc1 .{0}5; {1}; .{0}5:"


def swapped(first, second, before="", after="s_nop 0", **options):
    return verdict(counted(f"{first}; {second}"), plain(f"{second}; {first}"), before, after, **options)


@pytest.mark.parametrize(
    "pair",
    [
        (LOAD, OTHER),
        (LOAD, SCALAR),
        (READ, "ds_read_b32 v6, v1 offset:4"),
        (WRITE, STORE),
        (LOAD, WRITE),
        (LOAD, TO_LDS),
        (LOAD, BARRIER),
        (PUT, STORE),
        ("ds_bpermute_b32 v7, v1, v2", BARRIER),
    ],
)
def test_these_may_swap(pair):
    assert swapped(*pair) == swapped(*reversed(pair)) == PROVED


@pytest.mark.parametrize(
    "pair",
    [
        (LOAD, STORE),
        (SCALAR, ATOMIC),
        (STORE, ATOMIC),
        (READ, WRITE),
        (WRITE, f"{WRITE} offset:4"),
        (TO_LDS, READ),
        (TO_LDS, STORE),
        (TO_LDS, BARRIER),
        (READ, BARRIER),
        (WRITE, BARRIER),
        (STORE, BARRIER),
        (COHERENT, LOAD),
        (COHERENT, BARRIER),
        (FLAT, READ),
        (PUT, GET),
        (PRIORITY, LOAD),
        ("buffer_inv sc1", READ),
        ("s_sleep 1", READ),
        ("s_memtime s[10:11]", LOAD),
        ("global_atomic_add v7, v1, v2, s[6:7] sc0", READ),
    ],
)
def test_these_may_not(pair):
    for first, second in (pair, pair[::-1]):
        assert (
            swapped(first, second)
            == f"The new code puts the old `{second}` at line 15 ahead of the old `{first}` at line 14."
        )


def test_a_load_stays_on_its_side_of_a_barrier_that_orders_a_store():
    assert "ahead of" in swapped(BARRIER, LOAD, before=STORE)
    assert swapped(LOAD, BARRIER, before=STORE) == PROVED
    assert "ahead of" in swapped(LOAD, BARRIER, after=STORE)
    assert swapped(BARRIER, LOAD, after=STORE) == PROVED


def test_a_load_stays_after_the_barrier_that_hands_on_an_acquire():
    assert "ahead of" in swapped(BARRIER, LOAD, before=COHERENT)
    assert "ahead of" in swapped(BARRIER, LOAD, before=COHERENT, distinct=[1])


def test_a_flag_in_lds_may_order_anything():
    consumer = f".Lspin:; {READ}; {LGKM}; v_cmp_eq_u32_e32 vcc, 0, v5; s_cbranch_vccnz .Lspin"
    assert swapped(STORE, WRITE, after=consumer).endswith("so any access may be a signal.")


@pytest.mark.parametrize("flag", [f"{STORE} offset:4", ATOMIC])
@pytest.mark.parametrize(
    "change", [("gfx942", "gfx90a"), (".amdhsa_accum_offset", ".amdhsa_tg_split 1\n.amdhsa_accum_offset")]
)
def test_a_wait_stays_where_it_is_all_of_a_release(flag, change):
    def waiting_later(first, second, change):
        old = counted(f"{first}; {VM}; {second}")
        return judged(text_of(old, STORE).replace(*change), loop_of(old, plain(f"{first}; {second}; {VM}")))

    assert waiting_later(STORE, flag, ("", "")) == waiting_later(flag, LOAD, change) == PROVED
    assert waiting_later(STORE, flag, change).startswith("No wait on vmcnt")


def test_a_constant_load_passes_all_but_fences():
    assert swapped(STORE, LOAD, distinct=[0]) == PROVED
    assert swapped(BARRIER, LOAD, before=STORE, distinct=[0]) == PROVED
    assert "ahead of" in swapped(PRIORITY, LOAD, distinct=[0])
    assert "ahead of" in swapped(READ, TO_LDS, distinct=[0])


def test_order_holds_across_the_back_edge():
    old, new = counted(f"{LOAD}; {STORE}"), rotated(LOAD, f"{LOAD}; {STORE}", STORE)
    assert verdict(old, new).endswith(f"ahead of the old `{STORE}` at line 15 of the trip before.")
    assert verdict(old, new, distinct=[0]) == PROVED
    assert verdict(old, rotated(LOAD, f"{STORE}; {LOAD}", STORE)) == PROVED


def test_order_holds_in_the_first_and_the_last_trip():
    right, wrong = f"{WRITE}; {READ}", f"{READ}; {WRITE}"
    assert "ahead of" in verdict(counted(right), rotated(wrong, right, ""))
    assert "ahead of" in verdict(counted(right), rotated("", right, wrong))
    assert "ahead of" in verdict(counted(right), rotated(READ, f"{WRITE}; {READ}", WRITE))


@pytest.mark.parametrize(
    ("access", "wait", "effect"),
    [
        (WRITE, LGKM, BARRIER),
        (READ, LGKM, BARRIER),
        (READ, LGKM, TO_LDS),
        (TO_LDS, VM, BARRIER),
        (TO_LDS, VM, READ),
        (STORE, VM, BARRIER),
        (LOAD, VM, BARRIER),
        (STORE, VM, SCALAR),
        (SCALAR, LGKM, STORE),
        (STORE, VM, COHERENT),
        (FLAT, LGKM, BARRIER),
        ("buffer_wbl2 sc1", VM, ATOMIC),
    ],
)
def test_a_wait_before_a_conflicting_effect_stays(access, wait, effect):
    old, counter = counted(f"{access}; {wait}; {effect}"), wait[10:-3]
    assert verdict(old, plain(f"{access}; {wait}; {effect}")) == PROVED
    assert verdict(counted(f"{access}; {effect}"), plain(f"{access}; {effect}")) == PROVED
    assert verdict(old, plain(f"{wait}; {access}; {effect}")) == (
        f"No wait on {counter} makes the old `{access}` at line 14 end before the old `{effect}` at line 16, as one did."
    )


@pytest.mark.parametrize(("access", "effect"), [(WRITE, READ), (STORE, LOAD), (LOAD, WRITE), (LOAD, BARRIER)])
def test_other_waits_may_go(access, effect):
    assert (
        verdict(counted(f"{access}; {DRAIN}; {effect}"), plain(f"{access}; {effect}"), after="s_nop 0")
        == PROVED
    )


@pytest.mark.parametrize(
    ("new", "is_proved"),
    [
        (f"{TO_LDS}; {LOAD}; s_waitcnt vmcnt(1)", True),
        (f"{LOAD}; {TO_LDS}; s_waitcnt vmcnt(1)", False),
        (f"{TO_LDS}; {LOAD}; s_waitcnt vmcnt(2)", False),
        (f"{TO_LDS}; {LOAD}; scratch_load_dword v9, off, off; s_waitcnt vmcnt(2)", True),
        (f"{TO_LDS}; {LOAD}; {'scratch_load_dword v9, off, off; ' * 62}", True),
        (f"{TO_LDS}; {LOAD}; {'scratch_load_dword v9, off, off; ' * 61}", False),
    ],
)
def test_a_count_follows_the_new_order(new, is_proved):
    old = counted(f"{TO_LDS}; {LOAD}; s_waitcnt vmcnt(1); {READ}")
    assert (verdict(old, plain(f"{new}; {READ}")) == PROVED) == is_proved


def test_scalar_loads_end_out_of_order():
    assert "No wait" in verdict(
        counted(f"{WRITE}; {LGKM}; {SCALAR}; {BARRIER}"),
        plain(f"{WRITE}; {SCALAR}; s_waitcnt lgkmcnt(1); {BARRIER}"),
    )
    assert "No wait" in verdict(
        counted(f"{SCALAR}; {LGKM}; {READ}; {STORE}"),
        plain(f"{SCALAR}; {READ}; s_waitcnt lgkmcnt(1); {STORE}"),
    )


@pytest.mark.parametrize("trips", [1, 8, 40])
def test_a_wait_for_an_earlier_trip_stays(trips):
    body = f"{TO_LDS}; s_waitcnt vmcnt({{}}); {BARRIER}"
    assert verdict(counted(body.format(trips)), plain(body.format(trips))) == PROVED
    when = " of the next trip" if trips == 1 else f", {trips} trips later"
    assert verdict(counted(body.format(trips)), plain(body.format(trips + 1))).endswith(
        f"{when}, as one did."
    )


@pytest.mark.parametrize("gone", [None, 0, 1, 2])
def test_each_stage_has_its_waits(gone):
    late = [f"{WRITE}; {'' if gone == n else LGKM}; {BARRIER}" for n in range(3)]
    early = [text.replace(WRITE, READ) for text in late]
    old = counted(f"{READ}; {LGKM}; {BARRIER}; {WRITE}; {LGKM}; {BARRIER}")
    assert (verdict(old, rotated(early[0], f"{late[1]}; {early[1]}", late[2])) == PROVED) == (gone is None)


@pytest.mark.parametrize(
    ("ramp", "back", "is_proved"), [(LGKM, LGKM, True), ("", LGKM, False), (LGKM, "", False)]
)
def test_waits_hold_from_one_stage_to_the_next(ramp, back, is_proved):
    old = counted(f"{WRITE}; {LGKM}; {BARRIER}")
    new = rotated(WRITE, f"{BARRIER}; {WRITE}; {back}", BARRIER).replace(f".2; {DRAIN}", f".2; {ramp}")
    assert (verdict(old, new) == PROVED) == is_proved


@pytest.mark.parametrize(("first", "back"), [("", LGKM), (LGKM, "")])
def test_the_last_trip_waits_on_both_ways_to_it(first, back):
    new = rotated(f"{WRITE}; {first}", f"{LGKM}; {BARRIER}; {WRITE}; {back}", BARRIER).replace(
        f".2:; {DRAIN}", ".2:"
    )
    assert "No wait" in verdict(counted(f"{WRITE}; {LGKM}; {BARRIER}"), new)


def test_an_access_that_may_be_skipped_does_not_count():
    old = counted(f"{TO_LDS}; {VM}; {SKIP.format('L', LOAD)}; {READ}")
    assert verdict(old, plain(f"{TO_LDS}; {SKIP.format('', LOAD)}; {VM}; {READ}")) == PROVED
    assert "No wait" in verdict(old, plain(f"{TO_LDS}; {SKIP.format('', LOAD)}; s_waitcnt vmcnt(1); {READ}"))


def test_a_wait_that_holds_on_some_ways_stays():
    body = f"{TO_LDS}; {SKIP.format('{0}', LOAD)}; s_waitcnt vmcnt({{1}}); {READ}"
    assert verdict(counted(body.format("L", 1)), plain(body.format("", 1))) == PROVED
    assert "No wait" in verdict(counted(body.format("L", 1)), plain(body.format("", 2)))
    old = counted(f"{TO_LDS}; {SKIP.format('L', VM)}; {READ}")
    assert "No wait" in verdict(old, plain(f"{TO_LDS}; {SKIP.format('', 's_nop 0')}; {READ}"))


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (plain(BARRIER).replace(DRAIN, VM, 1), "does not start by waiting for lgkmcnt(0)."),
        (plain(BARRIER).replace(DRAIN, SKIP.format("", DRAIN), 1), "does not start by waiting for vmcnt(0)."),
        (plain(BARRIER).removesuffix(DRAIN) + LGKM, "does not end by waiting for vmcnt(0)."),
        (f"{plain(BARRIER)}; scratch_store_dword off, v2, off", "does not end by waiting for vmcnt(0)."),
        (
            rotated(BARRIER, f"{BARRIER}; {DRAIN}", "").replace(f".2:; {DRAIN}; ; {DRAIN}", ".2:"),
            "does not end by",
        ),
    ],
)
def test_nothing_is_in_flight_at_either_end(new, message):
    assert message in verdict(counted(BARRIER), new)
