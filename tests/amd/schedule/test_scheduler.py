"""What the scheduler refuses, which orders it allows, and what it waits for."""

from functools import cache

import pytest

from hotloop.amd.analysis.metrics import occupancy_of
from hotloop.amd.code import assembly, rewrites
from hotloop.amd.isa.locations import SLOTS
from hotloop.amd.isa.registers import span
from hotloop.amd.prove.kernel import require_same
from hotloop.amd.schedule import emission
from hotloop.amd.schedule.kernel import Options, Scheduler
from hotloop.amd.schedule.plan import Choices, Plan
from hotloop.amd.schedule.surroundings import Surroundings
from hotloop.amd.schedule.trips import Item, Unschedulable, instruction
from hotloop.amd.schedule.waiting import with_waits
from hotloop.commands.tune import safety
from rescheduled import COUNT, LGKM, STORE, VM, counted, lines, text_of

ADD = "v_add_u32_e32 v2, v2, v3"
LOAD, OTHER_STORE = "global_load_dword v3, v1, s[4:5]", "global_store_dword v1, v4, s[6:7]"
READ, WRITE = "ds_read_b32 v5, v1", "ds_write_b32 v1, v4"
DIRECT, BARRIER = "global_load_lds_dword v1, s[4:5]", "s_barrier"
MFMA = "v_mfma_f32_16x16x16_f16 v[8:11], v[4:5], v[6:7], v[8:11]"
CALL = "s_swappc_b64 s[30:31], s[12:13]"
IF, END = "s_and_saveexec_b64 s[10:11], vcc", "s_or_b64 exec, exec, s[10:11]"
LEAVE = "v_cmp_lt_u32_e32 vcc, v2, v0; s_or_b64 s[10:11], vcc, s[10:11]; s_andn2_b64 exec, exec, s[10:11]"


def divergent(body):
    return f"s_mov_b64 s[10:11], 0; .Lat:; {body}; {LEAVE}; s_cbranch_execnz .Lat; {END}"


def site_of(text):
    program = assembly.parse(text)
    around = Surroundings(program, program.kernels[0], ())
    return around.site(around.blocks.loops[0])


def task_of(code, after=STORE, **options):
    program = assembly.parse(text_of(code, after))
    [task] = Scheduler(program, program.kernels[0], Options(**options)).tasks.values()
    return task


def proved(code, after=STORE, early=(), kept=()):
    """The lines of the new loop, in the compiler's order but for what is `early`."""
    text = text_of(code, after)
    program = assembly.parse(text)
    scheduler = Scheduler(program, program.kernels[0], Options())
    [task] = scheduler.tasks.values()
    origins = {str(each): origin for each, origin, *_ in task.site.trip.items}
    choices = Choices(kept=frozenset(map(origins.get, kept)), early=frozenset(map(origins.get, early)))
    loop = Plan(task, choices).schedule().loop
    rewrite = {"k": scheduler._with_resources([loop])}
    new = rewrites.applied(text, program, rewrite)
    require_same(program, assembly.parse(new), rewrite, {})
    hazard = safety.of(new).hazard
    assert not hazard or "LDS" in hazard  # these loops take no care over races
    return "; ".join(loop.lines[place].text for place in loop.body[1:-1])


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (f"{counted(f'{ADD}; s_cbranch_vccz .Lout')}; .Lout:", "one way in and one way out"),
        (f"s_cbranch_vccz .Lin; {counted(f'{ADD}; .Lin:')}", "one way in and one way out"),
        (f".Lat:; {ADD}; s_branch .Lat", "one way in and one way out"),
        (f".Lat:; {ADD}; s_cbranch_cdbgsys .Lat", "ends with s_cbranch_cdbgsys"),
        (counted(f"{ADD}; s_cbranch_vccz .Lat"), "a way round that does not test for its end"),
        (counted("s_setreg_b32 hwreg(HW_REG_MODE, 0, 4), s9"), "cannot be moved"),
        (counted("s_getpc_b64 s[12:13]"), "cannot be moved"),
        (counted("s_add_u32 s12, s12, other@rel32@lo+4"), "cannot be moved"),
        (counted(CALL), "cannot be moved"),
        (counted(f"s_cbranch_cdbgsys .La; {ADD}; .La:"), "cannot be moved"),
        (counted(f"s_or_saveexec_b64 s[10:11], -1; {ADD}; s_mov_b64 exec, s[10:11]"), "may turn on lanes"),
        (counted("s_and_b64 exec, exec, vcc"), "changes EXEC in a way"),
        (divergent("s_and_b64 exec, exec, vcc"), "changes EXEC in a way"),
        (
            divergent("s_cbranch_scc1 .La").replace("s_cbranch_execnz", ".La:; s_cbranch_execnz"),
            "changes EXEC in a way",
        ),
        (divergent(MFMA), "may run with some lanes masked"),
        (f"{IF}; {counted(MFMA)}; {END}", "may run with some lanes masked"),
        (f"{counted(ADD)}; s_setpc_b64 s[12:13]", "cannot be followed"),
        (f"{counted(ADD)}; s_movrels_b32 s12, s13", "whose registers are not known"),
        (f"{counted(ADD)}; v_unheard_of v3, v4", "whose registers are not known"),
        (f"{counted(ADD)}; .Lb:; s_mov_b32 s12, .Lb-.Lat", "computes with addresses of code"),
        (f".Lat:; {READ}; {LGKM}; v_cmp_eq_u32_e32 vcc, 0, v5; s_cbranch_vccnz .Lat", "wait for each other"),
    ],
)
def test_a_loop_that_is_not_understood_is_refused(code, reason):
    with pytest.raises(Unschedulable, match=reason):
        site_of(text_of(code, STORE))


@pytest.mark.parametrize(
    ("after", "name", "is_live"),
    [
        (f"{IF}; v_mov_b32_e32 v2, 0; {STORE}; {END}", "v2", False),
        (f"{IF}; v_mov_b32_e32 v2, 0; {END}; {STORE}", "v2", True),
        (f"{IF}; v_mov_b32_e32 v2, 0; v_readlane_b32 s12, v2, 0; {END}", "v2", True),
        (CALL, "a15", True),
        (CALL, "s31", True),
        (CALL, "s60", False),
    ],
)
def test_what_is_live_after_a_loop(after, name, is_live):
    site = site_of(text_of(counted(ADD), after))
    assert bool(site.live[site.trip.out] & span(name).bits) == is_live


def test_a_callees_lane_spills_stay_where_they_are():
    for after, fixed in ((CALL, span("v9").bits), ("", 0)):
        text = text_of(counted(ADD), after).replace("v_mov_b32_e32 v0, 7", "v_writelane_b32 v9, s0, 0")
        assert site_of(text).fixed == fixed


def test_a_dynamic_stack_has_no_slots():
    assert site_of(text := text_of(counted(ADD))).has_slots
    assert not site_of(text.replace(".end_amdhsa", ".amdhsa_uses_dynamic_stack 1\n.end_amdhsa")).has_slots


def test_a_loop_that_a_flag_ends_after_two_trips_is_left_alone():
    flagged = f".Lat:; {ADD}; v_cmp_eq_u32_e32 vcc, s8, v0; s_mov_b32 s8, 1; s_cbranch_vccnz .Lat"
    program = assembly.parse(text_of(flagged, STORE))
    assert "at most 2 trips" in Scheduler(program, program.kernels[0], Options()).notes[0]
    for update in (
        "s_add_i32 s8, s8, 1",
        "s_load_dword s8, s[4:5], 0",
        "s_cbranch_vccz .La; s_mov_b32 s8, 1; .La:",
    ):
        assert not site_of(text_of(flagged.replace("s_mov_b32 s8, 1", update))).trip.has_settled_exit


def test_a_split_work_group_may_load_but_not_store():
    def notes(body):
        text = text_of(counted(body)).replace(".end_amdhsa", ".amdhsa_tg_split 1\n.end_amdhsa")
        return Scheduler(program := assembly.parse(text), program.kernels[0], Options()).notes

    assert not notes(LOAD)
    assert "several compute units" in notes(STORE)[0]


@pytest.mark.parametrize(
    ("code", "after", "reason"),
    [
        (counted("buffer_atomic_cmpswap v[2:3], v1, s[12:15], 0 offen sc0"), STORE, "cannot be renamed"),
        (counted("v_writelane_b32 v5, s9, 0; v_lshlrev_b64 v[2:3], 1, v[4:5]"), STORE, "cannot be renamed"),
        (
            counted(f"v_accvgpr_write_b32 a0, v3; {IF}; ds_write_b32 v1, a0; {END}; {ADD}"),
            STORE,
            "needed in both banks",
        ),
        (
            counted(
                f"ds_read_b64 v[4:5], v1; v_mov_b32_e32 v6, v5; v_not_b32_e32 v5, v2; {IF}; "
                f"ds_read_b64 v[4:5], v1; v_not_b32_e32 v6, v6; {END}; v_add3_u32 v2, v4, v5, v6"
            ),
            STORE,
            "tied operands",
        ),
        (
            divergent(f"{ADD}; v_mov_b32_e32 v4, v2"),
            f"{STORE}; {OTHER_STORE}",
            "in lanes that end early",
        ),
    ],
)
def test_values_that_find_no_place_are_refused(code, after, reason):
    with pytest.raises(Unschedulable, match=reason):
        Plan(task_of(code, after), Choices()).schedule()


def test_only_a_part_of_a_uniform_loop_starts_early():
    for code, early in ((divergent(f"{LOAD}; {OTHER_STORE}"), LOAD), (counted(ADD), ADD)):
        with pytest.raises(Unschedulable, match="cannot start a trip early"):
            proved(code, early=[early])


def test_the_last_trip_keeps_an_early_value_that_is_needed_afterwards():
    code = counted(f"{LOAD}; {VM}; v_mov_b32_e32 v5, v3; v_fmac_f32_e32 v5, v4, v4; v_or_b32_e32 v2, v2, v5")
    with pytest.raises(Unschedulable, match="must leave behind"):
        proved(code, after=f"{ADD}; {STORE}", early=[LOAD])


def test_moves_go_through_a_spare_register():
    v0, v1, v2 = (task_of(counted(ADD)).banks["v"][n] for n in range(3))
    swap, copy = {v0: v1, v1: v0}, {SLOTS.first: SLOTS.first + 1}
    assert [each.text for each in emission._shuffle(swap, [v0, v1, v2])] == ["v2, v1", "v1, v0", "v0, v2"]
    assert [each.name for each in emission._shuffle(copy, [v0])] == [
        "scratch_load_dword",
        "scratch_store_dword",
    ]
    for sources, usable in ((swap, [v0, v1]), (swap, [0]), (copy | {v0: v0}, [v0])):
        with pytest.raises(Unschedulable, match="no register to move"):
            [*emission._shuffle(sources, usable)]


def may_pass(body, before="", rest="", after=STORE, **options):
    """Whether the last instruction of `body` may go ahead of its first."""
    task = task_of(f"{before}; {counted(f'{body}; {rest}')}", after, **options)
    nodes, first = Plan(task, Choices()).order, task.site.trip.at
    makers = {value: node for node in nodes for value in node.results}
    holders = {item.origin: node for node in nodes for item in node.items}

    @cache
    def above(node):
        own = node.after | {makers[value] for value in node.inputs if value in makers}
        return own.union(*map(above, own))

    last = first + sum(not line.endswith(":") for line in lines(body)) - 1
    return holders[first] not in above(holders[last])


@pytest.mark.parametrize(
    "body",
    [
        f"{LOAD}; global_load_dword v3, v1, s[4:5] offset:4",
        f"{READ}; ds_read_b32 v5, v0",
        f"{OTHER_STORE}; {READ}",
        f"{WRITE}; {LOAD}",
        f"{BARRIER}; {LOAD}",
        f"{BARRIER}; ds_bpermute_b32 v5, v1, v4",
        f"ds_read_b32 v3, v1; {LOAD}",
        "s_add_i32 s12, s12, 1; s_add_i32 s13, s13, 1",
    ],
)
def test_what_may_swap(body):
    assert may_pass(body)


@pytest.mark.parametrize(
    "pair",
    [
        (OTHER_STORE, LOAD),
        (OTHER_STORE, STORE),
        (OTHER_STORE, "s_load_dword s12, s[4:5], 0"),
        (WRITE, READ),
        (DIRECT, READ),
        (DIRECT, "s_mov_b32 m0, s12"),
        (BARRIER, READ),
        (BARRIER, DIRECT),
        (BARRIER, OTHER_STORE),
        (f"{LOAD} sc1", READ),
        ("flat_load_dword v3, v[6:7]", READ),
        ("s_setprio 1", ADD),
        ("scratch_store_byte off, v4, off", "scratch_load_dword v3, off, off offset:8"),
        ("scratch_store_byte off, v4, off", f"{LOAD} sc1"),
        (f"{IF}; scratch_store_dword off, v4, off; {END}", "scratch_load_dword v3, off, off"),
        ("v_writelane_b32 v7, s12, 0", "v_readlane_b32 s13, v7, 0"),
        ("v_cmp_eq_u32_e32 vcc, 0, v4", "v_div_fmas_f32 v3, v5, v5, v5"),
        (LOAD, "global_load_dword v4, v1, s[4:5]"),
        ("s_mov_b32 s12, 1", "s_mov_b32 s12, 2"),
    ],
    ids="; ".join,
)
def test_what_keeps_its_order(pair):
    assert not may_pass("; ".join(pair))
    assert not may_pass("; ".join(pair[::-1]))


def test_a_region_may_leave_what_it_writes_as_it_was():
    rest = "s_cbranch_vccz .La; s_mov_b32 s12, 3; .La:; v_add_u32_e32 v2, s12, v2"
    assert not may_pass("s_mov_b32 s12, 1; s_mov_b32 s12, 2", rest=rest)


def test_a_load_stays_on_its_side_of_a_barrier_that_a_store_needs():
    assert not may_pass(f"{BARRIER}; {LOAD}", before=OTHER_STORE, after="")
    assert may_pass(f"{LOAD}; {BARRIER}", before=OTHER_STORE, after="")
    assert not may_pass(f"{LOAD}; {BARRIER}")


def test_a_load_passes_a_store_only_with_noalias():
    assert not may_pass(f"{OTHER_STORE}; {LOAD}")
    assert may_pass(f"{OTHER_STORE}; {LOAD}", distinct={0})
    assert not may_pass(f"{OTHER_STORE}; global_load_dword v3, v1, s[6:7]", distinct={0, 1})


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"{LOAD}; {OTHER_STORE}; {VM}; {ADD}", "s_waitcnt vmcnt(1); v_add"),
        (f"{LOAD}; s_cbranch_vccz .La; {OTHER_STORE}; .La:; {VM}; {ADD}", f"{VM}; v_add"),
        (f"s_load_dword s12, s[4:5], 0; {WRITE}; {LGKM}; v_add_u32_e32 v2, s12, v2", f"{LGKM}; v_add"),
        (f"{WRITE}; {LGKM}; {BARRIER}", f"{LGKM}; {BARRIER}"),
        (f"{WRITE}; {LGKM}; {READ}; {LGKM}; v_add_u32_e32 v2, v2, v5", f"{WRITE}; ds_read"),
        (f"{DIRECT}; {VM}; {WRITE}", f"{VM}; {WRITE}"),
        (f"{OTHER_STORE}; {VM}; {STORE} sc1", f"{VM}; {STORE} sc1"),
        (f"s_store_dword s12, s[4:5], 0; {LGKM}; s_store_dword s13, s[4:5], 0", f"{LGKM}; s_store_dword s13"),
        (f"{DIRECT}; s_waitcnt vmcnt(1); {BARRIER}", f"s_waitcnt vmcnt(1); {BARRIER}"),
        (f"{DIRECT}; s_waitcnt vmcnt(3); {BARRIER}", f"s_waitcnt vmcnt(3); {BARRIER}"),
        (f"{DIRECT}; s_waitcnt vmcnt(20); {BARRIER}", f"s_waitcnt vmcnt(8); {BARRIER}"),
        (f"{VM}; s_cbranch_vccz .La; {DIRECT}; .La:; {BARRIER}", f"{VM}; {BARRIER}"),
        (f"{LOAD}; s_cbranch_vccz .La; {VM}; {ADD}; {ADD}; .La:", "v2, v2, v0; v_add"),
        (f"v_add_u32_e32 v2, v2, v8; {MFMA}; s_nop 7", "s_nop 3; v_add"),
        ("v_cmp_eq_u32_e32 vcc, 0, v2; v_cndmask_b32_e32 v2, v3, v4, vcc", "s_nop 1; v_cndmask"),
        (f"{ADD}; s_cbranch_vccz .La; .La:", "s_cbranch_vccz .2; .2:"),
    ],
)
def test_waits_and_nops_are_written_anew(body, expected):
    assert expected in proved(counted(body))


def test_a_full_counter_is_a_wait():
    task = task_of(counted("; ".join([WRITE] * 16 + [BARRIER])))
    first = task.site.trip.at
    assert [task.ordering.awaits[first + 16][first + n] for n in (0, 1)] == [0, 1]


def test_a_run_of_loads_can_be_replayed():
    code = [Item(instruction(line)) for line in (LOAD, "global_load_dword v1, v0, s[4:5]")]
    padded = with_waits(code, {}, assembly.parse(text_of()), repeats=False)
    assert str(padded[1].instruction) == "s_nop 0"


@pytest.mark.parametrize(
    "body",
    [
        f"{READ}; v_add_u32_e32 v6, 1, v2; {LGKM}; ds_write2_b32 v1, v5, v6 offset1:1",
        f"v_writelane_b32 v6, s12, 0; {READ}; {LGKM}; ds_write2_b32 v1, v5, v6 offset1:1",
        f"{READ}; {LGKM}; global_load_lds_dword v5, s[4:5]",
        f"ds_read_b128 v[12:15], v1; {LGKM}; v_mfma_f32_16x16x16_f16 v[8:11], v[12:13], v[6:7], v[12:15]",
        "v_add_u32_e32 v5, 4, v1; v_mov_b32_e32 v3, v5; global_load_short_d16_hi v3, v5, s[4:5]",
        f"v_add_u32_e32 v5, 4, v1; global_load_dword v3, v5, s[4:5]; {VM}; {ADD}",
        f"ds_read_b64 v[4:5], v1; {LGKM}; v_mov_b32_e32 v6, v5; v_not_b32_e32 v7, v2; ds_write_b64 v1, v[6:7]",
        f"v_writelane_b32 v7, s12, 0; scratch_store_dword off, v7, off; scratch_load_dword v3, off, off; {VM}; {ADD}",
    ],
)
def test_new_registers_are_legal(body):
    assert proved(counted(body))


def test_a_move_on_the_way_out_has_settled():
    assert proved(counted(f"{ADD}; v_mov_b32_e32 v4, v2"), after=f"{MFMA}; {STORE}") == f"{ADD}; {COUNT}"


def test_what_starts_early_takes_along_all_that_must_come_first():
    assert proved(counted(f"{OTHER_STORE}; {LOAD}; {VM}; {ADD}"), early=[LOAD])
    last = "v_cmp_eq_u32_e32 vcc, 1, v1"
    body = f"v_cmp_eq_u32_e32 vcc, 0, v0; v_cndmask_b32_e32 v4, v4, v0, vcc; {ADD}; {last}"
    assert proved(counted(body), after=f"v_cndmask_b32_e32 v2, v2, v4, vcc; {STORE}", early=[last])


def test_an_early_access_is_awaited_in_the_trip_that_it_serves():
    body = proved(counted(f"{DIRECT}; {VM}; {BARRIER}; {ADD}"), early=[DIRECT])
    assert body.startswith(f"{VM}; {BARRIER}")


def test_moves_and_spills_go_unless_they_are_kept():
    spill, reload = "scratch_store_dword off, v2, off", "scratch_load_dword v4, off, off"
    code = counted(f"{spill}; {reload}; {VM}; v_mov_b32_e32 v5, v4; v_add_u32_e32 v2, v5, v3")
    assert proved(code) == f"{ADD}; {COUNT}"
    assert proved(code, kept=[spill, reload]).count("scratch_") == 2


@pytest.mark.parametrize(
    "code",
    [
        f".Lat:; {ADD}; {COUNT}; s_cbranch_scc0 .Lout; v_add_u32_e32 v3, 1, v3; s_branch .Lat; .Lout:",
        counted(f"s_cbranch_vccz .La; s_cbranch_scc0 .Lb; {ADD}; .Lb:; s_branch .Lc; .La:; .Lc:"),
        counted(f"s_mov_b64 s[10:11], exec; v_cmpx_eq_u32_e32 vcc, 0, v0; {ADD}; s_mov_b64 exec, s[10:11]"),
        counted(
            f"v_add_u32_e32 v4, 1, v2; v_add_u32_e32 v2, v4, v4; {LOAD}; {VM}; v_mov_b32_e32 v4, v3; {IF}; "
            f"s_cbranch_scc0 .La; v_mov_b32_e32 v4, 1; s_branch .Lb; .La:; v_mov_b32_e32 v4, 2; .Lb:; "
            f"v_add_u32_e32 v2, v2, v4; {END}"
        ),
        f"{counted(ADD)}; {IF}; v_mov_b32_e32 v2, 0; {END}",
        f"{counted(ADD)}; {CALL}; v_mov_b32_e32 v2, 0",
        divergent(ADD).replace("s_cbranch", "s_nop 0; s_cbranch"),
    ],
)
def test_shapes_and_lives(code):
    assert "v_add_u32" in proved(code)


def test_the_halves_of_a_kept_move_may_lie_apart():
    task = task_of(counted(f"v_mov_b64_e32 v[4:5], v[2:3]; v_not_b32_e32 v2, v4; {ADD}"))
    move = task.site.trip.at
    order = move, move + 1, move, *range(move + 2, move + 5)
    assert Plan(task, Choices(kept=frozenset([move]), order=order)).schedule()


def serial(count):
    """A loop that awaits its loads one at a time."""
    loads = (f"global_load_dwordx4 v[4:7], v1, s[4:5] offset:{16 * n}; {VM}" for n in range(count))
    sums = "v_add3_u32 v2, v2, v4, v5; v_add3_u32 v2, v2, v6, v7"
    return text_of(
        counted("; ".join([*(f"{each}; {sums}" for each in loads), "v_add_u32_e32 v1, 0x8000, v1"])), STORE
    )


def test_the_same_seed_gives_the_same_rewrite():
    def rewrite():
        program = assembly.parse(serial(6))
        return Scheduler(program, program.kernels[0], Options(65024, 4000, seed=3, effort=0.2)).rewrite()

    assert rewrite() == rewrite() is not None


@pytest.mark.parametrize("dynamic_lds", [0, 30000, 65024])
def test_occupancy_is_kept(dynamic_lds):
    program = assembly.parse(text := serial(20))
    scheduler = Scheduler(program, program.kernels[0], Options(dynamic_lds, effort=0.2))
    [task] = scheduler.tasks.values()
    most = rewrites.Rewrite((), *(len(task.banks[bank]) for bank in "vas"), 16)
    new = assembly.parse(rewrites.applied(text, program, {"k": most}))
    waves = [occupancy_of(each, each.kernels[0], dynamic_lds)[0] for each in (program, new)]
    assert waves[0] == waves[1] and new.kernels[0].registers["v"] > program.kernels[0].registers["v"]
