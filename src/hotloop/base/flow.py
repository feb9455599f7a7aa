"""The one data-flow solver, for blocks, functions, and anything else that forms a graph."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from heapq import heappop, heappush
from itertools import count
from typing import TypeVar

Node = TypeVar("Node")
Fact = TypeVar("Fact")


def solve(
    start: Mapping[Node, Fact],
    flow: Callable[[Node, Fact], Iterable[tuple[Node, Fact]]],
    join: Callable[[Fact, Fact], Fact],
    rank: Callable[[Node], int] = lambda node: 0,
) -> dict[Node, Fact]:
    """The fact at each node that one reaches, with the nodes in breadth-first order.

    `flow` gives what a node passes on to others, so it also sets the direction. `join` merges a node's fact
    with one that arrives, and must stop changing it after finitely many steps. Of the nodes that are due, one
    of the lowest `rank` goes first.
    """
    facts, queued, turns = dict(start), set(start), count()
    pending = sorted((rank(node), next(turns), node) for node in start)
    while pending:
        queued.remove(node := heappop(pending)[-1])
        for other, fact in flow(node, facts[node]):
            if other in facts and (fact := join(facts[other], fact)) == facts[other]:
                continue
            facts[other] = fact
            if other not in queued:
                queued.add(other)
                heappush(pending, (rank(other), next(turns), other))
    return facts


def paths(
    roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]]
) -> dict[Node, tuple[Node, ...]]:
    """A shortest path from the roots to each node that they reach, the nearest first."""
    return solve(
        {root: (root,) for root in roots},
        lambda node, path: ((other, (*path, other)) for other in successors(node)),
        lambda first, _: first,
    )


def reachable(roots: Iterable[Node], successors: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """The roots and all that they reach, the nearest first."""
    return list(
        solve(dict.fromkeys(roots), lambda node, _: ((n, None) for n in successors(node)), lambda *_: None)
    )


def reverse_postorder(root: Node, successors: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Each node comes before its successors, but for the edges that close a cycle."""
    order, seen, stack = [], {root}, [(root, iter(successors(root)))]
    while stack:
        for other in stack[-1][1]:
            if other not in seen:
                seen.add(other)
                stack.append((other, iter(successors(other))))
                break
        else:
            order.append(stack.pop()[0])
    return order[::-1]
