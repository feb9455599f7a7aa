"""The emulator against NumPy, and against the same C++ built for this machine."""

import numpy as np
import pytest

import formulas
import hotloop
import random_arithmetic
from formulas import Case
from helpers import EXAMPLES, SHARED, compiled, hip_to_ir, run, write
from hotloop.llvm.toolchain.base import Action
from linking import bitcode

CORPUS = sorted(path.stem for path in (SHARED / "kernels/triton39").glob("*.ll"))


@pytest.mark.parametrize("name", CORPUS)
def test_the_corpus_matches_numpy(name, corpus, triton, tmp_path):
    case = formulas.corpus_case(name)
    result = hotloop.run(corpus / f"kernels/triton39/{name}.ll", case.write(tmp_path))
    case.check(result)
    assert result.warnings == () and [(loop.trips, loop.repeats) for loop in result.loops] in (
        [(12, 8)],
        [(8, 4)],
    )


def test_gated_attention_matches_numpy(corpus, tmp_path):
    case = formulas.gated_attention(lds_bytes=65536)
    case.check(hotloop.run(corpus / "boundaries/direct.s", case.write(tmp_path)))


@pytest.mark.parametrize("cpu", ["gfx942", "gfx950"])
@pytest.mark.parametrize(
    "family",
    ["softmax", "layer_norm", "matmul", "scaled_matmul", "convert", "orders", "scatter", "functions"],
)
def test_triton_kernels_match_numpy(family, cpu, triton, tmp_path):
    import triton_zoo

    names = [name for name in triton_zoo.ZOO if name.startswith(family)]
    if (family, cpu) == ("scaled_matmul", "gfx942"):  # it widens in software, whatever the MFMA's size
        names = ["scaled_matmul_fp4_32", "scaled_matmul_fp8_16"]
    for name in names:
        kernel, case = triton_zoo.build(name, cpu)
        print(name)
        case.check(hotloop.run(write(tmp_path / "kernel.s", kernel.asm["amdgcn"]), case.write(tmp_path)))
    assert names


def test_asynchronous_copies_into_lds_match_numpy(triton, tmp_path):
    from triton_kernels import EXAMPLES

    kernel = EXAMPLES["persistent"].compile()
    case = formulas.gemm(lds_bytes=kernel.metadata.shared)
    case.args.insert(3, 1)  # the number of tiles
    case.check(hotloop.run(write(tmp_path / "kernel.s", kernel.asm["amdgcn"]), case.write(tmp_path)))
    assert " offen lds" in kernel.asm["amdgcn"]


def test_the_linked_example_matches_numpy(llvm, tmp_path):
    modules = [bitcode(EXAMPLES / f"link/{name}.hip", tmp_path, "gfx942") for name in ("kernel", "library")]
    hotloop.link(modules, tmp_path / "app.hsaco")
    weights, signal = formulas.normals(np.float32, 3, 256 + 160)
    state = np.lib.stride_tricks.sliding_window_view(signal, 160)[:256].astype(np.float64)
    for weight in weights:
        state[:, :-1] += weight * state[:, 1:]
    sums = state.sum(axis=1).reshape(2, 128)
    expected = {2: (sums - sums.mean(axis=1, keepdims=True)).ravel()}
    case = Case([weights, signal, np.zeros(256, np.float32), 3], expected, (2,), 128, snr_db=100)
    case.check(hotloop.run(tmp_path / "app.hsaco", case.write(tmp_path)))


def on_both(embedded, folder, text, count, *flags, cpu="gfx942", uniform=False, toolchain=None, link=False):
    source, rows = write(folder / "k.hip", text), random_arithmetic.inputs(0)[: 12 if uniform else None]
    flags = ("-S", f"-DUNIFORM={int(uniform)}", *random_arithmetic.FLAGS, *flags)
    built = compiled(
        toolchain or embedded, hip_to_ir(embedded, source, folder / "k.ll", *flags, cpu=cpu).read_text(), cpu
    )
    program = write(folder / "k.out", run(embedded, Action.LINK, built, cpu) if link else built)
    wanted = random_arithmetic.on_this_machine(embedded, source, rows, count)
    sizes = ((len(rows),), 1) if uniform else ((1,), len(rows))
    result = hotloop.run(program, Case([rows, np.zeros_like(wanted)], {}, *sizes).write(folder))
    assert result.faults == ()
    return result.buffers[1], wanted


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_arithmetic_has_this_machines_bits(seed, embedded, tmp_path):
    text, expressions = random_arithmetic.program(seed, 60)
    ours, wanted = on_both(
        embedded, tmp_path, text, 60, cpu=("gfx950", "gfx942")[seed % 2], uniform=seed % 3 == 0
    )
    assert [expressions[index] for index in np.flatnonzero((ours != wanted).any(axis=0))] == []


DEFINITIONS = """
#define CALLED DEVICE __attribute__((noinline)) static
CALLED u64 fibonacci(u64 n) { return n < 2 ? n : fibonacci(n - 1) * 3 + fibonacci(n - 2); }
CALLED u64 twice(u64 x) { return 2 * x; }
CALLED u64 mixed(u64 x) { return x ^ x >> 7; }
CALLED void bump(u32 *cells, u64 x) { cells[x % 50] += x; }
DEVICE static u64 (*const steps[])(u64) = {twice, mixed, twice};
DEVICE static const char text[] = "a; b \\" \\n // c";
DEVICE static const short table[] = {3, -1, 4, -1, 5, 9, 2};
using sixteen = u32 __attribute__((ext_vector_type(16)));
"""
CONTROL = """
out[0] = fibonacci(in[0] % 6);
out[1] = steps[in[1] % 3](in[2]) + text[in[3] % 14] * table[in[4] % 7];
u32 cells[50] = {};
for (int i = 0; i < in[5] % 9; i++) {
  if (in[i] % 5 == 0) continue;
  bump(cells, in[i]);
  if (in[i] % 7 == 0) break;
}
out[2] = cells[in[0] % 50] + cells[in[1] % 50];
switch (in[6] % 5) { case 0: out[3] = 7; case 1: out[3] += in[7]; break; case 3: out[3] = twice(in[8]); }
sixteen items;
for (int i = 0; i < 16; i++) items[i] = in[i] >> i;
items[in[9] % 16] = 5;
out[4] = items[in[10] % 16];
"""


@pytest.mark.parametrize(
    ("level", "uniform", "link"),
    [("-O0", False, False), ("-O3", False, False), ("-O3", True, False), ("-O3", False, True)],
)
def test_calls_branches_and_tables_give_this_machines_values(level, uniform, link, embedded, llvm, tmp_path):
    text = random_arithmetic.with_callers(CONTROL, 5, DEFINITIONS)
    np.testing.assert_array_equal(*on_both(embedded, tmp_path, text, 5, level, uniform=uniform, link=link))


LANE = np.arange(64)
SHUFFLES = {
    "__builtin_amdgcn_update_dpp(-1, x, 0x1b, 15, 15, false)": LANE ^ 3,
    "__builtin_amdgcn_update_dpp(-1, x, 0x102, 15, 15, false)": np.where(LANE % 16 < 14, LANE + 2, -1),
    "__builtin_amdgcn_update_dpp(-1, x, 0x113, 15, 15, true)": np.where(LANE % 16 > 2, LANE - 3, 0),
    "__builtin_amdgcn_update_dpp(-1, x, 0x138, 6, 15, false)": np.where(
        (LANE > 15) & (LANE < 48), LANE - 1, -1
    ),
    "__builtin_amdgcn_ds_swizzle(x, 0x401f)": LANE ^ 16,
    "__builtin_amdgcn_ds_swizzle(x, 0x0498)": LANE & 56 | 5,
    "__builtin_amdgcn_ds_bpermute(4 * (x * 5 + 1), x)": (LANE * 5 + 1) % 64,
    "__builtin_amdgcn_ds_permute(4 * (x + 3), x)": (LANE - 3) % 64,
    "__builtin_amdgcn_readlane(x, 9) + __builtin_popcountl(__builtin_amdgcn_ballot_w64(x % 3 == 0))": LANE * 0
    + 31,
    "x > 20 ? __builtin_amdgcn_readfirstlane(x) : -1": np.where(LANE > 20, 21, -1),
}


def test_lanes_exchange_values_as_the_intrinsics_say(embedded, tmp_path):
    body = "".join(f"out[{64 * index} + x] = {each};" for index, each in enumerate(SHUFFLES))
    text = f"__attribute__((global)) void k(int *out) {{ int x = __builtin_amdgcn_workitem_id_x(); {body} }}"
    source = hip_to_ir(embedded, write(tmp_path / "k.hip", text), tmp_path / "k.ll")
    expected = np.array([*SHUFFLES.values()], np.int32)
    case = Case([np.zeros_like(expected)], {0: expected}, block=64, snr_db=None)
    case.check(hotloop.run(source, case.write(tmp_path), toolchain="embedded"))


@pytest.mark.parametrize("strategy", ["DPP", "Iterative", "None"])
def test_atomics_give_each_lane_its_turn(strategy, embedded, tmp_path):
    text = """__attribute__((global)) void k(int *out) {
      __attribute__((shared)) int total;
      int x = __builtin_amdgcn_workitem_id_x();
      total = 0;
      __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"), __builtin_amdgcn_s_barrier();
      if (x % 5) out[x] = __atomic_fetch_add(&total, x, __ATOMIC_RELAXED);
    }"""
    source = hip_to_ir(embedded, write(tmp_path / "k.hip", text), tmp_path / "k.ll").read_text()
    built = compiled(embedded, source, "gfx942", f"-amdgpu-atomic-optimizer-strategy={strategy}")
    added = LANE * (LANE % 5 > 0)
    case = Case([np.zeros(64, np.int32)], {0: (added.cumsum() - added) * (added > 0)}, block=64, snr_db=None)
    case.check(hotloop.run(write(tmp_path / "k.s", built), case.write(tmp_path)))
