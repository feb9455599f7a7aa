"""Random C++ expressions with no undefined behaviour, built both for this machine and for the GPU."""

import ctypes
import random
import subprocess

import numpy as np

INTEGERS = [f"{sign}{bits}" for sign in "ui" for bits in (8, 16, 32, 32, 32, 64)]
FLOATS = ["f16", "f32", "f32", "f64"]
PAIRS = ["u16x2", "i16x2", "f16x2", "f32x2"]
INPUTS, ROWS = 16, 256

_PRELUDE = """
#ifdef __HIP__
#define INLINE __attribute__((device, always_inline)) inline
#define DEVICE __attribute__((device))
#else
#define INLINE inline
#define DEVICE
#endif
#define EACH(name) __builtin_elementwise_##name
#define TYPE(name, type) using name = type; using name##x2 = type __attribute__((ext_vector_type(2)));
TYPE(u8, unsigned char) TYPE(u16, unsigned short) TYPE(u32, unsigned) TYPE(u64, unsigned long)
TYPE(i8, signed char) TYPE(i16, short) TYPE(i32, int) TYPE(i64, long)
TYPE(f16, _Float16) TYPE(f32, float) TYPE(f64, double)
template <class T> INLINE T as(u64 x) { T t; __builtin_memcpy(&t, &x, sizeof t); return t; }
template <class T> INLINE T real(T x) { return x == x ? x : T(1); }
template <class T> INLINE u64 bits(T t) { u64 x = 0; t = real(t); __builtin_memcpy(&x, &t, sizeof t); return x; }
template <class T> INLINE T divide(T a, T b) { return b == 0 || b == T(-1) ? a : a / b; }
template <class T> INLINE T modulo(T a, T b) { return b == 0 || b == T(-1) ? a : a % b; }
template <class T, class F> INLINE T whole(F x) { return x >= 0 && x < F(127 << (sizeof(T) > 1) * 8) ? T(x) : 0; }
template <class T> INLINE T number(T x) { return x == 0 ? T(0) : x; }  // min and max may give either zero
"""
_CALLERS = """
#ifdef __HIP__
extern "C" __attribute__((global)) void kernel(const u64 *in, u64 *out) {
  if (UNIFORM) row(in, out, __builtin_amdgcn_workgroup_id_x()); else row(in, out, __builtin_amdgcn_workitem_id_x());
}
#else
extern "C" void rows(const u64 *in, u64 *out, int count) { for (int i = 0; i < count; i++) row(in, out, i); }
#endif
"""
_COMMON = ["@ + @", "@ - @", "@ * @", "@ * @ + @", "-@", "@ < @ ? @ : @", "@ != @ ? @ : @", "@ >= @ ? @ : @"]
_ON_BITS = [
    *(
        "@ & @",
        "@ | @",
        "@ ^ @",
        "~@",
        "@ & ~@",
        "@ | ~@",
        "@ << (@ & $TOP)",
        "@ >> (@ & $TOP)",
        "@ >> $N",
        "@ << $N",
    ),
    *(f"EACH({name})(@, @)" for name in ("min", "max", "add_sat", "sub_sat")),
    *(
        "EACH(min)(EACH(max)(@, @), @)",
        "EACH(max)(EACH(max)(@, @), @)",
        "EACH(popcount)(@)",
        "EACH(bitreverse)(@)",
    ),
]
_ON_INTEGERS = [
    *(
        "divide(@, @)",
        "modulo(@, @)",
        "@ / 7",
        "@ >> $N & 255",
        "(@ << $N) + @",
        "(@ & 0xffffff) * (@ & 0xffffff)",
    ),
    *("__builtin_clzg(u32(@), 32)", "__builtin_ctzg(u64(@), 64)", "__builtin_bswap32(@)", "u64(@) * @ >> 32"),
    *(
        "__builtin_rotateright32(@, @)",
        "$INTEGER",
        "$INTEGER * $INTEGER",
        "whole<$T>($FLOAT)",
        "$FLOAT <= $FLOAT",
    ),
    "__builtin_isfpclass($FLOAT, $CLASS)",
]
_ON_FLOATS = [
    *("@ / @", "EACH(abs)(@) * -@", "EACH(copysign)(@, real(@))"),
    *(f"EACH({name})(@)" for name in ("floor", "ceil", "trunc", "roundeven")),
    *(f"number(EACH({name})(real(@), real(@)))" for name in ("minnum", "maxnum")),
]
_ON_SCALAR_FLOATS = ["$FLOAT", "f32($INTEGER)", "__builtin_sqrtf(@)", "__builtin_ldexpf(@, i8($INTEGER))"]
_FUSED = ["__builtin_fmaf(@, @, @)", "__builtin_fmaf($FLOAT, $FLOAT, @)"]


def _expression(generator, kind, depth):
    element, is_pair = kind.removesuffix("x2"), kind in PAIRS
    width, is_float = int(element[1:]), kind[0] == "f"
    if not depth or generator.random() < 0.15:
        if generator.random() < 0.2:
            values = (
                [0.5, -2, 1, 3.25, 1000]
                if is_float
                else [0, 1, -1, 15, 64, 255, -77, generator.getrandbits(width - 1)]
            )
            return f"{kind}({element}({generator.choice(values)}))"
        shift = generator.choice([0, 0, 8, 16, 24]) if width < 32 and not is_pair and not is_float else 0
        return f"as<{kind}>(in[{generator.randrange(INPUTS)}] >> {shift})"
    if is_float:
        forms = _ON_FLOATS + (_ON_SCALAR_FLOATS + _FUSED * (width == 32)) * (not is_pair)
    else:
        forms = _ON_BITS + _ON_INTEGERS * (not is_pair)
    form = generator.choice(_COMMON + forms + [f"{kind}{{$ELEMENT, $ELEMENT}}", "@.yx", "@.xx"] * is_pair)
    form = (
        form.replace("$TOP", str(width - 1))
        .replace("$T", kind)
        .replace("$N", str(generator.randrange(width)))
    )
    form = form.replace("$CLASS", str(3 * generator.getrandbits(1) + 4 * generator.getrandbits(8)))
    parts = {
        "@": [kind],
        "$INTEGER": INTEGERS,
        "$FLOAT": FLOATS[: 3 + (element != "f16")],
        "$ELEMENT": [element],
    }
    for mark, kinds in parts.items():
        while mark in form:
            form = form.replace(mark, _expression(generator, generator.choice(kinds), depth - 1), 1)
    return f"{kind}({form})"


def program(seed, count):
    """The source, and its expressions."""
    generator = random.Random(seed)
    kinds = generator.choices(INTEGERS + FLOATS * 2 + PAIRS, k=count)
    expressions = [_expression(generator, kind, generator.randint(1, 3)) for kind in kinds]
    body = "".join(f"  out[{index}] = bits({each});\n" for index, each in enumerate(expressions))
    return with_callers(body, count), expressions


def with_callers(body, count, definitions=""):
    """`body` reads a row of `in`, and writes `count` values to `out`."""
    head = "INLINE void row(const u64 *__restrict in, u64 *__restrict out, int index) {\n"
    return f"{_PRELUDE}{definitions}{head}in += index * {INPUTS}, out += index * {count};\n{body}}}{_CALLERS}"


def inputs(seed):
    """Random bits, ordinary numbers of each type, and the values at the edges."""
    generator, size = np.random.default_rng(seed), ROWS * INPUTS
    kinds = [generator.integers(0, 2**64, size, np.uint64), generator.integers(-70, 70, size).view(np.uint64)]
    for dtype in map(np.dtype, ("f2", "f4", "f8")):
        limits, count = np.finfo(dtype), size * 8 // dtype.itemsize
        edges = np.array(
            [0, -0.0, np.inf, -np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal], dtype
        )
        kinds += [
            each.view(np.uint64)
            for each in (generator.normal(0, 9, count).astype(dtype), generator.choice(edges, count))
        ]
    return np.choose(generator.integers(0, len(kinds), size), kinds).reshape(ROWS, INPUTS)


FLAGS = ["-std=c++20", "-fwrapv", "-ffp-contract=off", "-w"]


def on_this_machine(embedded, source, rows, count):
    library = source.with_suffix(".so")
    options = ["-x", "c++", "-O0", "-fPIC", "-Xclang", "-ffloat16-excess-precision=none", "-c"]
    subprocess.run([embedded.zig, "clang", *FLAGS, *options, source, "-o", f"{library}.o"], check=True)
    subprocess.run([embedded.zig, "ld.lld", "-shared", f"{library}.o", "-o", library], check=True)
    for name in ("libm.so.6", "libgcc_s.so.1"):
        ctypes.CDLL(name, ctypes.RTLD_GLOBAL)
    results = np.zeros((len(rows), count), np.uint64)
    ctypes.CDLL(str(library)).rows(rows.ctypes, results.ctypes, len(rows))
    return results
