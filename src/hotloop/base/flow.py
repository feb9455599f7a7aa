"""The one data-flow solver, for blocks, functions, and anything else that forms a graph."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

Node = TypeVar("Node")
Fact = TypeVar("Fact")


def solve(
    start: Mapping[Node, Fact],
    flow: Callable[[Node, Fact], Iterable[tuple[Node, Fact]]],
    join: Callable[[Fact, Fact], Fact],
) -> dict[Node, Fact]:
    """The fact at each node that one reaches, with the nodes in breadth-first order.

    `flow` gives what a node passes on to others, so it also sets the direction. `join` merges a node's fact
    with one that arrives, and must stop changing it after finitely many steps.
    """
    facts, pending, queued = dict(start), deque(start), set(start)
    while pending:
        queued.remove(node := pending.popleft())
        for other, fact in flow(node, facts[node]):
            if other in facts and (fact := join(facts[other], fact)) == facts[other]:
                continue
            facts[other] = fact
            if other not in queued:
                queued.add(other)
                pending.append(other)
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
