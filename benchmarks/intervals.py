"""How often the interval of `bench` covers the true ratio, on simulated times.

python benchmarks/intervals.py [RUNS]
"""

from __future__ import annotations

import math
import random
import sys
from collections.abc import Callable
from itertools import count

import hotloop

TRUE_RATIO = 1.04
# What multiplies the time of the nth run.
Disturbance = Callable[[random.Random, int], float]
MACHINES: dict[str, Disturbance] = {
    "1% noise": lambda rng, n: rng.lognormvariate(0, 0.01),
    "and a tenth of the runs 50% slower": lambda rng, n: (
        rng.lognormvariate(0, 0.01) * (1.5 if rng.random() < 0.1 else 1)
    ),
    "and each run 1% slower than the last": lambda rng, n: rng.lognormvariate(0.01 * n, 0.01),
    "and the first of a pair 2% slower": lambda rng, n: rng.lognormvariate(0.02 * (n % 2 == 0), 0.01),
}


def simulated(disturbance: Disturbance, seed: int, pairs: int = 32) -> hotloop.Timing:
    rng, runs = random.Random(seed), count()
    return hotloop.bench(
        lambda: TRUE_RATIO,
        lambda: 1,
        pairs=pairs,
        warmup=0,
        seed=seed,
        timer=lambda work: work() * disturbance(rng, next(runs)),
    )


def coverage(timings: list[hotloop.Timing], order: str) -> float:
    intervals = [
        each.interval or (0, math.inf)
        for timing in timings
        for each in timing.estimates
        if each.order == order
    ]
    return sum(low <= TRUE_RATIO <= high for low, high in intervals) / len(intervals)


def main() -> None:
    runs = int(sys.argv[1]) if sys.argv[1:] else 1000
    print("| Simulated machine | Pairs | AB covers | ABBA covers | Warned |\n|---|---|---|---|---|")
    for name, disturbance in MACHINES.items():
        for pairs in (12, 32) if name == next(iter(MACHINES)) else (32,):
            timings = [simulated(disturbance, seed, pairs) for seed in range(runs)]
            shares = (
                coverage(timings, "AB"),
                coverage(timings, "ABBA"),
                sum(bool(t.warnings) for t in timings) / runs,
            )
            print(f"| {name} | {pairs} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
