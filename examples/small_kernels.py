"""Triton kernels that run two to four waves on each SIMD, and spill nothing.

python examples/small_kernels.py NAME > NAME.ll
"""

from __future__ import annotations

import sys

import triton
import triton.language as tl

from triton_kernels import Example, causal_attention


@triton.jit
def ragged_matmul(A, B, Out, height, width, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    """Each load is masked. With large tensors, that takes a branch round it."""
    m, n = tl.program_id(0) * M + tl.arange(0, M), tl.program_id(1) * N + tl.arange(0, N)
    out = tl.zeros((M, N), tl.float32)
    for start in range(0, depth, K):
        k = start + tl.arange(0, K)
        a = tl.load(A + m[:, None] * depth + k[None, :], (m[:, None] < height) & (k[None, :] < depth), 0.0)
        b = tl.load(B + n[None, :] * depth + k[:, None], (n[None, :] < width) & (k[:, None] < depth), 0.0)
        out = tl.dot(a, b, out)
    inside = (m[:, None] < height) & (n[None, :] < width)
    tl.store(Out + m[:, None] * width + n[None, :], out.to(Out.dtype.element_ty), inside)


@triton.jit
def running_state(Q, K, V, Out, scale, length, CHUNK: tl.constexpr, D: tl.constexpr):
    """Linear attention between chunks. It stores in its loop."""
    first = tl.program_id(0) * length
    state = tl.zeros((D, D), tl.float32)
    for start in range(first, first + length, CHUNK):
        tile = (start + tl.arange(0, CHUNK))[:, None] * D + tl.arange(0, D)[None, :]
        q = tl.load(Q + tile)
        tl.store(Out + tile, tl.dot(q, state.to(q.dtype)).to(q.dtype))
        state = tl.dot(tl.trans(tl.load(K + tile)), tl.load(V + tile), state * scale)


@triton.jit
def decode_attention(Q, K, V, Out, scale, length, KEYS: tl.constexpr, D: tl.constexpr):
    """One query for each program, and so no MFMA."""
    d = tl.arange(0, D)
    q = tl.load(Q + tl.program_id(0) * D + d).to(tl.float32) * scale
    out, peak, total = tl.zeros((D,), tl.float32), -1e30, 0.0
    for start in range(0, length, KEYS):
        tile = (start + tl.arange(0, KEYS))[:, None] * D + d[None, :]
        scores = tl.sum(tl.load(K + tile).to(tl.float32) * q[None, :], 1)
        new_peak = tl.maximum(peak, tl.max(scores, 0))
        p, decay = tl.exp2(scores - new_peak), tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(p, 0)
        out = out * decay + tl.sum(p[:, None] * tl.load(V + tile).to(tl.float32), 0)
        peak = new_peak
    tl.store(Out + tl.program_id(0) * D + d, (out / total).to(Out.dtype.element_ty))


SMALL = {
    "ragged_matmul": Example(ragged_matmul, "gfx942", {"M": 128, "N": 128, "K": 64}, small_tensors=False),
    "running_state": Example(running_state, "gfx942", {"CHUNK": 128, "D": 64}),
    "decode_attention": Example(decode_attention, "gfx950", {"KEYS": 256, "D": 128}),
    "causal_d64": Example(causal_attention, "gfx950", {"ROWS": 128, "KEYS": 64, "D": 64}),
}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in SMALL:
        sys.exit(f"usage: {sys.argv[0]} {{{','.join(SMALL)}}}")
    sys.stdout.write(SMALL[sys.argv[1]].ir())
