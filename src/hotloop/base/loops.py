"""The loop nest of a control-flow graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import rustworkx

from hotloop.base.flow import reachable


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
    blocks = reachable([entry], successors.__getitem__)
    whole, node = _graph(blocks, successors)

    def is_entry(block: int, members: frozenset[int]) -> bool:
        return block == entry or not members.issuperset(whole.predecessors(node[block]))

    def components(blocks: frozenset[int], depth: int) -> list[Loop]:
        region, _ = _graph(blocks, successors)
        loops = []
        for component in rustworkx.strongly_connected_components(region):
            if len(component) > 1 or region.has_edge(component[0], component[0]):
                members = frozenset(region[index] for index in component)
                loops.append(
                    Loop(min(block for block in members if is_entry(block, members)), members, depth)
                )
        return sorted(loops, key=lambda loop: loop.header, reverse=True)

    nest = []
    pending = components(frozenset(blocks), 1)
    while pending:
        loop = pending.pop()
        nest.append(loop)
        pending += components(loop.blocks - {loop.header}, loop.depth + 1)
    return nest


def _graph(
    blocks: Iterable[int], successors: Mapping[int, Sequence[int]]
) -> tuple[rustworkx.PyDiGraph[int, None], dict[int, int]]:
    """The graph on some blocks, and each one's node. `subgraph` would walk the whole graph each time."""
    graph: rustworkx.PyDiGraph[int, None] = rustworkx.PyDiGraph()
    node = {block: graph.add_node(block) for block in blocks}
    graph.add_edges_from_no_data([(node[a], node[b]) for a in node for b in successors[a] if b in node])
    return graph, node


def innermost(loops: Sequence[Loop]) -> dict[int, Loop]:
    """The innermost loop of each block that is in one."""
    return {block: loop for loop in loops for block in loop.blocks}


def split_by_loops(blocks: Sequence[tuple[str, Sequence[int]]]) -> tuple[str, str]:
    """The text outside loops and that inside them. Each block is its text and its successors' places."""
    loops = find_loops(dict(enumerate(successors for _, successors in blocks)), 0) if blocks else []
    looped = innermost(loops)
    outside, inside = (
        "".join(b[0] for i, b in enumerate(blocks) if (i in looped) == want) for want in (False, True)
    )
    return outside, inside
