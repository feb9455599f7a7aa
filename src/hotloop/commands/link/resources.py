"""Making each kernel's descriptor and metadata cover all that it can call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from hotloop.amd.code import resource_symbols
from hotloop.amd.code.resource_symbols import Compiled, Resources
from hotloop.amd.isa import occupancy
from hotloop.amd.isa.processors import most_scratch, processor
from hotloop.base.errors import HotloopError
from hotloop.commands.link.graph import Graph, Vertex
from hotloop.commands.link.inputs import Unit
from hotloop.commands.link.result import LinkedKernel
from hotloop.llvm.ir.ir_symbols import Definition

_ASSUMED_STACK = 16384  # what LLVM reserves for a stack with no bound, before code object version 5


@dataclass(frozen=True, slots=True)
class _Total:
    """Of a function and its callees, each figure with the function that sets it."""

    vgprs: tuple[int, str] = (0, "")
    agprs: tuple[int, str] = (0, "")
    sgprs: tuple[int, str] = (0, "")
    frame: tuple[int, str] = (0, "")  # the largest
    stack_bytes: int = 0
    unbounded: str = ""  # why the stack may be deeper
    leaves_module: bool = False  # so LLVM could not add it up


@dataclass(slots=True)
class Descriptors:
    needs: dict[Unit, dict[str, Resources]] = field(default_factory=dict)  # of the kernels to rewrite
    metadata: dict[str, str] = field(default_factory=dict)
    kernels: dict[str, LinkedKernel] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def cover(
    graph: Graph, ordered: list[list[Vertex]], compiled: Mapping[Unit, Compiled], cpu: str
) -> Descriptors:
    totals: dict[Vertex, _Total] = {}
    for component in ordered:
        totals |= dict.fromkeys(component, _total(graph, component, compiled, totals))
    result = Descriptors()
    for unit, module in compiled.items():
        result.needs[unit] = {}
        for name, entry in module.kernels.items():
            # The back end makes kernels of its own, which call constructors through pointers.
            vertex = graph.vertices[unit].get(name) or Vertex(
                unit, name, Definition("kernel", calls_indirectly=True)
            )
            total = totals.get(vertex) or _total(graph, [vertex], compiled, totals)
            is_fixed = module.version < 5
            if total.leaves_module:
                stack = total.stack_bytes + _ASSUMED_STACK * (is_fixed and bool(total.unbounded))
                needs = Resources(
                    total.vgprs[0], total.agprs[0], total.sgprs[0], stack, bool(total.unbounded)
                )
                result.needs[unit][name], entry = needs, _rewritten(entry, needs, cpu)
            if total.unbounded and name not in result.kernels:
                result.warnings.append(
                    f"Kernel {name} may outgrow its stack, as {total.unbounded}. Use code object version 5."
                    if is_fixed
                    else f"Kernel {name} has a dynamic stack, as {total.unbounded}. Set its size at run time."
                )
            if name in graph.vertices[unit] and name in result.kernels:
                raise HotloopError(
                    f"duplicate symbol: kernel {name} is also in another module", file=unit.name
                )
            result.metadata.setdefault(name, entry)
            result.kernels.setdefault(name, _launchable(vertex, entry, total, module, cpu))
    return result


def assembler_features(
    compiled: Mapping[Unit, Compiled], descriptors: Descriptors, cpu: str
) -> tuple[str, ...]:
    """Assembly does not say what its wave size is, and RDNA has two."""
    versions = {module.version: unit.name for unit, module in compiled.items()}
    if len(versions) > 1:
        mixed = ", ".join(f"{name} has {version}" for version, name in versions.items())
        raise HotloopError(f"the modules mix code object versions: {mixed}", fix="Compile all of them alike.")
    sizes = {resource_symbols.field(entry, "wavefront_size") for entry in descriptors.metadata.values()}
    features = (
        symbol.attributes.get("target-features", "") for unit in compiled for symbol in unit.symbols or ()
    )
    is_wave64 = "64" in sizes or any("+wavefrontsize64" in each for each in features)
    return ("+wavefrontsize64",) * (processor(cpu).is_rdna and is_wave64)


def _total(
    graph: Graph, component: list[Vertex], compiled: Mapping[Unit, Compiled], totals: Mapping[Vertex, _Total]
) -> _Total:
    own = []
    for vertex in component:
        if not any(module.functions for module in compiled.values()):
            raise HotloopError(
                f"its assembly does not say what {vertex.name} uses",
                file=vertex.unit.name,
                fix="Linking needs LLVM 20 or later.",
            )
        place = f"{vertex.name} in {vertex.unit.name}"
        # The back end deletes a function that needs instructions that the processor lacks.
        own.append([(figure, place) for figure in compiled[vertex.unit].functions.get(vertex.name, [0] * 4)])
    edges = [(vertex, callee) for vertex in component for callee in graph.successors(vertex)]
    inside = set(component)
    below = [totals[callee] for _, callee in edges if callee not in inside]
    figures = [*own, *([each.vgprs, each.agprs, each.sgprs, each.frame] for each in below)]
    vgprs, agprs, sgprs, frame = (
        max(column, key=lambda figure: figure[0]) for column in zip(*figures, strict=True)
    )
    reasons = [*_unbounded(component, edges), *(each.unbounded for each in below)]
    return _Total(
        vgprs,
        agprs,
        sgprs,
        frame,
        sum(each[3][0] for each in own) + max((each.stack_bytes for each in below), default=0),
        next(filter(None, reasons), ""),
        any(each.leaves_module for each in below)
        or any(vertex.definition.calls_indirectly for vertex in component)
        or any(
            caller.unit is not callee.unit or callee.name not in caller.definition.calls
            for caller, callee in edges
        ),
    )


def _unbounded(component: list[Vertex], edges: list[tuple[Vertex, Vertex]]) -> Iterator[str]:
    if len(component) > 1 or any(caller is callee for caller, callee in edges):
        yield f"{component[0].name} may be recursive"
    for vertex in component:
        if vertex.definition.has_dynamic_stack:
            yield f"{vertex.name} allocates stack at run time"
        if vertex.definition.calls_indirectly:
            yield f"{vertex.name} calls through a pointer"


def _rewritten(entry: str, needs: Resources, cpu: str) -> str:
    facts = processor(cpu)
    return resource_symbols.with_fields(
        entry,
        {
            "vgpr_count": occupancy.vector_total(facts, needs.vgprs, needs.agprs),
            "agpr_count": needs.agprs,
            "sgpr_count": needs.sgprs + facts.extra_sgprs,
            "private_segment_fixed_size": needs.stack_bytes,
            "uses_dynamic_stack": needs.dynamic_stack,
        },
    )


def _launchable(vertex: Vertex, entry: str, total: _Total, module: Compiled, cpu: str) -> LinkedKernel:
    def error(cause: str, fix: str) -> HotloopError:
        return HotloopError(f"kernel {vertex.name} could not launch: {cause}", file=vertex.unit.name, fix=fix)

    facts = processor(cpu)
    kernel = resource_symbols.kernel_of(entry, module, facts)
    vector, _, lds, (_, size), wave_size, wgp_mode = kernel.footprint
    agprs, sgprs, scratch = kernel.registers["a"], kernel.registers["s"], kernel.scratch_bytes
    if vector > (budget := occupancy.launch_budget(facts, size, wave_size, wgp_mode=wgp_mode)):
        uses = (
            f"{total.vgprs[1]} uses {total.vgprs[0]} VGPRs"
            + f" and {total.agprs[1]} uses {agprs} AGPRs" * bool(agprs)
        )
        raise error(
            f"{uses}, and a work-group of {size} leaves each wave {budget} in all",
            "Lower the kernel's work-group size, or take the callee's own bounds away.",
        )
    if scratch > (most := most_scratch(cpu, wave_size)):
        raise error(
            f"its stack takes {scratch} bytes, of {most} at most",
            f"The largest frame is that of {total.frame[1]}.",
        )
    waves = occupancy.occupancy(facts, kernel.footprint, granular=False)[0]
    most_waves = vertex.definition.attributes.get("amdgpu-waves-per-eu", "").partition(",")[2]
    return LinkedKernel(
        name=vertex.name,
        vgpr=total.vgprs[0] if agprs and not facts.unified_agprs else kernel.registers["v"],
        agpr=agprs,
        sgpr=sgprs,
        scratch_bytes=scratch,
        dynamic_stack=kernel.dynamic_stack,
        lds_bytes=lds,
        occupancy=min(waves, int(most_waves)) if most_waves.isdecimal() else waves,
    )
