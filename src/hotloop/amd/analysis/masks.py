"""Where EXEC is known to have all the lanes that it had at some earlier place, and no others.

Compilers split a mask over pairs of scalar registers and join it again. So the facts are about sets of pairs.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import NamedTuple

from hotloop.amd.analysis.blocks import Blocks
from hotloop.amd.code.program import Function
from hotloop.amd.isa import registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import Flow, Trait, Unit
from hotloop.amd.isa.registers import EXEC
from hotloop.base import flow

_EXEC, _RESULT, _CONSTANT = EXEC.bits, -1, 0  # the last two stand for pairs too
_MOST_COVERS = 16
_Pairs = frozenset[int]


class Mask(NamedTuple):
    """How EXEC stands to the first one, before an instruction."""

    has_all: bool
    has_no_more: bool


class _Facts(NamedTuple):
    covers: frozenset[_Pairs]  # each has all the lanes between its pairs
    within: _Pairs  # none of these has any other lane


def masks(function: Function, blocks: Blocks, start: int = 0, ends: Container[int] = ()) -> dict[int, Mask]:
    """For each instruction that is reached from the block `start`, without leaving a block of `ends`."""
    found = {}

    def through(block: int, facts: _Facts) -> list[tuple[int, _Facts]]:
        for index in blocks.ranges[block]:
            found[index] = Mask(frozenset([_EXEC]) in facts.covers, _EXEC in facts.within)
            each = function.instructions[index]
            if each.opcode.flow is Flow.CALL or Trait.UNLISTED in each.opcode.traits:
                facts = _Facts(frozenset(), frozenset())
            elif each.writes:
                facts = _after(each, facts)
        return [] if block in ends else [(to, facts) for to in blocks.successors[block]]

    def join(a: _Facts, b: _Facts) -> _Facts:
        return _Facts(_least(x | y for x in a.covers for y in b.covers), a.within & b.within)

    flow.solve({start: _Facts(frozenset([frozenset([_EXEC])]), frozenset([_EXEC]))}, through, join, rank=int)
    return found


def _after(each: Instruction, facts: _Facts) -> _Facts:
    named, (_, operation, *rest) = each.effects.named, (*each.name.split("_"), "")
    if each.name.startswith("v_cmpx_"):
        left = _without(facts, each.writes)
        return left._replace(within=left.within | facts.within & {_EXEC})
    if each.unit is not Unit.SALU or not named:
        return _without(facts, each.writes)
    sources = [span.bits if span else _CONSTANT for span in map(registers.span, each.operands[1:])]
    if rest[0] == "saveexec" and not named[0] & _EXEC:
        facts = _computed(facts, operation, [*sources, _EXEC])
        facts = _renamed(_without(facts, named[0] | each.writes & ~_EXEC), _EXEC, named[0])
        return _renamed(facts, _RESULT, _EXEC)
    if rest[0] != "b64":
        return _without(facts, each.writes)
    facts = _computed(facts, operation, sources)
    if operation == "mov" and each.operands[1] == "0":
        facts = facts._replace(within=facts.within | {_RESULT})
    return _renamed(_without(facts, each.writes), _RESULT, named[0])


def _computed(facts: _Facts, operation: str, sources: list[int]) -> _Facts:
    """With what holds of `_RESULT`."""
    result, inside = frozenset([_RESULT]), [source in facts.within for source in sources]
    covers = [*facts.covers]
    if operation in ("mov", "or"):
        covers += [cover - {*sources} | result for cover in facts.covers if not cover.isdisjoint(sources)]
    # The lanes of the first source are in the result or in the second.
    for first, second in {"andn2": [sources], "xor": [sources, sources[::-1]]}.get(operation, ()):
        covers += [cover - {first} | {second} | result for cover in facts.covers if first in cover]
    tests = {"and": any(inside), "andn2": any(inside[:1]), **dict.fromkeys(("mov", "or", "xor"), all(inside))}
    known = _least(cover for cover in covers if _CONSTANT not in cover)
    return _Facts(known, facts.within | result if tests.get(operation) else facts.within)


def _without(facts: _Facts, written: int) -> _Facts:
    lost = {pair for pairs in (*facts.covers, facts.within) for pair in pairs if pair > 0 and pair & written}
    return _Facts(frozenset(filter(lost.isdisjoint, facts.covers)), facts.within - lost) if lost else facts


def _renamed(facts: _Facts, old: int, new: int) -> _Facts:
    def renamed(pairs: _Pairs) -> _Pairs:
        return pairs - {old} | {new} if old in pairs else pairs

    return _Facts(frozenset(map(renamed, facts.covers)), renamed(facts.within))


def _least(covers: Iterable[_Pairs]) -> frozenset[_Pairs]:
    kept: list[_Pairs] = []
    for cover in sorted({*covers}, key=lambda cover: (len(cover), sorted(cover))):
        if len(kept) < _MOST_COVERS and not any(other <= cover for other in kept):
            kept.append(cover)
    return frozenset(kept)


def narrows(each: Instruction) -> bool:
    """Whether an instruction that writes EXEC can only turn lanes off."""
    if each.name == "s_and_b64":
        return "exec" in each.operands[1:]
    if each.name == "s_andn2_b64":
        return each.operands[1] == "exec"
    return each.name.startswith(("s_and_saveexec", "v_cmpx_"))


def crosses_lanes(each: Instruction) -> bool:
    """Whether it may read or write lanes that are not active."""
    traits = each.effects.traits
    if each.unit is Unit.LDS:
        return not traits & Trait.ATOMIC or "_tr_" in each.name
    return each.unit is Unit.MFMA or bool(traits & (Trait.DPP | Trait.PERMLANE | Trait.LANE_ACCESS))
