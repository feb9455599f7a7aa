import json
import math
import shlex
import sys

import ml_dtypes
import numpy as np
import pytest

import hotloop
from helpers import hotloop_command, write
from intervals import MACHINES, coverage, simulated

STEADY, OUTLIERS, DRIFTING, FIRST_IS_SLOW = MACHINES.values()


@pytest.mark.slow
@pytest.mark.parametrize("machine", [STEADY, OUTLIERS])
def test_the_interval_covers_as_claimed(machine):
    timings = [simulated(machine, seed) for seed in range(200)]
    assert 0.91 <= coverage(timings, "AB") <= 0.99 and 0.91 <= coverage(timings, "ABBA") <= 0.995
    assert sum(bool(timing.warnings) for timing in timings) <= 10


@pytest.mark.parametrize(("machine", "warning"), [(DRIFTING, "Drift"), (FIRST_IS_SLOW, "Order effect")])
def test_abba_removes_what_fools_ab(machine, warning):
    timings = [simulated(machine, seed) for seed in range(60)]
    assert coverage(timings, "AB") < 0.3 and coverage(timings, "ABBA") > 0.88
    assert all(any(text.startswith(warning) for text in timing.warnings) for timing in timings)


def test_the_order_of_calls():
    calls = []
    a, b, wait = (lambda name=name: calls.append(name) for name in "ab.")
    timing = hotloop.bench(a, b, pairs=2, warmup=1, synchronize=wait)
    assert "".join(calls) == "".join(f".{name}." for name in "ab" + "abab" + "abba")
    assert timing.interval is None and timing.faster is None and "too few" in timing.warnings[0]
    with pytest.raises(hotloop.HotloopError, match="not a time"):
        hotloop.bench(a, b, timer=lambda work: work())


@pytest.mark.slow
def test_commands_that_report_their_time(tmp_path):
    slow, fast = (f"{shlex.quote(sys.executable)} -SIc 'print(\"time: {t} ms\")'" for t in (3, 2))
    done = hotloop_command(
        "bench", slow, fast, "--reported", "--pairs", 12, "--warmup", 0, "--order", "ABBA", "--json"
    )
    result = json.loads(done.stdout)
    assert (result["ratio"], result["faster"]) == (pytest.approx(1.5), "B")
    assert hotloop.bench_samples(write(tmp_path / "kept.json", done.stdout)).ratio == result["ratio"]
    for command, words in {
        "false": "status 1",
        "no-such-program": "cannot be run",
        "true | true": "No shell",
    }.items():
        done = hotloop_command("bench", "true", command)
        assert done.returncode == 2 and words in done.stderr


PAIRS = [(16.5 + i / 100, 15.25 + i % 3 / 100, "AB" if i % 2 == 0 else "BA") for i in range(14)]
WIDE = "pair,direct,resident,order\n" + "".join(
    f"{i},{a:.2f},{b:.2f},{order}\n" for i, (a, b, order) in enumerate(PAIRS)
)
RUNS = [
    run for a, b, order in PAIRS for run in [("direct", a), ("resident", b)][:: 1 if order == "AB" else -1]
]


@pytest.mark.parametrize(
    "content",
    [
        WIDE.replace("\n", "\r\n").encode("utf-16"),
        "\ufeffTimings of 2026\n\n" + WIDE.replace(",", ";").replace(".", ","),
        "# on one device\n" + WIDE.replace(",", "\t") + "\t\t\t\n",
        "variant,ms\n" + "".join(f"{name},{time:.2f}\n" for name, time in RUNS),
        "step,variant,size,ms\n"
        + "".join(f"{i},{name},4096,{time:.2f}\n" for i, (name, time) in enumerate(RUNS)),
        WIDE + "mean,1.5,1.4,\nstdev,0.01,0.02,\n",
        json.dumps([{"variant": name, "ms": round(time, 2)} for name, time in RUNS]),
        json.dumps(
            {
                "direct": [p[0] for p in PAIRS],
                "resident": [p[1] for p in PAIRS],
                "order": [p[2] for p in PAIRS],
            }
        ),
    ],
)
def test_recorded_samples_however_they_were_saved(tmp_path, content):
    clean, other = (hotloop.bench_samples(write(tmp_path / "t", each)) for each in (WIDE, content))
    assert (other.names, other.faster, other.estimates[0].order) == (
        ("direct", "resident"),
        "resident",
        "ABBA",
    )
    assert (other.ratio, *other.interval) == pytest.approx((clean.ratio, *clean.interval))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        ("a,b\n", "no samples"),
        ("a,b\n1,2\n3\n", r"t:3: this row"),
        ("a,b\n1,2\n1,0\n", r"t:3: '0' is not a time"),
        ("a,b\n1,2\n1,nan\n1,2\n", "'nan' is not a time"),
        ("a,b\n#DIV/0!,2\n1,2\n1,2\n", "t:2: '#DIV/0!' is not a time"),
        ("a,b\n,2\n1,2\n1,2\n", "t:2: '' is not a time"),
        ("a,b\n" + "9.5,10.5\n" * 4 + "9.5,1", "t:6: may be cut short"),
        ("a,b\nms,us\n1,2\n", "two units"),
        ("a;b\n1,234;1,240\n", "decimals or thousands"),
        ("a,b,c\n1,2,3\n", "may be times: a, b, c"),
        ("v,t,u\nx,1.5,3.1\ny,1.4,3.3\n", "may be times: t, u"),
        ("v,t\nx,1\nx,1\ny,2\ny,2\n", "no partner"),
        ('{"a": [1, 2], "b": [1]}', "differ in length"),
    ],
)
def test_bad_samples(tmp_path, content, words):
    with pytest.raises(hotloop.HotloopError, match=words):
        hotloop.bench_samples(write(tmp_path / "t", content))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("a", "b", "ratio"),
    [
        ("n=4096 time: 1,250.5 us", "n=4096 time: 500.2 us", 2.5),
        ('{"n": 4096, "ms": 1.5}', '{"n": 4096, "ms": 1.0}', 1.5),
        ("1.2 ms", "600us.", 2),
    ],
)
def test_reported_times(a, b, ratio):
    commands = (shlex.join(["echo", text]) for text in (a, b))
    result = hotloop_command("bench", *commands, "--reported", "--json")
    assert json.loads(result.stdout)["ratio"] == pytest.approx(ratio)


@pytest.mark.parametrize(
    ("output", "words"), [("1.2", "have a unit"), ("7 1,250 us", "decimals or thousands")]
)
def test_unclear_reported_times(output, words):
    result = hotloop_command("bench", "echo 1 ms", f"echo {output}", "--reported")
    assert result.returncode == 2 and words in result.stderr


def saved(tmp_path, a, b):
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    return tmp_path / "a.npy", tmp_path / "b.npy"


@pytest.mark.parametrize(
    ("dtype", "name", "given"),
    [
        (np.float32, "fp32", None),
        (np.float16, "fp16", None),
        (ml_dtypes.bfloat16, "bf16", None),
        (ml_dtypes.float8_e5m2, "fp8_e5m2", None),
        (ml_dtypes.float8_e4m3fnuz, "fp8_e4m3fnuz", "fp8_e4m3fnuz"),
    ],
)
def test_outputs(tmp_path, dtype, name, given):
    a, b = np.array([[3, 4], [0, 0]], dtype), np.array([[3, 4], [0.5, 0]], dtype)
    result = hotloop.bench_outputs(*saved(tmp_path, a, b), dtype=given)
    assert (result.dtype, result.identical, result.differing, result.finite) == (name, False, 1, True)
    assert (result.snr_db, result.max_abs_difference) == (pytest.approx(20), 0.5)
    raw = f"u{a.itemsize}"
    assert hotloop.bench_outputs(*saved(tmp_path, a.view(raw), b.view(raw)), dtype=name) == result
    if a.itemsize <= 2:
        with pytest.raises(hotloop.HotloopError, match="does not say which type"):
            hotloop.bench_outputs(a.view(raw), b.view(raw))
        assert hotloop.bench_outputs(a.view(raw), b.view(raw), dtype="int").differing == 1


def test_bits_and_values_are_told_apart(tmp_path):
    zeros = hotloop.bench_outputs(np.float32([0.0, math.nan]), np.float32([-0.0, math.nan]))
    assert (zeros.identical, zeros.max_abs_difference, zeros.non_finite, zeros.reaches(60)) == (
        False,
        0,
        (1, 1),
        True,
    )
    lost = saved(tmp_path, np.float32([1, 2]), np.float32([1, math.nan]))
    assert hotloop_command("bench", "outputs", *lost, "--min-snr", 0).returncode == 1
    assert hotloop_command("bench", "outputs", lost[1], lost[1]).returncode == 0


def test_bad_outputs(tmp_path):
    a, b = saved(tmp_path, np.zeros(4, ml_dtypes.float8_e4m3fn), np.zeros(5, np.float32))
    cut = write(tmp_path / "cut.npy", b.read_bytes()[:-3])
    for files, words in {(a, a): "a.npy: does not say", (b, cut): "cut.npy: is cut short"}.items():
        with pytest.raises(hotloop.HotloopError, match=words):
            hotloop.bench_outputs(*files)
    with pytest.raises(hotloop.HotloopError, match=r"holds fp32 \[4\], and the first fp32 \[5\]"):
        hotloop.bench_outputs(b, np.zeros(4, np.float32))


def test_a_row_of_units_and_spaces_between_thousands(tmp_path):
    timing = hotloop.bench_samples(
        write(tmp_path / "t", "old;new\n(ms);(ms)\n" + "2\u202f401,0;1\u202f200,5\n" * 8)
    )
    assert (timing.names, timing.ratio) == (("old", "new"), 2)
