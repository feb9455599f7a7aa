"""The search for an order: simulated annealing, scored by a quick model in which one wave stands for all.

A move takes some nodes up or down, with all that they depend on or that depends on them. Needing more
registers than there are costs more for as long as it lasts. Numba compiles this file.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from hotloop.amd.timing.engine import Kind, Record, compiled, integers
from hotloop.amd.timing.facts import SLOT
from hotloop.base.arrays import Array

# A pressure is one integer with this many bits each for VGPRs that no AGPR can stand in for, for all vector
# registers, and for SGPRs.
FIELD, CLASSES = 20, 3
VM, LGKM = 1, 2

NODE = integers(
    "kind issue port busy latency fetch "  # as in the engine, but for all the waves that share each unit
    "counter "  # VM, LGKM or 0
    "edges edges_end followers followers_end uses uses_end "  # the parts of the other arrays that are its own
    "takes "  # the pressure of its results
    "clobbers "  # 1 if it takes those registers before it frees any
    "at state done number "  # when it issues and ends, the wait states so far, and its place in its counter
    "place mark"
)
EDGE = integers("source states cycles is_result")  # `is_result` waits for the source to end
LIFE = integers("pressure users users_end")  # some registers that the same nodes read
# The columns of a state. Each counter has a count of what it has issued, and one of what has been waited for.
_TIME, _STATES, _MATRIX, _VECTOR, _LDS, _PORT, _MEMORY_PORT, _ADDRESSER, _FETCHED, _FIRST_WAIT = range(10)
_DONE, _COUNT, _WAITED, _LDS_ENDS, _STARTS, _COLUMNS = 9, 11, 13, 16, 20, 23
_STRIDE = 16  # the state is saved at every place that this divides
_LOOK_AHEAD = 16  # nodes after a move, by which it has had its effect unless an access moved
_NEVER = 1 << 40
# An order's excess is the sum, over its places, of the registers that it has too many. A unit of that has a
# price in cycles, which rises by a factor of e to the `_HASTE` in a whole search if the excess stays.
_EXCESS, _FIRST_PRICE, _HASTE = 2, 0.03, 16  # the first is what it counts for in choosing the best order
_COLD = 0.35


class Problem(NamedTuple):
    nodes: Array
    edges: Array
    followers: Array
    uses: Array  # of lives
    lives: Array
    users: Array
    carried: Array  # rows of an access, and a node of the next trip that waits for it
    pressure: int  # at the start of a trip
    limit: int
    transit: int  # to LDS and back
    burst: int
    branch: int  # the cycles that it takes to go round


@compiled
def anneal(
    problem: Problem, order: Array, moves: int, heat: float, seed: int, is_timed: bool
) -> tuple[int, Array]:
    """Improves `order`. It gives its cycles, and how far it is over the limit in each class of register."""
    np.random.seed(seed)
    nodes, count = problem.nodes, len(order)
    pressures, new_pressures = np.zeros((count + 1, 2), np.int64), np.zeros((count + 1, 2), np.int64)
    states, new_states = np.zeros((2, count // _STRIDE + 2, _COLUMNS), np.int64)
    old, best, saved = order.copy(), order.copy(), np.zeros((count, 4), np.int64)
    nodes["mark"][:], pressures[0], states[0, _FIRST_WAIT] = -1, problem.pressure, _NEVER
    cycles, excess = _measured(problem, order, pressures, states, saved)
    least, temperature, price = cycles + _EXCESS * excess, heat, _FIRST_PRICE if is_timed else 1.0
    factor = math.exp(_HASTE * count / moves)
    for move in range(moves):
        if move % count == 0:
            temperature = heat * (_COLD / heat) ** (move / moves)
            if is_timed:
                price = min(price * factor, 1e3) if excess else max(price / factor, 1e-3)
        if not is_timed and not excess:
            break
        low, high = _move(problem, order, old, move)
        if low == high:
            continue
        _press(problem, order, low, high, pressures[low, 0], new_pressures)
        more = _excess(new_pressures, low, high, problem.limit) - _excess(pressures, low, high, problem.limit)
        allowed = -temperature * math.log(np.random.random() + 1e-12) - price * more
        start = stop = low // _STRIDE * _STRIDE
        new_cycles = cycles
        if is_timed:
            new_states[start // _STRIDE] = states[start // _STRIDE]
            stop, new_cycles = _retimed(
                problem, order, low, high, states, new_states, saved, cycles, allowed, move
            )
        if new_cycles - cycles <= allowed:
            cycles, excess = new_cycles, excess + more
            old[low:high], pressures[low + 1 : high + 1] = order[low:high], new_pressures[low + 1 : high + 1]
            for row in range(start // _STRIDE + 1, -(-stop // _STRIDE) + 1):
                states[row] = new_states[row]
            if cycles + _EXCESS * excess < least:
                least, best[:] = cycles + _EXCESS * excess, order
            continue
        for place in range(start, stop):
            node = nodes[order[place]]
            node.at, node.state, node.done, node.number = (
                saved[place, 0],
                saved[place, 1],
                saved[place, 2],
                saved[place, 3],
            )
        for place in range(low, high):
            order[place] = old[place]
            nodes[old[place]]["place"] = place
    order[:] = best
    cycles, _ = _measured(problem, order, pressures, states, saved)
    over = [_part(pressures[:, 1], n).max() - _part(problem.limit, n) for n in range(CLASSES)]
    return cycles, np.array(over)


@compiled
def _measured(
    problem: Problem, order: Array, pressures: Array, states: Array, saved: Array
) -> tuple[int, int]:
    for place in range(len(order)):
        problem.nodes[order[place]]["place"] = place
    _press(problem, order, 0, len(order), problem.pressure, pressures)
    for start in range(0, len(order), _STRIDE):
        _stride(problem, order, start, states, saved)
    return _closed(problem, states[-(-len(order) // _STRIDE)]), _excess(
        pressures, 0, len(order), problem.limit
    )


@compiled
def _move(problem: Problem, order: Array, old: Array, stamp: int) -> tuple[int, int]:
    """Changes `order`, which was as `old`. It marks what moves, and gives the places that changed."""
    nodes, count = problem.nodes, len(order)
    chosen, step = np.random.randint(count), 1 if np.random.random() < 0.5 else -1
    distance = int(math.exp(np.random.random() * math.log(count if np.random.random() < 0.3 else 40)))
    end = min(max(chosen + step * distance, 0), count - 1)
    kind, run = nodes[old[chosen]]["kind"], 1 if np.random.random() < 0.6 else 2 + np.random.randint(15)
    staying = chosen
    for place in range(chosen, end + step, step):
        node = nodes[old[place]]
        is_taken = run > 0 and node.kind == kind
        run -= is_taken
        if not (is_taken or node.mark == stamp):
            order[staying] = old[place]
            staying += step
            continue
        node.mark = stamp
        if step > 0:
            for index in range(node.followers, node.followers_end):
                nodes[problem.followers[index]]["mark"] = stamp
        else:
            for index in range(node.edges, node.edges_end):
                nodes[problem.edges[index]["source"]]["mark"] = stamp
    if staying == chosen:
        return 0, 0
    for place in range(chosen, end + step, step):
        if nodes[old[place]]["mark"] == stamp:
            order[staying] = old[place]
            staying += step
    low, high = min(chosen, end), max(chosen, end) + 1
    for place in range(low, high):
        nodes[order[place]]["place"] = place
    return low, high


@compiled
def _press(problem: Problem, order: Array, low: int, high: int, live: int, pressures: Array) -> None:
    """Row n + 1 has the pressure after place n, and then that during it."""
    for place in range(low, high):
        node, freed = problem.nodes[order[place]], 0
        for use in range(node.uses, node.uses_end):
            life = problem.lives[problem.uses[use]]
            for user in range(life.users, life.users_end):
                if problem.nodes[problem.users[user]]["place"] > place:
                    break
            else:
                freed += life.pressure
        live += node.takes - freed
        pressures[place + 1, 0], pressures[place + 1, 1] = live, live + node.clobbers * freed


@compiled
def _part(pressure: Record, number: int) -> Record:
    return pressure >> FIELD * number & (1 << FIELD) - 1


@compiled
def _excess(pressures: Array, low: int, high: int, limit: int) -> int:
    total = 0
    for row in range(low + 1, high + 1):
        for number in range(CLASSES):
            total += max(_part(pressures[row, 1], number) - _part(limit, number), 0)
    return total


@compiled
def _retimed(
    problem: Problem,
    order: Array,
    low: int,
    high: int,
    before: Array,
    states: Array,
    saved: Array,
    cycles: int,
    allowed: float,
    stamp: int,
) -> tuple[int, int]:
    """Where it stopped, and the new cycles. It stops once the move has clearly failed, or has no effect."""
    nodes, count = problem.nodes, len(order)
    moved, changed = np.zeros((2, 3), np.int64)  # by counter, the last access of each sort
    for start in range(low // _STRIDE * _STRIDE, count, _STRIDE):
        _stride(problem, order, start, states, saved)
        stop, row = min(start + _STRIDE, count), start // _STRIDE + 1
        for place in range(start, stop):
            node = nodes[order[place]]
            if node.counter and (node.done != saved[place, 2] or node.number != saved[place, 3]):
                changed[node.counter] = max(changed[node.counter], node.number, saved[place, 3])
                moved[node.counter] = node.number if node.mark == stamp else moved[node.counter]
        waited = states[row, _WAITED : _WAITED + 3]
        if high + _LOOK_AHEAD <= stop < count and moved[VM] <= waited[VM] and moved[LGKM] <= waited[LGKM]:
            if states[row, _TIME] - before[row, _TIME] > max(allowed, 0):
                return stop, _NEVER
            if (
                changed[VM] <= waited[VM]
                and changed[LGKM] <= waited[LGKM]
                and _is_alike(states[row], before[row])
            ):
                return stop, _closed(problem, before[-(-count // _STRIDE)])
    return count, _closed(problem, states[-(-count // _STRIDE)])


@compiled
def _is_alike(new: Array, old: Array) -> bool:
    """Times that are past have no effect."""
    for column in range(_COLUMNS):
        is_time = (_MATRIX <= column <= _COUNT and column != _FIRST_WAIT) or column >= _LDS_ENDS
        if new[column] != old[column] and not (is_time and max(new[column], old[column]) <= new[_TIME]):
            return False
    return True


@compiled
def _closed(problem: Problem, state: Array) -> int:
    """The next trip starts when the units have caught up, and may wait for this one's accesses."""
    time = max(
        state[_TIME] + problem.branch,
        state[_MATRIX],
        state[_LDS],
        state[_FETCHED],
        state[_DONE + VM] - state[_FIRST_WAIT],
    )
    for row in range(len(problem.carried)):
        time = max(
            time,
            problem.nodes[problem.carried[row, 0]]["done"] - problem.nodes[problem.carried[row, 1]]["at"],
        )
    return int(time)


@compiled
def _stride(problem: Problem, order: Array, start: int, states: Array, saved: Array) -> None:
    """Issues the nodes from one saved state to the next. What it overwrites in them goes to `saved`."""
    nodes, edges, state = problem.nodes, problem.edges, states[start // _STRIDE + 1]
    for column in range(_COLUMNS):
        state[column] = states[start // _STRIDE, column]
    for place in range(start, min(start + _STRIDE, len(order))):
        node = nodes[order[place]]
        saved[place, 0], saved[place, 1], saved[place, 2], saved[place, 3] = (
            node.at,
            node.state,
            node.done,
            node.number,
        )
        time, ready, needed, waits = state[_TIME], 0, 0, 0
        for index in range(node.edges, node.edges_end):
            edge = edges[index]
            source = nodes[edge.source]
            if not edge.is_result:
                if edge.states or edge.cycles:
                    ready, needed = (
                        max(ready, source.at + edge.cycles),
                        max(needed, source.state + edge.states + 1),
                    )
            elif source.number > state[_WAITED + source.counter]:
                state[_WAITED + source.counter], time, waits = source.number, max(time, source.done), 1
                if source.counter == VM:
                    state[_FIRST_WAIT] = min(state[_FIRST_WAIT], time)
        padding = max(needed - state[_STATES], waits)
        time, node.state = max(time + SLOT * padding, ready), state[_STATES] + padding
        if node.kind == Kind.MATRIX:
            time = max(time, state[_MATRIX], state[_VECTOR])
            state[_MATRIX], state[_VECTOR] = time + node.busy, time + node.port
        elif node.kind == Kind.VECTOR or node.kind == Kind.PACKED:
            time = max(time, state[_VECTOR], state[_MATRIX] if node.kind == Kind.PACKED else 0)
            state[_VECTOR] = time + node.busy
        elif node.kind == Kind.LDS:
            turn = _LDS_ENDS + state[_COUNT + LGKM] % 4
            time = max(time, state[_VECTOR], state[_PORT], state[turn])
            state[_PORT] = time + node.port
            state[_LDS] = state[turn] = (
                max(time + node.issue - SLOT + problem.transit, state[_LDS]) + node.busy
            )
            node.done = state[_LDS] + problem.transit
        elif node.kind == Kind.MEMORY:
            turn = _STARTS + state[_COUNT + VM] % 3
            time = max(time, state[_VECTOR], state[turn], state[_MEMORY_PORT])
            state[_MEMORY_PORT] = time + node.port
            fetched = max(state[_FETCHED], time, state[_ADDRESSER])
            state[turn] = max(time, state[_ADDRESSER], fetched - problem.burst)
            state[_FETCHED], state[_ADDRESSER] = fetched + node.fetch, state[turn] + node.busy
            node.done = max(state[_FETCHED], state[_ADDRESSER]) + node.latency
        else:
            node.done = time + node.latency
        if node.counter:
            node.done = state[_DONE + node.counter] = max(node.done, state[_DONE + node.counter])
            node.number = state[_COUNT + node.counter] = state[_COUNT + node.counter] + 1
        node.at, state[_TIME], state[_STATES] = time, time + node.issue, node.state + 1
