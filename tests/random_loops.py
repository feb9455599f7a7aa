"""Seeded random kernels round one loop. They have no races, and `lint` supplies their waits and nops.

The arguments are a buffer that is only read, one that the loop may change, one for the results, and the
number of trips, with a hexadecimal digit for each work-group.
"""

import random
from itertools import count
from types import SimpleNamespace

import numpy as np

from formulas import Case
from hotloop.amd.check.kernel import Checks
from hotloop.amd.code import assembly
from hotloop.amd.mend.mender import Mender
from hotloop.commands.tune import safety

KERNEL = """.amdgcn_target "amdgcn-amd-amdhsa--{target}"
.text
.globl k
.p2align 8
.type k,@function
k:
{code}
.Lfunc_end:
.size k, .Lfunc_end-k
.section .rodata
.p2align 6
.amdhsa_kernel k
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_kernarg_size 28
  .amdhsa_group_segment_fixed_size 8192
  .amdhsa_private_segment_fixed_size {scratch}
  .amdhsa_enable_private_segment {has_scratch}
  .amdhsa_next_free_vgpr {total}
  .amdhsa_next_free_sgpr 48
  .amdhsa_accum_offset {vgprs}
.end_amdhsa_kernel
.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - .agpr_count: 16
    .args:
      - {{.offset: 0, .size: 8, .value_kind: global_buffer}}
      - {{.offset: 8, .size: 8, .value_kind: global_buffer}}
      - {{.offset: 16, .size: 8, .value_kind: global_buffer}}
      - {{.offset: 24, .size: 4, .value_kind: by_value}}
    .group_segment_fixed_size: 8192
    .kernarg_segment_align: 8
    .kernarg_segment_size: 28
    .max_flat_workgroup_size: 128
    .name: k
    .private_segment_fixed_size: {scratch}
    .reqd_workgroup_size: [128, 1, 1]
    .sgpr_count: 54
    .symbol: k.kd
    .vgpr_count: {total}
    .wavefront_size: 64
.end_amdgpu_metadata
"""
# A lane has 16 bytes at v1 and a word at v4. A lane of the other wave has those at v2 and v5. v3 is an offset
# that changes, v6 counts a lane's trips, and v7 holds spilled scalars. s[12:15] is the buffer in s[4:5].
START = (
    "s_load_dwordx4 s[4:7], s[0:1], 0x0; s_load_dwordx2 s[8:9], s[0:1], 0x10; s_load_dword s10, s[0:1], 0x18; "
    "s_lshl_b32 s2, s2, 2; s_lshr_b32 s10, s10, s2; s_and_b32 s10, s10, 15; s_lshl_b32 s2, s2, 14; "
    "s_add_u32 s6, s6, s2; s_addc_u32 s7, s7, 0; s_add_u32 s8, s8, s2; s_addc_u32 s9, s9, 0; "
    "v_lshlrev_b32_e32 v1, 4, v0; v_xor_b32_e32 v2, 0x410, v1; v_mov_b32_e32 v3, v1; "
    "v_lshlrev_b32_e32 v4, 2, v0; v_xor_b32_e32 v5, 0x104, v4; v_mov_b32_e32 v7, 0; v_readfirstlane_b32 s16, v4; "
    "s_mov_b32 s12, s4; s_and_b32 s13, s5, 0xffff; s_mov_b32 s14, 0x8000; s_mov_b32 s15, 0x20000; "
    "s_load_dwordx8 s[24:31], s[4:5], 0x0; s_load_dwordx4 s[32:35], s[4:5], 0x20; s_mov_b32 s17, 0; "
    "v_cmp_lt_u32_e32 vcc, 40, v0; s_mov_b32 m0, s16; "
    "global_load_dwordx4 v[8:11], v1, s[4:5]; ds_write_b128 v1, v[8:11]; ds_write_b128 v1, v[8:11] offset:2048; "
    "ds_write_b32 v4, v9 offset:4096"
)
DRAIN = "s_waitcnt vmcnt(0) lgkmcnt(0); s_barrier"
CHOICES = {
    "n": range(4),
    "word": range(0, 16, 4),
    "slot": range(0, 32, 4),
    "direct": ["buffer_load_dword v3, s[12:15], s17 offen lds", "global_load_lds_dword v3, s[4:5]"],
}
# In a pattern, v, a, x (either), s and m (a mask) are random registers, and a digit is a number of words.
PLAIN = {
    "arithmetic": [
        *["v_add_u32_e32 {v}, {v}, {v}", "v_xad_u32 {v}, {v}, {v}, {v}", "v_sub_u32_e32 {v}, {s}, {v}"] * 2,
        "v_mad_u64_u32 {v2}, {m}, {v}, {v}, {v2}",
        "v_lshlrev_b64 {v2}, 1, {v2}",
        "v_cvt_f32_u32_e32 v8, {v}; v_sqrt_f32_e32 {v}, v8",
        "v_cvt_f32_u32_e32 v8, {v}; v_cvt_f32_i32_e32 v9, {v}; v_fmac_f32_e32 v8, v9, v9",
        "v_cvt_f32_u32_e32 v8, {v}; v_cvt_f32_i32_e32 v9, {v}; v_pk_mul_f32 {v2}, v[8:9], v[8:9] op_sel:[1,0]",
        "v_add_u32_sdwa {v}, {v}, {v} dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:BYTE_1 src1_sel:DWORD",
        "v_dot4c_i32_i8_e32 {v}, {v}, {v}",
        "v_swap_b32 {v}, {v}",
        "v_mov_b32_e32 {v}, {s}",
    ],
    "flags": [
        "v_cmp_lt_u32_e32 vcc, {v}, {v}",
        "v_cmp_lt_i32_e64 {m}, {v}, {v}",
        "v_cndmask_b32_e32 {v}, {v}, {v}, vcc",
        "v_cndmask_b32_e64 {v}, {v}, {v}, {m}",
        "v_add_co_u32_e32 {v}, vcc, {v}, {v}; v_addc_co_u32_e32 {v}, vcc, {v}, {v}, vcc",
        "s_xor_b64 vcc, vcc, {m}",
        "v_cvt_f32_u32_e32 v8, {v}; v_div_fmas_f32 {v}, v8, 1.0, v8",
    ],
    "scalars": [
        "s_add_u32 {s}, {s}, {s}; s_addc_u32 {s}, {s}, s11",
        "s_cmp_lt_u32 {s}, {s}; s_mul_i32 {s}, {s}, 77; s_cselect_b32 {s}, {s}, {s}",
        "s_xor_b64 {m}, {m}, {m}",
        "s_mov_b32 {s}, {s}",
        "s_mov_b64 {m}, {m}",
        "s_addk_i32 {s}, 0x123",
        "s_cmp_lt_i32 {s}, {s}; s_cmov_b32 {s}, {s}",
    ],
    "moves": [
        *["v_mov_b32_e32 {v}, {v}", "v_accvgpr_read_b32 {v}, {a}", "v_accvgpr_write_b32 {a}, {v}"] * 2,
        "v_accvgpr_mov_b32 {a}, {a}",
        "v_pk_mov_b32 {v2}, {v2}, {v2} op_sel:[1,0]",
    ],
    "loads": [
        "global_load_dword {x}, v3, s[4:5] offset:{word}",
        "global_load_dwordx4 {x4}, v3, s[4:5]",
        "buffer_load_dwordx2 {x2}, v3, s[12:15], s17 offen",
        "global_load_short_d16_hi {v}, v3, s[4:5]",
        "v_and_b32_e32 v8, 0xffc, {v}; global_load_dword {v}, v8, s[4:5]",
        "v_add_u32_e32 v3, 0x90, v3; v_and_b32_e32 v3, 0x3ff0, v3",
    ],
    "stores": [
        "global_store_dword v1, {x}, s[6:7] offset:{word}",
        "global_store_dwordx4 v1, {x4}, s[6:7]",
        "global_load_dword {x}, v1, s[6:7] offset:{word}",
        "global_load_dwordx2 {x2}, v1, s[6:7]",
    ],
    "atomics": [
        "global_atomic_add v1, {x}, s[6:7] offset:{word}",
        "global_atomic_add {v}, v1, {v}, s[6:7] offset:{word} sc0",
        "global_atomic_cmpswap {v}, v1, {v2}, s[6:7] sc0",
        "ds_add_rtn_u32 {v}, v1, {v} offset:{word}",
        "ds_xor_b32 v1, {x} offset:{word}",
    ],
    "lds": [
        "ds_write_b32 v1, {x} offset:{word}",
        "ds_write2_b32 v1, {v}, {v} offset1:2",
        "ds_read_b32 {x}, v1 offset:{word}",
        "ds_read2_b32 {x2}, v1 offset0:3 offset1:1",
        "ds_read_b128 {x4}, v1",
    ],
    "scalar loads": [
        "s_load_dword {s}, s[4:5], s17",
        "s_load_dwordx2 {m}, s[4:5], {word}",
        "s_add_i32 s17, s17, 4",
    ],
    "spills": [
        "scratch_store_dword off, {x}, off offset:{slot}",
        "scratch_store_dwordx4 off, {x4}, off offset:{slot}",
        "scratch_load_dword {x}, off, off offset:{slot}",
        "scratch_load_dwordx2 {x2}, off, off offset:{slot}",
    ],
    "stack": ["scratch_store_byte off, {v}, off offset:{slot}", "scratch_load_ushort {v}, off, off offset:2"],
    "inline assembly": [
        ";;#ASMSTART; v_xor_b32 {v}, {v}, {v}; ;;#ASMEND",
        ";;#ASMSTART; s_waitcnt vmcnt({n}); ;;#ASMEND",
        "s_waitcnt vmcnt(2{n})",
        ";;#ASMSTART; s_nop {n}; ;;#ASMEND",
        "s_setprio {n}",
        "buffer_inv sc1",
    ],
}
CROSSING = {
    "mfma": [
        "v_mfma_i32_16x16x32_i8 {v4}, {x2}, {x2}, {v4}",
        "v_mfma_i32_16x16x32_i8 {a4}, {x2}, {x2}, {a4}",
        "v_mfma_i32_16x16x32_i8 a[0:3], {x2}, {x2}, a[0:3]",
        "v_mfma_i32_32x32x16_i8 a[0:15], {x2}, {x2}, a[0:15]",
        "v_mfma_i32_16x16x32_i8 {x4}, {x2}, {x2}, 0",
    ],
    "lanes": [
        "v_add_u32_dpp {v}, {v}, {v} row_shr:1 row_mask:0xf bank_mask:0xf",
        "v_mov_b32_dpp {v}, {v} row_mirror row_mask:0xf bank_mask:0xf bound_ctrl:1",
        "ds_bpermute_b32 {v}, v5, {v}",
        "v_readlane_b32 {s}, {v}, 3",
        "v_readfirstlane_b32 {s}, {v}",
    ],
    "lane spills": ["v_writelane_b32 v7, {s}, {n}", "v_readlane_b32 {s}, v7, {n}"],
}
# How a wave writes its part of an area, and how it reads the other's. A barrier lies between the two.
SHARED = {
    "barriers": ("ds_write_b64 v1, {x2} offset:2048", "ds_read_b64 {x2}, v2 offset:2048"),
    "direct loads": (
        "s_add_i32 m0, s16, 0x1000; {direct}",
        "ds_read_b32 {x}, v5 offset:4096",
    ),
    "messages": (
        "global_store_dword v1, {x}, s[6:7] offset:2048",
        "global_load_dword {x}, v2, s[6:7] offset:2048",
    ),
}
# A letter in capitals is code, @ is the start of a label, and what follows | lies after the kernel's end.
BRANCHES = [
    "s_bitcmp1_b32 {s}, {n}; s_cbranch_scc1 @a; B; @b: | @a:; A; s_branch @b",
    "s_bitcmp1_b32 {s}, {n}; s_cbranch_scc1 @a; A; @a:",
    "s_bitcmp1_b32 s11, 0; s_cbranch_scc0 @a; A; s_branch @b; @a:; B; @b:",
    "v_cmp_eq_u32_e32 vcc, {v}, {v}; s_cbranch_vccnz @a; A; s_bitcmp1_b32 {s}, 1; s_cbranch_scc1 @a; B; @a:",
]
MASKS = [
    "v_cmp_lt_u32_e32 vcc, {v}, {v}; s_and_saveexec_b64 {saved}, vcc; A; s_or_b64 exec, exec, {saved}",
    "v_cmp_gt_u32_e32 vcc, 9, v0; s_and_saveexec_b64 {saved}, vcc; s_cbranch_execz @a; A; @a:; "
    "s_or_b64 exec, exec, {saved}",
    "s_and_saveexec_b64 {saved}, {m}; s_xor_b64 {saved}, exec, {saved}; s_cbranch_execz @a; A; @a:; "
    "s_andn2_saveexec_b64 {saved}, {saved}; s_cbranch_execz @b; B; @b:; s_or_b64 exec, exec, {saved}",
    "s_mov_b64 {saved}, exec; v_cmpx_lt_u32_e32 vcc, {v}, {v}; A; s_mov_b64 exec, {saved}",
]
_GUARD, _COUNT = "s_cmp_eq_u32 s10, 0; s_cbranch_scc1 @z", "s_add_i32 s11, s11, 1; s_cmp_lt_u32 s11, s10"
_IF_SET = "s_and_b64 s[2:3], s[2:3], exec; s_cselect_b32 s2, 1, 0; s_cmp_lg_u32 s2, 1"
LOOPS = {
    "counted": [
        f"{_GUARD}; @a:; A; B; {_COUNT}; s_cbranch_scc1 @a; @z:",
        f"{_GUARD}; @a:; A; {_COUNT}; s_cselect_b64 s[2:3], -1, 0; B; s_and_b64 vcc, exec, s[2:3]; "
        "s_cbranch_vccz @z; s_branch @a; @z:",
    ],
    "lead-in": [
        f"s_mov_b32 s11, -1; @a:; A; {_COUNT}; s_cbranch_scc0 @z; B; s_branch @a; @z:",
        f"s_mov_b32 s11, -1; s_branch @b; @a:; B; @b:; A; {_COUNT}; s_cbranch_scc1 @a",
    ],
    "decided branches": [
        f"s_mov_b32 s11, -1; s_branch @b; @a:; B; s_mov_b64 s[2:3], 0; {_IF_SET}; s_cbranch_scc0 @z; "
        f"@b:; A; {_COUNT}; s_cbranch_scc1 @a; s_mov_b64 s[2:3], -1; {_IF_SET}; s_cbranch_scc1 @b; @z:",
        f"{_GUARD}; @a:; A; s_mov_b64 s[2:3], -1; s_andn2_b64 vcc, exec, s[2:3]; s_cbranch_vccnz @z; "
        f"B; {_COUNT}; s_cbranch_scc1 @a; @z:",
    ],
    "divergent": [
        f"{_GUARD}; v_and_b32_e32 v6, 3, v0; s_mov_b64 s[2:3], 0; @a:; A; v_add_u32_e32 v6, 1, v6; "
        "v_cmp_le_u32_e32 vcc, s10, v6; s_or_b64 s[2:3], vcc, s[2:3]; B; s_andn2_b64 exec, exec, s[2:3]; "
        "s_cbranch_execnz @a; s_or_b64 exec, exec, s[2:3]; @z:"
    ],
}
AROUND = {
    "nested": f"s_mov_b32 s18, 2; @a:; s_mov_b32 s11, 0; A; {DRAIN}; s_add_i32 s18, s18, -1; "
    "s_cmp_lg_u32 s18, 0; s_cbranch_scc1 @a",
    "masked": "v_cmp_lt_u32_e32 vcc, 20, v0; s_and_saveexec_b64 s[20:21], vcc; A; s_or_b64 exec, exec, s[20:21]",
}
FEATURES = (*PLAIN, *CROSSING, *SHARED, *LOOPS, *AROUND, "branches", "masks", "noalias")


def launch(folder):
    """Its work-groups make 0, 1, 2 and 5 trips."""
    words = np.random.default_rng(0).integers(0, 2**32, (3, 65536), np.uint32)
    return Case([*words, 0x5210], {}, grid=(4,), block=128).write(folder)


class _WithoutRaces(Checks):
    """Looking for races takes most of the time."""

    lds = SimpleNamespace(found=())


def with_waits(text):
    def check(added):
        program = assembly.parse(safety.mended(text, added))
        return [_WithoutRaces(program, kernel) for kernel in program.kernels]

    return safety.mended(text, Mender(assembly.parse(text), check, strict=False).additions(check({})))


class RandomLoop:
    def __init__(self, seed):
        self._pick = pick = random.Random(seed)
        self.cpu = pick.choice(["gfx942", "gfx950"])
        self._vgprs, self._labels, self._far = pick.choice([16, 24, 48]), count(), []
        shape, around = pick.choice(["counted", *LOOPS]), pick.choice([None] * 4 + [*AROUND])
        around = None if (shape, around) == ("decided branches", "masked") else around  # EXEC may be empty
        is_whole = shape != "divergent" and around != "masked"
        optional = [*PLAIN, "branches", "masks", *([*CROSSING, *SHARED] if is_whole else [])]
        self._allowed = {"arithmetic", *(each for each in optional if pick.random() < 0.5)}
        self._allowed -= {"stack"} if pick.random() < 0.6 else set()
        self._has_scratch = not self._allowed.isdisjoint(("spills", "stack"))
        self.distinct = frozenset(pick.choice([(), (0,), (0, 1, 2)]))
        self.features = {shape, *filter(None, [around, self.distinct and "noalias"])}
        body = self._body()
        cut = pick.randint(0, len(body))
        loop = self._framed(pick.choice(LOOPS[shape]), A="; ".join(body[:cut]), B="; ".join(body[cut:]))
        loop = self._framed(AROUND.get(around, "A"), A=loop)
        before = [START, *self._inputs(), DRAIN, "s_mov_b32 s11, 0"]
        code = "; ".join([*before, loop, *self._outputs(), "s_endpgm", *self._far])
        text = KERNEL.format(
            target=self.cpu + pick.choice(["", ":xnack-"]),
            code="\n".join(filter(None, code.split("; "))),
            scratch=48 * self._has_scratch,
            has_scratch=int(self._has_scratch),
            vgprs=self._vgprs,
            total=self._vgprs + 16,
        )
        self.text = with_waits(text)

    def __getitem__(self, name):
        """What a field of a pattern stands for."""
        pick = self._pick
        if name in CHOICES:
            return pick.choice(CHOICES[name])
        name = "s2" if name == "m" else name
        bank, size = pick.choice("vva") if name[0] == "x" else name[0], int(name[1:] or 1)
        first = pick.randrange(*{"v": (8, self._vgprs), "a": (0, 16), "s": (24, 36)}[bank], size)
        return f"{bank}{first}" if size == 1 else f"{bank}[{first}:{first + size - 1}]"

    def _framed(self, frame, **parts):
        frame = frame.replace("@", f".L{next(self._labels)}").format_map(self)
        here, *far = (
            "; ".join(parts.get(line, line) for line in each.split("; ")) for each in frame.split(" | ")
        )
        self._far += far
        return here

    def _body(self):
        """The code before the first barrier shares its phase with that after the last."""
        pick, areas = self._pick, sorted(self._allowed & SHARED.keys())
        phases = [
            {area: pick.randrange(3) for area in areas} for _ in range(pick.randint(2, 4) if areas else 1)
        ]
        body = self._statements(phases[0], pick.randint(2, 10 if areas else 30))
        for phase in [*phases[1:], phases[0]] if areas else ():
            is_drained = phase.get("direct loads") == 1 or phase.get("messages", 2) != 2
            body.append(DRAIN if is_drained else "s_waitcnt lgkmcnt(0); s_barrier")
            body += self._statements(phase, pick.randint(0, 10))
        return body

    def _statements(self, phase, size, depth=0, is_masked=False):
        pick, found = self._pick, []
        patterns = PLAIN | ({} if is_masked else CROSSING)
        patterns |= {area: SHARED[area][role : role + 1] for area, role in phase.items() if role < 2}
        patterns |= {"branches": BRANCHES, "masks": MASKS} if depth < 2 else {}
        names = [name for name in patterns if name in self._allowed]
        for name in pick.choices(["arithmetic", *names], k=size):
            self.features.add(name)
            pattern = pick.choice(patterns[name]).replace("{saved}", f"s[{40 + 2 * depth}:{41 + 2 * depth}]")
            inner = {
                part: "; ".join(
                    self._statements(phase, pick.randrange(4), depth + 1, is_masked or name == "masks")
                )
                for part in "AB"
                if f"; {part};" in pattern
            }
            found.append(self._framed(pattern, **inner))
        return found

    def _inputs(self):
        quads = [("v", n) for n in range(8, self._vgprs, 4)] + [("a", n) for n in range(0, 16, 4)]
        for place, (bank, n) in enumerate(quads):
            yield f"global_load_dwordx4 {bank}[{n}:{n + 3}], v1, s[4:5] offset:{272 * place}"
        for offset in (0, 16, 32) if self._has_scratch else ():
            yield f"scratch_store_dwordx4 off, {self['x4']}, off offset:{offset}"

    def _outputs(self):
        """Some of all that the loop may change."""
        pick, share = self._pick, self._pick.choice([0.2, 0.6, 1])
        fetches = [f"v_mov_b32_e32 v6, v{n}" for n in (3, *range(8, self._vgprs))]
        fetches += [f"v_accvgpr_read_b32 v6, a{n}" for n in range(16)]
        fetches += [
            f"v_mov_b32_e32 v6, {name}" for name in ("vcc_lo", "m0", *(f"s{n}" for n in range(24, 36)))
        ]
        fetches += [f"scratch_load_dword v6, off, off offset:{4 * n}" for n in range(12 * self._has_scratch)]
        fetches += [f"ds_read_b32 v6, v1 offset:{4 * n}" for n in range(4)]
        fetches += [f"v_readlane_b32 s2, v7, {n}; v_mov_b32_e32 v6, s2" for n in range(4)]
        for fetch in (each for each in fetches if pick.random() < share):
            yield f"{fetch}; global_store_dword v4, v6, s[8:9]; v_add_u32_e32 v4, 0x200, v4"
