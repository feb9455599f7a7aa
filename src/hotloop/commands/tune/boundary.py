"""The one lever that acts before O3: an identity boundary on the values of a source line."""

from __future__ import annotations

from collections import Counter, defaultdict

from hotloop.amd.isa.instruction import SourceLine
from hotloop.base.errors import HotloopError
from hotloop.base.loops import split_by_loops
from hotloop.llvm.experiment import boundaries, forms
from hotloop.llvm.experiment.round_trip import Rejected
from hotloop.llvm.ir import ir_body
from hotloop.llvm.ir.computation import fingerprint
from hotloop.llvm.ir.llvm_ir import Module

REGISTERS = 8
_ARITHMETIC = ("fadd", "fsub", "fmul", "fdiv", "fneg", "select")


def promising(module: Module) -> list[str]:
    """Lines in loops that hand on floating-point results, the most promising first.

    O3 folds across a select, and across a conversion, into forms that the back end lowers badly.
    """
    scores: Counter[SourceLine] = Counter()
    for body in ir_body.definitions(module.text).values():
        _, looped = split_by_loops(ir_body.blocks(body))
        lines = [line for line in map(ir_body.line, looped.split("\n")) if line.opcode and not line.is_debug]
        stores = (
            ir_body.variable_stores(list(map(ir_body.line, body.split("\n")))) if "alloca" in body else ()
        )
        users = defaultdict(list)
        for line in lines:
            for name in line.uses:
                users[name].append(line)
        for line in (line for line in lines if line.opcode in _ARITHMETIC and ir_body.is_float(line.kind)):
            source = module.source_line(line.attachment("dbg"))
            others = [
                u
                for u in users[str(line.result)]
                if u in stores or module.source_line(u.attachment("dbg")) != source
            ]
            if source and others:
                further = (user for other in others for user in (other, *users[str(other.result)]))
                converted = any(user.opcode == "fptrunc" for user in further)
                scores[source] += 1 + 2 * (line.opcode == "select") + 2 * converted
    return [str(source) for source, _ in scores.most_common()]


def place(value: str) -> SourceLine:
    file, _, line = value.rpartition(":")
    if not file or not line.isdecimal() or len(line) > 9:
        raise HotloopError(f"a boundary cannot be at {value!r}", fix="Tune again to get a valid recipe.")
    return SourceLine(file, int(line))


def inserted(module: Module, value: str) -> str:
    template = boundaries.opened(module, boundaries.at_line(module, place(value)), REGISTERS)
    if not template.spots:
        raise Rejected(f"{value} hands no value to another line")
    text = forms.filled(template, forms.new_boundary(module))
    if fingerprint(text) != fingerprint(module.text):
        raise Rejected(f"a boundary at {value} is not shown to keep the computation")
    return text
