import random
import re
import struct

import pytest

from helpers import TRIPLE, compiled, run
from hotloop.llvm.ir import respell
from hotloop.llvm.ir.llvm_ir import Module
from hotloop.llvm.toolchain.base import Action

TEXT = (
    TRIPLE
    + """
define void @helper() #0 { ret void }
define amdgpu_kernel void @"a (b"(ptr addrspace(1) captures(none) %p) local_unnamed_addr #0 align 256 {
  ret void
}
define protected amdgpu_kernel void @plain() "x"="inline" {
  ret void
}
attributes #0 = { nounwind "x"="old" "kept" }
"""
)


def test_attributes_go_on_kernels_alone(embedded):
    edited = Module(TEXT).with_attributes({"x": "new"})
    as_llvm_reads_it = Module(run(embedded, Action.READ_BITCODE, edited))
    assert [
        {
            name: value
            for name, value in as_llvm_reads_it.attributes(definition).items()
            if name in ("x", "kept")
        }
        for definition in as_llvm_reads_it.definitions
    ] == [{"x": "old", "kept": ""}, {"x": "new", "kept": ""}, {"x": "new"}]


@pytest.mark.parametrize(
    ("triple", "cpus"), [("amdgpu9.0a", {"gfx90a"}), ("amdgpu11.00", {"gfx1100"}), ("amdgcn", set())]
)
def test_the_cpu_is_read_from_the_triple(triple, cpus):
    assert Module(f'target triple = "{triple}-amd-amdhsa"').cpus == cpus


def test_respelled_constants_keep_their_bits(triton, embedded):
    """Triton's LLVM prints the constants in its new forms, and both compilers must then store the same bits."""
    rng = random.Random(0)
    floats = [0.1, 1.0, -0.0, 1e30, 1.5e-40, 3.3e38, float("inf"), float("-inf")]
    values = {
        "float": [
            *(struct.unpack("I", struct.pack("f", f))[0] for f in floats),
            0x7FC00000,
            0xFFC00123,
            0x7F800001,
        ],
        "half": [0x7C00, 0x7E00, 0x7C01, 0x3C00, 0x0001],
        "bfloat": [0x7FFF, 0xFF80, 0x3F80, 0x3DCD, 0x0001],
        "double": [0x3FB999999999999A, 0x7FF8000000000000, 0xFFF0000000000000],
    }
    stores = ""
    for kind, bits in {"float": 32, "half": 16, "bfloat": 16, "double": 64}.items():
        for value in values[kind] + [rng.getrandbits(bits) for _ in range(40)]:
            stores += f"store volatile {kind} bitcast (i{bits} {value} to {kind}), ptr addrspace(1) %p\n"
    old = f"{TRIPLE}define amdgpu_kernel void @k(ptr addrspace(1) %p) {{\n{stores}ret void\n}}\n"
    new = run(triton, Action.OPTIMIZE, old)
    assert all(form in new for form in ("f0x", "+inf", "nan", "amdgpu9.42"))
    respelled = respell.for_llvm_22(Module(new))
    assert respelled.count("\n") == new.count("\n")

    def constants(text):
        return re.findall(r"store volatile \w+ (\S+),", run(embedded, Action.READ_BITCODE, text))

    assert constants(respelled) == constants(old) and len(constants(old)) == 184


def test_respelling_gives_the_code_of_the_corpus_for_llvm_22(corpus, embedded):
    new, old = ((corpus / f"kernels/{name}/fwd256x64_942.ll").read_text() for name in ("triton39", "llvm22"))
    ours, theirs = (compiled(embedded, text) for text in (respell.for_llvm_22(Module(new)), old))
    assert ours.partition(".amdgpu_metadata")[0] == theirs.partition(".amdgpu_metadata")[0]


def test_denormal_modes_are_respelled():
    text = respell.for_llvm_22(
        Module(TRIPLE + "attributes #0 = { denormal_fpenv(ieee, float: preservesign|ieee) }")
    )
    assert text.endswith('{ "denormal-fp-math"="ieee" "denormal-fp-math-f32"="preserve-sign,ieee" }')


def test_trailing_spaces_hide_no_attributes():
    module = Module(TEXT.replace("\n", "  \n"))
    assert (module.missing_group, module.attributes(module.kernels[0])) == (None, {"x": "old", "kept": ""})
