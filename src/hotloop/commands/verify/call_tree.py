"""All the code that a kernel can reach in a code object, and the most that any of it needs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import rustworkx

from hotloop.amd.analysis import values
from hotloop.amd.code.program import Program
from hotloop.amd.isa.registers import VCC, extent
from hotloop.base import flow
from hotloop.commands.verify.usage import Usage

Path = tuple[str, ...]  # of calls, from the kernel


@dataclass(slots=True)
class Reach:
    most: dict[str, tuple[int, Path]] = field(default_factory=dict)
    lds_offsets: set[int] = field(default_factory=set)
    unbounded: tuple[str, Path] | None = None  # why its stack has no bound
    without_lds: Path = ()
    doubts: list[str] = field(default_factory=list)


class CallTree:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._starts = values.tracer(program).starts
        self._kernels = {kernel.address for kernel in program.kernels if kernel.descriptor}
        self._usages: dict[int, Usage] = {}

    def reach(self, entry: int) -> Reach:
        routes = flow.paths([entry], lambda address: (callee for callee, _ in self._callees(address)))
        paths = {address: tuple(map(self._name, route)) for address, route in routes.items()}
        reach = Reach()
        uses_vcc = any(self._usage(address).registers & VCC.bits for address in paths)
        for address, path in paths.items():
            usage = self._usage(address)
            figures = {
                "vgpr": extent(usage.registers, "v"),
                "agpr": extent(usage.registers, "a"),
                "sgpr": extent(usage.registers, "s") + 2 * uses_vcc,
                "scratch_bytes": usage.fixed_bytes,
                "lds_bytes": max((end for _, end in usage.lds), default=0),
            }
            reach.most |= {
                name: (n, path) for name, n in figures.items() if n > reach.most.get(name, (-1,))[0]
            }
            reach.lds_offsets.update(offset for offset, _ in usage.lds)
            if usage.traps_first and usage.lds:
                reach.without_lds = reach.without_lds or path
            if usage.unreadable == values.PAST_THE_END:
                reach.doubts.append(f"{path[-1]} runs on past the end of its code.")
            elif usage.unreadable is not None:
                reach.doubts.append(
                    f"{path[-1]} reaches {usage.unreadable:#x}, where there is no known instruction."
                )
            has_pointer = any(call.target is None for call in usage.calls.values())
            if has_pointer and usage.computes_target:
                reach.doubts.append(f"{path[-1]} computes an address to jump to, which cannot be followed.")
            elif has_pointer and not self._taken:
                reach.doubts.append(
                    f"{path[-1]} calls through a pointer, and no function's address is taken."
                )
            undefined = (call.target for call in usage.calls.values() if isinstance(call.target, str))
            reach.doubts += (
                f"{path[-1]} calls {name}, which is not in this code object." for name in undefined
            )
        self._add_stack(reach, paths)
        return reach

    def _add_stack(self, reach: Reach, paths: Mapping[int, Path]) -> None:
        """Calls within a cycle are left out. A cycle that grows the stack has no bound."""
        addresses = list(paths)
        # Hand-written code may use s32 as it likes. There a subroutine has no frame, or nothing uses scratch.
        callees = {address: self._usage(address) for address in addresses[1:]}
        has_frame = any(
            u.stack_bytes or (u.reads_stack_pointer and a in self._starts) for a, u in callees.items()
        )
        if not (has_frame and any(self._usage(address).has_scratch for address in paths)):
            return
        for usage, path in zip(map(self._usage, paths), paths.values(), strict=True):
            depths = [call.depth for call in usage.calls.values()]
            if None in depths or (usage.stack_varies and (depths or path[1:])):
                reach.unbounded = reach.unbounded or ("moves the stack by an amount that varies", path)
        places = {address: place for place, address in enumerate(addresses)}
        graph: rustworkx.PyDiGraph[int, None] = rustworkx.PyDiGraph()
        graph.add_nodes_from(addresses)
        graph.add_edges_from_no_data([(places[a], places[b]) for a in addresses for b, _ in self._callees(a)])
        deepest: dict[int, tuple[int, Path]] = {}
        for component in rustworkx.strongly_connected_components(graph):  # callees come first
            inside = {addresses[place] for place in component}
            for address in inside:
                options: list[tuple[int, Path]] = [(self._usage(address).stack_bytes, ())]
                for callee, depth in self._callees(address):
                    if callee not in inside:
                        options.append((depth + deepest[callee][0], deepest[callee][1]))
                    elif depth:
                        reach.unbounded = reach.unbounded or ("may be recursive", paths[address])
                size, below = max(options, key=lambda option: option[0])
                deepest[address] = size, (self._name(address), *below)
        reach.most["scratch_bytes"] = max(
            deepest[addresses[0]], reach.most["scratch_bytes"], key=lambda m: m[0]
        )

    def _callees(self, address: int) -> Iterator[tuple[int, int]]:
        """Each with the depth of the stack at the call."""
        for target, depth in dict.fromkeys(self._usage(address).calls.values()):
            targets = (
                self._taken if target is None else [target] if isinstance(target, int) and target else []
            )
            yield from ((each, depth or 0) for each in targets)

    @cached_property
    def _taken(self) -> list[int]:
        """Where a pointer may lead: to code whose address is stored, or formed and not just called."""
        found = {target for target in self._program.image.pointers.values() if isinstance(target, int)}

        def named(address: int) -> list[int]:
            usage = self._usage(address)
            found.update(taken := usage.escaping | usage.addresses)
            targets = (*taken, *(call.target for call in usage.calls.values()))
            return [each for each in targets if isinstance(each, int) and each in self._program.code]

        flow.reachable([*self._starts, *found & self._program.code.keys()], named)
        return sorted(found & self._program.code.keys() - self._kernels)

    def _usage(self, address: int) -> Usage:
        if address not in self._usages:
            self._usages[address] = Usage(self._program, address, is_kernel=address in self._kernels)
        return self._usages[address]

    def _name(self, address: int) -> str:
        return self._starts.get(address, f"the code at {address:#x}")
