import random

import pytest

from accumulating import kernel
from helpers import run
from hotloop.base.errors import HotloopError
from hotloop.llvm.mir import mir, mir_dump
from hotloop.llvm.toolchain.base import Action, Job

BEFORE = "-print-before=machine-scheduler"


def essence(instruction):
    """A dump spells out the ties that MIR leaves to the opcode."""
    return instruction.opcode, [register[:3] for register in (*instruction.defs, *instruction.uses)]


def test_a_dump_has_the_instructions_of_the_mir(llvm, tiles):
    job = Job(Action.COMPILE, tiles.read_bytes(), "gfx942", (BEFORE,))
    snapshots = mir_dump.snapshots(llvm.outcome(job).log.decode())
    module = mir.parse(run(llvm, Action.LOWER, tiles.read_text()))
    for snapshot, function in zip(snapshots, module.functions, strict=True):
        assert snapshot.is_at("Before", "MachineSchedulerPass")
        for ours, theirs in zip(snapshot.function.blocks, function.blocks, strict=True):
            assert (ours.successors, ours.probabilities) == (theirs.successors, theirs.probabilities)
            assert list(map(essence, ours.instructions)) == list(map(essence, theirs.instructions))
        assert snapshot.function.classes.items() <= function.classes.items()


def test_a_damaged_dump_is_read_or_refused(embedded):
    log = embedded.outcome(Job(Action.COMPILE, kernel(2).encode(), "gfx942", (BEFORE,))).log.decode()
    rng, refused = random.Random(0), 0
    for _ in range(300):
        at = rng.randrange(len(log))
        damaged = log[:at] + rng.choice(["", '"', "\n", "%", ";"]) + log[at + rng.randrange(40) :]
        try:
            assert all(snapshot.function.blocks for snapshot in mir_dump.snapshots(damaged))
        except HotloopError:
            refused += 1
    assert 0 < refused < 300


def test_a_dump_that_mentions_an_error_is_no_failure(embedded):
    text = kernel(1).replace("ret void", 'call void asm sideeffect "; error: none", ""()\nret void')
    assert (
        "error: none"
        in embedded.outcome(Job(Action.COMPILE, text.encode(), "gfx942", (BEFORE,))).log.decode()
    )


def test_a_register_without_a_class_is_refused():
    with pytest.raises(HotloopError, match="%1 in k has no register class"):
        mir.parse(mir.as_llvm_prints_it("---\nname: k\nbody: |\n  bb.0:\n    %0:vgpr_32 = COPY %1\n..."))
