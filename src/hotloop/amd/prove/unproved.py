"""The one way in which a proof fails."""

from __future__ import annotations

from hotloop.amd.isa import registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.locations import SLOTS


class Unproved(Exception):
    """Its message is a sentence that says where the new code may differ from the old, and how."""


def cited(each: Instruction) -> str:
    return f"`{each}` at {each.place}"


def cited_old(each: Instruction) -> str:
    return f"the old {cited(each)}"


def location_name(location: int) -> str:
    if location < SLOTS.first:
        return registers.name(1 << location)
    return f"the scratch word at offset {4 * (location - SLOTS.first)}"
