"""Running a whole launch, and finding out whether its result depends on garbage."""

from __future__ import annotations

import hashlib
import math
from bisect import bisect_left
from collections.abc import Container

import numpy as np

from hotloop.emulate import evidence
from hotloop.emulate.dispatch import Dispatch, entry_for
from hotloop.emulate.faults import FaultKind, Unsupported
from hotloop.emulate.garbage import Garbage, Suspect
from hotloop.emulate.machine import Code, Machine
from hotloop.emulate.registers import LANES
from hotloop.emulate.result import Run
from hotloop.errors import HotloopError, Undecided, about
from hotloop.formats.image import Entry, Image
from hotloop.formats.launch import Launch

CPUS = ("gfx942", "gfx950")
MAX_STEPS = 1_000_000


def require_emulated(cpu: str) -> None:
    if cpu not in CPUS:
        raise Undecided(f"is for {cpu}, and only {' and '.join(CPUS)} can be run")


def execute(image: Image, launch: Launch, max_steps: int = MAX_STEPS) -> Run:
    if max_steps < 1:
        raise HotloopError(f"the step limit cannot be {max_steps}")
    with about(image.name), np.errstate(all="ignore"):
        require_emulated(image.cpu)
        code, entry = Code(image), entry_for(image, launch)
        first = _Attempt(code, entry, launch, max_steps, ())
        suspects = list(first.garbage.suspects)

        def matter(count: int) -> bool:
            return _Attempt(code, entry, launch, max_steps, set(suspects[:count])).outcome != first.outcome

        if suspects and matter(len(suspects)):
            index, kind, what = suspects[bisect_left(range(1, len(suspects)), True, key=matter)]
            first.machine.fault(index, kind, f"reads {what}, and the result depends on it")

    homes = first.dispatch.buffers
    buffers = {index: launch.buffers[index].holding(home.data[: home.size]) for index, home in homes.items()}
    outputs = tuple(index for index, home in homes.items() if home.is_stored_to)
    loops = tuple(evidence.loops(first.machine))
    return Run(
        file=image.name,
        kernel=entry.kernel.name,
        cpu=image.cpu,
        waves=math.prod(launch.grid) * -(-math.prod(launch.block) // LANES),
        finished=first.finished,
        # What garbage causes comes after its cause.
        faults=tuple(sorted(first.machine.faults.values(), key=lambda f: f.kind is not FaultKind.UNWRITTEN)),
        executed=evidence.executed(first.machine),
        loops=loops,
        outputs=outputs,
        warnings=tuple(evidence.warnings(launch, loops, {i: buffers[i] for i in outputs})) * first.finished,
        buffers=buffers,
    )


class _Attempt:
    def __init__(
        self, code: Code, entry: Entry, launch: Launch, max_steps: int, varied: Container[Suspect]
    ) -> None:
        self.garbage = Garbage(varied)
        self.dispatch = Dispatch(code.image, entry, launch)
        self.machine = Machine(code, entry, max_steps)
        try:
            self.finished = all(map(self.machine.run, self.dispatch.work_groups(self.garbage)))
        except Unsupported as error:
            raise Undecided(f"a kernel {error} is not implemented, so it cannot be run") from error

    @property
    def outcome(self) -> object:
        if not self.finished:
            return list(self.machine.faults.values())[-1]
        return [
            hashlib.sha256(home.data.data).digest()
            for home in self.dispatch.buffers.values()
            if home.is_stored_to
        ]
