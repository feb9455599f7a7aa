"""Checking a function that was read back from the output against the input's. It knows nothing of runs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from itertools import combinations, product

from hotloop.ascend.hardware import Pipe
from hotloop.ascend.model.events import Kernel, Work
from hotloop.ascend.model.unfold import cores, unfold
from hotloop.ascend.proof.flow import Flow
from hotloop.ascend.proof.hazards import Kind, Rule, hazard
from hotloop.ascend.proof.masks import Masks
from hotloop.ascend.pto import Op
from hotloop.ascend.thinning.webs import sources


def objections(
    old: Op, new: Op, originals: Mapping[Op, Op], moved: Collection[Op], *, repeats: bool
) -> Iterator[str]:
    """`originals` has the input's op for each of the output's, and `moved` those that have new addresses."""
    yield from (f"{op.name} comes before one of its operands" for op, _ in misplaced(new))
    for core, is_scalar in product(
        cores(old), (False, True)[: 1 + any(op.name == "pto.tci" for op in old.walk())]
    ):
        before, after = (unfold(each, "a3", core=core, tci_is_scalar=is_scalar) for each in (old, new))
        known = set(_unordered(before, {}, False))
        yield from (f"{what} is new" for what in _unordered(after, originals, repeats) if what not in known)
        yield from _swapped(after, originals)
        if moved:
            names = {op.results[0] for op in moved}
            flows = (_flows(kernel, lines, names) for kernel, lines in ((before, {}), (after, originals)))
            yield from (
                f"the data that line {line} reads has changed" for line, *_ in next(flows) ^ next(flows)
            )


def misplaced(function: Op) -> Iterator[tuple[Op, str]]:
    """The ops that break the rules of SSA, each with the name at fault."""
    for region in (region for op in function.walk() for region in op.regions):
        later: set[str] = set()
        for op in reversed(region.ops):
            yield from ((op, name) for name in op.results if name in later)
            later.update(op.results)
            yield from ((op, name) for name in op.operands if name in later and not op.regions)


def _unordered(kernel: Kernel, originals: Mapping[Op, Op], repeats: bool) -> Iterator[str]:
    masks = Masks(kernel)
    flow = Flow(kernel, masks)
    for fault in flow.faults:
        yield f"the {fault.trouble} at line {originals.get(fault.op, fault.op).line}"
    for b, bits in flow.pending.items():
        for a, carrier in masks.works(bits):
            found = None if a.pipe is b.pipe is Pipe.S else hazard(a, b, carrier)
            if found and not (repeats and found.excuse is Rule.REPEAT and not found.hidden):
                first, second = (originals.get(work.op, work.op).line for work in (a, b))
                yield f"the unordered pair at lines {first} and {second}"


def _swapped(kernel: Kernel, originals: Mapping[Op, Op]) -> Iterator[str]:
    stretches: dict[object, list[Work]] = defaultdict(list)
    regions = {
        op: region for outer in kernel.function.walk() for region in outer.regions for op in region.ops
    }
    for work in kernel.works:
        stretches[regions[work.op], work.trips].append(work)
    for works in stretches.values():
        for a, b in combinations(works, 2):
            if originals[a.op].line > originals[b.op].line:
                found = hazard(a, b, 0)
                if a.risk.is_fence or b.risk.is_fence or (found and found.kind is not Kind.RAR):
                    yield f"lines {originals[b.op].line} and {originals[a.op].line} have changed places"


def _flows(kernel: Kernel, originals: Mapping[Op, Op], names: set[str]) -> set[tuple[int, ...]]:
    """From each write to each read that may see it, where either has one of these tiles."""
    moved = {
        (work.op, index)
        for work in kernel.works
        for index, access in enumerate(work.accesses)
        if (origin := getattr(access.value, "origin", None)) and origin.results[0] in names
    }
    return {
        tuple(
            number
            for op, index in filter(None, (read, write))
            for number in (originals.get(op, op).line, index)
        )
        for read, writes in sources(kernel).items()
        for write in writes
        if read in moved or write in moved
    }
