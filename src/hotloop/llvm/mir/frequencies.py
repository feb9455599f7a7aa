"""How often each block of a machine function runs, from its branch probabilities."""

from __future__ import annotations

from collections import defaultdict

from hotloop.llvm.mir import mir

_MOST_TRIPS = 4096  # what LLVM's BlockFrequencyInfo takes for a loop with no exit


def block_frequencies(function: mir.Function) -> dict[int, float]:
    """Runs of each block for one run of the function.

    A block's frequency is the sum over the edges into it. These equations are solved by eliminating one
    block at a time, which is exact for any graph, and quick because few edges pass over each block.
    """
    start = -1
    inflow: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    readers: dict[int, set[int]] = defaultdict(set)
    inflow[function.blocks[0].number][start] = 1
    for block in function.blocks:
        for successor, probability in zip(block.successors, block.probabilities, strict=True):
            inflow[successor][block.number] += probability
            readers[block.number].add(successor)

    eliminated = set()
    for block in reversed(function.blocks):
        own = inflow[block.number]
        leaving = 1 - own.pop(block.number, 0)
        for source in own:
            own[source] *= 1 / leaving if leaving > 1e-9 else _MOST_TRIPS
        eliminated.add(block.number)
        for reader in readers[block.number] - eliminated:
            share = inflow[reader].pop(block.number)
            for source, weight in own.items():
                inflow[reader][source] += share * weight
                readers[source].add(reader)

    frequencies = {start: 1.0}
    for block in function.blocks:
        frequencies[block.number] = sum(frequencies[by] * w for by, w in inflow[block.number].items())
    del frequencies[start]
    return frequencies
