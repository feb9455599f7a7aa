"""Whether two modules compute the same thing, once identity boundaries are looked through.

Each value gets a number from its operation and its operands' numbers, lane by lane, so that packing and
unpacking leave no trace. Two functions agree if they have the same effects, in order, on the same numbers.
This knows nothing of how boundaries are made or erased.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from hotloop.llvm.ir import ir_body
from hotloop.llvm.ir.ir_body import Body, Line, Operand

Value = tuple[Hashable, ...]  # its lanes, or a structure's members
_IDENTITIES = ("@llvm.arithmetic.fence.",)
_WITHOUT_EFFECT = ("@llvm.fake.use",)


def fingerprint(text: str) -> dict[str, list[int]]:
    """Equal for two modules that are the same computation."""
    return {body.name: _Numbering(body).effects() for body in ir_body.bodies(text)}


class _Members(tuple[Hashable, ...]):
    """A structure that is known member by member."""


class _Numbering:
    def __init__(self, body: Body) -> None:
        self._lines = [line for line in body.lines if (line.opcode or line.label) and not line.is_debug]
        self._made = {line.result: line for line in self._lines if line.result}
        self._events = [line for line in self._lines if _is_event(line)]
        self._values = {operand.value: _spread(operand.value, operand.kind) for operand in body.parameters}
        self._constants: dict[Value, str] = {}  # as they were spelled
        for place, line in enumerate(self._events):
            if name := line.result or line.label:
                self._values[name] = _spread(("event", place), line.kind)

    def effects(self) -> list[int]:
        for line in self._lines:  # in order, so that the recursion stays shallow
            if line.result:
                self._named(line.result)
        return [self._operation(line) for line in self._events]

    def _named(self, name: str) -> Value:
        if name not in self._made and name not in self._values:
            return (name,)
        if name not in self._values:
            self._values[name] = (name,)  # unreachable code may use its own result
            self._values[name] = self._result(self._made[name])
        return self._values[name]

    def _of(self, operand: Operand) -> Value:
        if operand.value.startswith("%"):
            return self._named(operand.value)
        if operand.value.startswith("<"):
            value = tuple(element.partition(" ")[2] for element in ir_body.split(operand.value[1:-1]))
        else:
            value = (operand.value,) * ir_body.lanes(operand.kind)[0]
        self._constants[value] = operand.value
        return value

    def _operation(self, line: Line) -> int:
        operands: list[int] = []

        def spell(name: str) -> str:
            value = self._named(name)
            if value in self._constants:
                return self._constants[value]
            if len(value) == 1 and isinstance(value[0], str) and value[0][0] != "%":
                return value[0]  # a constant that came through a boundary
            operands.append(hash(value))
            return "%"

        text = ir_body.substituted(line.rest, spell)
        return hash(
            (line.opcode, text, *(sorted(operands) if line.opcode in ir_body.COMMUTATIVE else operands))
        )

    def _result(self, line: Line) -> Value:
        if call := line.call:
            arguments = [self._of(argument) for argument in call.arguments]
            tied = [arguments[i] for i in _ties(line) or ()] if call.asm else arguments
            return _Members(tied) if call.kind.startswith("{") else tied[0]
        if line.opcode not in ir_body.MOVES and line.opcode != "freeze":
            return _spread(self._operation(line), line.kind)
        values = [self._of(operand) for operand in line.operands]
        last = line.operands[-1].value
        index = int(last) if last.isdecimal() and int(last) < len(values[0]) else None
        is_known = isinstance(values[0], _Members)
        match line.opcode:
            case "freeze":
                return values[0]
            case "bitcast":
                return _recut(values[0], ir_body.lanes(line.kind)[0])
            case "extractelement" if index is not None:
                return (values[0][index],)
            case "insertelement" if index is not None:
                return (*values[0][:index], values[1][0], *values[0][index + 1 :])
            case "shufflevector":
                both = (*values[0], *values[1])
                picks = ("0" if pick == "zeroinitializer" else str(pick) for pick in values[2])
                return tuple(
                    both[int(p)] if p.isdecimal() and int(p) < len(both) else "poison" for p in picks
                )
            case "insertvalue" if (
                len(values) == 3 and last.isdecimal() and int(last) == len(values[0]) * is_known
            ):
                if is_known or values[0] == ("poison",):
                    return _Members((*values[0][: int(last)], values[1]))
            case "extractvalue" if index is not None and len(values) == 2 and is_known:
                member = values[0][index]
                return member if isinstance(member, tuple) else (member,)
        return _spread(self._operation(line), line.kind)


def _is_event(line: Line) -> bool:
    if line.call and (line.call.callee.startswith(_IDENTITIES + _WITHOUT_EFFECT) or _ties(line) is not None):
        return False
    return bool(line.label) or line.opcode == "phi" or line.opcode in ir_body.EFFECTS


def _ties(line: Line) -> list[int] | None:
    """For empty inline assembly, the argument that each output is tied to. None if one is tied to none."""
    if not line.call or not line.call.asm or not line.call.asm.is_empty:
        return None
    constraints = [c for c in line.call.asm.constraints if not c.startswith("~")]
    inputs = [c for c in constraints if not c.startswith("=")]
    outputs = [str(number) for number in range(len(constraints) - len(inputs))]
    if any("*" in c for c in constraints) or not set(outputs) <= set(inputs):
        return None
    return [inputs.index(output) for output in outputs]


def _spread(number: Hashable, kind: str) -> Value:
    return (
        tuple((number, lane) for lane in range(ir_body.lanes(kind)[0]))
        if ir_body.is_vector(kind)
        else (number,)
    )


def _recut(value: Value, count: int) -> Value:
    """The same bits in another number of lanes. Cutting them back gives the first lanes again."""
    if len(value) == count:
        return value
    first = value[0]
    if isinstance(first, _Cut) and len(first.whole) == count and value == _recut(first.whole, len(value)):
        return first.whole
    return tuple(_Cut(value, count, lane) for lane in range(count))


@dataclass(frozen=True, slots=True)
class _Cut:
    whole: Value
    lanes: int
    lane: int
