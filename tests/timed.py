"""The cycle model on a few instructions, which are written with `; ` between them."""

import hotloop
from helpers import write
from linted import saved

MFMA = "v_mfma_f32_16x16x16_f16 a[0:3], v[4:5], v[6:7], a[0:3]"
VALU = "v_add_f32_e32 v8, v9, v10"
LOAD = "global_load_dword v2, v1, s[2:3]"
ADVANCE = "s_add_u32 s2, s2, 0x100000"  # to new lines in each trip
WAIT = "s_waitcnt vmcnt(0)"
ARGUMENT = "s_load_dword s4, s[0:1], 8; s_waitcnt lgkmcnt(0)"
ALONE = {"next_free_vgpr": 512, "accum_offset": 256}  # one wave on a SIMD


def times(count, *instructions):
    return "; ".join(instructions * count)


def trip(folder, text, cpu="gfx942", **options):
    """As a bare loop."""
    file = write(folder / "trip.s", text.replace("; ", "\n"))
    [kernel] = hotloop.cycles(file, loop=True, mcpu=cpu, **options).kernels
    return kernel.loops[0]


def looped(body, label="again", counter="s5", bound="s4"):
    return (
        f"s_mov_b32 {counter}, 0; {label}:; {body}; s_add_i32 {counter}, {counter}, 1; "
        f"s_cmp_lt_i32 {counter}, {bound}; s_cbranch_scc1 {label}"
    )


def modelled(folder, body, cpu="gfx942", block=256, latency=None, **fields):
    """As a kernel, with an argument in s4 and four times each work-item's number in v1."""
    file = saved(folder, f"{ARGUMENT}; {body}", cpu, **ALONE | fields)
    [kernel] = hotloop.cycles(file, block=block, latency=latency).kernels
    return kernel


def stalls(loop, cause):
    return sum(each.cycles for each in loop.stalls if each.cause == cause)


def advice(loop):
    return {each.kind: each for each in loop.advice}
