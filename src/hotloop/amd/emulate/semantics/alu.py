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
from hotloop.amd.emulate.op import Step
from hotloop.amd.emulate.semantics.arithmetic import flushed, quieted
from hotloop.amd.emulate.semantics.encodings import Encoding
from hotloop.amd.emulate.waves import DX10_CLAMP, FP16_OVERFLOW, IEEE, Waves
from hotloop.amd.isa.opcodes import Trait
from hotloop.base.arrays import Array

Function = Callable[..., Any]
_EXTREMES = ("min_", "max_", "min3", "max3", "med3")


def alu(
    signature: str,
    function: Function,
    *,
    clamps: bool = False,
) -> Family:
    """`clamps` is for an integer function that is exact on wider integers, so `clamp` can saturate it."""
    results, sources = (part.split() for part in signature.split("<"))

    def decode(decoder: Decoder) -> Step:
        encoding = Encoding(decoder, results, sources)
        writers, readers = encoding.writers(), encoding.readers()
        is_clamped, is_float = decoder.flag("clamp"), "f" in results[0]
        if is_clamped and (len(results) > 1 or not (is_float or clamps)):
            raise Unsupported("with clamp")
        compute = _saturating(function, results[0]) if is_clamped and not is_float else function
        is_extreme = is_float and decoder.name.removeprefix("v_").removeprefix("pk_").startswith(_EXTREMES)
        may_flush = "f32" in signature and "class" not in decoder.name
        may_overflow = (
            results[0] in ("f16", "2f16") and Trait.TRANSCENDENTAL not in decoder.instruction.opcode.traits
        )

        def step(waves: Waves) -> None:
            arguments = [read(waves) for read in readers]
            if is_extreme and not waves.mode & IEEE:  # then a signalling NaN is passed over, like a quiet one
                arguments = [np.where(np.isnan(each), quieted(each), each) for each in arguments]
            if waves.flushes and may_flush:
                values = _without_denormals(compute, arguments)
            else:
                values = compute(*arguments)
            if is_clamped and is_float:
                values = _clamped(values, keeps_nan=not waves.mode & DX10_CLAMP)
            if may_overflow and waves.mode & FP16_OVERFLOW:
                values = _saturated(values, arguments)
            if len(writers) == 1:
                writers[0](waves, values)
            else:
                for write, value in zip(writers, [np.array(each) for each in values], strict=True):
                    write(waves, value)

        return step

    return decode


def _clamped(values: Array, *, keeps_nan: bool) -> Array:
    clamped: Array = np.fmin(np.fmax(values, 0), 1) + 0  # NaN and -0 give 0
    return np.where(np.isnan(values), values, clamped) if keeps_nan else clamped


def _saturating(function: Function, kind: str) -> Function:
    limits = np.iinfo(TYPES[kind.removeprefix("2")])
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
