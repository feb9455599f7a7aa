"""The family of instructions that apply a function to their operands, lane by lane.

A signature lists the results, then `<`, then the sources, in the order of the assembly:

- a type such as `u32` or `f16`, or `mask` for a flag for each lane;
- a pair such as `2f16`, which the function sees along a first axis;
- `mix`, which is `f32` or `f16` as `op_sel_hi` says;
- what the assembly does not list: `old` (the first result's register), `scc`, `vcc`, `exec`, and `saturates`
  for the FP16_OVFL mode.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hotloop.amd.emulate.decoder import TYPES, Decoder, Family
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.op import Step, Trait, Unit
from hotloop.amd.emulate.semantics.arithmetic import flushed
from hotloop.amd.emulate.semantics.encodings import Encoding
from hotloop.amd.emulate.waves import FP16_OVERFLOW, Waves
from hotloop.base.arrays import Array

Function = Callable[..., Any]


def alu(
    signature: str,
    function: Function,
    traits: Trait = Trait.NONE,
    *,
    keeps_half: bool = False,
    clamps: bool = False,
) -> Family:
    """With `keeps_half`, a 16-bit result leaves the rest of its register alone, and does not zero it.

    `clamps` is for an integer function that is exact on wider integers, so that `clamp` can saturate it.
    """
    results, sources = (part.split() for part in signature.split("<"))

    def decode(decoder: Decoder) -> Step:
        op = decoder.op
        op.unit = Unit.SALU if op.name.startswith("s_") else Unit.VALU
        op.traits |= traits
        encoding = Encoding(decoder, results, sources, keeps_half)
        writers, readers = encoding.writers(), encoding.readers()
        if Trait.DOT in traits:
            op.factors = op.reads & ~op.writes
        compute = _clamped(function, results[0], clamps) if decoder.flag("clamp") else function
        may_flush = "f32" in signature and "class" not in op.name
        may_overflow = results[0] in ("f16", "2f16") and Trait.TRANSCENDENTAL not in traits

        def step(waves: Waves) -> None:
            arguments = [read(waves) for read in readers]
            if waves.flushes and may_flush:
                values = _without_denormals(compute, arguments)
            else:
                values = compute(*arguments)
            if may_overflow and waves.mode & FP16_OVERFLOW:
                values = _saturated(values, arguments)
            if len(writers) == 1:
                writers[0](waves, values)
            else:
                for write, value in zip(writers, [np.array(each) for each in values], strict=True):
                    write(waves, value)

        return step

    return decode


def _clamped(function: Function, kind: str, clamps: bool) -> Function:
    dtype = TYPES.get(kind.removeprefix("2"))
    if dtype is not None and dtype.kind == "f":
        return lambda *arguments: np.fmin(np.fmax(function(*arguments), 0), 1) + 0  # NaN and -0 give 0
    if dtype is None or not clamps:
        raise Unsupported("with clamp")
    limits = np.iinfo(dtype)
    return lambda *arguments: function(*(a.astype(np.int64) for a in arguments)).clip(limits.min, limits.max)


def _without_denormals(function: Function, arguments: Sequence[Array]) -> Any:
    def flush(value: Any) -> Any:
        return flushed(value) if getattr(value, "dtype", None) == np.float32 else value

    values = function(*map(flush, arguments))
    return tuple(map(flush, values)) if isinstance(values, tuple) else flush(values)


def _saturated(values: Array, arguments: Sequence[Array]) -> Array:
    """An overflow gives the largest half, and an infinite source still gives infinity."""
    values = np.asarray(values).astype(np.float16)
    overflowed = np.isinf(values)
    for argument in arguments:
        overflowed = overflowed & np.isfinite(argument)
    return np.where(overflowed, np.copysign(np.finfo(np.float16).max, values), values)
