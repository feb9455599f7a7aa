"""The ways to write an identity at a boundary's spot."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from hotloop.llvm.experiment.boundaries import Group, Spot, Template, fresh_names
from hotloop.llvm.ir import ir_body
from hotloop.llvm.ir.ir_body import Line, Operand
from hotloop.llvm.ir.llvm_ir import Module


class Unrealisable(Exception):
    """A form cannot be written for these values."""


class Writer:
    """Writes the instructions for one spot."""

    def __init__(self, names: Iterator[str], location: str | None, mark: str | None) -> None:
        self._names = names
        self._location = f", !dbg {location}" if location else ""
        self._mark = mark
        self.lines: list[Line] = []
        self.declarations: dict[str, str] = {}

    def emit(self, instruction: str) -> None:
        line = ir_body.line(f"  {instruction}{self._location}")
        self.lines.append(line.with_attachment("srcloc", self._mark) if line.call and line.call.asm else line)

    def value(self, kind: str, instruction: str) -> Operand:
        name = next(self._names)
        self.emit(f"{name} = {instruction}")
        return Operand(kind, name)

    def pack(self, elements: Sequence[Operand]) -> Operand:
        vector = Operand(f"<{len(elements)} x {elements[0].kind}>", "poison")
        for index, element in enumerate(elements):
            vector = self.value(vector.kind, f"insertelement {vector}, {element}, i32 {index}")
        return vector

    def unpack(self, vector: Operand) -> list[Operand]:
        count, kind = ir_body.lanes(vector.kind)
        return [self.value(kind, f"extractelement {vector}, i32 {index}") for index in range(count)]

    def cast(self, value: Operand, kind: str) -> Operand:
        return value if value.kind == kind else self.value(kind, f"bitcast {value} to {kind}")

    def as_registers(self, value: Operand) -> Operand:
        """A vector as whole 32-bit integers, which is how front ends pass a tuple to inline assembly."""
        count, rest = divmod(ir_body.bits(value.kind) or 0, 32)
        if rest or not count or not ir_body.is_vector(value.kind):
            return value
        return self.cast(value, f"<{count} x i32>" if count > 1 else "i32")


Operation = Callable[[Writer, list[Operand], str], list[Operand]]  # on values in a bank
Form = Callable[[Writer, Group], list[Operand]]


def unchanged(writer: Writer, values: list[Operand], bank: str) -> list[Operand]:
    return values


def tie(
    writer: Writer, values: list[Operand], bank: str, attributes: str = " nounwind memory(none)"
) -> list[Operand]:
    """With no attributes, inline assembly may also write memory."""
    registers = [writer.as_registers(value) for value in values]
    constraints = ",".join((*[f"={bank}"] * len(values), *map(str, range(len(values)))))
    kinds = [register.kind for register in registers]
    kind = kinds[0] if len(values) == 1 else f"{{ {', '.join(kinds)} }}"
    arguments = ", ".join(map(str, registers))
    results = [writer.value(kind, f'call {kind} asm "", "{constraints}"({arguments}){attributes}')]
    if len(values) > 1:
        results = [writer.value(member, f"extractvalue {results[0]}, {i}") for i, member in enumerate(kinds)]
    return [writer.cast(result, value.kind) for result, value in zip(results, values, strict=True)]


def freeze(writer: Writer, values: list[Operand], bank: str) -> list[Operand]:
    [value] = values
    registers = writer.as_registers(value)
    return [writer.cast(writer.value(registers.kind, f"freeze {registers}"), value.kind)]


def fence(writer: Writer, values: list[Operand], bank: str) -> list[Operand]:
    [value] = values
    if not ir_body.is_float(value.kind):
        raise Unrealisable(f"llvm.arithmetic.fence takes no {value.kind}")
    count, element = ir_body.lanes(value.kind)
    suffix = f"v{count}" * ir_body.is_vector(value.kind) + (
        "bf16" if element == "bfloat" else f"f{ir_body.bits(element)}"
    )
    name = f"@llvm.arithmetic.fence.{suffix}"
    writer.declarations[name] = f"declare {value.kind} {name}({value.kind})"
    return [writer.value(value.kind, f"call {value.kind} {name}({value})")]


def fake_use(writer: Writer, values: list[Operand], bank: str) -> list[Operand]:
    writer.declarations["@llvm.fake.use"] = "declare void @llvm.fake.use(...)"
    writer.emit(f"call void (...) @llvm.fake.use({', '.join(map(str, values))})")
    return values


def volatile_use(writer: Writer, values: list[Operand], bank: str) -> list[Operand]:
    writer.emit(
        f'call void asm sideeffect "", "{",".join(bank * len(values))}"({", ".join(map(str, values))})'
    )
    return values


def absent(writer: Writer, group: Group) -> list[Operand]:
    return [Operand(group.kind, name) for name in group.inputs]


def on_vector(operation: Operation) -> Form:
    """On a group's values as one vector. A group of one value passes as it is."""

    def form(writer: Writer, group: Group) -> list[Operand]:
        values = absent(writer, group)
        if len(values) == 1:
            return operation(writer, values, group.bank)
        return writer.unpack(operation(writer, [writer.pack(values)], group.bank)[0])

    return form


def on_scalars(operation: Operation, *, together: bool = False) -> Form:
    def form(writer: Writer, group: Group) -> list[Operand]:
        is_vector = ir_body.is_vector(group.kind)
        scalars = writer.unpack(*absent(writer, group)) if is_vector else absent(writer, group)
        batches = [scalars] if together else [[scalar] for scalar in scalars]
        results = [result for batch in batches for result in operation(writer, batch, group.bank)]
        return [writer.pack(results)] if is_vector else results

    return form


def new_boundary(module: Module) -> Form:
    """As this module's front end would write it. Triton does not say that it leaves memory alone."""
    return on_vector(partial(tie, attributes="") if module.is_from_triton else tie)


def filled(template: Template, form: Form, mark: str | None = None) -> str:
    """The module with `form` at each spot. `mark` goes on its inline assembly."""
    names = fresh_names(
        template.text + "".join(o for s in template.spots for g in s.groups for o in g.outputs)
    )
    declarations: dict[str, str] = {}
    bodies = []
    for body, items in template.functions:
        lines: list[Line] = []
        renames: dict[str, str] = {}
        for item in items:
            if not isinstance(item, Spot):
                lines.append(item)
                continue
            writer = Writer(names, item.location, mark)
            for group in item.groups:
                renames |= zip(group.outputs, (result.value for result in form(writer, group)), strict=True)
            lines += writer.lines
            declarations |= writer.declarations
        for name in renames:  # one boundary may feed the next
            for _ in range(len(renames)):
                if renames[name] not in renames:
                    break
                renames[name] = renames[renames[name]]
        bodies.append(replace(body, lines=tuple(line.renamed(renames) for line in lines)))
    text = ir_body.with_bodies(template.text, bodies)
    return text + "".join(
        f"\n{line}\n" for name, line in declarations.items() if f"{name}(" not in template.text
    )
