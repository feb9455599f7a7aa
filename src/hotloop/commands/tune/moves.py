"""Plans for one kernel: the first ones to try, from its analysis, and small steps from there."""

from __future__ import annotations

import random
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

from hotloop.amd.isa.processors import BANK_SIZE
from hotloop.commands.tune.plan import KernelPlan, Pin, Prospects
from hotloop.commands.tune.ranking import Figures
from hotloop.llvm.mir.families import Role

# Pressure limits to reorder for, as parts of the register budget. Alignment and fragmentation take the rest.
_LIMITS = (0.80, 0.87, 0.91, 0.94, 0.96, 0.98)
_USUAL_LIMIT = 0.94
_ROLE_WEIGHTS = {
    Role.ACCUMULATOR: 5,
    Role.CHAIN: 2,
    Role.INVARIANT: 3,
    Role.STREAMED: 2,
    Role.STAGED: 1,
    Role.IDLE: 0.3,
    Role.COLD: 0.5,
}
_LONG_LIVED = (Role.ACCUMULATOR, Role.INVARIANT, Role.IDLE)


def openings(kernel: Prospects) -> list[KernelPlan]:
    """The most promising plans first."""
    accumulators = _pins(kernel, Role.ACCUMULATOR)
    operands = _pins(kernel, Role.INVARIANT, Role.STREAMED, Role.STAGED)
    invariants = _pins(kernel, Role.INVARIANT)
    if any(copies for _, copies in kernel.families.get(Role.ACCUMULATOR, ())):
        # The loop rescales its accumulators, so they cost copies. Pin only as many as VGPRs cannot hold.
        chains = _pins(kernel, Role.CHAIN)
        overflow = kernel.vgpr_peak - int(_USUAL_LIMIT * BANK_SIZE)
        choices = [
            operands + _take(kernel, accumulators, overflow + 16),
            operands + _take(kernel, chains, overflow),
            invariants + _take(kernel, accumulators, overflow + 32),
            operands,
        ]
    else:
        choices = [
            _take(kernel, accumulators + invariants, BANK_SIZE),
            _take(kernel, accumulators, min(BANK_SIZE, _width(kernel, accumulators)) * 3 // 4),
            _take(kernel, invariants + accumulators, BANK_SIZE),
            operands,
        ]
    plain = [KernelPlan(unpack=kernel.pairing_copies > 0, pins=tuple(sorted(pins))) for pins in choices]
    limit = int(_USUAL_LIMIT * kernel.budget)
    if kernel.peak <= limit and kernel.vgpr_peak <= _USUAL_LIMIT * BANK_SIZE:
        return list(dict.fromkeys(plain))
    _, free, *_ = _recompute_levels(kernel)
    some, every = (
        [replace(plan, recompute=steps, limit=limit) for plan in plain]
        for steps in (free, len(kernel.recomputations))
    )
    return list(dict.fromkeys([every[0], some[0], every[2], every[1], plain[0], some[1], plain[1], some[3]]))


def step(plan: KernelPlan, kernel: Prospects, figures: Figures, rng: random.Random) -> KernelPlan:
    """One change to a plan. Spills call for less pressure, and moves for other pins."""
    crowded = figures.scratch_bytes > 0 or kernel.peak > _LIMITS[0] * kernel.budget
    relief = (2 if figures.scratch_bytes else 1) * crowded
    weights = {
        "pins": 5 * bool(kernel.families),
        "recompute": relief * bool(kernel.recomputations),
        "limit": relief,
        "unpack": 0.5 * bool(kernel.pairing_copies),
    }
    if not any(weights.values()):
        return plan
    match rng.choices(list(weights), list(weights.values()))[0]:
        case "recompute":
            return replace(
                plan, recompute=rng.choice(_recompute_levels(kernel)[bool(figures.scratch_bytes) :])
            )
        case "unpack":
            return replace(plan, unpack=not plan.unpack)
        case "limit":
            return replace(plan, limit=int(rng.choice(_LIMITS) * kernel.budget))
        case _:
            pins = _other_pins(set(plan.pins), kernel, rng)
            fits = _width(kernel, (pin for pin in pins if pin[0] in _LONG_LIVED)) <= BANK_SIZE
            return replace(plan, pins=tuple(sorted(pins))) if fits else plan


def _recompute_levels(kernel: Prospects) -> list[int]:
    """No steps, those that add nothing to a loop, then thirds of the rest. Each takes time to prepare."""
    free = sum(1 for _ in takewhile(lambda step: not step[1], kernel.recomputations))
    return [0, *(free + (len(kernel.recomputations) - free) * third // 3 for third in range(4))]


def _other_pins(pins: set[Pin], kernel: Prospects, rng: random.Random) -> set[Pin]:
    """Pin some more families, or some fewer, or trade some for as many others."""

    def some(pinned: bool) -> set[Pin]:
        options = {
            role: [pin for pin in _pins(kernel, role) if (pin in pins) == pinned] for role in kernel.families
        }
        roles = [role for role in options if options[role]]
        if not roles:
            return set()
        chosen = options[rng.choices(roles, [_ROLE_WEIGHTS[role] for role in roles])[0]]
        if rng.random() < 0.3:
            rng.shuffle(chosen)
        elif pinned:
            chosen.reverse()  # the dearest first
        return set(_take(kernel, chosen, max(amount, _width(kernel, chosen[:1]))))

    amount = rng.choice((16, 16, 32, 32, 64, BANK_SIZE))
    kind = rng.choice(("more", "fewer", "trade"))
    return pins - (some(True) if kind != "more" else set()) | (some(False) if kind != "fewer" else set())


def _pins(kernel: Prospects, *roles: Role) -> list[Pin]:
    return [(role, index) for role in roles for index in range(len(kernel.families.get(role, ())))]


def _width(kernel: Prospects, pins: Iterable[Pin]) -> int:
    return sum(kernel.families[role][index][0] for role, index in pins)


def _take(kernel: Prospects, pins: Iterable[Pin], registers: int) -> list[Pin]:
    """The first families that fit in a number of registers."""
    taken = []
    for pin in pins:
        registers -= _width(kernel, [pin])
        if registers < 0:
            break
        taken.append(pin)
    return taken
