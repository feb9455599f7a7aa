"""Laying out LDS across modules.

A function is compiled once, so each variable that it uses has one address for all kernels. Variables that no
kernel reaches together may share one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from hotloop.base.errors import HotloopError
from hotloop.commands.link.graph import Graph, Vertex
from hotloop.commands.link.inputs import Unit


@dataclass(slots=True)
class Layout:
    units: set[Unit] = field(
        default_factory=set
    )  # LLVM lays out the others, whose kernels keep to themselves
    addresses: dict[Vertex, int] = field(default_factory=dict)
    sizes: dict[Vertex, int] = field(default_factory=dict)  # of each kernel's static LDS
    variables: dict[Vertex, set[Vertex]] = field(default_factory=dict)  # that each kernel reaches


def lay_out(graph: Graph, ordered: list[list[Vertex]], *, everywhere: bool) -> Layout:
    """With `everywhere`, it is for all modules if it is for any."""
    reach: dict[Vertex, set[Vertex]] = {}
    for component in ordered:
        found = {variable for vertex in component for variable in vertex.variables}
        found = found.union(
            *(reach.get(each, ()) for vertex in component for each in graph.successors(vertex))
        )
        reach |= dict.fromkeys(component, found)
    in_functions = {v for vertex in reach if vertex.definition.kind == "function" for v in vertex.variables}
    units = {
        vertex.unit
        for vertex, variables in reach.items()
        if any(v in in_functions or (v.unit is not vertex.unit and _size(v)) for v in variables)
    }
    if everywhere and units:
        units = set(graph.vertices)
    # An exported function stands for the kernel that will call it.
    roots = [v for v in reach if v.unit in units and (v.definition.kind == "kernel" or v in graph.exported)]
    layout = Layout(units, variables={root: reach[root] for root in roots if reach[root]})
    users: dict[Vertex, list[Vertex]] = {}
    for unit in (unit for unit in graph.vertices if unit in units):
        for name, vertex in graph.vertices[unit].items():
            if vertex.definition.lds_bytes is not None:
                users[graph.resolve(unit, name) or vertex] = []
    for root, variables in layout.variables.items():
        for variable in sorted(variables, key=lambda v: (v.name, v.unit.name)):
            users.setdefault(variable, []).append(root)
    _place_static(layout, {variable: each for variable, each in users.items() if _size(variable)})
    _place_dynamic(
        layout, {variable: each for variable, each in users.items() if not _size(variable)}, in_functions
    )
    return layout


def check(layout: Layout, graph: Graph, limit: int) -> None:
    for kernel, size in layout.sizes.items():
        if size > limit and kernel.definition.kind == "kernel":
            largest = max(layout.variables[kernel], key=lambda v: (_size(v), v.name))
            user = next(vertex for vertex in graph.all() if largest in vertex.variables)
            raise HotloopError(
                f"kernel {kernel.name} could not launch: it needs {size} bytes of LDS, of {limit} at most",
                file=kernel.unit.name,
                fix=f"The most is {_size(largest)} for {largest.name},"
                f" which {user.name} in {user.unit.name} uses.",
            )


def _place_static(layout: Layout, users: dict[Vertex, list[Vertex]]) -> None:
    """First fit. What most kernels share goes lowest, and then what is most aligned."""
    taken: dict[Vertex, list[tuple[int, int]]] = defaultdict(list)
    for variable in sorted(users, key=lambda v: (-len(users[v]), -v.definition.alignment, -_size(v))):
        address = 0
        for start, end in sorted({span for root in users[variable] for span in taken[root]}):
            if start < address + _size(variable) and address < end:
                address = _aligned(end, [variable])
        layout.addresses[variable] = address
        for root in users[variable]:
            taken[root].append((address, address + _size(variable)))
    layout.sizes = {root: max((end for _, end in taken[root]), default=0) for root in layout.variables}


def _place_dynamic(layout: Layout, users: dict[Vertex, list[Vertex]], in_functions: set[Vertex]) -> None:
    """Dynamic LDS follows the static. So kernels whose functions share it have one static size."""
    groups: list[tuple[set[Vertex], set[Vertex]]] = []
    for variable, roots in users.items():
        # A kernel finds the address for itself, so only the use by a function ties kernels together.
        tied = [set(roots)] if variable in in_functions else [{root} for root in roots]
        for kernels in tied:
            joined = [group for group in groups if group[1] & kernels]
            groups = [group for group in groups if not group[1] & kernels]
            groups.append(({variable}.union(*(g[0] for g in joined)), kernels.union(*(g[1] for g in joined))))
    for variables, kernels in groups:
        address = _aligned(max((layout.sizes[kernel] for kernel in kernels), default=0), variables)
        layout.addresses |= dict.fromkeys(variables & in_functions, address)
        layout.sizes |= dict.fromkeys(kernels, address)


def _size(variable: Vertex) -> int:
    return variable.definition.lds_bytes or 0


def _aligned(address: int, variables: Iterable[Vertex]) -> int:
    return address + -address % max(variable.definition.alignment for variable in variables)
