"""What each instruction does, written from AMD's CDNA3 and CDNA4 ISA documents and LLVM's definitions.

Each module has a table from mnemonics to families. A family decodes one instruction into a step.
"""

from __future__ import annotations

from hotloop.amd.code.program import Program
from hotloop.amd.emulate.decoder import Decoder, Family
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.op import Op, Step
from hotloop.amd.emulate.semantics import (
    control,
    conversions,
    floats,
    integers,
    lanes,
    lds,
    matrix,
    scalars,
    vmem,
)
from hotloop.amd.isa.instruction import Instruction

FAMILIES: dict[str, Family] = {
    name: family
    for module in (control, conversions, floats, integers, lanes, lds, matrix, scalars, vmem)
    for name, family in module.TABLE.items()
}


def decode(instruction: Instruction, program: Program) -> Op:
    decoder = Decoder(instruction, program)
    return decoder.finish(behaviour(decoder))


def behaviour(decoder: Decoder) -> Step:
    if decoder.name not in FAMILIES:
        raise Unsupported
    step = FAMILIES[decoder.name](decoder)
    decoder.require_all_used()
    return step
