"""Which of a kernel's pointer arguments each address is based on, and so which loads no store can reach.

Only the low word of a pointer is followed, through copies and through sums with values that come from no
pointer. What a kernel loads from LDS or from a buffer counts as coming from no pointer.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from hotloop.amd.analysis import masks, sharing
from hotloop.amd.analysis.blocks import Blocks
from hotloop.amd.code.kernel import Kernel
from hotloop.amd.code.program import Function
from hotloop.amd.isa import locations, operands, registers
from hotloop.amd.isa.addresses import address_places
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Trait, Unit
from hotloop.amd.isa.registers import EXEC, SCALARS
from hotloop.base import flow

# An origin is the number of an argument, or one of these.
_NONE, _MIXED, _KERNARGS = -1, -2, -3
_ADDENDS = {  # the places of the sources that each adds as they are
    **dict.fromkeys(("s_mov_b32", "v_mov_b32", "v_mov_b64", "v_readfirstlane_b32"), (1,)),
    **dict.fromkeys(("v_accvgpr_write_b32", "s_sub_u32", "v_sub_u32"), (1,)),
    **dict.fromkeys(("s_add_u32", "s_add_i32", "v_add_u32"), (1, 2)),
    **dict.fromkeys(("v_lshl_add_u32", "v_lshl_add_u64"), (3,)),
    **dict.fromkeys(("v_mad_u64_u32", "v_mad_i64_i32"), (4,)),
    "v_add_co_u32": (2, 3),
    "v_sub_co_u32": (2,),
    "v_add3_u32": (1, 2, 3),
}


class _Origins(NamedTuple):
    active: int  # in the lanes that are active
    everywhere: int


_PLAIN = _Origins(_NONE, _NONE)
_State = dict[int, _Origins]  # by location


def constant_loads(
    function: Function, blocks: Blocks, kernel: Kernel, distinct: Collection[int] = ()
) -> set[int]:
    """By their indices. `distinct` has the numbers of the arguments that the IR calls `noalias`."""
    arguments = dict(enumerate(kernel.metadata.get(".args", ())))
    if not (alone := {n for n, each in arguments.items() if n in distinct or _is_noalias(each, kernel)}):
        return set()
    pointers = {
        each.get(".offset"): n for n, each in arguments.items() if each.get(".value_kind") == "global_buffer"
    }
    origins, code = _addresses(function, blocks, kernel, pointers), function.instructions
    stored = {origins.get(index, _MIXED) for index, each in enumerate(code) if sharing.may_store(each)}
    is_watching = any(map(sharing.may_acquire, code))  # for stores that are not the kernel's
    return {
        index
        for index, origin in origins.items()
        if origin >= 0
        and (origin in alone or not is_watching)
        and all(other >= 0 and other != origin and alone & {origin, other} for other in stored)
    }


def _is_noalias(argument: Mapping[str, Any], kernel: Kernel) -> bool:
    """LLVM gives `.actual_access` only to a `noalias` argument that is just read or just written.

    Other authors give it to any, and promise nothing by it. They leave out `.uses_dynamic_stack`.
    """
    is_one_way = argument.get(".actual_access") in ("read_only", "write_only")
    return bool(argument.get(".is_restrict")) or (is_one_way and ".uses_dynamic_stack" in kernel.metadata)


def _addresses(
    function: Function, blocks: Blocks, kernel: Kernel, pointers: Mapping[int, int]
) -> dict[int, int]:
    """The origin of the address of each access to global memory. `pointers` has the arguments by offset."""
    found, lanes = {}, masks.masks(function, blocks)
    has_slots = locations.has_only_slots(function.instructions)

    def through(block: int, before: _State) -> list[tuple[int, _State]]:
        state = dict(before)
        for index in blocks.ranges[block]:
            each = function.instructions[index]
            if each.unit in (Unit.VMEM, Unit.SMEM):
                found[index] = _sum(each, address_places(each), state)
            for place, origin in [*_results(each, state, pointers, has_slots)]:
                is_whole = place < SCALARS or lanes[index].has_all
                state[place] = _Origins(
                    origin, origin if is_whole else _met(origin, state.get(place, _PLAIN)[1])
                )
            if each.writes & EXEC.bits and not masks.narrows(each):
                state = {place: _Origins(everywhere, everywhere) for place, (_, everywhere) in state.items()}
        state = {place: origins for place, origins in state.items() if origins != _PLAIN}
        return [(to, state) for to in blocks.successors[block]]

    def join(a: _State, b: _State) -> _State:
        return {at: _Origins(*map(_met, a.get(at, _PLAIN), b.get(at, _PLAIN))) for at in a.keys() | b.keys()}

    places, first = kernel.descriptor.user_sgprs, kernel.descriptor["user_sgpr_kernarg_preload_offset"]
    start = {
        at: pointers.get(4 * word, _NONE) for word, at in enumerate(places["kernarg_preload_length"], first)
    }
    start |= dict.fromkeys(places["kernarg_segment_ptr"][:1], _KERNARGS)
    flow.solve({0: {at: _Origins(origin, origin) for at, origin in start.items()}}, through, join, rank=int)
    return found


def _results(
    each: Instruction, state: _State, pointers: Mapping[int, int], has_slots: bool
) -> Iterator[tuple[int, int]]:
    """Each location that it writes, with its origin. A later one for the same location holds."""
    named, written = each.effects.named, [*registers.members(each.writes)]
    if each.unit is Unit.SCRATCH and not has_slots:
        yield from ((place, _MIXED) for place in written)
    elif pairs := locations.copied(each) or _copied(each):
        yield from ((target, state.get(source, _PLAIN).active) for target, source in pairs)
    elif each.name.startswith("s_load_dword") and _low(each, 1, state) == _KERNARGS:
        offset = None if each.effects.modifiers else operands.integer(each.operands[-1])
        for word, place in enumerate(written):
            yield place, _MIXED if offset is None else pointers.get(offset + 4 * word, _NONE)
    else:
        inputs = 0 if Trait.LOADS in each.effects.traits else each.reads & ~EXEC.bits
        sources = (state.get(place, _PLAIN) for place in registers.members(inputs))
        is_wide = masks.crosses_lanes(each)
        is_plain = all(source == _PLAIN if is_wide else source.active == _NONE for source in sources)
        yield from ((place, _NONE if is_plain else _MIXED) for place in written)
        if each.name in _ADDENDS and not each.effects.modifiers:
            is_unshifted = "lshl" in each.name and each.operands[2] == "0"
            origin = _sum(each, (1, 3) if is_unshifted else _ADDENDS[each.name], state)
            yield next(registers.members(named[0])), _MIXED if origin == _KERNARGS else origin


def _copied(each: Instruction) -> Sequence[tuple[int, int]]:
    """Each target with its source, of the moves that copy a pair of scalars."""
    named = each.effects.named
    if each.name == "v_pk_mov_b32" and each.effects.modifiers == {"op_sel": "[0,1]"}:
        halves = [*registers.members(named[1])][:1] + [*registers.members(named[2])][1:]
    else:
        halves = [*registers.members(named[1])] if each.name == "s_mov_b64" else []
    return [*zip(registers.members(named[0]), halves, strict=False)] if len(halves) == 2 else ()


def _sum(each: Instruction, addends: Collection[int], state: _State) -> int:
    """Of the low words of some operands. The other sources of arithmetic must come from no pointer."""
    results = len(each.effects.roles.rstrip("r"))
    places = addends if each.counters else range(results, len(each.operands))
    origins = {place: origin for place in places if (origin := _low(each, place, state)) != _NONE}
    if len(origins) > 1 or origins.keys() - {*addends}:
        return _MIXED
    return next(iter(origins.values()), _NONE)


def _low(each: Instruction, place: int, state: _State) -> int:
    return state.get(next(registers.members(each.effects.named[place]), -1), _PLAIN).active


def _met(a: int, b: int) -> int:
    return a if a == b else _MIXED
