"""Choosing webs to move to vector memory that the function never uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from hotloop.ascend import hardware
from hotloop.ascend.model.buffers import Tile
from hotloop.ascend.model.events import Access, Mode
from hotloop.ascend.model.memory import overlap
from hotloop.ascend.pto import Op
from hotloop.ascend.thinning import schedule, webs
from hotloop.ascend.thinning.judge import Judge, Pair
from hotloop.ascend.thinning.runs import Run
from hotloop.ascend.thinning.webs import Web

_ALIGNMENT = 512  # a tile keeps its address modulo this


def proposals(judge: Judge, runs: Iterable[Run]) -> Iterator[list[Web]]:
    """For each run, few webs whose move shortens its longest chain of dependences."""
    if len(judge.kernels) > 1:
        return
    web_of = {op: web for web in webs.movable(judge.kernels[0]) for op in web.addresses}
    for run in runs if web_of else ():
        links = [(pair, _meetings(pair, web_of)) for pair, _ in judge.dependences(run.ops)]
        found = (
            web for _, meetings in links for two in meetings if two[0] is not two[1] for web in two if web
        )
        moved = sorted(
            dict.fromkeys(found), key=lambda web: (web.start - web.end, next(iter(web.addresses)).line)
        )
        least = _depth(run.ops, links, moved)
        if least < _depth(run.ops, links, []):
            for web in list(moved):
                if _depth(run.ops, links, rest := [other for other in moved if other is not web]) == least:
                    moved = rest
            yield moved


def placed(judges: Iterable[Judge], moved: Iterable[Web]) -> dict[Op, int] | None:
    """New addresses, clear of all that is in use for any of the judges. None if there is no room."""
    taken = [span for judge in judges for span in judge.kernels[0].reserved]
    taken.append((hardware.HIDDEN_SCRATCH.start, float("inf")))
    addresses: dict[Op, int] = {}
    for web in sorted(moved, key=lambda web: web.start - web.end):
        size, start = web.end - web.start, web.start % _ALIGNMENT
        for low, high in sorted(taken):
            if start + size > low and start < high:
                if high > hardware.HIDDEN_SCRATCH.start:
                    return None
                start = int(high) + (web.start - int(high)) % _ALIGNMENT
        taken.append((start, start + size))
        addresses |= {op: address - web.start + start for op, address in web.addresses.items()}
    return addresses


_Meeting = tuple[Web | None, Web | None]


def _meetings(pair: Pair, web_of: Mapping[Op, Web]) -> list[_Meeting]:
    def web(access: Access) -> Web | None:
        tile = access.value
        return web_of.get(tile.origin) if isinstance(tile, Tile) and tile.origin else None

    return [
        (web(first), web(second))
        for first in pair.a.accesses
        for second in pair.b.accesses
        if not first.mode is second.mode is Mode.READ
        and any(overlap(x.footprint, y.footprint, 0) for x in first.buffers for y in second.buffers)
    ]


def _depth(ops: Sequence[Op], links: Sequence[tuple[Pair, list[_Meeting]]], moved: Sequence[Web]) -> int:
    gone = set(moved)
    left = (pair for pair, meetings in links if any(a is b or gone.isdisjoint((a, b)) for a, b in meetings))
    return schedule.longest_chain(ops, ((pair, pair.is_vector and not pair.follows_repeats) for pair in left))
