"""A loop's graph as the arrays that the search works on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from hotloop.amd.isa import hazards
from hotloop.amd.isa.opcodes import VECTOR_MEMORY, Counter, Trait, Unit
from hotloop.amd.isa.registers import SCALAR
from hotloop.amd.schedule.annealing import EDGE, FIELD, LGKM, LIFE, NODE, VM, Problem
from hotloop.amd.schedule.graph import SGPRS, VGPRS, Graph, Node
from hotloop.amd.schedule.groups import Grouping
from hotloop.amd.schedule.ordering import Awaits
from hotloop.amd.timing.engine import OP, Kind
from hotloop.amd.timing.facts import SIMDS, SLOT, Facts
from hotloop.base.arrays import Array

_COUNTERS = {Counter.VM: VM, Counter.LGKM: LGKM}
_SKEW = SLOT * SIMDS  # between the first and the last wave to reach a barrier, since they share the ports
_TELLING = (Kind.MEMORY, Kind.LDS, Kind.MATRIX, Kind.VECTOR)  # the first that a region has stands for it


class Edge(NamedTuple):
    states: int = 0
    cycles: int = 0
    is_result: bool = False


class Pressure(NamedTuple):
    vgprs: int = 0  # that no AGPR can stand in for
    vectors: int = 0
    sgprs: int = 0

    @property
    def packed(self) -> int:
        return sum(max(count, 0) << FIELD * number for number, count in enumerate(self))


class Hardware(NamedTuple):
    cpu: str
    facts: Facts
    waves: int  # that share a SIMD


def problem(
    graph: Graph,
    grouping: Grouping,
    awaits: Awaits,
    ops: Sequence[Array],
    hardware: Hardware,
    absent: Container[int],
) -> Problem:
    """`ops` has the engine's ops for each node. The values that are `absent` take no register."""
    numbers = {node: number for number, node in enumerate(graph.nodes)}
    makers = {value: node for node in graph.nodes for value in node.results}
    holders = {item.origin: node for node in graph.nodes for item in node.items}
    nodes, edges, earlier = _costs(graph.nodes, ops, hardware.waves), [], []
    for node in graph.nodes:
        own = _edges(node, makers, hardware)
        last_trip = {makers[graph.carried[value]] for value in node.inputs if value in graph.carried}
        for origin, trips in (
            pair for item in node.items for pair in awaits.get(item.origin or -1, {}).items()
        ):
            if trips == 1:
                last_trip.add(holders[origin])
            elif not trips and holders[origin] is not node:
                own[holders[origin]] = Edge(is_result=True)
        edges.append({numbers[source]: edge for source, edge in own.items()})
        earlier.append([numbers[source] for source in last_trip if _counter(source)])
    carried = _thin(edges, earlier)
    lives, at_start = _lives(graph, grouping, absent, nodes)
    flat_lives = np.zeros(len(lives), LIFE)
    flat_lives["pressure"] = [*lives.values()]
    rows = [sorted((source, *edge) for source, edge in own.items()) for own in edges]
    facts = hardware.facts
    return Problem(
        nodes=nodes,
        edges=np.array(flattened(rows, nodes, "edges"), EDGE),
        followers=np.array(flattened(_inverse(edges, len(nodes)), nodes, "followers"), np.int64),
        uses=np.array(flattened(_inverse([*lives], len(nodes)), nodes, "uses"), np.int64),
        lives=flat_lives,
        users=np.array(flattened([*lives], flat_lives, "users"), np.int64),
        carried=np.array(carried, np.int64).reshape(-1, 2),
        pressure=at_start,
        limit=0,
        branch=facts.taken_branch,
        transit=facts.lds_transit,
        burst=facts.burst_lines * facts.line_bytes // facts.memory_bytes_a_cycle,
    )


def flattened(parts: Sequence[Sequence[object]], owners: Array, field: str) -> list[object]:
    """The parts in a row. It notes in `owners` where each begins and ends."""
    ends = [0, *accumulate(map(len, parts))]
    owners[field], owners[f"{field}_end"] = ends[:-1], ends[1:]
    return [item for part in parts for item in part]


def _inverse(rows: Sequence[Mapping[int, Edge] | Sequence[int]], count: int) -> list[list[int]]:
    found: list[list[int]] = [[] for _ in range(count)]
    for number, row in enumerate(rows):
        for other in row:
            found[other].append(number)
    return found


def _thin(edges: Sequence[dict[int, Edge]], earlier: Sequence[Sequence[int]]) -> list[tuple[int, int]]:
    """Drops the edges that others imply. It gives the waits for the `earlier` trip that none implies."""
    above, ended, awaited, carried = list[int](), list[int](), list[int](), []  # sets of nodes, as bits
    for number, own in enumerate(edges):
        mine = done = seen = 0
        for source in own:
            mine, done, seen = mine | above[source], done | ended[source], seen | awaited[source]
        for source, edge in [*own.items()]:
            if done >> source & 1 if edge.is_result else edge == Edge() and mine >> source & 1:
                del own[source]
            mine, done = mine | 1 << source, done | edge.is_result << source
        carried += [(source, number) for source in sorted(earlier[number]) if not seen >> source & 1]
        above.append(mine)
        ended.append(done)
        awaited.append(seen | sum(1 << source for source in earlier[number]))
    return carried


def _counter(node: Node) -> int:
    return min(
        (_COUNTERS[counter] for item in node.items for counter in item.instruction.counters), default=0
    )


def _costs(nodes: Sequence[Node], each_ops: Sequence[Array], waves: int) -> Array:
    ops = np.concatenate([own if len(own) == 1 else _summed(own) for own in each_ops], dtype=OP)
    made, kind, misses = np.zeros(len(nodes), NODE), ops["kind"], ops["misses"].mean(axis=1)
    is_shared = (kind == Kind.LDS) | (kind == Kind.MEMORY)
    made["kind"], made["issue"] = kind, ops["issue"] + _SKEW * (kind == Kind.BARRIER)
    made["busy"] = ops["busy"] * waves * np.where(is_shared, SIMDS, 1)
    made["port"] = ops["port"] * waves * np.where(is_shared, np.where(kind == Kind.LDS, SIMDS // 2, SIMDS), 1)
    made["latency"] = np.where(misses > 0, ops["miss_latency"], ops["hit_latency"])
    made["fetch"] = misses * ops["fetch"] * waves * SIMDS
    made["counter"] = [*map(_counter, nodes)]
    made["clobbers"] = [not node.overwrites_sources for node in nodes]
    return made


def _summed(ops: Array) -> Array:
    kind = next((each for each in _TELLING if each in ops["kind"]), ops["kind"][0])
    alike = ops[ops["kind"] == kind]
    whole: Array = alike[:1].copy()
    whole["issue"], whole["busy"], whole["misses"] = (
        ops["issue"].sum(),
        alike["busy"].sum(),
        alike["misses"].sum(axis=0),
    )
    return whole


def _edges(node: Node, makers: Mapping[int, Node], hardware: Hardware) -> dict[Node, Edge]:
    edges = dict.fromkeys(node.after, Edge())
    for source in (each for each in node.after if each.writes & node.reads & SCALAR):
        edges[source] = _scalar_passing(source, node, hardware.facts)
    for each in node.operands:
        for source in dict.fromkeys(makers[value] for value in each.reads if value in makers):
            is_addend = node.unit is Unit.MFMA and (each.place == 3 or bool(each.writes))
            edge = (
                _scalar_passing(source, node, hardware.facts)
                if each.banks == SGPRS
                else _passing(source, node, is_addend, hardware)
            )
            edges[source] = max(edges.get(source, edge), edge, key=lambda edge: (edge.is_result, edge))
    return edges


def _scalar_passing(source: Node, node: Node, facts: Facts) -> Edge:
    if source.unit is Unit.SMEM:
        return Edge(is_result=True)
    if source.unit is Unit.VALU:
        is_scalar = node.unit in (Unit.SALU, Unit.SMEM)
        return Edge(5 if node.unit in VECTOR_MEMORY else 2, facts.vector_to_scalar if is_scalar else 0)
    return Edge(cycles=facts.scalar_result if node.unit in VECTOR_MEMORY else 0)


def _passing(source: Node, node: Node, is_addend: bool, hardware: Hardware) -> Edge:
    """About what a value needs on its way. The nops themselves follow the rules, once it has registers."""
    first, second = (
        each.instruction.effects.traits if each.instruction else Trait.NONE for each in (source, node)
    )
    if _counter(source):
        return Edge(is_result=True)
    if source.instruction and source.unit is Unit.MFMA:
        return Edge(0 if is_addend else hazards.exposure(source.instruction, hardware.cpu).reach)
    if node.unit is Unit.MFMA or second & (Trait.DPP | Trait.PERMLANE):
        return Edge(2)
    if node.unit is Unit.LDS and not second & Trait.STORES:
        return Edge(cycles=hardware.facts.lds_address)
    return Edge(int(bool(first & (Trait.TRANSCENDENTAL | Trait.PARTIAL_WRITE)) and node.unit is Unit.VALU))


def _lives(
    graph: Graph, grouping: Grouping, absent: Container[int], nodes: Array
) -> tuple[dict[tuple[int, ...], int], int]:
    """The pressure that each set of users frees, and that at the start. It notes what each node takes."""
    handed_on, inherited = set(), set()  # where a result takes over the register of a source
    users: dict[int, list[int]] = defaultdict(list)
    makers: dict[int, int | None] = dict.fromkeys(graph.starts)
    for number, node in enumerate(graph.nodes):
        cells = {grouping.cell(value): value for value in node.inputs}
        for value in cells.values():
            users[value].append(number)
        for value in node.results:
            makers[value] = number
            if (source := cells.get(grouping.cell(value))) is not None:
                handed_on.add(source)
                inherited.add(value)
    lasting = graph.lasting
    lives: dict[tuple[int, ...], int] = defaultdict(int)
    takes = [0] * (len(nodes) + 1)  # the last is for the start
    for value, maker in makers.items():
        banks, own = grouping.group_of[value].banks, users[value] or ([] if maker is None else [maker])
        if value in absent or not (own or value in lasting):
            continue
        pressure = (Pressure(sgprs=1) if banks == SGPRS else Pressure(banks == VGPRS, 1)).packed
        if value not in inherited:
            takes[-1 if maker is None else maker] += pressure
        if value not in lasting and value not in handed_on:
            lives[(*reversed(own),)] += pressure
    nodes["takes"] = takes[:-1]
    return lives, takes[-1]
