"""Where a machine function may run with some lanes switched off."""

from __future__ import annotations

from hotloop.base.flow import reachable
from hotloop.llvm.mir import mir


def narrowed_blocks(function: mir.Function) -> set[int]:
    """The blocks that write EXEC, and all that can run after one."""
    successors = {block.number: block.successors for block in function.blocks}
    writers = (block.number for block in function.blocks if any(i.writes_exec for i in block.instructions))
    return set(reachable(writers, successors.__getitem__))
