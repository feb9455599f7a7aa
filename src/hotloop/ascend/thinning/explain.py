"""Why each barrier was kept or dropped, and how many its dependences call for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from hotloop.ascend import pto_fields as fields
from hotloop.ascend.hardware import Pipe
from hotloop.ascend.model import effects
from hotloop.ascend.proof.hazards import Kind, Rule
from hotloop.ascend.pto import Op
from hotloop.ascend.result import Decision, Fate
from hotloop.ascend.thinning import schedule
from hotloop.ascend.thinning.judge import Pair
from hotloop.ascend.thinning.optimiser import Optimiser
from hotloop.ascend.thinning.runs import Run, is_vector_barrier

_DROPPED = {
    Fate.REDUNDANT: "no hazard depends on it alone",
    Fate.MERGED: "another barrier has moved, and does its work too",
    Fate.REORDERED: "independent ops now share the barriers that remain",
    Fate.REPEAT: "fewer pairs need a barrier, as long reads of exactly what was written need none",
    Fate.RELOCATED: "tiles that only shared an address have moved apart",
}


def decisions(done: Optimiser) -> tuple[list[Decision], int]:
    """With the lower bound."""
    function = done.judge.function
    name = fields.symbol(function)
    found = dict(_dropped(done, name))
    bound = 0
    for run in done.runs:
        pairs = done.bare(run, run.ops)
        # In any order, each link needs a barrier of its own unless flags come between.
        bound += schedule.longest_chain(run.ops, ((pair, True) for pair in pairs if run.holds(pair)))
        for _, op in run.barriers:
            gaps = (without := run.without(op)).gaps
            own = [pair for pair in pairs if run.holds(pair) and not run.need(pair).is_met(gaps)]
            reason, words = _kept(own if Fate.NEEDED in map(_reason, own) else done.new_pairs(run, without))
            moved = _moved_before(run, op)
            found[op] = Decision(
                function=name,
                line=op.line,
                kept=True,
                reason=reason,
                explanation=words,
                moved_before_line=moved,
            )
    for op in (op for op in function.walk() if is_vector_barrier(op) and op not in found):
        reason, words = Fate.UNKNOWN, "hotloop does not see its region run"
        if pair := done.pinned.get(op):
            reason = Fate.UNKNOWN if _reason(pair) is Fate.NEEDED else _reason(pair)
            words = f"lines {pair.a.op.line} and {pair.b.op.line} may be ordered by it on some paths only"
        found[op] = Decision(function=name, line=op.line, kept=True, reason=reason, explanation=words)
    return sorted(found.values(), key=lambda decision: decision.line), bound


def _moved_before(run: Run, barrier: Op) -> int | None:
    """The line of the op that it now stands before, if that is another."""
    listed = run.listed
    if barrier is listed[-1]:
        last = max(op.line for op in listed)
        line = next(
            (op.line for op in run.region.ops if op.line > last and not is_vector_barrier(op)), last + 1
        )
        return line if last > barrier.line else None
    following = listed[listed.index(barrier) + 1]
    was = min((op.line for op in run.ops if op.line > barrier.line), default=None)
    return None if following.line == was else following.line


def _dropped(done: Optimiser, name: str) -> Iterator[tuple[Op, Decision]]:
    uses_repeats = done.repeats and bool(done.judge.new_pairs(done.order()))
    for op, fate in done.dropped.items():
        words = _DROPPED[fate]
        if fate is Fate.REDUNDANT and (pair := _ordered_by_flags(done, op)):
            fate, words = (
                Fate.FLAGS,
                f"flags to another pipe and back order lines {pair.a.op.line} and {pair.b.op.line}",
            )
        assumes = (str(Rule.REPEAT),) * (uses_repeats and fate in (Fate.REPEAT, Fate.RELOCATED))
        yield (
            op,
            Decision(
                function=name, line=op.line, kept=False, reason=fate, explanation=words, assumes=assumes
            ),
        )


def _ordered_by_flags(done: Optimiser, barrier: Op) -> Pair | None:
    """A pair that it would be needed for, if the vector pipe set no flags."""

    def pairs(kept: Op | None) -> list[Pair]:
        def stays(op: Op) -> bool:
            is_own_flag = op.name in effects.FLAGS and effects.flag_pipes(op)[0] is Pipe.V
            return op is kept or not (is_own_flag or done.dropped.get(op) is Fate.REDUNDANT)

        return done.judge.new_pairs({region: list(filter(stays, region.ops)) for region in done.order()})

    with_it = set(pairs(barrier))
    return next((pair for pair in pairs(None) if pair.is_vector and pair not in with_it), None)


def _reason(pair: Pair) -> Fate:
    if not pair.hazard:
        return Fate.UNKNOWN if pair.a.doubt or pair.b.doubt else Fate.FENCE
    return Fate.NEEDED if pair.hazard.certain and pair.hazard.kind is not Kind.HIDDEN else Fate.UNKNOWN


def _kept(pairs: Sequence[Pair]) -> tuple[Fate, str]:
    if not pairs:
        return Fate.UNKNOWN, "it became needless too late to be dropped"
    pair = min(pairs, key=lambda pair: (list(Fate).index(_reason(pair)), pair.follows_repeats))
    a, b, _, hazard = pair
    lines = f"lines {a.op.line} and {b.op.line}" + " of a later trip" * bool(pair.carrier)
    if not hazard:
        fence = a if a.doubt or (a.is_vector_fence and not b.doubt) else b
        kind = "is not understood" if fence.doubt else f"is a {fence.risk} op"
        return _reason(pair), f"it separates {lines}, and {fence.op.name} {kind}"
    if hazard.kind is Kind.HIDDEN:
        return _reason(pair), f"{lines} share the library's hidden scratch"
    return _reason(
        pair
    ), f"{'' if hazard.certain else 'possible '}{hazard.kind} between {lines}, on {hazard.bytes}"
