"""Doing a part of each trip during the trip before.

The part takes the test for the loop's end with it. So the new loop knows whether another trip follows before
it starts on one, and it makes no access that the old loop does not make.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterator

from hotloop.amd.schedule.graph import Graph, Node
from hotloop.amd.schedule.ordering import Awaits, Ordering, by_location
from hotloop.amd.schedule.trips import Unschedulable
from hotloop.base import flow


def rotate(graph: Graph, ordering: Ordering, wanted: Container[int | None]) -> None:
    """The nodes whose origins are `wanted` become early, with all that they need, and go after the others."""
    early = {*_closure(graph, ordering, wanted)}
    late = [node for node in graph.nodes if node not in early]
    if not late or graph.site.trip.is_divergent:
        raise Unschedulable("cannot start a trip early")
    graph.early = {value for value in graph.carried if value in early}
    handed = {graph.carried[start]: start for start in graph.carried if start in early}
    graph.nodes = [*late, *(node for node in graph.nodes if node in early)]
    for node in graph.nodes[len(late) :]:
        node.is_early = True
    ahead = graph.early | {value for node in graph.nodes[len(late) :] for value in node.results}

    def delayed(value: int) -> int:
        if value in ahead and value not in handed:
            handed[value] = start = graph.new_value(value in graph.scalars)
            graph.carried[start] = value
            graph.early.add(start)
        return handed[value] if value in ahead else value

    for start in [start for start in graph.carried if start not in graph.early]:
        graph.carried[start] = delayed(graph.carried[start])
    for node in late:
        node.operands = [each._replace(reads=tuple(map(delayed, each.reads))) for each in node.operands]
    graph.at_exit = {place: delayed(value) for place, value in graph.at_exit.items()}


def shifted(graph: Graph, awaits: Awaits) -> Awaits:
    """With the distances counted in trips of the new loop."""
    early = {item.origin for node in graph.nodes if node.is_early for item in node.items}
    return {
        later: {earlier: trips + (earlier in early) - (later in early) for earlier, trips in own.items()}
        for later, own in awaits.items()
    }


def _closure(graph: Graph, ordering: Ordering, wanted: Container[int | None]) -> list[Node | int]:
    """Nodes and values. What an early node takes from the trip before must come from an early node too."""
    site, partners = graph.site, ordering.by_memory(graph.nodes)
    roots = [node for node in graph.nodes if node.origin in wanted]
    needs: dict[Node | int, list[Node | int]] = defaultdict(
        list, {v: [last] for v, last in graph.carried.items()}
    )
    for place, nodes in by_location(graph.nodes).items():
        is_lasting = (site.live[site.trip.at] | site.live[site.trip.out]) >> place & 1
        for web in [nodes] if is_lasting else _webs(nodes, 1 << place):
            for node, other in zip(web, [*web[1:], web[0]], strict=True):
                needs[node].append(other)
        if site.trip.closing[-1].instruction.reads >> place & 1:
            roots.append(nodes[-1])
    for node in graph.nodes:
        needs[node] += [*node.inputs, *partners[node]]
        needs.update((value, [node]) for value in node.results)
    return flow.reachable(roots, lambda each: needs[each])


def _webs(nodes: list[Node], bit: int) -> Iterator[list[Node]]:
    """Each write of a location, with the nodes that read it."""
    starts = [index for index, node in enumerate(nodes) if not index or not node.reads & bit]
    return (nodes[start:stop] for start, stop in zip(starts, [*starts[1:], len(nodes)], strict=True))
