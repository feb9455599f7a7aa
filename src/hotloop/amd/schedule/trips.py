"""One trip of a loop, as a row of pieces that the scheduler moves whole.

A piece is one instruction, or a region: all from a branch or a change of EXEC to where every lane is back.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from typing import NamedTuple

from hotloop.amd.analysis import masks
from hotloop.amd.analysis.blocks import Blocks
from hotloop.amd.code.program import Function
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Unit
from hotloop.amd.isa.registers import MODE
from hotloop.base import flow
from hotloop.base.loops import Loop

_OPPOSITES = {"scc0": "scc1", "vccz": "vccnz", "execz": "execnz"}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


class Unschedulable(Exception):
    """Its message says why, and follows the name of the loop."""


class Item(NamedTuple):
    instruction: Instruction
    origin: int | None = None  # its index in the kernel
    block: int | None = None  # if a trip may skip it, a number that it shares with those that run with it
    target: int | None = None  # of a branch: the `label` of an item
    label: int | None = None  # of the place after it


Piece = tuple[Item, ...]


class Trip(NamedTuple):
    pieces: tuple[Piece, ...]
    closing: Piece  # the branch to the next trip, after any instruction that drops the lanes that have ended
    at: int  # this and the next two are as in a `rewrites.Loop`
    dropped: tuple[int, ...]
    out: int

    @property
    def items(self) -> list[Item]:
        return [item for piece in (*self.pieces, self.closing) for item in piece]

    @property
    def is_divergent(self) -> bool:
        return len(self.closing) > 1

    @property
    def has_settled_exit(self) -> bool:
        """Whether its test gives one answer from the second trip on. That is how LLVM counts two trips."""
        varying = reduce(or_, (item.instruction.writes for item in self.items))
        for each, _, block, *_ in self.items * 2:
            varies = each.reads & varying or block is not None or each.counters
            varying = varying | each.writes if varies else varying & ~each.writes
        return not self.closing[-1].instruction.reads & varying


def instruction(line: str) -> Instruction:
    mnemonic, _, operands = line.partition(" ")
    return Instruction(mnemonic, operands)


def opposite(branch: Instruction) -> Instruction:
    return Instruction(f"s_cbranch_{_OPPOSITES[branch.name.removeprefix('s_cbranch_')]}")


def trip_of(function: Function, blocks: Blocks, loop: Loop) -> Trip:
    """It ends at the loop's exit. If that is not its last branch, the old code runs up to there once."""
    code, successors = function.instructions, blocks.successors
    exits = [(block, to) for block in loop.blocks for to in successors[block] if to not in loop.blocks]
    entries = {
        to for block in blocks.ranges.keys() - loop.blocks for to in successors[block] if to in loop.blocks
    }
    if len(exits) != 1 or entries != {loop.header}:
        raise Unschedulable("does not have exactly one way in and one way out")
    [(last, out)] = exits
    index = blocks.ranges[last][-1]
    if code[index].name.removeprefix("s_cbranch_") not in _OPPOSITES:
        raise Unschedulable(f"ends with {code[index].name}")
    [at] = {*successors[last]} - {out}
    if code[at].opcode.flow is Flow.JUMP and successors[at] == [loop.header]:
        at = loop.header

    def onwards(block: int) -> Sequence[int]:
        return () if block == last else successors[block]

    order = flow.reverse_postorder(at, onwards)
    if any(order.index(to) <= place for place, block in enumerate(order) for to in onwards(block)):
        raise Unschedulable("has a way round that does not test for its end")
    if stuck := next(filter(_is_stuck, (code[n] for n in blocks.inside(order))), None):
        raise Unschedulable(f"has `{stuck}`, which cannot be moved or moved across")
    lanes = masks.masks(function, blocks, at, [last])
    if not all(mask.has_no_more for mask in lanes.values()):
        raise Unschedulable("may turn on lanes that were masked when it began")
    *items, _ = _laid_out(code, blocks, order)
    closing = [Item(opposite(code[index]) if out in blocks.jumps[index] else code[index], index)]
    if not lanes[index].has_all:
        while items and items[-1].instruction.unit in (Unit.WAIT, Unit.NOP) and items[-1].label is None:
            items.pop()
        closing[:0] = items[-1:]
        narrowing, origin = closing[0][:2]
        is_narrowing = narrowing.name == "s_andn2_b64" and narrowing.operands[:2] == ("exec", "exec")
        if not (is_narrowing and origin and lanes[origin].has_all and items.pop().label is None):
            raise Unschedulable("changes EXEC in a way that is not understood")
    lead_in = () if at == loop.header else flow.reachable([loop.header], onwards)
    return Trip(
        pieces=tuple(_pieces(items, {n for n, mask in lanes.items() if mask.has_all})),
        closing=tuple(closing),
        at=at,
        dropped=tuple(blocks.inside(loop.blocks.difference(lead_in))),
        out=out,
    )


def _is_stuck(each: Instruction) -> bool:
    """What it does depends on where it stands, or it changes what the others do."""
    if each.opcode.flow is Flow.BRANCH:
        return not each.reads
    is_placed = each.name in ("s_getpc_b64", "v_mfma_ld_scale_b32") or "@" in each.text
    return is_placed or bool(each.writes & MODE.bits) or each.opcode.flow in (Flow.CALL, Flow.COMPUTED)


def _laid_out(code: Sequence[Instruction], blocks: Blocks, order: Sequence[int]) -> list[Item]:
    """The blocks one after another, with only the jumps that this takes. A label is the place of a block."""
    items: list[Item] = []
    places, targets = {block: place for place, block in enumerate(order)}, {0}
    for place, block in enumerate(order):
        if place in targets and items:
            if items[-1].label is not None:  # an empty block lies between
                items.append(Item(Instruction("s_nop", "0"), block=-place))
            items[-1] = items[-1]._replace(label=place)
        own = place if max(targets) > place else None
        *body, end = (Item(code[index], index, own) for index in blocks.ranges[block])
        *others, following = (places.get(to) for to in blocks.successors[block])
        if block == order[-1]:
            return [*items, *body, end]
        items += body
        if others or end.instruction.opcode.flow is Flow.NEXT:
            items.append(end._replace(target=others[0]) if others else end)
        if following != place + 1:
            items.append(Item(Instruction("s_branch"), block=-place - len(order), target=following))
        targets.update(item.target for item in items[-2:] if item.target)
    return items


def _pieces(items: Sequence[Item], unmasked: set[int]) -> Iterator[Piece]:
    piece: list[Item] = []
    open_labels: set[int | None] = set()
    for item in items:
        if piece and not open_labels - {None} and item.origin in unmasked:
            yield tuple(piece)
            piece = []
        piece.append(item)
        open_labels = (open_labels | {item.target}) - {item.label}
    if piece:
        yield tuple(piece)
