import random

import pytest

from helpers import TRIPLE, compiled, llvm_says, run, write
from hotloop import stats
from hotloop.amd.isa.occupancy import Footprint, occupancy
from hotloop.amd.isa.processors import PROCESSORS
from hotloop.llvm.toolchain.base import Action

# LLVM dropped these two.
CPUS = [name for name in PROCESSORS if name not in ("gfx940", "gfx941") and "generic" not in name]


def kernels(cpu, count=120):
    """Kernels that claim chosen registers and LDS."""
    rng, facts, text = random.Random(cpu), PROCESSORS[cpu], TRIPLE
    for i in range(count):
        clobbers = [f"v{rng.choice([0, rng.randrange(128), rng.randrange(256)])}", f"s{rng.randrange(100)}"]
        size = rng.choice(
            [32, 64, 128, 192, 256, 256] if int(clobbers[0][1:]) > 60 else [64, 320, 512, 768, 1024]
        )
        if (facts.unified_agprs or cpu == "gfx908") and size <= 256 and rng.random() < 0.4:
            clobbers.append(f"a{rng.randrange(256)}")
        attributes = f'"amdgpu-flat-work-group-size"="1,{size}"'
        if size <= 256 and rng.random() < 0.2:
            attributes += f' "amdgpu-waves-per-eu"="1,{rng.randint(1, 6)}"'
        if facts.is_rdna and rng.random() < 0.3:
            attributes += ' "target-features"="+cumode"'
        body = f'call void asm sideeffect "", "{",".join(f"~{{{name}}}" for name in clobbers)}"()\n'
        if rng.random() < 0.5:
            lds = rng.choice([rng.randint(1, 64) * 1024, rng.randint(1, facts.lds_bytes)])
            text += f"@lds{i} = internal addrspace(3) global [{lds} x i8] poison\n"
            body += f"store volatile i8 0, ptr addrspace(3) @lds{i}\n"
        text += f"define amdgpu_kernel void @k{i}() {attributes} {{\n{body}ret void\n}}\n"
    return text


def check(toolchain, cpu, tmp_path, *options):
    assembly = compiled(toolchain, kernels(cpu), cpu, *options)
    measured = stats(write(tmp_path / "k.s", assembly)).kernels
    assert [kernel.occupancy for kernel in measured] == llvm_says(assembly, "Occupancy")
    assert len({kernel.occupancy for kernel in measured}) > 4
    return assembly


@pytest.mark.slow
@pytest.mark.parametrize("cpu", CPUS)
def test_occupancy_is_llvms_own(embedded, cpu, tmp_path):
    check(embedded, cpu, tmp_path)


@pytest.mark.parametrize("cpu", ["gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1201"])
def test_occupancy_is_that_of_tritons_newer_llvm(triton, cpu, tmp_path):
    check(triton, cpu, tmp_path)


@pytest.mark.parametrize("cpu", ["gfx1010", "gfx1030", "gfx1100", "gfx1201"])
def test_occupancy_of_wave64_on_rdna(llvm, cpu, tmp_path):
    check(llvm, cpu, tmp_path, "-mattr=+wavefrontsize64")


@pytest.mark.parametrize("cpu", ["gfx908", "gfx942", "gfx950", "gfx1100"])
def test_a_code_object_gives_the_same_occupancy(embedded, cpu, tmp_path):
    assembly = compiled(embedded, kernels(cpu), cpu)
    path = write(tmp_path / "k.hsaco", run(embedded, Action.LINK, assembly, cpu))
    assert [kernel.occupancy for kernel in stats(path, toolchain="embedded").kernels] == llvm_says(
        assembly, "Occupancy"
    )


@pytest.mark.parametrize(
    ("registers", "sgprs", "lds", "size", "expected"),
    [
        (32, 20, 0, 256, (8, ("hardware maximum",))),
        (257, 20, 0, 256, (1, ("vector registers",))),
        (32, 102, 0, 256, (7, ("scalar registers",))),
        (32, 20, 32768, 256, (2, ("lds",))),
        (256, 20, 32768, 256, (2, ("vector registers", "lds"))),
        (32, 20, 0, 768, (6, ("workgroup size",))),
    ],
)
def test_the_limit_is_named(registers, sgprs, lds, size, expected):
    assert (
        occupancy(
            PROCESSORS["gfx942"], Footprint(registers, sgprs, lds, (size, size), 64, False), granular=False
        )
        == expected
    )
