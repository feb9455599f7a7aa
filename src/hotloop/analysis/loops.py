"""The loop nest of a control-flow graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import rustworkx


@dataclass(frozen=True, slots=True)
class Loop:
    header: int
    blocks: frozenset[int]  # with those of the loops inside it
    depth: int  # 1 for an outermost loop


def find_loops(successors: Mapping[int, Sequence[int]], entry: int) -> list[Loop]:
    """Every loop that `entry` reaches, each one before the loops inside it.

    A loop is a strongly connected component, and its inner loops are the components that remain without
    its header. For reducible graphs these are the natural loops; unlike a search for back edges, this also
    finds the cycles with two entries that branch folding can leave.
    """
    graph: rustworkx.PyDiGraph[int, None] = rustworkx.PyDiGraph()
    node = {block: graph.add_node(block) for block in successors}
    graph.add_edges_from_no_data([(node[a], node[b]) for a, targets in successors.items() for b in targets])
    reachable = rustworkx.descendants(graph, node[entry]) | {node[entry]}
    graph.remove_nodes_from([index for index in node.values() if index not in reachable])

    def components(blocks: frozenset[int], depth: int) -> list[Loop]:
        region = graph.subgraph([node[block] for block in blocks])
        loops = []
        for component in rustworkx.strongly_connected_components(region):
            if len(component) > 1 or region.has_edge(component[0], component[0]):
                members = frozenset(region[index] for index in component)
                entries = [
                    block
                    for block in members
                    if block == entry or not members.issuperset(graph.predecessors(node[block]))
                ]
                loops.append(Loop(min(entries), members, depth))
        return sorted(loops, key=lambda loop: loop.header, reverse=True)

    nest = []
    pending = components(frozenset(graph.nodes()), 1)
    while pending:
        loop = pending.pop()
        nest.append(loop)
        pending += components(loop.blocks - {loop.header}, loop.depth + 1)
    return nest


def innermost(loops: Sequence[Loop]) -> dict[int, Loop]:
    """The innermost loop of each block that is in one."""
    return {block: loop for loop in loops for block in loop.blocks}
