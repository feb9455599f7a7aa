"""Registers for the groups of a loop in its new order: when each is live, and where it may go."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from hotloop.amd.schedule.graph import AGPRS, EITHER, VGPRS, Graph, Node
from hotloop.amd.schedule.groups import Group, Grouping
from hotloop.amd.schedule.packing import GROUP, LIFE, NOWHERE, pack
from hotloop.amd.schedule.problem import flattened

_WIDE = 16
_Life = tuple[int, int, int]  # of a cell: its offset, and from when to when it is taken


class _Shape(NamedTuple):
    banks: str
    size: int
    divisor: int  # of the register at `offset`
    offset: int


def allocated(
    graph: Graph,
    grouping: Grouping,
    order: Sequence[Node],
    absent: Container[int],
    banks: Mapping[str, range],
) -> dict[int, int] | None:
    """The register of each value that is not `absent`. `banks` has those that may be used."""
    lives: dict[Group, list[_Life]] = defaultdict(list)
    for value, start, stop in _lives(graph, order):
        if value not in absent:
            group, offset = grouping.cell(value)
            lives[group].append((offset - min(group.cells), start, stop))

    def base(place: int, value: int) -> tuple[Group, int]:
        group, offset = grouping.cell(value)
        return group, place - offset + min(group.cells)

    @cache
    def bases(shape: _Shape) -> list[int]:
        return [*_bases(shape, banks, graph.site.fixed)]

    # What stays where it was needs no move on the way in and out. Lanes that have left a loop cannot move.
    ends = dict(base(*pair) for pair in graph.at_exit.items())
    pinned = ends if graph.site.trip.is_divergent else {}
    old = ends | dict(base(*pair) for pair in graph.at_entry.items()) | pinned
    homes = {group: old[group] for group in lives if group in old and old[group] in bases(_shape(group))}
    if any(group in lives and group not in homes for group in pinned):
        return None
    groups = sorted(lives, key=lambda group: (group not in homes, -len(group.cells)))
    table = np.zeros(len(groups), GROUP)
    table["home"] = [homes.get(group, NOWHERE) for group in groups]
    table["size"] = [len(group.cells) for group in groups]
    rows = [[(number, *life) for life in _merged(lives[group])] for number, group in enumerate(groups)]
    choices = [[homes[group]] if group in pinned else bases(_packed(_shape(group))) for group in groups]
    flat_lives = np.array(flattened(rows, table, "lives"), LIFE)
    if not (
        all(choices) and pack(table, flat_lives, np.array(flattened(choices, table, "choices"), np.int64))
    ):
        return None
    return {
        value: first + offset - min(group.cells)
        for group, first in zip(groups, table["base"].tolist(), strict=True)
        for value, offset in group.places.items()
    }


def _shape(group: Group) -> _Shape:
    first, (divisor, offset) = min(group.cells), group.alignment
    return _Shape(group.banks, max(group.cells) - first + 1, divisor, (offset - first) % divisor)


def _packed(shape: _Shape) -> _Shape:
    """Wide accumulators leave no odd gaps between them if each starts at a multiple of its size."""
    return shape._replace(divisor=_WIDE) if shape.size == _WIDE and not shape.offset else shape


def _lives(graph: Graph, order: Sequence[Node]) -> Iterator[tuple[int, int, int]]:
    """Each node has one time to read and one to write. The two stages of a rotated loop also run alone."""
    early, late = ([node for node in order if node.is_early is flag] for flag in (True, False))
    runs: list[tuple[Sequence[Node], Iterable[int], Iterable[int]]] = [(order, graph.starts, graph.lasting)]
    if early:
        handed = [graph.carried[start] if start in graph.early else start for start in graph.starts]
        runs += [(early, graph.at_entry.values(), handed), (late, graph.starts, graph.at_exit.values())]
    time = 0
    for nodes, starts, lasting in runs:
        lives = {value: [time, time + 1] for value in starts}
        for node in nodes:
            time += 2
            for value in node.inputs:
                lives[value][1] = time + 1
            lives.update((value, [time + node.overwrites_sources, time + 2]) for value in node.results)
        time += 3
        for value in lasting:
            lives[value][1] = time
        yield from ((value, start, stop) for value, (start, stop) in lives.items())


def _merged(lives: Iterable[_Life]) -> list[_Life]:
    found: list[_Life] = []
    for offset, start, stop in sorted(lives):
        if found and found[-1][0] == offset and found[-1][2] >= start:
            _, start, other = found.pop()
            stop = max(stop, other)
        found.append((offset, start, stop))
    return found


def _bases(shape: _Shape, banks: Mapping[str, range], fixed: int) -> Iterator[int]:
    """What may be in either bank leaves the low VGPRs to what may not."""
    names, size, divisor, offset = shape
    for name in (AGPRS, VGPRS) if names == EITHER else names:
        firsts = range(banks[name].start, banks[name].stop - size + 1)
        for first in reversed(firsts) if (names, name) == (EITHER, VGPRS) else firsts:
            if (first - firsts.start + offset) % divisor == 0 and not fixed >> first & (1 << size) - 1:
                yield first
