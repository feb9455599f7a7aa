"""A kernel in assembly round a few instructions, which are written with `; ` between them."""

# The body starts on line 10, with the buffer in s[2:3] and each lane's offset in v1. It leaves its result in v2.
KERNEL = """.amdgcn_target "amdgcn-amd-amdhsa--{cpu}"
.text
.globl k
.p2align 8
.type k,@function
k:
  s_load_dwordx2 s[2:3], s[0:1], 0x0
  v_lshlrev_b32_e32 v1, 2, v0
  s_waitcnt lgkmcnt(0)
{body}
  global_store_dword v1, v2, s[2:3]
  s_endpgm
.section .rodata
.p2align 6
.amdhsa_kernel k
{fields}
.end_amdhsa_kernel
"""
FIELDS = {
    "user_sgpr_kernarg_segment_ptr": 1,
    "kernarg_size": 8,
    "group_segment_fixed_size": 512,
    "private_segment_fixed_size": 16,
    "enable_private_segment": 1,
    "next_free_vgpr": 16,
    "next_free_sgpr": 12,
    "accum_offset": 12,
}


def assembly(body, cpu="gfx942", **fields):
    lines = "\n".join(f"  .amdhsa_{name} {value}" for name, value in (FIELDS | fields).items())
    return KERNEL.format(body=body.replace("; ", "\n"), cpu=cpu, fields=lines)
