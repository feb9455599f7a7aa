"""Carrying AGPR use and implicit arguments up the call graph."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from hotloop.base.flow import solve
from hotloop.commands.link.graph import Graph, Vertex
from hotloop.llvm.ir import bounds as names


class Needs(NamedTuple):
    unneeded: frozenset[str]  # its amdgpu-no-* attributes
    agprs: int | None  # None for any number


def propagate(graph: Graph) -> dict[Vertex, Needs]:
    """LLVM has already taken away everything from a function that calls what it cannot see."""
    found = {vertex: _own(vertex) for vertex in graph.all() if vertex.is_code}
    callers = defaultdict(list)
    for vertex in found:
        for callee in vertex.callees:
            callers[callee].append(vertex)
    return solve(found, lambda callee, needs: ((caller, needs) for caller in callers[callee]), _both)


def _both(a: Needs, b: Needs) -> Needs:
    return Needs(
        a.unneeded & b.unneeded, None if a.agprs is None or b.agprs is None else max(a.agprs, b.agprs)
    )


def corrections(vertex: Vertex, needs: Needs) -> dict[str, str | None]:
    """To the attributes that LLVM gave a definition."""
    own = _own(vertex)
    changes = _agprs(needs) if own.agprs != needs.agprs else {}
    return dict.fromkeys(sorted(own.unneeded - needs.unneeded)) | changes


def attributes(needs: Needs) -> dict[str, str | None]:
    """For a declaration, or a definition that LLVM has not looked at."""
    return dict.fromkeys(names.IMPLICIT_ARGUMENTS) | dict.fromkeys(sorted(needs.unneeded), "") | _agprs(needs)


def _agprs(needs: Needs) -> dict[str, str | None]:
    return {names.AGPRS: None if needs.agprs is None else str(needs.agprs)}


def _own(vertex: Vertex) -> Needs:
    own = vertex.definition.attributes
    least = own.get(names.AGPRS, "").partition(",")[0]
    return Needs(
        frozenset(key for key in own if key.startswith(names.UNNEEDED)),
        int(least) if least.isdecimal() else None,
    )
