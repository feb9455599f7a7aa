"""What `sync` finds in a folder of PTO kernels, and what checking costs beside parsing.

Usage: python benchmarks/sync.py [FOLDER]
"""

from __future__ import annotations

import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import hotloop
from hotloop.ascend import pto


def seconds(work: Callable[[], object]) -> float:
    def once() -> float:
        started = time.process_time()
        work()
        return time.process_time() - started

    return min(once() for _ in range(3))


def repeated(text: str, times: int) -> str:
    """Each function with its body run several times over, each time in a branch of its own."""
    file = pto.parse(text)
    bodies = {}
    for function in file.functions:
        *ops, last = function.regions[0].ops
        body = pto.File(pto.Region(ops)).printed()
        bodies[last] = (
            "%always = arith.constant true\n" + f"scf.if %always {{\n{body}}}\n" * times + last.text
        )
    order = {function.regions[0]: function.regions[0].ops[-1:] for function in file.functions}
    return file.printed(order, lambda op: bodies.get(op, op.text))


def main(folder: Path) -> None:
    files = sorted(folder.rglob("*.pto"))
    texts = [file.read_text() for file in files]
    print(len(files), "files:", dict(Counter(str(hotloop.sync_check(file).verdict) for file in files)))
    parsing = seconds(lambda: [pto.parse(text) for text in texts])
    checking = seconds(lambda: [hotloop.sync_check(file).verdict for file in files])
    print(f"reading and checking / parsing: {checking / parsing:.1f}")

    largest = max(files, key=lambda file: file.stat().st_size)
    with TemporaryDirectory() as temporary:
        larger = Path(temporary, "larger.pto")
        larger.write_text(repeated(largest.read_text(), 10))
        small, large = (seconds(partial(hotloop.sync_check, file)) for file in (largest, larger))
        print(f"{larger.read_text().count(chr(10))} lines are {hotloop.sync_check(larger).verdict}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"ten times the largest / the largest: {large / small:.1f}, in {peak:.0f} MB")

    for level in ("safe", "balanced", "aggressive"):
        counters = list(filter(None, (hotloop.sync_optimize(file, level=level).counters for file in files)))
        dropped = sum((Counter(each.dropped) for each in counters), Counter[str]())
        before, bound = sum(each.before for each in counters), sum(each.lower_bound for each in counters)
        print(f"{level}: {dropped.total()} of {before} dropped, lower bound {bound}: {dict(dropped)}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[2] / "shared/pto/a3"))
