"""`bench`: taking paired times, or reading them, and comparing outputs."""

from __future__ import annotations

import math
import numbers
import os
import time
from collections.abc import Callable, Sequence

import numpy as np

from hotloop.base import arrays
from hotloop.base.agreement import Agreement, compare
from hotloop.base.errors import HotloopError, about
from hotloop.base.files import StrPath, read_bytes
from hotloop.base.text import decode
from hotloop.commands.bench import samples
from hotloop.commands.bench.result import Timing
from hotloop.commands.bench.samples import Pair, Samples
from hotloop.commands.bench.statistics import analyse, check_confidence

Work = Callable[[], object]
ORDERS = ("AB", "ABBA")


def bench(
    a: Work,
    b: Work,
    *,
    pairs: int = 32,
    warmup: int = 5,
    orders: Sequence[str] = ORDERS,
    synchronize: Work | None = None,
    timer: Callable[[Work], float] | None = None,
    names: tuple[str, str] = ("A", "B"),
    confidence: float = 0.95,
    seed: int = 0,
) -> Timing:
    """Time two callables against each other, with `pairs` pairs in each of the `orders`.

    `synchronize` waits for the device, and is called before the clock starts and before it stops. `timer`
    takes the clock's place: it is given one of the callables, runs it and returns the time that it took.
    """
    orders = [orders] if isinstance(orders, str) else orders
    if not orders or not set(orders) <= set(ORDERS) or pairs < 1 or warmup < 0:
        raise HotloopError("bench needs a pair or more, a warm-up of 0 or more, and the orders AB or ABBA")
    check_confidence(confidence)
    wait = synchronize or (lambda: None)

    def measure(work: Work) -> float:
        wait()
        if not timer:
            started = time.perf_counter_ns()
            work()
            wait()
            return max(time.perf_counter_ns() - started, 1) / 1e9
        took = timer(work)
        if not isinstance(took, numbers.Real) or not 0 < float(took) < math.inf:
            raise HotloopError(f"the timer gave {took!r}, which is not a time above 0")
        return float(took)

    def pair(a_first: bool) -> Pair:
        first, second = map(measure, (a, b) if a_first else (b, a))
        return Pair(first, second, True) if a_first else Pair(second, first, False)

    for _ in range(warmup):
        pair(True)
    schedule = [True] * pairs * ("AB" in orders) + [True, False] * -(-pairs // 2) * ("ABBA" in orders)
    return analyse(Samples(names, tuple(map(pair, schedule))), None if timer else "s", confidence, seed)


def bench_samples(file: StrPath, *, confidence: float = 0.95, seed: int = 0) -> Timing:
    """Analyse times that were recorded in CSV or JSON."""
    with about(file):
        recorded = samples.parse(decode(read_bytes(file)))
    return analyse(recorded, None, confidence, seed)


def bench_outputs(
    a: StrPath | arrays.Array, b: StrPath | arrays.Array, *, dtype: str | None = None
) -> Agreement:
    """Compare two arrays or .npy files. `dtype` is the type of any that are stored as integers or bytes."""

    def name(source: StrPath | arrays.Array, otherwise: str) -> object:
        return source if isinstance(source, str | os.PathLike) else otherwise

    def read(source: StrPath | arrays.Array) -> arrays.Array:
        return arrays.typed(
            arrays.load(source) if isinstance(source, str | os.PathLike) else np.asarray(source), dtype
        )

    with about(name(a, "the first array")):
        first = read(a)
    with about(name(b, "the second array")):
        return compare(first, read(b))
