"""What the back end made of each kernel: resources, and instructions by class, loop and source line."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from hotloop.amd.analysis.blocks import Blocks
from hotloop.amd.code.kernel import Kernel
from hotloop.amd.code.program import Function, Program
from hotloop.amd.isa import mnemonics
from hotloop.amd.isa.instruction import Instruction, SourceLine
from hotloop.amd.isa.occupancy import occupancy, vector_budget, vector_total
from hotloop.amd.isa.processors import Processor, processor
from hotloop.base.loops import Loop

SCRATCH_OP = 8  # the moves that one scratch op counts as, where the two are added up


@dataclass(frozen=True, slots=True, kw_only=True)
class Counts:
    """Static counts over a set of instructions."""

    instructions: int = 0
    scratch_ops: int = 0
    scratch_loads: int = 0
    scratch_stores: int = 0
    moves: int = 0
    agpr_reads: int = 0
    agpr_writes: int = 0
    waits: int = 0
    nops: int = 0
    mfma: Mapping[str, Mapping[str, int]]  # by shape, then by the bank of the destination
    opcodes: Mapping[str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class LoopStats:
    header: str
    depth: int
    source: str | None  # the line of its `for`
    counts: Counts  # with its inner loops


@dataclass(frozen=True, slots=True, kw_only=True)
class LineStats:
    """The spills and moves that one source line is charged with."""

    file: str
    line: int
    scratch_ops: int
    moves: int
    loop_scratch_ops: int
    loop_moves: int


@dataclass(frozen=True, slots=True, kw_only=True)
class FunctionStats:
    """The counts are None for a code object that could not be disassembled."""

    name: str
    total: Counts | None
    in_loops: (
        Counts | None
    )  # each instruction inside any loop, once; `stats` gives None if it may miss a loop
    loops: tuple[LoopStats, ...]
    lines: tuple[LineStats, ...]
    _unfollowed: Instruction | None = field(default=None, repr=False, compare=False)

    @property
    def opcodes(self) -> Mapping[str, int] | None:
        return self.total.opcodes if self.total else None

    def figures(self, *names: str) -> dict[str, Any]:
        """Resources, and counts such as `loop_moves` or `total_waits`. One that is not known is None."""
        scopes = {"loop": self.in_loops, "total": self.total}
        parts = ((name, *name.partition("_")[::2]) for name in names)
        return {
            name: getattr(scopes[scope], count, None) if scope in scopes else getattr(self, name, None)
            for name, scope, count in parts
        }


@dataclass(frozen=True, slots=True, kw_only=True)
class KernelStats(FunctionStats):
    vgpr: int  # without the AGPRs
    agpr: int
    sgpr: int
    scratch_bytes: int
    dynamic_stack: bool
    lds_bytes: int
    occupancy: int
    occupancy_limited_by: tuple[str, ...]


def measure(
    program: Program, dynamic_lds: int = 0
) -> tuple[tuple[KernelStats, ...], tuple[FunctionStats, ...]]:
    """The kernels, and the other functions."""
    functions = dict(program.functions)
    kernels = tuple(
        _kernel(kernel, functions.pop(kernel.name, None), program, dynamic_lds) for kernel in program.kernels
    )
    return kernels, tuple(_function(program, function, None) for function in functions.values())


def occupancy_of(program: Program, kernel: Kernel, dynamic_lds: int) -> tuple[int, tuple[str, ...]]:
    """The waves on a SIMD, and what stops one more.

    LLVM holds a kernel to an occupancy by reserving just too many registers for another wave. It does so for
    `waves_per_eu`, and where something else is the limit anyway. Those registers are then not the cause.
    """
    cpu, granular = processor(program.cpu), program.versioned_triple
    footprint = kernel.footprint._replace(lds_bytes=kernel.footprint.lds_bytes + dynamic_lds)
    waves, limits = occupancy(cpu, footprint, granular=granular)
    if 0 < footprint.vector_registers - vector_budget(cpu, waves + 1) <= cpu.vector_granule:
        used = vector_total(cpu, kernel.registers["v"], kernel.registers["a"])
        needed = footprint._replace(vector_registers=used, sgprs=kernel.registers["s"])
        most, true_limits = occupancy(cpu, needed, granular=granular)
        limits = true_limits if most == waves else ("waves_per_eu",)
    return waves, limits


def _kernel(kernel: Kernel, function: Function | None, program: Program, dynamic_lds: int) -> KernelStats:
    waves, limits = occupancy_of(program, kernel, dynamic_lds)
    code = FunctionStats(name=kernel.name, total=None, in_loops=None, loops=(), lines=())
    if function:
        code = _function(program, function, kernel)
    return KernelStats(
        name=kernel.name,
        total=code.total,
        in_loops=code.in_loops,
        loops=code.loops,
        lines=code.lines,
        _unfollowed=code._unfollowed,
        vgpr=kernel.registers["v"],
        agpr=kernel.registers["a"],
        sgpr=kernel.registers["s"],
        scratch_bytes=kernel.scratch_bytes,
        dynamic_stack=kernel.dynamic_stack,
        lds_bytes=kernel.footprint.lds_bytes + dynamic_lds,
        occupancy=waves,
        occupancy_limited_by=limits,
    )


def _function(program: Program, function: Function, kernel: Kernel | None) -> FunctionStats:
    code = function.instructions
    names = [instruction.mnemonic for instruction in code]
    classes = _classes(function, processor(program.cpu), kernel)
    matrix_ops = {index: shape for index, shape in enumerate(map(mnemonics.matrix_shape, names)) if shape}
    blocks = Blocks(program, function)

    def count(indices: Sequence[int]) -> Counts:
        opcodes = Counter(map(names.__getitem__, indices))
        mfma: dict[str, dict[str, int]] = {}
        for index in sorted(matrix_ops.keys() & indices):
            bank = "agpr" if code[index].text.startswith("a") else "vgpr"
            mfma.setdefault(matrix_ops[index], {"agpr": 0, "vgpr": 0})[bank] += 1
        by_class = Counter(chain.from_iterable(map(classes.__getitem__, indices)))
        return Counts(instructions=len(indices), mfma=mfma, opcodes=dict(opcodes.most_common()), **by_class)

    def describe(loop: Loop) -> LoopStats:
        header, depth, indices = loop.header, loop.depth, blocks.inside(loop.blocks)
        # Block placement can rotate a loop, so that it is entered by falling through.
        labels = (function.labels.get(code[index].address) for index in (header, *indices))
        label = next(filter(None, labels), code[header].place)
        return LoopStats(header=label, depth=depth, source=blocks.source(loop), counts=count(indices))

    looped = blocks.looped
    return FunctionStats(
        name=function.name,
        total=count(range(len(code))),
        in_loops=count(looped),
        loops=tuple(map(describe, blocks.loops)),
        lines=_lines(function, classes, set(looped)),
        _unfollowed=blocks.unfollowed,
    )


def classified(program: Program, name: str) -> tuple[list[tuple[str, ...]], list[int]]:
    """The classes of each instruction of a function, and which of them are in loops."""
    function = program.functions[name]
    kernel = next((kernel for kernel in program.kernels if kernel.name == name), None)
    return _classes(function, processor(program.cpu), kernel), Blocks(program, function).looped


def _classes(function: Function, cpu: Processor, kernel: Kernel | None) -> list[tuple[str, ...]]:
    code = function.instructions
    if cpu.scratch_instructions or (kernel and not kernel.scratch_bytes and not kernel.dynamic_stack):
        return [mnemonics.classes(instruction.mnemonic) for instruction in code]
    descriptor = function.scratch_descriptor() if kernel else "s[0:3]"
    return [mnemonics.classes(_as_scratch_op(instruction, descriptor)) for instruction in code]


def _as_scratch_op(instruction: Instruction, descriptor: str) -> str:
    uses_scratch = descriptor in instruction.text
    return instruction.mnemonic.replace("buffer_", "scratch_") if uses_scratch else instruction.mnemonic


def _lines(function: Function, classes: Sequence[Sequence[str]], looped: set[int]) -> tuple[LineStats, ...]:
    charged: dict[SourceLine, Counter[str]] = defaultdict(Counter)
    for index, source in enumerate(function.charged_lines()):
        if source and classes[index] and (name := classes[index][0]) in ("scratch_ops", "moves"):
            charged[source][name] += 1
            charged[source][f"loop_{name}"] += index in looped
    names = ("loop_scratch_ops", "loop_moves", "scratch_ops", "moves")
    ranked = sorted(charged.items(), key=lambda item: ([-item[1][name] for name in names], item[0]))
    return tuple(
        LineStats(file=at.file, line=at.line, **{name: counts[name] for name in names})
        for at, counts in ranked
    )
