"""`lint` and the emulator on a few instructions. The lines that they name count from the first of those."""

import numpy as np

import hotloop
from formulas import Case
from helpers import write
from tiny_kernel import assembly

FIELDS = {"group_segment_fixed_size": 8192, "next_free_sgpr": 32, "next_free_vgpr": 32, "accum_offset": 32}
BEFORE = 9  # lines
ARGUMENT = "s_load_dword s4, s[2:3], 0; s_waitcnt lgkmcnt(0)"  # a number that only a launch shows
SYNC = "s_waitcnt lgkmcnt(0); s_barrier"


def saved(folder, body, cpu="gfx942", **fields):
    return write(folder / "k.s", assembly(body, f"{cpu}:xnack-", **FIELDS | fields))


def linted(folder, body, cpu="gfx942", block=256, **fields):
    [kernel] = hotloop.lint(saved(folder, body, cpu, **fields), block=block).kernels
    return kernel


def found(kernel):
    """Each finding's kind, its two lines and what to insert."""
    return [
        (each.kind, each.first.line - BEFORE, each.line - BEFORE, each.fix and "; ".join(each.fix.insert))
        for each in kernel.findings
    ]


def faults(file, argument=0, block=256):
    """Their kinds. The kernels here do not trouble to write all that they read."""
    launch = Case([np.full(4096, argument, np.uint32)], {}, block=block).write(file.parent)
    return {str(fault.kind) for fault in hotloop.run(file, launch).faults} - {"unwritten"}
