"""PTO's custom MLIR syntax, by its general shape. Each op keeps its text, so a file prints back as it was."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from hotloop.base.errors import HotloopError

MOST_NESTING = 64

NAME = r"%[\w$.#-]+"
_NAMES = re.compile(NAME)
_HEAD = re.compile(r'(?:(%[^=]*)= *)?"?([a-z_]\w*(?:\.\w+)+|module|return|call|yield)\b"?(.*)', re.DOTALL)
_RESULT = re.compile(r"(%[\w$.-]+)(?::(\d{1,3}))?")
_ALIAS = re.compile(r"([!#][\w$.-]+) *= *(.*)", re.DOTALL)
_ALIAS_USE = re.compile(r"[!#][\w$.-]+")
_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//.*', re.DOTALL)
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
_LOCATION = re.compile(r" loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_ATTRIBUTES = re.compile(r"\{[^{}]*\}")
_ANOTHER_OP = re.compile(r"[ ;](?:(?:pto|scf|func|arith|memref)\.\w|return\b)")
_HAS_REGIONS = re.compile(r"(?!pto\.t|pto\.init|arith\.).*(?<!attributes )\{", re.DOTALL)
_STARTS_STATEMENT = re.compile(
    rf'[}}^]|(?:{NAME}(?::\d+)?(?:, *)?)+ *= *"?[a-z_]+(?:\.|\b)'
    r'|"?[a-z_]+\.\w|[!#][\w.]+ *=|(?:module|return|call)\b'
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_ARCH = re.compile(r'pto\.target_arch"? *= *"([^"]*)"')
_CUT_SHORT = "Write the whole file again."


@dataclass(slots=True, eq=False)
class Region:
    ops: list[Op] = field(default_factory=list)
    arguments: tuple[str, ...] = ()  # from a label such as ^bb0(%x: i32)
    label: str = ""  # its text
    end: str = ""  # the text of the line that closes it, and may open the next
    has_jumps: bool = False  # it has more than one block


@dataclass(slots=True, eq=False)
class Op:
    line: int
    before: str  # blank lines and comments
    text: str
    results: tuple[str, ...]
    name: str
    rest: str  # all that follows the name, on one line, with aliases spelled out
    operands: tuple[str, ...]
    regions: list[Region]

    def walk(self) -> Iterator[Op]:
        yield self
        for region in self.regions:
            for op in region.ops:
                yield from op.walk() if op.regions else (op,)

    @property
    def indent(self) -> str:
        return self.text[: len(self.text) - len(self.text.lstrip())]

    @property
    def newline(self) -> str:
        return self.text[len(self.text.rstrip("\r\n")) :] or "\n"


@dataclass(frozen=True, slots=True)
class File:
    top: Region

    def walk(self) -> Iterator[Op]:
        return (inner for op in self.top.ops for inner in op.walk())

    @property
    def functions(self) -> list[Op]:
        return list(_functions(self.top))

    @property
    def architectures(self) -> set[str]:
        return {name for op in _modules(self.top) for name in _ARCH.findall(op.rest)}

    def printed(
        self, order: Mapping[Region, Sequence[Op]] | None = None, spell: Callable[[Op], str] | None = None
    ) -> str:
        """With the ops of some regions in another order, or left out. A comment stays when its op goes."""
        parts: list[str] = []

        def emit(region: Region) -> None:
            ops = (order or {}).get(region, region.ops)
            kept, waiting = set(ops), ""
            comments = {}
            for op in region.ops:
                comments[op], waiting = (waiting + op.before, "") if op in kept else ("", waiting + op.before)
            parts.append(region.label)
            for op in ops:
                parts.extend((comments[op], spell(op) if spell else op.text))
                for inner in op.regions:
                    emit(inner)
            parts.extend((waiting, region.end))

        emit(self.top)
        return "".join(parts)


def parse(text: str) -> File:
    top = Region()
    open_ops: list[Op] = []
    aliases: dict[str, str] = {}
    region, before = top, ""
    for number, raw, code in _statements(text):
        if not code:
            before += raw
        elif code[0] == "}":
            if not open_ops:
                raise HotloopError("this brace closes nothing", line=number)
            region.end, before = before + raw, ""
            if code[-1] == "{":
                open_ops[-1].regions.append(region := Region())
            else:
                open_ops.pop()
                region = open_ops[-1].regions[-1] if open_ops else top
        elif code[0] == "^" and not region.ops and not region.label:
            region.arguments, region.label, before = tuple(_NAMES.findall(code)), before + raw, ""
        elif code[0] == "^":
            region.has_jumps, before = True, before + raw
        elif alias := code[0] in "!#" and _ALIAS.fullmatch(code):
            aliases[alias[1]] = _expanded(alias[2], aliases, number)
            before += raw
        else:
            op = _op(number, before, raw, _expanded(code, aliases, number) if aliases else code)
            region.ops.append(op)
            before = ""
            if code[-1] == "{":
                if len(open_ops) == MOST_NESTING:
                    raise HotloopError(f"regions are nested more than {MOST_NESTING} deep", line=number)
                op.regions.append(region := Region())
                open_ops.append(op)
    if open_ops:
        last = open_ops[-1]
        raise HotloopError(f"is cut short: this {last.name} is never closed", line=last.line, fix=_CUT_SHORT)
    top.end = before
    return File(top)


def _statements(text: str) -> Iterator[tuple[int, str, str]]:
    """Each one's first line, its text, and its code. An op may go on over several lines."""
    lines = _LINE.findall(text)
    codes = [_code(line) for line in lines]
    index = 0
    while index < len(lines):
        start, code = index, codes[index]
        index += 1
        while code:
            following = next((i for i in range(index, len(lines)) if codes[i]), None)
            if not _goes_on(code, "" if following is None else codes[following]):
                break
            if following is None or following - start > 1000:
                raise HotloopError("is cut short: this op never ends", line=start + 1, fix=_CUT_SHORT)
            code, index = f"{code} {codes[following]}", following + 1
        yield start + 1, "".join(lines[start:index]), _LOCATION.sub("", code) if " loc(" in code else code


def _code(line: str) -> str:
    return (_COMMENT.sub(r"\1", line) if "//" in line else line).strip().lstrip("\ufeff")


def _goes_on(code: str, following: str) -> bool:
    bare = _STRING.sub('""', code) if '"' in code else code
    if bare[0] == "}":
        return False
    braces = bare.count("{") - bare.count("}")
    if braces == 1 and (head := _HEAD.match(code)) and _HAS_REGIONS.fullmatch(head[2] + head[3]):
        return False
    is_open = braces > 0 or bare.count("(") > bare.count(")") or bare.count("[") > bare.count("]")
    return is_open or bare[-1] in ",=" or bool(following and not _STARTS_STATEMENT.match(following))


def _expanded(code: str, aliases: Mapping[str, str], line: int) -> str:
    expanded = _ALIAS_USE.sub(lambda use: aliases.get(use[0], use[0]), code)
    if len(expanded) > len(code) + 100_000:
        raise HotloopError("its aliases grow without bound", line=line)
    return expanded


def _op(line: int, before: str, text: str, code: str) -> Op:
    head = _HEAD.fullmatch(code)
    if not head:
        raise HotloopError(
            f"not a PTO op: {code[:60]}", line=line, fix="Give a .pto file as PTOAS writes it."
        )
    defined, name, rest = head.groups("")
    bare = _ATTRIBUTES.sub("", _STRING.sub("", rest)) if "{" in rest else rest
    if _ANOTHER_OP.search(bare) or (name.startswith(("scf.for", "scf.if", "scf.while")) and code[-1] != "{"):
        raise HotloopError(
            "holds more than one op", line=line, fix="Put each op, and each closing brace, on its own line."
        )
    results = [
        result if not count else f"{result}#{index}"
        for result, count in _RESULT.findall(defined)
        for index in range(int(count or 1))
    ]
    return Op(line, before, text, tuple(results), name, rest, tuple(_NAMES.findall(rest)), [])


def _modules(region: Region) -> Iterator[Op]:
    for op in (op for op in region.ops if op.name in ("module", "builtin.module") and op.regions):
        yield op
        yield from _modules(op.regions[0])


def _functions(region: Region) -> Iterator[Op]:
    for op in region.ops:
        if op.name == "func.func" and op.regions:
            yield op
        elif op.name in ("module", "builtin.module") and op.regions:
            yield from _functions(op.regions[0])
