"""What each opcode of gfx90a, gfx942 and gfx950 reads and writes, and where it goes on.

The rows follow the instruction chapters of AMD's CDNA2 to CDNA4 ISA guides. A test compares every one with
LLVM's own tables. What a modifier changes, such as `lds` or `sc0`, is in `instruction.py`.
"""

from __future__ import annotations

import re
from enum import Enum, Flag, StrEnum, auto
from fnmatch import fnmatchcase
from functools import cache
from typing import NamedTuple

from hotloop.amd.isa import matrix
from hotloop.amd.isa.registers import EXEC, FLAT_SCRATCH, M0, MODE, SCC, VCC


class Unit(StrEnum):
    """The part of the processor that runs an instruction."""

    MFMA = "mfma"
    VALU = "valu"
    SALU = "salu"
    LDS = "lds"
    VMEM = "vmem"
    SCRATCH = "scratch"
    SMEM = "smem"
    BRANCH = "branch"
    BARRIER = "barrier"
    WAIT = "wait"
    NOP = "nop"


VECTOR_MEMORY = (Unit.VMEM, Unit.SCRATCH)
VECTOR_UNITS = (Unit.MFMA, Unit.VALU, Unit.LDS, *VECTOR_MEMORY)


class Counter(StrEnum):
    """Each counts the operations in flight of some units. `s_waitcnt` waits for it to fall."""

    VM = "vmcnt"
    LGKM = "lgkmcnt"


class Flow(Enum):
    """Where a wave goes on."""

    NEXT = auto()
    BRANCH = auto()  # at a label, or at the next instruction
    JUMP = auto()  # at a label
    COMPUTED = auto()  # at an address in registers
    CALL = auto()  # at a label or such an address, and later at the next instruction
    END = auto()


class Trait(Flag):
    NONE = 0
    LOADS = auto()
    STORES = auto()
    ATOMIC = LOADS | STORES
    TO_LDS = auto()  # a load whose data goes to LDS, at the address in M0
    OPAQUE = auto()  # it has effects that its registers do not show, so nothing may move across it
    UNLISTED = auto()  # it is not in the table, and all that is said of it is a guess from its name
    # The rules for wait states single these out.
    TRANSCENDENTAL = auto()
    DOT = auto()
    DPP = auto()
    PERMLANE = auto()
    LANE_ACCESS = auto()
    PARTIAL_WRITE = auto()  # of a byte, or of a half that is not just the low one
    XDL = auto()  # an MFMA on inputs narrower than 32 bits
    DGEMM = auto()


class Opcode(NamedTuple):
    """`roles` has a letter for each of the first operands, and the rest are read.

    `r` is read, `w` written and `x` both. `k` is written, and keeps its old value in some lanes or bits.
    `M` is written and `m` read as a flag for each lane; where the assembly leaves one out, it is VCC.
    """

    unit: Unit
    roles: str = ""
    reads: int = 0  # without naming them
    writes: int = 0
    traits: Trait = Trait.NONE
    flow: Flow = Flow.NEXT
    counters: tuple[Counter, ...] = ()

    @property
    def falls_through(self) -> bool:
        return self.flow not in (Flow.JUMP, Flow.COMPUTED, Flow.END)


_SCC, _VCC, _EXEC, _M0, _MODE, _BASE = (each.bits for each in (SCC, VCC, EXEC, M0, MODE, FLAT_SCRATCH))
_VM, _LGKM = (Counter.VM,), (Counter.LGKM,)
_LOGIC = "{and,or,xor,andn2,orn2,nand,nor,xnor}"
_ATOMIC = "atomic_{swap,cmpswap,add,sub,smin,umin,smax,umax,and,or,xor,inc,dec}"
_FLOAT_ATOMIC = "atomic_{add_f32,add_f64,min_f64,max_f64,pk_add_f16,pk_add_bf16}"
_LOAD = "load_{{u,s}{byte,short},dword{,x2,x3,x4}}"
_HALF_LOAD = "load_{ubyte,sbyte,short}_d16{,_hi}"
_STORE = "store_{{byte,short}{,_d16_hi},dword{,x2,x3,x4}}"
_FORMAT = "format_{,d16_}{x,xy,xyz,xyzw}"
_COMPARE = (
    "{{f,lt,eq,le,gt,ne,ge,t}_{i,u},{f,lt,eq,le,gt,lg,ge,o,u,nge,nlg,ngt,nle,neq,nlt,tru,class}_f}{16,32,64}"
)
_LDS_ATOMIC = (
    "{{add,sub,rsub,inc,dec}@u{32,64},{min,max}@{i,u,f}{32,64},{and,or,xor,mskor}@b{32,64},"
    "cmpst@{b,f}{32,64},add@f{32,64},pk_add@{f16,bf16}}"
)

# Braces list alternatives, as in a shell.
_SCALAR_ROWS = {
    Opcode(Unit.SALU, "w"): """s_{mov,brev,bfm}_b{32,64} s_{ff0,ff1}_i32_b{32,64} s_flbit_i32{,_b32,_b64,_i64}
        s_movk_i32 s_mul_i32 s_mul_hi_{i,u}32 s_pack_{ll,lh,hh}_b32_b16 s_sext_i32_i{8,16} s_getpc_b64
        s_bitreplicate_b64_b32""",
    Opcode(Unit.SALU, "w", writes=_SCC): f"""s_{_LOGIC}_b{{32,64}} s_{{not,wqm,quadmask,lshl,lshr}}_b{{32,64}}
        s_{{add,sub,min,max}}_{{i,u}}32 s_{{abs,absdiff}}_i32 s_ashr_i{{32,64}} s_bfe_{{i,u}}{{32,64}}
        s_bcnt{{0,1}}_i32_b{{32,64}} s_lshl{{1,2,3,4}}_add_u32""",
    Opcode(Unit.SALU, "w", _SCC, _SCC): "s_addc_u32 s_subb_u32",
    Opcode(Unit.SALU, "w", _SCC): "s_cselect_b{32,64}",
    Opcode(Unit.SALU, "x", _SCC): "s_cmov_b{32,64} s_cmovk_i32",
    Opcode(Unit.SALU, "x"): "s_mulk_i32 s_bitset{0,1}_b{32,64}",
    Opcode(Unit.SALU, "x", writes=_SCC): "s_addk_i32",
    Opcode(Unit.SALU, writes=_SCC): """s_cmp{,k}_{eq,lg,gt,ge,lt,le}_{i,u}32 s_cmp_{eq,lg}_u64
        s_bitcmp{0,1}_b{32,64}""",
    Opcode(Unit.SALU, "w", _EXEC, _EXEC | _SCC): f"""s_{_LOGIC}_saveexec_b64 s_{{andn1,orn1}}_saveexec_b64
        s_andn{{1,2}}_wrexec_b64""",
    Opcode(Unit.SALU, "w", _MODE, traits=Trait.OPAQUE): "s_getreg_b32",
    Opcode(Unit.SALU, "", _MODE, _MODE, Trait.OPAQUE): "s_setreg{,_imm32}_b32 s_setvskip s_set_gpr_idx_off",
    Opcode(Unit.SALU, "", _MODE | _M0, _MODE | _M0, Trait.OPAQUE): "s_set_gpr_idx_{on,idx,mode}",
    Opcode(Unit.SALU, "w", _M0, traits=Trait.OPAQUE): "s_movrel{s,d}_b{32,64}",
    Opcode(Unit.SALU, "", _M0, traits=Trait.OPAQUE): "s_ttracedata",
    Opcode(Unit.SALU, "", _M0 | _EXEC, traits=Trait.OPAQUE, counters=_LGKM): "s_sendmsg{,halt}",
    Opcode(Unit.SALU, traits=Trait.OPAQUE): """s_{setprio,sleep,wakeup,sethalt,setkill,trap,icache_inv}
        s_{inc,dec}perflevel s_set_valu_coexec_mode""",
    Opcode(Unit.NOP): "s_nop v_nop",
    Opcode(Unit.WAIT): "s_waitcnt",
    Opcode(Unit.BARRIER): "s_barrier",
    Opcode(Unit.BRANCH, flow=Flow.JUMP): "s_branch",
    Opcode(Unit.BRANCH, "", _SCC, flow=Flow.BRANCH): "s_cbranch_scc{0,1}",
    Opcode(Unit.BRANCH, "", _VCC, flow=Flow.BRANCH): "s_cbranch_vcc{z,nz}",
    Opcode(Unit.BRANCH, "", _EXEC, flow=Flow.BRANCH): "s_cbranch_exec{z,nz}",
    Opcode(Unit.BRANCH, flow=Flow.BRANCH): "s_cbranch_cdbg{sys,user,sys_or_user,sys_and_user}",
    Opcode(Unit.BRANCH, flow=Flow.COMPUTED): "s_setpc_b64 s_rfe{,_restore}_b64",
    Opcode(Unit.BRANCH, "", _EXEC, _EXEC, Trait.OPAQUE, Flow.COMPUTED): "s_cbranch_{g_fork,i_fork,join}",
    Opcode(Unit.BRANCH, "w", traits=Trait.OPAQUE, flow=Flow.CALL): "s_swappc_b64 s_call_b64",
    Opcode(Unit.BRANCH, flow=Flow.END): "s_endpgm{,_saved,_ordered_ps_done}",
    Opcode(Unit.SMEM, "w", traits=Trait.LOADS): "s_{,buffer_}load_dword{,x2,x4,x8,x16}",
    Opcode(Unit.SMEM, traits=Trait.STORES): "s_{,buffer_}store_dword{,x2,x4}",
    Opcode(Unit.SMEM, "w", _BASE, traits=Trait.LOADS): "s_scratch_load_dword{,x2,x4}",
    Opcode(Unit.SMEM, "", _BASE, traits=Trait.STORES): "s_scratch_store_dword{,x2,x4}",
    Opcode(Unit.SMEM, "x", traits=Trait.ATOMIC): f"s_{{,buffer_}}{_ATOMIC}{{,_x2}}",
    Opcode(Unit.SMEM, "w", traits=Trait.OPAQUE): "s_mem{,real}time",
    Opcode(Unit.SMEM, traits=Trait.OPAQUE): "s_dcache_{{inv,wb}{,_vol},discard{,_x2}} s_atc_probe{,_buffer}",
}
_VECTOR_ROWS = {
    Opcode(Unit.VALU, "w"): """v_mov_b{32,64} v_accvgpr_{{read,write}{,_b32},mov_b32} v_prng_b32
        v_{and,or,xor,xnor,not,or3,and_or,lshl_or,bfi,bfm,bfrev,ffbl,perm,alignbit,alignbyte,bitop3}_b32
        v_{lshl,lshr}rev_b{16,32,64} v_ashrrev_i{16,32,64} v_{bcnt,mbcnt_lo,mbcnt_hi}_u32_b32
        v_{add,sub,subrev,mul_lo}_u{16,32} v_{add,sub}_i32 v_{add3,xad,add_lshl,lshl_add}_u32 v_lshl_add_u64
        v_{min,max}_{i,u}{16,32} v_{min3,max3,med3}_{i,u,f}32 v_{bfe,ffbh,mul_hi}_{i,u}32
        v_{mul,mul_hi,mad}_{i32_i24,u32_u24} v_mad_{i32_i16,u32_u16} v_mad_legacy_{i16,u16,f16,f32}
        v_{lerp,sad,sad_hi,msad}_u8 v_sad_u{16,32} v_{qsad_pk_u16,mqsad_pk_u16,mqsad_u32}_u8 v_sat_pk_u8_i16
        v_{add,mul,min,max,ldexp,trunc,ceil,floor,rndne,fract,frexp_mant}_f{16,32,64} v_{sub,subrev}_f{16,32}
        v_{fma,div_fixup}_f{32,64} v_{fma,div_fixup}_legacy_f16 v_{madak,madmk}_f{16,32} v_trig_preop_f64
        v_{mad,fmaak,fmamk,fma_mix,mul_legacy,maximum3,minimum3,cubeid,cubesc,cubetc,cubema}_f32
        v_frexp_exp_{i16_f16,i32_f32,i32_f64} v_pack_b32_f16 v_screen_partition_4se_b32
        v_pk_{add,sub,min,max,mad}_{i,u}16 v_pk_{mul_lo_u16,lshlrev_b16,lshrrev_b16,ashrrev_i16,mov_b32}
        v_pk_{add,mul,fma}_f{16,32} v_pk_{min,max,minimum3,maximum3}_f16
        v_cvt_f32_{i32,u32,f16,bf16,f64,fp8,bf8,ubyte{0,1,2,3}} v_cvt_f16_{f32,i16,u16}
        v_cvt_f64_{f32,i32,u32}
        v_cvt_{i,u}32_f{32,64} v_cvt_{,norm_}{i,u}16_f16 v_cvt_{flr,rpi}_i32_f32 v_cvt_off_f32_i4
        v_cvt_pk_{{f16,bf16,u8}_f32,f32_{fp8,bf8},i16_i32,u16_u32} v_cvt_pkrtz_f16_f32
        v_cvt_pknorm_{i,u}16_f{16,32} v_cvt_scalef32_{f32_{fp8,bf8},pk_{f32,f16,bf16}_{fp8,bf8,fp4}}
        v_cvt_scalef32_{pk32_{f32,f16,bf16}_{fp6,bf6},pk32_{fp6,bf6}_{f16,bf16},2xpk16_{fp6,bf6}_f32}
        v_cvt_scalef32_sr_pk32_{fp6,bf6}_{f32,f16,bf16}""",
    # These add to their result, or write a part of it and leave the rest.
    Opcode(Unit.VALU, "x"): """v_fmac_f{32,64} v_mac_f{16,32} v_pk_fmac_f16 v_fma_mix{lo,hi}_f16
        v_{mad,min3,max3,med3}_{i,u,f}16 v_{fma,div_fixup}_f16 v_{add,sub}_i16 v_bitop3_b16
        v_ashr_pk_{i,u}8_i32 v_cvt_{pkaccum_u8,pk_fp8,pk_bf8,sr_fp8,sr_bf8,sr_f16,sr_bf16}_f32
        v_cvt_scalef32_{f16_{fp8,bf8},{pk_fp8,pk_bf8,pk_fp4,sr_fp8,sr_bf8,sr_pk_fp4}_{f32,f16,bf16}}""",
    Opcode(Unit.VALU, "w", traits=Trait.TRANSCENDENTAL): """v_{rcp,rsq,sqrt}_f{16,32,64} v_rcp_iflag_f32
        v_{exp,log,sin,cos}_f{16,32} v_{exp,log}_legacy_f32""",
    Opcode(Unit.VALU, "w", traits=Trait.DOT): """v_dot2_{f32_f16,f32_bf16,i32_i16,u32_u16}
        v_dot4_{i32_i8,u32_u8} v_dot8_{i32_i4,u32_u4}""",
    Opcode(Unit.VALU, "x", traits=Trait.DOT): "v_dot{2c_{f32_f16,f32_bf16,i32_i16},4c_i32_i8,8c_i32_i4}",
    Opcode(Unit.VALU, "Mrr"): f"v_cmp_{_COMPARE}",
    Opcode(Unit.VALU, "Mrr", writes=_EXEC): f"v_cmpx_{_COMPARE}",
    Opcode(Unit.VALU, "wMrr"): "v_{add,sub,subrev}_co_u32",
    Opcode(Unit.VALU, "wMrrm"): "v_{addc,subb,subbrev}_co_u32",
    Opcode(Unit.VALU, "ww"): "v_mad_{u64_u32,i64_i32} v_div_scale_f{32,64}",
    Opcode(Unit.VALU, "wrrm"): "v_cndmask_b32",
    Opcode(Unit.VALU, "w", _VCC): "v_div_fmas_f{32,64}",
    Opcode(Unit.VALU, "xx"): "v_swap_b32",
    Opcode(Unit.VALU, "xx", traits=Trait.PERMLANE): "v_permlane{16,32}_swap_b32",
    Opcode(Unit.VALU, "w", traits=Trait.LANE_ACCESS): "v_read{,first}lane_b32",
    Opcode(Unit.VALU, "k", traits=Trait.LANE_ACCESS): "v_writelane_b32",
    Opcode(Unit.VALU, traits=Trait.OPAQUE): "v_clrexcp v_mfma_ld_scale_b32",
    Opcode(Unit.LDS, "w", traits=Trait.LOADS): """ds_read_{b{32,64,96,128},{i,u}{8,16}}
        ds_read2{,st64}_b{32,64} ds_read_{b64_tr_b{4,8,16},b96_tr_b6}""",
    Opcode(Unit.LDS, "k", traits=Trait.LOADS): "ds_read_{i8,u8,u16}_d16{,_hi}",
    Opcode(Unit.LDS, traits=Trait.STORES): """ds_write_b{{8,16}{,_d16_hi},32,64,96,128}
        ds_write2{,st64}_b{32,64}""",
    Opcode(Unit.LDS, traits=Trait.ATOMIC): "ds_" + _LDS_ATOMIC.replace("@", "_"),
    Opcode(Unit.LDS, "w", traits=Trait.ATOMIC): "ds_"
    + _LDS_ATOMIC.replace("@", "_rtn_")
    + " ds_wrxchg{,2,2st64}_rtn_b{32,64} ds_wrap_rtn_b32 ds_condxchg32_rtn_b64",
    Opcode(Unit.LDS, "w", _M0, traits=Trait.LOADS): "ds_read_addtid_b32",
    Opcode(Unit.LDS, "", _M0, traits=Trait.STORES): "ds_write_addtid_b32",
    Opcode(Unit.LDS, "w", _M0, traits=Trait.ATOMIC): "ds_append ds_consume",
    Opcode(Unit.LDS, "w"): "ds_{permute,bpermute,swizzle}_b32",
    Opcode(Unit.LDS, "", _M0, traits=Trait.OPAQUE): "ds_nop ds_gws_{init,barrier,sema_{v,p,br,release_all}}",
    Opcode(Unit.VMEM, "w", traits=Trait.LOADS): f"""{{buffer,global}}_{_LOAD} {{,t}}buffer_load_{_FORMAT}
        image_{{load{{,_mip}}{{,_pck,_pck_sgn}},sample}}""",
    Opcode(Unit.VMEM, "k", traits=Trait.LOADS): f"{{buffer,global}}_{_HALF_LOAD} buffer_load_format_d16_hi_x",
    Opcode(Unit.VMEM, traits=Trait.STORES): f"""{{buffer,global}}_{_STORE} {{,t}}buffer_store_{_FORMAT}
        buffer_store_format_d16_hi_x image_store{{,_mip}}{{,_pck}}""",
    Opcode(
        Unit.VMEM, "x", traits=Trait.ATOMIC
    ): f"buffer_{_ATOMIC}{{,_x2}} buffer_{_FLOAT_ATOMIC} image_{_ATOMIC}",
    Opcode(Unit.VMEM, "w", traits=Trait.ATOMIC): f"global_{_ATOMIC}{{,_x2}} global_{_FLOAT_ATOMIC}",
    Opcode(Unit.VMEM, "", _M0, traits=Trait.LOADS | Trait.TO_LDS): """
        global_load_lds_{{u,s}{byte,short},dword{,x3,x4}}""",
    Opcode(Unit.VMEM, "", _M0, traits=Trait.STORES | Trait.OPAQUE): "buffer_store_lds_dword",
    Opcode(Unit.VMEM, "w"): "image_get_resinfo",
    Opcode(Unit.VMEM, traits=Trait.OPAQUE): "buffer_{inv,invl2,wbl2,wbinvl1,wbinvl1_vol}",
    Opcode(Unit.VMEM, "w", _BASE, traits=Trait.LOADS, counters=_VM + _LGKM): f"flat_{_LOAD}",
    Opcode(Unit.VMEM, "k", _BASE, traits=Trait.LOADS, counters=_VM + _LGKM): f"flat_{_HALF_LOAD}",
    Opcode(Unit.VMEM, "", _BASE, traits=Trait.STORES, counters=_VM + _LGKM): f"flat_{_STORE}",
    Opcode(Unit.VMEM, "w", _BASE, traits=Trait.ATOMIC, counters=_VM + _LGKM): f"""
        flat_{_ATOMIC}{{,_x2}} flat_{_FLOAT_ATOMIC}""",
    Opcode(Unit.SCRATCH, "w", _BASE, traits=Trait.LOADS): f"scratch_{_LOAD}",
    Opcode(Unit.SCRATCH, "k", _BASE, traits=Trait.LOADS): f"scratch_{_HALF_LOAD}",
    Opcode(Unit.SCRATCH, "", _BASE, traits=Trait.STORES): f"scratch_{_STORE}",
    Opcode(Unit.SCRATCH, "", _BASE | _M0, traits=Trait.LOADS | Trait.TO_LDS): """
        scratch_load_lds_{{u,s}{byte,short},dword}""",
}
# For other processors' opcodes, and those of the future. The first pattern that matches decides.
_GUESSES = {
    "s_{cmp,bitcmp,wait,clause,delay_alu,setreg,barrier}*": Opcode(Unit.SALU),
    "s_set_pc*": Opcode(Unit.BRANCH, flow=Flow.COMPUTED),
    "s_code_end": Opcode(Unit.BRANCH, flow=Flow.END),
    "s_addk_*": Opcode(Unit.SALU, "x"),
    "s_*saveexec*": Opcode(Unit.SALU, "w", _EXEC, _EXEC),
    "s_*wrexec*": Opcode(Unit.SALU, "w", _EXEC, _EXEC),
    "s_*load_*": Opcode(Unit.SMEM, "w"),
    "s_*": Opcode(Unit.SALU, "w"),
    "v_{mfma,smfmac,wmma,swmmac}_*": Opcode(Unit.MFMA, "w"),
    "v_{*_co_*,mad_u64*,mad_i64*}": Opcode(Unit.VALU, "ww"),
    "v_cmpx_*": Opcode(Unit.VALU, writes=_EXEC),
    "v_*": Opcode(Unit.VALU, "w"),
    "{ds,lds}_*": Opcode(Unit.LDS),
    "scratch_*": Opcode(Unit.SCRATCH),
    "{buffer_,tbuffer_,global_,flat_,image_,exp}*": Opcode(Unit.VMEM),
}
_COUNTERS = {Unit.SMEM: _LGKM, Unit.LDS: _LGKM, Unit.VMEM: _VM, Unit.SCRATCH: _VM}
_PIECES = re.compile(r"[{,}]|[^{,}]+")
_ENCODING = re.compile(r"(?:_e32|_e64)?(?:_sdwa|_dpp)?$")


def _expanded(pattern: str) -> list[str]:
    levels: list[tuple[list[str], list[str]]] = []  # for each open brace: what precedes it, and its choices
    words = [""]
    for token in _PIECES.findall(pattern):
        if token == "{":
            levels.append((words, []))
            words = [""]
        elif token == ",":
            levels[-1][1].extend(words)
            words = [""]
        elif token == "}":
            heads, choices = levels.pop()
            words = [head + choice for head in heads for choice in (*choices, *words)]
        else:
            words = [word + token for word in words]
    return words


def _of_shape(name: str, shape: matrix.Shape) -> Opcode:
    traits = Trait.DGEMM if shape.result == "f64" else Trait.NONE if shape.formats == ("f32",) else Trait.XDL
    return Opcode(Unit.MFMA, "x" if name in matrix.SPARSE else "w", traits=traits)


OPCODES = {
    name: full
    for row, patterns in (_SCALAR_ROWS | _VECTOR_ROWS).items()
    for full in [row._replace(counters=row.counters or _COUNTERS.get(row.unit, ()))]
    for pattern in patterns.split()
    for name in _expanded(pattern)
} | {name: _of_shape(name, shape) for name, shape in matrix.SHAPES.items()}
UNKNOWN = Opcode(Unit.SALU, traits=Trait.OPAQUE | Trait.UNLISTED)  # what does not even look like an opcode


@cache
def name_of(mnemonic: str) -> str:
    """Without the suffix that names its encoding."""
    return _ENCODING.sub("", mnemonic)


@cache
def opcode(mnemonic: str) -> Opcode:
    if (name := name_of(mnemonic)) in OPCODES:
        return OPCODES[name]
    for patterns, guess in _GUESSES.items():
        if any(fnmatchcase(name, pattern) for pattern in _expanded(patterns)):
            return guess._replace(traits=UNKNOWN.traits, counters=_COUNTERS.get(guess.unit, ()))
    return UNKNOWN


@cache
def names_label(mnemonic: str) -> bool:
    """Whether its last operand is the place to go on at."""
    return opcode(mnemonic).flow in (Flow.BRANCH, Flow.JUMP) or mnemonic == "s_call_b64"
