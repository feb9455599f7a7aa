"""Triton kernels of many kinds, each with inputs and with what NumPy makes of them."""

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from ml_dtypes import bfloat16
from triton.backends.compiler import GPUTarget

from formulas import Case, normals, wide

_TYPES = {
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8e4nv",
    "float8_e5m2": "fp8e5",
    "float8_e4m3fnuz": "fp8e4b8",
}
ZOO = {}


def build(name, cpu):
    """A kernel's assembly, and its case."""
    kernel, case, constants, options = ZOO[name](cpu)
    signature, attributes = {}, {}
    for index, (argument, value) in enumerate(zip(kernel.arg_names, case.args, strict=False)):
        if isinstance(value, np.ndarray):
            plain = value.dtype.name.replace("float", "fp").replace("uint", "u").replace("int", "i")
            signature[argument] = "*" + _TYPES.get(value.dtype.name, plain)
            attributes[index,] = [["tt.divisibility", 16], *[["tt.pointer_range", 32]] * (cpu == "gfx950")]
        else:
            signature[argument] = "i32" if isinstance(value, int) else "fp32"
            attributes[index,] = [["tt.divisibility", 16]] * (isinstance(value, int) and value % 16 == 0)
    signature |= dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(kernel, signature, constants, attributes)
    compiled = triton.compile(source, target=GPUTarget("hip", cpu, 64), options=options)
    case.block, case.lds_bytes = 64 * compiled.metadata.num_warps, compiled.metadata.shared
    return compiled, case


def member(**variants):
    def register(function):
        for suffix, arguments in (variants or {"": ()}).items():
            name = f"{function.__name__}_{suffix}".strip("_")
            ZOO[name] = lambda cpu, arguments=arguments: function(cpu, *arguments)

    return register


@triton.jit
def _softmax(X, Y, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * width + columns, columns < width
    x = tl.load(X + at, mask=inside, other=-float("inf")).to(tl.float32)
    e = tl.exp(x - tl.max(x))
    tl.store(Y + at, e / tl.sum(e), mask=inside)


@member(f32=(np.float32, 1000, 120), f16=(np.float16, 2000, 55), bf16=(bfloat16, 777, 50))
def softmax(cpu, dtype, width, snr_db):
    (x,) = normals(dtype, (3, width))
    e = np.exp(*wide(x))
    case = Case([x, np.zeros_like(x), width], {1: e / e.sum(axis=1, keepdims=True)}, (3,), snr_db=snr_db)
    return _softmax, case, {"BLOCK": triton.next_power_of_2(width)}, {}


@triton.jit
def _layer_norm(X, W, B, Y, Mean, width, epsilon, BLOCK: tl.constexpr):
    row = tl.program_id(0) * width
    total, squares = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(X + row + columns, mask=columns < width, other=0.0).to(tl.float32)
        total, squares = total + x, squares + x * x
    mean = tl.sum(total) / width
    inverse = 1 / tl.sqrt(tl.sum(squares) / width - mean * mean + epsilon)
    tl.store(Mean + tl.program_id(0), mean)
    for start in range(0, width, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        inside = columns < width
        y = (tl.load(X + row + columns, mask=inside).to(tl.float32) - mean) * inverse
        tl.store(Y + row + columns, y * tl.load(W + columns, inside) + tl.load(B + columns, inside), inside)


@member(f32=(np.float32, 1201, 110), f16=(np.float16, 2560, 65), bf16=(bfloat16, 2560, 50))
def layer_norm(cpu, dtype, width, snr_db):
    x, w, b = wide(*(inputs := normals(dtype, (2, width), width, width)))
    y = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 0.25) * w + b
    args = [*inputs, np.zeros_like(inputs[0]), np.zeros(2, np.float32), width, 0.25]
    return _layer_norm, Case(args, {3: y, 4: x.mean(axis=1)}, (2,), snr_db=snr_db), {"BLOCK": 1024}, {}


@triton.jit
def _matmul(A, B, C, depth, M: tl.constexpr, K: tl.constexpr, PRECISION: tl.constexpr):
    m, k = tl.arange(0, M), tl.arange(0, K)
    total = tl.zeros((M, M), C.dtype.element_ty)
    for start in range(0, depth, K):
        a = tl.load(
            A + m[:, None] * depth + (start + k)[None, :], mask=(start + k)[None, :] < depth, other=0.0
        )
        b = tl.load(B + (start + k)[:, None] * M + m[None, :], mask=(start + k)[:, None] < depth, other=0.0)
        total = tl.dot(a, b, total, input_precision=PRECISION, out_dtype=C.dtype.element_ty)
    tl.store(C + m[:, None] * M + m[None, :], total)


@member(
    f16_32=(np.float16, 32, 64),
    f16_16=(np.float16, 16, 64),
    bf16_shallow=(bfloat16, 16, 16),
    f32_32=(np.float32, 32, 16),
    f32_16=(np.float32, 16, 16),
    tf32=(np.float32, 32, 32, "tf32"),
    f64=(np.float64, 16, 16),
    i8_32=(np.int8, 32, 64),
    i8_16=(np.int8, 16, 64),
    fp8_32=("fp8", 32, 128),
    fp8_16=("fp8", 16, 128),
    fp8_shallow=("fp8", 16, 32),
    bf8=(ml_dtypes.float8_e5m2, 32, 64),
)
def matmul(cpu, dtype, size, step, precision="ieee"):
    if dtype == "fp8":
        dtype = ml_dtypes.float8_e4m3fn if cpu == "gfx950" else ml_dtypes.float8_e4m3fnuz
    depth, result = 3 * step - 16, {np.int8: np.int32, np.float64: np.float64}.get(dtype, np.float32)
    a, b = wide(*(inputs := normals(dtype, (64, depth), (depth, 64), std=20)))
    case = Case(
        [*inputs, np.zeros((64, 64), result), depth], {2: a @ b}, snr_db=120 - 65 * (precision != "ieee")
    )
    constants = {"M": 64, "K": step, "PRECISION": precision if cpu == "gfx942" else "ieee"}
    return _matmul, case, constants, {"num_stages": 2, "matrix_instr_nonkdim": size}


@triton.jit
def _thin_matmul(A, B, C, M: tl.constexpr, N: tl.constexpr):
    m, n, k = tl.arange(0, M), tl.arange(0, N), tl.arange(0, 64)
    a, b = tl.load(A + m[:, None] * 64 + k[None, :]), tl.load(B + k[:, None] * N + n[None, :])
    tl.store(C + m[:, None] * N + n[None, :], tl.dot(a, b))


@member(rows=(4, 64), columns=(64, 4))
def thin_matmul(cpu, m, n):
    a, b = wide(*(inputs := normals(np.float16, (m, 64), (64, n))))
    case = Case([*inputs, np.zeros((m, n), np.float32)], {2: a @ b}, snr_db=120)
    return _thin_matmul, case, {"M": m, "N": n}, {}


@triton.jit
def _scaled_matmul(A, AScale, B, BScale, C, FORMAT: tl.constexpr, BYTES: tl.constexpr):
    m, k, blocks = tl.arange(0, 64), tl.arange(0, BYTES), tl.arange(0, 8)
    scales = m[:, None] * 8 + blocks[None, :]
    a, b = tl.load(A + m[:, None] * BYTES + k[None, :]), tl.load(B + m[None, :] * BYTES + k[:, None])
    c = tl.dot_scaled(a, tl.load(AScale + scales), FORMAT, b, tl.load(BScale + scales), FORMAT)
    tl.store(C + m[:, None] * 64 + m[None, :], c)


@member(fp4_32=("e2m1", 32), fp4_16=("e2m1", 16), fp8_32=("e4m3", 32), fp8_16=("e4m3", 16))
def scaled_matmul(cpu, name, size):
    dtype = ml_dtypes.float4_e2m1fn if name == "e2m1" else ml_dtypes.float8_e4m3fn
    factors = normals(dtype, (64, 256), (64, 256), std=2)
    scales = np.random.default_rng(0).integers(124, 130, (2, 64, 8), np.uint8)
    a, b = (
        x * 2 ** (scale.repeat(32, axis=1) - 127.0) for x, scale in zip(wide(*factors), scales, strict=True)
    )
    codes = [each.view(np.uint8) for each in factors]
    codes = [each[:, ::2] | each[:, 1::2] << 4 for each in codes] if name == "e2m1" else codes
    case = Case(
        [codes[0], scales[0], codes[1], scales[1], np.zeros((64, 64), np.float32)], {4: a @ b.T}, snr_db=120
    )
    return _scaled_matmul, case, {"FORMAT": name, "BYTES": codes[0].shape[1]}, {"matrix_instr_nonkdim": size}


@triton.jit
def _convert(X, Y):
    at = tl.arange(0, 1024)
    tl.store(Y + at, tl.load(X + at).to(Y.dtype.element_ty))


@member(
    to_fp8=(np.float32, "fp8"),
    half_to_fp8=(np.float16, "fp8"),
    to_bf8=(bfloat16, ml_dtypes.float8_e5m2),
    from_fp8=("fp8", np.float32),
    fp8_to_half=("fp8", np.float16),
    fp8_to_bf16=("fp8", bfloat16),
    to_bf16=(np.float32, bfloat16),
    to_i8=(np.float16, np.int8),
    from_i64=(np.int64, np.float32),
    double_to_half=(np.float64, np.float16),
)
def convert(cpu, *types):
    small = ml_dtypes.float8_e4m3fn if cpu == "gfx950" else ml_dtypes.float8_e4m3fnuz
    source, target = (small if each == "fp8" else each for each in types)
    (x,) = normals(source, 1024, std=1e15 if source == np.int64 else 20)
    expected = x.astype(np.float32).astype(target) if x.itemsize < 8 else x.astype(target)
    return _convert, Case([x, np.zeros(1024, target)], {1: expected}, snr_db=None), {}, {}


@triton.jit
def _orders(X, Sorted, Sums, Largest, Counts, Flipped):
    at = tl.arange(0, 512)
    x = tl.load(X + at)
    tl.store(Sorted + at, tl.sort(x))
    tl.store(Sums + at, tl.cumsum(x))
    tl.store(Largest + tl.arange(0, 16), tl.argmax(tl.reshape(x, (16, 32)), 1))
    tl.store(Counts + tl.arange(0, 64), tl.histogram(x & 63, 64))
    tl.store(Flipped + at, tl.gather(x, 511 - at, 0))


@member()
def orders(cpu):
    (x,) = normals(np.int32, 512, std=1000)
    results = np.sort(x), x.cumsum(), x.reshape(16, 32).argmax(1), np.bincount(x & 63), x[::-1]
    args = [x, *(np.zeros(len(each), np.int32) for each in results)]
    return _orders, Case(args, dict(enumerate(results, 1)), snr_db=None), {}, {}


@triton.jit
def _scatter(X, Where, Sums, Halves, Most, Bits):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    x, where = tl.load(X + at), tl.load(Where + at)
    tl.atomic_add(Sums + where, x)
    tl.atomic_add(Halves + where, x.to(Halves.dtype.element_ty))
    tl.atomic_max(Most + where, x)
    tl.atomic_xor(Bits + where, x.to(tl.int64))


@member(f16=(np.float16,), bf16=(bfloat16,))
def scatter(cpu, dtype):
    generator = np.random.default_rng(0)
    x, where = generator.integers(-8, 9, 512), generator.integers(0, 64, 512, np.int32)
    sums, most, bits = np.zeros(64), np.zeros(64), np.zeros(64, np.int64)
    np.add.at(sums, where, x), np.maximum.at(most, where, x), np.bitwise_xor.at(bits, where, x)
    outputs = [np.zeros(64, each) for each in (np.float32, dtype, np.float32, np.int64)]
    expected = {2: sums, 3: sums.astype(dtype), 4: most, 5: bits}
    return _scatter, Case([x.astype(np.float32), where, *outputs], expected, (2,), snr_db=None), {}, {}


@triton.jit
def _functions(X, Y):
    at = tl.arange(0, 256)
    x = tl.load(X + at)
    tl.store(Y + at, tl.sin(x * 1000))
    tl.store(Y + at + 256, tl.log(tl.abs(x)))
    tl.store(Y + at + 512, tl.exp(x) + tl.floor(x))
    tl.store(Y + at + 768, tl.rsqrt(tl.abs(x) + 1) + tl.sqrt(x * x + 1))
    tl.store(Y + at + 1024, tl.extra.libdevice.tanh(x) + tl.extra.libdevice.pow(tl.abs(x), x))


@member(f32=(np.float32, 120), f64=(np.float64, 280))
def functions(cpu, dtype, snr_db):
    (given,) = normals(dtype, 256)
    x, size = wide(given, abs(given))
    parts = (
        np.sin(*wide(given * 1000)),
        np.log(size),
        np.exp(x) + np.floor(x),
        (size + 1) ** -0.5 + np.hypot(x, 1),
    )
    expected = np.concatenate([*parts, np.tanh(x) + size**x])
    return _functions, Case([given, np.zeros(1280, dtype)], {1: expected}, snr_db=snr_db), {}, {}
