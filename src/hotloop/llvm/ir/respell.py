"""Writing newer LLVM IR in LLVM 22's spelling. What has no older spelling is left as it is, to fail."""

from __future__ import annotations

import re
import struct

from hotloop.llvm.ir.llvm_ir import Module

_DATA_LAYOUT = re.compile(r"^target datalayout = .*$", re.MULTILINE)
_DENORMALS = re.compile(r"denormal_fpenv\(([^)]*)\)")
_TOKEN = re.compile(
    r'"[^"]*"|;.*|[%@!][-\w.$]+'
    r"|\b(?P<type>half|bfloat|float|double)\b"
    r"|(?<![\w.])(?P<constant>f0x[0-9A-F]+|[-+]inf|[-+]qnan|[-+]s?nan\(0x[0-9A-F]+\)|[-+]?\d+\.\d*(?:e[-+]?\d+)?)"
)
_MAY_HOLD_CONSTANT = re.compile(r"f0x|inf|nan|\d\.\d")
_FORMATS = {
    "half": (5, 10),
    "bfloat": (8, 7),
    "float": (8, 23),
    "double": (11, 52),
}  # exponent, fraction bits
_MODES = {"preservesign": "preserve-sign", "positivezero": "positive-zero"}


def for_llvm_22(module: Module) -> str:
    """The same module on the same lines, so that LLVM's errors still point into the user's file."""
    text = _DATA_LAYOUT.sub("", module.with_triple("amdgcn-amd-amdhsa"))
    text = _DENORMALS.sub(_denormal_attributes, text)
    text = re.sub(r'"uniform-work-group-size"(?!=)', '"uniform-work-group-size"="true"', text)
    return "\n".join(
        _constants(line) if _MAY_HOLD_CONSTANT.search(line) else line for line in text.split("\n")
    )


def _denormal_attributes(match: re.Match[str]) -> str:
    attributes = []
    for part in match[1].split(","):
        kind, _, modes = part.strip().rpartition(": ")
        value = ",".join(_MODES.get(mode, mode) for mode in modes.split("|"))
        attributes.append(f'"denormal-fp-math{"-f32" if kind else ""}"="{value}"')
    return " ".join(attributes)


def _constants(line: str) -> str:
    """A constant has the last floating-point type that its line has named."""
    kind = None

    def token(match: re.Match[str]) -> str:
        nonlocal kind
        kind = match["type"] or kind
        return _spell(_bits(match["constant"], kind), kind) if match["constant"] and kind else match[0]

    return _TOKEN.sub(token, line)


def _bits(constant: str, kind: str) -> int:
    exponent, fraction = _FORMATS[kind]
    if constant.startswith("f0x"):
        return int(constant[3:], 16)
    infinity = (constant[0] == "-") << exponent + fraction | (1 << exponent) - 1 << fraction
    if constant.endswith("inf"):
        return infinity
    if "nan" in constant:
        payload = int(constant.partition("(")[2][:-1] or "0", 16)
        return infinity | payload | (0 if "snan" in constant else 1 << fraction - 1)
    code = {"half": ">e", "double": ">d"}.get(kind, ">f")
    bits = int.from_bytes(struct.pack(code, float(constant)))
    return bits + 0x7FFF + (bits >> 16 & 1) >> 16 if kind == "bfloat" else bits


def _spell(bits: int, kind: str) -> str:
    if kind in ("half", "bfloat"):
        return f"0x{'H' if kind == 'half' else 'R'}{bits:04X}"
    if kind == "float":  # written as the double of the same value; widening by hand keeps a NaN's payload
        if bits >> 23 & 0xFF == 0xFF:
            bits = bits >> 31 << 63 | 0x7FF << 52 | (bits & 0x7FFFFF) << 29
        else:
            bits = int.from_bytes(struct.pack(">d", *struct.unpack(">f", bits.to_bytes(4))))
    return f"0x{bits:016X}"
