"""What hand-written kernels use and compilers seldom emit, against NumPy."""

from itertools import pairwise

import ml_dtypes
import numpy as np
import pytest

import hotloop
from formulas import Case
from helpers import run, write
from hotloop.amd.isa import matrix
from hotloop.llvm.toolchain.base import Action
from tiny_kernel import assembly

LANE = np.arange(64)
WORDS = np.random.default_rng(0).integers(0, 2**32, (3, 64), np.uint32)


@pytest.fixture
def emulated(embedded, tmp_path):
    """Each row of `rows` goes into a register, from v4 on. Returns them as they are after `body`."""

    def call(body, rows, cpu="gfx950", block=64, **fields):
        rows = np.ascontiguousarray(rows).view(np.uint32)
        places = [f"v_add_u32 v3, {4 * block * n}, v1; " for n in range(len(rows))]
        loads = "".join(f"{at}global_load_dword v{4 + n}, v3, s[2:3]; " for n, at in enumerate(places))
        stores = "".join(f"{at}global_store_dword v3, v{4 + n}, s[2:3]; " for n, at in enumerate(places))
        whole = f"{loads}s_waitcnt vmcnt(0); {body}; s_nop 15; s_nop 7; {stores}v_mov_b32 v2, v4"
        text = assembly(whole, cpu, next_free_vgpr=72, accum_offset=64, **fields)
        run(embedded, Action.LINK, text, cpu)
        result = hotloop.run(write(tmp_path / "k.s", text), Case([rows], {}, block=block).write(tmp_path))
        assert [str(fault) for fault in result.faults] == []
        return result.buffers[0]

    return call


@pytest.mark.parametrize("shift", [0, 16])
@pytest.mark.parametrize(
    ("in_memory", "in_lds", "dtype"), [("ubyte", "u8", "u1"), ("sbyte", "i8", "i1"), ("short", "u16", "u2")]
)
def test_a_d16_load_fills_one_half_and_zeroes_the_other(in_memory, in_lds, dtype, shift, emulated):
    suffix = "_d16_hi" if shift else "_d16"
    body = (
        f"ds_write_b32 v1, v4; ds_read_{in_lds}{suffix} v5, v1; global_load_{in_memory}{suffix} v6, v1, s[2:3]; "
        "s_waitcnt vmcnt(0) lgkmcnt(0)"
    )
    lowest = WORDS[0].view(dtype).reshape(64, -1)[:, 0]
    assert (emulated(body, WORDS)[1:] == lowest.astype(np.uint16).astype(np.uint32) << shift).all()


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("add", np.add),
        ("sub", np.subtract),
        ("umax", np.maximum),
        ("xor", np.bitwise_xor),
        ("swap", lambda a, b: b),
    ],
)
def test_each_wave_has_its_turn_at_a_scalar_atomic(name, function, emulated):
    rows = np.full((2, 128), 1000, np.uint32)
    body = f"s_mov_b32 s4, 77; s_atomic_{name} s4, s[2:3], 0x200 glc; s_load_dword s5, s[2:3], 0x200 glc; s_waitcnt lgkmcnt(0); v_mov_b32 v4, s4; v_mov_b32 v5, s5"
    once = function(1000, 77)
    assert emulated(body, rows, block=128)[:, ::64].tolist() == [[1000, once], [function(once, 77)] * 2]


def test_scalar_stores_and_compares_reach_memory(emulated):
    body = """s_mov_b32 s4, 5; s_mov_b32 s5, 6; s_store_dwordx2 s[4:5], s[2:3], 0x8; s_waitcnt lgkmcnt(0)
        s_mov_b32 s6, 9; s_mov_b32 s7, 5; s_atomic_cmpswap s[6:7], s[2:3], 0x8; s_atomic_inc s5, s[2:3], 0xc
        s_sendmsg sendmsg(MSG_INTERRUPT); s_waitcnt lgkmcnt(0); global_load_dword v5, v1, s[2:3]; s_waitcnt vmcnt(0)"""
    assert emulated(body, WORDS)[1, 1:5].tolist() == [WORDS[0, 1], 9, 0, WORDS[0, 4]]


def test_vector_instructions_are_skipped_wave_by_wave(emulated):
    body = """v_readfirstlane_b32 s4, v0; s_setvskip s4, 6
        v_mov_b32 v4, 1; global_load_dword v5, v1, s[2:3]; s_mov_b32 s5, 3; s_setvskip 0, 0
        s_waitcnt vmcnt(0); v_add_u32 v4, s5, v4"""
    assert emulated(body, np.uint32([[10] * 128, [20] * 128]), block=128)[:, ::64].tolist() == [
        [4, 13],
        [10, 20],
    ]


def test_an_index_moves_the_operands_that_it_names(emulated):
    body = """s_set_gpr_idx_on 2, gpr_idx(DST); v_writelane_b32 v4, 7, 9; s_set_gpr_idx_off
        s_set_gpr_idx_on 1, gpr_idx(SRC1); v_sub_u32 v4, v4, v4; s_set_gpr_idx_off"""
    expected = [WORDS[0] - WORDS[1], WORDS[1], np.where(LANE == 9, 7, WORDS[2])]
    assert (emulated(f"s_mov_b32 m0, 0; {body}", WORDS) == expected).all()


def test_an_index_moves_agprs_too(emulated):
    body = """v_accvgpr_write_b32 a0, v4; v_accvgpr_write_b32 a2, v6; s_mov_b32 m0, 0
        s_set_gpr_idx_on 2, gpr_idx(SRC0); v_accvgpr_read_b32 v4, a0; s_set_gpr_idx_off"""
    assert (emulated(body, WORDS)[0] == WORDS[2]).all()


def test_a_subroutine_is_called_by_its_label(emulated):
    body = "s_branch .Lstart; .Ltwice:; v_add_u32 v4, v4, v4; s_setpc_b64 s[4:5]; .Lstart:; s_call_b64 s[4:5], .Ltwice; s_call_b64 s[4:5], .Ltwice"
    assert (emulated(body, WORDS)[0] == 4 * WORDS[0]).all()


def test_floats_become_bytes_and_nibbles_become_floats(emulated):
    values = np.float32([np.nan, -np.inf, np.inf, 300, -3, *np.arange(59) / 2])
    rows = np.array([values.view(np.uint32), LANE, WORDS[0]], np.uint32)
    result = emulated("v_cvt_pk_u8_f32 v4, v4, v5, v6; v_cvt_off_f32_i4 v5, v5", rows)
    expected = WORDS[0].copy()
    expected.view(np.uint8)[4 * LANE + LANE % 4] = [0, 0, 255, 255, 0, *map(round, np.arange(59) / 2)]
    assert (result[0] == expected).all()
    assert (result[1].view(np.float32) == ((LANE + 8) % 16 - 8) / 16).all()


@pytest.mark.parametrize(("kind", "byte"), [("f32", 0), ("f32", 1), ("f32", 2), ("f16", 3), ("bf16", 1)])
def test_floats_become_fp4_with_a_scale(kind, byte, emulated):
    pairs = np.float32([np.arange(-32, 32), np.arange(64)[::-1] / 4])
    halves = pairs.T.astype(ml_dtypes.bfloat16 if kind == "bf16" else np.float16, order="C").view(np.uint32).T
    rows = np.vstack([WORDS[0], pairs.view(np.uint32) if kind == "f32" else halves])
    sources = "v5, v6" if kind == "f32" else "v5"
    result = emulated(
        f"v_cvt_scalef32_pk_fp4_{kind} v4, {sources}, 4.0 op_sel:[0,0,{byte % 2},{byte // 2}]", rows
    )
    # The nearest of the eight magnitudes, and the one with an even code where two are as near.
    distances = np.abs(np.abs(pairs / 4)[..., None] - [0, 0.5, 1, 1.5, 2, 3, 4, 6]) + np.arange(8) % 2 * 1e-6
    low, high = distances.argmin(axis=-1) + 8 * (pairs < 0)
    expected = WORDS[0].copy()
    expected.view(np.uint8)[byte::4] = high << 4 | low
    assert (result[0] == expected).all()


@pytest.mark.parametrize(("mode", "expected"), [(1, [np.nan, 0]), (0, [2, np.nan])])
def test_the_descriptor_says_what_becomes_of_nans(mode, expected, emulated):
    signalling = np.full((2, 64), 0x7F800001, np.uint32)
    body = "v_max_f32 v4, 2.0, v4; v_add_f32_e64 v5, v5, 0 clamp"
    result = emulated(body, signalling, ieee_mode=mode, dx10_clamp=mode)
    np.testing.assert_array_equal(result.view(np.float32)[:, 0], expected)


FORMATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i8": np.int8,
    "fp8": ml_dtypes.float8_e4m3fn,
    "bf8": ml_dtypes.float8_e5m2,
}


def in_registers(values, dtype):
    """A lane holds a run along K of one row: at most 16 bytes of each half of K."""
    size = len(values)
    runs = -(-values.size * np.dtype(dtype).itemsize // 64 // 16)
    lanes = [
        np.concatenate(
            [np.split(half, 64 // size)[lane // size] for half in np.split(values[lane % size], runs)]
        )
        for lane in range(64)
    ]
    return np.array(lanes).astype(dtype).view(np.uint32).T


@pytest.mark.parametrize(
    "name", [name for name in matrix.SPARSE if not name.endswith(("bf8_bf8", "fp8_fp8", "bf8_fp8"))]
)
def test_a_sparse_mfma_is_the_product_of_the_whole_matrices(name, emulated):
    result_type, formats, size, depth, *_ = matrix.SPARSE[name]
    rng = np.random.default_rng(0)
    held, b, c = (rng.integers(-3, 4, shape) for shape in ((size, depth // 2), (depth, size), (size, size)))
    places = np.sort(rng.permuted(np.tile(np.arange(4), (size, depth // 4, 1)), axis=2)[..., :2], axis=2)
    a = np.zeros((size, depth // 4, 4), int)
    np.put_along_axis(a, places, held.reshape(places.shape), axis=2)
    own = in_registers(places.reshape(size, -1), np.int8).T.copy().view(np.int8).astype(np.uint32)
    last_set = 16 // own.shape[1] - 1
    indices = (own << 2 * (np.arange(own.shape[1]) + last_set * own.shape[1])).sum(axis=1)
    rows = np.arange(size * size // 64)[:, None]
    layout = rows % 4 + 4 * (LANE // size) + rows // 4 * (256 // size), LANE % size
    dtype = np.int32 if result_type == "i32" else np.float32
    parts = [
        c[layout].astype(dtype).view(np.uint32),
        in_registers(held, FORMATS[formats[0]]),
        in_registers(b.T, FORMATS[formats[-1]]),
    ]
    starts = np.cumsum([4, *map(len, parts)])
    spans = ", ".join(f"v[{first}:{end - 1}]" for first, end in pairwise(starts))
    result = emulated(
        f"{name} {spans}, v{starts[-1]} abid:{last_set}", np.vstack([*parts, indices.astype(np.uint32)])
    )
    assert (result[: len(rows)].view(dtype) == (a.reshape(size, depth) @ b + c)[layout]).all()
