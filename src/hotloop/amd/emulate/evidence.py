"""What a run did, and so how much its result shows."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from hotloop.amd.analysis.blocks import blocks_and_loops
from hotloop.amd.code.program import Function
from hotloop.amd.emulate.launch import Buffer, Launch
from hotloop.amd.emulate.machine import Machine
from hotloop.amd.emulate.op import Unit
from hotloop.amd.emulate.result import Executed, LoopRun
from hotloop.amd.isa import mnemonics
from hotloop.base.arrays import Array


def executed(machine: Machine) -> Executed:
    opcodes, units, figures = Counter[str](), dict.fromkeys(map(str, Unit), 0), Counter[str]()
    for statement, op, count in zip(machine.code.image.code, machine.code.ops, machine.counts, strict=True):
        if op and count:
            opcodes[statement.mnemonic] += count
            units[op.unit] += count
    for mnemonic, count in opcodes.items():
        for name in mnemonics.classes(mnemonic):
            figures[name] += count
            figures[f"bytes of {name}"] += count * mnemonics.access_bytes(mnemonic)
    return Executed(
        instructions=opcodes.total(),
        unreached=sum(
            machine.counts[at : at + len(f.instructions)].count(0) for at, f in _functions(machine)
        ),
        classes=units,
        moves=figures["moves"],
        scratch_loads=figures["scratch_loads"],
        scratch_stores=figures["scratch_stores"],
        scratch_bytes_loaded=figures["bytes of scratch_loads"],
        scratch_bytes_stored=figures["bytes of scratch_stores"],
        opcodes=dict(opcodes.most_common()),
    )


def _functions(machine: Machine) -> list[tuple[int, Function]]:
    """Those that ran, each with the index of its first instruction."""
    functions = machine.code.image.functions.items()
    return [(at, each) for at, each in functions if any(machine.counts[at : at + len(each.instructions)])]


def loops(machine: Machine) -> Iterator[LoopRun]:
    code, counts = machine.code.image.code, machine.counts
    for start, function in _functions(machine):
        blocks, found = blocks_and_loops(function)
        for loop in found:
            header, repeats = start + loop.header, 0
            for last in (start + blocks[block][-1] for block in loop.blocks):
                taken = machine.jumps[last] if code[last].target is not None else 0
                repeats += taken * (code[last].target == header) + (counts[last] - taken) * (
                    last + 1 == header
                )
            sources = Counter(code[start + i].source for block in sorted(loop.blocks) for i in blocks[block])
            yield LoopRun(
                function=function.name,
                place=code[header].place,
                source=next((str(source) for source, _ in sources.most_common() if source), None),
                trips=counts[header],
                repeats=repeats,
            )


def values(launch: Launch, argument: int, array: Array, stored: Array) -> Array:
    """The elements of a buffer that have a stored byte, in the type that they are known to have."""
    dtype = launch.buffers[argument].dtype
    if dtype is None and array.dtype.type is np.void:
        dtype = np.dtype("bfloat16" if array.itemsize == 2 else np.uint8)
    flat = array.ravel("A").view(array.dtype if dtype is None else dtype)
    found: Array = flat[stored.reshape(len(flat), -1).any(axis=1)]
    return found


def may_hide_floats(buffer: Buffer) -> bool:
    """NumPy has no bf16 or fp8, so people save their bits as integers."""
    array = buffer.array
    return bool(buffer.file) and buffer.dtype is None and array.dtype.kind in "iu" and array.itemsize <= 2


def emptiness(buffer: Buffer, array: Array) -> str | None:
    """Why equal values would show nothing."""
    if may_hide_floats(buffer) and array.itemsize == 2:
        array = array.view("bfloat16")
    with np.errstate(all="ignore"):
        is_zero, is_finite = array == np.zeros((), array.dtype), np.isfinite(array)
    if (is_finite & ~is_zero).any():
        return None
    return (
        "all zero" if is_zero.all() else "all NaN or infinite" if not is_finite.any() else "all zero or NaN"
    )


def warnings(launch: Launch, runs: Sequence[LoopRun], outputs: Mapping[int, Array]) -> Iterator[str]:
    for loop in runs:
        which = f"the loop at {loop.place}" + f" ({loop.source})" * bool(loop.source)
        if not loop.trips:
            yield f"The inputs never reach {which}."
        elif not loop.repeats:
            yield f"The inputs never repeat {which}, so nothing is carried round it."
    if not outputs:
        yield "The kernel stores to no buffer."
    for argument, array in outputs.items():
        if reason := emptiness(launch.buffers[argument], array):
            yield f"Argument {argument} is {reason} where the kernel stores to it."
