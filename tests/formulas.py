"""Inputs for the attention and GEMM kernels, and what plain NumPy makes of them."""

import json
from dataclasses import dataclass

import numpy as np
from ml_dtypes import bfloat16

D = 128


@dataclass
class Case:
    args: list  # arrays are buffers, and other values are as a launch file has them
    expected: dict  # by argument
    grid: tuple = (1,)
    block: int = 256
    lds_bytes: int = 0
    snr_db: float | None = 45  # rounding to bf16 alone leaves 55; None for equal values

    def write(self, folder):
        args = [*self.args]
        for index, each in enumerate(args):
            if isinstance(each, np.ndarray):
                np.save(folder / f"in{index}.npy", each.view(f"u{each.itemsize}"))
                args[index] = {"buffer": f"in{index}.npy"}
            elif isinstance(each, int | float):
                args[index] = {"i32" if isinstance(each, int) else "f32": each}
        launch = {"grid": self.grid, "block": [self.block], "lds_bytes": self.lds_bytes, "args": args}
        (path := folder / "launch.json").write_text(json.dumps(launch))
        return path

    def snr(self, run, index):
        wanted = np.asarray(self.expected[index], np.float64)
        noise = np.linalg.norm(run.buffers[index].view(self.args[index].dtype).astype(np.float64) - wanted)
        return 20 * np.log10(np.linalg.norm(wanted) / noise) if noise else np.inf

    def check(self, run):
        assert [str(fault) for fault in run.faults] == []
        assert run.outputs == tuple(sorted(self.expected))
        for index, wanted in self.expected.items():
            if self.snr_db is None:
                np.testing.assert_array_equal(run.buffers[index].view(self.args[index].dtype), wanted)
            else:
                assert self.snr(run, index) > self.snr_db, f"argument {index}"


def normals(dtype, *shapes, std=1.0, seed=0):
    generator = np.random.default_rng(seed)
    return [generator.normal(0, std, shape).astype(dtype) for shape in shapes]


def wide(*arrays):
    return [array.astype(np.float64) for array in arrays]


def attention_backward(rows, keys, *, dq, causal, trips=3, heads=True, dtype=bfloat16, d=D, **launch):
    length, scale = rows * trips, 0.125
    inputs = normals(dtype, (length, d), (keys, d), (keys, d), (length, d))
    statistics = normals(np.float32, length, length, seed=1)
    (q, k, v, do), (lse, delta) = wide(*inputs), statistics
    p = np.exp2(k @ q.T * scale - lse)
    p = np.triu(p) if causal else p
    ds = (p * (v @ do.T - delta)).astype(dtype).astype(np.float64)
    expected = {5: ds @ q * scale, 6: p.astype(dtype).astype(np.float64) @ do} | ({4: ds.T @ k} if dq else {})
    outputs = np.zeros((length, d), np.float32), np.zeros((keys, d), dtype), np.zeros((keys, d), dtype)
    return Case([*inputs, *outputs, *statistics, scale, length, *[1] * heads], expected, **launch)


def attention(rows, keys, *, trips=3, causal=False, dtype=bfloat16, d=D, **launch):
    length, scale = rows if causal else keys * trips, 0.125
    inputs = normals(dtype, (rows, d), (length, d), (length, d))
    q, k, v = wide(*inputs)
    p = np.exp2(q @ k.T * scale)
    p = np.tril(p) if causal else p
    args = [*inputs, np.zeros((rows, d), dtype), scale, *[length] * (not causal)]
    return Case(args, {3: p @ v / p.sum(axis=1, keepdims=True)}, **launch)


def gemm(*, trips=3, **launch):
    depth = 64 * trips
    a, b = inputs = normals(bfloat16, (256, depth), (256, depth))
    return Case(
        [*inputs, np.zeros((256, 256), bfloat16), 256, depth], {2: wide(a)[0] @ wide(b)[0].T}, **launch
    )


def gated_attention(*, trips=3, **launch):
    length, keys, alpha, inverse = 32 * trips, 128, 0.125, 0.25
    inputs = normals(bfloat16, (length, D), (keys, D), (keys, D), (length, D))
    q, k, v, do = wide(*inputs)
    score = k @ q.T * alpha
    gate = 1 / (1 + np.exp(-score))
    weight = np.triu(score * gate * inverse)
    dr = np.triu(v @ do.T * gate * (1 + score * (1 - gate)) * inverse)
    outputs = np.zeros((length, D), np.float32), np.zeros((keys, D), bfloat16), np.zeros((keys, D), bfloat16)
    expected = {4: dr.T @ k * alpha, 5: dr @ q * alpha, 6: weight @ do}
    return Case([*inputs, *outputs, alpha, inverse, length], expected, **launch)


def small_case(name, trips=3):
    """For the kernels in examples/small_kernels.py."""
    if name == "ragged_matmul":
        height, width, depth = 112, 96, 64 * trips - 16
        a, b = inputs = normals(bfloat16, (height, depth), (width, depth))
        args = [*inputs, np.zeros((height, width), bfloat16), height, width, depth]
        return Case(args, {2: wide(a)[0] @ wide(b)[0].T}, lds_bytes=16384)
    if name == "running_state":
        inputs, state, out = normals(bfloat16, *[(trips, 128, 64)] * 3), np.zeros((64, 64)), []
        for q, k, v in zip(*wide(*inputs), strict=True):
            out.append(q @ state)
            state = k.T @ v + state * 0.5
        args = [*inputs, np.zeros_like(inputs[0]), 0.5, 128 * trips]
        return Case(args, {3: np.array(out)}, lds_bytes=16384)
    if name == "decode_attention":
        return attention(1, 256, trips=trips, lds_bytes=1024)
    return attention(128, 64, causal=True, d=64, lds_bytes=16384)


def corpus_case(name, trips=3):
    """For the files in ../shared/kernels, with the settings that its README lists."""
    common = {"trips": trips, "lds_bytes": 32768 if "n128" in name else 65536}
    sizes = name.split("_")[0]
    if sizes.startswith("gemm"):
        return gemm(**common)
    if sizes.startswith("fwd"):
        return attention(*map(int, sizes[3:].split("x")), **common)
    keys, dq = 128 if "n128" in name else 256, "dq" in name or "n128" in name
    return attention_backward(int(sizes[3:]), keys, dq=dq, causal="causal" in name, **common)
