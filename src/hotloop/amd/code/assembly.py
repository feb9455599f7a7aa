"""AMDGPU assembly as LLVM writes it. Comments are never needed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import PurePath
from typing import Any

from hotloop.amd.code import program
from hotloop.amd.code.program import Function, Instruction, Program, SourceLine
from hotloop.amd.isa import mnemonics
from hotloop.base.errors import HotloopError
from hotloop.base.text import MOST_NESTING

_TARGET = re.compile(r'\.amdgcn_target\s+"([^"]*)"')
_FUNCTION_NAME = re.compile(
    r'\.(?:type\s+("[^"]+"|[^\s,]+)\s*,\s*[@%]function|amdhsa_kernel\s+("[^"]+"|[^\s;]+))'
)
_LABEL = re.compile(r'("[^"]+"|[\w.$]+):\s*')
_COMMENT = re.compile(r"/\*(?:(?!/\*).)*?\*/")
_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_ESCAPES = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_LONG_JUMP = re.compile(r"\(([\w.$]+)-\.Lpost_(?:get|add)pc\d+\)")
_INTRINSIC_CALL = re.compile(r"\b(llvm\.[\w.]+)@(?:gotpc)?rel32")
_LINE_INFORMATION = re.compile(r"\n(?:\t\.(?:loc|byte|long|quad|short)\t|\.Ltmp\d+:).*")
_DEEP_YAML = re.compile(rf"\n[ ?:-]{{{2 * MOST_NESTING}}}")
_CUT_SHORT = "Write the whole file again."

# Descriptor fields that follow from register allocation. The rest are part of a kernel's interface.
_ALLOCATION_FIELDS = {
    "accum_offset",
    "enable_private_segment",
    "inst_pref_size",
    "next_free_sgpr",
    "next_free_vgpr",
    "private_segment_fixed_size",
    "reserve_flat_scratch",
    "reserve_vcc",
    "system_sgpr_private_segment_wavefront_offset",
}


def target(text: str) -> program.Target:
    match = _TARGET.search(text)
    return program.target(match[1]) if match else program.Target("amdgcn-amd-amdhsa", "", ())


def without_line_information(text: str) -> str:
    """The same program, which is quicker to read."""
    return _LINE_INFORMATION.sub("", text)


def without_places(text: str) -> str:
    """For comparing: all but comments and debug information."""
    kept, is_debug = [], False
    for line in text.split("\n"):
        labels, word, operands = split_line(line)
        if word in (".section", ".text", ".data", ".amdgpu_metadata"):
            is_debug = operands.lstrip('"').startswith(".debug_")
        named = [label for label in labels if not label.startswith(".Ltmp")]
        if not is_debug and word not in (".loc", ".file") and (named or word):
            kept.append(" ".join((*named, word, operands)))
    return "\n".join(kept)


def unlowered_intrinsic(text: str) -> str | None:
    """An intrinsic that LLVM did not know, and so called like an external function."""
    match = _INTRINSIC_CALL.search(text) if "llvm." in text else None
    return match[1] if match else None


def parse(text: str, cpu: str | None = None) -> Program:
    """`cpu` is for assembly that names no target."""
    reader = _Reader(text)
    reader.read()
    named = target(text)
    if not reader.descriptors:
        raise HotloopError(
            "holds no AMDGPU kernel", fix="It may be cut short, or be another target's assembly."
        )
    if not (cpu := named.cpu or cpu):
        raise HotloopError("names no target", fix="Give one with --mcpu, such as --mcpu gfx942.")
    if not reader.entries and ".Lfunc_end" in text:
        raise HotloopError("is cut short: the kernels' metadata is missing", fix=_CUT_SHORT)
    kernels = []
    for name, fields in reader.descriptors.items():
        if name not in reader.functions:
            raise HotloopError(f"kernel {name} has a descriptor and no code", fix=_CUT_SHORT)
        entry = reader.entries.get(name) or _entry_from_descriptor(fields)
        wgp_mode = fields.get("workgroup_processor_mode") == "1"
        interface = {field: value for field, value in fields.items() if field not in _ALLOCATION_FIELDS}
        kernels.append(program.kernel(name, entry, _number(fields, "next_free_vgpr"), wgp_mode, interface))
    return Program(cpu, named.is_versioned, tuple(kernels), reader.functions, reader.paths)


def _number(fields: dict[str, str], name: str) -> int:
    """A descriptor field. One that is an expression, as in a kernel with calls, is left to the metadata."""
    try:
        return int(fields.get(name, "0"), 0)
    except ValueError:
        return 0


def _entry_from_descriptor(fields: dict[str, str]) -> dict[str, Any]:
    """Hand-written assembly may have no metadata."""
    total = fields.get("next_free_vgpr")
    agprs = (
        _number(fields, "next_free_vgpr") - _number(fields, "accum_offset") if "accum_offset" in fields else 0
    )
    return {
        ".vgpr_count": total,
        ".agpr_count": max(agprs, 0),
        ".sgpr_count": fields.get("next_free_sgpr"),
        ".private_segment_fixed_size": fields.get("private_segment_fixed_size", 0),
        ".group_segment_fixed_size": fields.get("group_segment_fixed_size", 0),
        ".max_flat_workgroup_size": 1024,
        ".wavefront_size": 32 if _number(fields, "wavefront_size32") else 64,
    }


class _Body:
    """A function that is being read."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.instructions: list[Instruction] = []
        self.lines: list[int] = []
        self.labels: list[tuple[str, int]] = [(name, 0)]
        self.branches: list[tuple[int, str, int]] = []  # index, target, line in the file
        self.long_jump: str | None = None

    def add(self, instruction: Instruction, line: int) -> None:
        index = len(self.instructions)
        self.instructions.append(instruction)
        self.lines.append(line)
        if instruction.mnemonic[0] != "s":
            return
        if mnemonics.is_branch(instruction.mnemonic):
            self.branches.append((index, instruction.operands, line))
        elif jump := _LONG_JUMP.search(instruction.operands):
            self.long_jump = jump[1]
        elif self.long_jump and not mnemonics.falls_through(instruction.mnemonic):
            self.branches.append((index, self.long_jump, line))
            self.long_jump = None

    def finish(self) -> Function:
        places = dict(self.labels)
        jumps = {}
        for index, label, line in self.branches:
            if label[:-1].isdigit() and label[-1] in "bf":  # a local label, as in inline assembly
                same = [place for name, place in self.labels if name == label[:-1]]
                nearest = (
                    [p for p in same if p > index][:1]
                    if label[-1] == "f"
                    else [p for p in same if p <= index]
                )
                place = nearest[-1] if nearest else None
            else:
                place = places.get(label)
            if place is None:
                raise HotloopError(f"branches to {label}, which {self.name} lacks", line=line, fix=_CUT_SHORT)
            jumps[index] = place
        targets = {label for _, label, _ in self.branches}
        labels = {place: name for name, place in self.labels if name in targets}
        return Function(self.name, tuple(self.instructions), jumps, labels, tuple(self.lines))


class _Reader:
    def __init__(self, text: str) -> None:
        self.lines = enumerate(text.split("\n"), 1)
        self.names = {(typed or kernel).strip('"') for typed, kernel in _FUNCTION_NAME.findall(text)}
        self.functions: dict[str, Function] = {}
        self.descriptors: dict[str, dict[str, str]] = {}
        self.entries: dict[str, dict[str, Any]] = {}
        self.files: dict[str, str] = {}
        self.paths: dict[str, str] = {}
        self.body: _Body | None = None
        self.source: SourceLine | None = None

    def read(self) -> None:
        for number, whole in self.lines:
            labels, word, operands = split_line(whole)
            for label in labels:
                self.label(label)
            if not word:
                continue
            if "/*" in whole and "/*" in word + operands.partition('"')[0]:
                raise _needs_assembler("a comment of several lines", number)
            if word[0] == ".":
                self.directive(word, whole if word == ".file" else operands, number)
            elif self.body and word[0].isalpha() and not operands.startswith("="):
                self.body.add(Instruction(word, operands, self.source), number)
        self.end_function()

    def label(self, name: str) -> None:
        if name in self.names:
            self.end_function()
            self.body, self.source = _Body(name), None
        elif self.body:
            self.body.labels.append((name, len(self.body.instructions)))

    def end_function(self) -> None:
        if self.body:
            self.functions[self.body.name] = self.body.finish()
            self.body = None

    def directive(self, name: str, operands: str, number: int) -> None:
        if name == ".loc":
            file, line, *_ = (*operands.split(), "", "")
            known = file in self.files and line.isdecimal() and int(line)
            self.source = SourceLine(self.files[file], int(line)) if known else None
        elif name == ".file" and (parts := strings(operands)) and len(operands.split()) > 2:
            path = PurePath(*(part.decode(errors="replace") for part in parts[:2]))
            self.files[operands.split()[1]], self.paths[path.name] = path.name, str(path)
        elif name == ".size":
            self.end_function()
        elif name == ".amdhsa_kernel":
            lines = (
                line.partition(";")[0].split(None, 1) for line in self.until(".end_amdhsa_kernel", number)
            )
            fields = {line[0].removeprefix(".amdhsa_"): line[1].strip() for line in lines if len(line) == 2}
            self.descriptors[operands.strip('"')] = fields
        elif name == ".amdgpu_metadata":
            metadata = _yaml("\n".join(self.until(".end_amdgpu_metadata", number)), number)
            self.entries |= program.kernel_entries(metadata)
        elif name.startswith((".macro", ".rep", ".irp", ".if", ".include", ".incbin")):
            raise _needs_assembler(name, number)

    def until(self, end: str, start: int) -> Iterator[str]:
        for _, line in self.lines:
            if line.lstrip().startswith(end):
                return
            yield line
        raise HotloopError(f"is cut short: no {end} follows", line=start, fix=_CUT_SHORT)


def _needs_assembler(what: str, line: int) -> HotloopError:
    return HotloopError(
        f"uses {what}, so its instructions cannot be told from the text",
        line=line,
        fix="Assemble it, and give hotloop the code object.",
    )


@lru_cache(maxsize=20_000)  # lines repeat within a file, and from one candidate to the next
def split_line(line: str) -> tuple[tuple[str, ...], str, str]:
    """A line's labels, its first word and the rest, without comments."""
    labels = []
    if "*/" in line and '"' not in line:
        line = _COMMENT.sub(" ", line)
    line = line.partition(";")[0].partition("//")[0].strip()
    while ":" in line and (label := _LABEL.match(line)):
        labels.append(label[1].strip('"'))
        line = line[label.end() :]
    word, operands, *_ = *line.split(None, 1), "", ""
    return tuple(labels), word, operands


def _yaml(text: str, line: int) -> Any:
    import yaml  # slow to load, and most users of this module never need it

    if _DEEP_YAML.search(text):
        raise HotloopError(f"its AMDGPU metadata is nested more than {MOST_NESTING} deep", line=line)
    try:
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, ValueError) as error:
        raise HotloopError("its AMDGPU metadata is not valid YAML", line=line) from error


def strings(line: str) -> list[bytes]:
    """All that a line has in quotes."""

    def character(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if len(match[1]) == 3 else _ESCAPES.get(match[1], match[1])

    return [_ESCAPE.sub(character, text.encode()) for text in _QUOTED.findall(line)]
