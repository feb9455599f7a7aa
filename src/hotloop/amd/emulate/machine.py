"""Stepping a work-group through the code, with the checks that go with each step."""

from __future__ import annotations

from collections import Counter

from hotloop.amd.code.image import Entry, Image, Statement
from hotloop.amd.emulate import hazards, registers
from hotloop.amd.emulate.faults import Fault, FaultKind, Stop, Unsupported
from hotloop.amd.emulate.op import BARRIER, END, Op
from hotloop.amd.emulate.registers import EXEC, STARTS, VCC, Span
from hotloop.amd.emulate.semantics import decode
from hotloop.amd.emulate.waves import Diverged, Waves
from hotloop.amd.isa import operands
from hotloop.amd.isa.processors import BANK_SIZE
from hotloop.base.errors import HotloopError, Undecided

_EXEC_BITS = EXEC.bits


class Code:
    """A program's instructions, each decoded when it is first reached."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.ops: list[Op | None] = [None] * len(image.code)
        self.reach = [0] * len(image.code)
        self.wait_states: dict[tuple[int, int], hazards.Rule] = {}  # between two of them

    def decoded(self, index: int) -> Op:
        op = self.ops[index] = self.ops[index] or decode(self.image.code[index], self.image)
        self.reach[index] = hazards.reach(op)
        return op

    def indexed(self, index: int, m0: int) -> Op:
        """An instruction after s_set_gpr_idx_on, with its VGPRs moved as M0 says."""
        statement = self.image.code[index]
        if not statement.mnemonic.startswith("v_"):
            return self.decoded(index)
        if statement.mnemonic.removesuffix("_e32") != "v_mov_b32":
            raise Unsupported("after s_set_gpr_idx_on")
        values = [*operands.split(statement.operands).values]
        for position, (mode, text) in enumerate(zip(("DST", "SRC0"), values, strict=False)):
            if m0 & registers.INDEXED[mode] and (named := operands.register(text)) and named.bank == "v":
                values[position] = f"v{named.first + m0 % 256}"
        return decode(statement._replace(operands=", ".join(values)), self.image)


class Machine:
    """One run of a kernel."""

    def __init__(self, code: Code, entry: Entry, max_steps: int) -> None:
        self.code = code
        self.counts = [0] * len(code.image.code)  # of waves, for each instruction
        self.jumps: Counter[int] = Counter()  # the same, for each branch that was taken
        self.faults: dict[tuple[FaultKind, int], Fault] = {}
        self._max_steps = max_steps
        self._steps = 0
        fields = entry.fields
        vgprs = min(fields["accum_offset"] or BANK_SIZE, fields["next_free_vgpr"])
        self._declared = {"s": fields["next_free_sgpr"], "v": vgprs, "a": fields["next_free_vgpr"] - vgprs}
        self._undeclared = 0
        for bank, count in self._declared.items():
            size = VCC.first if bank == "s" else BANK_SIZE
            self._undeclared |= (
                Span(STARTS[bank], size).bits & ~Span(STARTS[bank], min(max(count, 0), size)).bits
            )

    def run(self, waves: Waves) -> bool:
        """One work-group. Returns whether it ran to its end."""
        ready, waiting = [waves], []
        self._steps = 0
        while ready:
            waves = ready.pop()
            try:
                if self._advance(waves) == BARRIER:
                    waiting.append(waves)
            except Diverged as split:
                ready += waves.only(~split.like_the_first), waves.only(split.like_the_first)
            except Stop as stop:
                self.fault(waves.at, stop.kind, str(stop))
                return False
            except (Unsupported, HotloopError) as error:
                raise _explained(error, self.code.image.code[waves.at]) from error
            if not ready:
                ready, waiting = sorted(waiting, key=lambda each: -each.ids[0, 0]), []
        return True

    def fault(self, index: int, kind: FaultKind, message: str) -> None:
        self.faults.setdefault((kind, index), Fault.at(self.code.image.code[index], kind, message))

    def _advance(self, waves: Waves) -> int:
        """To a barrier or the end."""
        ops, counts, counters, count = self.code.ops, self.counts, waves.counters, len(waves)
        while True:
            at = waves.at
            op = ops[at] or self.code.decoded(at)
            if waves.indexing:
                op = self.code.indexed(at, waves.agreed(waves.scalars(registers.M0)))
            touches = op.reads | op.writes
            if touches & self._undeclared:
                self._report_undeclared(at, touches)
            if touches & counters.pending:
                self._check_loads(waves, op)
            if op.reads & waves.unwritten:
                waves.fill_unwritten(op.reads, op.lanes_read(waves))
            to = op.step(waves)
            self._check_wait_states(waves, op, touches | _EXEC_BITS)
            counts[at] += count
            self._steps += 1
            if to == END:
                return END
            if to is None or to == BARRIER:
                if at + 1 in self.code.image.functions or at + 1 == len(counts):
                    raise Stop(FaultKind.ADDRESS, "is followed by the end of its function")
                waves.at = at + 1
                if to == BARRIER:
                    return BARRIER
            elif self._steps > self._max_steps:
                message = f"is still running after {self._max_steps:,} steps"
                raise Stop(FaultKind.STEP_LIMIT, message)
            else:
                self.jumps[at] += count
                waves.at = to

    def _report_undeclared(self, at: int, touches: int) -> None:
        """Each register is reported once."""
        name = registers.name(touches & self._undeclared)
        self._undeclared &= ~touches
        declared = f"{self._declared[name[0]]} {name[0].upper()}GPRs"
        self.fault(at, FaultKind.REGISTERS, f"uses {name}, and the descriptor declares {declared}")

    def _check_loads(self, waves: Waves, op: Op) -> None:
        if load := waves.counters.conflict(op.reads, op.writes, op.queue):
            read = load.writes & op.reads
            use = (
                f"reads {registers.name(read)}"
                if read
                else f"overwrites {registers.name(load.writes & op.writes)}"
            )
            place, count = self.code.image.code[load.index_].place, waves.counters.count_for(load)
            message = f"{use} with no s_waitcnt {load.counter}({count}) for the load at {place}"
            self.fault(waves.at, FaultKind.WAITCNT, message)
            waves.counters.wait(load.counter, count)  # so that one missing wait is one fault

    def _check_wait_states(self, waves: Waves, op: Op, touches: int) -> None:
        code, at, now = self.code, waves.at, waves.clock
        waves.recent = [(index, time) for index, time in waves.recent if now - time < code.reach[index]]
        for index, time in waves.recent:
            first = code.ops[index]
            if first and (first.writes | first.accumulator | first.wide_data) & touches:
                if (pair := (index, at)) not in code.wait_states:
                    code.wait_states[pair] = hazards.needed(first, op, code.image.cpu == "gfx950")
                needed, shared = code.wait_states[pair]
                if needed > now - time:
                    message = (
                        f"needs {needed} wait state{'s' * (needed > 1)} after the {first.name} at "
                        f"{code.image.code[index].place}, for {registers.name(shared)}, and has {now - time}"
                    )
                    self.fault(at, FaultKind.WAIT_STATES, message)
                    waves.clock = max(waves.clock, time + needed)  # so that one missing nop is one fault
        waves.clock += op.wait_states
        if code.reach[at]:
            waves.recent.append((at, waves.clock))


def _explained(error: Exception, statement: Statement) -> HotloopError:
    where = "" if statement.line else f" at {statement.place} in {statement.function}"
    if isinstance(error, HotloopError):
        return type(error)(f"{statement.mnemonic}{where}: {error.cause}", line=statement.line, fix=error.fix)
    what = f"{statement.mnemonic} {error}".strip()
    return Undecided(f"{what}{where} is not implemented, so the kernel cannot be run", line=statement.line)
