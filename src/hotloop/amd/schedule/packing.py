"""Placing groups of registers so that no two overlap.

Each group goes where it disturbs least, and evicts what it meets there. One that is evicted grows dearer to
evict again. Numba compiles this file.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from hotloop.amd.isa.registers import TOTAL
from hotloop.amd.schedule.groups import WIDEST
from hotloop.amd.timing.engine import compiled, integers
from hotloop.base.arrays import Array

GROUP = integers(
    "lives lives_end choices choices_end rivals rivals_end "  # the parts of the other arrays that are its own
    "home "  # where it would like to be
    "size base weight"
)
LIFE = integers("group offset start stop")
NOWHERE = -2 * WIDEST
_LOYALTY = 4  # how much dearer it is to evict a group from its home
_TURNS, _TURNS_HOME = 8, 60  # for each group; and for all, after one has gone home


class _Board(NamedTuple):
    groups: Array
    choices: Array
    rivals: Array  # rows of another group, and the distance from its base at which this one would meet it


def pack(groups: Array, lives: Array, choices: Array) -> bool:
    """Sets the base of each group, if it can. As many as it can manage are at home."""
    board = _Board(groups, choices, _rivals(groups, lives))
    areas = np.bincount(lives["group"], lives["stop"] - lives["start"])
    weights = 1 + 100 * areas // lives["stop"].max(initial=1)
    for is_loyal in (True, False):
        groups["base"], groups["weight"] = NOWHERE, weights
        queue = np.arange(len(groups)) if is_loyal else np.argsort(-weights, kind="stable")
        if _settle(board, queue, _TURNS * len(groups), is_loyal):
            groups["weight"] = weights
            _send_home(board)
            return True
    return False


@compiled
def _rivals(groups: Array, lives: Array) -> Array:
    found, count = np.empty((len(lives), 2), np.int32), 0
    seen = np.full((len(groups), 2 * WIDEST), -1, np.int32)
    for number, group in enumerate(groups):
        group.rivals = count
        for own in lives[group.lives : group.lives_end]:
            if count + len(lives) > len(found):
                found = np.concatenate((found, found))
            for other in lives:
                distance = other.offset - own.offset
                if (
                    other.start < own.stop
                    and own.start < other.stop
                    and seen[other.group, distance] != number
                ):
                    seen[other.group, distance] = number
                    found[count, 0], found[count, 1] = other.group, distance
                    count += other.group != number
        group.rivals_end = count
    return found


@compiled
def _settle(board: _Board, homeless: Array, turns: int, is_loyal: bool) -> bool:
    groups, rivals, queue = board.groups, board.rivals, list(homeless)
    costs, prices = np.zeros(TOTAL - 2 * NOWHERE, np.int64), np.zeros(len(groups), np.int64)
    for number, group in enumerate(groups):
        prices[number] = group.weight * (_LOYALTY if is_loyal and group.base == group.home else 1)
    for turn in range(turns):
        if turn == len(queue):
            return True
        group = groups[queue[turn]]
        costs[:] = 0
        for row in range(group.rivals, group.rivals_end):
            costs[groups[rivals[row, 0]]["base"] + rivals[row, 1]] += prices[rivals[row, 0]]
        best = group.home if is_loyal and group.home != NOWHERE else board.choices[group.choices]
        for base in board.choices[group.choices : group.choices_end]:
            if costs[base] < costs[best]:
                best = base
        if costs[best]:
            queue.extend(_evicted(board, queue[turn], best))
        group.base, group.weight = best, group.weight + 10 * (turn >= len(homeless))
        prices[queue[turn]] = group.weight * (_LOYALTY if is_loyal and best == group.home else 1)
    return turns >= len(queue)


@compiled
def _evicted(board: _Board, number: int, base: int) -> Array:
    group, found = board.groups[number], []
    for row in range(group.rivals, group.rivals_end):
        if board.groups[board.rivals[row, 0]]["base"] + board.rivals[row, 1] == base:
            board.groups[board.rivals[row, 0]]["base"] = NOWHERE
            found.append(np.int64(board.rivals[row, 0]))
    return np.array(found)


@compiled
def _send_home(board: _Board) -> None:
    """One at a time, if what it evicts finds room and no more is then away from home."""
    groups = board.groups
    for number, group in enumerate(groups):
        if group.home not in (NOWHERE, group.base):
            before, away = groups.copy(), _away(groups)
            evicted = _evicted(board, number, group.home)
            group.base, group.weight = group.home, 100 * group.weight
            if not _settle(board, evicted, _TURNS_HOME, True) or _away(groups) >= away:
                groups["base"][:] = before["base"]
            groups["weight"][:] = before["weight"]


@compiled
def _away(groups: Array) -> int:
    return int((groups["size"] * (groups["base"] != groups["home"]) * (groups["home"] != NOWHERE)).sum())
