"""A kernel round an old loop and its new lines, both written with `; ` between the instructions."""

from hotloop.amd.analysis.blocks import Blocks
from hotloop.amd.code import assembly, rewrites
from hotloop.amd.code.rewrites import Line, Loop, Rewrite
from hotloop.amd.prove.kernel import Unproved, require_same

# Its arguments are two buffers, in s[4:5] and s[6:7]. Each lane's offset is in v1, and the result in v2.
START = "s_load_dwordx4 s[4:7], s[0:1], 0x0; v_lshlrev_b32_e32 v1, 2, v0; s_waitcnt lgkmcnt(0)"
STORE = "global_store_dword v1, v2, s[6:7]"
KERNEL = """.amdgcn_target "amdgcn-amd-amdhsa--gfx942"
.text
.type other,@function
other:
  v_mov_b32_e32 v0, 7
  s_setpc_b64 s[30:31]
.size other, 8
.type k,@function
k:
{code}
  s_endpgm
.Lfunc_end:
.size k, .Lfunc_end-k
.section .rodata
.amdhsa_kernel k
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_group_segment_fixed_size 512
  .amdhsa_private_segment_fixed_size 16
  .amdhsa_enable_private_segment 1
  .amdhsa_next_free_vgpr 48
  .amdhsa_next_free_sgpr 32
  .amdhsa_accum_offset 32
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.kernels:
  - .agpr_count: 16
    .args:
      - {{.offset: 0, .size: 8, .value_kind: global_buffer}}
      - {{.offset: 8, .size: 8, .value_kind: global_buffer}}
    .max_flat_workgroup_size: 512
    .private_segment_fixed_size: 16
    .sgpr_count: 38
    .symbol: k.kd
    .vgpr_count: 48
.end_amdgpu_metadata
"""
DRAIN = "s_waitcnt vmcnt(0) lgkmcnt(0)"
VM, LGKM = "s_waitcnt vmcnt(0)", "s_waitcnt lgkmcnt(0)"
COUNT = "s_add_i32 s8, s8, -1; s_cmp_lg_u32 s8, 0"
PROVED = "proved"


def lines(*parts):
    return [line for part in parts for line in part.split("; ") if line]


def text_of(*parts):
    return KERNEL.format(code="\n".join(lines(START, *parts)))


def analysed(code, edit=str):
    """The function, its blocks and its kernel, and the index of the first instruction of `code`."""
    program = assembly.parse(edit(text_of(code)))
    function = program.functions["k"]
    return function, Blocks(program, function), program.kernels[0], len(lines(START))


def counted(body):
    """An old loop."""
    return f".Lat:; {body}; {COUNT}; s_cbranch_scc1 .Lat"


def plain(body, entry="", leaving=""):
    """New lines for a `counted` loop."""
    return f"{DRAIN}; {entry}; .1:; {body}; {COUNT}; s_cbranch_scc1 .1; {leaving}; {DRAIN}"


def rotated(first, body, last):
    """Likewise, with the count in the early stage."""
    return (
        f"{DRAIN}; {first}; {COUNT}; s_cbranch_scc0 .2; {DRAIN}; "
        f".1:; {body}; {COUNT}; s_cbranch_scc1 .1; .2:; {DRAIN}; {last}; {DRAIN}"
    )


def _size(*parts):
    return sum(not line.endswith(":") for line in lines(*parts))


def loop_of(old, new, before=""):
    """All of `old` is dropped. Its trip starts at the label `.Lat`, and it leaves to what follows it."""
    first = _size(START, before)
    end = first + _size(old)
    at = first + _size(old.partition(".Lat:")[0])
    return Loop(at, tuple(range(first, end)), end, tuple(map(Line, lines(new))))


def judged(text, *loops, edit=str, distinct=(), **resources):
    """`PROVED`, or why not. `edit` changes the new text."""
    old = assembly.parse(text)
    rewrite = {"k": Rewrite(loops, 32, 16, 32, 16)._replace(**resources)}
    new = assembly.parse(edit(rewrites.applied(text, old, rewrite)))
    try:
        require_same(old, new, rewrite, {"k": frozenset(distinct)})
    except Unproved as error:
        return str(error)
    return PROVED


def verdict(old, new, before="", after=STORE, **options):
    return judged(text_of(before, old, after), loop_of(old, new, before), **options)
