"""Which function set each of another's bounds, and along which calls."""

from __future__ import annotations

from collections.abc import Iterator

from hotloop.base.errors import HotloopError
from hotloop.base.flow import paths
from hotloop.commands.link.bounds import Bound, Bounds, is_source
from hotloop.commands.link.program import Node, Program
from hotloop.commands.link.result import Reason
from hotloop.llvm.ir import bounds as names


def reasons_for(program: Program, bounds: Bounds, name: str) -> Iterator[Reason]:
    """For each live function of that name. Modules may each have a local one."""
    if not (found := [node for node in program.functions if node.name == name]):
        is_dead = any(name in nodes for nodes in program.nodes.values())
        cause = (
            f"no kernel or export reaches {name} as a function" if is_dead else f"no module defines {name}"
        )
        raise HotloopError(cause, fix="Give --explain the mangled name of a live function.")
    for node in found:
        for bound in bounds.values:
            for part, label in enumerate(bound.parts):
                path = _path(bounds, bound, part, node)
                value = _part(bounds, bound, part, node)
                is_set = value is not None and value != bound.default[part]
                yield Reason(
                    function=name,
                    module=node.unit.name,
                    bound=label,
                    value=("yes" if bound.attribute == names.UNIFORM else str(value)) if is_set else None,
                    path=tuple(each.name for each in path),
                    explanation=_why(path[0], is_set=is_set),
                )


def _part(bounds: Bounds, bound: Bound, part: int, node: Node) -> int | None:
    value = bounds.values[bound].get(node)
    return None if value is None else value[part]


def _path(bounds: Bounds, bound: Bound, part: int, node: Node) -> list[Node]:
    """The shortest, back through callers that have the same value."""
    value = _part(bounds, bound, part, node)
    back = paths([node], lambda callee: (c for c in callee.callers if _part(bounds, bound, part, c) == value))
    for first, path in back.items():
        caps = bound.attribute == names.GROUPS and bound.own(first)[part] == value != bound.default[part]
        if caps or is_source(bound, first):
            return [*reversed(path)]
    return [node]


def _why(source: Node, *, is_set: bool) -> str:
    if source.symbol.kind == "kernel":
        return f"kernel {source.name} sets {'it' if is_set else 'no limit'}"
    if is_set or not source.escape:
        return f"{source.name} states its own"
    return f"{source.name} {source.escape}, so any kernel may call it"
