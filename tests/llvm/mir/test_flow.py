import random
import re
import subprocess

import pytest

import tiny_mir
from accumulating import kernel
from helpers import run, write
from hotloop.llvm.mir import mir
from hotloop.llvm.mir.frequencies import block_frequencies
from hotloop.llvm.mir.liveness import Liveness
from hotloop.llvm.mir.reaching import Reaching
from hotloop.llvm.toolchain.base import Action


def random_function(rng):
    """Any graph in which each block can reach the last, with reads and writes of three registers."""
    size = rng.randrange(2, 9)
    blocks = []
    for number in range(size):
        lines = [
            f"%{rng.randrange(3)}:vgpr_32 = COPY %{rng.randrange(3)}:vgpr_32" for _ in range(rng.randrange(3))
        ]
        successors = list(dict.fromkeys([number + 1, rng.randrange(size)])) if number + 1 < size else []
        blocks.append((successors, "\n".join([*lines, "S_NOP 0"])))
    return tiny_mir.module(*blocks).functions[0]


@pytest.mark.parametrize("seed", range(5))
def test_frequencies_balance_at_every_block(seed):
    rng = random.Random(seed)
    for function in (random_function(rng) for _ in range(60)):
        frequencies = block_frequencies(function)
        inflow = {block.number: float(block.number == 0) for block in function.blocks}
        for block in function.blocks:
            for successor in block.successors:
                inflow[successor] += frequencies[block.number] / len(block.successors)
        assert frequencies == pytest.approx(inflow)


@pytest.mark.parametrize("seed", range(5))
def test_reaching_definitions_are_those_that_walks_find(seed):
    rng = random.Random(seed)
    for function in (random_function(rng) for _ in range(40)):
        flow = Reaching(function)
        found = set()
        pending, seen = [(0, (None,) * 3)], set()
        while pending:
            number, last = state = pending.pop()
            if state not in seen:
                seen.add(state)
                last = list(last)
                for site in (site for site in flow.sites if site.block == number and site.opcode == "COPY"):
                    found.add((last[site.register(1)], site))
                    last[site.register(0)] = site
                pending += [(successor, tuple(last)) for successor in function.blocks[number].successors]
        copies = [site for site in flow.sites if site.opcode == "COPY"]
        claimed = {(d, site) for site in copies for d in flow.definitions(site, site.register(1))}
        assert claimed == {pair for pair in found if pair[0]}


def test_pressure_agrees_with_llvm(llvm, tmp_path):
    text = run(llvm, Action.LOWER, kernel(18))
    command = [
        llvm.files[0],
        "-run-pass=amdgpu-print-rp",
        "-amdgpu-print-rp-downward",
        "-filetype=null",
        write(tmp_path / "k.mir", text),
    ]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    (function,) = mir.parse(text).functions
    liveness = Liveness(function)
    ours = [live.bit_count() for block in function.blocks for live in liveness.during_each(block)]
    assert ours == [int(count) for count in re.findall(r"^ +\d+ +(\d+) +\S", log, re.MULTILINE)]
