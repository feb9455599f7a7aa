"""The edits to one kernel's MIR, spelled out so that applying them takes no decisions."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hotloop.base.errors import HotloopError
from hotloop.commands.tune.recompute import recompute
from hotloop.commands.tune.unpack import unpack
from hotloop.llvm.experiment.pins import Pinner
from hotloop.llvm.experiment.round_trip import can_edit
from hotloop.llvm.mir import mir


@dataclass(frozen=True, slots=True)
class Edits:
    """Applied in the order of the fields."""

    unpack: frozenset[int] = frozenset()  # blocks
    recompute: frozenset[int] = frozenset()  # virtual registers
    order: Mapping[int, tuple[int, ...]] = field(
        default_factory=dict
    )  # by block: its instructions' old positions
    pin: frozenset[int] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.unpack or self.recompute or self.order or self.pin)


def apply(function: mir.Function, edits: Edits) -> mir.Function:
    if not can_edit(function) or not function.classes.keys() >= edits.recompute | edits.pin:
        raise HotloopError(f"its edits do not fit {function.name}")
    function = recompute(unpack(function, edits.unpack), edits.recompute)
    return Pinner(function).pin(reordered(function, edits.order), edits.pin)


def reordered(function: mir.Function, orders: Mapping[int, tuple[int, ...]]) -> mir.Function:
    blocks = {block.number: block for block in function.blocks}
    for number, order in orders.items():
        if number not in blocks or sorted(order) != list(range(len(blocks[number].instructions))):
            raise HotloopError(f"its order for block {number} does not fit {function.name}")
        blocks[number] = replace(
            blocks[number], instructions=tuple(blocks[number].instructions[i] for i in order)
        )
    return replace(function, blocks=tuple(blocks.values()))
