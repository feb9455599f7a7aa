"""Triton kernels that strain the register file, and a way to get their LLVM IR with no GPU.

python examples/triton_kernels.py NAME > NAME.ll
"""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, field
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def attention_backward(
    Q,
    K,
    V,
    dO,
    dQ,
    dK,
    dV,
    lse_f32,
    delta_f32,
    scale,
    length,
    ROWS: tl.constexpr,
    KEYS: tl.constexpr,
    D: tl.constexpr,
):
    keys = tl.program_id(0) * KEYS + tl.arange(0, KEYS)
    key_tile = keys[:, None] * D + tl.arange(0, D)[None, :]
    k, v = tl.load(K + key_tile), tl.load(V + key_tile)
    dk = tl.zeros((KEYS, D), tl.float32)
    dv = tl.zeros((KEYS, D), tl.float32)
    for start in range(0, length, ROWS):
        rows = start + tl.arange(0, ROWS)
        row_tile = rows[:, None] * D + tl.arange(0, D)[None, :]
        q, do = tl.load(Q + row_tile), tl.load(dO + row_tile)
        p = tl.exp2(tl.dot(k, tl.trans(q)) * scale - tl.load(lse_f32 + rows)[None, :])
        p = tl.where(keys[:, None] <= rows[None, :], p, 0.0)
        dv = tl.dot(p.to(q.dtype), do, dv)
        dp = tl.dot(v, tl.trans(do))
        ds = (p * (dp - tl.load(delta_f32 + rows)[None, :])).to(q.dtype)
        dk = tl.dot(ds, q, dk)
        tl.atomic_add(dQ + row_tile, tl.dot(tl.trans(ds), k), sem="relaxed")
    tl.store(dK + key_tile, (dk * scale).to(k.dtype))
    tl.store(dV + key_tile, dv.to(v.dtype))


@triton.jit
def causal_attention(Q, K, V, Out, scale, ROWS: tl.constexpr, KEYS: tl.constexpr, D: tl.constexpr):
    """The mask is applied under a branch, and the accumulator is rescaled on every trip."""
    first = tl.program_id(0) * ROWS
    rows = first + tl.arange(0, ROWS)
    row_tile = rows[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(Q + row_tile)
    out = tl.zeros((ROWS, D), tl.float32)
    peak = tl.full((ROWS,), -1e30, tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    for start in range(0, first + ROWS, KEYS):
        keys = start + tl.arange(0, KEYS)
        key_tile = keys[:, None] * D + tl.arange(0, D)[None, :]
        scores = tl.dot(q, tl.trans(tl.load(K + key_tile))) * scale
        if start >= first:
            scores = tl.where(keys[None, :] <= rows[:, None], scores, -1e30)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p = tl.exp2(scores - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(p, 1)
        out = tl.dot(p.to(q.dtype), tl.load(V + key_tile), out * decay[:, None])
        peak = new_peak
    tl.store(Out + row_tile, (out / total[:, None]).to(q.dtype))


@triton.jit
def persistent_matmul(A, B, Out, tiles, width, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    """Nested loops: each program takes many tiles."""
    for tile in range(tl.program_id(0), tiles, tl.num_programs(0)):
        m = tile // (width // N) * M + tl.arange(0, M)
        n = tile % (width // N) * N + tl.arange(0, N)
        out = tl.zeros((M, N), tl.float32)
        for start in range(0, depth, K):
            k = start + tl.arange(0, K)
            a = tl.load(A + m[:, None] * depth + k[None, :])
            b = tl.load(B + n[None, :] * depth + k[:, None])
            out = tl.dot(a, b, out)
        tl.store(Out + m[:, None] * width + n[None, :], out.to(Out.dtype.element_ty))


@triton.jit
def gated_matmul(X, Gate, Up, Out, height, width, depth, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    """Two accumulators over one input, with masked rows."""
    m = tl.program_id(0) * M + tl.arange(0, M)
    n = tl.program_id(1) * N + tl.arange(0, N)
    gate = tl.zeros((M, N), tl.float32)
    up = tl.zeros((M, N), tl.float32)
    for start in range(0, depth, K):
        k = start + tl.arange(0, K)
        x = tl.load(X + m[:, None] * depth + k[None, :], mask=m[:, None] < height, other=0.0)
        weights = n[None, :] * depth + k[:, None]
        gate = tl.dot(x, tl.load(Gate + weights), gate)
        up = tl.dot(x, tl.load(Up + weights), up)
    out = (gate * tl.sigmoid(gate) * up).to(Out.dtype.element_ty)
    tl.store(Out + m[:, None] * width + n[None, :], out, mask=m[:, None] < height)


@dataclass(frozen=True)
class Example:
    kernel: Any
    cpu: str
    sizes: dict[str, int]
    options: dict[str, Any] = field(default_factory=dict)
    dtype: str = "bf16"
    small_tensors: bool = True  # under 2 GB, which lets Triton use buffer instructions

    def compile(self, **options: Any) -> Any:
        signature, attributes = {}, {}
        for index, name in enumerate(self.kernel.arg_names):
            if name in self.sizes:
                signature[name] = "constexpr"
            elif name == "scale":
                signature[name] = "fp32"
            else:
                wide = name == "dQ" or name.endswith("_f32")
                is_tensor = wide or not name.islower()
                signature[name] = f"*{'fp32' if wide else self.dtype}" if is_tensor else "i32"
                pointer_range = [["tt.pointer_range", 32]] * (is_tensor and self.small_tensors)
                attributes[index,] = [["tt.divisibility", 16], *pointer_range]
        source = triton.compiler.ASTSource(self.kernel, signature, self.sizes, attributes)
        options = {"num_warps": 4, "num_stages": 1, "enable_fp_fusion": True, **self.options, **options}
        return triton.compile(source, target=GPUTarget("hip", self.cpu, 64), options=options)

    def ir(self) -> str:
        """The IR after O3, with no folder names in its line information."""
        return re.sub(r'directory: "[^"]*"', 'directory: "."', self.compile().asm["llir"])


EXAMPLES = {
    "attention_backward": Example(attention_backward, "gfx950", {"ROWS": 64, "KEYS": 128, "D": 128}),
    "backward_d64_942": Example(
        attention_backward, "gfx942", {"ROWS": 64, "KEYS": 256, "D": 64}, dtype="fp16"
    ),
    "backward_async": Example(
        attention_backward, "gfx950", {"ROWS": 32, "KEYS": 128, "D": 128}, {"num_stages": 2}
    ),
    "causal_d256": Example(causal_attention, "gfx950", {"ROWS": 128, "KEYS": 64, "D": 256}, dtype="fp16"),
    "causal_8_warps": Example(
        causal_attention, "gfx942", {"ROWS": 256, "KEYS": 128, "D": 128}, {"num_warps": 8}, "fp16"
    ),
    "persistent": Example(persistent_matmul, "gfx950", {"M": 256, "N": 256, "K": 64}, {"num_stages": 2}),
    "gated_masked": Example(
        gated_matmul, "gfx942", {"M": 256, "N": 128, "K": 64}, {"num_stages": 2}, "fp16", small_tensors=False
    ),
}

if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in EXAMPLES:
        sys.exit(f"usage: {sys.argv[0]} {{{','.join(EXAMPLES)}}}")
    sys.stdout.write(EXAMPLES[sys.argv[1]].ir())
