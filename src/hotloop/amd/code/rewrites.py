"""New text for loops in assembly, spelled out so that putting it in takes no decisions."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hotloop.amd.code import assembly
from hotloop.amd.code.program import Function, Program
from hotloop.amd.isa import opcodes
from hotloop.amd.isa.opcodes import Flow
from hotloop.amd.isa.processors import processor
from hotloop.base.errors import HotloopError

OUT = ".out"  # the label of the old instruction that follows a loop
_LABEL = r"\.(?:out|\d{1,6})"
_PLAIN = re.compile(r"[a-z][\w ,:\[\]()|.+@-]*")
_ONCE = re.compile(r" (?:prologue_end|epilogue_begin|basic_block)\b")
_HARMLESS = (".loc", ".file", ".p2align", ".cfi_")  # directives


class Line(NamedTuple):
    """An instruction, a label such as `.1:`, or a branch to such a label or to `OUT`."""

    text: str
    origin: int | None = None  # the old instruction whose source line it keeps

    @property
    def is_label(self) -> bool:
        return self.text.endswith(":")


class Loop(NamedTuple):
    """Old instructions go by their indices in the kernel."""

    at: int  # the lines take the place of this one
    dropped: tuple[int, ...]  # all that go, with that one
    out: int
    lines: tuple[Line, ...]

    @property
    def body(self) -> range:
        """The lines that repeat."""
        labels = {line.text: place for place, line in enumerate(self.lines) if line.is_label}
        spans = (
            range(labels.get(f"{text.split()[-1]}:", n), n + 1) for n, (text, _) in enumerate(self.lines)
        )
        return max(spans, key=len)


class Rewrite(NamedTuple):
    """Of one kernel."""

    loops: tuple[Loop, ...]
    vgprs: int  # this and the rest are what the kernel then needs
    agprs: int
    sgprs: int  # the numbered ones
    scratch_bytes: int


def is_line(text: str) -> bool:
    """Whether it is what a `Line` may hold, and nothing else to an assembler."""
    mnemonic, _, rest = text.partition(" ")
    if (name := opcodes.name_of(mnemonic)) not in opcodes.OPCODES:
        return bool(re.fullmatch(r"\.\d{1,6}:", text))
    if opcodes.opcode(name).flow in (Flow.BRANCH, Flow.JUMP):
        return bool(re.fullmatch(_LABEL, rest))
    return bool(_PLAIN.fullmatch(text)) and opcodes.opcode(name).flow is Flow.NEXT


def applied(text: str, program: Program, rewrites: Mapping[str, Rewrite]) -> str:
    """`program` was read from `text`."""
    lines = text.split("\n")
    kernels = [kernel.name for kernel in program.kernels]
    labels, added, gone = defaultdict[int, list[str]](list), {}, set[int]()
    for name, rewrite in rewrites.items():
        if name not in kernels:
            raise HotloopError(f"has no kernel {name} to rewrite")
        function = program.functions[name]
        places = _places(lines, function)
        for loop in sorted(rewrite.loops):
            indices = (loop.at, loop.out, *loop.dropped, *(line.origin or 0 for line in loop.lines))
            if max(indices) >= len(places):
                raise HotloopError(f"{name} has no instruction {max(indices)}")
            prefix = f".Lscheduled.{kernels.index(name)}.{loop.at}"
            while f"{prefix}." in text:  # it was scheduled before
                prefix += "_"
            # A source file must be declared before its first place, which may now come sooner.
            later = range(_number(function, loop.at), _number(function, len(places) - 1))
            files = [n for n in later if n not in gone and assembly.split_line(lines[n])[1] == ".file"]
            added[_number(function, loop.at)] = [*(lines[n] for n in files), *_spelled(loop, prefix, places)]
            labels[_number(function, loop.out)] += [f"{prefix}{OUT}:", *filter(None, [places[loop.out]])]
            gone.update(files, _old_lines(lines, function, loop))
    result = []
    for number, line in enumerate(lines):
        own = [f"{label}:" for label in assembly.split_line(line)[0]] if number in gone else []
        result += [*labels.get(number, ()), *own, *added.get(number, ()), *([] if number in gone else [line])]
    text = "\n".join(result)
    for name, rewrite in rewrites.items():
        text = _with_resources(text, program, name, rewrite)
    return text


def _number(function: Function, index: int) -> int:
    if not (line := function.instructions[index].line):
        raise HotloopError(
            "has text that needs an assembler, such as a macro, so its loops cannot be rewritten",
            fix="Expand the file first with llvm-mc.",
        )
    return line - 1


def _places(lines: Sequence[str], function: Function) -> list[str]:
    """The `.loc` directive that holds for each instruction."""
    places, done = [], _number(function, 0)
    place = next(filter(_is_place, reversed(lines[:done])), "")
    for index in range(len(function.instructions)):
        since, done = done, _number(function, index)
        place = next(filter(_is_place, reversed(lines[since:done])), place)
        places.append(_ONCE.sub("", place))
    return places


def _is_place(line: str) -> bool:
    return line.lstrip().startswith((".loc ", ".loc\t"))


def _spelled(loop: Loop, prefix: str, places: Sequence[str]) -> Iterator[str]:
    shown = ""
    for text, origin in loop.lines:
        if origin is not None and places[origin] != shown:
            yield (shown := places[origin])
        text = re.sub(rf"(?:^|(?<= )){_LABEL}(?=:?$)", lambda match: prefix + match[0], text)
        yield text if text.endswith(":") else f"\t{text}"


def _old_lines(lines: Sequence[str], function: Function, loop: Loop) -> Iterator[int]:
    """Those of the dropped instructions, and the comments and places between two of them."""
    dropped = {*loop.dropped}
    for index in loop.dropped:
        yield (own := _number(function, index))
        for number in range(own + 1, _number(function, index + 1) if index + 1 in dropped else 0):
            word = assembly.split_line(lines[number])[1]
            if word and not word.startswith(_HARMLESS):
                raise HotloopError(f"has {word} inside a loop", line=number + 1)
            if word in ("", ".loc"):
                yield number


def _with_resources(text: str, program: Program, name: str, rewrite: Rewrite) -> str:
    """In the descriptor, the metadata, and the symbols and comments that repeat them."""
    kernel = next(each for each in program.kernels if each.name == name)
    vgprs, agprs, scratch = rewrite.vgprs, rewrite.agprs, rewrite.scratch_bytes
    offset = -(-vgprs // 4) * 4
    total, quoted = offset + agprs if agprs else vgprs, re.escape(name)
    reserved = max(total, kernel.footprint.vector_registers)
    sgprs = max(rewrite.sgprs, kernel.descriptor["next_free_sgpr"])
    all_sgprs = max(rewrite.sgprs + processor(program.cpu).extra_sgprs, kernel.registers["s"])

    def within(pattern: str, values: Mapping[str, int]) -> str:
        def replaced(match: re.Match[str]) -> str:
            part = match[0]
            for key, value in values.items():
                part = re.sub(rf"(?m)^([ \t-]*{re.escape(key)}[ \t]+)[^\n;]*[^\s;]", rf"\g<1>{value}", part)
            return part

        return re.sub(pattern, replaced, text, count=1)

    fields = {"next_free_vgpr": reserved, "accum_offset": offset, "private_segment_fixed_size": scratch}
    fields["next_free_sgpr"] = sgprs
    text = within(
        rf'(?s)\.amdhsa_kernel\s+"?{quoted}"?\s.*?\.end_amdhsa_kernel',
        {f".amdhsa_{field}": value for field, value in fields.items()},
    )
    counts = {"vgpr_count": total, "agpr_count": agprs, "sgpr_count": all_sgprs}
    text = within(
        rf"(?m)^  - \.(?:(?!^  - |^\S)[\s\S])*?\.symbol: +['\"]?{quoted}\.kd(?:(?!^  - |^\S)[\s\S])*",
        {f".{key}:": n for key, n in (counts | {"private_segment_fixed_size": scratch}).items()},
    )
    symbols = {
        "num_vgpr": vgprs,
        "num_agpr": agprs,
        "numbered_sgpr": rewrite.sgprs,
        "private_seg_size": scratch,
    }
    comments = {"NumVgprs": vgprs, "NumAgprs": agprs, "TotalNumVgprs": total, "ScratchSize": scratch}
    comments |= {"TotalNumSgprs": all_sgprs, "AccumOffset": offset, "NumVGPRsForWavesPerEU": reserved}
    return within(
        rf"(?s)\t\.set (?:\.L)?{quoted}\.num_vgpr,.*?; AccumOffset: \d+",
        {f".set {start}{name}.{symbol},": n for symbol, n in symbols.items() for start in ("", ".L")}
        | {f"; {comment}:": value for comment, value in comments.items()},
    )
