import json

import pytest

import hotloop
from helpers import compiled, hotloop_command, run, write
from hotloop.llvm.toolchain.base import Action
from linted import saved
from timed import ADVANCE, ALONE, ARGUMENT, LOAD, MFMA, VALU, WAIT, looped, times

SLOW = f"{ADVANCE}; {LOAD}; {WAIT}; {times(8, MFMA)}"


def kernel(folder, body=SLOW, cpu="gfx942", **fields):
    folder.mkdir(exist_ok=True)
    return saved(folder, f"{ARGUMENT}; {looped(body)}", cpu, **ALONE | fields)


def test_the_command_gives_the_contracts_fields_and_the_assembly(tmp_path):
    file = kernel(tmp_path)
    [found] = json.loads(hotloop_command("cycles", file, "--json").stdout)["kernels"]
    [loop] = found["loops"]
    assert (found["name"], loop["header"], loop["source"], loop["depth"]) == ("k", "again", None, 1)
    assert loop["mfma_busy"] == pytest.approx(128 / loop["cycles_per_trip"], abs=0.001)
    assert loop["bound"] == 128 and (loop["stalls"][0]["cause"], loop["stalls"][0]["line"]) == (
        "global load",
        15,
    )
    printed = hotloop_command("cycles", file, "--asm").stdout
    assert "modelled cycles" in printed and "global load     line 16  s_waitcnt vmcnt(0)" in printed


def test_every_form_of_a_kernel_gives_the_same_and_agrees_with_stats(embedded, llvm, tiles, tmp_path):
    text = compiled(embedded, tiles.read_text())
    files = write(tmp_path / "a.s", text), write(tmp_path / "b.co", run(embedded, Action.LINK, text))
    a, b = (hotloop.cycles(file).kernels for file in files)
    figures = [[[loop.cycles_per_trip for loop in k.loops] for k in kernels] for kernels in (a, b)]
    assert figures[0] == figures[1] and max(len(k.loops) for k in a) > 1
    assert len(hotloop.cycles(tmp_path).kernels) == 2 * len(a)
    for timed, counted in zip(a, hotloop.stats(files[0]).kernels, strict=True):
        assert (timed.occupancy, timed.occupancy_limited_by) == (
            counted.occupancy,
            counted.occupancy_limited_by,
        )
        assert {(n.header, n.depth, n.source) for n in timed.loops} == {
            (n.header, n.depth, n.source) for n in counted.loops
        }


def test_a_processor_with_no_table_is_undecided(tmp_path):
    old = kernel(tmp_path / "old", VALU, "gfx90a")
    done = hotloop_command("cycles", old)
    assert (done.returncode, done.stdout) == (3, "") and "gfx90a has no timing table" in done.stderr
    kernel(tmp_path / "new")
    both = hotloop.cycles(tmp_path)
    assert len(both.kernels) == 1 and [each.file for each in both.unmodelled] == [str(old)]


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (VALU, {"latency": 0}, "latency must be 1 to"),
        (VALU, {"dynamic_lds": -1}, "cannot be -1"),
        (VALU, {"mcpu": None}, "names no target"),
        (VALU, {"loop": False, "stagger": True}, "only for --loop"),
        (VALU, {"block": 64}, "not for --loop"),
        (VALU, {"loop": False, "block": 64, "waves_per_group": 1}, "say the same"),
        (VALU, {"waves_per_group": 17}, "1 to 16 waves"),
        (VALU, {"waves_per_simd": 9}, "1 to 8 waves"),
        (VALU, {"waves_per_group": 8, "waves_per_simd": 1}, "more than 1 on a SIMD"),
        (VALU, {"waves_per_simd": 0}, "1 to 8 waves"),
        ("v_permlane32_swap_b32 v0, v1", {}, "only gfx950 has"),
        (VALU, {"stagger": True}, "has no barrier"),
        ("; nothing\nlabel:\n", {}, "has no instruction"),
        (f"{VALU}\nv_fly v0", {}, "trip.s:2: has v_fly, which is no instruction"),
    ],
)
def test_what_is_refused(tmp_path, text, options, words):
    with pytest.raises(hotloop.HotloopError, match=words):
        hotloop.cycles(write(tmp_path / "trip.s", text), **{"loop": True, "mcpu": "gfx942"} | options)


def test_there_must_be_something_to_model(tmp_path):
    for arguments, options, words in (
        ((), {}, "nothing to model"),
        ((tmp_path,), {}, "holds no kernel"),
    ):
        with pytest.raises(hotloop.HotloopError, match=words):
            hotloop.cycles(*arguments, **options)
    with pytest.raises(hotloop.HotloopError, match="has no kernel other"):
        hotloop.cycles(kernel(tmp_path), kernel="other")


HEADER = "ISA, _, LineNumber, Source, Codeobj, Vaddr, Hit, Latency, Stall, Idle"


def traced(folder, file, latency, cold=()):
    """What rocprofv3 would write if the model were right: 50 trips of each of 4 waves."""
    [loop] = hotloop.cycles(file, latency=latency).kernels[0].loops
    cycles = {each.line: each.cycles for each in loop.instructions}
    code = hotloop.stats(file).program.functions["k"]
    places = {each.address: 4 * n for n, each in enumerate(code.instructions)}
    rows = [["; k", 0, 0, "k()", 1, 0, 0, 0, 0, 0]]
    for n, each in enumerate(code.instructions):
        text, hits = str(each), 0 if each.name in cold else 200 if each.line in cycles else 4
        if each.address in code.targets:
            text = f"{each.mnemonic} {(places[code.targets[each.address]] // 4 - n - 1) % 2**16}"
        rows.append(
            [
                text,
                0,
                n,
                f"/src/k.hip:{each.line}",
                1,
                4 * n,
                hits,
                round(hits * cycles.get(each.line, 4)),
                0,
                0,
            ]
        )
    return write(folder / "code.json", json.dumps({"code": rows, "header": HEADER, "version": "3.0.0"}))


def test_a_trace_gives_back_the_latency_that_it_was_made_at(tmp_path):
    file = kernel(tmp_path)
    trace = traced(tmp_path, file, 1500)
    beside = hotloop.cycles(file, trace=trace)
    [loop] = beside.kernels[0].loops
    assert beside.fit.latency == 1500 and beside.fit.cycles_per_trip == loop.measured_cycles_per_trip
    assert [each.instruction for each in loop.instructions if abs(each.measured - each.cycles) > 20] == [WAIT]
    alone = hotloop.cycles(trace=trace, mcpu="gfx942")
    assert alone.kernels[0].loops[0].measured_cycles_per_trip == loop.measured_cycles_per_trip
    assert alone.kernels[0].loops[0].source.startswith("k.hip:")
    rotated = f"{times(8, MFMA)}; s_add_i32 s5, s5, 1; s_cmp_lt_i32 s5, s4; s_cbranch_scc1 0; {ADVANCE}; {LOAD}; {WAIT}"
    bare = hotloop.cycles(
        write(tmp_path / "t.s", rotated.replace("; ", "\n")), loop=True, mcpu="gfx942", trace=trace
    )
    assert bare.fit.measured_cycles_per_trip == loop.measured_cycles_per_trip


def test_a_loop_that_loads_nothing_fits_no_latency_and_goes_as_the_trace_saw(tmp_path):
    file = kernel(tmp_path, f"{MFMA}; s_cmp_eq_u32 s4, 0; s_cbranch_scc1 a; {times(50, VALU)}; a:")
    result = hotloop.cycles(file, trace=traced(tmp_path, file, 700, cold=["v_add_f32"]))
    assert result.fit.latency is None and result.kernels[0].loops[0].cycles_per_trip < 100


@pytest.mark.parametrize(
    ("saved_as", "words"),
    [
        ({"code": None}, "or is an empty one"),
        ({"kernels": []}, "is not the code.json"),
        ({"code": [], "header": "ISA, Hit"}, "has no column Source"),
        ({"code": [["s_endpgm", 0, 0, "", 1, 0, 0, 0, 0, 0]]}, "no instruction that a wave ran"),
        ({"code": [["s_endpgm", 0, 0, "", 1, "x", 1, 4, 0, 0]]}, "code.0.5 must be a whole number"),
        ({"code": [["s_endpgm", 0, 0, "", 1, 0, 1, 10**400, 0, 0]]}, "out of range"),
        ({"code": [["s_branch", 0, 0, "", 1, 0, 1, 4, 0, 0]]}, "a branch with no distance"),
        ({"code": [["s_endpgm", 0, 0, "", 1, 0, 1, 4, 0, 0]]}, "ran no loop of"),
    ],
)
def test_a_wrong_trace_is_named(tmp_path, saved_as, words):
    with pytest.raises(hotloop.HotloopError, match=f"code.json: .*{words}"):
        hotloop.cycles(kernel(tmp_path), trace=write(tmp_path / "code.json", json.dumps(saved_as)))


def test_the_model_is_close_to_the_loops_that_were_traced_on_devices(corpus):
    import timing

    traces = [timing.traced(about) for about in timing.rows(timing.TRACES / "MEASURED.tsv")]
    errors = [abs(each.workload.run(each.workload.facts.latency).cycles / each.cycles - 1) for each in traces]
    assert sum(errors) / len(errors) < 0.06 and max(errors) < 0.12
    [alone] = hotloop.cycles(trace=timing.TRACES / "rocprofv3/code.json").kernels
    assert (alone.waves_per_group, alone.stagger, alone.loops[0].measured_cycles_per_trip) == (8, True, 4335)
    assert alone.loops[0].cycles_per_trip == pytest.approx(4335, rel=0.05)


def diffed(folder, before, after, **fields):
    a, b = kernel(folder / "a", before), kernel(folder / "b", after, **fields)
    result = hotloop.diff(a, b, fail_on="cycles")
    change = result.kernels[0].metrics["loop_cycles"]
    return result.regressed, round(change.after / change.before, 1)


def test_diff_fails_on_time_and_not_on_counts(tmp_path):
    hidden = f"{ADVANCE}; {LOAD}; s_waitcnt vmcnt(1); {times(64, MFMA)}"
    assert diffed(tmp_path, hidden, hidden.replace("vmcnt(1)", "vmcnt(0)")) == (True, 1.7)
    assert diffed(tmp_path, hidden, hidden.replace(MFMA, f"{MFMA}; v_mov_b32 v2, v3")) == (False, 1)
    assert diffed(tmp_path, hidden, times(2, hidden)) == (False, 1)  # unrolled
    assert diffed(tmp_path, SLOW, SLOW, next_free_vgpr=256) == (False, 0.5)  # twice the waves


def test_more_bytes_alone_are_not_more_work(tmp_path):
    once = f"{ADVANCE}; {LOAD}; {WAIT}"
    assert diffed(tmp_path, f"{once}; {VALU}", f"{once}; {once}; {VALU}") == (True, 2)
    assert diffed(tmp_path, f"{once}; {VALU}", f"{once}; {once}; {VALU}; s_add_i32 s5, s5, 1") == (True, 2)
    assert diffed(tmp_path, f"{once}; {VALU}", times(2, once, VALU)) == (False, 1)
    assert diffed(tmp_path, times(20, VALU), f"{times(80, VALU)}; s_add_i32 s5, s5, 3") == (False, 0.8)


def test_diff_compares_kernels_with_no_loop_and_traces_need_time(tmp_path):
    files = [
        write(tmp_path / f"{n}.s", saved(tmp_path, times(n, ADVANCE, LOAD, WAIT), **ALONE).read_text())
        for n in (1, 3)
    ]
    assert hotloop.diff(*files, fail_on="cycles").regressed
    idle = {"code": [["s_nop 0", 0, 0, "", 1, 0, 9, 0, 0, 0], ["s_branch 65534", 0, 0, "", 1, 4, 9, 0, 0, 0]]}
    with pytest.raises(hotloop.HotloopError, match="has no time for any loop"):
        hotloop.cycles(trace=write(tmp_path / "code.json", json.dumps(idle)), mcpu="gfx942")


def test_diff_sees_any_hot_loop_get_slower(tmp_path):
    def two(folder, second):
        folder.mkdir()
        return saved(folder, f"{looped(times(64, MFMA))}; {looped(second, 'second')}", **ALONE)

    files = two(tmp_path / "a", times(16, MFMA)), two(tmp_path / "b", f"s_nop 15; {times(16, MFMA)}")
    [changed] = hotloop.diff(*files, fail_on="cycles").kernels
    assert changed.regressions == ("loop_cycles",) and changed.loops[1].header == "second"
    assert not hotloop.diff(files[0], files[0], fail_on="cycles").regressed


def test_a_baseline_has_cycles_only_if_they_were_asked_for(tmp_path):
    file, slower = kernel(tmp_path / "a"), kernel(tmp_path / "b", f"{ADVANCE}; {LOAD}; {WAIT}; {SLOW}")
    plain, timed = (
        write(tmp_path / f"{len(flags)}.json", hotloop_command("stats", file, "--json", *flags).stdout)
        for flags in ((), ("--cycles",))
    )
    assert hotloop.diff(timed, slower, fail_on="cycles").regressed
    assert hotloop.diff(plain, slower, fail_on="cycles").undecided
    assert not hotloop.diff(plain, file, fail_on="any").undecided
    with pytest.raises(hotloop.HotloopError, match="no waves"):
        hotloop.diff(write(timed, timed.read_text().replace('"waves": 4', '"waves": 0')), file)


def test_scan_ranks_by_lost_time_and_a_few_moves_are_no_loss(tmp_path):
    kernel(tmp_path / "moves", f"{times(3, 'v_mov_b32 v2, v3')}; {times(64, MFMA)}")
    kernel(tmp_path / "old", times(40, "v_mov_b32 v2, v3"), "gfx90a")
    kernel(tmp_path / "stalled")
    ranked = hotloop.scan(tmp_path).kernels
    assert [(each.file.split("/")[-2], each.lost) for each in ranked] == [
        ("stalled", 0),
        ("moves", 3),
        ("old", 40),
    ]
    assert ranked[0].lost_share > 0.8 and ranked[1].lost_share < 0.05 and ranked[2].lost_share is None
    printed = hotloop_command("scan", tmp_path).stdout
    assert "2 of 3 kernels lose time" in printed and "awaited too soon" in printed and "moves/" not in printed
