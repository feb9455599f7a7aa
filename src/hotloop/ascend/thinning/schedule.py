"""Orders of a run's ops that need few barriers. An op's level is the number of barriers before it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from hotloop.ascend.hardware import Pipe
from hotloop.ascend.model.operands import makes_values
from hotloop.ascend.pto import Op
from hotloop.ascend.thinning.constraints import Constraints, Edges
from hotloop.ascend.thinning.judge import Pair


def orders(given: Constraints, pairs: Sequence[Pair]) -> Iterator[list[Op]]:
    """Those that move least come first. `pairs` are unordered if the run has no barrier."""
    entering, leaving, starts, ends = set(), set(), set(), set()
    for pair in pairs:
        a, b = pair.a.op, pair.b.op
        if a not in given.vector or b not in given.vector:
            entering.add(b)
            leaving.add(a)
        elif not pair.is_same_trip:
            starts.add(b)
            ends.add(a)
    # A dependence round a loop is left to chance, or is met at the run's end, or at its start.
    for late, early in (entering, leaving), (entering, leaving | ends), (entering | starts, leaving):
        yield _with_values(given, _nearest(given, late, early))
    for late in (entering, entering | starts):
        for sets_last in (False, True):
            yield _with_values(given, _eager(given, late, sets_last))


def levels(ops: Sequence[Op], edges: Edges, entering: Collection[Op] = ()) -> dict[Op, int]:
    """The least for each op. Those that are `entering` wait for work from before the run."""
    found: dict[Op, int] = {}
    for op in ops:
        found[op] = max([int(op in entering), *(found[before] + step for before, step in edges[op].items())])
    return found


def longest_chain(ops: Sequence[Op], links: Iterable[tuple[Pair, bool]]) -> int:
    """The most barriers along one chain of pairs. Each pair comes with whether it needs one."""
    edges: Edges = {op: {} for op in ops}
    for pair, step in links:
        edges[pair.b.op][pair.a.op] = max(step, edges[pair.b.op].get(pair.a.op, 0))
    return max(levels(ops, edges).values(), default=0)


def _with_values(given: Constraints, order: Sequence[Op]) -> list[Op]:
    """An op that only makes a value stays in front of the same op, unless it is needed sooner."""
    leading: dict[Op, list[Op]] = {}
    values: list[Op] = []
    for op in given.ops:
        if makes_values(op):
            values.append(op)
        else:
            leading[op], values = values, []
    listed: dict[Op, None] = {}

    def emit(op: Op) -> None:
        pending = [op]
        while pending:
            if missing := next((before for before in given.edges[pending[-1]] if before not in listed), None):
                pending.append(missing)
            else:
                listed[pending.pop()] = None

    for op in (op for op in order if op in leading):
        for value in leading[op]:
            if given.blockers[value] <= listed.keys():
                emit(value)
        emit(op)
    return [*listed, *(op for op in given.ops if op not in listed)]


def _nearest(given: Constraints, entering: set[Op], leaving: set[Op]) -> list[Op]:
    """With the fewest levels, each op takes that of the one before it as far as it can."""
    ops, edges = given.ops, given.edges
    least = levels(ops, edges, entering)
    depth = max(least[op] + (op in leaving) for op in ops)
    most = {op: depth - (op in leaving) for op in ops}
    for op in reversed(ops):
        for before, step in edges[op].items():
            most[before] = min(most[before], most[op] - step)
    found: dict[Op, int] = {}
    current = 0
    for op in ops:
        found[op] = max(
            [least[op], min(current, most[op]), *(found[b] + step for b, step in edges[op].items())]
        )
        current = max(current, found[op])
    return sorted(ops, key=found.__getitem__)


def _eager(given: Constraints, entering: set[Op], sets_last: bool) -> list[Op]:
    """Each op goes as soon as it can. A flag that goes to another pipe and back may stand in for a barrier.

    A set of the vector pipe waits until no op is ready, and with `sets_last` until no barrier would help.
    """
    places: dict[Op, int] = {}
    finished: dict[object, int] = defaultdict(lambda: -1)  # how many ops each pipe and flag knows to be over

    def is_ready(op: Op) -> bool:
        needed = (places[before] + 1 for before, step in given.edges[op].items() if step)
        return finished[Pipe.V] >= max(needed, default=0 if op in entering else -1)

    def emit(op: Op) -> None:
        places[op] = len(places)
        if (signal := given.signals.get(op)) and signal.sets:
            finished[signal.flag] = len(places) if signal.queue is Pipe.V else finished[signal.queue]
        elif signal:
            finished[signal.queue] = max(finished[signal.queue], finished[signal.flag])

    waiting = [op for op in given.ops if not makes_values(op)]
    sets = {op for op, signal in given.signals.items() if signal.sets and signal.queue is Pipe.V}
    while waiting:
        ready = [op for op in waiting if given.blockers[op] <= places.keys()]
        op = next((op for op in ready if op not in sets and is_ready(op)), None)
        if not op and not (sets_last and not sets.issuperset(ready)):
            op = next((op for op in ready if op in sets), None)
        if op:
            emit(op)
            waiting.remove(op)
        else:
            finished[Pipe.V] = len(places)
    return list(places)
