"""Stepping a work-group through the code, with the checks that go with each step."""

from __future__ import annotations

from collections import Counter

from hotloop.amd.code.kernel import Kernel
from hotloop.amd.emulate.code import Code
from hotloop.amd.emulate.faults import Fault, FaultKind, Stop, Unsupported
from hotloop.amd.emulate.op import BARRIER, END, Op
from hotloop.amd.emulate.waves import Diverged, Waves
from hotloop.amd.isa import registers
from hotloop.amd.isa.instruction import Instruction
from hotloop.amd.isa.opcodes import VECTOR_UNITS
from hotloop.amd.isa.registers import BANKS, Span
from hotloop.base.errors import HotloopError, Undecided


class Machine:
    """One run of a kernel."""

    def __init__(self, code: Code, kernel: Kernel, max_steps: int) -> None:
        self.code = code
        self.counts = dict.fromkeys(code.function, 0)  # of waves, for the instruction at each address
        self.jumps: Counter[tuple[int, int]] = (
            Counter()
        )  # the same, for each jump from one address to another
        self.faults: dict[tuple[FaultKind, int], Fault] = {}
        self._max_steps = max_steps
        self._steps = 0
        self._declared = {**kernel.room, "s": kernel.descriptor["next_free_sgpr"]}
        self._undeclared = 0
        for bank, count in self._declared.items():
            first, size = BANKS[bank]
            self._undeclared |= BANKS[bank].bits & ~Span(first, min(max(count, 0), size)).bits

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
                self._report_races(waves)
                self.fault(waves.at, stop.kind, str(stop))
                return False
            except (Unsupported, HotloopError) as error:
                raise _explained(
                    error, self.code.program.code[waves.at], self.code.function[waves.at]
                ) from error
            if not ready:
                ready, waiting = sorted(waiting, key=lambda each: -each.ids[0, 0]), []
                self._report_races(waves)
                for each in ready:
                    each.pass_barrier()
        return True

    def fault(self, at: int, kind: FaultKind, message: str) -> None:
        instruction = self.code.program.code[at]
        fault = Fault(
            kind=kind,
            message=message,
            function=self.code.function[at],
            line=instruction.line,
            address=None if instruction.line else at,
            instruction=str(instruction),
            source=instruction.source and str(instruction.source),
        )
        self.faults.setdefault((kind, at), fault)

    def _advance(self, waves: Waves) -> int:
        """To a barrier or the end."""
        code, counts, count = self.code, self.counts, len(waves)
        while True:
            at = waves.at
            op = waves.op = code.ops.get(at) or code.decoded(at)
            if waves.indexing:
                op = waves.op = code.indexed(at, waves.agreed(waves.scalars(registers.M0)))
            if waves.skipping and op.instruction.unit in VECTOR_UNITS:
                to, waves.clock = None, waves.clock + 1
            else:
                to = self._execute(waves, op)
                counts[at] += count
            self._steps += 1
            if to == END:
                return END
            if to is None or to == BARRIER:
                if at not in code.following:
                    raise Stop(FaultKind.ADDRESS, "is followed by the end of its function")
                waves.at = code.following[at]
                if to == BARRIER:
                    return BARRIER
            elif self._steps > self._max_steps:
                message = f"is still running after {self._max_steps:,} steps"
                raise Stop(FaultKind.STEP_LIMIT, message)
            elif (
                at in code.program.targets
                and code.function.get(to) != code.function[at]
                and not op.effects.writes
            ):
                raise Stop(FaultKind.ADDRESS, "branches out of its function")
            elif to not in counts:
                raise Stop(FaultKind.ADDRESS, f"jumps to {to:#x}, where there is no instruction")
            else:
                self.jumps[at, to] += count
                waves.at = to

    def _execute(self, waves: Waves, op: Op) -> int | None:
        inputs = op.effects.inputs
        touches = inputs | op.effects.writes
        if touches & self._undeclared:
            self._report_undeclared(waves.at, touches)
        if touches & waves.counters.pending:
            self._check_loads(waves, op)
        if inputs & waves.unwritten:
            waves.fill_unwritten(inputs, op.lanes_read(waves))
        to = op.step(waves)
        self._check_wait_states(waves, op)
        return to

    def _report_races(self, waves: Waves) -> None:
        for first, second, byte in waves.memory.lds.touches.settled():
            other = self.code.program.code[first.at]
            order = (
                "which was not waited for before the s_barrier"
                if first.is_from_before
                else "no s_barrier stands between"
            )
            message = (
                f"{second.use.name.lower()} byte {byte:,} of LDS in wave {second.wave}, which the "
                f"{other.name} at {other.place} {first.use.name.lower()} in wave {first.wave}, and {order}"
            )
            self.fault(second.at, FaultKind.LDS_RACE, message)

    def _report_undeclared(self, at: int, touches: int) -> None:
        """Each register is reported once."""
        name = registers.name(touches & self._undeclared)
        self._undeclared &= ~touches
        declared = f"{self._declared[name[0]]} {name[0].upper()}GPRs"
        self.fault(at, FaultKind.REGISTERS, f"uses {name}, and the descriptor declares {declared}")

    def _check_loads(self, waves: Waves, op: Op) -> None:
        if load := waves.counters.conflict(op.effects.inputs, op.effects.writes, op.queue):
            read = load.writes & op.effects.inputs
            use = (
                f"reads {registers.name(read)}"
                if read
                else f"overwrites {registers.name(load.writes & op.effects.writes)}"
            )
            place, count = load.op.instruction.place, waves.counters.count_for(load)
            message = f"{use} with no s_waitcnt {load.counter}({count}) for the load at {place}"
            self.fault(waves.at, FaultKind.WAITCNT, message)
            waves.counters.wait(load.counter, count)  # so that one missing wait is one fault

    def _check_wait_states(self, waves: Waves, op: Op) -> None:
        now, touches = waves.clock, op.effects.reads | op.effects.writes
        waves.recent = [(first, time) for first, time in waves.recent if now - time < first.exposure.reach]
        for first, time in waves.recent:
            if first.exposure.registers & touches:
                needed, shared = self.code.needed(first, op)
                if needed > now - time:
                    message = (
                        f"needs {needed} wait state{'s' * (needed > 1)} after the {first.instruction.name} "
                        f"at {first.instruction.place}, for {registers.name(shared)}, and has {now - time}"
                    )
                    self.fault(waves.at, FaultKind.WAIT_STATES, message)
                    waves.clock = max(waves.clock, time + needed)  # so that one missing nop is one fault
        waves.clock += op.wait_states
        if op.exposure.reach:
            waves.recent.append((op, waves.clock))


def _explained(error: Exception, instruction: Instruction, function: str) -> HotloopError:
    where = "" if instruction.line else f" at {instruction.place} in {function}"
    if isinstance(error, HotloopError):
        return type(error)(
            f"{instruction.mnemonic}{where}: {error.cause}", line=instruction.line, fix=error.fix
        )
    what = f"{instruction.mnemonic} {error}".strip()
    return Undecided(f"{what}{where} is not implemented, so the kernel cannot be run", line=instruction.line)
