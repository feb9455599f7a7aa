"""The instructions of LLVM IR functions, for analysis and for edits that leave other lines as they were."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from hotloop.base.flow import reachable
from hotloop.llvm.ir.llvm_ir import SIGNATURE, Definition, bracketed

_SCALAR = r"(?:i\d+|half|bfloat|float|double|ptr(?: addrspace\(\d+\))?|void)"
_TYPE = rf"(?:<\d+ x {_SCALAR}>|{_SCALAR}|\{{[^{{}}]*\}}|\[\d+ x [^\[\]]*\])"
_TYPED = re.compile(rf"(?<![\w.%@]){_TYPE}(?![\w.])")
_VECTOR = re.compile(r"<(\d+) x (.*)>")
_NAME = r'%(?:[-\w.$]+|"[^"]*")'
_NAMES = re.compile(rf'{_NAME}|"[^"]*"')
_BODY = re.compile(rf"^ *define {SIGNATURE}\n((?:.*\n)*?) *\}}", re.MULTILINE)
_LABEL = re.compile(r'\s*([-\w.$]+|"[^"]*"):(.*)')
_HEAD = re.compile(rf"\s*(?:({_NAME}) = )?(?:(?:tail|musttail|notail) )?(#?\w+) ?")
_CODE = re.compile(r'(?:[^";]++|"[^"]*")*')
_ATTACHMENTS = re.compile(r"(?:, ![\w.]+ !(?:\d+|\{[^{}]*\}))+$")
_GROUP = re.compile(r" #(\d+)$")
_ATTACHMENT = re.compile(r", !([\w.]+) (!\d+|!\{[^{}]*\})")
_BRACKETS = re.compile(r'"[^"]*"|[,(<\[{)>\]}]')
_CALLEE = re.compile(
    rf"({_TYPE})(?: \([^()]*\))? "
    rf'(?:(@[-\w.$]+|@"[^"]*"|{_NAME})|asm((?: [a-z]+)*) "([^"]*)", "([^"]*)")(?=\()'
)
_ARGUMENT_ATTRIBUTES = re.compile(r"(?:(?:noundef|nonnull|inreg|signext|zeroext|\w+\([^()]*\)|align \d+) )*")
_NAME_ONLY = re.compile(_NAME)
_METADATA = re.compile(r", !.*")
_BLOCK_START = re.compile(r'^ *([-\w.$]+|"[^"]*"):', re.MULTILINE)
_TARGET = re.compile(rf"label ({_NAME})")
_ASM_COMMENT = re.compile(r"(?:;|//).*?(?:\\0A|$)|\\0[9A]|\s")

CASTS = frozenset(
    "trunc zext sext fptrunc fpext fptoui fptosi uitofp sitofp".split()
    + "ptrtoint inttoptr bitcast addrspacecast".split()
)
# These move data and compute nothing.
MOVES = frozenset("insertelement extractelement shufflevector bitcast insertvalue extractvalue".split())
COMMUTATIVE = frozenset("fadd fmul add mul and or xor".split())
TERMINATORS = frozenset("br switch ret unreachable indirectbr invoke callbr".split())
EFFECTS = TERMINATORS | frozenset("call load store atomicrmw cmpxchg fence alloca va_arg".split())
_FLOAT_BITS = {"half": 16, "bfloat": 16, "float": 32, "double": 64}


def lanes(kind: str) -> tuple[int, str]:
    """A type's number of elements, and their type. A scalar has one."""
    vector = _VECTOR.fullmatch(kind)
    return (int(vector[1]), vector[2]) if vector else (1, kind)


def is_vector(kind: str) -> bool:
    return kind.startswith("<")


def is_float(kind: str) -> bool:
    return lanes(kind)[1] in _FLOAT_BITS


def bits(kind: str) -> int | None:
    """The size of an integer or floating-point type, or of a vector of those."""
    count, element = lanes(kind)
    size = int(element[1:]) if element[:1] == "i" and element[1:].isdecimal() else _FLOAT_BITS.get(element)
    return size and count * size


def split(text: str) -> list[str]:
    """At the commas that are outside all brackets."""
    parts, depth, start = [], 0, 0
    for token in _BRACKETS.finditer(text):
        depth += (token[0] in "(<[{") - (token[0] in ")>]}")
        if token[0] == "," and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
    return [*parts, text[start:].strip()] if text.strip() else []


def noalias_arguments(function: Definition) -> frozenset[int]:
    """By their numbers. A quoted name or attribute may hold any word."""
    arguments = split(bracketed(function.suffix)[0])
    return frozenset(n for n, each in enumerate(arguments) if "noalias" in each.partition('"')[0].split())


@dataclass(frozen=True, slots=True)
class Operand:
    kind: str
    value: str

    def __str__(self) -> str:
        return f"{self.kind} {self.value}"


@dataclass(frozen=True, slots=True)
class Asm:
    text: str
    constraints: tuple[str, ...]
    side_effects: bool

    @property
    def is_empty(self) -> bool:
        return not _ASM_COMMENT.sub("", self.text)


@dataclass(frozen=True, slots=True)
class Call:
    kind: str  # of the result
    callee: str  # empty for inline assembly
    asm: Asm | None
    arguments: tuple[Operand, ...]
    attributes: str  # those written after the arguments, and not those of a group


class Line:
    """An instruction, a label, or text that is neither. Equal lines may share one object."""

    def __init__(self, text: str) -> None:
        self.text = text
        code = _CODE.match(text)[0].rstrip() if ";" in text else text  # type: ignore[index]
        label = _LABEL.fullmatch(code)
        head = None if label else _HEAD.match(code)
        self.label = f"%{label[1]}" if label else None
        self.result: str | None = head[1] if head else None
        self.opcode: str = head[2] if head else ""
        rest = code[head.end() :] if head else ""
        attached = _ATTACHMENTS.search(rest) if ", !" in rest else None
        self.attachments = attached[0] if attached else ""
        rest = rest.removesuffix(self.attachments)
        group = _GROUP.search(rest)
        self.group = int(group[1]) if group else None  # of attributes
        self.rest = rest[: group.start()] if group else rest  # flags, types and operands

    @property
    def is_debug(self) -> bool:
        return self.opcode.startswith("#") or "@llvm.dbg." in self.rest

    def attachment(self, name: str) -> str | None:
        return dict(_ATTACHMENT.findall(self.attachments)).get(name)

    def with_attachment(self, name: str, node: str | None) -> Line:
        others = {**dict(_ATTACHMENT.findall(self.attachments)), name: node}
        code = _CODE.match(self.text)[0].rstrip().removesuffix(self.attachments)  # type: ignore[index]
        return line(code + "".join(f", !{key} {value}" for key, value in others.items() if value))

    @cached_property
    def uses(self) -> list[str]:
        """Local names: values, blocks and named types."""
        return [name for name in _NAMES.findall(self.rest) if name[0] == "%"]

    @cached_property
    def call(self) -> Call | None:
        if self.opcode != "call" or not (match := _CALLEE.search(self.rest)):
            return None
        kind, callee, flags, text, constraints = match.groups("")
        arguments, attributes = bracketed(self.rest[match.end() + 1 :])
        asm = (
            None if callee else Asm(text, tuple(filter(None, constraints.split(","))), "sideeffect" in flags)
        )
        return Call(kind, callee, asm, tuple(map(_operand, split(arguments))), attributes)

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """Of anything but a call or a phi. One that does not repeat its type has that of the first."""
        first = _TYPED.search(self.rest)
        text = self.rest[first.start() :] if first else ""
        found = [
            _operand(part) for part in split(text.rpartition(" to ")[0] if self.opcode in CASTS else text)
        ]
        return tuple(operand if operand.kind else replace(operand, kind=found[0].kind) for operand in found)

    @cached_property
    def kind(self) -> str:
        """The type of the result, or empty where it is not known."""
        if self.call:
            return self.call.kind
        if self.opcode in CASTS:
            return self.rest.rpartition(" to ")[2]
        if not self.result or not (operands := self.operands):
            return ""
        count, element = lanes(first := operands[0].kind)
        match self.opcode, operands:
            case ("select", [_, chosen, _]) | ("atomicrmw", [_, chosen, *_]):
                return chosen.kind
            case "extractelement", _:
                return element
            case "shufflevector", [_, _, mask]:
                return f"<{lanes(mask.kind)[0]} x {element}>"
            case "icmp" | "fcmp", _:
                return f"<{count} x i1>" if is_vector(first) else "i1"
            case "extractvalue", [_, index] if first.startswith("{") and index.value.isdecimal():
                return "".join(split(first[1:-1])[int(index.value) :][:1])
            case "getelementptr", [_, base, *_]:
                return base.kind
            case "getelementptr" | "alloca" | "cmpxchg" | "extractvalue", _:
                return ""
        return first

    @property
    def typed_opcode(self) -> str:
        """Such as `select <2 x bfloat>`. A plain opcode would hide what vectorisers and folds do."""
        if self.call:
            return f"call {self.call.callee or f'asm {self.call.kind}'}"
        if self.opcode in CASTS and self.operands:
            return f"{self.opcode} {self.operands[0].kind} to {self.kind}"
        if self.opcode in ("store", "icmp", "fcmp") and self.operands:
            return f"{self.opcode} {self.operands[0].kind}"
        return f"{self.opcode} {'structure' if self.kind.count(',') > 3 else self.kind}".rstrip()

    @property
    def brief(self) -> str:
        return f"{self.result} = " * bool(self.result) + f"{self.opcode} {self.rest}"

    def commuted(self) -> Line:
        """With its two operands exchanged, if that keeps its meaning."""
        if self.opcode not in COMMUTATIVE or len(self.uses) != 2:
            return self
        first, second = self.uses
        return self.renamed({first: second, second: first})

    def renamed(self, names: Mapping[str, str]) -> Line:
        if names.keys().isdisjoint(self.uses):
            return self
        return line(
            self.text.replace(self.rest, substituted(self.rest, lambda name: names.get(name, name)), 1)
        )


@lru_cache(maxsize=100_000)  # the variants of a module have most of their lines in common
def line(text: str) -> Line:
    return Line(text)


def substituted(text: str, spell: Callable[[str], str]) -> str:
    return _NAMES.sub(lambda name: spell(name[0]) if name[0][0] == "%" else name[0], text)


@dataclass(frozen=True, slots=True)
class Body:
    name: str
    parameters: tuple[Operand, ...]
    lines: tuple[Line, ...]
    span: tuple[int, int]  # in the module's text


def bodies(text: str) -> list[Body]:
    return [
        Body(match[2], _parameters(match[3]), tuple(_lines(match[4])), match.span(4))
        for match in _BODY.finditer(text)
    ]


def with_bodies(text: str, edited: Iterable[Body]) -> str:
    for body in sorted(edited, key=lambda body: body.span, reverse=True):
        text = text[: body.span[0]] + "".join(f"{each.text}\n" for each in body.lines) + text[body.span[1] :]
    return text


def needed(lines: Sequence[Line], roots: Iterable[Line]) -> list[Line]:
    """The labels, `roots`, and every instruction that those depend on."""
    made = {each.result: each for each in lines if each.result}
    kept = set(reachable(roots, lambda each: (made[name] for name in each.uses if name in made)))
    return [each for each in lines if each.label or each in kept]


def variable_stores(lines: Sequence[Line]) -> set[Line]:
    """The stores to local variables. Before O3, clang hands every named value on in that way."""
    variables: set[str | None] = set()
    for each in lines:
        is_derived = each.opcode in ("addrspacecast", "getelementptr") and not variables.isdisjoint(each.uses)
        if each.opcode == "alloca" or is_derived:
            variables.add(each.result)
    return {each for each in lines if each.opcode == "store" and each.uses and each.uses[-1] in variables}


def without_dead(lines: Sequence[Line], candidates: Iterable[str]) -> list[Line]:
    """Drop those of `candidates` that nothing uses, and the moves that only they used."""
    made = {each.result: each for each in lines if each.result}
    users = Counter(name for each in lines if not each.is_debug for name in each.uses)
    pending, dead = list(candidates), set()
    while pending:
        if (name := pending.pop()) in made and name not in dead and not users[name]:
            dead.add(name)
            users.subtract(made[name].uses)
            pending += (used for used in made[name].uses if used in made and made[used].opcode in MOVES)
    return [each for each in lines if each.result not in dead and dead.isdisjoint(each.uses)]


def definitions(text: str) -> dict[str, str]:
    """The whole text of each function, by its name."""
    return {match[2].strip('"'): f"{match[0]}\n" for match in _BODY.finditer(text)}


def blocks(code: str) -> list[tuple[str, list[int]]]:
    """The text of each block in a function's definition, and the places of its successors in this list."""
    code = code.partition("\n")[2].rpartition("}")[0]
    first, *rest = _BLOCK_START.split(code)
    labels, texts = [f"%{label}" for label in rest[::2]], rest[1::2]
    if first.strip():  # the entry needs no label
        labels, texts = ["", *labels], [first, *texts]
    place = {label: index for index, label in enumerate(labels)}
    return [(text, [place[to] for to in _TARGET.findall(text) if to in place]) for text in texts]


def typed_opcodes(code: str) -> Counter[str]:
    """Of some instructions. Without their names, most lines are equal."""
    counts: Counter[str] = Counter()
    for spelled, count in Counter(_NAME_ONLY.sub("%0", _METADATA.sub("", code)).split("\n")).items():
        is_case = _TYPED.fullmatch((each := line(spelled)).opcode)  # of a switch
        if each.opcode not in ("", "define") and not each.is_debug and not is_case:
            counts[each.typed_opcode] += count
    return counts


def _operand(text: str) -> Operand:
    kind = _TYPED.match(text)
    value = text[kind.end() :].lstrip() if kind else text
    attributes = _ARGUMENT_ATTRIBUTES.match(value)
    return Operand(kind[0] if kind else "", value[attributes.end() if attributes else 0 :])


def _parameters(text: str) -> tuple[Operand, ...]:
    """From all that follows the opening bracket."""
    found = ((_TYPED.match(part), re.search(_NAME, part)) for part in split(text))
    return tuple(Operand(kind[0], name[0]) for kind, name in found if kind and name)


def _lines(text: str) -> Iterator[Line]:
    pending = ""
    for row in text.split("\n")[:-1]:
        if pending or row.rstrip().endswith("["):  # the cases of a switch
            pending += f"{row}\n"
            if row.lstrip().startswith("]"):
                yield line(pending[:-1])
                pending = ""
        elif ":" in row and (label := _LABEL.fullmatch(row)) and _HEAD.match(label[2]):
            yield from (line(f"{label[1]}:"), line(label[2]))
        else:
            yield line(row)
