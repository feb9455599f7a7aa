"""What each instruction does, written from AMD's CDNA3 and CDNA4 ISA documents and LLVM's definitions.

Each module has a table from mnemonics to families. A family decodes one instruction into a step.
"""

from __future__ import annotations

from hotloop.amd.code.image import Image, Statement
from hotloop.amd.emulate.decoder import Decoder, Family
from hotloop.amd.emulate.faults import Unsupported
from hotloop.amd.emulate.op import Op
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

FAMILIES: dict[str, Family] = {
    name: family
    for module in (control, conversions, floats, integers, lanes, lds, matrix, scalars, vmem)
    for name, family in module.TABLE.items()
}


def decode(statement: Statement, image: Image) -> Op:
    decoder = Decoder(statement, image)
    if decoder.op.name not in FAMILIES:
        raise Unsupported
    return decoder.finish(FAMILIES[decoder.op.name](decoder))
