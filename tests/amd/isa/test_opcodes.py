"""The tables against LLVM's own, on samples of every opcode that its disassembler knows."""

import re
import subprocess
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from helpers import DATA, missing
from hotloop.amd.isa import registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import OPCODES, VECTOR_UNITS, Counter, Flow, Trait, Unit
from hotloop.amd.isa.registers import EXEC, FLAT_SCRATCH, M0, MODE, SCC, VCC

pytestmark = pytest.mark.slow

CPUS = ("gfx90a", "gfx942", "gfx950")
# Bits of TSFlags, from LLVM's SIDefines.h.
FLAGS = {"salu": 0, "valu": 1, "dpp": 15, "transcendental": 16, "vm": 32, "lgkm": 34, "mai": 54, "dot": 55}

# Where the ISA guides and LLVM's tables differ: the opcodes, and what only one of them has.
RESULT = "the first operand"
ONLY_WE_READ = [
    # The pseudocode keeps the rest of the register, or adds to it. LLVM's instruction selection knows that.
    (r"s_(cmov|bitset)|v_pk_fmac|v_cvt_pkaccum|v_cvt_scalef32_sr_pk_fp4|v_ashr_pk|.*_d16", RESULT),
    (
        r"v_(mad|fma|div_fixup|m..3|bitop3|add|sub)_[ifb]16|v_(mad|m..3)_u16|v_.*_(dpp|sdwa)|v_.* op_sel:",
        RESULT,
    ),
    # MODE holds the switch that skips vector instructions, and EXEC is a safe addition for the rest.
    (r"[^s]|scratch|s_setvskip", MODE.bits),
    (r"v_(read|write)lane", EXEC.bits),
    (r"s_cbranch_(._fork|join)", EXEC.bits),
    (r"s_set_gpr_idx_mode", M0.bits),
    (r"scratch_.*lds", FLAT_SCRATCH.bits),
]
ONLY_LLVM_READS = [
    (r"ds_", M0.bits),  # which bounded LDS addresses before gfx9
    (r"v_nop", EXEC.bits),
    (r"s_movreld", RESULT),
    (r"v_.*_dpp .*row_mask:0xf bank_mask:0xf bound_ctrl", RESULT),  # every lane is written
]
ONLY_WE_WRITE = [(r"s_movreld", RESULT), (r"s_setvskip", MODE.bits), (r"s_cbranch_(._fork|join)", EXEC.bits)]
ONLY_LLVM_WRITES = [
    (r"v_cmp_class_f16_sdwa", VCC.bits),  # whatever result it names
    (r"s_setvskip", SCC.bits),  # LLVM gives it the class of the compares
    (r"(s_|s_buffer_|buffer_|image_)atomic_cmpswap", RESULT),  # only its lower half is returned
]


@pytest.fixture(scope="module")
def samples(llvm, tmp_path_factory):
    programs, dumper = Path(llvm.files[0]).resolve().parent, tmp_path_factory.mktemp("opcodes") / "dump"
    if not (programs / "clang++").exists() or not (programs.parent / "include/llvm/MC").exists():
        missing("needs clang-22 and llvm-22-dev")
    flags = subprocess.check_output(
        [programs / "llvm-config", "--cxxflags", "--ldflags", "--libs"], text=True
    )
    subprocess.run(
        [programs / "clang++", DATA / "llvm_opcodes.cpp", *flags.split(), "-o", dumper], check=True
    )
    with ThreadPoolExecutor() as pool:
        dumps = pool.map(lambda cpu: subprocess.check_output([dumper, cpu], text=True), CPUS)
    return [Sample(cpu, line) for cpu, dump in zip(CPUS, dumps, strict=True) for line in dump.splitlines()]


class Sample:
    def __init__(self, cpu, line):
        self.cpu, (self.text, writes, reads, numbers) = cpu, line.split("\t")
        self.instruction = Instruction(*self.text.split(" ", 1))
        self.writes, self.reads = as_bits(writes), as_bits(reads)
        flags, self.loads, self.stores, self.branches, self.calls, self.stops, self.latency = map(
            int, numbers.split()
        )
        self.flags = {name for name, bit in FLAGS.items() if flags >> bit & 1}

    def excused(self, table):
        first, bits = sum(self.instruction.effects.named[:1]), 0
        for pattern, excuse in table:
            if re.match(pattern, self.text):
                bits |= first if excuse is RESULT else excuse
        return bits


def as_bits(names):
    """LLVM calls a tuple VGPR4_VGPR5, and gives some registers a suffix for the encoding."""
    words = (
        re.sub(r"GPR|_VI|_GFX9PLUS|_GFXPRE11", "", names.upper()).lower().replace("flat_scr", "flat_scratch")
    )
    return registers.within(re.sub(r"(?<=\d)_", " ", words)) | (MODE.bits if "mode" in words else 0)


def test_the_table_has_exactly_llvms_opcodes(samples):
    aliases_and_newer = {"v_accvgpr_read", "v_accvgpr_write", "s_set_valu_coexec_mode"}
    assert {each.instruction.name for each in samples} == OPCODES.keys() - aliases_and_newer


def test_each_reads_and_writes_what_llvm_says(samples):
    wrong = {}
    for each in samples:
        reads, writes = each.instruction.reads, each.instruction.writes
        for what, bits in {
            "we read": reads & ~each.reads & ~each.excused(ONLY_WE_READ),
            "LLVM reads": each.reads & ~reads & ~each.excused(ONLY_LLVM_READS),
            "we write": writes & ~each.writes & ~each.excused(ONLY_WE_WRITE),
            "LLVM writes": each.writes & ~writes & ~each.excused(ONLY_LLVM_WRITES),
        }.items():
            if bits:
                wrong[each.instruction.name, what] = f"{registers.name(bits)} in {each.text}"
    assert wrong == {}


def test_each_has_llvms_unit_counters_and_flow(samples):
    wrong = defaultdict(set)
    for each in samples:
        ours, flags = each.instruction, each.flags
        traits, flow = ours.effects.traits, ours.opcode.flow
        facts = {
            "transcendental": (Trait.TRANSCENDENTAL in traits, "transcendental" in flags),
            "dot": (Trait.DOT in traits, "dot" in flags or bool(re.match("v_dot.c", ours.name))),
            "dpp": (Trait.DPP in traits, "dpp" in flags and ours.name != "v_nop"),
            "mfma": (
                ours.unit is Unit.MFMA,
                "mai" in flags and not re.match("v_accvgpr|v_mfma_ld", ours.name),
            ),
            "call": (flow is Flow.CALL, each.calls),
            "vmcnt": (Counter.VM in ours.counters, "vm" in flags),
            "scalar": (ours.unit in VECTOR_UNITS or ours.name == "v_nop", not re.match("s_", ours.name)),
            "valu": (
                ours.unit in (Unit.VALU, Unit.MFMA),
                "valu" in flags and not ours.counters and ours.name != "v_nop",
            ),
        }
        if Trait.TO_LDS not in traits and Trait.OPAQUE not in traits:  # LLVM's flags are cautious on these
            facts |= {
                "lgkmcnt": (Counter.LGKM in ours.counters, "lgkm" in flags),
                "loads": (Trait.LOADS in traits, each.loads),
                "stores": (Trait.STORES in traits, each.stores),
            }
        if not re.match("s_rfe|s_cbranch_(._fork|join)", ours.name):  # which LLVM never emits
            facts["branch"] = (flow in (Flow.BRANCH, Flow.JUMP, Flow.COMPUTED), each.branches)
            facts["stops"] = (not ours.opcode.falls_through, each.stops)
        if ours.unit is Unit.MFMA:
            # Outside a compile, LLVM gives the passes of the narrow formats for those that have a choice.
            is_chosen = "f8f6f4" in ours.name
            facts["passes"] = (
                (ours._replace(text="cbsz:4 blgp:4") if is_chosen else ours).passes(each.cpu),
                each.latency,
            )
        for name, (a, b) in facts.items():
            if a != b:
                wrong[name].add((each.cpu, ours.name, a, b))
    assert wrong == {}
